"""What a log remembers of the files that it was filled from, so that each row is logged once.

A row is known by a digest. Of an erased row only the first 32 bits stay: enough to keep it out, and no text.
"""

import json
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from gotp_verifier.wire import cbor
from gotp_verifier.wire.attestation import Disclosure, Turn

from ..support.database import Database

TAG_BYTES = 4
# The rows that release 0.1.0 logged. It kept no digest that survives a move, so they are known by their turns.
EARLY = "0.1.0"

_SCHEMA = (
    "CREATE TABLE input_files (id INTEGER PRIMARY KEY, name TEXT UNIQUE, chosen INTEGER NOT NULL DEFAULT 0,"
    " path BLOB, relative BLOB, pack BLOB)",
    # `position` is where the row was last seen among its file's rows, or NULL if it is no longer there.
    "CREATE TABLE rows (id INTEGER PRIMARY KEY, source INTEGER NOT NULL, position INTEGER, place INTEGER UNIQUE,"
    " tag BLOB, rest BLOB)",
    "CREATE INDEX rows_by_tag ON rows (tag, source)",
    "CREATE INDEX rows_by_source ON rows (source, position)",
)
_TAGS_A_QUERY = 900


class Source(NamedTuple):
    """`chosen` says that a user named it. `relative` is its path from the log's folder."""

    id: int
    name: str
    chosen: bool
    path: bytes | None
    relative: bytes | None
    pack: bytes | None


class KnownRow(NamedTuple):
    """`digest` is only the tag, or empty, if the row was erased."""

    id: int
    position: int | None
    digest: bytes
    place: int | None

    @property
    def erased(self) -> bool:
        return len(self.digest) <= TAG_BYTES


def digest_of(origin: str, content: Any) -> bytes:
    """The log's name makes each log's digests its own."""
    return cbor.sha256(json.dumps([origin, content], sort_keys=True, default=str).encode())[:16]


def digest_of_turns(origin: str, turns: Iterable[Turn]) -> bytes:
    return digest_of(origin, [(turn.role, turn.text) for turn in turns])


class Sources:
    """Opening these brings a log of 0.1.0 up to date. Use it inside a transaction."""

    def __init__(self, database: Database, origin: str) -> None:
        self._database, self.origin = database, origin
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
        place, early = -1, None
        while page := self._database.rows(query, place):
            early = early or self.add_source(EARLY)
            for place, disclosure in page:
                digest = digest_of_turns(self.origin, Disclosure.decode(disclosure).turns) if disclosure else b""
                self.add_row(early.id, place, digest, place)

    def add_source(self, name: str, chosen: bool = False) -> Source:
        return Source(
            *self._database.rows("INSERT INTO input_files (name, chosen) VALUES (?, ?) RETURNING *", name, chosen)[0]
        )

    def named(self, name: str) -> Source | None:
        return next(map(Source._make, self._database.rows("SELECT * FROM input_files WHERE name = ?", name)), None)

    def count(self) -> int:
        return int(self._database.value("SELECT count(*) FROM input_files"))

    def at(self, path: bytes, relative: bytes) -> list[Source]:
        query = "SELECT * FROM input_files WHERE path = ? OR relative = ? ORDER BY id DESC"
        return list(map(Source._make, self._database.rows(query, path, relative)))

    def overlapping(self, digests: Iterable[bytes]) -> list[Source]:
        """Those that share with a file at least half of their own different rows, or of the file's."""
        tags, shared = list({digest[:TAG_BYTES] for digest in digests}), Counter[int]()
        for start in range(0, len(tags), _TAGS_A_QUERY):
            some = tags[start : start + _TAGS_A_QUERY]
            marks = ",".join("?" * len(some))
            query = f"SELECT source, count(DISTINCT tag) FROM rows WHERE tag IN ({marks}) GROUP BY source"
            shared.update(dict(self._database.rows(query, *some)))
        # Counting stops once a source is known to be too large, so that many large ones cost little.
        query = "SELECT count(*) FROM (SELECT DISTINCT tag FROM rows WHERE source = ? AND position IS NOT NULL LIMIT ?)"
        return [
            Source(*self._database.rows("SELECT * FROM input_files WHERE id = ?", source)[0])
            for source, count in shared.items()
            if 2 * count >= len(tags) or self._database.value(query, source, 2 * count + 1) <= 2 * count
        ]

    def rows(self, source: int) -> list[KnownRow]:
        query = "SELECT id, position, tag, rest, place FROM rows WHERE source = ? ORDER BY position"
        return [
            KnownRow(row, at, tag + rest, place) for row, at, tag, rest, place in self._database.rows(query, source)
        ]

    def settle(self, source: int, path: bytes, relative: bytes, pack: bytes) -> None:
        """This source is now the file at this path, and no other is."""
        self._database.rows(
            "UPDATE input_files SET path = NULL, relative = NULL WHERE path = ? OR relative = ?", path, relative
        )
        self._database.rows(
            "UPDATE input_files SET path = ?, relative = ?, pack = ? WHERE id = ?", path, relative, pack, source
        )

    def add_row(self, source: int, position: int, digest: bytes, place: int | None) -> None:
        query = "REPLACE INTO rows (source, position, place, tag, rest) VALUES (?, ?, ?, ?, ?)"
        self._database.rows(query, source, position, place, digest[:TAG_BYTES], digest[TAG_BYTES:])

    def move_row(self, row: int, position: int | None) -> None:
        self._database.rows("UPDATE rows SET position = ? WHERE id = ?", position, row)

    def has_row(self, source: int, position: int, digest: bytes) -> bool:
        query = "SELECT 1 FROM rows WHERE source = ? AND position = ? AND tag = ?"
        return bool(self._database.value(query, source, position, digest[:TAG_BYTES]))

    def erase(self, place: int, forget: bool) -> None:
        query = "DELETE FROM rows WHERE place = ?" if forget else "UPDATE rows SET rest = x'' WHERE place = ?"
        self._database.rows(query, place)
