"""A log's proofs, as checks that raise."""

from collections.abc import Iterable

from ..support.errors import Rejected
from ..wire import cbor
from ..wire.statements import Opening, TreeHead
from . import merkle


def check_included(head: TreeHead, opening: Opening) -> None:
    if not merkle.includes(head.size, head.root, opening.index, merkle.leaf_hash(opening.digest), opening.proof):
        raise Rejected("bad-inclusion", f"entry {opening.index} is not under the checkpoint")


def check_extends(earlier: TreeHead, head: TreeHead, proof: Iterable[bytes]) -> None:
    empty = (earlier.size, earlier.root) == (0, merkle.EMPTY_ROOT)
    continued = empty or merkle.extends(earlier.size, earlier.root, head.size, head.root, list(proof))
    if earlier.origin != head.origin or not continued:
        told = f"{head.origin} at {head.size:,} entries does not continue {earlier.origin} at {earlier.size:,}"
        if earlier.origin == head.origin and earlier.size > head.size:
            told += ". The log was cut, unless this is an old copy; ask for a new one"
        raise Rejected("history-rewritten", told)


def entry_of(opening: Opening) -> bytes:
    if opening.entry is None:
        raise Rejected("entry-withheld", "it was erased or is withheld")
    if cbor.sha256(opening.entry) != opening.digest:
        raise Rejected("entry-mismatch", "it is not the entry that the log recorded")
    return opening.entry
