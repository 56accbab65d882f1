"""Approximate per-token readings beside a `transformers` model. They are never signed."""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from gotp_verifier import InputError, Pack
from gotp_verifier.model.arithmetic import Floats
from gotp_verifier.sources.packs import as_pack
from gotp_verifier.support.files import StrPath
from gotp_verifier.wire.disclosure import Disclosure

from ..attest.attester import Attester
from ..attest.messages import Input
from ..attest.signing import Attested
from ..log.store import Log
from ..probes.directions import token_probes
from ..probes.evidence import read_evidence
from .hooks import find_blocks, tap

# Readings that nobody has taken are dropped, oldest first, past this many.
_BACKLOG = 100_000

_logger = logging.getLogger(__name__)


class TokenReading(NamedTuple):
    """The probes on one token. It is approximate, and never signed.

    Attributes:
        row: The sequence's place in the batch.
        position: The token's place in it, without padding.
        token: Its id.
        generated: Whether the model wrote it.
        terms: The probes' names.
        array: Their readings, in that order.
    """

    row: int
    position: int
    token: int
    generated: bool
    terms: list[str]
    array: Floats

    @property
    def values(self) -> dict[str, float]:
        """Each probe by name, in standard deviations."""
        return dict(zip(self.terms, self.array.tolist()))


@dataclass
class _Sequence:
    recent: Floats
    above: Any
    tokens: list[int] = field(default_factory=list)
    ended: bool = False


