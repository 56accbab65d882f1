"""Hands the decisions of `trust` the packs and the models that they need."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ..reading.pack import Pack
from ..reading.pooling import batches
from ..support.errors import VerificationError
from ..trust.claims import Claim, Disclosed, Reproduced, open_disclosure, open_reading
from ..trust.keyring import Signed
from ..trust.replay import replay
from ..wire.attestation import Attestation
from .library import Library

# Each batch costs one pass over the weights, and holds this many rows of one layer at a time.
_REPLAY_TOKENS = 8192
# What an input costs in memory beside its rows, counted in tokens.
_OVERHEAD_TOKENS = 32


def replay_all(library: Library, claims: Sequence[Claim]) -> list[VerificationError | None]:
    """One pass for each reader. A claim that holds gets None."""
    alike = defaultdict[object, list[int]](list)
    for index, (attestation, _) in enumerate(claims):
        alike[attestation.version, attestation.packs, attestation.template].append(index)
    faults: dict[int, VerificationError | None] = {}
    for indices in alike.values():
        try:
            reader = library.reader(claims[indices[0]][0])
        except VerificationError as error:
            faults |= dict.fromkeys(indices, error.with_traceback(None))
        else:
            faults |= zip(indices, replay(reader, [claims[index] for index in indices]))
    return [faults[index] for index in range(len(claims))]


class LocalReplayer:
    def __init__(self, library: Library) -> None:
        self.library = library

    def pack(self, digest: bytes) -> Pack:
        return self.library.pack(digest)

    def disclose(self, signed: Signed[Attestation], disclosed: bytes | None, reply: str | None = None) -> Disclosed:
        disclosure = open_disclosure(signed.payload, disclosed, reply)
        return Disclosed(signed, disclosure, open_reading(signed.payload, self.pack, self.library.arithmetics))

    def reproduce(self, items: Iterable[Disclosed | VerificationError]) -> Iterator[Reproduced | VerificationError]:
        for batch in batches(items, _size, _REPLAY_TOKENS):
            faults = iter(replay_all(self.library, [item.claim for item in batch if isinstance(item, Disclosed)]))
            for item in batch:
                yield self.conclude(item, next(faults)) if isinstance(item, Disclosed) else item

    def conclude(self, item: Disclosed, fault: VerificationError | None) -> Reproduced | VerificationError:
        return fault or Reproduced(item.signed, item.disclosure, item.reading, self.library.kernels_name)

    def close(self, finished: bool) -> None:
        """Release what a long run holds. `finished` says that it was not interrupted."""


def _size(item: Disclosed | VerificationError) -> int:
    return _OVERHEAD_TOKENS + (len(item.disclosure.tokens) if isinstance(item, Disclosed) else 0)
