"""The reference kernels: spec/arithmetic.md in plain NumPy, written to be read."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .arithmetic import (
    ATTENTION_UNIT,
    EXACT_1,
    INT16_MAX,
    POOL_UNIT,
    SOFTMAX_UNIT,
    SQUARE_LIMIT,
    Arithmetic,
    Floats,
    Ints,
    exact_product,
    exact_sum,
    exp,
    f32,
    fit,
    horner,
    peak,
    quantise,
    soft_cap,
    square_sum,
    widen,
)
from .kernels import Attention, Norm

# Large arrays are worked through in pieces of about this many elements, to bound memory.
_PIECE = 2**18


def pieces(rows: int, width: int, size: int = _PIECE) -> list[slice]:
    step = max(1, size // width)
    return [slice(at, min(at + step, rows)) for at in range(0, rows, step)]


class Matrix(NamedTuple):
    whole: NDArray[np.int16]
    step: Floats
    bias: Floats


class ReferenceKernels:
    name = "reference"
    chunk_rows = 512

    def __init__(self, arithmetic: Arithmetic = EXACT_1) -> None:
        self.arithmetic = arithmetic

    def upload(self, values: Floats) -> Floats:
        return values

    def download(self, values: Floats) -> Floats:
        return values

    def empty(self, rows: int, width: int) -> Floats:
        return np.empty((rows, width), f32)

    def matrix(self, weight: Any, bias: Floats) -> Matrix:
        whole, step = np.empty(weight.shape, np.int16), np.empty((len(weight), 1), f32)
        for rows in pieces(*weight.shape):
            whole[rows], step[rows] = quantise(widen(weight[rows]))
        return Matrix(whole, step[:, 0], bias)

    def linear(self, x: Floats, matrix: Matrix) -> Floats:
        whole, step = quantise(x)
        left = whole.astype(np.float64)
        dots = self.empty(len(x), len(matrix.whole))
        for rows in pieces(len(matrix.whole), x.shape[1], 8 * _PIECE):
            dots[:, rows] = exact_product(left, matrix.whole[rows].T)
        return fit(dots * step * matrix.step + matrix.bias)

    def norm(self, x: Floats, norm: Norm) -> Floats:
        count = f32(x.shape[-1])
        if norm.centred:
            ratio = INT16_MAX / peak(x)
            x = fit(x - exact_sum(np.rint(x * ratio)) / count / ratio)
        ratio = INT16_MAX / peak(x)
        mean_square = square_sum(np.rint(x * ratio)) / count / (ratio * ratio)
        return fit(x * (f32(1) / np.sqrt(mean_square + norm.epsilon)) * norm.gain + norm.bias)

    def add(self, x: Floats, y: Floats, out: Floats) -> None:
        out[:] = fit(x + y)

    def activate(self, x: Floats, terms: Floats, gated: bool) -> Floats:
        x, gate = np.split(x, 2, axis=-1) if gated else (x, f32(1))
        logit = x * horner(terms, np.minimum(x * x, SQUARE_LIMIT))
        return fit(fit(x / (f32(1) + exp(-logit))) * gate)

    def store(self, slots: int, attention: Attention) -> list[Floats]:
        """Keys, their steps, values and their steps, each as [slot, head, column]."""
        return [np.empty((slots, attention.kv_heads, width), f32) for width in (attention.head_dim, 1) * 2]

    def attend(self, qkv: Floats, attention: Attention, rotary: Floats, segments: Ints, store: list[Floats]) -> Floats:
        heads = qkv.reshape(len(qkv), -1, attention.head_dim)
        query, key, value = np.split(heads, [attention.heads, attention.heads + attention.kv_heads], axis=1)
        if attention.query_norm and attention.key_norm:
            query, key = self.norm(query, attention.query_norm), self.norm(key, attention.key_norm)
        origins = np.repeat(segments[:, 0], segments[:, 2])
        positions = np.concatenate([np.arange(first, first + count) for _, first, count in segments])
        query, query_step = quantise(_rotate(query, rotary[positions]), attention.wide)
        fresh = (*quantise(_rotate(key, rotary[positions]), attention.wide), *quantise(value))
        for stored, part in zip(store, fresh):
            stored[origins + positions] = part

        out, row = np.empty_like(query), 0
        for origin, first, count in segments:
            for piece in pieces(count, attention.heads * (first + count), size=4 * _PIECE):
                rows = slice(row + piece.start, row + piece.stop)
                seen = np.arange(max(0, first + piece.start - attention.window + 1), first + piece.stop)
                age = positions[rows, None] - seen
                visible = (age >= 0) & (age < attention.window)
                past = [stored[origin + seen] for stored in store]
                out[rows] = _mix(query[rows], query_step[rows], past, visible, attention)
            row += count
        return out.reshape(len(qkv), -1)

    def pool(self, x: Floats, spans: Ints) -> Floats:
        means = self.empty(len(spans), x.shape[1])
        for index, (start, end) in enumerate(spans):
            ratio = POOL_UNIT / peak(x[start:end], axis=0)
            means[index] = fit(exact_sum(np.rint(x[start:end] * ratio), axis=0) / f32(end - start) / ratio)
        return means


def _rotate(heads: Floats, rotary: Floats) -> Floats:
    cos, sin = rotary[:, :1], rotary[:, 1:]
    low, high, rest = np.split(heads, [cos.shape[-1], 2 * cos.shape[-1]], axis=-1)
    return np.concatenate([fit(low * cos - high * sin), fit(high * cos + low * sin), rest], axis=-1)


def _mix(query: Floats, query_step: Floats, past: list[Floats], visible: Any, attention: Attention) -> Floats:
    """Softmax attention of some rows of one sequence, worked as [key head, group, row, slot]."""
    grouped = (attention.kv_heads, attention.heads // attention.kv_heads, len(query), -1)
    query, query_step = (part.swapaxes(0, 1).reshape(grouped) for part in (query, query_step))
    key, key_step, value, value_step = (part.transpose(1, 2, 0)[:, None] for part in past)

    score = exact_product(query, key).astype(f32) * key_step * (query_step * attention.scale)
    if attention.cap:
        score = soft_cap(score, attention.cap)
    top = np.where(visible, score, -np.inf).max(axis=-1, keepdims=True)
    weight = exp(score - top) * visible
    total = exact_sum(np.rint(weight * SOFTMAX_UNIT))
    top_step = (value_step * visible).max(axis=-1, keepdims=True)
    share = np.rint(weight * value_step * (ATTENTION_UNIT * SOFTMAX_UNIT / (total * top_step)))
    mixed = exact_product(share, value.swapaxes(-1, -2)).astype(f32) * (top_step / ATTENTION_UNIT)
    return fit(mixed).reshape(attention.heads, -1, attention.head_dim).swapaxes(0, 1)
