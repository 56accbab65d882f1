"""Rotary tables from decimal and plain binary64 arithmetic, never the platform's `pow` or `sin`."""

from dataclasses import dataclass
from decimal import Context, Decimal

import numpy as np

from .arithmetic import Floats, f32, fit

TURN = 6.283185307179586
DIGITS = Context(prec=50)


@dataclass(frozen=True)
class Rotary:
    """`divisors` slow each pair down, and `bands` holds Llama 3's (factor, low, high, original context)."""

    theta: float
    divisors: tuple[float, ...]
    bands: tuple[float, ...] = ()
    magnitude: float = 1.0

    def frequencies(self) -> Floats:
        pairs = len(self.divisors)
        powers = [float(DIGITS.power(Decimal(self.theta), DIGITS.divide(i, pairs))) for i in range(pairs)]
        frequency = f32(1) / (np.array(powers, f32) * np.array(self.divisors, f32))
        if not self.bands:
            return frequency
        factor, low, high, context = self.bands
        wide = frequency.astype(np.float64)
        kept = np.clip((context * wide / TURN - low) / (high - low), 0.0, 1.0)
        return ((1.0 - kept) * wide / factor + kept * wide).astype(f32)

    def table(self, length: int) -> Floats:
        """[position, cos | sin, pair]."""
        turns = (np.arange(length, dtype=f32)[:, None] * self.frequencies()).astype(np.float64) / TURN
        angle = (turns - np.rint(turns)) * TURN
        square = angle * angle
        cos, sin = np.ones_like(angle), np.ones_like(angle)
        for k in range(24, 0, -2):
            cos = 1.0 - cos * square / (k * (k - 1))
            sin = 1.0 - sin * square / (k * (k + 1))
        return fit((np.stack([cos, sin * angle], axis=1) * self.magnitude).astype(f32))
