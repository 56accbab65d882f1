"""A conversation, in the one form that every shape of record is brought to (spec/chats.md)."""

import json
from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta

from ..support import limits
from .cbor import Record

Role = Literal["system", "user", "assistant", "tool"]


def json_text(value: Any) -> str:
    """Tools, arguments and variables travel as JSON, since they may hold fractions and their keys have an order."""
    level = [value]
    for _ in range(limits.MAX_JSON_NESTING + 1):
        inner = (
            outer.values() if isinstance(outer, dict) else outer
            for outer in level
            if isinstance(outer, dict | list | tuple)
        )
        if not (level := [item for members in inner for item in members]):
            break
    if level:
        raise ValueError(f"JSON is nested more than {limits.MAX_JSON_NESTING} deep")
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def _check_json(text: str, kind: type = object) -> None:
    """One spelling for each value, so that a person and a template cannot be shown different things."""
    try:
        value = json.loads(text)
        if isinstance(value, kind) and json_text(value) == text and (value or kind is object):
            return
    except RecursionError:
        pass
    raise ValueError("tools, arguments or variables are not JSON in its one form")


class Call(Record, frozen=True):
    """An assistant's call of a tool. `arguments` is JSON."""

    name: str
    arguments: str
    id: str = ""

    def __post_init__(self) -> None:
        _check_json(self.arguments)


class Turn(Record, frozen=True):
    """One message. A tool's result `answers` the call with that id, and may be an `error`."""

    role: Role
    text: str
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    answers: str = ""
    name: str = ""
    error: bool = False
    # Of a written reply: its prompt opened a thought, and the text starts inside that.
    in_thought: bool = False

    def split_thought(self) -> tuple[str, str]:
        """Any reasoning that an assistant wrote into its text, and the words after it."""
        _, end, words = self.text.rpartition("</think>")
        if self.role != "assistant" or not (end or self.in_thought or self.text.lstrip("\n").startswith("<think>")):
            return "", self.text
        words = words.lstrip("\n") if end else ""
        return self.text[: len(self.text) - len(words)], words

    @property
    def is_plain(self) -> bool:
        return self == Turn(self.role, self.text)


Turns = Annotated[tuple[Turn, ...], Meta(min_length=1, max_length=limits.MAX_TURNS)]


class Setting(Record, frozen=True):
    """What a chat template is given beside the turns. `tools` is a JSON array, and `variables` a JSON object."""

    tools: str = ""
    variables: str = ""
    # The local time, for a template that asks for it.
    date: str = ""

    def __post_init__(self) -> None:
        for text, kind in ((self.tools, list), (self.variables, dict)):
            if text:
                _check_json(text, kind)
        if self.date and datetime.fromisoformat(self.date).isoformat()[:19] != self.date:
            raise ValueError("the date is not written as 2027-01-31T09:00:00")


NO_SETTING = Setting()


class Conversation(Record, frozen=True):
    turns: tuple[Turn, ...]
    setting: Setting = NO_SETTING

    @staticmethod
    def of(*turns: Turn) -> "Conversation":
        return Conversation(turns)

    def ending_with(self, turn: Turn) -> "Conversation":
        """With this in place of its last turn."""
        return Conversation((*self.turns[:-1], turn), self.setting)
