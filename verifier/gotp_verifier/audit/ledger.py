"""Recomputing a log's summaries, baselines and alarms from its entries, in one pass and flat memory."""

import math
from collections import Counter
from collections.abc import Iterable

from ..support import limits
from ..support.errors import Rejected
from ..wire.statements import Alarm, Baseline, Side, Summary, TermBaseline
from .drift import BaselineBuilder, DriftTest
from .tally import Observation, tally

# A pack, a side, and the index that a baseline starts at.
_Source = tuple[bytes, Side, int]


def is_summary_place(index: int) -> bool:
    return index > 0 and index % limits.SUMMARY_BLOCK == 0


def latest_summary_place(size: int) -> int:
    """Zero if a log of this size has no summary yet."""
    return max(0, size - 1) // limits.SUMMARY_BLOCK * limits.SUMMARY_BLOCK


class Ledger:
    """Told of the log's baselines beforehand, since each is frozen from entries that come before it.

    A statement that rests on an entry which could not be opened is neither confirmed nor held against the log.
    """

    def __init__(self, baselines: Iterable[Baseline]) -> None:
        self._block: list[Observation] = []
        self._block_number, self._last_gap = 0, -1
        self._awaited = sorted(baselines, key=lambda baseline: -baseline.end)
        # Baselines that start together share a builder, so that memory does not grow with their number.
        self._open = Counter((baseline.pack, baseline.side, baseline.start) for baseline in self._awaited)
        self._builders: dict[_Source, BaselineBuilder] = {}
        self._frozen: dict[int, tuple[TermBaseline, ...]] = {}
        # For a baseline's index, the first gap that bears on it or on its test.
        self._gaps: dict[int, int] = {}
        # The latest baseline for each pack and side, and its test. Earlier ones keep what they found.
        self._current: dict[tuple[bytes, str], DriftTest] = {}
        self.tests: dict[int, tuple[Baseline, DriftTest]] = {}

    def see(self, index: int, observation: Observation) -> None:
        if index // limits.SUMMARY_BLOCK != self._block_number:
            self._block, self._block_number = [], index // limits.SUMMARY_BLOCK
        self._block.append(observation)
        self._freeze_before(index)
        for source in self._open:
            if source[:2] == observation[:2] and source[2] <= index:
                if source not in self._builders:
                    self._builders[source] = BaselineBuilder(len(observation.values))
                self._builders[source].add(observation.values)
        if test := self._current.get(observation[:2]):
            test.add(index, observation.values)

    def miss(self, index: int) -> None:
        """The attestation at this index could not be opened."""
        self._freeze_before(index)
        self._last_gap = index
        for baseline_index in self.tests:
            self._gaps.setdefault(baseline_index, index)

    def check(self, statement: Summary | Baseline | Alarm) -> bool:
        """Whether it was recomputed. One that was, and differs, raises."""
        index = statement.log.index
        if isinstance(statement, Summary):
            if self._last_gap >= index - limits.SUMMARY_BLOCK:
                return False
            block = self._block if self._block_number == index // limits.SUMMARY_BLOCK - 1 else []
            if statement.tallies != tally(block):
                raise Rejected("summary-mismatch", f"the summary at {index} is not that of the entries before it")
        elif isinstance(statement, Baseline):
            self._freeze_before(index)
            self._current.pop((statement.pack, statement.side), None)
            if index in self._gaps:
                return False
            if statement.terms != self._frozen.pop(index, None):
                raise Rejected("baseline-mismatch", f"the baseline at {index} is not that of the entries it names")
            test = self._current[statement.pack, statement.side] = DriftTest(statement.terms, statement.one_in)
            self.tests[index] = statement, test
        elif self._gaps.get(statement.baseline, math.inf) <= statement.shift.at:
            return False
        elif statement.baseline not in self.tests or statement.shift not in self.tests[statement.baseline][1].shifts:
            raise Rejected("alarm-mismatch", f"the alarm at {index} does not follow from the entries before it")
        return True

    def _freeze_before(self, index: int) -> None:
        while self._awaited and self._awaited[-1].end <= index:
            baseline = self._awaited.pop()
            source = (baseline.pack, baseline.side, baseline.start)
            if self._last_gap >= baseline.start:
                self._gaps[baseline.log.index] = self._last_gap
            elif source in self._builders:
                self._frozen[baseline.log.index] = self._builders[source].freeze()
            self._open -= Counter([source])
            if source not in self._open:
                self._builders.pop(source, None)
