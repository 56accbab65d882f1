"""One pack's readings, position and coverage, from pooled activations (spec/packs.md)."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..model.arithmetic import INT16_MAX, Floats, exact_product, f32
from ..model.graph import Model
from ..support.errors import InputError
from ..wire.attestation import UNIT, Coverage, Measurement
from ..wire.statements import Side
from .chat import Chat
from .pack import Pack, Pooling, View

Fixed = NDArray[np.int16]


def to_fixed(values: Floats) -> Fixed:
    fixed: Fixed = np.rint(np.clip(values * f32(UNIT), -INT16_MAX, INT16_MAX)).astype("<i2")
    return fixed


def features(vectors: Floats, pooling: Pooling) -> Floats:
    """What the probes see, from pooled vectors [..., mean | last, width]."""
    if pooling == "both":
        return vectors.reshape(*vectors.shape[:-2], -1)
    return vectors[..., int(pooling == "last"), :]


class Readout:
    """A pack on the model that it was made for."""

    def __init__(self, model: Model, pack: Pack) -> None:
        header, a = pack.header, model.architecture
        if header.arithmetic != model.arithmetic.name:
            raise InputError(f"the pack needs the arithmetic {header.arithmetic!r}, not {model.arithmetic.name}")
        if (header.model, header.width, header.depth) != (model.digest, a.width, a.layers + 1):
            raise InputError(
                f"the pack was made for {header.model_name} ({header.model.hex()[:12]}), not for"
                f" {model.files.name} ({model.digest.hex()[:12]}); give the matching `model` or `pack`"
            )
        self.model, self.pack = model, pack
        self._probes: dict[Side, list[Any]] = {}

    def view(self, last_role: str) -> View:
        return self.pack.header.views[self.pack.side(last_role)]

    def read(self, chats: Sequence[Chat], vectors: Floats) -> list[Measurement]:
        """`vectors` is [chat, layer, mean | last, width]."""
        header = self.pack.header
        sides = np.array([self.pack.side(chat.turns[-1].role) for chat in chats])
        readings = np.empty((len(chats), header.depth, len(header.terms)), f32)
        for side, view in header.views.items():
            if len(rows := np.flatnonzero(sides == side)):
                seen = features(vectors[rows].swapaxes(0, 1), view.pooling)
                readings[rows] = np.stack([self._apply(*layer) for layer in zip(seen, self.probes(side))], axis=1)

        rules = [self.view(chat.turns[-1].role).span for chat in chats]
        counts = [len(range(*chat.spans[rule])) for chat, rule in zip(chats, rules)]
        places = self.place(vectors[:, header.manifold.layer, 0], counts)
        return [
            Measurement(
                arithmetic=self.model.arithmetic.name,
                model=header.model,
                pack=self.pack.digest,
                role=chat.turns[-1].role,
                span=chat.span_name(rule),
                readings=fixed.tobytes(),
                position=tuple(position),
                bounds=header.manifold.bounds,
                distance=distance,
                coverage=self._coverage(distance),
            )
            for chat, rule, fixed, position, distance in zip(chats, rules, to_fixed(readings), *places)
        ]

    def read_tokens(self, rows: dict[int, Floats]) -> Fixed:
        """[token, term]: each reply probe at its own layer, on one token's activations at a time."""
        side, view = self.pack.side("assistant"), self.view("assistant")
        read = {at: self._apply(np.tile(rows[at], view.parts), self.probes(side)[at]) for at in set(view.layers)}
        return to_fixed(np.stack([read[layer][:, term] for term, layer in enumerate(view.layers)], axis=1))

    def place(self, means: Floats, counts: Sequence[int]) -> tuple[list[list[int]], list[int]]:
        """Coordinates, and the distance to the nearest landmark, of means over `counts` tokens each."""
        manifold, (position, metric, landmarks, squares) = self.pack.header.manifold, self._manifold
        points = to_fixed(self._apply(means, metric)).astype(np.float64)
        nearest = (squares - 2 * exact_product(points, landmarks.T)).min(axis=1) + (points * points).sum(axis=1)
        # A mean over few tokens strays further, so short texts are held to a looser standard.
        distances = [
            math.isqrt(int(square) * count // ((count + manifold.short) * manifold.features))
            for square, count in zip(nearest, counts)
        ]
        return to_fixed(self._apply(means, position)).tolist(), distances

    def probes(self, side: Side) -> list[Any]:
        if side not in self._probes:
            self._probes[side] = [self.model.kernels.matrix(*layer) for layer in zip(*self.pack.readout(side))]
        return self._probes[side]

    def _apply(self, rows: Floats, matrix: Any) -> Floats:
        k = self.model.kernels
        return k.download(k.linear(k.upload(rows), matrix)) if len(rows) else np.empty((0, len(self.pack.terms)), f32)

    def _coverage(self, distance: int) -> Coverage:
        manifold = self.pack.header.manifold
        return "dense" if distance <= manifold.dense else "sparse" if distance <= manifold.sparse else "outside"

    @cached_property
    def _manifold(self) -> tuple[Any, Any, Any, Any]:
        position, metric = (self.model.kernels.matrix(*self.pack.readout(name)) for name in ("position", "metric"))
        landmarks = self.pack.arrays["landmarks"].astype(np.float64)
        return position, metric, landmarks, (landmarks * landmarks).sum(axis=1)
