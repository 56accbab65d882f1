"""A measurement in the terms that people use: a value, a layer and a grade for each probe."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..support.errors import Rejected
from ..wire.attestation import UNIT, Measurement
from .pack import Grade, Pack, Side

T = TypeVar("T")


def term_names(packs: Sequence[Pack]) -> list[str]:
    """Every pack's terms in order, each under a name of its own."""
    names: dict[str, None] = {}
    for pack in packs:
        for term in pack.terms:
            name = term
            while name in names:
                name = f"{pack.header.name}/{name}"
            names[name] = None
    return list(names)


@dataclass(frozen=True)
class Reading:
    """What the probes read on one text. Values are in standard deviations of the pack's calibration data.

    Attributes:
        pack: The probes. With several packs, this and `measurement`, `coverage` and `table` are the first one's.
        measurement: The numbers as they are signed.
        beside: The readings of the further packs.
    """

    pack: Pack
    measurement: Measurement
    beside: tuple["Reading", ...] = ()

    def __post_init__(self) -> None:
        if len(self.measurement.readings) != 2 * self.pack.header.depth * len(self.pack.terms):
            raise Rejected("reading-mismatch", "the number of readings is not the pack's layers times its terms")

    def __repr__(self) -> str:
        return f"<Reading of a {self.voice}, {self.coverage}: {self.values}>"

    @classmethod
    def of(cls, packs: Sequence[Pack], measurements: Sequence[Measurement]) -> "Reading":
        """Internal. From each pack and its measurement."""
        return cls(packs[0], measurements[0], tuple(map(cls, packs[1:], measurements[1:])))

    @property
    def by_pack(self) -> tuple["Reading", ...]:
        """The reading of each pack alone, in order."""
        return (Reading(self.pack, self.measurement), *self.beside) if self.beside else (self,)

    @property
    def packs(self) -> tuple[Pack, ...]:
        """All that read the text, in order."""
        return (self.pack, *(reading.pack for reading in self.beside))

    def _named(self, column: Callable[["Reading"], Iterable[T]]) -> dict[str, T]:
        return dict(zip(term_names(self.packs), (item for reading in self.by_pack for item in column(reading))))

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
        """Each term of the first pack at the layer chosen for it, in thousandths."""
        layers = self.pack.header.views[self.side].layers
        return list(self.table[layers, range(len(layers))].tolist())

    @property
    def values(self) -> dict[str, float]:
        """Each term of every pack, at the layer chosen for it. A name that an earlier pack has is `PACK/term`."""
        return self._named(lambda reading: (value / UNIT for value in reading.fixed))

    @property
    def layers(self) -> dict[str, int]:
        """The layer that the pack chose for each term."""
        return self._named(lambda reading: reading.pack.header.views[reading.side].layers)

    @property
    def grades(self) -> dict[str, Grade]:
        """How far each probe's evidence goes: "strong", "fair", "failed" or "untested"."""
        return self._named(lambda reading: (term.grades[self.voice] for term in reading.pack.header.terms))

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
            **({"packs": [reading.to_json() for reading in self.by_pack]} if self.beside else {}),
        }
