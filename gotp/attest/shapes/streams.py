"""A reply that was kept as OpenAI's streamed chunks, put together again."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from gotp_verifier import InputError

from .fields import holds_anything, holds_words

_SAID_ONCE = ("role", "id", "type", "name")


def is_chunk(record: Any) -> bool:
    if not isinstance(record, Mapping) or not isinstance(choices := record.get("choices"), list):
        return False
    deltas = any(isinstance(choice, Mapping) and "delta" in choice for choice in choices)
    # Azure opens a stream with a chunk that has no choice and no kind.
    return deltas or record.get("object") == "chat.completion.chunk" or (not choices and record.get("object") == "")


def _merge(whole: dict[str, Any], delta: Any) -> None:
    """Fields that are not known are kept too, for the reader of the message to refuse."""
    if not isinstance(delta, Mapping):
        raise InputError("a chunk's delta must be an object")
    for name, value in delta.items():
        before: Any = whole.get(name)
        if name == "tool_calls" and value is not None:
            if not isinstance(value, list):
                raise InputError("a chunk's tool_calls must be a list")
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
        elif holds_words(before) and value is not None:
            raise InputError("a field of a streamed reply changes its type")
        elif value is not None:
            whole[name] = value


@dataclass
class _Stream:
    """`record` and `choice` gather what stands beside the deltas. It may have begun just after a bad row."""

    follows_a_fault: bool
    broken: bool = False
    record: dict[str, Any] = field(default_factory=dict)
    choice: dict[str, Any] = field(default_factory=dict)
    message: dict[str, Any] = field(default_factory=dict)


def _filled(fields: Mapping[str, Any], without: str) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name != without and holds_anything(value)}


class Streams:
    """The replies that have begun and not ended. Chunks of several may alternate."""

    def __init__(self) -> None:
        self.open: dict[tuple[str, str], _Stream] = {}
        self._after_a_fault = False

    def miss(self) -> None:
        """A row could not be read, and may have been a chunk of any reply."""
        self._after_a_fault = True
        for stream in self.open.values():
            stream.broken = True

    def as_chat_chunk(self, record: Any) -> Any:
        """Plain completions and Ollama stream too. Their last piece looks like a whole reply, unless one has begun."""
        if not isinstance(record, Mapping):
            return record
        begun, listed = any(name == str(record.get("id")) for name, _ in self.open), record.get("choices")
        if (
            record.get("object") == "text_completion"
            and isinstance(listed, list)
            and all(isinstance(it, Mapping) for it in listed)
        ):
            if not begun and all(choice.get("finish_reason", "stop") for choice in listed):
                return record
            choices = [
                _filled(it, "text") | {"delta": {"role": "assistant", "content": it.get("text")}} for it in listed
            ]
            return {**record, "choices": choices}
        if (
            "created_at" in record
            and "model" in record
            and (record.get("done") is False or (begun and record.get("done") is True))
        ):
            delta = record.get("message") or {"role": "assistant", "content": record.get("response")}
            rest = {name: value for name, value in record.items() if name not in ("message", "response", "context")}
            return rest | {"choices": [{"delta": delta, "finish_reason": "stop" if record["done"] else None}]}
        return record

    def add(self, chunk: Mapping[str, Any]) -> dict[str, Any] | None:
        """A whole response, if this chunk ends any reply."""
        ended = []
        for choice in chunk["choices"]:
            if not isinstance(choice, Mapping) or not isinstance(delta := choice.get("delta") or {}, Mapping):
                raise InputError("a chunk's choice and its delta must be objects")
            key = (str(chunk.get("id")), str(choice.get("index")))
            if key not in self.open and chunk.get("usage") and not _filled(delta, "role"):
                continue  # the count of tokens, which follows the end
            stream = self.open.setdefault(key, _Stream(self._after_a_fault))
            # Where every chunk names the role, it does not mark the first.
            stream.broken |= stream.follows_a_fault and "role" in stream.message and bool(delta.get("role"))
            _merge(stream.message, delta)
            stream.record |= _filled(chunk, "choices")
            stream.choice |= _filled(choice, "delta")
            if choice.get("finish_reason"):
                ended.append(self.open.pop(key))
        self._after_a_fault = False
        if any(stream.broken or "role" not in stream.message for stream in ended):
            raise InputError("a streamed reply ends here, but its start or a chunk of it may be missing")
        choices = [stream.choice | {"message": stream.message} for stream in ended]
        return ended[0].record | {"object": "chat.completion", "choices": choices} if ended else None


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
