"""A whole record: a request, the replies to it, or a row of a data set."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from gotp_verifier import InputError
from gotp_verifier.wire.attestation import Role

from .fields import Fields
from .messages import MESSAGE_FIELDS, ROLES, ChatMessage, read_messages, read_parts
from .streams import join_chunks

# Beside `text`, a field of one of these names is more of the conversation, and not a label.
CONVERSATION_FIELDS = frozenset({
    "system", "instruction", "instructions", "prompt", "question", "input", "context", "history", "content",
    "message", "messages", "conversation", "conversations", "request", "response", "choices", "reply", "answer",
    "completion", "output", "reasoning", "tools", "functions", "image", "images", "audio", "attachments",
})  # fmt: skip
# A Responses object repeats these from its request.
_ECHOED = ("instructions", "tools", "text", "reasoning")


class ReadRecord(NamedTuple):
    """`chats` has one conversation for each reply. `unread` names the labels beside a plain text."""

    chats: list[list[ChatMessage]]
    read: set[str]
    unread: list[str]


def read_record(record: Mapping[str, Any], ignored: Collection[str] = ()) -> ReadRecord:
    top = Fields(record, "the record", ignored)
    if isinstance(top.peek("text"), str):
        return _plain(top)
    requests = _unwrapped(top, ("request", "body", "params"), "the request")
    asked = _prompt(requests[-1])
    replies = _replies(top, answered=bool(asked)) or _replies(requests[-1], answered=True)
    if not (asked or replies):
        raise InputError('expected "text" (a string), "messages" (a list), or another shape that the reference lists')
    for fields in requests:
        fields.finish_record()
    return ReadRecord([[*asked, *reply] for reply in replies] or [asked], top.taken, [])


def _plain(top: Fields) -> ReadRecord:
    text, role = top.take("text"), ROLES.get(str(top.peek("role")))
    if role:
        top.take("role")
    # Some data sets keep the parts beside the whole.
    others = [name for name in top.unread() if not (isinstance(top.peek(name), str) and top.peek(name) in text)]
    top.refuse([name for name in others if str(name).lower() in CONVERSATION_FIELDS])
    return ReadRecord([[ChatMessage(role or "user", (text,))]], top.taken, others)


def _unwrapped(outer: Fields, names: Sequence[str], what: str) -> list[Fields]:
    """With each object around it, as batch files and proxies add them."""
    name = next((name for name in names if isinstance(outer.peek(name), Mapping)), None)
    return [outer, *_unwrapped(outer.inner(outer.take(name), what), names, what)] if name else [outer]


def _said(role: Role, content: Any, fields: Fields) -> list[ChatMessage]:
    return [ChatMessage(role, read_parts(content, fields))] if content else []


def _prompt(request: Fields) -> list[ChatMessage]:
    preamble = [*_declared(request), *_said("system", request.take("system"), request)]
    preamble += _said("system", request.take("instructions"), request)
    for name in ("messages", "conversations", "conversation", "input", "prompt"):
        if isinstance(request.peek(name), list | tuple):
            return preamble + read_messages(request.take(name), request)
    if request.peek("messages") is not None:
        raise InputError('"messages" must be a list')
    for pair in request.take("history", list) or ():
        if not (isinstance(pair, list) and len(pair) == 2):
            raise InputError('"history" must be a list of [prompt, reply] pairs')
        preamble += [*_said("user", pair[0], request), *_said("assistant", pair[1], request)]
    # Alpaca's `input` continues its instruction.
    name = next((name for name in ("instruction", "prompt", "question") if request.peek(name)), "input")
    texts = [text for text in (request.take(name, str), request.take("input", str)) if text]
    return preamble + _said("user", "\n\n".join(texts), request)


def _declared(request: Fields) -> list[ChatMessage]:
    """Tools and schemas, which servers write into the prompt."""
    for setting in ("reasoning", "thinking"):
        if isinstance(request.peek(setting), Mapping):
            request.take(setting)
    schema = request.take("response_format", Mapping) or (request.take("text", Mapping) or {}).get("format")
    declared = [("tools", request.take("tools")), ("tools", request.take("functions"))]
    if isinstance(schema, Mapping) and schema.keys() - {"type"}:
        declared.append(("response_format", schema))
    return [
        ChatMessage("system", (f"<{tag}>{as_json(value)}</{tag}>",))
        for tag, value in declared
        if value and value != "[]"
    ]


def as_json(value: Any) -> str:
    """A text is taken to be JSON already."""
    try:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    except TypeError:
        raise InputError("tools and their arguments must be plain JSON values") from None


def _replies(holder: Fields, answered: bool) -> list[list[ChatMessage]]:
    """`answered` says that a request was found, whose settings a response only repeats."""
    for name in ("response", "chunks"):
        if isinstance(holder.peek(name), list):
            return _response(holder.inner(join_chunks(holder.take(name)), "the response"), answered)
    _, *wrapped = _unwrapped(holder, ("response", "result", "body", "message"), "the response")
    if not wrapped:
        return _choices(holder)
    *wrappers, response = wrapped
    for wrapper in wrappers:
        wrapper.finish_record()
    return _response(response, answered)


def _response(response: Fields, answered: bool) -> list[list[ChatMessage]]:
    for name in _ECHOED if answered and response.peek("object") == "response" else ():
        response.take(name)
    asked, replies = [] if answered else _prompt(response), _choices(response)
    response.finish_record()
    if not replies:
        raise InputError("the response holds no reply")
    return [[*asked, *reply] for reply in replies]


def _choices(response: Fields) -> list[list[ChatMessage]]:
    if response.peek("role") is not None:
        said = {name: response.take(name) for name in MESSAGE_FIELDS}
        return [read_messages([said], response)]
    if isinstance(response.peek("output"), list):
        response.take("output_text")  # the SDK's own copy of the words in `output`
        return [reply] if (reply := read_messages(response.take("output"), response)) else []
    for name in ("output", "completion", "response", "answer"):
        if isinstance(response.peek(name), str):
            return [reply] if (reply := _said("assistant", response.take(name), response)) else []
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
