"""The layout of a model that has no pack yet."""

from typing import Any, get_args

from gotp_verifier.model.model_files import ModelFiles
from gotp_verifier.model.template_files import optional_settings
from gotp_verifier.reading.chat import Layout
from gotp_verifier.reading.markers import ChatFormat, Markers
from gotp_verifier.reading.reader import layout_of
from gotp_verifier.wire.conversation import Role


def derive_layout(files: ModelFiles) -> Layout:
    return layout_of(files, plain_format(files))


def plain_format(files: ModelFiles) -> ChatFormat:
    """Where replies end, and for a model with no template, one text after another with a line end between."""
    settings = [optional_settings(files.folder / name) for name in ("generation_config.json", "config.json")]
    ends = [token for config in settings for token in _as_list(config.get("eos_token_id"))]
    stop = tuple(sorted({token for token in ends if token < files.architecture.vocabulary}))
    # The first position carries huge activations, so some token must stand before the text.
    first = [*_as_list(settings[1].get("bos_token_id")), *stop]
    start = tuple(token for token in first if token < files.architecture.vocabulary)[:1]
    plain = Markers((), tuple(files.tokenizer.encode("\n")))
    return ChatFormat(start or plain.close or (0,), dict.fromkeys(get_args(Role), plain), stop)


def _as_list(value: Any) -> list[int]:
    return [token for token in (value if isinstance(value, list) else [value]) if type(token) is int and token >= 0]
