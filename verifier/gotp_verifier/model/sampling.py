"""Choosing the next token from logits, exactly (spec/generation.md)."""

import numpy as np

from ..wire import cbor
from ..wire.attestation import UNIT, Decoding
from .arithmetic import SOFTMAX_UNIT, Floats, exp, f32

# Below this exponent a weight rounds to zero, so most of the vocabulary need not be looked at.
_NEGLIGIBLE = f32(-22)


def choose(logits: Floats, decoding: Decoding, index: int) -> int:
    """The reply's token number `index`, counted from zero."""
    if not decoding.temperature:
        return int(logits.argmax())
    exponents = (logits - logits.max()) * (f32(UNIT) / f32(decoding.temperature))
    tokens = np.flatnonzero(exponents > _NEGLIGIBLE)
    weights = np.rint(exp(exponents[tokens]) * SOFTMAX_UNIT).astype(np.int64)

    if decoding.top_k or decoding.top_p < UNIT:
        heaviest = np.sort(weights)[::-1][: decoding.top_k or None]
        running = np.cumsum(heaviest)
        lightest_kept = heaviest[np.argmax(running * UNIT >= running[-1] * decoding.top_p)]
        weights[weights < lightest_kept] = 0

    running = np.cumsum(weights)
    draw = int.from_bytes(cbor.digest("gotp/sample/1", decoding.seed, index)) % int(running[-1])
    return int(tokens[np.searchsorted(running, draw, side="right")])
