"""Turning a model's chat template into plain role markers, once, when a pack is made."""

from typing import Any

from gotp_verifier import InputError
from gotp_verifier.model.model_files import ModelFiles, read_json
from gotp_verifier.reading.chat import ChatFormat, Layout, Markers
from gotp_verifier.wire.attestation import Role

_TEXTS = ("Zqfirst", "Zqsecond", "Zqthird", "Zqfourth")


def derive_layout(files: ModelFiles) -> Layout:
    """For a model that has no pack yet."""
    return Layout(derive_format(files), files.tokenizer, files.architecture.context)


def derive_format(files: ModelFiles) -> ChatFormat:
    """A system prompt or date that the template would add by itself is left out."""
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(str(files.folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()

    def encode(text: str) -> tuple[int, ...]:
        return tuple(tokenizer.encode(text, add_special_tokens=False).ids)

    settings = [_optional_json(files, name) for name in ("generation_config.json", "config.json")]
    ends = [token for config in settings for token in _as_list(config.get("eos_token_id"))]
    stop = tuple(sorted({token for token in ends if token < files.architecture.vocabulary}))
    render = _renderer(files)
    if render is None:
        # The first position carries huge activations, so some token must stand before the text.
        first = [*_as_list(settings[1].get("bos_token_id")), *stop]
        start = tuple(token for token in first if token < files.architecture.vocabulary)[:1]
        plain = Markers((), encode("\n"))
        return ChatFormat(
            start or plain.close or (0,), dict.fromkeys(("system", "user", "assistant", "tool"), plain), stop
        )

    gaps = render("user", "assistant", "user", "assistant")
    if gaps is None:
        raise InputError("the model's chat template does not keep the text of its messages, so it cannot be used")
    # What follows the last reply closes any turn, and the rest of each gap opens the next one.
    close = gaps[4]
    while not (gaps[1].startswith(close) and gaps[2].startswith(close)):
        close = close[:-1]
    opens: dict[Role, str] = {"assistant": gaps[1].removeprefix(close), "user": gaps[2].removeprefix(close)}
    named = "user" in opens["user"]
    opens["system"] = opens["user"].replace("user", "system") if named and _has_system(render, opens) else opens["user"]
    tool = render("user", "assistant", "tool", "assistant")
    opens["tool"] = tool[2].removeprefix(close) if tool else opens["user"]
    lead = gaps[0].partition(opens["system"])[0].partition(opens["user"])[0] if all(opens.values()) else gaps[0]
    roles = {role: Markers(encode(text), encode(close)) for role, text in opens.items()}
    if tool:
        roles["tool"] = Markers(roles["tool"].open, encode(tool[3].removesuffix(opens["assistant"])))
    return ChatFormat(encode(lead), roles, stop)


def _has_system(render: Any, opens: dict[Role, str]) -> bool:
    gaps = render("system", "user")
    return bool(gaps) and opens["user"].replace("user", "system") in gaps[0]


def _as_list(value: Any) -> list[int]:
    return [token for token in (value if isinstance(value, list) else [value]) if type(token) is int and token >= 0]


def _optional_json(files: ModelFiles, name: str) -> dict[str, Any]:
    path = files.folder / name
    return dict(read_json(path)) if path.exists() else {}


def _renderer(files: ModelFiles) -> Any:
    """A function from roles to the text around each message, or None for a model with no template."""
    templated = (files.folder / "chat_template.jinja").exists()
    if not templated and not _optional_json(files, "tokenizer_config.json").get("chat_template"):
        return None
    from jinja2 import TemplateError
    from transformers import PreTrainedTokenizerFast

    wrapper = PreTrainedTokenizerFast.from_pretrained(files.folder)

    def render(*roles: str) -> list[str] | None:
        messages = [{"role": role, "content": text} for role, text in zip(roles, _TEXTS)]
        try:
            rest, gaps = wrapper.apply_chat_template(messages, tokenize=False), []
        except TemplateError:
            return None
        for text in _TEXTS[: len(roles)]:
            gap, found, rest = rest.partition(text)
            if not found:
                return None
            gaps.append(gap)
        return [*gaps, rest]

    return render
