"""Ridge regression on any set of folds, from sums taken once for each fold.

Centring, scaling and calibration all come from the training folds' sums, so none sees a test row.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from ...support.stats import Array

# Beside a cue, the mean over the text gets this much of the cue's weight in the penalty.
_MEAN_WEIGHT = 0.6


class Linear(NamedTuple):
    weights: Array  # [feature, column]
    bias: Array

    def __call__(self, x: Array) -> Array:
        scores: Array = x @ self.weights + self.bias
        return scores

    def calibrated(self, x: Array) -> "Linear":
        """Rescaled to a mean of 0 and a standard deviation of 1 on these rows."""
        scores = self(x).astype(np.float64)
        spread = scores.std(axis=0)
        # A probe that is constant here reads zero, and not its own rounding noise.
        gain = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-6 * np.abs(scores).max(axis=0))
        return Linear((self.weights * gain).astype(np.float32), (self.bias - scores.mean(axis=0)) * gain)


class FoldSums:
    """Rows are compared within their stratum. An unknown (NaN) target pulls in neither direction."""

    def __init__(self, x: Array, targets: Array, strata: Array, folds: Array, parts: int = 1) -> None:
        # Any shift is undone by the centring in `fit`. This one only keeps float32 sums accurate.
        self._shift = x.mean(axis=0)
        shifted, self._parts = x - self._shift, parts
        membership = (strata[:, None] == np.unique(strata)).astype(np.float32)
        self._sums = {}
        for fold in np.unique(folds).tolist():
            rows, members = shifted[folds == fold], membership[folds == fold]
            known = ~np.isnan(targets[folds == fold])
            y = np.where(known, targets[folds == fold], np.float32(0))
            known_sums = [rows[stratum > 0].T @ known[stratum > 0].astype(np.float32) for stratum in members.T]
            self._sums[fold] = (
                rows.T @ rows,
                rows.T @ y,
                members.T @ rows,
                members.sum(axis=0),
                members.T @ y,
                members.T @ known.astype(np.float32),
                np.array(known_sums),
            )
        self._total = [sum(part) for part in zip(*self._sums.values())]

    def fit(self, without: Iterable[int], penalties: Iterable[float]) -> Iterator[Linear]:
        totals = [np.array(total) for total in self._total]
        for fold in without:
            for total, part in zip(totals, self._sums[fold]):
                total -= part
        gram, moments, x_sums, counts, y_sums, known_counts, known_sums = totals
        gram -= (x_sums.T / np.maximum(counts, 1)) @ x_sums
        moments -= np.einsum("sft,st->ft", known_sums, y_sums / np.maximum(known_counts, 1))

        variance = np.maximum(np.diag(gram).reshape(self._parts, -1).mean(axis=1), 1e-12)
        variance[:-1] /= _MEAN_WEIGHT**2
        diagonal, unit = np.diag(gram).copy(), np.repeat(variance, len(gram) // self._parts)
        for penalty in penalties:
            np.fill_diagonal(gram, diagonal + penalty * unit)
            try:
                weights = cho_solve(cho_factor(gram.T, lower=True, check_finite=False), moments, check_finite=False)
            except np.linalg.LinAlgError:  # features that never vary, such as a cue's embedding
                weights = np.zeros_like(moments)
            yield Linear(weights, -self._shift @ weights)
