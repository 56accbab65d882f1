"""A bundle: a log's checkpoint and opened entries, as frames that can be read one at a time."""

from collections.abc import Iterator
from typing import BinaryIO, Protocol, TypeVar, runtime_checkable

from ..support import limits
from ..support.errors import Rejected
from ..wire import cbor
from ..wire.statements import BundleHeader, Opening, TreeHead

T = TypeVar("T")

MAGIC = b"GOTPBNDL"


@runtime_checkable
class Evidence(Protocol):
    header: BundleHeader

    def openings(self) -> Iterator[Opening]:
        """All entries in order; or, for a sample, the drawn ones in the order drawn, then the statements."""


def frame(record: BundleHeader | Opening) -> bytes:
    body = cbor.encode(record)
    return len(body).to_bytes(4, "little") + body


class Bundle:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        header = self._read(BundleHeader) if file.read(len(MAGIC)) == MAGIC else None
        if header is None:
            raise Rejected("malformed", "this is not a GoTP bundle")
        self.header, self._start = header, file.tell()

    def _read(self, kind: type[T]) -> T | None:
        if not (prefix := self._file.read(4)):
            return None
        size = int.from_bytes(prefix, "little")
        body = self._file.read(min(size, limits.MAX_FRAME_BYTES + 1))
        record = cbor.decode(body, kind, "bundle", limits.MAX_FRAME_BYTES)
        if len(body) != size:
            raise Rejected("malformed", "the bundle is cut short")
        return record

    def openings(self) -> Iterator[Opening]:
        self._file.seek(self._start)
        return iter(lambda: self._read(Opening), None)


def draws(head: TreeHead, seed: str) -> Iterator[int]:
    """Every index once, in an order that nobody knows before both the checkpoint and the seed are fixed."""
    moved: dict[int, int] = {}
    for turn in range(head.size):
        pick = turn + int.from_bytes(cbor.digest("gotp/draw/1", seed, head.root, turn)) % (head.size - turn)
        index, moved[pick] = moved.get(pick, pick), moved.get(turn, turn)
        yield index
