"""One message of OpenAI's chat or Responses API, of Anthropic's, or of ShareGPT, in one common form."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gotp_verifier import InputError
from gotp_verifier.support.text import quoted_name
from gotp_verifier.wire.conversation import Call, Role, Turn

from .declared import as_json, parsed
from .fields import Fields

ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "model", "bard", "bing", "function_call"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "function_response"), "tool"),
}
# For a message that stands alone, with a record's fields around it.
MESSAGE_FIELDS = (
    "role", "content", "name", "refusal", "reasoning_content", "reasoning", "thinking", "tool_calls", "function_call",
    "tool_call_id",
)  # fmt: skip
_TEXT_KINDS = ("text", "input_text", "output_text", "summary_text")


@dataclass(frozen=True)
class Reasoning:
    text: str


Part = str | Reasoning | Call


@dataclass(frozen=True)
class ChatMessage:
    """`answers` is the id of the call that a tool's result belongs to."""

    role: Role
    parts: tuple[Part, ...]
    name: str | None = None
    answers: str | None = None
    is_error: bool = False


def read_messages(items: Any, outer: Fields) -> list[ChatMessage]:
    if not isinstance(items, list | tuple):
        raise InputError(f"the messages must be a list, not a {type(items).__name__}")
    messages: list[ChatMessage] = []
    continues = False
    for item in items:
        if isinstance(item, Turn):
            parts: tuple[Part, ...] = (Reasoning(item.reasoning), item.text, *item.calls)
            messages.append(ChatMessage(item.role, parts, item.name, item.answers, item.error))
            continue
        fields = outer.inner(item, "a message")
        # The Responses API lists the reasoning, the words and the calls of one turn as items of their own.
        is_piece = fields.peek("type") in ("reasoning", "thinking", "function_call")
        found = _item(fields)
        fields.finish_message()
        if messages and (continues or is_piece) and messages[-1].role == found[0].role == "assistant":
            found[0] = ChatMessage(
                "assistant", (*messages[-1].parts, *found[0].parts), messages.pop().name or found[0].name
            )
        messages += found
        continues = is_piece
    return messages


def _item(fields: Fields) -> list[ChatMessage]:
    match fields.peek("type"):
        case "function_call":
            return [ChatMessage("assistant", (_call(fields.take("call_id", str), fields, "arguments"),))]
        case "function_call_output":
            return [ChatMessage("tool", read_parts(fields.take("output"), fields), answers=fields.take("call_id", str))]
        case "reasoning" | "thinking":
            fields.take("role")
            texts = (*read_parts(fields.take("summary"), fields), *read_parts(fields.take("content"), fields))
            return [
                ChatMessage("assistant", tuple(Reasoning(text) if isinstance(text, str) else text for text in texts))
            ]
    if fields.peek("from") == "function_call":
        fields.take("from")
        value = parsed(fields.take("value"))
        listed = value if isinstance(value, list) else [value]
        return [
            ChatMessage(
                "assistant", tuple(_tool_call(fields.inner({"function": call}, "a tool call")) for call in listed)
            )
        ]
    if fields.peek("from") is not None:
        return [ChatMessage(_role(fields.take("from")), read_parts(fields.take("value"), fields))]
    return _message(fields)


def _role(given: Any) -> Role:
    if not isinstance(given, str) or given.lower() not in ROLES:
        raise InputError(f"a message's role must be system, user, assistant or tool, not {quoted_name(given)}")
    return ROLES[given.lower()]


def _message(fields: Fields) -> list[ChatMessage]:
    role, content, results = _role(fields.take("role")), fields.take("content"), []
    if isinstance(content, list):
        # Anthropic puts tools' results inside the user's next message.
        results = [_tool_result(fields.inner(part, "a tool's result")) for part in content if _is_result(part)]
        content = [part for part in content if not _is_result(part)]
    thoughts = dict.fromkeys(fields.take(name, str) for name in ("reasoning_content", "reasoning", "thinking"))
    details = fields.peek("reasoning_details")  # OpenRouter's second copy
    if (
        isinstance(details, list)
        and "".join(str(isinstance(part, Mapping) and part.get("text")) for part in details) in thoughts
    ):
        fields.take("reasoning_details")
    if content:
        fields.take("parsed")  # the SDK's copy of it
    calls = [_tool_call(fields.inner(call, "a tool call")) for call in fields.take("tool_calls", list) or ()]
    if legacy := fields.take("function_call"):
        calls.append(_tool_call(fields.inner({"function": legacy}, "a tool call")))
    parts = (
        *(Reasoning(thought) for thought in thoughts if thought),
        *read_parts(content, fields),
        *read_parts(fields.take("refusal"), fields),
        *calls,
    )
    message = ChatMessage(role, parts, fields.take("name", str), fields.take("tool_call_id", str))
    return results if results and not parts else [*results, message]


def _is_result(part: Any) -> bool:
    return isinstance(part, Mapping) and part.get("type") == "tool_result"


def _tool_result(fields: Fields) -> ChatMessage:
    parts, answers = read_parts(fields.take("content"), fields), fields.take("tool_use_id", str)
    message = ChatMessage("tool", parts, answers=answers, is_error=bool(fields.take("is_error")))
    fields.finish_message()
    return message


def _tool_call(fields: Fields) -> Call:
    function = fields.inner(fields.take("function") or {}, "a tool call")
    call = _call(fields.take("id", str), function, "arguments")
    fields.finish_message()
    function.finish_message()
    return call


def _call(call_id: str | None, fields: Fields, arguments: str) -> Call:
    if fields.peek("name") is None or fields.peek(arguments) is None:
        raise InputError("a tool call must have a function with a name and arguments")
    return Call(fields.take("name", str), as_json(parsed(fields.take(arguments))), call_id or "")


def read_parts(content: Any, outer: Fields) -> tuple[Part, ...]:
    if content is None:
        return ()
    return tuple(_part(part, outer) for part in (content if isinstance(content, list) else [content]))


def _part(given: Any, outer: Fields) -> Part:
    if isinstance(given, str):
        return given
    fields = outer.inner(given, "a part of a message")
    part: Part
    if isinstance(kind := fields.take("type"), str) and kind in fields.ignored:
        return ""
    if kind in _TEXT_KINDS:
        part = fields.take("text", str) or ""
    elif kind == "reasoning_text":
        part = Reasoning(fields.take("text", str) or "")
    elif kind == "refusal":
        part = fields.take("refusal", str) or ""
    elif kind == "thinking":
        part = Reasoning(fields.take("thinking", str) or "")
    elif kind == "tool_use":
        part = _call(fields.take("id", str), fields, "input")
    else:
        raise InputError(
            f"only text can be attested, but a message has a part of the type {quoted_name(kind)};"
            " to leave such parts out, name it as `ignore`"
        )
    fields.finish_message()
    return part
