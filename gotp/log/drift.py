"""Watching a log for drift, with signed baselines and alarms."""

from collections import Counter
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from gotp_verifier import InputError
from gotp_verifier.audit.drift import BaselineBuilder, DriftTest, Moved, describe_shift
from gotp_verifier.support import limits
from gotp_verifier.support.progress import Track, silent
from gotp_verifier.wire.statements import Alarm, Baseline, Side, Summary

from .writer import LogWriter

# The chance that an unchanged stream ever raises an alarm, over all probes, is at most one in this many.
DEFAULT_ONE_IN = 1000


@dataclass(frozen=True)
class Drift:
    """The result of testing readings against a baseline.

    Attributes:
        alarm: Whether any probe moved.
        moved: Those that did.
        baseline: How many readings the baseline holds.
        tested: How many were tested against it.
        false_alarm_rate: The chance that an unchanged stream ever raises an alarm.
        pack: For a log, the digest of the pack, in hex.
        side: For a log, "prompt" or "reply".
    """

    alarm: bool
    moved: list[Moved]
    baseline: int
    tested: int
    false_alarm_rate: float
    pack: str | None = None
    side: Side | None = None

    def to_json(self) -> dict[str, Any]:
        """Give the result as plain values.

        Returns:
            An object that fits spec/schemas/drift.schema.json.
        """
        return {name: value for name, value in asdict(self).items() if value is not None}


def drift_of(test: DriftTest, grades: dict[str, Any], baseline: int, one_in: int) -> Drift:
    moved = [describe_shift(shift, *list(grades.items())[shift.term]) for shift in test.shifts]
    return Drift(bool(moved), moved, baseline, test.seen, 1 / one_in)


def freeze(log: LogWriter, start: int = 0, one_in: int = DEFAULT_ONE_IN) -> list[Baseline]:
    """One baseline for each pack and side, from the latest run of blocks that the summaries count in full.

    Any other input could be read off by subtracting the summaries from the baseline.
    """
    runs: dict[tuple[bytes, Side], tuple[int, BaselineBuilder]] = {}
    end = 0
    for summary in log.statements(Summary):
        if (first := (end := summary.log.index) - limits.SUMMARY_BLOCK) < start:
            continue
        block = [seen for _, seen in log.observations(first, end)]
        present = Counter((seen.pack, seen.side) for seen in block)
        counted = Counter({(tally.pack, tally.side): tally.count for tally in summary.tallies})
        for seen in block:
            if (group := (seen.pack, seen.side)) not in runs:
                runs[group] = first, BaselineBuilder(len(seen.values))
            runs[group][1].add(seen.values)
        runs = {group: run for group, run in runs.items() if present[group] == counted[group]}
    if not runs:
        raise InputError(
            f"a baseline needs a whole block of {limits.SUMMARY_BLOCK} entries, with none erased; log more first"
        )
    with log.writing():
        places = [
            log.state(
                partial(Baseline, pack=pack, side=side, start=first, end=end, one_in=one_in, terms=builder.freeze())
            )
            for (pack, side), (first, builder) in runs.items()
        ]
    return [baseline for baseline in log.statements(Baseline) if baseline.log.index in places]


def watch(log: LogWriter, track: Track = silent) -> list[Drift]:
    """Test all that was logged after each current baseline, and log the alarms that are new."""
    # The size is read first, so that no baseline is tested past one that replaces it meanwhile.
    size, results = log.head().size, []
    current = {
        (baseline.pack, baseline.side): baseline for baseline in log.statements(Baseline) if baseline.log.index < size
    }
    if not current:
        raise InputError(f"{log.database.path} has no baseline; freeze one first")
    for group, baseline in current.items():
        test, place = DriftTest(baseline.terms, baseline.one_in), baseline.log.index
        for index, seen in track(log.observations(place, size), "Testing", size - place):
            if seen[:2] == group:
                test.add(index, seen.values)
        with log.writing():
            known = {alarm.shift.term for alarm in log.statements(Alarm) if alarm.baseline == place}
            for shift in test.shifts:
                if shift.term not in known:
                    log.state(partial(Alarm, baseline=place, shift=shift))
        found = drift_of(test, log.grades(*group), sum(baseline.terms[0].counts), baseline.one_in)
        results.append(replace(found, pack=baseline.pack.hex(), side=baseline.side))
    return results
