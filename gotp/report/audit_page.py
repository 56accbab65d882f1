"""An audit as a page: its verdict, the readings over time, and any alarms."""

import math
from pathlib import Path
from typing import Any

from ..files import PRIVATE
from .page import GREY, HIGH, LOW, drawing, figure, label, picture, write_page
from .timeline import Timeline

_COLUMNS = 4


def _over_time(timeline: Timeline, digest: bytes, side: Any, alarms: list[dict[str, Any]]) -> str:
    terms, readings = timeline.packs[digest].header.terms, timeline.readings[digest, side]
    means = sorted(it for it in timeline.means.get((digest, side), []) if len(it[1]) == len(terms))
    rows = math.ceil(len(terms) / _COLUMNS)
    drawn = figure(9, 0.3 + 1.2 * rows)
    for at, term in enumerate(terms):
        axes = drawn.add_subplot(rows, _COLUMNS, at + 1)
        axes.scatter([it[0] for it in readings], [it[1][at] for it in readings], 3, GREY, alpha=0.5, linewidths=0)
        axes.plot([it[0] for it in means], [it[1][at] for it in means], ".-", color=LOW, markersize=4)
        for alarm in alarms:
            if (alarm["pack"], alarm["side"], alarm["term"]) == (digest.hex(), side, term.name):
                axes.axvspan(alarm["since"], alarm["at"], color=HIGH, alpha=0.4)
        axes.set_title(label(term.name, term.grades[side]))
        axes.tick_params(labelsize=6)
    return picture(drawn)


def write_audit_page(path: Path, found: dict[str, Any], timeline: Timeline) -> None:
    with drawing():
        charts = {(it.hex(), side): _over_time(timeline, it, side, found["moved"]) for it, side in timeline.readings}
    write_page(path, "audit.html", PRIVATE, found=found, charts=charts)
