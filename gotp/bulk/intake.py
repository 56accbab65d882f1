"""Rows from a file or a pipe, attested into a log. A file's rows are each logged once, and a pipe's are always new.

The file is read twice: first to find which of its rows the log has (`recognising`), and then to attest the others.
"""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, cast

from gotp_verifier import InputError, Pack
from gotp_verifier.reading.reader import Measured
from gotp_verifier.wire.conversation import Conversation

from ..log.sources import EARLY, Sources
from ..log.writer import LogWriter
from ..support.files import is_same_file
from .inputs import Item
from .matching import only_once
from .recognising import FileRow, Recognition

Status = Literal["new", "done", "erased"]
Repeats = Literal["old", "new"]
# Unlike a user's or a session's id, these belong to one row.
_OWN_IDS = {"id", "_id", "custom_id", "uuid", "request_id", "requestid", "message_id", "event_id"}
_OWN_MARKS = {*_OWN_IDS, "timestamp", "time", "ts", "created", "created_at"}


def _digests(sources: Sources, packs: Sequence[Pack], item: Item) -> tuple[bytes, bytes, bytes | None]:
    conversation, read_with = cast(Conversation, item.conversation), sorted(pack.digest.hex() for pack in packs)
    ids = [value for name, value in item.marks if name in _OWN_IDS] if item.id is None else [str(item.id)]
    words, own = sources.words_so_far(conversation), ids or item.marks
    named = sources.digest([own, item.choice, words[0].hex()]) if own else None
    return words[-1], sources.exact(conversation, item.marks, item.choice, read_with), named


def _unless_erased_within(sources: Sources, item: Item) -> Item:
    """A row that goes on from an erased conversation would bring that back."""
    if isinstance(item.conversation, InputError):
        return item
    if not (erased := sources.erased_with(sources.words_so_far(item.conversation)[:-1])):
        return item
    told = f"it starts with the conversation that was erased as entry {erased[0].place:,}"
    return item._replace(conversation=InputError(f"{told}; to log it even so, erase that entry again with `forget`"))


class PipeIntake:
    """Its rows are remembered too, since the file that fed the pipe may be logged later."""

    def __init__(self, log: LogWriter, packs: Sequence[Pack]) -> None:
        self._log, self._packs, self._sources = log, packs, log.sources()
        self._source = self._sources.add(os.fsencode(os.devnull), b"")

    def statuses(self, items: Iterable[Item]) -> Iterator[tuple[Item, Status]]:
        for item in items:
            if isinstance(item.conversation, InputError):
                yield item, "new"
                continue
            words, _, named = _digests(self._sources, self._packs, item)
            # With ids of its own, a row that only says the same is new traffic.
            erased = any(
                row.erased for row in (self._sources.named(named) if named else self._sources.erased_with([words]))
            )
            yield (item, "erased") if erased else (_unless_erased_within(self._sources, item), "new")

    def add(self, batch: list[tuple[Item, Measured]]) -> list[dict[str, Any] | InputError | None]:
        places: list[dict[str, Any] | InputError | None] = []
        with self._log.writing():
            for item, measured in batch:
                index, _ = self._log.add(self._packs, measured)
                digests = _digests(self._sources, self._packs, item)
                self._sources.add_row(self._source, item.position, index, *digests)
                places.append({"index": index})
        return places


