"""Tiny checkpoints of every family, with norms and biases away from their defaults."""

import json

import numpy as np
from tokenizers.pre_tokenizers import ByteLevel

from gotp.conformance.adapter import answer
from gotp_verifier.model import layout
from gotp_verifier.model.architecture import describe
from gotp_verifier.model.selftest import noise

CONTROL = ["<|pad|>", "<|open|>", "<|close|>"]
MERGES = [["t", "h"], ["th", "e"], ["Ġ", "the"], ["i", "n"], ["Ġ", "a"]]
# Like SmolLM2's, this tokenizer has no token for U+0004, and would drop it.
_BYTES = sorted(set(ByteLevel.alphabet()) - {"Ą"})
VOCABULARY = [*CONTROL, *_BYTES, *map("".join, MERGES)]

_LLAMA = {
    "model_type": "llama",
    "hidden_size": 32,
    "intermediate_size": 44,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_hidden_layers": 2,
    "vocab_size": len(VOCABULARY) + 1,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-5,
    "hidden_act": "silu",
    "rope_theta": 500.0,
    "tie_word_embeddings": True,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
_LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}
_GEMMA = _LLAMA | {
    "hidden_activation": "gelu_pytorch_tanh",
    "head_dim": 12,
    "query_pre_attn_scalar": 10,
    "sliding_window": 5,
}
_LONG = {"type": "longrope", "short_factor": [1.0, 1.25, 2.0], "long_factor": [2.0, 4.0, 8.0]}
_SHARED = ("vocab_size", "bos_token_id", "eos_token_id")
_NEOX = {
    name: value for name, value in _LLAMA.items() if name not in ("rms_norm_eps", "rope_theta", "num_key_value_heads")
}
_NEOX |= {
    "model_type": "gpt_neox",
    "layer_norm_eps": 1e-5,
    "hidden_act": "gelu",
    "rotary_pct": 0.5,
    "rotary_emb_base": 300,
}

