"""Reading a log, and erasing from it. Neither needs the key."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from gotp_verifier import InputError
from gotp_verifier.audit.tally import Observation
from gotp_verifier.reading.pack import Grade, Term
from gotp_verifier.support.files import StrPath, as_path
from gotp_verifier.wire import cbor, cose
from gotp_verifier.wire.attestation import Attestation
from gotp_verifier.wire.cose import P
from gotp_verifier.wire.note import read_note
from gotp_verifier.wire.statements import Opening, Side, TreeHead

from ..support.database import Database
from . import tree
from .sources import Sources

_SCHEMA = (
    "CREATE TABLE state (key_id BLOB NOT NULL, checkpoint TEXT NOT NULL)",
    "CREATE TABLE entries (place INTEGER PRIMARY KEY, digest BLOB NOT NULL, kind TEXT NOT NULL,"
    " time INTEGER NOT NULL, signer BLOB NOT NULL, model BLOB, statement BLOB)",
    "CREATE INDEX statements ON entries (place) WHERE statement IS NOT NULL",
    # All that says anything about an input is here, and so can be erased.
    "CREATE TABLE private (place INTEGER PRIMARY KEY, attestation BLOB NOT NULL, disclosure BLOB NOT NULL,"
    " pack BLOB NOT NULL, side TEXT NOT NULL, coverage TEXT NOT NULL, readings BLOB NOT NULL, source BLOB)",
    "CREATE UNIQUE INDEX sources ON private (source) WHERE source IS NOT NULL",
    # With `private.source`, how 0.1.0 knew the lines of a file. Version 2 adds the tables in `sources`.
    "CREATE TABLE erased (line BLOB PRIMARY KEY) WITHOUT ROWID",
    "CREATE TABLE packs (digest BLOB PRIMARY KEY, terms BLOB NOT NULL)",
    tree.SCHEMA,
)
_BOTH = "entries LEFT JOIN private USING (place)"
_OPENING = "digest, coalesce(statement, attestation), disclosure"
# Long reads go a page at a time, so that they hold neither memory nor the writers.
_PAGE = 256
_NO_END = 2**62


class LogView:
    def __init__(self, path: StrPath, create: bool = False) -> None:
        self.database = Database(as_path(path, "a log"), b"GTPL", _SCHEMA, create, latest=2)
        self.tree = tree.Tree(self.database)

    def checkpoint(self) -> str:
        """The latest one, as a C2SP signed note."""
        if (note := self.database.value("SELECT checkpoint FROM state")) is None:
            raise InputError(f"{self.database.path} has no entries yet")
        return str(note)

    def head(self) -> TreeHead:
        return read_note(self.checkpoint().encode()).head

    def continues(self, head: TreeHead) -> bool:
        latest = self.head()
        return head.size <= latest.size and (head.origin, head.root) == (latest.origin, self.tree.root(head.size))

    def _pages(self, columns: str, source: str, start: int, end: int, where: str = "1", *values: Any) -> Iterator[Any]:
        query = (
            f"SELECT place, {columns} FROM {source} WHERE place >= ? AND place < ? AND {where} ORDER BY place LIMIT ?"
        )
        while rows := self.database.rows(query, start, end, *values, _PAGE):
            yield from rows
            start = rows[-1][0] + 1

    def openings(self, size: int) -> Iterator[Opening]:
        """Every entry under a checkpoint, without proofs."""
        return (Opening(at, digest, (), *rest) for at, digest, *rest in self._pages(_OPENING, _BOTH, 0, size))

    def opening(self, index: int, size: int) -> Opening:
        rows = self.database.rows(f"SELECT {_OPENING} FROM {_BOTH} WHERE place = ?", index) if index < size else []
        if not rows:
            raise InputError(f"{self.database.path} has no entry {index}")
        return Opening(index, rows[0][0], self.tree.inclusion(index, size), *rows[0][1:])

    def statement_places(self, size: int, kind: str = "%") -> Iterator[int]:
        return (
            row[0] for row in self._pages("kind", "entries", 0, size, "statement IS NOT NULL AND kind LIKE ?", kind)
        )

    def statements(self, kind: type[P]) -> Iterator[P]:
        """For the operator's own use: no signature is checked."""
        rows = self._pages(
            "statement", "entries", 0, _NO_END, "statement IS NOT NULL AND kind = ?", kind.__name__.lower()
        )
        return (cose.claimed_payload(cose.unseal(data), kind) for _, data in rows)

    def observations(self, start: int, end: int) -> Iterator[tuple[int, Observation]]:
        """An entry has one for each of its packs."""
        columns = "pack, side, coverage, readings"
        further = self.database.version > 1 and self.database.value("SELECT 1 FROM beside WHERE place >= ?", start)
        for index, *first in self._pages(columns, "private", start, end):
            beside = self.database.rows(f"SELECT {columns} FROM beside WHERE place = ?", index) if further else []
            for pack, side, coverage, values in (first, *beside):
                yield index, Observation(pack, side, coverage, np.frombuffer(values, "<i2").tolist())

    def grades(self, pack: bytes, side: Side) -> dict[str, Grade]:
        """The terms of a pack that was used here, in order."""
        terms = cbor.decode(self.database.value("SELECT terms FROM packs WHERE digest = ?", pack), list[Term], "terms")
        return {term.name: term.grades[side] for term in terms}

    def query(
        self,
        since: int | None = None,
        until: int | None = None,
        model: bytes | None = None,
        signer: bytes | None = None,
        coverage: str | None = None,
    ) -> Iterator[dict[str, Any]]:
        """Entries from `since` up to but not including `until`. Digests may be given by their first bytes."""
        tests = {"time >= ?": since, "time < ?": until, "instr(model, ?) = 1": model, "instr(signer, ?) = 1": signer}
        given = {test: value for test, value in (tests | {"coverage = ?": coverage}).items() if value is not None}
        columns = "kind, time, digest, signer, model, coverage, coalesce(statement, coverage) IS NULL"
        for *row, erased in self._pages(columns, _BOTH, 0, _NO_END, " AND ".join(given) or "1", *given.values()):
            cells = (cell.hex() if isinstance(cell, bytes) else cell for cell in row)
            yield dict(
                zip(("index", "kind", "time", "digest", "signer", "model", "coverage"), cells), erased=bool(erased)
            )

    def sources(self) -> Sources:
        return Sources(self.database, self.head().origin)

    def erase(self, indices: Iterable[int], forget: bool) -> None:
        """Destroy attestations and disclosures. Their digests stay, so every proof still holds."""
        with self.database.transaction():
            sources = self.sources()
            for index in indices:
                if self.database.value("SELECT kind FROM entries WHERE place = ?", index) != "attestation":
                    raise InputError(f"entry {index} is not an attestation of this log, so nothing was erased")
                line = "SELECT substr(source, 1, 16) FROM private WHERE place = ? AND source IS NOT NULL"
                self.database.rows(f"INSERT OR IGNORE INTO erased {line}", index)
                for table in ("private", "beside"):
                    self.database.rows(f"DELETE FROM {table} WHERE place = ?", index)
                sources.note_erased(index)
                if forget:
                    sources.forget(index)
        try:
            self.database.scrub()
        except InputError as error:
            raise InputError(
                f"{error}. The entries are erased, but their text may be left until you erase again"
            ) from None

    def templates_between(self, start: int, end: int) -> set[bytes | None]:
        """Those that laid out the first and the last attestation of a range."""
        query = "SELECT attestation FROM private WHERE place >= ? AND place < ? ORDER BY place {} LIMIT 1"
        entries = (self.database.value(query.format(order), start, end) for order in ("ASC", "DESC"))
        return {cose.claimed_payload(cose.unseal(entry), Attestation).template for entry in entries if entry}

    def count_erased(self, start: int, end: int) -> int:
        query = f"SELECT count(*) FROM {_BOTH} WHERE place >= ? AND place < ? AND kind = 'attestation' AND side IS NULL"
        return int(self.database.value(query, start, end))
