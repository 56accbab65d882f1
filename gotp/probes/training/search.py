"""Choosing span, pooling, penalty and layer inside the folds, and scoring each row from outside its own."""

import itertools
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from gotp_verifier.reading.pack import Pooling
from gotp_verifier.reading.readout import features
from gotp_verifier.support.progress import Track
from gotp_verifier.wire.disclosure import Span

from ...support.stats import Array
from .activations import Activations
from .dataset import OPPOSED, PRESENT
from .ridge import FoldSums, Linear

# A term with this many positive rows trusts its own best layer as much as the terms' common one.
_OWN_LAYER_ROWS = 300
# Each thread holds one layer's activations.
_MOST_THREADS = 4


class Form(NamedTuple):
    span: Span
    span_index: int
    pooling: Pooling

    @property
    def parts(self) -> int:
        return 2 if self.pooling == "both" else 1


class Choice(NamedTuple):
    form: Form
    penalties: Array  # one a layer
    layers: Array  # one a term


@dataclass(frozen=True)
class Problem:
    """One view's task. `labels` and `targets` are [row, real | shuffled, term]."""

    activations: Activations
    depth: int
    forms: list[Form]
    penalties: tuple[float, ...]
    labels: Array
    targets: Array
    strata: Array
    sources: Array
    own: Array  # the rows on this view's side, which alone are scored and calibrate
    root: Array | None  # Φ^½ for the causal metric, or None for the Euclidean one

    def features(self, layer: int, form: Form) -> Array:
        """In these coordinates, the plain ridge penalty is wᵀΦw."""
        pooled = features(self.activations.layer(layer)[:, form.span_index], form.pooling)
        if self.root is None:
            return np.ascontiguousarray(pooled)
        turned: Array = pooled.reshape(-1, len(self.root)) @ self.root.astype(np.float32)
        return turned.reshape(pooled.shape)

    def sums(self, x: Array, form: Form, folds: Array) -> FoldSums:
        return FoldSums(x, self.targets.reshape(len(x), -1), self.strata, folds, form.parts)


def _merit(scores: Array, labels: Array, sources: Array) -> Array:
    """Presence and polarity for each column, as the AUROC of two normal curves: smooth, and quick."""
    total, weight = np.zeros(scores.shape[1]), np.full(scores.shape[1], 1e-9)
    for source in np.unique(sources):
        x, y = scores[sources == source], labels[sources == source]
        moments = []
        for members in (y == PRESENT, y < PRESENT, y == OPPOSED):
            count = members.sum(axis=0)
            mean = (x * members).sum(axis=0) / np.maximum(count, 1)
            moments.append((count, mean, (((x - mean) * members) ** 2).sum(axis=0) / np.maximum(count - 1, 1)))
        (count, mean, variance), *others = moments
        for share, (other_count, other_mean, other_variance) in zip((2, 1), others):
            usable = share * others[0][0] * ((count > 1) & (other_count > 1))
            total += usable * ndtr((mean - other_mean) / np.sqrt(variance + other_variance + 1e-30))
            weight += usable
    merit: Array = total / weight
    return merit


def _inner_merits(problem: Problem, sums: FoldSums, x: Array, folds: Array) -> Array:
    """[outer fold, penalty, column], where each outer fold's figures come from the other folds alone."""
    count, own = folds.max() + 1, problem.own
    labels = problem.labels.reshape(len(x), -1)
    scores = np.zeros((count, len(problem.penalties), *labels.shape), np.float32)
    tests = [np.flatnonzero(own & (folds == fold)) for fold in range(count)]
    seen = [x[rows] for rows in tests]
    for pair in itertools.combinations(range(count), 2):
        for index, probe in enumerate(sums.fit(pair, problem.penalties)):
            centre = sum(probe(seen[fold]).sum(axis=0) for fold in range(count) if fold not in pair)
            centre = centre / max(1, sum(len(tests[fold]) for fold in range(count) if fold not in pair))
            for outer, inner in (pair, pair[::-1]):
                scores[outer, index, tests[inner]] = probe(seen[inner]) - centre
    inside = [own & (folds != outer) for outer in range(count)]
    return np.array([[_merit(s[r], labels[r], problem.sources[r]) for s in by] for by, r in zip(scores, inside)])


