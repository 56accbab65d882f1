"""Telling whether a file is one whose rows were logged before, and which of its rows are those.

Equal rows prove little, since traffic repeats itself. What counts is every old row in its old place, or most of the
rows that occur only once. Anything between that and nothing is left to the user.
"""

import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from ..log.sources import TAG_BYTES, KnownRow

# A file's rows as digests, with None for one that was refused.
Digests = Sequence[bytes | None]


class Match(NamedTuple):
    """`pairs` gives the known row at each position of the file. `shared` counts rows that each side has just once."""

    kind: Literal["grown", "edited", "unclear", "unrelated"]
    pairs: dict[int, KnownRow]
    shared: int = 0


def comparable(known: Sequence[KnownRow], file: Digests) -> tuple[list[KnownRow], list[bytes | None]]:
    """Both sides, with each row that may be an erased one cut to its tag."""
    tags = {row.digest for row in known if row.erased}

    def cut(digest: bytes) -> bytes:
        return digest[:TAG_BYTES] if digest[:TAG_BYTES] in tags else digest

    return [row._replace(digest=cut(row.digest)) for row in known], [digest and cut(digest) for digest in file]


def pair_up(old: Iterable[tuple[Any, KnownRow]], new: Iterable[tuple[Any, int]]) -> dict[int, KnownRow]:
    """The first row with some key to the first position with it, and so on."""
    waiting = defaultdict[Any, deque[KnownRow]](deque)
    for key, row in old:
        waiting[key].append(row)
    return {position: waiting[key].popleft() for key, position in new if waiting.get(key)}


def by_content(known: Sequence[KnownRow], file: Digests) -> dict[int, KnownRow]:
    """For a file that the user says is the same."""
    rows, keys = comparable(known, file)
    rows.sort(key=lambda row: row.position is None)
    return _originals(known, pair_up(((row.digest, row) for row in rows), zip(keys, itertools.count())))


def only_once(keys: Iterable[bytes | None]) -> set[bytes]:
    return {key for key, count in Counter(keys).items() if key and count == 1}


def match(known: Sequence[KnownRow], file: Digests) -> Match:
    rows, keys = comparable(known, file)
    present = {row.position: row for row in rows if row.position is not None}
    old = [row.digest for row in present.values()]
    anchors = only_once(old) & only_once(keys)
    kind: Literal["grown", "edited", "unclear", "unrelated"] = "edited"
    if all(at < len(keys) and keys[at] == row.digest for at, row in present.items()):
        kind, pairs = "grown", dict(present)
    elif Counter(old) == Counter(filter(None, keys)):
        pairs = pair_up(zip(old, present.values()), zip(keys, itertools.count()))
    else:
        pairs = pair_up(zip(_placed(old, anchors), present.values()), zip(_placed(keys, anchors), itertools.count()))
        if len(anchors) < 2 or 2 * len(anchors) <= len(only_once(old)) or 2 * len(pairs) <= len(old):
            kind = "unclear" if {row.digest for row in rows} & set(keys) else "unrelated"

    # A row that went and one like it that came may be one row or two. An erased one stays out either way.
    paired, erased = {row.id for row in pairs.values()}, {row.id for row in known if row.erased}
    gone, came = (
        [row for row in rows if row.id not in paired],
        [(key, at) for at, key in enumerate(keys) if at not in pairs],
    )
    returned = pair_up(((row.digest, row) for row in gone), came)
    if kind != "unrelated" and any(row.id not in erased for row in returned.values()):
        kind = "unclear"
    return Match(kind, _originals(known, pairs | returned), len(anchors))


def _placed(keys: Digests, anchors: set[bytes]) -> Iterator[tuple[bytes | None, bytes | None]]:
    """Each key with the last anchor up to it, so that a repeated row pairs only with one from the same stretch."""
    anchor = None
    for key in keys:
        anchor = key if key in anchors else anchor
        yield key, anchor


def _originals(known: Sequence[KnownRow], pairs: dict[int, KnownRow]) -> dict[int, KnownRow]:
    by_id = {row.id: row for row in known}
    return {position: by_id[row.id] for position, row in pairs.items()}
