"""Texts and OpenAI-style chat records as turns. Text is passed on exactly: never trimmed or normalised."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from gotp_verifier import InputError
from gotp_verifier.wire.attestation import Role, Turn

Input = str | Sequence[Turn | Mapping[str, Any]] | Mapping[str, Any]

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}


def to_turns(given: Input) -> tuple[Turn, ...]:
    """A text, a list of messages, or a record with `text`, `messages` or a `request` and its `response`."""
    if isinstance(given, Mapping):
        given = _from_record(given)
    if isinstance(given, str):
        given = [Turn("user", given)]
    if not isinstance(given, list | tuple) or not given:
        raise InputError("expected a text or a list of at least one message")
    turns = tuple(item if isinstance(item, Turn) else _from_message(item) for item in given)
    if not turns[-1].text and (turns[-1].role != "assistant" or len(turns) == 1):
        raise InputError("the text is empty; give some text to read")
    return turns


def _from_record(record: Mapping[str, Any]) -> Any:
    request = record["request"] if isinstance(record.get("request"), Mapping) else record
    if request.get("messages") is None:
        if not isinstance(record.get("text"), str):
            raise InputError('expected "text" (a string) or "messages" (a list)')
        return record["text"]
    if "text" in record or not isinstance(request["messages"], list):
        raise InputError('expected "text" (a string) or "messages" (a list), but not both')
    messages = list(request["messages"])
    if request.get("tools"):
        messages.insert(0, Turn("system", f"<tools>{json.dumps(request['tools'], ensure_ascii=False)}</tools>"))
    response = record.get("response", record if "choices" in record else None)
    if response is not None:
        match response:
            case {"choices": [{"message": message}]}:
                messages.append(message)
            case _:
                raise InputError('a response must have exactly one of "choices", with a "message"')
    return messages


def _from_message(message: Any) -> Turn:
    role = message.get("role") if isinstance(message, Mapping) else None
    if not isinstance(role, str) or role not in _ROLES:
        raise InputError(f"a message's role must be one of {', '.join(_ROLES)}, not {role!r:.40}")
    if "content" not in message and not (message.get("tool_calls") or message.get("function_call")):
        raise InputError(f'a {role} message has no "content"')
    calls = message.get("tool_calls") or ([{"function": old}] if (old := message.get("function_call")) else [])
    if not isinstance(calls, list):
        raise InputError('"tool_calls" must be a list')
    parts = [_content(message.get("content")), _content(message.get("refusal")), *map(_call, calls)]
    return Turn(_ROLES[role], "\n".join(part for part in parts if part))


def _content(content: Any) -> str:
    match content:
        case None:
            return ""
        case str(text) | {"type": "text", "text": str(text)} | {"type": "refusal", "refusal": str(text)}:
            return text
        case list(parts) if not any(isinstance(part, list) for part in parts):
            return "\n".join(map(_content, parts))
    raise InputError(f"only text can be attested, but a message holds {content!r:.60}")


def _call(call: Any) -> str:
    match call:
        case {"function": {"name": str(name), "arguments": arguments}}:
            written = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
            return f'<tool_call>{{"name": {json.dumps(name, ensure_ascii=False)}, "arguments": {written}}}</tool_call>'
    raise InputError("a tool call must have a function with a name and arguments")
