"""A known-answer test that a set of kernels must pass before it signs or rejects anything."""

import hashlib

import numpy as np

from ..support.errors import Unchecked
from .arithmetic import ACTIVATIONS, Floats, f32, fit
from .kernels import Attention, Kernels, Norm
from .rotary import Rotary


def noise(label: str, *shape: int, spread: int = 4) -> Floats:
    """Reproducible numbers of both signs, whose sizes span `spread` powers of two on each side of 1."""
    raw = np.frombuffer(hashlib.shake_128(label.encode()).digest(4 * int(np.prod(shape))), "<i4")
    values = np.ldexp((raw >> 8).astype(f32), (raw & 255) % (2 * spread + 1) - spread - 23)
    return fit(values.reshape(shape))


def fingerprint(k: Kernels) -> str:
    """A digest of every kernel's output on ordinary, extreme and zero rows."""
    rows = np.concatenate([noise("x", 5, 1030), noise("extreme", 2, 1030, spread=45), np.zeros((1, 1030), f32)])
    x, total = k.upload(rows), k.empty(*rows.shape)
    k.add(x, k.upload(rows[::-1].copy()), total)
    qkv = k.linear(x, k.matrix(noise("weight", 80, 1030) / f32(128), noise("bias", 80)))
    outputs = [total, qkv, *(k.activate(qkv, terms, name == "silu") for name, terms in ACTIVATIONS.items())]
    segments, table = np.array([[0, 0, 6], [64, 0, 2]]), k.upload(Rotary(100.0, (1.0,) * 3).table(8))
    for other in (False, True):
        gain, bias = k.upload(noise("gain", 1030)), k.upload(noise("shift", 1030))
        outputs.append(k.norm(x, Norm(gain, bias, f32(1e-5), other)))
        norm = Norm(gain[:10], bias[:10], f32(1e-6), False) if other else None
        attention = Attention(4, 2, 10, f32(0.125), f32(5 * other), 3 if other else 64, other, norm, norm)
        outputs.append(k.attend(qkv, attention, table, segments, k.store(128, attention)))
    results = [*map(k.download, outputs), k.pool(x, np.array([[0, 5], [4, 8], [7, 8]]))]
    return hashlib.sha256(b"".join(result.astype("<f4").tobytes() for result in results)).hexdigest()


def check(kernels: Kernels) -> None:
    if fingerprint(kernels) != kernels.arithmetic.known_answer:
        raise Unchecked(
            "kernel-fault",
            f"the {kernels.name} kernels give wrong bits on this machine, so nothing was signed or judged;"
            " try `kernels` reference",
        )
