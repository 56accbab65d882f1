"""A reply that was kept as OpenAI's streamed chunks, put together again."""

from collections.abc import Iterable, Mapping
from typing import Any

from gotp_verifier import InputError

_SAID_ONCE = ("role", "id", "type", "name")


def is_chunk(record: Any) -> bool:
    if not isinstance(record, Mapping) or not isinstance(choices := record.get("choices"), list):
        return False
    deltas = any(isinstance(choice, Mapping) and "delta" in choice for choice in choices)
    return deltas or record.get("object") == "chat.completion.chunk"


def _merge(whole: dict[str, Any], delta: Any) -> None:
    """Fields that are not known are kept too, for the reader of the message to refuse."""
    if not isinstance(delta, Mapping):
        raise InputError("a chunk's delta must be an object")
    for name, value in delta.items():
        before: Any = whole.get(name)
        if name == "tool_calls" and isinstance(value, list):
            calls = whole.setdefault(name, [])
            for call in value:
                index = call.get("index") if isinstance(call, Mapping) else None
                if (same := next((known for known in calls if known.get("index") == index), None)) is None:
                    calls.append(same := {})
                _merge(same, call)
        elif isinstance(value, Mapping) and isinstance(before, dict | None):
            _merge(whole.setdefault(name, {}), value)
        elif type(value) in (str, list) and type(before) is type(value):
            whole[name] = before if name in _SAID_ONCE and value == before else before + value
        elif value is not None:
            whole[name] = value


class Streams:
    """The replies that have begun and not ended. Chunks of several may alternate."""

    def __init__(self) -> None:
        self.open: dict[tuple[str, str], dict[str, Any]] = {}

    def add(self, chunk: Mapping[str, Any]) -> dict[str, Any] | None:
        """A whole response, if this chunk ends any reply."""
        ended = []
        for choice in chunk["choices"]:
            if not isinstance(choice, Mapping):
                raise InputError("a chunk's choice must be an object")
            key = (str(chunk.get("id")), str(choice.get("index")))
            _merge(self.open.setdefault(key, {}), choice.get("delta") or {})
            if choice.get("finish_reason"):
                if "role" not in (message := self.open.pop(key)):
                    raise InputError("a streamed reply ends here, but its start or a chunk of it is missing")
                ended.append({name: value for name, value in choice.items() if name != "delta"} | {"message": message})
        return {**chunk, "object": "chat.completion", "choices": ended} if ended else None


def join_chunks(chunks: Iterable[Any]) -> dict[str, Any]:
    streams, whole, choices = Streams(), {}, list[Any]()
    for chunk in chunks:
        if not is_chunk(chunk):
            raise InputError("a list in place of a response must hold OpenAI's streamed chunks")
        if ended := streams.add(chunk):
            whole, choices = ended, choices + ended["choices"]
    if streams.open or not choices:
        raise InputError("the streamed reply has no end, so part of it may be missing")
    return whole | {"choices": choices}