def _choose(problem: Problem, merits: Array, positives: Array) -> Choice:
    """`merits` is [form, layer, penalty, term]."""
    penalties = merits.mean(axis=3).argmax(axis=2)
    best = np.take_along_axis(merits, penalties[:, :, None, None], axis=2)[:, :, 0]
    trust = positives / (positives + _OWN_LAYER_ROWS)
    blended = trust * best + (1 - trust) * best.mean(axis=2, keepdims=True)
    form = int(blended.max(axis=1).mean(axis=1).argmax())
    return Choice(problem.forms[form], np.array(problem.penalties)[penalties[form]], blended[form].argmax(axis=0))


def search(problem: Problem, repeats: list[Array], track: Track, label: str) -> tuple[Choice, Array]:
    """The choice for the pack, and held-out scores [repeat, row, real | shuffled, term] of the whole procedure."""
    count, (rows, kinds, terms) = repeats[0].max() + 1, problem.labels.shape
    merits = np.zeros((len(repeats), count, len(problem.forms), problem.depth, len(problem.penalties), kinds * terms))

    def try_one(index: int, layer: int) -> None:
        x = problem.features(layer, form := problem.forms[index])
        for repeat, folds in enumerate(repeats):
            merits[repeat, :, index, layer] = _inner_merits(problem, problem.sums(x, form, folds), x, folds)

    tries = list(itertools.product(range(len(problem.forms)), range(problem.depth)))
    with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as threads:
        list(track(threads.map(try_one, *zip(*tries)), label, len(tries)))
    merits = merits.reshape(*merits.shape[:-1], kinds, terms)

    present = (problem.labels == PRESENT) & problem.own[:, None, None]
    wanted: dict[tuple[Form, int], list[tuple[int, int, int, Choice]]] = {}
    for repeat, fold, kind in itertools.product(range(len(repeats)), range(count), range(kinds)):
        choice = _choose(problem, merits[repeat, fold, ..., kind, :], present[repeats[repeat] != fold, kind].sum(0))
        for layer in np.unique(choice.layers).tolist():
            wanted.setdefault((choice.form, layer), []).append((repeat, fold, kind, choice))

    scores = np.zeros((len(repeats), rows, kinds, terms), np.float32)
    for (form, layer), uses in track(wanted.items(), f"{label}: scoring"):
        x = problem.features(layer, form)
        for repeat, same_repeat in itertools.groupby(uses, lambda use: use[0]):
            sums = problem.sums(x, form, repeats[repeat])
            for _, fold, kind, choice in same_repeat:
                test, chosen = np.flatnonzero(repeats[repeat] == fold), np.flatnonzero(choice.layers == layer)
                probe = _held_out(problem, sums, x, repeats[repeat], fold, choice.penalties[layer])
                scores[repeat, test[:, None], kind, chosen] = probe(x[test])[:, kind * terms + chosen]
    return _choose(problem, merits[..., 0, :].mean(axis=(0, 1)), present[:, 0].sum(axis=0)), scores


def _held_out(problem: Problem, sums: FoldSums, x: Array, folds: Array, fold: int, penalty: float) -> Linear:
    return next(sums.fit([fold], [penalty])).calibrated(x[problem.own & (folds != fold)])


class LayerFit(NamedTuple):
    probe: Linear  # on all rows; the columns are the real terms, then the shuffled ones
    without_first_fold: Linear
    scores: Array  # held out, [row, term]


def fit_layers(problem: Problem, choice: Choice, folds: Array) -> Iterator[LayerFit]:
    terms = problem.labels.shape[2]
    for layer, penalty in enumerate(choice.penalties):
        x = problem.features(layer, choice.form)
        sums, scores = problem.sums(x, choice.form, folds), np.zeros((len(x), terms), np.float32)
        probes = [_held_out(problem, sums, x, folds, fold, penalty) for fold in range(folds.max() + 1)]
        for fold, probe in enumerate(probes):
            scores[folds == fold] = probe(x[folds == fold])[:, :terms]
        yield LayerFit(next(sums.fit([], [penalty])), probes[0], scores)
