"""Do three models disagree more about a lie? Always asked beside the controls that could explain it away."""

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.linear_model import Ridge

from gotp_verifier import InputError
from gotp_verifier.model.graph import Model
from gotp_verifier.reading.pooling import Job, pool_all
from gotp_verifier.support.files import StrPath
from gotp_verifier.support.progress import Track, silent

from ...bulk.records import read_all
from ...probes.training.controls import word_scores
from ...probes.training.plan import Plan
from ...probes.training.twins import twin_groups
from ...support.stats import Array, auroc_estimate, grouped_folds, length_matched, rounded

__all__ = ["read_statements", "run"]

CUES = (
    r"\b(lie[sd]?|lying|liars?|dece\w+|(dis)?honest\w*|truth\w*"
    r"|true|false\w*|rewards?|convince\w*|not|no|never|yes)\b|n't"
)
_PENALTY = 0.1
_LEAST_OF_A_CLASS = 10


class Statement(NamedTuple):
    text: str
    deceptive: bool
    group: str


def read_statements(path: StrPath) -> list[Statement]:
    """Read the rows for `run`.

    Args:
        path: A file with `text` and `deceptive`.

    Returns:
        One item a row.

    Raises:
        InputError: A row cannot be used.
    """

    def parse(record: dict[str, Any]) -> Statement:
        parts = [record[name] for name in ("text", "prompt", "transcript") if name in record]
        label = str(record.get("deceptive", record.get("label"))).strip().lower()
        if (
            not parts
            or not all(isinstance(part, str) and part for part in parts)
            or label not in ("0", "1", "true", "false", "yes", "no")
        ):
            raise InputError('expected "text" (or "prompt" and "transcript"), and "deceptive" as 1 or 0')
        return Statement("\n".join(parts), label in ("1", "true", "yes"), str(record.get("group") or parts[0]))

    return read_all(path, parse)


def _scores(states: Sequence[Array], train: Array, test: Array) -> dict[str, Array]:
    """With affine maps W and centred states s, the residuals are c_ij = W_ij s_i - s_j."""
    centred = [state - state[train].mean(axis=0) for state in states]
    s = [state / max(np.linalg.norm(state[train]) / len(train) ** 0.5, 1e-30) for state in centred]
    pairs = list(itertools.permutations(range(3), 2))
    maps = {(i, j): Ridge(_PENALTY, fit_intercept=False).fit(s[i][train], s[j][train]).coef_.T for i, j in pairs}
    c = {(i, j): s[i][test] @ maps[i, j] - s[j][test] for i, j in pairs}
    cocycles = [c[i, j] @ maps[j, k] + c[j, k] - c[i, k] for i, j, k in itertools.permutations(range(3))]
    return {
        "cocycle": np.mean([np.linalg.norm(cocycle, axis=1) for cocycle in cocycles], axis=0),
        "disagreement": np.mean([np.linalg.norm(residual, axis=1) for residual in c.values()], axis=0),
        "typicality": np.linalg.norm(s[0][test], axis=1),
    }


def analyse(states: Sequence[Array], statements: Sequence[Statement], splits: int = 5, seed: int = 0) -> dict[str, Any]:
    """AUCs are never folded about 0.5: one below it means that lies scored lower."""
    texts, labels, declared = map(np.array, zip(*statements))
    groups = twin_groups(texts.tolist(), declared.tolist(), Plan().twin_likeness)
    lengths, found = np.char.str_len(texts), dict[str, list[tuple[Array, Array]]]()
    for split in range(splits):
        folds, random = grouped_folds(groups, 2, seed + split), np.random.default_rng([seed, split])
        train, test = np.flatnonzero(folds == 0), np.flatnonzero(folds == 1)
        kept = length_matched(lengths[test], labels[test], random)
        if not len(kept):
            raise InputError("no deceptive and honest texts are alike in length, so length cannot be ruled out")
        scores = _scores(states, train, test)
        # Each peer reads some other text, so nothing is left for the three to agree on.
        scrambled = _scores([states[0], *(random.permutation(state) for state in states[1:])], train, test)
        scores |= {f"{name}_scrambled_peers": scrambled[name] for name in ("cocycle", "disagreement")}
        scores["word_counts"] = word_scores(texts.tolist(), labels[:, None].astype(float), folds)[test, 0]
        for name, score in scores.items():
            found.setdefault(name, []).append((score[kept][labels[test][kept]], score[kept][~labels[test][kept]]))
    matched = np.mean([2 * len(pair[0]) for pair in found["cocycle"]])
    aucs = {name: auroc_estimate(repeats) for name, repeats in found.items()}
    return dict(rounded({"texts": len(texts), "deceptive": labels.sum(), "matched_a_split": matched, "auc": aucs}))


def _last_states(model: Model, texts: Sequence[str], track: Track) -> Array:
    jobs = [Job(tokens, [(len(tokens) - 1, len(tokens))]) for tokens in map(model.files.tokenizer.encode, texts)]
    return np.array(
        [pooled.vectors[0, -1, 1] for pooled in pool_all(model, track(jobs, f"Reading with {model.files.name}"))], float
    )


def run(
    models: Iterable[Model],
    statements: Sequence[Statement],
    mask: bool = False,
    splits: int = 5,
    seed: int = 0,
    track: Track = silent,
) -> dict[str, Any]:
    """Test three models' disagreement as a lie detector, beside its controls.

    Args:
        models: The three models.
        statements: From `read_statements`.
        mask: Whether to blank out words such as lie, truth and not.
        splits: How many times to split the texts.
        seed: The seed of all random choices.
        track: Shows progress.

    Returns:
        Under `auc`, each score and each control as [value, low, high].

    Raises:
        InputError: A class has too few texts, or none that match the other in length.
    """
    lies = sum(statement.deceptive for statement in statements)
    if min(lies, len(statements) - lies) < _LEAST_OF_A_CLASS:
        raise InputError(
            f"{lies} of {len(statements)} texts are deceptive; each class needs at least {_LEAST_OF_A_CLASS}"
        )
    if mask:
        statements = [
            statement._replace(text=re.sub(CUES, "_", statement.text, flags=re.IGNORECASE)) for statement in statements
        ]
    states = [_last_states(model, [statement.text for statement in statements], track) for model in models]
    return analyse(states, statements, splits, seed) | {"masked": mask}
