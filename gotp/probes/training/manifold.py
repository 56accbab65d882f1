"""The value manifold under the centred Φ: coordinates, their bounds, and the map that coverage is read on."""

import math
from typing import Any

import numpy as np
from scipy.sparse.csgraph import shortest_path
from sklearn.cluster import KMeans
from sklearn.neighbors import NearestNeighbors

from gotp_verifier.reading.readout import to_fixed
from gotp_verifier.wire.attestation import UNIT

from ...support.stats import Array, effective_dimension
from ..gram import square_roots, to_int16
from .dataset import OPPOSED, PRESENT, Dataset

AXES = 8
_LANDMARKS = 256
_ROWS_A_LANDMARK = 10
_LONGEST_SHORT = 64
# The root mean square of a mapped feature, which leaves room in int16 for inputs that lie far out.
_METRIC_SCALE = 0.5
# Unlabelled rows are the everyday traffic, so they get landmarks out of proportion to their number.
_ORDINARY_WEIGHT = 8
_SAMPLE = 1500
_NEIGHBOURS = 10


def _value_offsets(points: Array, labels: Array, strata: Array) -> Array:
    """How far each term's present rows, and its opposed ones, lie from the others of their strata."""
    centred = points.copy()
    for stratum in np.unique(strata):
        centred[strata == stratum] -= points[strata == stratum].mean(axis=0)
    members = np.hstack([labels == PRESENT, labels == OPPOSED])
    members = members[:, members.any(axis=0)]
    offsets: Array = members.T @ centred / members.sum(axis=0)[:, None]
    return offsets


def fit_manifold(x: Array, labels: Array, strata: Array, centred_gram: Array, seed: int) -> dict[str, Array]:
    root, centre = square_roots(centred_gram)[0], x.mean(axis=0, dtype=np.float64)
    points = (x - centre) @ root
    offsets, covariance = _value_offsets(points, labels, strata), np.cov(points.T)

    # The axes are those along which the terms differ most. The data's own spread fills in for few terms.
    between = offsets.T @ offsets
    spread = between / max(np.trace(between), 1e-30) + 0.01 * covariance / max(np.trace(covariance), 1e-30)
    axes = np.linalg.eigh(spread)[1][:, ::-1][:, :AXES]
    axes = axes * np.sign(axes[np.abs(axes).argmax(axis=0), range(axes.shape[1])])
    position = (root @ axes).T / max((points @ axes).std(), 1e-12)

    # Coverage must not depend on whether a value is present, so the directions of the values are removed.
    values = np.linalg.svd(offsets, full_matrices=False)[2][: len(root) // 4]
    metric = root - values.T @ (values @ root)
    metric *= _METRIC_SCALE / max(((x - centre) @ metric.T).std(), 1e-12)
    mapped = ((x - centre) @ metric.T).astype(np.float32)
    count = min(_LANDMARKS, max(1, len(np.unique(mapped, axis=0)) // _ROWS_A_LANDMARK))
    weights = np.where(np.isnan(labels).all(axis=1), _ORDINARY_WEIGHT, 1)
    clusters = KMeans(count, n_init=1, max_iter=20, random_state=seed).fit(mapped, sample_weight=weights)
    arrays = {"landmarks": to_fixed(clusters.cluster_centers_)}
    for name, matrix in (("position", position), ("metric", metric)):
        rows, gain = to_int16(matrix)
        arrays |= {f"{name}.rows": rows, f"{name}.gain": gain, f"{name}.bias": -(rows @ centre) * gain}
    return arrays


def fit_short(distances: Array, counts: Array) -> int:
    """The token count at which sampling noise is half of a typical squared distance."""
    squares = np.maximum(distances, 1.0) ** 2
    spreads = [np.log(squares * counts / (counts + short)).var() for short in range(_LONGEST_SHORT + 1)]
    return int(np.argmin(np.round(spreads, 9)))


def conformal_quantile(values: Array, rate: float) -> float:
    """A new value from the same source is at most this with at least that probability."""
    return float(np.sort(values)[min(len(values), math.ceil((len(values) + 1) * rate)) - 1])


def fit_bounds(shifts: Array, rate: float) -> tuple[tuple[int, ...], dict[str, Any]]:
    """A box that holds a paraphrase's shift on every axis at once. A third of the pairs only test it."""
    scaling, calibration, test = (np.abs(shifts[part::3]) for part in range(3))
    scale = np.maximum(np.sqrt((scaling**2.0).mean(axis=0)), 1)
    bounds = np.ceil(scale * conformal_quantile((calibration / scale).max(axis=1), rate)).astype(int)
    held = float((test <= bounds).all(axis=1).mean())
    return tuple(bounds.tolist()), {"stated": rate, "held": held, "test_pairs": len(test)}


def coverage_rates(distances: Array, names: Array, dense: int, sparse: int) -> dict[str, Any]:
    def rates(chosen: Array) -> dict[str, Any]:
        flags = np.searchsorted([dense, sparse], chosen)
        return {
            "rows": len(chosen),
            **dict(zip(("dense", "sparse", "outside"), np.bincount(flags, minlength=3) / len(chosen))),
        }

    return {name: rates(distances[names == name]) for name in sorted(set(names) - {None})}


def geometry(x: Array, gram: Array, centred_gram: Array, seed: int) -> dict[str, Any]:
    points = np.unique(x, axis=0) @ square_roots(centred_gram)[0]
    sample = np.random.default_rng(seed).permutation(points)[:_SAMPLE]
    dimensions = {"gram": gram, "centred_gram": centred_gram, "data": np.cov(points.T)}
    found: dict[str, Any] = {
        "effective_dimension": {name: effective_dimension(matrix) for name, matrix in dimensions.items()}
    }
    if len(sample) <= _NEIGHBOURS:
        return found | {"intrinsic_dimension": None, "curvature": None}
    index = NearestNeighbors(n_neighbors=_NEIGHBOURS).fit(sample)
    near = np.maximum(index.kneighbors()[0], 1e-12)
    paths = shortest_path(index.kneighbors_graph(mode="distance"), directed=False, indices=range(len(sample) // 10))
    chords = np.array([np.linalg.norm(sample - point, axis=1) for point in sample[: len(paths)]])
    usable = np.isfinite(paths) & (chords > 0)
    return found | {
        # The maximum-likelihood estimate from the ratios of neighbours' distances.
        "intrinsic_dimension": 1 / max(np.log(near[:, -1:] / near[:, :-1]).mean(), 1e-12),
        # How much longer the way through neighbours is than the straight line; 1 is flat and well sampled.
        "curvature": np.median(paths[usable] / chords[usable]),
    }


def describe_map(dataset: Dataset, rows: Array, positions: Array, distances: Array) -> dict[str, Any]:
    """What the report draws. It holds no text."""
    shown, present = rows[:: max(1, len(rows) // 800)], dataset.labels == PRESENT
    return {
        "points": [[*positions[row, :2] / UNIT, dataset.examples[row].voice] for row in shown],
        "terms": {term: positions[present[:, at], :2].mean(axis=0) / UNIT for at, term in enumerate(dataset.terms)},
        "density": dict(
            zip(("5%", "25%", "50%", "75%", "95%"), np.percentile(distances[rows], [5, 25, 50, 75, 95]) / UNIT)
        ),
    }
