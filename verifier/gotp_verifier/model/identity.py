"""A model's digest (spec/models.md). Packs and attestations name a model by it, so it must never move."""

import struct
from dataclasses import fields, is_dataclass
from typing import Any

from ..wire import cbor
from .architecture import Architecture
from .rotary import Rotary

# The settings that every digest covers. Never add to these: a later setting is covered only where it
# differs from its default, so its default must be what models did before it existed.
_ALWAYS_COVERED: dict[type, frozenset[str]] = {
    Architecture: frozenset({
        "family", "width", "inner_width", "heads", "kv_heads", "head_dim", "vocabulary", "context", "epsilon",
        "activation", "score_scale", "windows", "rotary", "tied", "biased", "gated", "centred", "parallel",
        "head_norms", "branch_norms", "gain_offset", "embedding_scale", "score_cap", "logit_cap",
    }),
    Rotary: frozenset({"theta", "divisors", "bands", "magnitude"}),
}  # fmt: skip
_NAMES_IN_THE_SPEC = {"head_dim": "head_width"}


def covered_settings(value: Any) -> Any:
    """Settings as CBOR can hold them: a real number becomes its eight bytes."""
    if is_dataclass(value):
        always = {name for kind, names in _ALWAYS_COVERED.items() if isinstance(value, kind) for name in names}
        return {
            _NAMES_IN_THE_SPEC.get(setting.name, setting.name): covered_settings(getattr(value, setting.name))
            for setting in fields(value)
            if setting.name in always or getattr(value, setting.name) != setting.default
        }
    if isinstance(value, tuple):
        return [covered_settings(item) for item in value]
    return struct.pack("<d", value) if isinstance(value, float) else value


def model_digest(architecture: Architecture, tensors: dict[str, Any], tokenizer: bytes) -> bytes:
    identity = {"settings": covered_settings(architecture), "tensors": tensors, "tokenizer": tokenizer}
    return cbor.digest("gotp/model/1", identity)
