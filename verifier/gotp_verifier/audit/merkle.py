"""The Merkle tree of RFC 9162 §2.1."""

import hashlib
from collections.abc import Sequence

EMPTY_ROOT = hashlib.sha256().digest()


def leaf_hash(data: bytes) -> bytes:
    return hashlib.sha256(b"\x00" + data).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return hashlib.sha256(b"\x01" + left + right).digest()


class Frontier:
    """The roots of a growing tree's complete subtrees, largest first."""

    def __init__(self, size: int = 0, roots: Sequence[bytes] = ()) -> None:
        self.size, self._roots = size, list(roots)

    def append(self, leaf: bytes) -> list[bytes]:
        """Returns the nodes that this leaf completes, from the leaf upwards."""
        completed = [leaf]
        while self.size >> (len(completed) - 1) & 1:
            completed.append(node_hash(self._roots.pop(), completed[-1]))
        self._roots.append(completed[-1])
        self.size += 1
        return completed

    def root(self) -> bytes:
        *larger, root = self._roots or [EMPTY_ROOT]
        for left in reversed(larger):
            root = node_hash(left, root)
        return root


def _climb(node: int, last: int, start: bytes, proof: Sequence[bytes]) -> tuple[bytes, bytes] | None:
    """The roots that a path leads to: with only its left siblings, and with all. None if its length is wrong."""
    older = newer = start
    for sibling in proof:
        if last == 0:
            return None
        if node & 1 or node == last:
            older, newer = node_hash(sibling, older), node_hash(sibling, newer)
            while not node & 1:
                node, last = node >> 1, last >> 1
        else:
            newer = node_hash(newer, sibling)
        node, last = node >> 1, last >> 1
    return None if last else (older, newer)


def includes(size: int, root: bytes, index: int, leaf: bytes, proof: Sequence[bytes]) -> bool:
    roots = _climb(index, size - 1, leaf, proof) if 0 <= index < size and len(leaf) == 32 else None
    return roots is not None and roots[1] == root


def extends(old_size: int, old_root: bytes, size: int, root: bytes, proof: Sequence[bytes]) -> bool:
    """An empty tree proves nothing, so it is never accepted as the older one."""
    if not 0 < old_size < size:
        return 0 < old_size == size and not proof and old_root == root
    path = [old_root, *proof] if old_size.bit_count() == 1 else proof
    node, last = old_size - 1, size - 1
    while node & 1:
        node, last = node >> 1, last >> 1
    return bool(proof) and _climb(node, last, path[0], path[1:]) == (old_root, root)
