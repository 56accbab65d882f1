"""The RFC 9162 tree over a log's entries. Only complete subtrees are stored, so no node ever changes."""

from gotp_verifier import InputError
from gotp_verifier.audit import merkle

from ..support.database import Database

_BAND = 5
SCHEMA = "CREATE TABLE nodes (place INTEGER PRIMARY KEY, hash BLOB NOT NULL)"


def _place(start: int, width: int) -> int:
    """Levels are grouped in bands, each stored in the order of a walk, so that a proof reads few pages."""
    below = (width.bit_length() - 1) // _BAND * _BAND
    return (below << 52) + ((2 * start + width) >> below)


def _places(start: int, end: int) -> list[int]:
    """The complete subtrees that make up a range, largest first."""
    places = []
    while start < end:
        width = 1 << ((end - start).bit_length() - 1)
        places.append(_place(start, width))
        start += width
    return places


def _descend(edge: int, size: int, to_leaf: bool) -> tuple[list[tuple[int, int]], int]:
    """The siblings' ranges, lowest first, on the way to a subtree that ends at `edge`; and where that one starts."""
    start, end, siblings = 0, size, []
    while end - start > 1 if to_leaf else end > edge:
        middle = start + (1 << ((end - start - 1).bit_length() - 1))
        siblings.append((middle, end) if edge <= middle else (start, middle))
        start, end = (start, middle) if edge <= middle else (middle, end)
    return siblings[::-1], start


class Tree:
    def __init__(self, database: Database) -> None:
        self._database = database

    def _frontiers(self, ranges: list[tuple[int, int]]) -> list[merkle.Frontier]:
        """In one query, since taking the file's lock costs more than reading a node."""
        groups = [_places(*span) for span in ranges]
        wanted = [place for group in groups for place in group]
        query = f"SELECT place, hash FROM nodes WHERE place IN ({','.join('?' * len(wanted))})"
        if len(nodes := dict(self._database.rows(query, *wanted))) < len(wanted):
            raise InputError(f"{self._database.path} is damaged: part of its tree is missing; restore it from a copy")
        return [
            merkle.Frontier(end - start, [nodes[place] for place in group])
            for (start, end), group in zip(ranges, groups)
        ]

    def frontier(self, size: int) -> merkle.Frontier:
        return self._frontiers([(0, size)])[0]

    def root(self, size: int) -> bytes:
        return self.frontier(size).root()

    def append(self, frontier: merkle.Frontier, digest: bytes) -> None:
        for level, node in enumerate(frontier.append(merkle.leaf_hash(digest))):
            self._database.rows("INSERT INTO nodes VALUES (?, ?)", _place(frontier.size - 2**level, 2**level), node)

    def inclusion(self, index: int, size: int) -> tuple[bytes, ...]:
        return tuple(subtree.root() for subtree in self._frontiers(_descend(index + 1, size, to_leaf=True)[0]))

    def consistency(self, older: int, size: int) -> tuple[bytes, ...]:
        siblings, start = _descend(older, size, to_leaf=False)
        return tuple(subtree.root() for subtree in self._frontiers([(start, older), *siblings] if start else siblings))
