"""Accounting for every field of an object: it is read, known to be harmless, or refused by name."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from gotp_verifier import InputError
from gotp_verifier.support.text import quoted_name

_ID_OR_TIME = re.compile(
    r"(.*_)?(ids?|uuid|time|timestamp|timings?|date|datetime|ts|at|ms|seconds|latency|duration)|created"
)
# On a message or a part of one. None of these is shown to a model or written by it.
_ON_A_MESSAGE = frozenset({
    "type", "status", "index", "weight", "cache_control", "signature", "logprobs", "model", "usage",
    "finish_reason", "stop_reason", "stop_sequence",
})  # fmt: skip
# On a whole request, response or row: settings, bookkeeping and labels.
_ON_A_RECORD = _ON_A_MESSAGE | {
    "object", "method", "url", "headers", "user", "metadata", "service_tier", "system_fingerprint", "provider",
    "stop", "stop_sequences", "tool_choice", "function_call", "stream_options", "logit_bias", "reasoning_effort",
    "include", "truncation", "modalities", "verbosity", "prompt_cache_key", "safety_identifier", "anthropic_version",
    "obfuscation", "incomplete_details", "native_finish_reason", "prompt_filter_results", "content_filter_results",
    "label", "labels", "source", "dataset", "split", "category", "tags", "group", "notes", "lang", "language",
}  # fmt: skip


def is_id_or_time(name: object) -> bool:
    return bool(_ID_OR_TIME.fullmatch(re.sub(r"(?<=[a-z])(?=[A-Z])|[ -]", "_", str(name)).lower()))


def holds_words(value: Any) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return any(map(holds_words, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, str | bytes) and bool(value)


class Fields:
    """`ignored` are the names that the user has declared harmless, at any depth."""

    def __init__(self, values: Any, what: str, ignored: Collection[str]) -> None:
        if not isinstance(values, Mapping):
            raise InputError(f"{what} must be an object, not a {type(values).__name__}")
        self._left = {name: value for name, value in values.items() if value is not None and name not in ignored}
        self.what, self.ignored, self.taken = what, ignored, set[str]()

    def inner(self, values: Any, what: str) -> "Fields":
        return Fields(values, what, self.ignored)

    def peek(self, name: str) -> Any:
        return self._left.get(name)

    def take(self, name: str, kind: Any = object) -> Any:
        """None if it is absent."""
        if name not in self._left:
            return None
        if not isinstance(self._left[name], kind):
            raise InputError(f'"{name}" in {self.what} cannot be a {type(self._left[name]).__name__}')
        self.taken.add(name)
        return self._left.pop(name)

    def unread(self) -> list[str]:
        """Of a record. A bare number there is a setting or a score."""
        return [
            name
            for name, value in self._left.items()
            if name not in _ON_A_RECORD and not is_id_or_time(name) and holds_words(value)
        ]

    def finish_record(self) -> None:
        self.refuse(self.unread())

    def finish_message(self) -> None:
        unknown = (name for name in self._left if name not in _ON_A_MESSAGE and not is_id_or_time(name))
        self.refuse([name for name in unknown if self._left[name]])

    def refuse(self, names: list[str]) -> None:
        if names:
            raise InputError(
                f"{self.what} has {', '.join(map(quoted_name, names))}, which would not be read;"
                " if that is no part of the conversation, name it as `ignore`"
            )
