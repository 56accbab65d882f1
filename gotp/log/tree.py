"""The RFC 9162 tree over a log's entries. Only complete subtrees are stored, so no node ever changes."""

from gotp_verifier import InputError
from gotp_verifier.audit import merkle

from ..database import Database

# A node's key is its place in an in-order walk, which keeps each new node near the end of the table.
SCHEMA = "CREATE TABLE nodes (place INTEGER PRIMARY KEY, hash BLOB NOT NULL)"


def _place(start: int, width: int) -> int:
    return 2 * start + width - 1


class Tree:
    def __init__(self, database: Database) -> None:
        self._database = database

    def frontier(self, start: int, end: int) -> merkle.Frontier:
        roots, at = [], start
        while at < end:
            width = 1 << ((end - at).bit_length() - 1)
            roots.append(self._database.value("SELECT hash FROM nodes WHERE place = ?", _place(at, width)))
            at += width
        if None in roots:
            raise InputError(f"{self._database.path} is damaged: part of its tree is missing; restore it from a copy")
        return merkle.Frontier(end - start, roots)

    def root(self, start: int, end: int) -> bytes:
        return self.frontier(start, end).root()

    def append(self, frontier: merkle.Frontier, digest: bytes) -> None:
        for level, node in enumerate(frontier.append(merkle.leaf_hash(digest))):
            self._database.rows("INSERT INTO nodes VALUES (?, ?)", _place(frontier.size - 2**level, 2**level), node)

    def inclusion(self, index: int, size: int) -> tuple[bytes, ...]:
        return self._descend(index + 1, size, to_leaf=True)[0]

    def consistency(self, older: int, size: int) -> tuple[bytes, ...]:
        path, start = self._descend(older, size, to_leaf=False)
        return (self.root(start, older), *path) if start else path

    def _descend(self, edge: int, size: int, to_leaf: bool) -> tuple[tuple[bytes, ...], int]:
        """The siblings, lowest first, on the way to a subtree that ends at `edge`; and where that subtree starts."""
        start, end, path = 0, size, []
        while end - start > 1 if to_leaf else end > edge:
            middle = start + (1 << ((end - start - 1).bit_length() - 1))
            path.append(self.root(middle, end) if edge <= middle else self.root(start, middle))
            start, end = (start, middle) if edge <= middle else (middle, end)
        return tuple(reversed(path)), start
