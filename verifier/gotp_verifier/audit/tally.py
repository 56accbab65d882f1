"""Summaries: exact, mergeable statistics over fixed blocks of a log."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..reading.values import Reading
from ..support import limits
from ..wire.attestation import UNIT, Coverage
from ..wire.statements import Side, Tally, TermTally

# Bins are coarse on purpose: fine ones would let a guessed input be confirmed.
BIN_WIDTH = 250
_MIDDLE = limits.SUMMARY_BINS // 2


class Observation(NamedTuple):
    """One attestation, as summaries and drift see it: each term at its chosen layer, in thousandths."""

    pack: bytes
    side: Side
    coverage: Coverage
    values: Sequence[int]


def observation_of(reading: Reading) -> Observation:
    return Observation(reading.pack.digest, reading.voice, reading.measurement.coverage, reading.fixed)


def tally(observations: Iterable[Observation]) -> tuple[Tally, ...]:
    """Groups too small to hide their members are left out."""
    groups: dict[tuple[bytes, Side], list[Observation]] = {}
    for observation in observations:
        groups.setdefault((observation.pack, observation.side), []).append(observation)
    tallies = []
    for (pack, side), members in sorted(groups.items()):
        if len(members) >= limits.LEAST_TALLY:
            values = np.array([member.values for member in members], np.int64).T
            bins = np.clip(values // BIN_WIDTH + _MIDDLE, 0, limits.SUMMARY_BINS - 1)
            terms = tuple(
                TermTally(
                    int(row.sum()), int(row @ row), tuple(np.bincount(at, minlength=limits.SUMMARY_BINS).tolist())
                )
                for row, at in zip(values, bins)
            )
            tallies.append(Tally(pack, side, len(members), dict(Counter(member.coverage for member in members)), terms))
    return tuple(tallies)


def merge(first: Tally, second: Tally) -> Tally:
    """Of two tallies of the same pack and side."""
    terms = tuple(
        TermTally(a.sum + b.sum, a.squares + b.squares, tuple(map(sum, zip(a.histogram, b.histogram))))
        for a, b in zip(first.terms, second.terms)
    )
    coverage = dict(Counter(first.coverage) + Counter(second.coverage))
    return Tally(first.pack, first.side, first.count + second.count, coverage, terms)


def describe(found: Tally, names: Sequence[str]) -> dict[str, Any]:
    """In standard deviations of the pack's calibration data. A quantile is the middle of its bin."""

    def figures(term: TermTally) -> dict[str, float]:
        bins = np.searchsorted(np.cumsum(term.histogram), [found.count * share for share in (0.05, 0.5, 0.95)])
        quantiles = ((bins - _MIDDLE + 0.5) * BIN_WIDTH / UNIT).tolist()
        spread = math.sqrt(max(0, term.squares * found.count - term.sum**2)) / found.count / UNIT
        mean = term.sum / found.count / UNIT
        return {"mean": round(mean, 3), "spread": round(spread, 3), **dict(zip(("5%", "50%", "95%"), quantiles))}

    return {
        "pack": found.pack.hex(),
        "side": found.side,
        "count": found.count,
        "coverage": {flag: count / found.count for flag, count in found.coverage.items()},
        "terms": dict(zip(names, map(figures, found.terms))),
    }
