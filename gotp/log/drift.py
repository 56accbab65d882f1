"""Watching a log for drift, with signed baselines and alarms."""

import logging
from collections import Counter
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, Literal

from gotp_verifier import InputError
from gotp_verifier.audit.drift import BaselineBuilder, DriftTest, Moved, describe_shift
from gotp_verifier.support import limits
from gotp_verifier.support.progress import Track, silent
from gotp_verifier.wire.statements import Alarm, Baseline, Shift, Side, Summary

from .writer import LogWriter

# The chance that an unchanged stream ever raises an alarm, over all probes, is at most one in this many.
DEFAULT_ONE_IN = 1000

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Drift:
    """The result of testing readings against a baseline.

    Attributes:
        status: "alarm"; "no-alarm", the only pass; or "untested", if at least half were left out.
        alarm: Whether any probe moved.
        moved: Those that did.
        baseline: How many readings the baseline holds.
        tested: How many were tested against it.
        skipped: How many were not: for want of a baseline of their pack and side, or as refused rows of a file.
        erased: For a log, how many entries of any pack and side could not be tested because they were erased.
        false_alarm_rate: The chance that an unchanged stream ever raises an alarm.
        pack: For a log, the digest of the pack, in hex.
        side: For a log, "prompt" or "reply".
    """

    status: Literal["alarm", "no-alarm", "untested"]
    alarm: bool
    moved: list[Moved]
    baseline: int
    tested: int
    false_alarm_rate: float | None
    skipped: int = 0
    erased: int = 0
    pack: str | None = None
    side: Side | None = None

    def __bool__(self) -> bool:
        raise TypeError("a result of a drift test is neither true nor false; look at its status")

    def to_json(self) -> dict[str, Any]:
        """Give the result as plain values.

        Returns:
            An object that fits spec/schemas/drift.schema.json.
        """
        return {name: value for name, value in asdict(self).items() if value is not None}


def drift_of(
    shifts: Iterable[Shift],
    tested: int,
    grades: dict[str, Any],
    baseline: int,
    one_in: int,
    skipped: int = 0,
    erased: int = 0,
) -> Drift:
    moved = [describe_shift(shift, *list(grades.items())[shift.term]) for shift in shifts]
    status: Any = "alarm" if moved else "no-alarm" if tested > skipped + erased else "untested"
    return Drift(status, bool(moved), moved, baseline, tested, 1 / one_in, skipped, erased)


def check_one_in(one_in: int) -> None:
    if type(one_in) is not int or not 2 <= one_in <= 10**9:
        raise InputError("`one_in` is a whole number from 2 to 1,000,000,000")


def freeze(log: LogWriter, start: int = 0, one_in: int = DEFAULT_ONE_IN) -> list[Baseline]:
    """One baseline for each pack and side, from the latest run of blocks that the summaries count in full.

    Any other input could be read off by subtracting the summaries from the baseline.
    """
    check_one_in(one_in)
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
            log.add_statement(
                partial(Baseline, pack=pack, side=side, start=first, end=end, one_in=one_in, terms=builder.freeze())
            )
            for (pack, side), (first, builder) in runs.items()
        ]
    return [baseline for baseline in log.statements(Baseline) if baseline.log.index in places]


def watch(log: LogWriter, side: Side | None = None, track: Track = silent) -> list[Drift]:
    """Test all that was logged after each current baseline, and log the alarms that are new."""
    # The size is read first, so that no baseline is tested past one that replaces it meanwhile.
    size = log.head().size
    frozen = (baseline for baseline in log.statements(Baseline) if baseline.log.index < size)
    current = {(baseline.pack, baseline.side): baseline for baseline in frozen if side in (None, baseline.side)}
    if not current:
        raise InputError(
            f"{log.database.path} has no baseline{f' of {side} readings' if side else ''}; `freeze` one first"
        )
    tests = {group: DriftTest(baseline.terms, baseline.one_in) for group, baseline in current.items()}
    places = [baseline.log.index for baseline in current.values()]
    unwatched = Counter[tuple[bytes, Side]]()
    for index, seen in track(log.observations(min(places), size), "Testing", size - min(places)):
        if (group := (seen.pack, seen.side)) not in current:
            unwatched[group] += index > max(places) and side in (None, seen.side)
        elif index > current[group].log.index:
            tests[group].add(index, seen.values)

    results = []
    for group, baseline in current.items():
        if len(log.templates_between(baseline.start, size)) > 1:
            _logger.warning(
                "The newest entries are not laid out with the chat template of the baseline's, which moves readings by"
                " itself. After an upgrade, `freeze` a new baseline from a later `start`."
            )
        shifts = _with_signed_alarms(log, baseline, tests[group].shifts)
        frozen_count, erased = sum(baseline.terms[0].counts), log.count_erased(baseline.log.index, size)
        found = drift_of(shifts, tests[group].seen, log.grades(*group), frozen_count, baseline.one_in, erased=erased)
        results.append(replace(found, pack=group[0].hex(), side=group[1]))
    return results + [
        Drift("untested", False, [], 0, 0, None, skipped=count, pack=pack.hex(), side=unwatched_side)
        for (pack, unwatched_side), count in (+unwatched).items()
    ]


def _with_signed_alarms(log: LogWriter, baseline: Baseline, shifts: list[Shift]) -> list[Shift]:
    """An alarm stands until the next baseline, even if the entries behind it are erased."""
    place = baseline.log.index
    with log.writing() if shifts else nullcontext():
        signed = {alarm.shift.term: alarm.shift for alarm in log.statements(Alarm) if alarm.baseline == place}
        new = [shift for shift in shifts if shift.term not in signed]
        for shift in new:
            log.add_statement(partial(Alarm, baseline=place, shift=shift))
    return [*signed.values(), *new]
