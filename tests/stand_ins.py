"""Tiny models that have a real model's chat template, its markers, and a tokenizer of its kind."""

import json

from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from gotp.probes.corpus_files import ordinary_prompts
from tools.vectors.models import CONFIGS, tensors, write_model

_QWEN = "<tool_call> </tool_call> <tool_response> </tool_response> <think> </think>"
_DEEPSEEK = " ".join(
    f"<｜tool▁{part}▁{end}｜>" for part in ("calls", "call", "outputs", "output") for end in ("begin", "end")
)
# The kind of tokenizer; the control tokens, from the first and the last of a text; and the other markers.
FAMILIES = {
    "gemma3": ("replace", "<bos> <eos> <start_of_turn> <end_of_turn>", "<unused0> <start_of_image>"),
    "llama3_1": ("bytes", "<|begin_of_text|> <|eot_id|> <|start_header_id|> <|end_header_id|> <|eom_id|>", ""),
    "mistral_nemo": (
        "metaspace",
        "<s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_CALLS] [TOOL_RESULTS] [/TOOL_RESULTS]",
        "",
    ),
    "phi3": ("prepend", "<s> <|endoftext|> <|system|> <|user|> <|assistant|> <|end|>", ""),
    "qwen2_5": ("bytes", "<|endoftext|> <|im_end|> <|im_start|>", "<tool_call> </tool_call>"),
    "qwen3": ("bytes", "<|endoftext|> <|im_end|> <|im_start|>", _QWEN),
    "r1_distill": (
        "bytes",
        "<｜begin▁of▁sentence｜> <｜end▁of▁sentence｜>",
        f"<｜User｜> <｜Assistant｜> <think> </think> <｜tool▁sep｜> {_DEEPSEEK}",
    ),
    "smollm3": ("bytes", "<|begin_of_text|> <|im_end|> <|im_start|>", _QWEN),
}


def make_tokenizer(kind):
    tokenizer = Tokenizer(models.BPE(byte_fallback=kind != "bytes"))
    fallback = [f"<0x{byte:02X}>" for byte in range(256)]
    if kind == "bytes":
        tokenizer.pre_tokenizer, tokenizer.decoder = (
            pre_tokenizers.ByteLevel(add_prefix_space=False),
            decoders.ByteLevel(),
        )
        trainer = trainers.BpeTrainer(vocab_size=400, initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
    else:
        spaces = [normalizers.Prepend("▁")] * (kind == "prepend") + [normalizers.Replace(" ", "▁")]
        if kind == "metaspace":
            tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
        else:
            tokenizer.normalizer = normalizers.Sequence(spaces)
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        tokenizer.decoder = decoders.Sequence(steps + [decoders.Strip(" ", 1, 0)] * (kind != "replace"))
        trainer = trainers.BpeTrainer(vocab_size=450, special_tokens=fallback, limit_alphabet=60)
    trainer.show_progress = False
    tokenizer.train_from_iterator([*ordinary_prompts()[:99], *["a\n\n\n  b.\n"] * 99], trainer)
    return Tokenizer.from_str(json.dumps(json.loads(tokenizer.to_str()) | {"added_tokens": []}))


def write_stand_in(folder, family, template):
    kind, control, others = FAMILIES[family]
    tokenizer, control = make_tokenizer(kind), control.split()
    # Phi-3's markers take in the white space that follows them.
    tokenizer.add_special_tokens([AddedToken(text, rstrip=family == "phi3", normalized=False) for text in control])
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in (*others.split(), "café", "<table>")])
    dtype, config = CONFIGS["llama"]
    ends = {"bos_token_id": tokenizer.token_to_id(control[0]), "eos_token_id": tokenizer.token_to_id(control[1])}
    config = config | ends | {"vocab_size": tokenizer.get_vocab_size() + 40, "max_position_embeddings": 4096}
    write_model(folder, config, tensors(config, dtype))
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": control[0], "eos_token": control[1]}
    (folder / "tokenizer_config.json").write_text(
        json.dumps(settings | ({"chat_template": template} if template else {}))
    )
    return folder
