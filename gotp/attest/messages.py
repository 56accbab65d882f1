"""An input as the turns that are attested. Text is passed on exactly: never trimmed or normalised."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from gotp_verifier import InputError
from gotp_verifier.support.text import quoted_field
from gotp_verifier.wire.attestation import Turn

from .shapes.fields import Fields
from .shapes.messages import Call, ChatMessage, Reasoning, read_messages
from .shapes.records import as_json, read_record

Input = str | Sequence[Turn | Mapping[str, Any]] | Mapping[str, Any]

_logger = logging.getLogger(__name__)


def to_turns(given: Input) -> tuple[Turn, ...]:
    """A text, a list of messages, or a record in any of the `shapes`."""
    if isinstance(given, str):
        return as_turns([ChatMessage("user", (given,))])
    if isinstance(given, list | tuple) and given and not any(isinstance(item, str) for item in given):
        return as_turns(read_messages(given, Fields({}, "the input", ())))
    if not isinstance(given, Mapping):
        raise InputError("expected a text, a list of messages or a record; for several texts, use the method for many")
    chats, unread = read_record(given)
    if len(chats) > 1:
        raise InputError(f"the record has {len(chats)} replies; attest each apart, as `inputs` does for a file")
    tell_unread(unread)
    return as_turns(chats[0])


def tell_unread(names: Sequence[str]) -> None:
    if names:
        _logger.warning("Taken as labels, and not read: %s.", ", ".join(map(quoted_field, names)))


def as_turns(messages: Sequence[ChatMessage]) -> tuple[Turn, ...]:
    """All that is not plain words is written into the text, between tags."""
    calls = [part.id for message in messages for part in message.parts if isinstance(part, Call)]
    # With a single call, its id says nothing.
    with_ids = len(calls) > 1 or len({*calls, *(message.answers for message in messages)} - {None}) > 1
    turns = tuple(Turn(message.role, _text(message, with_ids)) for message in messages)
    may_be_empty = len(turns) > 1 and turns[-1].role in ("assistant", "tool")
    if not (turns and (turns[-1].text or may_be_empty)):
        raise InputError("the text is empty; give some text to read")
    return turns


def _text(message: ChatMessage, with_ids: bool) -> str:
    pieces = []
    if message.name:
        pieces.append(f"<name>{message.name}</name>")
    if with_ids and message.answers:
        pieces.append(f"<tool_call_id>{message.answers}</tool_call_id>")
    if message.is_error:
        pieces.append("<error/>")
    for part in message.parts:
        if isinstance(part, Call):
            named = {"id": part.id, "name": part.name} if with_ids and part.id else {"name": part.name}
            pieces.append(f'<tool_call>{as_json(named)[:-1]}, "arguments": {as_json(part.arguments)}}}</tool_call>')
        else:
            pieces.append(f"<think>{part.text}</think>" if isinstance(part, Reasoning) else part)
    return "\n".join(filter(None, pieces))
