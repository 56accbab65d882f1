"""Each primitive on ordinary, extreme, tied and zero values."""

import numpy as np

from gotp.conformance.adapter import answer
from gotp.conformance.primitives import to_hex
from gotp_verifier.model.selftest import noise

from .kit import case

_EDGES = [
    0.0,
    1.0,
    -1.0,
    0.5,
    2.0**-40,
    -(2.0**-40),
    2.0**40,
    -(2.0**40),
    5.999,
    6.0,
    -6.001,
    39.999,
    40.0,
    -40.0,
    100.0,
]


def _rows(values):
    return [to_hex(row) for row in values]


def _mixed(label, width):
    """An ordinary row, an extreme one, a zero one, a constant one and one with an outlier."""
    outlier = noise(label + "!", width, spread=0) * np.float32(2.0**-12)
    outlier[width // 2] = 3000
    return _rows([noise(label, width), noise(label, width, spread=45), np.zeros(width), np.full(width, 0.3), outlier])


def _inputs():
    yield "fit", "edges", {"x": to_hex([*_EDGES, -0.0, 1e-45, 9.094946e-13, -9.094946e-13, 1.0995118e12, -3e38])}
    yield "exp", "edges", {"x": to_hex([*_EDGES, 0.34657359, -0.34657359, 1.0397208, 88.0, -104.0])}
    yield "exp", "ordinary", {"x": to_hex(noise("exp", 64, spread=5))}
    yield "cap", "edges", {"x": to_hex([*_EDGES, *noise("cap", 24)]), "cap": 30.0}
    yield "quantise", "ties-to-even", {"x": to_hex([32767, 0.5, 1.5, 2.5, -0.5, -1.5, -2.5]), "wide": False}
    yield "quantise", "zeros", {"x": to_hex(np.zeros(5)), "wide": False}
    yield "quantise", "smallest", {"x": to_hex([2.0**-40, 0, -(2.0**-40)]), "wide": False}
    yield "quantise", "wide", {"x": to_hex(noise("wide", 20)), "wide": True}
    yield (
        "quantise",
        "second-block-heavier",
        {"x": to_hex([*noise("light", 1024) / np.float32(64), *np.full(30, 1.0)]), "wide": False},
    )
    gram = _rows([[2.58, 0.12], [0.12, 0.15]])
    yield "linear", "example-gram-times-h", {"x": _rows([[0.6, 0.3]]), "weight": gram, "bias": to_hex([0, 0])}
    probes = {"weight": _rows([[0.9, 0.1], [0.8, 0.2]]), "bias": to_hex([0, 0])}
    yield "linear", "example-causal-readings", {"x": _rows([[1.584, 0.117]]), **probes}
    yield "linear", "example-euclidean-readings", {"x": _rows([[0.6, 0.3]]), **probes}
    yield "linear", "odd-width", {"x": _mixed("x", 13), "weight": _mixed("w", 13), "bias": to_hex(noise("b", 5))}
    yield (
        "linear",
        "past-int32",
        {"x": _rows([np.ones(2050)]), "weight": _rows([np.ones(2050), noise("w", 2050)]), "bias": to_hex([0, 1])},
    )
    for name, centred in (("rms", False), ("centred", True)):
        settings = {
            "gain": to_hex(noise("gain", 21)),
            "bias": to_hex(noise("bias", 21)),
            "epsilon": 1e-5,
            "centred": centred,
        }
        yield "norm", name, {"x": _mixed("norm", 21), **settings}
    for name in ("silu", "gelu_tanh", "gelu_erf"):
        yield (
            "activate",
            name,
            {"x": _rows([[*_EDGES, *noise(name, 33, spread=3)]]), "activation": name, "gated": False},
        )
    yield "activate", "gated", {"x": _mixed("gate", 18), "activation": "silu", "gated": True}
    yield "mean", "mixed", {"x": _mixed("mean", 9)}
    yield "mean", "one-row", {"x": _mixed("mean", 9)[:1]}
    plain = {"theta": 10000.0, "divisors": [1.0] * 4, "bands": [], "magnitude": 1.0}
    tables = {
        "plain": plain,
        "llama3": plain | {"theta": 500000.0, "divisors": [1.0] * 32, "bands": [32.0, 1.0, 4.0, 8192.0]},
        "scaled": plain | {"theta": 12345.678901, "divisors": [1.0, 1.1, 2.5], "magnitude": 1.19},
    }
    for name, table in tables.items():
        for position in (0, 1, 131071):
            yield "rotary", f"{name}-{position}", {"rotary": table, "position": position}
    heads = {
        "heads": 4,
        "kv_heads": 2,
        "head_width": 8,
        "scale": 0.35,
        "cap": 0.0,
        "window": 0,
        "wide": False,
        "rotary": plain,
    }
    ordinary = {"qkv": _rows(noise("qkv", 7, 64, spread=1))}
    yield "attend", "grouped", heads | ordinary
    yield "attend", "extreme-and-zero", heads | {"qkv": _mixed("qkv", 64)}
    yield "attend", "window", heads | ordinary | {"window": 3}
    yield "attend", "capped", heads | ordinary | {"cap": 2.0}
    yield "attend", "wide-partial", heads | ordinary | {"wide": True, "rotary": plain | {"divisors": [1.0] * 2}}
    logits = to_hex([1.0, 3.0, -2.0, 3.0, 2.5, 2.5, -60.0, 0.0, 2.9, 1.5])
    samplings = {"greedy-tie": (0, 0, 1000), "plain": (1000, 0, 1000), "cold": (1, 0, 1000), "hot": (100000, 0, 1000)}
    for name, settings in (
        samplings | {"top-k-tie": (900, 4, 1000), "top-p": (700, 0, 600), "both": (1500, 6, 800)}
    ).items():
        decoding = dict(zip(("temperature", "top_k", "top_p"), settings), max_tokens=40, seed=2**53 - 1)
        yield "choose", name, {"logits": logits, "decoding": decoding, "count": 40}


def cases(kit):
    for operation, name, given in _inputs():
        yield case(f"{operation}-{name}", operation, answer({"operation": operation, "input": given}), **given)
