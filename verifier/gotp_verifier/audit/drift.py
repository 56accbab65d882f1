"""A sequential test for drift that stays valid however often it is looked at (spec/log.md).

Each reading is scored by its rank among the baseline and the stream so far, which has mean zero when
nothing has changed, however small the baseline. Bets on those scores make a martingale, and by Ville's
inequality an unchanged stream ever multiplies the stake by `one_in` with probability at most 1/`one_in`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..wire.attestation import UNIT
from ..wire.statements import Shift, TermBaseline

_BINS = 16
_BETS = np.array([0.75, -0.75, 0.25, -0.25])
# Half of the stake is bet from the first input. The rest enters later, every few inputs, ever more thinly.
_RESTART, _HORIZON = 16, 1024
# A shift is given no more finely than this, as it may be the mean of only a few inputs.
_SHIFT_STEP = 50
_OFFSET = 2**15


@dataclass(frozen=True)
class Moved:
    """A probe whose readings have left their baseline.

    Attributes:
        term: Its name.
        grade: Its grade, if that is known.
        shift: About how far it moved, in standard deviations.
        since: The entry or line where the move most likely began.
        at: The one where it was first seen.
    """

    term: str
    grade: str | None
    shift: float
    since: int
    at: int


def describe_shift(shift: Shift, term: str, grade: str | None) -> Moved:
    return Moved(term, grade, shift.size / UNIT, shift.since, shift.at)


class BaselineBuilder:
    """Takes any number of readings in constant memory."""

    def __init__(self, terms: int) -> None:
        self._counts = np.zeros((terms, 2 * _OFFSET), np.int64)
        self._terms = np.arange(terms)
        self.count = 0

    def add(self, values: Sequence[int]) -> None:
        self._counts[self._terms, np.add(values, _OFFSET)] += 1
        self.count += 1

    def freeze(self) -> tuple[TermBaseline, ...]:
        terms = []
        for counts in self._counts:
            running = np.cumsum(counts)
            ranks = [max(1, self.count * part // _BINS) for part in range(1, _BINS)]
            quantiles = np.searchsorted(running, ranks)
            # A value that many readings share gets a bin to itself, so that a move off it shows either way.
            edges = np.unique([*quantiles, *(quantiles[1:][np.diff(quantiles) == 0] + 1)])
            below = np.append(0, running)[edges]
            total = int(counts @ np.arange(-_OFFSET, _OFFSET))
            bins = np.diff([0, *below, self.count])
            terms.append(TermBaseline(total, tuple((edges - _OFFSET).tolist()), tuple(bins.tolist())))
        return tuple(terms)


class DriftTest:
    """Four bets on each term, that it rose or fell by much or by little; spec/log.md has each step.

    A bet's `wealth` grows only if the readings moved its way, and the term shifts when its wealths reach the `bar`.
    Its `streak` is its gain over the run of inputs since it was last behind, and that run dates the shift.
    """

    def __init__(self, baseline: Sequence[TermBaseline], one_in: int) -> None:
        self._baseline, size = baseline, len(baseline)
        self._edges = np.full((size, 2 * _BINS), 2 * _OFFSET)
        self._counts = np.zeros((size, 2 * _BINS + 1), np.int64)
        for row, term in enumerate(baseline):
            self._edges[row, : len(term.edges)], self._counts[row, : len(term.counts)] = term.edges, term.counts
        # The edges are themselves readings, counted in the bin above, so the lowest bin is one short.
        self._counts[:, 0] += 1
        self._bar, self._terms, self.seen = float(one_in * size * len(_BETS)), np.arange(size), 0
        self._wealth, self._streak = np.zeros((2, size, len(_BETS)))
        self._since, self._length, self._sum = np.zeros((3, size, len(_BETS)), np.int64)
        self._watching = np.ones(size, bool)
        self.shifts: list[Shift] = []

    def add(self, index: int, values: Sequence[int]) -> None:
        """`index` names the input in any shift. A term is reported once, and then no longer watched."""
        reading = np.array(values)[:, None]
        bins, running = (self._edges <= reading).sum(axis=1), self._counts.cumsum(axis=1)
        through, total = running[self._terms, bins], running[:, -1]
        score = (2 * through - self._counts[self._terms, bins] - total) / total * self._watching
        self._counts[self._terms, bins] += 1
        factor = 1.0 + score[:, None] * _BETS

        if self.seen % _RESTART == 0:
            later = self.seen + _HORIZON
            self._wealth += _RESTART * _HORIZON / (2 * later * (later - _RESTART)) if self.seen else 0.5
        self._wealth *= factor
        self.seen += 1

        # The run of inputs on which a bet has gained most marks where the change began.
        fresh = self._streak <= 1.0
        self._since[fresh], self._length[fresh], self._sum[fresh], self._streak[fresh] = index, 0, 0, 1.0
        self._streak *= factor
        self._length += 1
        self._sum += reading

        wealth = self._wealth
        for term in np.flatnonzero(
            (wealth[:, 0] + wealth[:, 1] + wealth[:, 2] + wealth[:, 3] >= self._bar) & self._watching
        ):
            bet, baseline = wealth[term].argmax(), self._baseline[int(term)]
            move = int(self._sum[term, bet]) / int(self._length[term, bet]) - baseline.sum / sum(baseline.counts)
            self.shifts.append(
                Shift(int(term), int(self._since[term, bet]), index, round(move / _SHIFT_STEP) * _SHIFT_STEP)
            )
            self._watching[term] = False