class FileIntake:
    """`repeats` is the user's word on the rows that may be old ones."""

    def __init__(
        self, log: LogWriter, packs: Sequence[Pack], path: Path, items: Iterable[Item], repeats: Repeats | None
    ) -> None:
        self._log, self._packs, self._path, self._sources = log, packs, path, log.sources()
        absolute = path.resolve()
        try:
            relative = os.path.relpath(absolute, Path(str(log.database.path)).resolve().parent)
        except ValueError:  # on another drive
            relative = str(absolute)
        self._paths, has_early = (bytes(absolute), os.fsencode(relative)), self._sources.size(EARLY) > 0
        self._file = path.stat()
        self._rows: dict[int, FileRow] = {}
        self._lines: list[int] = []
        names, counts = dict[int, frozenset[str]](), Counter[tuple[str, str]]()
        # A file that is damaged part of the way still has its first rows logged. The second reading reports it.
        with suppress(InputError):
            for item in items:
                self._lines.append(item.row.line)
                if row := self._row(item, has_early):
                    self._rows[item.position] = row
                    names[item.position] = frozenset(name for name, _ in item.marks)
                    counts.update(set(item.marks) if (item.choice or 1) == 1 else ())
        # Whatever its name, a mark that no two rows share belongs to one row.
        own = {name for name, _ in counts} - {name for (name, _), count in counts.items() if count > 1} | _OWN_MARKS
        self._rows = {at: row._replace(has_id=bool(names[at] & own)) for at, row in self._rows.items()}
        self._once = only_once((at, row.exact) for at, row in self._rows.items())
        with log.database.transaction():
            self._settle(repeats)
            self._newest, self._seen_size = self._sources.newest(), log.head().size

    def statuses(self, items: Iterable[Item]) -> Iterator[tuple[Item, Status]]:
        """Rows that were added since the first reading are left for the next run."""
        for item in items:
            if item.position >= len(self._lines):
                return
            now, before = self._row(item), self._rows.get(item.position)
            if (now and now.exact) != (before and before.exact):
                raise InputError(
                    f"{self._path} changed at line {item.row.line} while it was being read; run this again"
                )
            known = self._known.get(item.position)
            if known:
                yield item, "erased" if known.erased else "done"
            else:
                yield _unless_erased_within(self._sources, item), "new"

    def add(self, batch: list[tuple[Item, Measured]]) -> list[dict[str, Any] | InputError | None]:
        """None for a row that another process has logged meanwhile."""
        places: list[dict[str, Any] | InputError | None] = []
        with self._log.writing() as frontier:
            if self._sources.at(*self._paths)[0] != self._source:
                raise InputError(f"{self._path} was changed and is being logged by another process; run this again")
            if self._sources.newest() > self._newest and not is_same_file(self._path, self._file):
                raise InputError(f"{self._path} was moved while another process took up a file; log it by its new name")
            if self._has_a_rival():
                raise InputError(f"another process is logging the rows of {self._path}; run this again once it ends")
            for item, measured in batch:
                if self._sources.has_row(self._source, item.position):
                    places.append(None)
                    continue
                index, _ = self._log.add(self._packs, measured)
                self._remember(item.position, index)
                places.append({"index": index})
            self._seen_size = frontier.size
        return places

    def _has_a_rival(self) -> bool:
        """Whether what others have logged since the last commit looks like this file under another name."""
        arrived = self._sources.logged_since(self._seen_size, self._source)
        in_place = all(row.position in self._rows and self._rows[row.position].exact == row.exact for row in arrived)
        return bool(arrived) and (in_place or 2 * sum(row.exact in self._once for row in arrived) > len(arrived))

    def _row(self, item: Item, with_early: bool = False) -> FileRow | None:
        if isinstance(item.conversation, InputError):
            return None
        digests = _digests(self._sources, self._packs, item)
        if not with_early:
            return FileRow(*digests)
        early = self._sources.early_line(self._paths[0], item.row.line, item.row.record, self._packs[0].digest)
        return FileRow(*digests, False, self._sources.early_words(item.conversation.turns), *early)

    def _settle(self, repeats: Repeats | None) -> None:
        states = self._sources.at(*self._paths)
        found = Recognition(self._sources, self._rows, states)
        if found.doubtful and repeats is None:
            raise InputError(self._doubt(found))
        self._known = found.known | (found.doubtful if repeats == "old" else {})
        self._source = states[0] if found.grown else self._sources.add(*self._paths)
        for position, row in self._known.items():
            if position not in found.in_place:
                self._remember(position, row.place)
        if states and not found.grown:
            self._sources.supersede(states[0], self._source)

    def _remember(self, position: int, place: int) -> None:
        self._sources.add_row(self._source, position, place, *self._rows[position][:3])

    def _doubt(self, found: Recognition) -> str:
        first, count = min(found.doubtful), len(found.doubtful)
        told = (
            f"nothing of {self._path} was logged, since {count:,} of its rows may be in the log already, such as line"
            f" {self._lines[first]} as entry {found.doubtful[first].place:,}. If they are those same rows, add"
            " `repeats` old. If they only say the same, or are to be read with another pack, add `repeats` new"
        )
        if any(row.words is None for row in self._sources.rows(EARLY)):
            told += ". Release 0.1.0 kept nothing of the rows that it erased, so first take any such out of the file"
        return told
