"""A model folder: its settings, its tensors (read on demand) and its identity."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from ..support import limits
from ..support.errors import InputError
from ..support.files import read_bounded, read_json, stamp
from . import layout
from .architecture import describe
from .arithmetic import Floats, Ints, widen
from .identity import model_digest
from .template import Template
from .template_files import load_template
from .tensors import TYPES, list_tensors
from .tokens import Tokenizer


def _shard_paths(folder: Path) -> list[Path]:
    single, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
    if single.exists():
        return [single]
    if not index.exists():
        raise InputError(
            f"{folder} has no model.safetensors. GoTP loads no pickles or GGUF; save the model as safetensors"
        )
    try:
        return sorted({folder / Path(name).name for name in read_json(index)["weight_map"].values()})
    except (AttributeError, KeyError, TypeError):
        raise InputError(f"{index} has no weight_map from tensors to files") from None


class ModelFiles:
    def __init__(self, folder: Path, hub_id: str | None = None) -> None:
        if (folder / "adapter_config.json").exists():
            raise InputError(f"{folder} is an adapter; merge it into its base model and save the result")
        self.folder = folder
        self.hub_id = hub_id
        # The Hugging Face cache names each folder after its commit.
        self.commit = folder.name if hub_id else None
        self.name = hub_id or folder.resolve().name
        self.architecture = a = describe(read_json(folder / "config.json"))
        self.outer = layout.outer_parts(a)
        self.layers = [layout.layer_parts(a, layer) for layer in range(a.layers)]

        self._stamps = {path: stamp(path) for path in _shard_paths(folder)}
        self._rejected_stamps: object = None
        entries = [entry for path in self._stamps for entry in list_tensors(path)]
        self._entries = {layout.PREFIX.sub("", entry.key): entry for entry in entries}
        if len(self._entries) < len(entries):
            raise InputError(f"{folder} holds a tensor twice")
        if a.tied:
            self._tie()
        parts = [part for group in (self.outer, *self.layers) for part in group.values()]
        self._shapes = {name: shape for part in parts for name, shape in (part.weights | part.biases).items()}
        self._check_tensors()
        self._fingerprints: dict[str, Any] = {}
        self.weights = sum(map(math.prod, self._shapes.values()))

    def _tie(self) -> None:
        (embedding,), (copy,) = self.outer["embedding"].weights, self.outer["unembedding"].weights
        if {embedding, copy} <= self._entries.keys():
            if self._entries[copy].fingerprint() != self._entries[embedding].fingerprint():
                raise InputError(f"config.json ties the embeddings, but {copy} differs from {embedding}")
            del self._entries[copy]
        self.outer["unembedding"] = self.outer["embedding"]

    def _check_tensors(self) -> None:
        for name, shape in self._shapes.items():
            entry = self._entries.get(name)
            if entry is None:
                raise InputError(f"{self.folder} lacks the tensor {name}")
            if entry.dtype not in TYPES:
                raise InputError(f"{name} is {entry.dtype}; use a float32, float16 or bfloat16 original")
            if entry.shape != shape:
                raise InputError(f"{name} has the shape {entry.shape}, but config.json implies {shape}")
        for name in self._entries.keys() - self._shapes.keys():
            if not layout.BUFFERS.fullmatch(name):
                raise InputError(f"{self.folder} has a tensor that this architecture does not use: {name}")

    def tensor(self, name: str) -> Any:
        """A tensor in the type it was saved in; see `widen`. Use it inside `unchanged`."""
        return self._entries[name].finite()

    def rows(self, role: str, indices: Ints) -> Floats:
        (name,) = self.outer[role].weights
        with self.unchanged():
            return widen(self._entries[name].finite(indices))

    @cached_property
    def tokenizer(self) -> Tokenizer:
        data = read_bounded(self.folder / "tokenizer.json", limits.MAX_TOKENIZER_BYTES)
        return Tokenizer(data, self.architecture.vocabulary)

    @cached_property
    def template(self) -> Template | None:
        return load_template(self.folder, self.tokenizer)

    @property
    def template_digest(self) -> bytes | None:
        return self.template.digest if self.template else None

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Around every use of the tensors: the digest is taken once, and must be that of what is read."""
        before = self._stamps_now()
        if before != self._stamps:
            self._confirm(before)
        yield
        if self._stamps_now() != before:
            raise self._changed()

    def _stamps_now(self) -> dict[Path, Any]:
        return {path: stamp(path) for path in self._stamps}

    def _confirm(self, stamps: dict[Path, Any]) -> None:
        """A file that was only touched, or was put back as it was, is still the model."""
        if stamps != self._rejected_stamps:
            with suppress(InputError):
                fresh = ModelFiles(self.folder)
                if fresh._stamps == stamps and fresh.hash_tensors() == self._fingerprints:
                    self._entries, self._stamps = fresh._entries, stamps
                    return
        self._rejected_stamps = stamps
        raise self._changed()

    def _changed(self) -> InputError:
        return InputError(f"the weights in {self.folder} changed while they were in use; load the model again")

    def hash_tensors(self) -> dict[str, Any]:
        if not self._fingerprints:
            with self.unchanged():
                fingerprints = {name: self._entries[name].fingerprint() for name in self._shapes}
            self._fingerprints = fingerprints
        return self._fingerprints

    @cached_property
    def digest(self) -> bytes:
        """Unchanged by moving or re-sharding the files, or by the layout of config.json."""
        return model_digest(self.architecture, self.hash_tensors(), self.tokenizer.digest)