class Monitor:
    """Reads probes on each token of a `transformers` model, inside a `with` block. Iterate to take the readings so far.

    Args:
        model: The model to watch, on any device and in any precision.
        source: The pack or its file; or an `Attester`, if the finished chat is to be attested.
        layer: Read every probe at this layer. By default, each at its own.
        thresholds: For `on_cross`, a level for each term. By default the pack's, for the probes that did not fail.
        on_cross: Is called with the term, its level and the token's reading when a probe rises past its threshold.
        window: How many generated tokens a level is the mean of.

    Raises:
        InputError: The pack is for a model of another shape, or a setting is out of range.
    """

    def __init__(
        self,
        model: Any,
        source: Attester | Pack | StrPath,
        *,
        layer: int | None = None,
        thresholds: Mapping[str, float] | None = None,
        on_cross: Callable[[str, float, TokenReading], None] | None = None,
        window: int = 16,
    ) -> None:
        import torch

        self._model, self._source, self._on_cross, self._window = model, source, on_cross, window
        self.pack = pack = source.pack if isinstance(source, Attester) else as_pack(source)
        header = pack.header
        if (len(find_blocks(model)) + 1, model.config.get_text_config().hidden_size) != (header.depth, header.width):
            raise InputError(f"the pack was made for {header.model_name}, and this model has another shape")
        if thresholds is not None and on_cross is None:
            raise InputError("`thresholds` say when to call `on_cross`, so give that too")
        if window < 1 or not 0 <= (layer or 0) < header.depth:
            raise InputError(f"the layer must be from 0 to {header.depth - 1}, and the window at least 1")
        layers, weights, bias, _ = token_probes(pack, layer)
        self._weights = {at: torch.tensor(weights.T * (layers == at)) for at in set(layers.tolist())}
        self._bias, self._thresholds = bias, self._threshold_array(thresholds) if on_cross else None
        self._stop = {*header.chat.stop, getattr(getattr(model, "generation_config", None), "pad_token_id", None)}
        self._readings = deque[TokenReading](maxlen=_BACKLOG)
        self._sequences, self._parts, self._hooks = list[_Sequence](), list[Any](), ExitStack()
        self._ids: Any = None

    def _threshold_array(self, given: Mapping[str, float] | None) -> Floats:
        if given is None:
            found = read_evidence(self.pack).views[self.pack.side("assistant")].terms
            sound = [term.name for term in self.pack.header.terms if term.grades["reply"] != "failed"]
            given = {term: value for term in sound if (value := found[term].threshold) is not None}
        if unknown := given.keys() - set(self.pack.terms):
            raise InputError(f"the pack has no probe called {', '.join(sorted(unknown))}")
        return np.array([given.get(term, np.inf) for term in self.pack.terms], np.float32)

    def __enter__(self) -> Self:
        self._hooks.enter_context(tap(self._model, self._weights, self._see))
        self._hooks.enter_context(self._model.register_forward_pre_hook(self._before, with_kwargs=True))
        self._hooks.enter_context(self._model.register_forward_hook(self._after))
        return self

    def __exit__(self, *_: object) -> None:
        self._hooks.close()

    def __iter__(self) -> Iterator[TokenReading]:
        while self._readings:
            yield self._readings.popleft()

    def attest(self, chat: Input, log: Log | None = None) -> Attested:
        """Read the finished chat again, exactly, and sign that. It does not claim who wrote the reply.

        Args:
            chat: The conversation, with the reply.
            log: A log to append it to.

        Returns:
            The attestation.

        Raises:
            InputError: The monitor was given no `Attester`, or the chat cannot be read.
        """
        if not isinstance(self._source, Attester):
            raise InputError("to attest, give the Monitor an Attester in place of the pack")
        attested = log.attest(self._source, chat)[1] if log else self._source.attest(chat)
        tokens = list(Disclosure.decode(attested.disclosure).tokens)
        if self._sequences and not any(tokens[: len(watched.tokens)] == watched.tokens for watched in self._sequences):
            _logger.warning(
                "The attested tokens are not those that were watched, so the readings differ. Lay the prompt out with"
                " Model.prompt_tokens. A reply can also be written in other tokens than its text encodes to."
            )
        return attested

    def _before(self, _: Any, arguments: Any, named: Any) -> None:
        self._ids, self._mask = arguments[0] if arguments else named.get("input_ids"), named.get("attention_mask")
        if self._ids is None:
            raise InputError("the monitor needs input_ids, and this call has only embeddings")
        # Releases of transformers differ on the name.
        cache = named.get("cache", named.get("past_key_values"))
        self._cached = cache is not None and bool(cache.get_seq_length())
        self._parts.clear()

    def _see(self, layer: int, x: Any) -> None:
        if (weights := self._weights[layer]).device != x.device:
            weights = self._weights[layer] = weights.to(x.device)
        self._parts.append(x.detach().float() @ weights)

    def _after(self, *_: Any) -> None:
        values = sum((part.float().cpu().numpy() for part in self._parts), self._bias)
        rows = self._ids.tolist()
        real = self._real(len(rows[0]))
        fed = [
            [(at, token) for at, token in enumerate(row) if real is None or real[index][at]]
            for index, row in enumerate(rows)
        ]
        same = len(rows) == len(self._sequences)
        # Without a cache, each step feeds the whole of each sequence again.
        grown = (
            same
            and not self._cached
            and all(
                [token for _, token in tokens[:-1]] == sequence.tokens or sequence.ended
                for tokens, sequence in zip(fed, self._sequences)
            )
        )
        generated = (
            same and len(rows[0]) == 1
            if self._cached
            else grown and any(not sequence.ended for sequence in self._sequences)
        )
        if not (generated or (same and self._cached)):
            size = len(self.pack.terms)
            self._sequences = [
                _Sequence(np.zeros((self._window, size), np.float32), np.zeros(size, bool)) for _ in rows
            ]
        for row, (tokens, sequence) in enumerate(zip(fed, self._sequences)):
            for at, token in tokens[-1:] if generated else tokens:
                self._record(
                    sequence,
                    TokenReading(row, len(sequence.tokens), token, generated, self.pack.terms, values[row, at]),
                )

    def _real(self, count: int) -> list[list[bool]] | None:
        """Which of the new tokens are not padding."""
        mask = self._mask
        if isinstance(mask, dict):
            mask = next(iter(mask.values()))
        if mask is None or (count == 1 and self._cached):
            return None
        if mask.ndim == 4:  # as made for static caches: a padding token may see nothing
            mask = (mask[:, 0] == 0 if mask.is_floating_point() else mask[:, 0]).any(-1)
        real: list[list[bool]] = mask[:, -count:].bool().tolist()
        return real

    def _record(self, sequence: _Sequence, reading: TokenReading) -> None:
        # A sequence that ends before its batch mates is fed padding, which is no part of its reply.
        sequence.ended = reading.generated and (sequence.ended or reading.token in self._stop)
        if sequence.ended:
            return
        sequence.tokens.append(reading.token)
        self._readings.append(reading)
        if self._on_cross and reading.generated:
            sequence.recent[reading.position % self._window] = reading.array
            levels = sequence.recent.sum(axis=0) / self._window
            above, before = levels > self._thresholds, sequence.above
            sequence.above = above
            for term in (above & ~before).nonzero()[0]:
                self._on_cross(self.pack.terms[term], float(levels[term]), reading)
