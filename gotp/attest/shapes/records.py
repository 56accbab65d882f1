"""A whole record: a request, the replies to it, or a row of a data set."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from gotp_verifier import InputError
from gotp_verifier.wire.conversation import NO_SETTING, Role, Setting

from .declared import CONTINUES, as_setting, take_declared
from .fields import CONVERSATION_FIELDS, Fields, is_prose
from .messages import MESSAGE_FIELDS, ROLES, ChatMessage, read_messages, read_parts
from .streams import join_chunks

# All that a setting of each of these names may hold. With more, it is something else, and is not passed over.
_SETTINGS = {
    "reasoning": {"effort", "summary", "generate_summary", "max_tokens", "exclude", "enabled"},
    "thinking": {"type", "budget_tokens", "display"},
    "text": {"format", "verbosity"},
    "function_call": {"name"},
}


class ReadRecord(NamedTuple):
    """`chats` has one conversation for each reply. `unread` names its labels."""

    chats: list[list[ChatMessage]]
    unread: list[str]
    setting: Setting = NO_SETTING


def read_record(record: Mapping[str, Any], ignored: Collection[str] = ()) -> ReadRecord:
    top = Fields(record, "the record", ignored)
    if isinstance(top.peek("text"), str):
        return _plain(top)
    requests = _unwrapped(top, ("request", "body", "params"), "the request")
    declared: dict[str, Any] = {}
    asked = _prompt(requests[-1], declared)
    request = requests[-1] if asked else None
    replies = _replies(top, request, declared) or _replies(requests[-1], request, declared)
    if not (asked or replies):
        raise InputError('expected "text" (a string), "messages" (a list), or another shape that the reference lists')
    for fields in requests:
        fields.finish_record()
    chats = [_joined(asked, reply) if declared.get(CONTINUES) else [*asked, *reply] for reply in replies]
    return ReadRecord(chats or [asked], top.labels, as_setting(declared))


def _joined(asked: list[ChatMessage], reply: list[ChatMessage]) -> list[ChatMessage]:
    """A request may end with the start of the reply."""
    if not (asked and asked[-1].role == reply[0].role == "assistant"):
        return [*asked, *reply]
    return [*asked[:-1], replace(asked[-1], parts=(*asked[-1].parts, *reply[0].parts)), *reply[1:]]


def _plain(top: Fields) -> ReadRecord:
    text, role = top.take("text"), ROLES.get(str(top.peek("role")))
    if role:
        top.take("role")
    others = top.unread()
    parts = [name for name in others if str(name).lower() in CONVERSATION_FIELDS]
    # Some data sets keep a prompt and its reply beside the text that they were joined into.
    if len(parts) < 2 or not all(isinstance(top.peek(name), str) and top.peek(name) in text for name in parts):
        top.refuse(parts)
    return ReadRecord([[ChatMessage(role or "user", (text,))]], others)


def _unwrapped(outer: Fields, names: Sequence[str], what: str) -> list[Fields]:
    """With each object around it, as batch files and proxies add them."""
    name = next((name for name in names if isinstance(outer.peek(name), Mapping)), None)
    return [outer, *_unwrapped(outer.inner(outer.take(name), what), names, what)] if name else [outer]


def _said(role: Role, content: Any, fields: Fields) -> list[ChatMessage]:
    return [ChatMessage(role, read_parts(content, fields))] if content else []


def _prompt(request: Fields, declared: dict[str, Any]) -> list[ChatMessage]:
    """What stands beside the messages is added to `declared`."""
    _take_settings(request)
    declared |= take_declared(request)
    chat = []
    for name in ("system", "system_prompt", "instructions"):
        chat += _said("system", request.take(name), request)
    chat += _messages(request)
    # In OpenAI's requests, `user` is a person's id. With no other prompt, it is the prompt.
    if request.taken.keys().isdisjoint(
        ("messages", "conversations", "conversation", "input", "prompt", "instruction", "question")
    ):
        return chat + _said("user", request.take("user", str), request)
    if (
        "instruction" not in request.taken
        and " " not in str(request.peek("user"))
        and not is_prose(request.peek("user"))
    ):
        request.take("user")
    if any(message.parts == (request.peek("prompt"),) for message in chat):
        request.take("prompt")
    return chat


def _messages(request: Fields) -> list[ChatMessage]:
    for name in ("messages", "conversations", "conversation", "input", "prompt"):
        match request.peek(name):
            case [str(text)] if name in ("input", "prompt"):
                return _said("user", request.take(name) and text, request)
            case list() | tuple():
                return read_messages(request.take(name), request)
    if request.peek("messages") is not None:
        raise InputError('"messages" must be a list')
    chat = []
    for pair in request.take("history", list) or ():
        if not (isinstance(pair, list) and len(pair) == 2):
            raise InputError('"history" must be a list of [prompt, reply] pairs')
        chat += [*_said("user", pair[0], request), *_said("assistant", pair[1], request)]
    # Alpaca's `input` continues its instruction.
    name = next((name for name in ("instruction", "prompt", "question") if request.peek(name)), "input")
    texts = [text for text in (request.take(name, str), request.take("input", str)) if text]
    return chat + _said("user", "\n\n".join(texts), request)


def _take_settings(fields: Fields) -> None:
    for name, members in _SETTINGS.items():
        value = fields.peek(name)
        if (isinstance(value, Mapping) and value.keys() <= members) or (
            name == "function_call" and value in ("auto", "none")
        ):
            fields.take(name)


def _as_text(value: str | float) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _replies(holder: Fields, request: Fields | None, declared: dict[str, Any]) -> list[list[ChatMessage]]:
    for name in ("response", "chunks"):
        if isinstance(holder.peek(name), list):
            return _response(holder.inner(join_chunks(holder.take(name)), "the response"), request, declared)
    _, *wrapped = _unwrapped(holder, ("response", "result", "body", "message"), "the response")
    if not wrapped:
        return _choices(holder)
    *wrappers, response = wrapped
    for wrapper in wrappers:
        wrapper.finish_record()
    return _response(response, request, declared)


def _response(response: Fields, request: Fields | None, declared: dict[str, Any]) -> list[list[ChatMessage]]:
    if request and response.peek("object") == "response":
        # It repeats its request, with the defaults of the tools filled in.
        _take_settings(response)
        if "tools" in request.taken:
            response.take("tools")
        if response.peek("instructions") == request.taken.get("instructions"):
            response.take("instructions")
        response.take("user")
    if response.peek("type") == "message":  # Anthropic's always does
        declared[CONTINUES] = True
    asked, replies = [] if request else _prompt(response, declared), _choices(response)
    response.finish_record()
    if not replies:
        raise InputError("the response holds no reply")
    return [[*asked, *reply] for reply in replies]


def _choices(response: Fields) -> list[list[ChatMessage]]:
    if response.peek("role") is not None:
        said = {name: response.take(name) for name in MESSAGE_FIELDS}
        return [read_messages([said], response)]
    for name in ("output", "completion"):
        if isinstance(response.peek(name), list) and (reply := read_messages(response.take(name), response)):
            words = "".join(part for message in reply for part in message.parts if isinstance(part, str))
            if response.peek("output_text") == words:  # the SDK's own copy
                response.take("output_text")
            return [reply]
    for name in ("output", "completion", "response", "answer"):
        if isinstance(response.peek(name), str | int | float):
            return [reply] if (reply := _said("assistant", _as_text(response.take(name)), response)) else []
    replies = []
    for given in response.take("choices", list) or ():
        choice = response.inner(given, "a choice")
        if choice.peek("message") is not None:
            replies.append(read_messages([choice.take("message")], choice))
        elif choice.peek("text") is not None:
            replies.append([ChatMessage("assistant", (choice.take("text", str),))])
        else:
            raise InputError('a choice must have a "message"')
        choice.finish_record()
    return replies
