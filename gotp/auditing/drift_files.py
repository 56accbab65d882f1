"""Testing for drift without a log, over two files of readings."""

import itertools
import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from gotp_verifier import InputError
from gotp_verifier.audit.drift import BaselineBuilder, DriftTest
from gotp_verifier.support import limits
from gotp_verifier.support.files import StrPath, as_path
from gotp_verifier.support.progress import Track, silent
from gotp_verifier.wire.attestation import UNIT

from ..bulk.records import read_rows
from ..log.drift import DEFAULT_ONE_IN, Drift, check_one_in, drift_of

_LEAST_BASELINE = 20
_LARGEST = 32767

_logger = logging.getLogger(__name__)


class _Line(NamedTuple):
    number: int
    values: dict[str, int]
    record: dict[str, Any]


def _readings(path: Path, refused: list[int]) -> Iterator[_Line]:
    for row in read_rows(path):
        record = {} if isinstance(row.record, InputError) else row.record
        values = record.get("values")
        if values is None and "error" in record:
            refused.append(row.line)  # `gotp read` marks the rows that it refused
            continue
        if not (isinstance(values, dict) and 0 < len(values) <= limits.MAX_TERMS) or not all(
            type(value) in (int, float) and abs(value) < math.inf for value in values.values()
        ):
            raise InputError(f'{path} line {row.line}: expected "values", as `gotp read --json` prints them')
        yield _Line(row.line, {k: round(max(-_LARGEST, min(_LARGEST, v * UNIT))) for k, v in values.items()}, record)


def compare_readings(baseline: StrPath, stream: StrPath, one_in: int = DEFAULT_ONE_IN, track: Track = silent) -> Drift:
    """Test whether later readings have moved from earlier ones.

    Args:
        baseline: A file of readings, as `gotp read --json` prints them.
        stream: A file of later readings, in order.
        one_in: At most one unchanged stream in this many ever raises an alarm.
        track: Shows progress.

    Returns:
        The result. A move is placed by its lines in `stream`.

    Raises:
        InputError: A file cannot be read, the baseline is too short, or the packs differ.
    """
    check_one_in(one_in)
    baseline, stream, refused = as_path(baseline, "baseline"), as_path(stream, "stream"), list[int]()
    rest, sides = _readings(baseline, unread := list[int]()), set[str]()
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
    for line in itertools.chain([first], rest):
        builder.add(values(baseline, line))
        sides.add(str(line.record.get("span")))
    if unread:
        _logger.warning("%s: %d refused rows are not in the baseline.", baseline, len(unread))
    if builder.count < _LEAST_BASELINE:
        raise InputError(f"{baseline} holds {builder.count} readings; a baseline needs at least {_LEAST_BASELINE}")
    test = DriftTest(builder.freeze(), one_in)
    for line in track(_readings(stream, refused), "Testing"):
        readings = values(stream, line)
        # Replies are read by other probes than prompts are.
        if "None" in sides or line.record.get("span") in (None, *sides):
            test.add(line.number, readings)
        else:
            refused.append(line.number)
    grades = record["grades"] if isinstance(record.get("grades"), dict) else {}
    return drift_of(
        test.shifts, test.seen, {term: grades.get(term) for term in terms}, builder.count, one_in, len(refused)
    )
