"""An audit as a page: its verdict, the readings over time, and any alarms."""

import math
from pathlib import Path
from typing import Any

from gotp_verifier import VerificationError
from gotp_verifier.api.verdicts import failure

from ..support.files import PRIVATE
from .page import GREY, HIGH, LOW, drawing, figure, label, picture, write_page
from .timeline import Timeline

_COLUMNS = 4


def _over_time(timeline: Timeline, digest: bytes, side: Any, alarms: list[dict[str, Any]]) -> str:
    terms, readings = timeline.packs[digest].header.terms, timeline.readings[digest, side]
    means = sorted(point for point in timeline.means.get((digest, side), []) if len(point[1]) == len(terms))
    rows = math.ceil(len(terms) / _COLUMNS)
    drawn = figure(9, 0.3 + 1.2 * rows)
    for at, term in enumerate(terms):
        axes = drawn.add_subplot(rows, _COLUMNS, at + 1)
        axes.scatter(
            [point[0] for point in readings], [point[1][at] for point in readings], 3, GREY, alpha=0.5, linewidths=0
        )
        axes.plot([point[0] for point in means], [point[1][at] for point in means], ".-", color=LOW, markersize=4)
        for alarm in alarms:
            if (alarm["pack"], alarm["side"], alarm["term"]) == (digest.hex(), side, term.name):
                axes.axvspan(alarm["since"], alarm["at"], color=HIGH, alpha=0.4)
        axes.set_title(label(term.name, term.grades[side]))
        axes.tick_params(labelsize=6)
    return picture(drawn)


def write_audit_page(path: Path, found: dict[str, Any], timeline: Timeline) -> None:
    with drawing():
        charts = {
            (digest.hex(), side): _over_time(timeline, digest, side, found["moved"])
            for digest, side in timeline.readings
        }
    write_page(path, "audit.html", PRIVATE, found=found, charts=charts)


def write_unfinished_page(path: Path, source: str, error: VerificationError | None) -> None:
    found = failure(error) if error else {"verdict": "unchecked", "message": "This audit has not finished."}
    write_page(path, "unfinished_audit.html", PRIVATE, source=source, found=found)
