"""The kernel interface over the compiled code: layouts, scratch space and threads."""

import math
from typing import Any, NamedTuple

import numpy as np

from gotp_verifier.model.arithmetic import EXACT_1, Arithmetic, Floats, Ints, f32
from gotp_verifier.model.kernels import Attention, Norm

from . import attention as attention_kernels
from . import linear as linear_kernels
from . import rows as row_kernels
from .attention import Scratch, Store
from .simd import LANES
from .team import TEAM
from .tile import PANEL, ROWS

# Under this many elements, waking the other threads costs more than it saves.
_WORTH_THREADS = 8192
_CACHE_LINE = 64


class Matrix(NamedTuple):
    panels: Any
    scales: Floats


def _aligned(shape: tuple[int, ...], dtype: Any) -> Any:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.empty(size + _CACHE_LINE, np.uint8)
    start = -room.ctypes.data % _CACHE_LINE
    return room[start : start + size].view(dtype).reshape(shape)


def _round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


class FastKernels:
    name = "fast"
    chunk_rows = 192

    def __init__(self, arithmetic: Arithmetic = EXACT_1, threads: int | None = None) -> None:
        self.arithmetic = arithmetic
        self.threads = threads or TEAM.threads
        self._sums = _aligned((self.threads, ROWS * PANEL), np.int32)
        self._totals = _aligned((self.threads, ROWS * PANEL), np.float64)
        self._scratch: tuple[Any, Scratch] | None = None

    def _parts(self, x: Floats) -> int:
        return self.threads if x.size >= _WORTH_THREADS else 1

    def upload(self, values: Floats) -> Floats:
        return np.require(values, f32, ("C", "W"))

    def download(self, values: Floats) -> Floats:
        return values

    def empty(self, rows: int, width: int) -> Floats:
        return np.empty((rows, width), f32)

    def matrix(self, weight: Any, bias: Floats) -> Matrix:
        outputs, width = weight.shape
        halves = weight.dtype == np.uint16
        raw = np.require(weight, weight.dtype if halves else np.dtype(f32), ("C", "A", "E")).view(np.int16)
        raw.flags.writeable = False  # as mapped files are, so that one compiled version serves both
        pairs = np.zeros((self.threads, (width + 1) // 2), np.int32)
        panels = _aligned((-(-outputs // PANEL), 2 * pairs.shape[1] * PANEL), np.int16)
        scales = np.stack([bias, bias])
        with TEAM as board:
            linear_kernels.pack(board, raw, halves, panels, scales[0], self.empty(self.threads, width), pairs)
        return Matrix(panels, scales)

    def linear(self, x: Floats, matrix: Matrix) -> Floats:
        (rows, width), (panels, scales) = x.shape, matrix
        out = np.empty((rows, scales.shape[1]), f32)
        whole, steps = np.empty((rows, width + width % 2), np.int16), np.empty(rows, f32)
        with TEAM as board:
            linear_kernels.linear(board, x, panels, scales, out, whole, steps, self._sums, self._totals)
        return out

    def norm(self, x: Floats, norm: Norm) -> Floats:
        out = np.empty_like(x)
        with TEAM as board:
            row_kernels.norm(board, x, norm.gain, norm.bias, norm.epsilon, norm.centred, out, self._parts(x))
        return out

    def add(self, x: Floats, y: Floats, out: Floats) -> None:
        with TEAM as board:
            row_kernels.add(board, x, y, out, self._parts(x))

    def activate(self, x: Floats, terms: Floats, gated: bool) -> Floats:
        out = np.empty((len(x), x.shape[1] // (1 + gated)), f32)
        with TEAM as board:
            row_kernels.activate(board, x, terms, gated, out, self._parts(x))
        return out

    def store(self, slots: int, attention: Attention) -> Store:
        heads, width = attention.kv_heads, attention.head_dim
        return Store(
            keys=_aligned((1 + attention.wide, heads, slots, width + width % 2), np.int16),
            values=_aligned((heads, -(-width // PANEL), slots, PANEL), np.int16),
            steps=_aligned((2, heads, slots), f32),
            norms=np.empty((0, 2, width), f32),
        )

    def attend(self, qkv: Floats, attention: Attention, rotary: Floats, segments: Ints, store: Store) -> Floats:
        a, epsilon = attention, f32(0)
        if a.query_norm and a.key_norm:
            norms = np.array([(norm.gain, norm.bias) for norm in (a.query_norm, a.key_norm)])
            store, epsilon = store._replace(norms=norms), a.query_norm.epsilon
        out = np.empty((len(qkv), a.heads * a.head_dim), f32)
        with TEAM as board:
            scratch = self._attention_scratch(len(qkv), min(len(rotary), store.keys.shape[2]), a)
            attention_kernels.attend(
                board, qkv, rotary, segments, out, a.scale, a.cap, a.window, epsilon, *store, *scratch
            )
        return out

    def _attention_scratch(self, rows: int, longest: int, a: Attention) -> Scratch:
        key = (rows, longest, a.heads, a.kv_heads, a.head_dim, a.wide)
        if self._scratch is None or self._scratch[0] != key:
            threads, slices, members = self.threads, 1 + a.wide, rows * a.heads // a.kv_heads
            # Rows are padded past a panel's end, and so that threads share no cache line.
            padded, slots = _round_up(a.head_dim, 2), _round_up(longest, PANEL) + PANEL + 2 * LANES
            scratch = Scratch(
                queries=np.empty((slices, a.kv_heads, members, padded), np.int16),
                query_steps=np.empty((a.kv_heads, members), f32),
                heads=_aligned((threads, _round_up(padded, LANES)), f32),
                slices=_aligned((threads, 2, _round_up(padded, LANES)), np.int16),
                dots=_aligned((threads, slices * slices, ROWS, slots), np.int32),
                weights=_aligned((threads, slots), f32),
                shares=_aligned((threads, 2, ROWS, slots), np.int16),
                totals=self._totals,
            )
            self._scratch = (key, scratch)
        return self._scratch[1]

    def pool(self, x: Floats, spans: Ints) -> Floats:
        out = self.empty(len(spans), x.shape[1])
        row_kernels.pool(x, spans, out)
        return out
