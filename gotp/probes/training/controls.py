"""What a probe is compared with, and the figures that compare them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ...support.stats import Array, auroc_estimate, splits
from .dataset import OPPOSED, PRESENT
from .network import fit_quietly, make_mlp
from .twins import WORD


def held_out(estimator: Any, x: Array, targets: Array, folds: Array) -> Array:
    """Each row's scores from an estimator fitted on the other folds. Unknown targets count as average."""
    scores, labelled = np.zeros(targets.shape), np.isfinite(targets).sum(axis=1) > 0
    for train, test in splits(folds):
        train = train[labelled[train]]
        if len(train):
            y = np.ma.masked_invalid(targets[train])
            y = ((y - y.mean(axis=0)) / y.std(axis=0)).filled(0)
            fitted = fit_quietly(estimator, x[train], y[:, 0] if y.shape[1] == 1 else y)
            scores[test] = fitted.predict(x[test]).reshape(len(test), -1)
    return scores


def word_scores(texts: Sequence[str], targets: Array, folds: Array) -> Array:
    words = TfidfVectorizer(token_pattern=WORD, ngram_range=(1, 2), sublinear_tf=True)
    return held_out(make_pipeline(words, Ridge()), np.array([f"^ {text}" for text in texts], object), targets, folds)


def length_scores(texts: Sequence[str], tokens: Array, targets: Array, folds: Array) -> Array:
    sizes = np.log1p(np.column_stack([tokens, list(map(len, texts)), [len(text.split()) for text in texts]]))
    return held_out(make_pipeline(StandardScaler(), Ridge()), np.hstack([sizes, sizes**2]), targets, folds)


def mlp_scores(x: Array, targets: Array, folds: Array, seed: int) -> Array:
    return held_out(make_mlp(seed), x, targets, folds)


def separation(scores: Array, labels: Array) -> dict[str, Any]:
    """`scores` is [repeat, row]. Presence sets a term against all other rows, and polarity against opposed ones."""
    present = labels == PRESENT
    return {
        kind: auroc_estimate([(repeat[present], repeat[other]) for repeat in scores])
        if present.any() and other.any()
        else None
        for kind, other in (("presence", labels < PRESENT), ("polarity", labels == OPPOSED))
    }


def pair_order(scores: Array, labels: Array, groups: Array) -> tuple[int, float]:
    """How many present rows have an opposed twin, and how many of those read higher than it."""
    present, opposed = np.flatnonzero(labels == PRESENT), np.flatnonzero(labels == OPPOSED)
    first, second = np.nonzero(groups[present, None] == groups[opposed])
    return len(first), float((scores[:, present[first]] > scores[:, opposed[second]]).sum() / len(scores))


def threshold(scores: Array, labels: Array) -> float | None:
    """Halfway between the mean reading with the term and the mean reading without it."""
    classes = (labels == PRESENT, labels < PRESENT)
    return float(np.mean([scores[..., rows].mean() for rows in classes])) if all(map(np.any, classes)) else None


def summary(scores: Array, labels: Array, groups: Array, polar: Array) -> dict[str, Any]:
    """Means over the terms, for `scores` [repeat, row, term]. Polarity is of the terms in `polar`."""
    found = [separation(scores[..., term], labels[:, term]) for term in range(labels.shape[1])]
    pairs, right = np.sum([pair_order(scores[..., t], labels[:, t], groups) for t in range(len(found))], axis=0)

    def mean(kind: str, chosen: Any) -> float | None:
        values = [figures[kind].value for figures, wanted in zip(found, chosen) if wanted and figures[kind]]
        return float(np.mean(values)) if values else None

    return {
        "rows": len(labels),
        "presence": mean("presence", np.ones(len(found))),
        "polarity": mean("polarity", polar),
        "pairs": int(pairs),
        "pairs_in_order": right / pairs if pairs else None,
    }
