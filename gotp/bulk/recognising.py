"""Which of a file's rows a log has already, and which it may have."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from ..log.sources import EARLY, KnownRow, Sources
from .matching import Comparison, Keys, Pairs, by_content

# Release 0.1.0 kept no ids, and mixed the rows of all files, so less is evidence there.
_EARLY_ANCHORS = 3
# Fewer rows that say the same under other ids are everyday repeats.
_RENUMBERED_ROWS = 7


class FileRow(NamedTuple):
    """The three digests are as in `KnownRow`. The rest is filled in only for a log that release 0.1.0 wrote to.

    That knew a row by its file's path and its line: `early_place` is the entry that it made of this row there, and
    `line_erased` says that it erased whatever stood on this line.
    """

    words: bytes
    exact: bytes
    named: bytes | None
    has_id: bool = False
    early_words: bytes | None = None
    early_place: int | None = None
    line_erased: bool = False


class Recognition:
    """`known` has the old row at each position, and `doubtful` the rows that may be old.

    `states` are those of the file of this name. It has `grown` if each row of the latest is still in its place,
    and `in_place` then has their positions.
    """

    def __init__(self, sources: Sources, file: Mapping[int, FileRow], states: list[int]) -> None:
        self._sources, self._file, self._states = sources, file, states
        self.known: dict[int, KnownRow] = {}
        self.doubtful: dict[int, KnownRow] = {}
        self._left = dict(file)
        # From each entry that is accounted for to its position in the file.
        self._places: dict[int, int] = {}
        self._positions = defaultdict[bytes | None, list[int]](list)
        for at, row in file.items():
            self._positions[row.words].append(at)
        latest = sources.rows(states[0]) if states else []
        self.grown = bool(states) and all(
            row.position in file and file[row.position].exact == row.exact for row in latest
        )
        if self.grown:
            self._take(latest, {row.position: row.position for row in latest}, self.known)
        self.in_place = set(self.known)
        shared = sources.sharing(row.words for row in self._left.values())
        early = sources.rows(EARLY) if self._left else []
        for source, rows in shared.items():
            self._take(rows, self._certain(source, rows), self.known)
        self._find_early(early)

        # Doubt is weighed with the erased rows still in, since they are evidence too.
        related = {source for source, rows in shared.items() if any(row.place in self._places for row in rows)}
        for source, rows in shared.items():
            self._take(rows, self._doubtful(source, rows, source in related), self.doubtful)
        self._doubt_joined(shared)
        self._doubt_early(early)
        self._go_by_ids()
        self._keep_erased_out([*shared.values()], early)

    def _take(self, rows: Iterable[KnownRow], pairs: Pairs, into: dict[int, KnownRow]) -> None:
        by_position = {row.position: row for row in rows} if pairs else {}
        for at, there in pairs.items():
            into[at] = by_position[there]
            self._places[into[at].place] = at
            del self._left[at]

    def _sides(self, rows: Iterable[KnownRow], key: Literal["words", "exact"]) -> tuple[Keys, Keys]:
        """What is not yet accounted for in a source, and the same of the file's rows that have its words."""
        old = [row for row in rows if row.place not in self._places]
        positions = sorted(
            at for words in {row.words for row in old} for at in self._positions[words] if at in self._left
        )
        return {row.position: getattr(row, key) for row in old}, {at: getattr(self._file[at], key) for at in positions}

    def _early_sides(self, rows: Iterable[KnownRow]) -> tuple[Keys, Keys]:
        old = {row.position: row.words for row in rows if row.place not in self._places}
        return old, {at: row.early_words for at, row in self._left.items() if old}

    def _compare(self, source: int, sides: tuple[Keys, Keys]) -> Comparison:
        return Comparison(sides[0], self._sources.size(source), sides[1], len(self._file))

    def _certain(self, source: int, rows: list[KnownRow]) -> Pairs:
        same_name, moved = (
            not self.grown and [source] == self._states[:1],
            not os.path.lexists(self._sources.path(source)),
        )
        return self._compare(source, self._sides(rows, "exact")).certain(same_name, moved)

    def _doubtful(self, source: int, rows: list[KnownRow], related: bool) -> Pairs:
        exact, words = self._sides(rows, "exact"), self._sides(rows, "words")
        equal = by_content(*exact)
        taken = set(equal.values())
        rest = (
            {there: key for there, key in words[0].items() if there not in taken},
            {at: key for at, key in words[1].items() if at not in equal},
        )
        changed = not self.grown and (related or (source in self._states and not self._sources.was_rotated(source)))
        edited = not self.grown and related and source in self._states
        suspect = edited or self._compare(source, exact).is_suspect()
        # Where some rows agree in their own ids, the rows with other ids need evidence of their own.
        agreeing = (*equal, *(self._places[row.place] for row in rows if row.place in self._places))
        same_ids = any(self._file[at].has_id for at in agreeing)
        alike = self._compare(source, rest if same_ids else words)
        renumbered = by_content(*rest)
        enough = not same_ids or len(renumbered) >= _RENUMBERED_ROWS
        if (suspect and not same_ids) or (enough and alike.is_suspect()) or alike.certain():
            return equal | renumbered
        return {at: there for at, there in equal.items() if suspect or changed or self._file[at].has_id}

    def _doubt_joined(self, shared: dict[int, list[KnownRow]]) -> None:
        """A file of one row is no evidence alone, but several of them may have been joined into this one."""
        singles = [
            rows
            for source, rows in shared.items()
            if self._sources.size(source) == 1 and not self._sources.is_elsewhere(source, rows[0].place)
        ]
        if len({rows[0].words for rows in singles}) > 1:
            for rows in singles:
                self._take(rows, by_content(*self._sides(rows, "exact")), self.doubtful)

    def _go_by_ids(self) -> None:
        """A row that was touched keeps its id and its first message, whatever else has changed."""
        for at, row in [(at, row) for at, row in self._left.items() if row.named]:
            for old in self._sources.named(row.named):
                if old.erased or (old.words == row.words and old.place not in self._places):
                    self._take([old], {at: old.position}, self.known if old.erased else self.doubtful)
                    break

    def _find_early(self, early: list[KnownRow]) -> None:
        positions = {row.place: row.position for row in early if row.place not in self._places}
        hashed = {at: positions[row.early_place] for at, row in self._left.items() if row.early_place in positions}
        pairs = hashed | self._compare(EARLY, self._early_sides(early)).certain(moved=True)
        pairs = {at: there for there, at in {there: at for at, there in (pairs | hashed).items()}.items()}
        # Nothing of an erased row was kept, so it is known only by its line and the rows on both sides of it.
        blank = {row.position for row in early if row.words is None}
        sure = [at for at, there in pairs.items() if there not in blank]
        between = {
            at for at in range(min(sure, default=0), max(sure, default=0)) if at in pairs and self._file[at].line_erased
        }
        self._take(early, {at: there for at, there in pairs.items() if there not in blank or at in between}, self.known)
        edges = {at: there for at, there in pairs.items() if at in self._left}
        self._take(early, edges, self.doubtful)

    def _doubt_early(self, early: list[KnownRow]) -> None:
        sides = self._early_sides(early)
        related = not self.grown and any(row.place in self._places for row in early)
        equal = by_content(*sides)
        all_of_one = len(equal) in (len(self._file), sum(row.words is not None for row in early))
        if related or all_of_one or self._compare(EARLY, sides).is_suspect(_EARLY_ANCHORS):
            self._take(early, equal, self.doubtful)
        on_its_line = [at for at, row in self._left.items() if row.line_erased and not self._states]
        blank = [row.position for row in early if row.words is None and row.place not in self._places]
        self._take(early, dict(zip(on_its_line, blank)), self.doubtful)

    def _keep_erased_out(self, shared: list[list[KnownRow]], early: list[KnownRow]) -> None:
        """A row with an erased one's words may be that row, whatever its file. That needs no asking."""
        erased = {row.words: row for rows in (*shared, early) for row in rows if row.erased and row.words}
        for at in [*self._left, *self.doubtful] if erased else ():
            if found := erased.get(self._file[at].words) or erased.get(self._file[at].early_words or b""):
                self.known[at] = found
                self.doubtful.pop(at, None)
