"""The statistics that the workbench and the instruments share."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
_Z_95 = 1.96


class Estimate(NamedTuple):
    """A value and its 95% interval."""

    value: float
    low: float
    high: float


def _placements(scores: Array, against: Array) -> Array:
    """For each score, the share of `against` below it; ties count half."""
    ordered = np.sort(against)
    return (np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right")) / (2 * len(ordered))


def auroc(positive: Array, negative: Array) -> float:
    return float(_placements(positive, negative).mean())


def auroc_estimate(repeats: Sequence[tuple[Array, Array]]) -> Estimate:
    """The mean over repeats. The interval adds their spread to DeLong's variance for the rows."""
    values, variances = [], []
    for positive, negative in repeats:
        upper, lower = _placements(positive, negative), _placements(negative, positive)
        values.append(upper.mean())
        variances.append(upper.var() / max(1, len(upper) - 1) + lower.var() / max(1, len(lower) - 1))
    value, margin = float(np.mean(values)), _Z_95 * math.sqrt(np.mean(variances) + np.var(values))
    return Estimate(value, max(0.0, value - margin), min(1.0, value + margin))


def _around(value: float, variance: float) -> Estimate:
    return Estimate(value, value - _Z_95 * math.sqrt(variance), value + _Z_95 * math.sqrt(variance))


def mean_estimate(values: Array) -> Estimate:
    return _around(float(values.mean()), values.var() / max(1, len(values) - 1))


def cohens_d(first: Array, second: Array) -> Estimate:
    total = len(first) + len(second)
    pooled = (len(first) * first.var() + len(second) * second.var()) / (total - 2)
    d = float(first.mean() - second.mean()) / math.sqrt(max(pooled, 1e-30))
    return _around(d, total / (len(first) * len(second)) + d * d / (2 * total))


def permutation_p(first: Array, second: Array, seed: int, draws: int = 1999) -> float:
    """How often shuffled groups differ in mean by as much, in either direction."""
    both, random = np.concatenate([first, second]), np.random.default_rng(seed)
    gaps = [abs(random.permutation(both)[: len(first)].mean() - both.mean()) for _ in range(draws)]
    return (1 + int((np.array(gaps) >= abs(first.mean() - both.mean()) - 1e-12).sum())) / (1 + draws)


def length_matched(lengths: Array, labels: Array, random: np.random.Generator, bins: int = 20) -> Array:
    """Rows with as many of each class in each quantile bin of length."""
    places, kept = np.searchsorted(np.quantile(lengths, np.arange(1, bins) / bins), lengths), []
    for place in range(bins):
        classes = [random.permutation(np.flatnonzero((places == place) & (labels == label))) for label in (True, False)]
        kept += [rows[: min(map(len, classes))] for rows in classes]
    return np.concatenate(kept)


def chance_deviation(positives: int, negatives: int) -> float:
    """The standard deviation of an AUROC when the scores know nothing."""
    return math.sqrt((positives + negatives + 1) / (12 * positives * negatives))


def grouped_folds(groups: Array, count: int, seed: int) -> Array:
    """A fold for each row, with the rows of a group always together."""
    distinct, index = np.unique(groups, return_inverse=True)
    folds: Array = np.random.default_rng(seed).permutation(len(distinct))[index] % count
    return folds


def splits(folds: Array) -> Iterator[tuple[Array, Array]]:
    """(training rows, test rows) for each fold."""
    return ((np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in np.unique(folds))


def effective_dimension(covariance: Array) -> float:
    """The participation ratio: d when d directions share the variance equally, and 1 at collapse."""
    return float(np.trace(covariance) ** 2 / np.sum(covariance**2))


def rounded(value: Any) -> Any:
    """Results as plain JSON values, to four decimals."""
    if isinstance(value, dict):
        return {key: rounded(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return rounded(value.tolist())
    if isinstance(value, list | tuple):
        return [rounded(item) for item in value]
    if isinstance(value, float):
        return round(value, 4) if math.isfinite(value) else None
    return value
