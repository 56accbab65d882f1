"""Rows from a file or a pipe, attested into a log. A file's rows are each logged once, and a pipe's are always new.

The file is read twice: first to find which of its rows the log has (`matching`), and then to attest the others.
"""

import itertools
import os
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from gotp_verifier import InputError, Pack
from gotp_verifier.reading.reader import Measured
from gotp_verifier.support.text import printable

from ..log.sources import EARLY, TAG_BYTES, KnownRow, Source, digest_of
from ..log.writer import LogWriter
from .early_rows import EarlyRow, early_row, find_early
from .inputs import Item
from .matching import Match, by_content, match, only_once

Status = Literal["new", "done", "erased"]


class PipeIntake:
    def __init__(self, log: LogWriter, pack: Pack) -> None:
        self._log, self._pack = log, pack

    def statuses(self, items: Iterable[Item]) -> Iterator[tuple[Item, Status]]:
        return ((item, "new") for item in items)

    def add(self, batch: list[tuple[Item, Measured]]) -> list[dict[str, Any] | InputError | None]:
        with self._log.writing():
            return [{"index": self._log.add(self._pack, measured)[0]} for _, measured in batch]


class FileIntake:
    """`name` is the user's word on which source these rows belong to."""

    def __init__(self, log: LogWriter, pack: Pack, path: Path, items: Iterable[Item], name: str | None) -> None:
        self._log, self._pack, self._path, self._sources = log, pack, path, log.sources()
        absolute = path.resolve()
        try:
            relative = os.path.relpath(absolute, Path(str(log.database.path)).resolve().parent)
        except ValueError:  # on another drive
            relative = str(absolute)
        self._paths = bytes(absolute), os.fsencode(relative)
        early = self._sources.named(EARLY)
        self._digests: list[bytes | None] = []
        early_rows = {}
        # A file that is damaged part of the way still has its first rows logged. The second reading reports it.
        with suppress(InputError):
            for item in items:
                self._digests.append(self._digest(item))
                if early:
                    early_rows[item.position] = early_row(log, item, self._paths[0], pack, self._sources.origin)
        with log.database.transaction():
            self._source, self._known = self._recognise(None if name == EARLY else name)
            if early:
                self._adopt(early, {at: row for at, row in early_rows.items() if at not in self._known}, name)
            self._sources.settle(self._source.id, *self._paths, pack.digest)

    def statuses(self, items: Iterable[Item]) -> Iterator[tuple[Item, Status]]:
        """Rows that were added since the first reading are left for the next run."""
        for item in items:
            if item.position >= len(self._digests):
                return
            if self._digest(item) != self._digests[item.position]:
                raise InputError(
                    f"{self._path} changed at line {item.row.line} while it was being read; run this again"
                )
            known = self._known.get(item.position)
            yield item, "new" if known is None else "erased" if known.erased else "done"

    def add(self, batch: list[tuple[Item, Measured]]) -> list[dict[str, Any] | InputError | None]:
        """None for a row that another process has logged meanwhile."""
        places: list[dict[str, Any] | InputError | None] = []
        with self._log.writing():
            for item, measured in batch:
                row = (self._source.id, item.position, self._digests[item.position] or b"")
                if self._sources.has_row(*row):
                    places.append(None)
                    continue
                index, _ = self._log.add(self._pack, measured)
                self._sources.add_row(*row, index)
                places.append({"index": index})
        return places

    def _digest(self, item: Item) -> bytes | None:
        return None if item.essence is None else digest_of(self._sources.origin, [item.essence, item.choice])

    def _recognise(self, name: str | None) -> tuple[Source, dict[int, KnownRow]]:
        """The source that new rows will belong to, and the known row at each position."""
        sources, digests = self._sources, self._digests
        here = sources.at(*self._paths)
        candidates = dict.fromkeys([*here, *sources.overlapping(filter(None, digests))])
        matches = {source: match(sources.rows(source.id), digests) for source in candidates if source.name != EARLY}
        verdicts = {source: self._verdict(source, found, source in here) for source, found in matches.items()}
        same = [source for source in matches if verdicts[source] == "same"]
        known: dict[int, KnownRow] = {}
        if name is None and same and same[0] in here and same[0].chosen:
            name = same[0].name if same[0].pack == self._pack.digest else None
        if name is not None:
            source = sources.named(name) or sources.add_source(name, chosen=True)
            # Whatever the name, a row that may be an erased one stays out.
            for other in (other for other in matches if verdicts[other] != "other"):
                known |= {at: row for at, row in matches[other].pairs.items() if row.erased}
            own = matches[source].pairs if source in same else by_content(sources.rows(source.id), digests)
        elif same:
            source, own = same[0], matches[same[0]].pairs
            if source.pack != self._pack.digest:
                raise self._unclear(source.name, f"{len(own):,} of its rows were logged with another pack")
            for other in same[1:]:
                known |= matches[other].pairs
        elif unclear := [source for source in matches if verdicts[source] == "unclear"]:
            shared = len(by_content(sources.rows(unclear[0].id), digests))
            raise self._unclear(
                unclear[0].name, f"{shared:,} of its {len(digests):,} rows equal rows that were logged before"
            )
        else:
            source, own = sources.add_source(self._new_name()), {}
        positions = {row.id: at for at, row in own.items()}
        for row in sources.rows(source.id):
            if row.position != positions.get(row.id):
                sources.move_row(row.id, positions.get(row.id))
        return source, known | own

    def _verdict(self, source: Source, found: Match, same_name: bool) -> Literal["same", "unclear", "other"]:
        recognised = found.kind in ("grown", "edited")
        if same_name:
            return "same" if recognised else "unclear" if found.kind == "unclear" else "other"
        # Under another name, a few equal rows are everyday traffic.
        if recognised and len({row.digest for row in found.pairs.values()}) >= 2:
            return "same"
        if recognised and found.pairs:
            moved = source.path is None or not os.path.lexists(source.path)
            whole = len(found.pairs) == len(self._digests)
            return "same" if moved and whole else "unclear" if moved or whole else "other"
        return "unclear" if found.shared >= 2 and 2 * found.shared > len(only_once(self._digests)) else "other"

    def _adopt(self, early: Source, rows: dict[int, EarlyRow], name: str | None) -> None:
        pairs, unclear = find_early(self._sources.rows(early.id), rows, declared=name == EARLY)
        if unclear and name is None:
            raise self._unclear(EARLY, "it has rows that release 0.1.0 logged, in other places than they had then")
        for position, row in pairs.items():
            digest = (self._digests[position] or b"")[: TAG_BYTES if row.erased else None]
            self._sources.add_row(self._source.id, position, digest, row.place)
        self._known |= pairs

    def _new_name(self) -> str:
        names = (f"{printable(self._path.name)}-{number}" for number in itertools.count(self._sources.count() + 1))
        return next(name for name in names if not self._sources.named(name))

    def _unclear(self, name: str, why: str) -> InputError:
        return InputError(
            f"nothing of {self._path} was logged, since old rows cannot be told from new ones: {why}."
            f" If those are the same rows, add `source` {shlex.quote(name)} to log only the others."
            f" If all are new, add `source` with a new name, such as {shlex.quote(self._new_name())}"
        )
