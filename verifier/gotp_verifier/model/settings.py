"""A model's `config.json`, read so that no setting is guessed and none is overlooked."""

import re
from collections.abc import Collection
from typing import Any

from ..support.errors import InputError

# Settings for training, decoding, other heads or other tools: none enters the forward pass.
_HARMLESS = re.compile(
    r"_.*|.*_token_id|.*dropout|.*_pdrop|summary_.*|unsloth_.*|transformers.*|output_.*|(torch_)?dtype"
    r"|architectures|auto_map|initializer_range|use_cache|cache_implementation|pretraining_tp|n_ctx"
    r"|is_llama_config|task_specific_params|id2label|label2id|gradient_checkpointing|is_decoder"
    r"|reorder_and_upcast_attn|return_dict|max_length|use_flash_attention_2|attn_implementation"
)


class Settings:
    def __init__(self, values: Any) -> None:
        if not isinstance(values, dict):
            raise InputError(f"config.json: expected an object of settings, found {values!r:.60}")
        self._values = values
        self._unread = {name for name, value in values.items() if value is not None}

    def get(self, name: str, default: Any = None) -> Any:
        self._unread.discard(name)
        value = self._values.get(name)
        return default if value is None else value

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def _check(self, name: str, value: Any, valid: bool, expected: str) -> Any:
        if value is None:
            raise InputError(f"config.json lacks {name}, which is never guessed; add the model's own value")
        if not valid:
            raise InputError(f"config.json: {name} is {value!r:.60}, but GoTP supports only {expected}")
        return value

    def count(self, name: str, most: int = 2**31, default: int | None = None, least: int = 1) -> int:
        value = self.get(name, default)
        valid = type(value) is int and least <= value <= most
        return int(self._check(name, value, valid, f"whole numbers from {least} to {most}"))

    def number(self, name: str, default: float | None = None) -> float:
        return self._number(name, self.get(name, default))

    def numbers(self, name: str, length: int) -> tuple[float, ...]:
        values = self.get(name)
        self._check(name, values, type(values) is list and len(values) == length, f"{length} numbers")
        return tuple(self._number(name, value) for value in values)

    def _number(self, name: str, value: Any) -> float:
        valid = type(value) in (int, float) and 2.0**-40 <= value <= 2.0**40
        return float(self._check(name, value, valid, "numbers from 2^-40 to 2^40"))

    def choice(self, name: str, options: Collection[Any], default: Any = None) -> Any:
        value = self.get(name, default)
        return self._check(name, value, value in list(options), ", ".join(map(repr, options)))

    def flag(self, name: str, default: bool | None = None) -> bool:
        return bool(self.choice(name, (True, False), default))

    def finish(self) -> None:
        if unknown := sorted(name for name in self._unread if not _HARMLESS.fullmatch(name)):
            raise InputError(
                f"config.json has settings that GoTP does not know: {', '.join(unknown)}. If they do not"
                " change what the model computes, remove them from a copy of the model's folder"
            )
