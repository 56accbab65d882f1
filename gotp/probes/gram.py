"""Φ = UᵀU in exact integers, and folding it into probes (spec/packs.md)."""

from functools import cached_property
from typing import Any

import numpy as np

from gotp_verifier import Pack
from gotp_verifier.model.arithmetic import SMALLEST, exact_product, widen
from gotp_verifier.model.model_files import ModelFiles
from gotp_verifier.model.reference import ReferenceKernels, pieces
from gotp_verifier.model.weights import load_norm
from gotp_verifier.wire import cbor

from ..support.stats import Array

# With at most 2¹⁹ tokens and 2¹⁴ columns, both products stay within 2⁵³.
_UNEMBEDDING_UNIT = 2.0**17
_GRAM_UNIT = 2.0**24


def to_int16(rows: Array) -> tuple[Array, Array]:
    """Each row with its largest magnitude at 32767, and the step that one unit stands for."""
    step = np.maximum(np.abs(rows).max(axis=-1), 1e-30) / 32767
    return np.rint(rows / step[..., None]).astype(np.int16), step


class Gram:
    def __init__(self, files: ModelFiles) -> None:
        self._files = files
        (name,) = files.outer["unembedding"].weights
        with files.unchanged():
            stored = files.tensor(name)
            blocks = pieces(len(stored), stored.shape[1], 2**22)
            ratio = _UNEMBEDDING_UNIT / float(max(SMALLEST, *(np.abs(widen(stored[rows])).max() for rows in blocks)))
            total, column_sums = np.zeros((stored.shape[1],) * 2), np.zeros(stored.shape[1])
            for rows in blocks:
                whole = np.rint(widen(stored[rows]).astype(np.float64) * ratio)
                total += exact_product(whole.T, whole)
                column_sums += whole.sum(axis=0)
        self.whole: Array = np.rint(total * (_GRAM_UNIT / max(1.0, total.max())))
        self.digest = cbor.digest("gotp/gram/1", self.whole.astype("<i4").tobytes())
        self.matrix: Array = total / ratio**2
        self._mean_part = np.outer(column_sums, column_sums) / len(stored) / ratio**2

    @cached_property
    def centred(self) -> Array:
        """For distances: without the mean row, which moves no probability, and with the final norm's gain."""
        gain = load_norm(self._files, ReferenceKernels(), "final_norm", self._files.outer["final_norm"]).gain
        centred: Array = (self.matrix - self._mean_part) * np.outer(gain, gain)
        return centred

    def fold(self, unfolded: Array) -> Array:
        """v = Φw for each part of each int16 probe, rounded to int16 again."""
        folded = exact_product(unfolded.reshape(-1, len(self.whole)), self.whole)
        return to_int16(folded.reshape(unfolded.shape))[0]


def square_roots(matrix: Array) -> tuple[Array, Array]:
    """The symmetric root of a positive semi-definite matrix, and that root's pseudo-inverse."""
    values, axes = np.linalg.eigh(matrix)
    kept = values > values.max() * 1e-9
    axes, roots = axes[:, kept], np.sqrt(values[kept])
    return (axes * roots) @ axes.T, (axes / roots) @ axes.T


def check_folds(pack: Pack, files: ModelFiles) -> dict[str, Any]:
    """Whether the pack's model, Φ and every fold are this model's, to the bit."""
    if pack.header.model != files.digest or pack.header.width != files.architecture.width:
        return {"ok": False, "model": False, "gram": None, "fold": None}
    gram = Gram(files)
    arrays, same_gram = pack.arrays, gram.digest == pack.header.gram
    folds = all(np.array_equal(gram.fold(arrays[f"{s}.unfolded"]), arrays[f"{s}.rows"]) for s in pack.header.views)
    return {"ok": same_gram and folds, "model": True, "gram": same_gram, "fold": folds}
