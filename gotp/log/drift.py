"""Watching for drift: over a log, with signed baselines and alarms, or over two files of readings."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from gotp_verifier import InputError, limits
from gotp_verifier.audit.drift import BaselineBuilder, DriftTest, describe_shift
from gotp_verifier.progress import Track, silent
from gotp_verifier.wire.attestation import UNIT
from gotp_verifier.wire.statements import Alarm, Baseline, Side, Summary

from ..records import read_rows
from .store import Log

# The chance that an unchanged stream ever raises an alarm, over all probes, is at most one in this many.
DEFAULT_ONE_IN = 1000
_LEAST_BASELINE = 20
_LARGEST = 32767


def _result(test: DriftTest, grades: dict[str, Any], baseline: int, one_in: int) -> dict[str, Any]:
    moved = [describe_shift(shift, *list(grades.items())[shift.term]) for shift in test.shifts]
    return {
        "alarm": bool(moved),
        "moved": moved,
        "baseline": baseline,
        "tested": test.seen,
        "false_alarm_rate": 1 / one_in,
    }


def freeze(log: Log, start: int = 0, one_in: int = DEFAULT_ONE_IN) -> list[Baseline]:
    """One baseline for each pack and side, from the latest run of blocks that the summaries count in full.

    Any other input could be read off by subtracting the summaries from the baseline.
    """
    runs: dict[tuple[bytes, Side], tuple[int, BaselineBuilder]] = {}
    end = 0
    for summary in log.statements(Summary):
        if (first := (end := summary.log.index) - limits.SUMMARY_BLOCK) < start:
            continue
        block = [seen for _, seen in log.sightings(first, end)]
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


def watch(log: Log, track: Track = silent) -> list[dict[str, Any]]:
    """Test all that was logged after each current baseline, and log the alarms that are new."""
    # The size is read first, so that no baseline is tested past one that replaces it meanwhile.
    size, results = log.head().size, []
    current = {(it.pack, it.side): it for it in log.statements(Baseline) if it.log.index < size}
    if not current:
        raise InputError(f"{log.database.path} has no baseline; freeze one with `gotp drift --log LOG --freeze`")
    for group, baseline in current.items():
        test, place = DriftTest(baseline.terms, baseline.one_in), baseline.log.index
        for index, seen in track(log.sightings(place, size), "Testing", size - place):
            if seen[:2] == group:
                test.add(index, seen.values)
        with log.writing():
            known = {alarm.shift.term for alarm in log.statements(Alarm) if alarm.baseline == place}
            for shift in test.shifts:
                if shift.term not in known:
                    log.state(partial(Alarm, baseline=place, shift=shift))
        found = _result(test, log.grades(*group), sum(baseline.terms[0].counts), baseline.one_in)
        results.append(found | {"pack": baseline.pack.hex(), "side": baseline.side})
    return results


class _Line(NamedTuple):
    number: int
    values: dict[str, int]
    record: dict[str, Any]


def _readings(path: Path) -> Iterator[_Line]:
    for row in read_rows(path):
        record = {} if isinstance(row.record, InputError) else row.record
        values = record.get("values")
        if values is None and "error" in record:
            continue  # `gotp read` marks the rows that it refused
        if not (isinstance(values, dict) and 0 < len(values) <= limits.MAX_TERMS) or not all(
            type(value) in (int, float) and abs(value) < math.inf for value in values.values()
        ):
            raise InputError(f'{path} line {row.line}: expected "values", as `gotp read --json` prints them')
        yield _Line(row.line, {k: round(max(-_LARGEST, min(_LARGEST, v * UNIT))) for k, v in values.items()}, record)


def compare_files(baseline: Path, stream: Path, one_in: int = DEFAULT_ONE_IN, track: Track = silent) -> dict[str, Any]:
    """`since` and `at` are lines of the stream."""
    rest = _readings(baseline)
    if (first := next(rest, None)) is None:
        raise InputError(f"{baseline} holds no readings")
    terms, record = list(first.values), first.record

    def values(path: Path, line: _Line) -> list[int]:
        if line.values.keys() != set(terms) or line.record.get("pack") != record.get("pack"):
            raise InputError(
                f"{path} line {line.number} was read with another pack; to compare models, use `gotp diff`"
            )
        return [line.values[term] for term in terms]

    builder = BaselineBuilder(len(terms))
    builder.add(values(baseline, first))
    for line in rest:
        builder.add(values(baseline, line))
    if builder.count < _LEAST_BASELINE:
        raise InputError(f"{baseline} holds {builder.count} readings; a baseline needs at least {_LEAST_BASELINE}")
    test = DriftTest(builder.freeze(), one_in)
    for line in track(_readings(stream), "Testing"):
        test.add(line.number, values(stream, line))
    grades = record["grades"] if isinstance(record.get("grades"), dict) else {}
    return _result(test, {term: grades.get(term) for term in terms}, builder.count, one_in)
