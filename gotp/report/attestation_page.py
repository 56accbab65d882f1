"""An attestation as a page. It is as private as the attestation, and checks nothing."""

from pathlib import Path
from typing import Any

import numpy as np

from gotp_verifier.reading.values import Reading
from gotp_verifier.wire.attestation import UNIT
from gotp_verifier.wire.disclosure import Disclosure, Receipt, shown_input

from ..attest.tokens import TokenReadings
from ..probes.evidence import read_evidence
from ..support.files import PRIVATE
from .pack_page import draw_map
from .page import GREY, HIGH, LOW, drawing, figure, label, picture, write_page


def draw_reading(reading: Reading) -> Any:
    values, grades, rows = reading.values, reading.grades, range(len(reading.values))
    drawn = figure(9, 1 + 0.2 * len(rows))
    bars, table = drawn.subplots(1, 2, sharey=True)
    colours = [GREY if grades[term] == "failed" else HIGH if value > 0 else LOW for term, value in values.items()]
    bars.barh(rows, list(values.values()), color=colours)
    reach = max(3, *map(abs, values.values())) * 1.05
    bars.set(xlim=(-reach, reach), xlabel="standard deviations, at the chosen layer")
    bars.set_yticks(rows, [label(term, grade) for term, grade in grades.items()])
    drawn.colorbar(
        table.imshow(
            np.hstack([one.table for one in reading.by_pack]).T / UNIT, "RdBu_r", vmin=-4, vmax=4, aspect="auto"
        )
    )
    table.set_xlabel("every layer")
    return drawn


def write_attestation_page(
    path: Path,
    facts: dict[str, Any],
    reading: Reading,
    disclosure: Disclosure | Receipt | None,
    tokens: TokenReadings | None,
) -> None:
    shown = reading.to_json()
    with drawing():
        chart = picture(draw_reading(reading))
        place = draw_map(read_evidence(reading.pack).manifold, (shown["position"], shown["bounds"]))
    highest = sorted(reading.values, key=lambda term: -reading.values[term])
    values = {"facts": facts, "reading": shown, "chart": chart, "map": place, "highest": highest}
    write_page(path, "attestation.html", PRIVATE, text=disclosure and shown_input(disclosure), tokens=tokens, **values)
