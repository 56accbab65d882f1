"""Accounting for every field of an object: it is read, known to be harmless, or refused by name."""

import math
import re
from collections.abc import Collection, Mapping
from typing import Any

from gotp_verifier import InputError
from gotp_verifier.support.text import quoted_field

_ID_OR_TIME = re.compile(
    r"(.*_)?(ids?|uuid|time|timestamp|timings?|date|datetime|ts|at|ms|seconds|latency|duration)|created"
)
_MARKING_WORD = re.compile(
    r"(row|req|msg|uu|gu|u|o)?id|(unix|date)?time(stamp)?|date|ts|epoch|created|updated|seq(uence)?|offset|pk"
)
# On a message or a part of one. None of these is shown to a model or written by it.
_ON_A_MESSAGE = frozenset({
    "type", "status", "index", "weight", "cache_control", "signature", "logprobs", "model", "usage",
    "finish_reason", "stop_reason", "stop_sequence", "caller",
})  # fmt: skip
# On a whole request, response or row: settings and bookkeeping.
_ON_A_RECORD = _ON_A_MESSAGE | {
    "object", "method", "url", "headers", "service_tier", "system_fingerprint", "provider",
    "stop", "stop_sequences", "tool_choice", "stream_options", "logit_bias", "reasoning_effort",
    "include", "truncation", "modalities", "verbosity", "prompt_cache_key", "safety_identifier", "anthropic_version",
    "obfuscation", "incomplete_details", "native_finish_reason", "prompt_filter_results", "content_filter_results",
    "billing", "prompt_cache_retention", "samplers", "reasoning_format", "done_reason",
}  # fmt: skip
# These are not read either, and the user is told so.
LABELS = frozenset({
    "label", "labels", "source", "dataset", "split", "category", "tags", "group", "notes", "lang", "language",
    "metadata",
})  # fmt: skip
# These are more of the conversation, or change what the model is shown, whatever they hold.
CONVERSATION_FIELDS = frozenset({
    "system", "instruction", "instructions", "prompt", "question", "input", "context", "history", "content",
    "message", "messages", "conversation", "conversations", "request", "response", "choices", "reply", "answer",
    "completion", "output", "reasoning", "tools", "functions", "image", "images", "audio", "attachments", "options",
    "system_prompt", "previous_response_id", "chat_template_kwargs", "assistant", "tool_calls", "reasoning_content",
})  # fmt: skip
# Whatever such a field holds, even a number, is an answer.
_ANSWER = re.compile(
    r"(.*[_ ])?(answers?|reply|response|completion|output|chosen|rejected|solution|target|prediction|generation"
    r"|generated_text)",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?|true|false", re.IGNORECASE)


def _snake_case(name: object) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[ @-]", "_", str(name)).lower()


def is_id_or_time(name: object) -> bool:
    return bool(_ID_OR_TIME.fullmatch(_snake_case(name)))


def may_mark_a_row(name: object) -> bool:
    """Wider, since telling two rows apart by a field costs little, where passing it over could lose words."""
    return is_id_or_time(name) or any(map(_MARKING_WORD.fullmatch, _snake_case(name).split("_")))


def is_prose(value: Any) -> bool:
    """Words, which no id or time is, whatever its field is called."""
    if isinstance(value, Mapping | list | tuple):
        return any(map(is_prose, value.values() if isinstance(value, Mapping) else value))
    if not isinstance(value, str) or re.search(r"\d", value):
        return isinstance(value, str) and bool(re.search(r"\b[a-z]+ [a-z]+ [a-z]+\b", value))
    return " " in value.strip() or not value.isascii()


def _is_mark(name: str, value: Any) -> bool:
    return is_id_or_time(name) and not is_prose(value)


def holds_words(value: Any) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return any(map(holds_words, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, str | bytes) and bool(value) and not (isinstance(value, str) and _NUMBER.fullmatch(value))


def holds_anything(value: Any) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return any(map(holds_anything, value.values() if isinstance(value, Mapping) else value))
    return value is not None and value != ""


def _is_answer(name: str, value: Any) -> bool:
    """A flag such as `is_rejected` is a label."""
    return (
        bool(_ANSWER.fullmatch(str(name)))
        and not isinstance(value, bool)
        and not str(name).startswith(("is_", "has_", "max_"))
    )


def _is_bookkeeping(name: str, value: Any) -> bool:
    if isinstance(value, Mapping) and holds_anything([value.get("chat_template_kwargs"), value.get("enable_thinking")]):
        return False
    if name in ("model", "status") and isinstance(value, str) and len(value.split()) > 4:
        return False
    return name in _ON_A_RECORD or _is_mark(name, value) or not holds_words(value)


class Fields:
    """`ignored` are the names that the user has declared harmless, at any depth."""

    def __init__(self, values: Any, what: str, ignored: Collection[str]) -> None:
        if not isinstance(values, Mapping):
            raise InputError(f"{what} must be an object, not a {type(values).__name__}")
        # A data frame writes an empty cell as NaN.
        filled = (
            (name, value) for name, value in values.items() if not (isinstance(value, float) and math.isnan(value))
        )
        self._left = {name: value for name, value in filled if value is not None and name not in ignored}
        self.what, self.ignored, self.taken = what, ignored, dict[str, Any]()
        # Those of the whole record, at any depth.
        self.labels: list[str] = []

    def inner(self, values: Any, what: str) -> "Fields":
        inner = Fields(values, what, self.ignored)
        inner.labels = self.labels
        return inner

    def peek(self, name: str) -> Any:
        return self._left.get(name)

    def take(self, name: str, kind: Any = object) -> Any:
        """None if it is absent."""
        if name not in self._left:
            return None
        if not isinstance(self._left[name], kind):
            raise InputError(f'"{name}" in {self.what} cannot be a {type(self._left[name]).__name__}')
        self.taken[name] = self._left.pop(name)
        return self.taken[name]

    def unread(self) -> list[str]:
        """Of a record. A bare number there is a setting or a score."""
        return [
            name
            for name, value in self._left.items()
            if (
                holds_anything(value)
                if name in CONVERSATION_FIELDS or _is_answer(name, value)
                else not _is_bookkeeping(name, value)
            )
        ]

    def finish_record(self) -> None:
        unread = self.unread()
        self.refuse([name for name in unread if name not in LABELS])
        self.labels += [name for name in unread if name not in self.labels]

    def finish_message(self) -> None:
        unknown = (
            name for name, value in self._left.items() if name not in _ON_A_MESSAGE and not _is_mark(name, value)
        )
        self.refuse([name for name in unknown if self._left[name] and holds_anything(self._left[name])])

    def refuse(self, names: list[str]) -> None:
        if names:
            raise InputError(
                f"{self.what} has {', '.join(map(quoted_field, names))}, which would not be read;"
                " if that is no part of the conversation, name it as `ignore`"
            )
