"""Finding a model's chat template and its special tokens, where `transformers` looks for them."""

from pathlib import Path
from typing import Any

from ..support import limits
from ..support.errors import InputError
from ..support.files import read_bounded, read_json
from .template import Template
from .tokens import Tokenizer

_FILES = {"default": "chat_template.jinja", "tool_use": "additional_chat_templates/tool_use.jinja"}
NAMES = [*_FILES.values(), "tokenizer_config.json", "special_tokens_map.json"]


def optional_settings(path: Path) -> dict[str, Any]:
    settings = read_json(path) if path.exists() else {}
    if not isinstance(settings, dict):
        raise InputError(f"{path} does not hold a JSON object")
    return settings


def _text(path: Path) -> str:
    try:
        return read_bounded(path, limits.MAX_CONFIG_BYTES).decode().replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8") from None


def find_sources(folder: Path) -> Any:
    """Files of their own come before the tokenizer's settings."""
    sources = {name: _text(folder / file) for name, file in _FILES.items() if (folder / file).exists()}
    return sources or optional_settings(folder / "tokenizer_config.json").get("chat_template")


def load_template(folder: Path, tokenizer: Tokenizer) -> Template | None:
    if not (sources := find_sources(folder)):
        return None
    if isinstance(sources, list) and all(isinstance(entry, dict) for entry in sources):
        sources = {str(entry.get("name")): entry.get("template") for entry in sources}
    named = sources if isinstance(sources, dict) else {"default": sources}
    sources = {name: named[name] for name in _FILES if name in named}
    if "default" not in sources or not all(isinstance(source, str) for source in sources.values()):
        raise InputError(f"{folder} has chat templates, but no text for the one called default")

    settings = optional_settings(folder / "tokenizer_config.json")
    if "added_tokens_decoder" not in settings:
        settings |= optional_settings(folder / "special_tokens_map.json")
    if isinstance(extra := settings.get("extra_special_tokens"), dict):
        settings |= extra
    spelt = {name: value.get("content") if isinstance(value, dict) else value for name, value in settings.items()}
    names = {name: text for name, text in spelt.items() if name.endswith("_token") and isinstance(text, str)}
    return Template(sources, names, tokenizer)
