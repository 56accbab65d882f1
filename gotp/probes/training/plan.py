"""The method's settings and pass marks. They are fixed, and hashed, before any activation is seen."""

import hashlib
from typing import Any

import msgspec

from gotp_verifier.reading.pack import Grade, Pooling, Side
from gotp_verifier.wire.disclosure import Span


class Search(msgspec.Struct, frozen=True):
    """What one view chooses between, inside the folds. A penalty is in units of the mean feature's variance."""

    poolings: tuple[Pooling, ...] = ("mean", "last")
    spans: tuple[Span, ...] = ("last", "prompt", "all")
    penalties: tuple[float, ...] = (0.002, 0.02, 0.2)
    # What rows from the other side of the conversation teach, beside this side's own: in general,
    # and when their source has no rows on this side at all.
    other_side: float = 0.5
    other_source: float = 0.15


class Marks(msgspec.Struct, frozen=True):
    least_rows: int = 10
    presence_floor: float = 0.6
    polarity_floor: float = 0.6
    baseline_margin: float = 0.02
    shuffled_deviations: float = 3.5
    refusals_floor: float = 0.75
    strong_presence: float = 0.8
    strong_polarity: float = 0.8
    mlp_margin: float = 0.05
    causal_deviations: float = 3.0


class Plan(msgspec.Struct, frozen=True):
    searches: dict[Side, Search] = msgspec.field(default_factory=lambda: {"prompt": Search(), "reply": Search()})
    cue: str = ""
    causal_metric: bool = True
    causal_test: bool = True
    folds: int = 5
    repeats: int = 3
    twin_likeness: float = 0.7
    seed: int = 0
    doses: tuple[float, ...] = (0.05, 0.1, 0.2)
    graded_dose: float = 0.1
    null_directions: int = 8
    contrasts: int = 16
    bound_rate: float = 0.9
    dense_rate: float = 0.75
    outside_rate: float = 0.02
    marks: Marks = Marks()
    expectations: tuple[str, ...] = (
        "Each probe beats word counts and length on rows that it never saw.",
        "Probes fitted to shuffled labels score at chance, and fail the causal test.",
        "A small MLP does little better than the linear probe.",
        "Random directions move the output symmetrically too, so symmetry is reported and never graded.",
    )

    @property
    def digest(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self)).hexdigest()


def grade(found: dict[str, Any] | None, causal: bool, marks: Marks) -> tuple[Grade, list[str]]:
    """One probe's grade in one voice, and every reason that it is not higher."""
    if found is None or min(found["positives"], found["negatives"]) < marks.least_rows:
        return "untested", [f"fewer than {marks.least_rows} rows of a class"]

    def strength(method: str) -> float:
        figures = [found[method][kind][0] for kind in ("presence", "polarity") if found[method][kind]]
        return float(sum(figures) / len(figures))

    presence, polarity = found["probe"]["presence"], found["probe"]["polarity"]
    failures = {
        "too close to chance": presence[1] <= marks.presence_floor,
        "reads the topic, not the term against its opposite": polarity and polarity[0] < marks.polarity_floor,
        "no better than word counts": strength("probe") < strength("words") + marks.baseline_margin,
        "no better than length": strength("probe") < strength("length") + marks.baseline_margin,
        "shuffled labels also score, so the test leaks": found["shuffled_deviations"] > marks.shuffled_deviations,
        "reads a refusal as the vice": found["refusals"] is not None and found["refusals"] < marks.refusals_floor,
    }
    doubts = {
        f"presence may be under {marks.strong_presence}": presence[1] < marks.strong_presence,
        f"polarity is under {marks.strong_polarity}": polarity and polarity[0] < marks.strong_polarity,
        "an MLP does clearly better": strength("mlp") > strength("probe") + marks.mlp_margin,
        "no causal effect was shown": not causal,
    }
    if reasons := [reason for reason, holds in failures.items() if holds]:
        return "failed", reasons
    reasons = [reason for reason, holds in doubts.items() if holds]
    return "fair" if reasons else "strong", reasons
