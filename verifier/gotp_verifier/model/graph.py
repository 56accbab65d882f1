"""The forward pass of every supported architecture, written once over the kernel interface."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np

from ..support.errors import InputError
from .arithmetic import ACTIVATIONS, Floats, Ints, f32, fit, soft_cap
from .kernels import Array, Kernels, Norm
from .model_files import ModelFiles
from .rotary import Rotary
from .sequences import Ending, KVCache, Preamble, Resumed, Tokens, chunks_of, ending_groups, positions_of, segments_of
from .weights import Layer, load_layer, load_norm, stacked


class Model:
    """A language model that runs in exact arithmetic. `gotp.load_model` makes one.

    Args:
        files: Its settings, tensors and tokenizer.
        kernels: What computes it.
        resident: Whether to keep the weights in memory. If not, one layer is loaded at a time.
    """

    def __init__(self, files: ModelFiles, kernels: Kernels, resident: bool = True) -> None:
        self.files = files
        self.architecture = files.architecture
        self.kernels = kernels
        self.arithmetic = kernels.arithmetic
        self._resident = resident
        # None for a model that is streamed, which could keep one only by loading each layer twice.
        self.preamble = Preamble() if resident else None
        self._layers: dict[int, Layer] = {}
        self._tables: dict[Rotary, Array] = {}

    def __repr__(self) -> str:
        return f"<Model {self.files.name}, on the {self.kernels.name} kernels>"

    @property
    def digest(self) -> bytes:
        """The model's identity: a SHA-256 over its settings, tensors and tokenizer."""
        return self.files.digest

    def prompt_tokens(
        self,
        messages: str | Sequence[Mapping[str, Any]],
        tools: Sequence[Mapping[str, Any]] | None = None,
        **variables: Any,
    ) -> list[int]:
        """Lay out a chat with the model's own template, up to where its reply begins.

        The ids are those of `apply_chat_template(messages, tools, add_generation_prompt=True)` in `transformers`,
        except that a marker which is typed in a message stays text.

        Args:
            messages: Each with a `role` and `content`. A text is one user message.
            tools: Their JSON schemas.
            variables: For the template, such as `enable_thinking`.

        Returns:
            The token ids.

        Raises:
            InputError: The model has no chat template, or that refuses the chat.
        """
        if self.files.template is None:
            raise InputError(f"{self.files.name} has no chat template")
        return self.files.template.prompt_tokens(messages, tools, variables)

    def residuals(self, token_ids: Tokens) -> Floats:
        """Run the model, and give the residual stream that probes read.

        Args:
            token_ids: One sequence.

        Returns:
            float32 [layers + 1, tokens, width]. Layer 0 is the embedding, and the last is before the final norm.

        Raises:
            InputError: The ids are not the model's, or do not fit its context.
        """
        a = self.architecture
        result = np.empty((a.layers + 1, len(token_ids), a.width), f32)
        for layer, rows in enumerate(self.run([token_ids])):
            result[layer] = self.kernels.download(rows)
        return result

    def run(
        self,
        sequences: Sequence[Tokens],
        cache: KVCache | None = None,
        start: tuple[int, Array] | None = None,
        endings: Sequence[Ending] = (),
        resumed: Resumed | None = None,
    ) -> Iterator[Array]:
        """Internal. Yield the residual stream before the first layer and after each, a row a token.

        With a cache, each sequence continues the one of the same index there, and may be empty. With
        `start`, a (layer, rows) pair, the pass is taken up from those rows at that layer. The rows of
        `endings` come last, in their order.
        """
        counts = np.array([len(tokens) for tokens in sequences], np.int64)
        skipped = np.array(resumed.counts if resumed else np.zeros_like(counts), np.int64)
        rooms = counts + skipped
        for at, position, ending in endings:
            rooms[at] = max(rooms[at], position + len(ending))
        kept, cache = cache is not None, cache or KVCache(rooms.tolist())
        reach = cache.lengths + rooms
        tokens = self._checked([*sequences, *(ending.tokens for ending in endings)], reach, cache.capacities)
        known = segments_of(cache, cache.lengths, skipped)
        groups = [segments_of(cache, cache.lengths + skipped, counts), *ending_groups(cache, endings)]
        cache.lengths = cache.lengths + skipped + counts
        segments, chunks = np.concatenate(groups), list(chunks_of(groups, self.kernels.chunk_rows))
        primers = (
            [(positions_of(chunk), chunk) for _, chunk in chunks_of([known], self.kernels.chunk_rows)]
            if len(known)
            else []
        )
        longest = int(reach.max())

        first, x = start or (0, self._embed(tokens, segments))
        yield x
        for index in range(first, self.architecture.layers):
            layer = self.layer(index)
            # Without a cache a layer's keys are dead once it is done, so all layers share one store.
            slot = index if kept else 0
            if slot not in cache.stores:
                cache.stores[slot] = self.kernels.store(cache.slots, layer.attention)
            table = self._rotary(index, longest)
            out = self.kernels.empty(len(x), self.architecture.width)
            for positions, chunk in primers:
                # This is only to fill the store.
                qkv = cast(Resumed, resumed).preamble.qkv[index][positions]
                self.kernels.attend(qkv, layer.attention, table, chunk, cache.stores[slot])
            for rows, chunk in chunks:
                self._block(x[rows], out[rows], layer, table, chunk, cache.stores[slot])
            x = out
            del layer  # so that a streamed layer is freed before the next is loaded
            yield x

    def logits(self, rows: Floats) -> Floats:
        """Internal. Next-token logits from rows of the last residual stream."""
        k, (norm, unembedding) = self.kernels, self._head
        logits = k.download(k.linear(k.norm(k.upload(rows), norm), unembedding))
        cap = f32(self.architecture.logit_cap)
        return fit(soft_cap(logits, cap)) if cap else logits

    def layer(self, index: int) -> Layer:
        """Internal. One layer's weights, ready for the kernels."""
        if layer := self._layers.get(index):
            return layer
        with self.files.unchanged():
            layer = load_layer(self.files, self.kernels, index)
        if self._resident:
            self._layers[index] = layer
        return layer

    def qkv(self, x: Array, layer: Layer) -> Array:
        """Internal. The queries, keys and values of some rows."""
        return self.kernels.linear(self.kernels.norm(x, layer.norms["attention_norm"]), layer.matrices["qkv"])

    def _block(self, x: Array, out: Array, layer: Layer, table: Array, segments: Ints, store: Any) -> None:
        a, k, norms, matrices = self.architecture, self.kernels, layer.norms, layer.matrices
        branch = k.linear(k.attend(self.qkv(x, layer), layer.attention, table, segments, store), matrices["out"])
        k.add(x, k.norm(branch, norms["after_attention_norm"]) if a.branch_norms else branch, out)

        inner = k.linear(k.norm(x if a.parallel else out, norms["mlp_norm"]), matrices["up"])
        branch = k.linear(k.activate(inner, ACTIVATIONS[a.activation], a.gated), matrices["down"])
        k.add(out, k.norm(branch, norms["after_mlp_norm"]) if a.branch_norms else branch, out)

    def _checked(self, sequences: Sequence[Tokens], lengths: Ints, capacities: Ints) -> Ints:
        a = self.architecture
        given = [np.asarray(tokens) for tokens in sequences if len(tokens)]
        if not given:
            raise InputError("there are no tokens to run")
        if lengths.max() > a.context:
            raise InputError(f"{lengths.max():,} tokens are more than the model's context of {a.context:,}")
        if (lengths > capacities).any():
            raise InputError("a sequence has outgrown the room that its cache was made with")
        if any(tokens.ndim != 1 or tokens.dtype.kind not in "iu" for tokens in given):
            raise InputError("token ids must be a flat sequence of integers")
        tokens = np.concatenate(given, dtype=np.int64, casting="unsafe")
        if tokens.min() < 0 or tokens.max() >= a.vocabulary:
            raise InputError(f"token ids must lie from 0 to {a.vocabulary - 1}")
        return tokens

    def _embed(self, tokens: Ints, segments: Ints) -> Array:
        x = self.files.rows("embedding", tokens)
        if self.architecture.embedding_scale != 1:
            x = fit(x * f32(self.architecture.embedding_scale))
        if not self.architecture.rotary:
            x = fit(x + self.files.rows("positions", positions_of(segments)))
        return self.kernels.upload(x)

    def _rotary(self, index: int, length: int) -> Array:
        rotary = self.architecture.rotary[index] if self.architecture.rotary else Rotary(1.0, ())
        table = self._tables.get(rotary)
        if table is None or len(table) < length:
            table = self._tables[rotary] = self.kernels.upload(rotary.table(max(256, 2 * length)))
        return table

    @cached_property
    def _head(self) -> tuple[Norm, Any]:
        files, outer = self.files, self.files.outer
        with files.unchanged():
            unembedding = self.kernels.matrix(*stacked(files, "unembedding", outer["unembedding"]))
            return load_norm(files, self.kernels, "final_norm", outer["final_norm"]), unembedding
