"""An input as the conversation that is attested. Text is passed on exactly: never trimmed or normalised."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from typing import Any, cast

from gotp_verifier import InputError
from gotp_verifier.reading.chat import Chat
from gotp_verifier.reading.parts import describe_unshown
from gotp_verifier.support.text import code_points, quoted_field
from gotp_verifier.wire.conversation import NO_SETTING, Call, Conversation, Setting, Turn

from .shapes.fields import Fields
from .shapes.messages import ChatMessage, Reasoning, read_messages
from .shapes.records import read_record

Input = str | Conversation | Sequence[Turn | Mapping[str, Any]] | Mapping[str, Any]

_logger = logging.getLogger(__name__)


def to_conversation(given: Input) -> Conversation:
    """A text, a list of messages, or a record in any of the `shapes`."""
    if isinstance(given, Conversation):
        return given
    if isinstance(given, str):
        return as_conversation([ChatMessage("user", (given,))])
    if isinstance(given, list | tuple) and given and not any(isinstance(item, str) for item in given):
        return as_conversation(read_messages(given, Fields({}, "the input", ())))
    if not isinstance(given, Mapping):
        raise InputError("expected a text, a list of messages or a record; for several texts, use the method for many")
    chats, unread, setting = read_record(given)
    if len(chats) > 1:
        raise InputError(f"the record has {len(chats)} replies; attest each apart, as `inputs` does for a file")
    tell_unread(unread)
    return as_conversation(chats[0], setting)


def tell_unread(names: Sequence[str]) -> None:
    if names:
        _logger.warning("Taken as labels, and not read: %s.", ", ".join(map(quoted_field, names)))


def as_conversation(messages: Sequence[ChatMessage], setting: Setting = NO_SETTING) -> Conversation:
    turns = tuple(map(_turn, messages))
    may_be_empty = len(turns) > 1 and turns[-1].role in ("assistant", "tool")
    if not (turns and (turns[-1].text or turns[-1].reasoning or turns[-1].calls or may_be_empty)):
        raise InputError("the text is empty; give some text to read")
    return Conversation(turns, setting)


def _turn(message: ChatMessage) -> Turn:
    """Parts are joined by line ends, as servers join them. An assistant's run of texts was written as one."""
    runs = (
        list(run) for is_text, run in itertools.groupby(message.parts, lambda part: isinstance(part, str)) if is_text
    )
    texts = [("" if message.role == "assistant" else "\n").join(filter(None, cast(list[str], run))) for run in runs]
    return Turn(
        role=message.role,
        text="\n".join(filter(None, texts)),
        reasoning="\n".join(part.text for part in message.parts if isinstance(part, Reasoning) and part.text),
        calls=tuple(part for part in message.parts if isinstance(part, Call)),
        answers=message.answers or "",
        name=message.name or "",
        error=message.is_error,
    )


def tell_never_seen(chat: Chat, told: set[str]) -> None:
    """Each kind of part is named once, and then added to `told`."""
    if parts := [part for part in describe_unshown(chat.unshown, numbered=False) if part not in told]:
        _logger.warning(
            "The model's chat layout has no place for %s. That is disclosed, but never seen.", "; ".join(parts)
        )
    if letters := [letter for letter in code_points(chat.unseen) if letter not in told]:
        _logger.warning("The model has no token for %s, and never sees that.", ", ".join(letters))
    told.update(parts, letters)
