"""What a log remembers of the files that it was filled from, so that each row is logged once.

A source is one state of a file, or one run of a pipe: which entry stood at each position. A row is known by three short
digests, and no text.
"""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from gotp_verifier.wire import cbor
from gotp_verifier.wire.conversation import Conversation, Turn
from gotp_verifier.wire.disclosure import Disclosure

from ..support.database import Database

# The source that holds all the rows that release 0.1.0 logged, which kept only their turns.
EARLY = 0

_SCHEMA = (
    "CREATE TABLE files (source INTEGER PRIMARY KEY AUTOINCREMENT, path BLOB, relative BLOB)",
    "CREATE TABLE rows (source INTEGER, position INTEGER, place INTEGER NOT NULL, words BLOB, exact BLOB,"
    " named BLOB,"
    " PRIMARY KEY (source, position)) WITHOUT ROWID",
    "CREATE INDEX rows_by_words ON rows (words)",
    "CREATE INDEX rows_by_name ON rows (named) WHERE named IS NOT NULL",
    "CREATE INDEX rows_by_place ON rows (place)",
    # So that a row is looked up among the erased ones alone, however many others say the same.
    "CREATE TABLE erased_words (words BLOB, place INTEGER, PRIMARY KEY (words, place)) WITHOUT ROWID",
    # As in `private`, for each pack after an entry's first.
    "CREATE TABLE beside (place INTEGER, pack BLOB, side TEXT NOT NULL, coverage TEXT NOT NULL,"
    " readings BLOB NOT NULL, PRIMARY KEY (place, pack)) WITHOUT ROWID",
)
_ROW = "position, place, words, exact, named, NOT EXISTS (SELECT 1 FROM private WHERE private.place = rows.place)"
_WORDS_A_QUERY = 900
# What 0.1.0 left out of a turn's text, or wrote otherwise.
_TAGGED = re.compile(r"<(think|name|tool_call_id|tool_call)>.*?(</\1>\n?|\Z)", re.DOTALL)


class KnownRow(NamedTuple):
    """`words` is a digest of what was said, and `exact` of all of it, with its ids, its times and the packs.

    `named` is of its id and its first message, which outlast most edits. A row with no id or time has none.
    """

    position: int
    place: int
    words: bytes | None
    exact: bytes | None
    named: bytes | None
    erased: bool


