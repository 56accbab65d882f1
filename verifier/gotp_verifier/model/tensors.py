"""Tensors in safetensors files. Each is mapped only while it is used, so it costs memory no longer."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from ..support.errors import InputError
from .arithmetic import Ints

# For each type: how NumPy holds it, and the bits of its infinity.
TYPES = {"F32": ("<f4", 0x7F80_0000), "F16": ("<f2", 0x7C00), "BF16": ("<u2", 0x7F80)}


@dataclass(frozen=True)
class Tensor:
    path: Path
    key: str
    dtype: str
    shape: tuple[int, ...]
    offset: int

    def _map(self) -> Any:
        return np.asarray(np.memmap(self.path, TYPES[self.dtype][0], "r", self.offset, self.shape))

    @cached_property
    def _table(self) -> Any:
        return self._map()

    def finite(self, rows: Ints | None = None) -> Any:
        values = self._map() if rows is None else self._table[rows]
        signed, unsigned = (values.view(f"<{kind}{values.itemsize}") for kind in "iu")
        infinity, sign = TYPES[self.dtype][1], 1 << (8 * values.itemsize - 1)
        if signed.max() >= infinity or unsigned.max() >= sign + infinity:
            raise InputError(f"the tensor {self.key} holds NaN or infinity")
        return values

    def fingerprint(self) -> list[Any]:
        return [self.dtype, list(self.shape), hashlib.sha256(self._map() if self.dtype in TYPES else b"").digest()]


def list_tensors(path: Path) -> list[Tensor]:
    try:
        # The library validates the file. Its own reader copies, and needs a slow import for bfloat16.
        with safe_open(path, "numpy") as validated, path.open("rb") as file:
            size = int.from_bytes(file.read(8), "little")
            header, keys = json.loads(file.read(size)), validated.keys()
    except (OSError, SafetensorError) as error:
        raise InputError(f"cannot read {path}: {error}; fetch the model again") from None
    return [
        Tensor(path, key, entry["dtype"], tuple(entry["shape"]), 8 + size + entry["data_offsets"][0])
        for key, entry in ((key, header[key]) for key in keys)
    ]
