"""The constants and element-wise steps of the exact arithmetic (spec/arithmetic.md).

Sums of many terms are exact integer sums. Everything else is one binary32 operation, in the order
written. Stored values are *fitted*, which keeps infinities, NaNs and subnormals out of every step.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Ints = NDArray[np.int64]
f32 = np.float32


@dataclass(frozen=True)
class Arithmetic:
    """One definition of every rounding. Kernels are built for one, and attestations name it."""

    name: str
    # The digest that correct kernels give in `selftest`.
    known_answer: str


EXACT_1 = Arithmetic("gotp-exact/1", "9e21d48a4c4a3fd66106e77e20b4337ba0d9561de4e247be8e42e5fda458f125")
ARITHMETICS = {EXACT_1.name: EXACT_1}

SMALLEST = f32(2.0**-40)
LARGEST = f32(2.0**40)

INT16_MAX = f32(32767)
# Each block of a row has a norm of at most NORM_LIMIT + √BLOCK < √(2³¹), so its dot products fit int32.
BLOCK = 1024
NORM_LIMIT = f32(46300)
# Wide queries and keys get eight more bits.
WIDE = f32(256)

SOFTMAX_UNIT = f32(2.0**30)
# Just under 2²⁴, so that a weight splits into an int16 and nine low bits.
ATTENTION_UNIT = f32(16_000_000)
POOL_UNIT = f32(2.0**30)

EXP_LIMIT = f32(40)
LOG2_E = f32(1.442695)
# 2^f on [-½, ½], lowest power first; the relative error is under 1e-7.
EXP2_TERMS = tuple(map(f32, (1.0, 0.693147, 0.24022242, 0.055507336, 0.009671517, 0.0013264739)))

# Each activation is x · sigmoid(x · P(x²)), with x² capped where the sigmoid has long been flat.
SQUARE_LIMIT = f32(36)
_ERF_TERMS = (1.5957636, 0.07268179, -7.6702985e-5, -1.0708646e-4, 7.4327518e-6, -2.3302059e-7, 2.7937097e-9)
ACTIVATIONS = {
    "silu": np.array([1.0], f32),
    "gelu_tanh": np.array([1.5957692, 0.07135482], f32),
    "gelu_erf": np.array(_ERF_TERMS, f32),
}


def fit(x: Any) -> Floats:
    """Saturate at ±2⁴⁰, and turn magnitudes under 2⁻⁴⁰, negative zero too, into +0."""
    return np.where(np.abs(x) < SMALLEST, f32(0), np.clip(x, -LARGEST, LARGEST))


def widen(stored: NDArray[Any]) -> Floats:
    """Stored values as fitted binary32. NumPy has no bfloat16, so those travel as their uint16 bits."""
    return fit((stored.astype(np.uint32) << 16).view(f32) if stored.dtype == np.uint16 else stored.astype(f32))


def horner(terms: Any, x: Floats) -> Floats:
    result = np.full_like(x, terms[-1])
    for term in terms[-2::-1]:
        result *= x
        result += term
    return result


def exp(x: Floats) -> Floats:
    power = np.clip(x, -EXP_LIMIT, EXP_LIMIT) * LOG2_E
    whole = np.rint(power)
    two_to_whole = ((whole.astype(np.int32) + 127) << 23).view(f32)
    result: Floats = horner(EXP2_TERMS, power - whole) * two_to_whole
    return result


def soft_cap(x: Floats, cap: np.float32) -> Floats:
    """cap · tanh(x / cap)."""
    decay = exp(x * (f32(-2) / cap))
    return (f32(1) - decay) / (f32(1) + decay) * cap


def peak(x: Floats, axis: int = -1) -> Floats:
    """The largest magnitude along an axis, with a floor so that it can divide."""
    largest: Floats = np.maximum(np.abs(x).max(axis=axis, keepdims=True), SMALLEST)
    return largest


def exact_sum(whole: Floats, axis: int = -1) -> Floats:
    """The sum of whole numbers, rounded once. It stays under 2⁵³, so binary64 adds it exactly."""
    total: Floats = whole.sum(axis=axis, keepdims=True, dtype=np.float64).astype(f32)
    return total


def square_sum(whole: Floats) -> Floats:
    total: Floats = np.einsum("...i,...i", whole, whole, dtype=np.float64).astype(f32)[..., None]
    return total


def quantise(x: Floats, wide: bool = False) -> tuple[Floats, Floats]:
    """Each row as whole numbers (still held as floats) and the step that one unit stands for."""
    ratio = INT16_MAX / peak(x)
    coarse = np.rint(x * ratio)
    blocks = [square_sum(coarse[..., at : at + BLOCK]) for at in range(0, x.shape[-1], BLOCK)]
    ratio = ratio * (NORM_LIMIT / np.maximum(np.sqrt(np.max(blocks, axis=0)), NORM_LIMIT))
    if wide:
        ratio = ratio * WIDE
    return np.rint(x * ratio), f32(1) / ratio


def exact_product(left: NDArray[Any], right: NDArray[Any]) -> NDArray[np.float64]:
    """Product of matrices of whole numbers. Every partial sum is under 2⁵³, so any BLAS gets it exactly."""
    product: NDArray[np.float64] = np.asarray(left, np.float64) @ np.asarray(right, np.float64)
    return product
