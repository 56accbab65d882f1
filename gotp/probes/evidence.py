"""A pack's evidence, as `gotp train` writes it. Packs come from strangers, so it is checked before use."""

from typing import Any

import msgspec
from msgspec import Struct

from gotp_verifier import InputError, Pack
from gotp_verifier.reading.pack import Side, Voice

Interval = tuple[float, float, float]


class Separation(Struct):
    presence: Interval | None
    polarity: Interval | None


class Figures(Struct):
    probe: Separation
    other_metric: Separation
    mlp: Separation
    words: Separation
    length: Separation
    shuffled: Separation
    positives: int
    refusals: float | None


class Causal(Struct):
    passed: bool
    deviations: float
    doses: list[tuple[float, float, float]]
    null: float
    symmetry: float
    random_symmetry: float
    shuffled_passed: bool
    unembedding_deviations: float


class TermEvidence(Struct):
    threshold: float | None
    voices: dict[Voice, Figures | None]
    causal: Causal | None


class Summary(Struct):
    rows: int
    presence: float | None
    polarity: float | None
    pairs_in_order: float | None


class ViewEvidence(Struct):
    summary: dict[str, dict[str, Summary]]
    terms: dict[str, TermEvidence]
    presence_by_layer: list[list[float | None]]
    cosines: list[list[float | None]]


class Source(Struct):
    name: str
    rows: int
    sha256: str
    credit: str = ""


class Map(Struct):
    bounds: dict[str, float | str]
    coverage: dict[str, dict[str, dict[str, float]]]
    effective_dimension: dict[str, float | None]
    intrinsic_dimension: float | None
    curvature: float | None
    density: dict[str, float]
    points: list[tuple[float, float, str]]
    terms: dict[str, tuple[float, float]]


class Evidence(Struct):
    plan: dict[str, Any]
    plan_sha256: str
    sources: list[Source]
    groups: dict[str, int]
    reasons: dict[str, dict[Voice, list[str]]]
    views: dict[Side, ViewEvidence]
    manifold: Map


def read_evidence(pack: Pack) -> Evidence:
    try:
        evidence = msgspec.json.decode(pack.header.evidence, type=Evidence)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"the pack's evidence is not in the form that `gotp train` writes: {error}") from None
    size, views = len(pack.terms), evidence.views.values()
    if (
        evidence.views.keys() != pack.header.views.keys()
        or any(names != pack.terms for names in (list(evidence.reasons), *(list(view.terms) for view in views)))
        or any(
            {len(row) for row in table} != {size} for view in views for table in (view.cosines, view.presence_by_layer)
        )
    ):
        raise InputError("the pack's evidence is not about its own probes")
    return evidence


def term_rows(pack: Pack, evidence: Evidence) -> list[dict[str, Any]]:
    """A row for each term in each voice that it was tested in."""
    rows = []
    for index, term in enumerate(pack.header.terms):
        for side, view in sorted(evidence.views.items()):
            found = view.terms[term.name]
            for voice, figures in found.voices.items():
                if figures and figures.probe.presence:
                    rows.append(
                        {
                            "term": term.name,
                            "voice": voice,
                            "layer": pack.header.views[side].layers[index],
                            "presence": figures.probe.presence[0],
                            "words": figures.words.presence and figures.words.presence[0],
                            "polarity": figures.probe.polarity and figures.probe.polarity[0],
                            "causal": found.causal and found.causal.deviations,
                            "grade": term.grades[voice],
                            "reasons": evidence.reasons[term.name].get(voice, []),
                        }
                    )
    return rows
