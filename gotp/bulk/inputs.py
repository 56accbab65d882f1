"""A file's rows as the conversations to attest."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gotp_verifier import InputError
from gotp_verifier.support.arguments import many
from gotp_verifier.support.files import StrPath
from gotp_verifier.wire.conversation import Conversation

from ..attest.messages import Input, as_conversation, tell_unread, to_conversation
from ..attest.shapes.fields import is_prose, may_mark_a_row
from ..attest.shapes.records import read_record
from .lines import Row
from .records import Format, read_rows
from .tables import UNNAMED_INDEX


class Item(NamedTuple):
    """One conversation, or why there is none. A record with several replies gives an item for each `choice`."""

    row: Row
    conversation: Conversation | InputError
    choice: int | None = None
    id: Any = None
    # Its ids and times, which tell it from another row with the same words.
    marks: Sequence[tuple[str, str]] = ()
    unread: Sequence[str] = ()
    position: int = 0


def read_items(path: Path, format: Format | None, ignored: Collection[str]) -> Iterator[Item]:
    # A table's columns are named in lower case.
    ignored = {*ignored, *(name.lower() for name in ignored)}
    items = (item for row in read_rows(path, format) for item in _items(row, ignored))
    return (item._replace(position=position) for position, item in enumerate(items))


def _items(row: Row, ignored: Collection[str]) -> list[Item]:
    if isinstance(record := row.record, InputError):
        return [Item(row, record)]
    given = record.get("custom_id", record.get("id"))
    row_id = given if type(given) in (str, int, type(None)) else str(given)
    # A line break in a table's cell can move words into this column, and errors show it.
    row_id = None if is_prose(row_id) else row_id
    try:
        chats, unread, setting = read_record(record, ignored)
        marks = sorted(_marks(record))
        choices = range(1, len(chats) + 1) if len(chats) > 1 else [None]
        return [
            Item(row, as_conversation(chat, setting), choice, row_id, marks, unread)
            for choice, chat in zip(choices, chats)
        ]
    except InputError as error:
        return [Item(row, error, id=row_id)]


def _marks(value: Any, within: str | None = None) -> Iterator[tuple[str, str]]:
    """At any depth. `within` is the id or the time that the value is, or is part of."""
    if isinstance(value, dict):
        for name, inner in value.items():
            # A table's own count of its rows moves when one is deleted, and a tool's fields are not the row's.
            if name not in ("tools", "functions") and not (name == UNNAMED_INDEX and str(inner).isdigit()):
                yield from _marks(inner, within or (name.lower() if may_mark_a_row(name) else None))
    elif isinstance(value, list):
        yield from (mark for inner in value for mark in _marks(inner, within))
    elif within and value is not None:
        # Each program that exports a time writes it in its own way.
        yield within, re.sub(r"(?<=\d)T(?=\d\d:)", " ", str(value)).replace("+00:00", "Z")


def telling_unread(items: Iterable[Item]) -> Iterator[Item]:
    """Each field that is left unread is named once."""
    told: set[str] = set()
    for item in items:
        tell_unread([name for name in item.unread if name not in told])
        told.update(item.unread)
        yield item


def as_chats(inputs: StrPath | Iterable[Input]) -> list[Conversation]:
    """A file of inputs, or the inputs themselves, for work that needs them all."""
    if not isinstance(inputs, str | os.PathLike):
        return list(map(to_conversation, many(inputs, "inputs")))
    chats = []
    for item in telling_unread(read_items(Path(inputs), None, ())):
        if isinstance(item.conversation, InputError):
            raise InputError(f"{inputs} line {item.row.line}: {item.conversation}")
        chats.append(item.conversation)
    return chats