# Each with the type that its tensors are saved in.
CONFIGS = {
    "llama": ("BF16", _LLAMA),
    "llama3": ("F16", _LLAMA | {"tie_word_embeddings": False, "rope_scaling": {"rope_type": "llama3", **_LLAMA3}}),
    "llama-biased": (
        "F32",
        {name: value for name, value in _LLAMA.items() if name != "rope_theta"}
        | {"attention_bias": True, "mlp_bias": True, "head_dim": 6}
        | {"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 1000.0}},
    ),
    "mistral": ("BF16", _LLAMA | {"model_type": "mistral", "sliding_window": 7}),
    "qwen2": (
        "BF16",
        _LLAMA | {"model_type": "qwen2", "use_sliding_window": True, "sliding_window": 6, "max_window_layers": 1},
    ),
    "qwen3": ("BF16", _LLAMA | {"model_type": "qwen3", "head_dim": 16}),
    "phi3": (
        "BF16",
        _LLAMA
        | {
            "model_type": "phi3",
            "partial_rotary_factor": 0.75,
            "rope_scaling": _LONG,
            "original_max_position_embeddings": 256,
        },
    ),
    "gemma2": (
        "BF16",
        _GEMMA | {"model_type": "gemma2", "attn_logit_softcapping": 3.0, "final_logit_softcapping": 4.0},
    ),
    "gemma3": (
        "BF16",
        _GEMMA
        | {"model_type": "gemma3_text", "sliding_window_pattern": 2, "rope_local_base_freq": 100.0}
        | {"rope_scaling": {"rope_type": "linear", "factor": 4.0}},
    ),
    "gpt2": (
        "F16",
        {name: _LLAMA[name] for name in _SHARED}
        | {"model_type": "gpt2", "n_embd": 24, "n_head": 3, "n_layer": 2, "n_positions": 160}
        | {"layer_norm_epsilon": 1e-5, "activation_function": "gelu_new"},
    ),
    "neox": ("F16", _NEOX | {"use_parallel_residual": True, "tie_word_embeddings": False}),
    "neox-serial": ("F16", _NEOX | {"use_parallel_residual": False, "tie_word_embeddings": False}),
}


def tokenizer_json():
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    return {
        "version": "1.0",
        "added_tokens": [{"id": at, "content": text, **flags} for at, text in enumerate(CONTROL)],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": {text: at for at, text in enumerate(VOCABULARY)}, "merges": MERGES},
    }


def tensors(config, dtype, seed="", draw=noise):
    """Name → (type, array), under the names that `transformers` saves."""
    a = describe(config)
    groups = [layout.outer_parts(a), *(layout.layer_parts(a, layer) for layer in range(a.layers))]
    prefix, found = {"gpt2": "transformer.", "gpt_neox": "gpt_neox."}.get(a.family, "model."), {}
    for role, part in (item for group in groups for item in group.items()):
        for name, shape in (part.weights | part.biases).items() if not (a.tied and role == "unembedding") else ():
            values = draw(seed + name, *shape, spread=1) * np.float32(0.25)
            if role.endswith("norm") and name in part.weights:
                values += np.float32(1 - a.gain_offset)
            found[name if role == "unembedding" else prefix + name] = (dtype, stored(values, dtype))
    return found


def stored(values, dtype):
    return (
        (values.view(np.uint32) >> 16).astype("<u2")
        if dtype == "BF16"
        else values.astype({"F16": "<f2", "F32": "<f4"}[dtype])
    )


def safetensors(named):
    header, at = {}, 0
    for name, (dtype, array) in named.items():
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [at, at := at + array.nbytes]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return b"".join([len(text).to_bytes(8, "little"), text, *(array.tobytes() for _, array in named.values())])


def write_model(folder, config, named, shards=1):
    folder.mkdir(parents=True, exist_ok=True)
    files = {"config.json": config, "tokenizer.json": tokenizer_json()}
    names = (
        [f"model-{at + 1:05d}-of-{shards:05d}.safetensors" for at in range(shards)]
        if shards > 1
        else ["model.safetensors"]
    )
    places = {tensor: names[at % shards] for at, tensor in enumerate(named)}
    if shards > 1:
        files["model.safetensors.index.json"] = {"metadata": {}, "weight_map": places}
    for name, content in files.items():
        (folder / name).write_bytes(json.dumps(content).encode() + b"\n")
    for name in names:
        (folder / name).write_bytes(safetensors({key: it for key, it in named.items() if places[key] == name}))
    return folder


def write_models(folder):
    for name, (dtype, config) in CONFIGS.items():
        write_model(folder / name, config, tensors(config, dtype))
    write_model(folder / "llama-sharded", _LLAMA, tensors(_LLAMA, "BF16"), shards=3)


def cases(kit):
    tokens = [(at * at * 7 + 3) % _LLAMA["vocab_size"] for at in range(70)]
    for name in (*CONFIGS, "llama-sharded"):
        for count in (1, 70):
            given = {"model": {"path": f"models/{name}"}, "tokens": tokens[:count]}
            expect = answer(
                {"operation": "forward", "input": given | {"model": {"path": kit.folder / "models" / name}}}
            )
            yield {"name": f"{name}-{count}", "operation": "forward", "input": given, "expect": expect}
    small = _LLAMA | {"hidden_size": 4, "intermediate_size": 4, "num_attention_heads": 2, "num_hidden_layers": 1}
    whole, gain = tensors(small, "F16"), "model.norm.weight"
    faults = {
        "unknown-setting": (small | {"logit_scale": 2.0}, whole),
        "missing-tensor": (small, {name: it for name, it in whole.items() if name != gain}),
        "extra-tensor": (small, whole | {"model.norm.bias": whole[gain]}),
        "infinite-weight": (small, whole | {gain: ("F16", np.array([1, np.inf, 1, 1], "<f2"))}),
    }
    for name, (config, named) in faults.items():
        write_model(kit.folder / "models" / f"llama-{name}", config, named)
        given = {"model": {"path": f"models/llama-{name}"}, "tokens": [3]}
        yield {"name": f"llama-{name}", "operation": "forward", "input": given, "expect": {"verdict": "unusable"}}