class Sources:
    """Opening these brings a log of 0.1.0 up to date."""

    def __init__(self, database: Database, origin: str) -> None:
        self._database, self._origin = database, origin
        with database.transaction():
            if database.version < 2:
                self._upgrade()

    def _upgrade(self) -> None:
        for statement in (*_SCHEMA, "PRAGMA user_version = 2"):
            self._database.rows(statement)
        query = (
            "SELECT place, disclosure FROM entries LEFT JOIN private USING (place) WHERE kind = 'attestation'"
            " AND (source IS NOT NULL OR disclosure IS NULL) AND place > ? ORDER BY place LIMIT 256"
        )
        place, position = -1, 0
        while page := self._database.rows(query, place):
            for place, disclosure in page:
                words = self.early_words(Disclosure.decode(disclosure).turns) if disclosure else None
                self.add_row(EARLY, position, place, words, None, None)
                position += 1

    def digest(self, content: Any) -> bytes:
        """The log's name makes each log's digests its own."""
        return cbor.sha256(json.dumps([self._origin, content], sort_keys=True, default=str).encode())[:8]

    def words(self, conversation: Conversation) -> bytes:
        return self.words_so_far(conversation)[-1]

    def words_so_far(self, conversation: Conversation) -> list[bytes]:
        """After each turn. Exporting a row again, or leaving out its system prompt or tools, changes none."""
        running, found = hashlib.sha256(json.dumps(self._origin).encode()), []
        for turn in [turn for turn in conversation.turns if turn.role != "system"] or conversation.turns:
            said = turn.role, turn.text.split(), [(call.name, _value(call.arguments)) for call in turn.calls]
            running.update(json.dumps(said, sort_keys=True).encode())
            found.append(running.digest()[:8])
        return found

    def erased_with(self, words: Iterable[bytes]) -> list[KnownRow]:
        query = f"SELECT {_ROW} FROM rows WHERE place IN (SELECT place FROM erased_words WHERE words = ?)"
        return [KnownRow(*row) for digest in words for row in self._database.rows(query, digest)]

    def named(self, name: bytes | None) -> list[KnownRow]:
        return list(map(KnownRow._make, self._database.rows(f"SELECT {_ROW} FROM rows WHERE named = ?", name)))

    def note_erased(self, place: int) -> None:
        self._database.rows("INSERT OR IGNORE INTO erased_words SELECT words, place FROM rows WHERE place = ?", place)

    def exact(self, conversation: Conversation, *more: Any) -> bytes:
        """All but line ends, the order of JSON's keys, and the nulls that a table fills its gaps with."""
        setting = [_value(text or "null") for text in (conversation.setting.tools, conversation.setting.variables)]
        turns = [
            (turn.role, turn.text.splitlines(), turn.reasoning.splitlines(), turn.answers, turn.name, turn.error)
            for turn in conversation.turns
        ]
        return self.digest([self.words(conversation).hex(), turns, setting, more])

    def early_words(self, turns: Iterable[Turn]) -> bytes:
        return self.digest([_TAGGED.sub("", turn.text).replace("\n", "") for turn in turns if turn.role != "system"])

    def early_line(self, path: bytes, number: int, record: Any, pack: bytes) -> tuple[int | None, bool]:
        """The entry that 0.1.0 made of this record on this line, and whether it erased the line's entry."""
        line = cbor.digest("gotp/line/1", path, number)[:16]
        source = line + cbor.digest("gotp/source/1", line, json.dumps(record, default=str), pack)[:16]
        place = self._database.value("SELECT place FROM private WHERE source = ?", source)
        return place, bool(self._database.value("SELECT 1 FROM erased WHERE line = ?", line))

    def add(self, path: bytes, relative: bytes) -> int:
        """`relative` is the path from the log's folder."""
        return int(self._database.value("INSERT INTO files VALUES (NULL, ?, ?) RETURNING source", path, relative))

    def at(self, path: bytes, relative: bytes) -> list[int]:
        """The states of the file of this name, from the latest."""
        query = "SELECT source FROM files WHERE path = ? OR relative = ? ORDER BY source DESC"
        return [source for (source,) in self._database.rows(query, path, relative)]

    def path(self, source: int) -> bytes:
        return bytes(self._database.value("SELECT path FROM files WHERE source = ?", source))

    def newest(self) -> int:
        return int(self._database.value("SELECT max(source) FROM files") or EARLY)

    def was_rotated(self, source: int) -> bool:
        """Whether its last row has since been found under another name."""
        query = (
            "SELECT 1 FROM rows JOIN files USING (source) WHERE source > ?1 AND path != ?2"
            " AND place = (SELECT place FROM rows WHERE source = ?1 ORDER BY position DESC LIMIT 1)"
        )
        return bool(self._database.value(query, source, self.path(source)))

    def size(self, source: int) -> int:
        return int(self._database.value("SELECT count(*) FROM rows WHERE source = ?", source))

    def rows(self, source: int) -> list[KnownRow]:
        query = f"SELECT {_ROW} FROM rows WHERE source = ? ORDER BY position"
        return list(map(KnownRow._make, self._database.rows(query, source)))

    def logged_since(self, place: int, but: int) -> list[KnownRow]:
        """The rows of the entries from this place on, apart from one source's."""
        query = f"SELECT {_ROW} FROM rows INDEXED BY rows_by_place WHERE place >= ? AND source != ?"
        return list(map(KnownRow._make, self._database.rows(query, place, but)))

    def is_elsewhere(self, source: int, place: int) -> bool:
        return bool(self._database.value("SELECT 1 FROM rows WHERE place = ? AND source != ?", place, source))

    def sharing(self, words: Iterable[bytes]) -> dict[int, list[KnownRow]]:
        """The rows with any of these words, by source, from the latest."""
        wanted, found = list(set(words)), defaultdict(list)
        for start in range(0, len(wanted), _WORDS_A_QUERY):
            some = wanted[start : start + _WORDS_A_QUERY]
            query = f"SELECT source, {_ROW} FROM rows WHERE words IN ({','.join('?' * len(some))})"
            for source, *row in self._database.rows(query, *some):
                found[source].append(KnownRow(*row))
        return {source: sorted(found[source]) for source in sorted(found.keys() - {EARLY}, reverse=True)}

    def add_row(self, source: int, position: int, place: int, *digests: bytes | None) -> None:
        """The digests are those of a `KnownRow`."""
        self._database.rows("REPLACE INTO rows VALUES (?, ?, ?, ?, ?, ?)", source, position, place, *digests)

    def has_row(self, source: int, position: int) -> bool:
        return bool(self._database.value("SELECT 1 FROM rows WHERE source = ? AND position = ?", source, position))

    def supersede(self, old: int, new: int) -> None:
        """Of a file's earlier state, only the rows that have left it are still needed."""
        query = "DELETE FROM rows WHERE source = ? AND place IN (SELECT place FROM rows WHERE source = ?)"
        self._database.rows(query, old, new)

    def forget(self, place: int) -> None:
        for table in ("rows", "erased_words"):
            self._database.rows(f"DELETE FROM {table} WHERE place = ?", place)


def _value(text: str) -> Any:
    return json.loads(
        text, object_hook=lambda members: {name: value for name, value in members.items() if value is not None}
    )
