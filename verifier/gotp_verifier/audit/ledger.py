"""Recomputing a log's summaries, baselines and alarms from its entries, in one pass and flat memory."""

from collections import Counter
from collections.abc import Iterable

from ..support import limits
from ..support.errors import Rejected
from ..wire.statements import Alarm, Baseline, Side, Summary, TermBaseline
from .drift import BaselineBuilder, DriftTest
from .tally import Observation, tally


def is_summary_place(index: int) -> bool:
    return index > 0 and index % limits.SUMMARY_BLOCK == 0


def latest_summary_place(size: int) -> int:
    """Zero if a log of this size has no summary yet."""
    return max(0, size - 1) // limits.SUMMARY_BLOCK * limits.SUMMARY_BLOCK


class Ledger:
    """Told of the log's baselines beforehand, since each is frozen from entries that come before it."""

    def __init__(self, baselines: Iterable[Baseline]) -> None:
        self._block: list[Observation] = []
        self._awaited = sorted(baselines, key=lambda baseline: -baseline.end)
        # Baselines that start together share a builder, so that memory does not grow with their number.
        self._open = Counter((baseline.pack, baseline.side, baseline.start) for baseline in self._awaited)
        self._builders: dict[tuple[bytes, Side, int], BaselineBuilder] = {}
        self._frozen: dict[int, tuple[TermBaseline, ...]] = {}
        # The latest baseline for each pack and side, and its test. Earlier ones keep what they found.
        self._current: dict[tuple[bytes, str], DriftTest] = {}
        self.tests: dict[int, tuple[Baseline, DriftTest]] = {}

    def see(self, index: int, observation: Observation) -> None:
        self._block.append(observation)
        self._freeze_before(index)
        for source in self._open:
            if source[:2] == observation[:2] and source[2] <= index:
                if source not in self._builders:
                    self._builders[source] = BaselineBuilder(len(observation.values))
                self._builders[source].add(observation.values)
        if test := self._current.get(observation[:2]):
            test.add(index, observation.values)

    def _freeze_before(self, index: int) -> None:
        while self._awaited and self._awaited[-1].end <= index:
            baseline = self._awaited.pop()
            if (source := (baseline.pack, baseline.side, baseline.start)) in self._builders:
                self._frozen[baseline.log.index] = self._builders[source].freeze()
            self._open -= Counter([source])
            if source not in self._open:
                self._builders.pop(source, None)

    def check(self, statement: Summary | Baseline | Alarm) -> None:
        index = statement.log.index
        if isinstance(statement, Summary):
            block, self._block = self._block, []
            if statement.tallies != tally(block):
                raise Rejected("summary-mismatch", f"the summary at {index} is not that of the entries before it")
        elif isinstance(statement, Baseline):
            self._freeze_before(index)
            if statement.terms != self._frozen.pop(index, None):
                raise Rejected("baseline-mismatch", f"the baseline at {index} is not that of the entries it names")
            test = self._current[statement.pack, statement.side] = DriftTest(statement.terms, statement.one_in)
            self.tests[index] = statement, test
        elif statement.baseline not in self.tests or statement.shift not in self.tests[statement.baseline][1].shifts:
            raise Rejected("alarm-mismatch", f"the alarm at {index} does not follow from the entries before it")
