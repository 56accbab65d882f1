"""Telling which rows of a file are rows that some source has had.

Equal rows prove little, since traffic repeats itself. The evidence is in anchors, the rows that occur just once on each
side, and in runs of equal rows. Only strong evidence makes a row old. Weaker evidence is left to the user.
"""

import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import TypeVar

K = TypeVar("K", bound=Hashable)

# What stands at each position of a source or a file. In a source, None stands for any row.
Keys = Mapping[int, bytes | None]
# From positions in the file to positions in the source.
Pairs = dict[int, int]

_RUN_ANCHORS = 3
# Where every row recurs, a stretch of this many serves as an anchor.
_STRETCH = 16
# So many anchors fall in the same order by chance once in 5,000 times.
_ORDERED_ANCHORS = 7


def only_once(keys: Iterable[tuple[int, K]]) -> dict[K, int]:
    found: dict[K, int] = {}
    for position, key in keys:
        found[key] = -1 if key in found else position
    return {key: position for key, position in found.items() if position >= 0 and key is not None}


def _anchors(old: Iterable[tuple[int, K]], new: Iterable[tuple[int, K]]) -> Pairs:
    there = only_once(old)
    return {position: there[key] for key, position in only_once(new).items() if key in there}


def _stretches(keys: Keys) -> Iterator[tuple[int, int]]:
    window, last = deque[bytes | None](maxlen=_STRETCH), -1
    for position, key in keys.items():
        if position != last + 1:
            window.clear()
        window.append(key)
        if len(window) == _STRETCH:
            yield position, hash(tuple(window))
        last = position


def by_content(old: Keys, new: Keys) -> Pairs:
    """The first row with some key to the first such row of the source, and so on."""
    waiting = defaultdict[bytes | None, deque[int]](deque)
    for position, key in old.items():
        waiting[key].append(position)
    return {position: waiting[key].popleft() for position, key in new.items() if waiting.get(key)}


class Comparison:
    """`old` has those of a source's `size` rows that may match, and `new` those of the file's `length`."""

    def __init__(self, old: Keys, size: int, new: Keys, length: int) -> None:
        self._old, self._size, self._new, self._length = old, size, new, length
        self._anchors = _anchors(old.items(), new.items())
        self._rising = sum(first < second for first, second in itertools.pairwise(self._anchors.values()))

    def certain(self, same_name: bool = False, moved: bool = False) -> Pairs:
        """`moved` says that the source's file is not known to be where it was."""
        old, new, anchors = self._old, self._new, self._anchors
        whole = len(old) == self._size == self._length == len(new) and Counter(old.values()) == Counter(new.values())
        if whole and (same_name or len(anchors) >= _RUN_ANCHORS):
            return by_content(old, new)
        if moved and self.is_start() and (len(set(old.values()) - {None}) >= 2 or self._size == self._length):
            return {at: at for at in old}
        if same_name and (within := self._one_within_the_other()):
            return within
        stretches = _anchors(_stretches(old), _stretches(new))
        runs = list(self._runs({**stretches, **anchors}))
        in_order = self._rising == len(anchors) - 1 and (same_name or len(anchors) >= _RUN_ANCHORS)
        edited = self._is_edited(same_name, in_order, sum(len(run) for run, _ in runs))
        pairs, taken = dict(anchors) if edited else {}, set(anchors.values() if edited else ())
        for run, shift in runs:
            if (edited and any(at in anchors for at in run)) or self._convinces(run, shift, stretches):
                for at in run:
                    if at not in pairs and at + shift not in taken:
                        pairs[at] = at + shift
                        taken.add(at + shift)
        return pairs | self._between(pairs) if edited and in_order else pairs

    def _is_edited(self, same_name: bool, in_order: bool, rows_in_runs: int) -> bool:
        """An edit keeps most rows, and in their order. Under the same name, sorting keeps them all."""
        count = len(self._anchors)
        if count < 2:
            return False
        if not same_name:
            return in_order and 2 * count > max(self._size, self._length)
        if in_order:
            return 2 * count > self._size or 4 * rows_in_runs >= 3 * self._size
        return 2 * count > self._size and len(by_content(self._old, self._new)) == self._size

    def _between(self, pairs: Pairs) -> Pairs:
        """The equal rows that stand between the same two paired ones, or before the first."""
        found, taken = dict[int, int](), set(pairs.values())
        for (start, old_start), (end, old_end) in itertools.pairwise([(-1, -1), *sorted(pairs.items())]):
            if end - start > 1:
                old = {at: self._old[at] for at in range(old_start + 1, old_end) if at in self._old and at not in taken}
                more = by_content(old, {at: self._new[at] for at in range(start + 1, end) if at in self._new})
                found |= more
                taken.update(more.values())
        return found

    def is_suspect(self, ordered_anchors: int = _ORDERED_ANCHORS) -> bool:
        count = len(self._anchors)
        most = count >= 2 and 2 * count > min(self._size, self._length)
        overlaps = (self._anchors.get(0), self._anchors.get(1)) == (self._size - 2, self._size - 1)
        overlaps |= count == self._length
        return most or overlaps or (count >= ordered_anchors and self._rising >= 0.9 * (count - 1)) or self.is_start()

    def is_start(self) -> bool:
        """Whether the file begins with all of the source."""
        return len(self._old) == self._size and any(self._old.values()) and all(self._equal(at, 0) for at in self._old)

    def _one_within_the_other(self) -> Pairs:
        """All of the rows, if a few were only put in or only taken out."""
        fewer, more = sorted((self._size, self._length))
        if 4 * fewer < 3 * more or fewer < _RUN_ANCHORS:
            return {}
        grew = self._size < self._length
        short, long = (self._old, iter(self._new.items())) if grew else (self._new, iter(self._old.items()))
        found = [(at, next((there for there, other in long if other == key), -1)) for at, key in short.items()]
        if len(found) < fewer or found[-1][1] < 0:
            return {}
        return {there: at for at, there in found} if grew else dict(found)

    def _runs(self, seeds: Pairs) -> Iterator[tuple[range, int]]:
        """The longest stretch of equal rows around each seed and from the start, and how far it has moved."""
        reached: dict[int, int] = {}
        for start, there in [(0, 0), *sorted(seeds.items())]:
            if start < reached.get(shift := there - start, 0) or not self._equal(start, shift):
                continue
            end = start
            while self._equal(start - 1, shift):
                start -= 1
            while self._equal(end, shift):
                end += 1
            reached[shift] = end
            yield range(start, end), shift

    def _equal(self, at: int, shift: int) -> bool:
        return at in self._new and self._old.get(at + shift, b"") in (self._new[at], None)

    def _convinces(self, run: range, shift: int, stretches: Pairs) -> bool:
        if sum(at in self._anchors for at in run) >= _RUN_ANCHORS or any(stretches.get(at) == at + shift for at in run):
            return True
        # All of one side; or, as when exports overlap, from the file's start to the source's end.
        reaches_the_ends = len(run) in (self._size, self._length) or (run.start == 0 and run.stop + shift == self._size)
        least = 2 if len(run) == self._size == self._length else _RUN_ANCHORS
        return reaches_the_ends and len({self._old[at + shift] for at in run} - {None}) >= least
