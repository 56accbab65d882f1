"""A model folder: its settings, its tensors (read on demand) and its identity."""

import hashlib
import json
import struct
from dataclasses import fields, is_dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401 - teaches NumPy, and so safetensors, the bfloat16 type
import numpy as np
from safetensors import SafetensorError, safe_open

from .. import limits
from ..errors import InputError
from ..files import read_bounded
from ..wire import cbor
from . import layout
from .architecture import describe
from .arithmetic import Floats, Ints, f32
from .tokens import Tokenizer

# A number is finite when the bits of its magnitude are below those of infinity.
_INFINITY = {"F32": 0x7F80_0000, "F16": 0x7C00, "BF16": 0x7F80}


class _Entry(NamedTuple):
    shard: "_Shard"
    key: str
    dtype: str
    shape: tuple[int, ...]


class _Shard:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._stamp = self._current_stamp()
            # Whole tensors are copied out without mapping the file, so they cost memory only while used.
            self._copier = safe_open(path, "numpy", backend="pread")
            self._slicer = safe_open(path, "numpy")
        except (OSError, SafetensorError) as error:
            raise InputError(f"cannot read {path}: {error}; fetch the model again") from None

    def _current_stamp(self) -> tuple[int, int]:
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns

    def entries(self) -> list[_Entry]:
        slices = {key: self._slicer.get_slice(key) for key in self._slicer.keys()}  # noqa: SIM118
        return [_Entry(self, key, it.get_dtype(), tuple(it.get_shape())) for key, it in slices.items()]

    def read(self, key: str, rows: list[int] | None = None) -> Any:
        # The digest is taken once, so the file must still be the one that it was taken of.
        if not self.path.exists() or self._current_stamp() != self._stamp:
            raise InputError(f"{self.path} changed while it was in use; load the model again")
        if rows is None:
            return self._copier.get_tensor(key)
        table = self._slicer.get_slice(key)
        return np.concatenate([table[row : row + 1] for row in rows])


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_bounded(path, limits.MAX_CONFIG_BYTES))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None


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


def _plain(value: Any) -> Any:
    """A description as CBOR can hold it: a number that is not whole becomes its eight bytes."""
    if is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return struct.pack("<d", value) if isinstance(value, float) else value


class Checkpoint:
    def __init__(self, folder: Path, hub_id: str | None = None) -> None:
        if (folder / "adapter_config.json").exists():
            raise InputError(f"{folder} is an adapter; merge it into its base model and save the result")
        self.folder = folder
        self.hub_id = hub_id
        self.name = hub_id or folder.resolve().name
        self.architecture = a = describe(read_json(folder / "config.json"))
        self.outer = layout.outer_parts(a)
        self.layers = [layout.layer_parts(a, layer) for layer in range(a.layers)]

        entries = [entry for path in _shard_paths(folder) for entry in _Shard(path).entries()]
        self._entries = {layout.PREFIX.sub("", entry.key): entry for entry in entries}
        if len(self._entries) < len(entries):
            raise InputError(f"{folder} holds a tensor twice")
        if a.tied:
            self._tie()
        parts = [part for group in (self.outer, *self.layers) for part in group.values()]
        self._shapes = {name: shape for part in parts for name, shape in (part.weights | part.biases).items()}
        self._check_tensors()

    def _tie(self) -> None:
        (embedding,), (copy,) = self.outer["embedding"].weights, self.outer["unembedding"].weights
        if {embedding, copy} <= self._entries.keys():
            if self._fingerprint(copy) != self._fingerprint(embedding):
                raise InputError(f"config.json ties the embeddings, but {copy} differs from {embedding}")
            del self._entries[copy]
        self.outer["unembedding"] = self.outer["embedding"]

    def _check_tensors(self) -> None:
        for name, shape in self._shapes.items():
            entry = self._entries.get(name)
            if entry is None:
                raise InputError(f"{self.folder} lacks the tensor {name}")
            if entry.dtype not in _INFINITY:
                raise InputError(f"{name} is {entry.dtype}; use a float32, float16 or bfloat16 checkpoint")
            if entry.shape != shape:
                raise InputError(f"{name} has the shape {entry.shape}, but config.json implies {shape}")
        for name in self._entries.keys() - self._shapes.keys():
            if not layout.BUFFERS.fullmatch(name):
                raise InputError(f"{self.folder} has a tensor that this architecture does not use: {name}")

    def tensor(self, name: str, rows: list[int] | None = None) -> Any:
        """A tensor, or some of its rows, in the type it was saved in."""
        entry = self._entries[name]
        values = entry.shard.read(entry.key, rows)
        signed, unsigned = (values.view(f"{kind}{values.itemsize}") for kind in "iu")
        infinity, sign = _INFINITY[entry.dtype], 1 << (8 * values.itemsize - 1)
        if signed.max() >= infinity or unsigned.max() >= sign + infinity:
            raise InputError(f"the tensor {name} holds NaN or infinity")
        return values

    def rows(self, role: str, indices: Ints) -> Floats:
        (name,) = self.outer[role].weights
        distinct, order = np.unique(indices, return_inverse=True)
        found: Floats = self.tensor(name, distinct.tolist()).astype(f32)[order]
        return found

    def _fingerprint(self, name: str) -> list[Any]:
        entry = self._entries[name]
        content = entry.shard.read(entry.key).view(np.uint8)
        return [entry.dtype, list(entry.shape), hashlib.sha256(content).digest()]

    @cached_property
    def tokenizer(self) -> Tokenizer:
        data = read_bounded(self.folder / "tokenizer.json", limits.MAX_TOKENIZER_BYTES)
        return Tokenizer(data, self.architecture.vocabulary)

    def identity(self) -> dict[str, Any]:
        return {
            "settings": _plain(self.architecture),
            "tensors": {name: self._fingerprint(name) for name in self._shapes},
            "tokenizer": self.tokenizer.digest,
        }

    @cached_property
    def digest(self) -> bytes:
        """Unchanged by moving or re-sharding the files, or by the layout of config.json."""
        return cbor.digest("gotp/model/1", self.identity())
