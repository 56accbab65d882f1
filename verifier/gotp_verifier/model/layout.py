"""Which tensors of a model play which part in the graph, and the shape each must have."""

import re
from typing import NamedTuple

from .architecture import Architecture

_LLAMA = {
    "embedding": "embed_tokens",
    "final_norm": "norm",
    "unembedding": "lm_head",
    "attention_norm": "layers.{}.input_layernorm",
    "qkv": "layers.{0}.self_attn.q_proj layers.{0}.self_attn.k_proj layers.{0}.self_attn.v_proj",
    "query_norm": "layers.{}.self_attn.q_norm",
    "key_norm": "layers.{}.self_attn.k_norm",
    "out": "layers.{}.self_attn.o_proj",
    "mlp_norm": "layers.{}.post_attention_layernorm",
    "up": "layers.{0}.mlp.gate_proj layers.{0}.mlp.up_proj",
    "down": "layers.{}.mlp.down_proj",
}
_GEMMA = _LLAMA | {
    "after_attention_norm": "layers.{}.post_attention_layernorm",
    "mlp_norm": "layers.{}.pre_feedforward_layernorm",
    "after_mlp_norm": "layers.{}.post_feedforward_layernorm",
}
_STEMS = {
    "phi3": _LLAMA | {"qkv": "layers.{}.self_attn.qkv_proj", "up": "layers.{}.mlp.gate_up_proj"},
    "gemma2": _GEMMA,
    "gemma3_text": _GEMMA,
    "gpt2": {
        "embedding": "wte",
        "positions": "wpe",
        "final_norm": "ln_f",
        "unembedding": "lm_head",
        "attention_norm": "h.{}.ln_1",
        "qkv": "h.{}.attn.c_attn",
        "out": "h.{}.attn.c_proj",
        "mlp_norm": "h.{}.ln_2",
        "up": "h.{}.mlp.c_fc",
        "down": "h.{}.mlp.c_proj",
    },
    "gpt_neox": _LLAMA
    | {
        "embedding": "embed_in",
        "final_norm": "final_layer_norm",
        "unembedding": "embed_out",
        "qkv": "layers.{}.attention.query_key_value",
        "out": "layers.{}.attention.dense",
        "up": "layers.{}.mlp.dense_h_to_4h",
        "down": "layers.{}.mlp.dense_4h_to_h",
    },
}

# A base model and its language-model wrapper save the same tensors with and without this prefix.
PREFIX = re.compile(r"^(model|transformer|gpt_neox)\.")
# Masks and tables that older versions saved, and that transformers ignores too.
BUFFERS = re.compile(r".*\.(rotary_emb\.inv_freq|(attn|attention)\.(masked_)?bias)")


class Part(NamedTuple):
    """Tensors whose rows, stacked, make one weight and its bias."""

    weights: dict[str, tuple[int, ...]]
    biases: dict[str, tuple[int, ...]]


def is_transposed(a: Architecture, role: str) -> bool:
    return a.family == "gpt2" and role in ("qkv", "out", "up", "down")


def _parts(a: Architecture, shapes: dict[str, list[tuple[int, ...]]], layer: int) -> dict[str, Part]:
    parts = {}
    for role, pieces in shapes.items():
        stems = _STEMS.get(a.family, _LLAMA)[role].format(layer).split()
        if len(stems) < len(pieces):
            pieces = [(sum(piece[0] for piece in pieces), a.width)]
        biased = role in a.biased or (a.centred and role.endswith("norm"))
        order = -1 if is_transposed(a, role) else 1
        parts[role] = Part(
            {f"{stem}.weight": piece[::order] for stem, piece in zip(stems, pieces)},
            {f"{stem}.bias": piece[:1] for stem, piece in zip(stems, pieces) if biased},
        )
    return parts


def outer_parts(a: Architecture) -> dict[str, Part]:
    table = (a.vocabulary, a.width)
    shapes: dict[str, list[tuple[int, ...]]] = {
        "embedding": [table],
        "unembedding": [table],
        "final_norm": [(a.width,)],
    }
    return _parts(a, shapes if a.rotary else shapes | {"positions": [(a.context, a.width)]}, 0)


def layer_parts(a: Architecture, layer: int) -> dict[str, Part]:
    queries, keys = a.heads * a.head_dim, a.kv_heads * a.head_dim
    shapes: dict[str, list[tuple[int, ...]]] = {
        "attention_norm": [(a.width,)],
        "qkv": [(queries, a.width), (keys, a.width), (keys, a.width)],
        "out": [(a.width, queries)],
        "mlp_norm": [(a.width,)],
        "up": [(a.inner_width, a.width)] * (1 + a.gated),
        "down": [(a.width, a.inner_width)],
    }
    if a.head_norms:
        shapes |= {"query_norm": [(a.head_dim,)], "key_norm": [(a.head_dim,)]}
    if a.branch_norms:
        shapes |= {"after_attention_norm": [(a.width,)], "after_mlp_norm": [(a.width,)]}
    return _parts(a, shapes, layer)
