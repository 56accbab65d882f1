"""One description for every supported decoder, and how each family's `config.json` maps to it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from ..support import limits
from ..support.errors import InputError
from .rotary import DIGITS, Rotary
from .settings import Settings


@dataclass(frozen=True)
class Architecture:
    """All that affects the maths apart from the tensors. A cap or a window of zero means none.

    A new setting needs a default that leaves every model as it was; see `identity`.
    """

    family: str
    width: int
    inner_width: int
    heads: int
    kv_heads: int
    head_dim: int
    vocabulary: int
    context: int
    epsilon: float
    activation: str
    score_scale: float
    windows: tuple[int, ...]
    rotary: tuple[Rotary, ...]
    tied: bool
    biased: tuple[str, ...] = ()
    gated: bool = True
    centred: bool = False
    parallel: bool = False
    head_norms: bool = False
    branch_norms: bool = False
    gain_offset: float = 0.0
    embedding_scale: float = 1.0
    score_cap: float = 0.0
    logit_cap: float = 0.0

    @property
    def layers(self) -> int:
        return len(self.windows)


_ACTIVATIONS = {
    "silu": "silu",
    "swish": "silu",
    "gelu": "gelu_erf",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
}
_ALL_BIASES = ("qkv", "out", "up", "down")
_LAYER_KINDS = ("full_attention", "sliding_attention")


def _shape(config: Settings, family: str, epsilon: str, activation: str, tied: bool) -> Architecture:
    """The sizes. Those with a default here are all confirmed by the shapes of the tensors."""
    width = config.count("hidden_size", limits.MAX_WIDTH)
    heads = config.count("num_attention_heads", limits.MAX_WIDTH)
    head_dim = config.count("head_dim", limits.MAX_HEAD_WIDTH, width // heads)
    kv_heads = config.count("num_key_value_heads", heads, heads)
    if heads % kv_heads or heads * head_dim > limits.MAX_INNER_WIDTH:
        raise InputError(f"config.json: {heads} heads of {head_dim} cannot share {kv_heads} key heads")
    return Architecture(
        family=family,
        width=width,
        inner_width=config.count("intermediate_size", limits.MAX_INNER_WIDTH),
        heads=heads,
        kv_heads=kv_heads,
        head_dim=head_dim,
        vocabulary=config.count("vocab_size", limits.MAX_VOCABULARY),
        context=min(config.count("max_position_embeddings"), limits.MAX_TOKENS),
        epsilon=config.number(epsilon),
        activation=_ACTIVATIONS[config.choice(activation, _ACTIVATIONS)],
        score_scale=1 / math.sqrt(head_dim),
        windows=(0,) * config.count("num_hidden_layers", limits.MAX_LAYERS),
        rotary=(),
        tied=config.flag("tie_word_embeddings", tied),
    )


def _rope_settings(config: Settings, theta: str = "rope_theta", part: str = "partial_rotary_factor") -> Any:
    """transformers 5 keeps these under `rope_parameters`; earlier versions spread them over the top."""
    spread = {"rope_theta": config.get(theta), "partial_rotary_factor": config.get(part)}
    spread["original_max_position_embeddings"] = config.get("original_max_position_embeddings")
    nested = config.get("rope_scaling") or config.get("rope_parameters", {})
    return spread | nested if isinstance(nested, dict) else nested


def _with_rotary(shape: Architecture, values: Any) -> Architecture:
    rope = Settings(values)
    kind = rope.choice("rope_type", ("default", "linear", "llama3", "longrope"), rope.get("type", "default"))
    # transformers rotates whole heads in the other families, whatever this setting says.
    partial = shape.family in ("phi3", "gpt_neox")
    part = rope.number("partial_rotary_factor", None if shape.family == "gpt_neox" else 1.0)
    pairs, odd = divmod(int(shape.head_dim * part), 2)
    if odd or not pairs or part > 1 or (part < 1 and not partial):
        raise InputError(f"config.json: {part} of a head of {shape.head_dim} cannot be rotated in pairs")
    rotary = Rotary(rope.number("rope_theta"), (1.0,) * pairs)
    scaled = kind in ("llama3", "longrope")
    original = rope.count("original_max_position_embeddings", default=None if scaled else 2, least=2)
    if kind == "linear":
        rotary = replace(rotary, divisors=(rope.number("factor"),) * pairs)
    elif kind == "llama3":
        bands = [rope.number(name) for name in ("factor", "low_freq_factor", "high_freq_factor")]
        if bands[1] >= bands[2]:
            raise InputError("config.json: low_freq_factor must be less than high_freq_factor")
        rotary = replace(rotary, bands=(*bands, float(original)))
    elif kind == "longrope":
        # Past the original context the table changes with the length, so decoding could not equal prefill.
        rope.get("long_factor")
        stretch = Decimal(max(1.0, rope.number("factor", shape.context / original)))
        boost = math.sqrt(1 + float(DIGITS.divide(DIGITS.ln(stretch), DIGITS.ln(Decimal(original)))))
        magnitude = rope.number("attention_factor", boost)
        rotary = replace(rotary, divisors=rope.numbers("short_factor", pairs), magnitude=magnitude)
        shape = replace(shape, context=min(shape.context, original))
    rope.finish()
    if min(rotary.theta, *rotary.divisors) < 2**-10:
        raise InputError("config.json: rope_theta and the rotary factors must be at least 2^-10")
    return replace(shape, rotary=(rotary,) * shape.layers)


def _with_windows(shape: Architecture, config: Settings, slides: Callable[[int], bool]) -> Architecture:
    kinds = config.get("layer_types") or [_LAYER_KINDS[slides(i)] for i in range(shape.layers)]
    if type(kinds) is not list or len(kinds) != shape.layers or any(k not in _LAYER_KINDS for k in kinds):
        raise InputError(f"config.json: layer_types must give {' or '.join(_LAYER_KINDS)} for each layer")
    config.get("sliding_window")
    windows = tuple(config.count("sliding_window") if kind == _LAYER_KINDS[1] else 0 for kind in kinds)
    return replace(shape, windows=windows)


def _attention_biases(config: Settings) -> tuple[str, ...]:
    return ("qkv", "out") if config.flag("attention_bias", False) else ()


def _llama(config: Settings, family: str) -> Architecture:
    config.choice("rope_interleaved", (False,), False)
    shape = _with_rotary(_shape(config, family, "rms_norm_eps", "hidden_act", False), _rope_settings(config))
    return replace(shape, biased=_attention_biases(config) + (("up", "down") if config.flag("mlp_bias", False) else ()))


def _mistral(config: Settings, family: str) -> Architecture:
    # When the key is absent, transformers gives Mistral a window of its own choosing.
    sliding = config.get("sliding_window") is not None or ("sliding_window" not in config and family != "phi3")
    shape = _llama(config, family)
    return replace(shape, windows=(config.count("sliding_window") if sliding else 0,) * shape.layers)


def _qwen(config: Settings, family: str) -> Architecture:
    sliding = config.flag("use_sliding_window", False) and config.get("sliding_window") is not None
    first = config.count("max_window_layers", default=None if sliding else 0, least=0)
    config.choice("use_mrope", (False,), False)
    shape = _with_windows(_llama(config, family), config, lambda layer: sliding and layer >= first)
    return replace(shape, biased=("qkv",)) if family == "qwen2" else replace(shape, head_norms=True)


def _gemma(config: Settings, family: str) -> Architecture:
    third = family == "gemma3_text"
    config.choice("use_bidirectional_attention", (False,), False)
    for superseded in ("hidden_act", "sliding_window_size"):
        config.get(superseded)
    shape = _shape(config, family, "rms_norm_eps", "hidden_activation", True)
    config.get("sliding_window_pattern")
    shape = _with_windows(
        shape, config, lambda i: (i + 1) % (config.count("sliding_window_pattern") if third else 2) > 0
    )
    far = near = _rope_settings(config)
    if third:
        nested = Settings(far)
        near = nested.get("sliding_attention", {"rope_theta": config.get("rope_local_base_freq")})
        far = nested.get("full_attention", far)
    tables = [_with_rotary(shape, values).rotary[0] for values in (far, near)]

    def cap(name: str) -> float:
        return 0.0 if config.get(name) is None and (third or name in config) else config.number(name)

    return replace(
        shape,
        rotary=tuple(tables[window > 0] for window in shape.windows),
        biased=_attention_biases(config),
        score_scale=1 / math.sqrt(config.number("query_pre_attn_scalar")),
        head_norms=third,
        branch_norms=True,
        gain_offset=1.0,
        embedding_scale=math.sqrt(shape.width),
        # Gemma 3 has no score cap; one that is set stays unread, and so is refused.
        score_cap=0.0 if third else cap("attn_logit_softcapping"),
        logit_cap=cap("final_logit_softcapping"),
    )


def _gpt2(config: Settings, family: str) -> Architecture:
    config.choice("scale_attn_weights", (True,), True)
    for name in ("scale_attn_by_inverse_layer_idx", "add_cross_attention"):
        config.choice(name, (False,), False)
    width = config.count("n_embd", limits.MAX_WIDTH)
    renamed = {
        "hidden_size": width,
        "intermediate_size": config.count("n_inner", default=4 * width),
        "num_attention_heads": config.count("n_head"),
        "num_hidden_layers": config.count("n_layer"),
        "max_position_embeddings": config.count("n_positions", limits.MAX_TOKENS),
    }
    kept = ("vocab_size", "layer_norm_epsilon", "activation_function", "tie_word_embeddings")
    settings = Settings(renamed | {name: config.get(name) for name in kept})
    shape = _shape(settings, family, "layer_norm_epsilon", "activation_function", True)
    return replace(shape, biased=_ALL_BIASES, gated=False, centred=True)


def _neox(config: Settings, family: str) -> Architecture:
    shape = _shape(config, family, "layer_norm_eps", "hidden_act", False)
    return replace(
        _with_rotary(shape, _rope_settings(config, "rotary_emb_base", "rotary_pct")),
        biased=_ALL_BIASES if config.flag("attention_bias", True) else ("up", "down"),
        gated=False,
        centred=True,
        parallel=config.flag("use_parallel_residual"),
    )


FAMILIES = {
    "llama": _llama,
    "mistral": _mistral,
    "phi3": _mistral,
    "qwen2": _qwen,
    "qwen3": _qwen,
    "gemma2": _gemma,
    "gemma3_text": _gemma,
    "gpt2": _gpt2,
    "gpt_neox": _neox,
}


def describe(values: Any) -> Architecture:
    config = Settings(values)
    if config.get("quantization_config") is not None:
        raise InputError("this model is quantised (quantization_config); use its float32, float16 or bfloat16 original")
    family = config.choice("model_type", FAMILIES)
    architecture = FAMILIES[family](config, family)
    if family == "gpt_neox":
        # Saved by transformers 4 as aliases of the two settings read above.
        config.get("rope_theta"), config.get("partial_rotary_factor")
    config.finish()
    return architecture
