"""A measurement in the terms that people use: a value, a layer and a grade for each probe."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..support.errors import Rejected
from ..wire.attestation import UNIT, Measurement
from .pack import Grade, Pack, Side


@dataclass(frozen=True)
class Reading:
    """What the probes read on one text. Values are in standard deviations of the pack's calibration data.

    Attributes:
        pack: The probes.
        measurement: The numbers as they are signed.
    """

    pack: Pack
    measurement: Measurement

    def __post_init__(self) -> None:
        if len(self.measurement.readings) != 2 * self.pack.header.depth * len(self.pack.terms):
            raise Rejected("reading-mismatch", "the number of readings is not the pack's layers times its terms")

    def __repr__(self) -> str:
        return f"<Reading of a {self.voice}, {self.coverage}: {self.values}>"

    @property
    def side(self) -> Side:
        """Which of the pack's two sets of probes read the text: "prompt" or "reply"."""
        return self.pack.side(self.measurement.role)

    @property
    def voice(self) -> Side:
        """Who spoke last. It differs from `side` only for a pack with one view."""
        return "reply" if self.measurement.role == "assistant" else "prompt"

    @property
    def table(self) -> NDArray[np.int16]:
        """[layer, term], in thousandths."""
        return np.frombuffer(self.measurement.readings, "<i2").reshape(-1, len(self.pack.terms))

    @property
    def fixed(self) -> list[int]:
        """Each term at the layer that the pack chose for it, in thousandths."""
        layers = self.pack.header.views[self.side].layers
        return list(self.table[layers, range(len(layers))].tolist())

    @property
    def values(self) -> dict[str, float]:
        """Each term at the layer that the pack chose for it."""
        return {term: value / UNIT for term, value in zip(self.pack.terms, self.fixed)}

    @property
    def layers(self) -> dict[str, int]:
        """The layer that the pack chose for each term."""
        return dict(zip(self.pack.terms, self.pack.header.views[self.side].layers))

    @property
    def grades(self) -> dict[str, Grade]:
        """How far each probe's evidence goes: "strong", "fair", "failed" or "untested"."""
        return {term.name: term.grades[self.voice] for term in self.pack.header.terms}

    @property
    def coverage(self) -> str:
        """How near the text is to the pack's calibration data: "dense", "sparse" or "outside"."""
        return self.measurement.coverage

    def to_json(self) -> dict[str, Any]:
        """Give the reading as plain values.

        Returns:
            An object that fits spec/schemas/reading.schema.json.
        """
        m = self.measurement
        return {
            "values": self.values,
            "layers": self.layers,
            "grades": self.grades,
            "span": m.span,
            "coverage": m.coverage,
            "distance": m.distance / UNIT,
            "position": [value / UNIT for value in m.position],
            "bounds": [value / UNIT for value in m.bounds],
            "model": m.model.hex(),
            "pack": m.pack.hex(),
        }
