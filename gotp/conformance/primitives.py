"""The arithmetic level: each step of spec/arithmetic.md on its own. Arrays are little-endian binary32 in hex."""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from gotp_verifier.model import arithmetic
from gotp_verifier.model.arithmetic import Floats, f32
from gotp_verifier.model.kernels import Attention, Kernels, Norm
from gotp_verifier.model.rotary import Rotary
from gotp_verifier.model.sampling import choose
from gotp_verifier.reading.readout import to_fixed
from gotp_verifier.wire.attestation import Decoding

Given = dict[str, Any]


def to_hex(values: Any) -> str:
    return np.asarray(values, "<f4").tobytes().hex()


def _array(given: Given, name: str) -> Floats:
    """A list holds one row an item."""
    value = given[name]
    flat = np.frombuffer(bytes.fromhex("".join(value)), "<f4").copy()
    return flat.reshape(len(value), -1) if isinstance(value, list) else flat


def _rows(values: Floats) -> list[str]:
    return [to_hex(row) for row in values]


def _quantise(k: Kernels, given: Given) -> Given:
    whole, step = arithmetic.quantise(_array(given, "x"), given["wide"])
    return {"whole": whole.astype(int).tolist(), "step": to_hex(step)}


def _linear(k: Kernels, given: Given) -> Given:
    y = k.download(k.linear(k.upload(_array(given, "x")), k.matrix(_array(given, "weight"), _array(given, "bias"))))
    return {"y": _rows(y), "fixed": to_fixed(y).tolist()}


def _norm(k: Kernels, given: Given) -> Given:
    norm = Norm(
        k.upload(_array(given, "gain")), k.upload(_array(given, "bias")), f32(given["epsilon"]), given["centred"]
    )
    return {"y": _rows(k.download(k.norm(k.upload(_array(given, "x")), norm)))}


def _activate(k: Kernels, given: Given) -> Given:
    terms = arithmetic.ACTIVATIONS[given["activation"]]
    return {"y": _rows(k.download(k.activate(k.upload(_array(given, "x")), terms, given["gated"])))}


def _table(settings: Given, length: int) -> Floats:
    return msgspec.convert(settings, Rotary).table(length)


def _attend(k: Kernels, given: Given) -> Given:
    qkv, sizes = _array(given, "qkv"), (given["heads"], given["kv_heads"], given["head_width"])
    attention = Attention(
        *sizes, f32(given["scale"]), f32(given["cap"]), given["window"] or len(qkv), given["wide"], None, None
    )
    table, store = k.upload(_table(given["rotary"], len(qkv))), k.store(-(-len(qkv) // 64) * 64, attention)
    return {"y": _rows(k.download(k.attend(k.upload(qkv), attention, table, np.array([[0, 0, len(qkv)]]), store)))}


def _rotary(k: Kernels, given: Given) -> Given:
    cos, sin = _table(given["rotary"], given["position"] + 1)[-1]
    return {"cos": to_hex(cos), "sin": to_hex(sin)}


def _choose(k: Kernels, given: Given) -> Given:
    logits, decoding = _array(given, "logits"), msgspec.convert(given["decoding"], Decoding)
    return {"tokens": [choose(logits, decoding, index) for index in range(given["count"])]}


PRIMITIVES: dict[str, Callable[[Kernels, Given], Given]] = {
    "fit": lambda k, given: {"y": to_hex(arithmetic.fit(_array(given, "x")))},
    "exp": lambda k, given: {"y": to_hex(arithmetic.exp(_array(given, "x")))},
    "cap": lambda k, given: {"y": to_hex(arithmetic.soft_cap(_array(given, "x"), f32(given["cap"])))},
    "mean": lambda k, given: {"y": to_hex(k.pool(k.upload(_array(given, "x")), np.array([[0, len(given["x"])]])))},
    "quantise": _quantise,
    "linear": _linear,
    "norm": _norm,
    "activate": _activate,
    "rotary": _rotary,
    "attend": _attend,
    "choose": _choose,
}
