"""The few operations that the graph asks of a set of kernels. Every set must give the same bits."""

from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np

from .arithmetic import Arithmetic, Floats, Ints

KernelsName = Literal["fast", "reference", "torch"]

# A binary32 array of the kernels' own kind. The graph only slices its rows and takes its length.
Array = Any

# Each sequence starts at a multiple of this many slots in a key-value store, so that kernels can tile it.
SLOT_ALIGNMENT = 64


@dataclass(frozen=True)
class Norm:
    gain: Array
    bias: Array
    epsilon: np.float32
    centred: bool


@dataclass(frozen=True)
class Attention:
    """One layer's settings. `window` counts the token itself; a `cap` of zero means none."""

    heads: int
    kv_heads: int
    head_dim: int
    scale: np.float32
    cap: np.float32
    window: int
    wide: bool
    query_norm: Norm | None
    key_norm: Norm | None


class Kernels(Protocol):
    name: str
    arithmetic: Arithmetic
    # How many rows the graph should pass at once: a matter of speed and memory, never of bits.
    chunk_rows: int

    def upload(self, values: Floats) -> Array: ...

    def download(self, values: Array) -> Floats: ...

    def empty(self, rows: int, width: int) -> Array: ...

    def matrix(self, weight: Any, bias: Floats) -> Any:
        """Prepare finite weights [outputs, inputs], in the model's own type, for `linear`."""

    def linear(self, x: Array, matrix: Any) -> Array: ...

    def norm(self, x: Array, norm: Norm) -> Array: ...

    def add(self, x: Array, y: Array, out: Array) -> None: ...

    def activate(self, x: Array, terms: Floats, gated: bool) -> Array:
        """When gated, the activated first half of each row multiplies its second half."""

    def store(self, slots: int, attention: Attention) -> Any:
        """Room for the keys and values of one layer."""

    def attend(self, qkv: Array, attention: Attention, rotary: Array, segments: Ints, store: Any) -> Array:
        """Put the rows' keys and values in the store, and attend to all that each row may see.

        A row of `qkv` holds its query heads, key heads and value heads. Each segment is (the sequence's
        first slot, the first row's position, the number of rows). `rotary` is [position, cos | sin, pair].
        """

    def pool(self, x: Array, spans: Ints) -> Floats:
        """The mean of the rows in each (start, end) span."""
