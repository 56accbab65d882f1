"""What an audit saw over time, kept in bounded memory."""

import random

from gotp_verifier import Pack, Reproduced
from gotp_verifier.wire.attestation import UNIT
from gotp_verifier.wire.statements import Summary

_KEPT = 2000


class Timeline:
    """A uniform sample of the reproduced readings and of the summaries' means, for each pack and side."""

    def __init__(self) -> None:
        self.packs: dict[bytes, Pack] = {}
        self.readings: dict[tuple[bytes, str], list[tuple[int, list[float]]]] = {}
        self.means: dict[tuple[bytes, str], list[tuple[int, list[float]]]] = {}
        self._seen, self._random = dict[int, int](), random.Random(0)

    def observe(self, index: int, seen: Reproduced | Summary) -> None:
        if isinstance(seen, Reproduced):
            reading = seen.reading
            self.packs[reading.pack.digest] = reading.pack
            self._keep(
                self.readings.setdefault((reading.pack.digest, reading.voice), []), index, [*reading.values.values()]
            )
            return
        for tally in seen.tallies:
            means = [term.sum / tally.count / UNIT for term in tally.terms]
            self._keep(self.means.setdefault((tally.pack, tally.side), []), index, means)

    def _keep(self, kept: list[tuple[int, list[float]]], index: int, values: list[float]) -> None:
        count = self._seen[id(kept)] = self._seen.get(id(kept), 0) + 1
        if count <= _KEPT:
            kept.append((index, values))
        elif (at := self._random.randrange(count)) < _KEPT:
            kept[at] = (index, values)
