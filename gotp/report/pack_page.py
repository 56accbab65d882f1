"""A pack's evidence as a page."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from gotp_verifier import Pack
from gotp_verifier.reading.pack import Side, Voice

from ..probes.evidence import Map, ViewEvidence, read_evidence, term_rows
from ..support.files import PUBLIC
from .page import GREY, HIGH, LOW, drawing, figure, label, picture, write_page

_COLOURS = {
    "probe": HIGH,
    "other_metric": "#e6ab02",
    "mlp": "#7570b3",
    "words": LOW,
    "length": "#1b9e77",
    "shuffled": GREY,
}
_COLUMNS = 7


def _baselines(pack: Pack, view: ViewEvidence, voice: Voice, names: dict[str, str]) -> str:
    drawn = figure(9, 1.2 + 0.3 * len(pack.terms))
    for axes, kind in zip(drawn.subplots(1, 2, sharey=True), ("presence", "polarity")):
        for step, (method, colour) in enumerate(_COLOURS.items()):
            found = [term.voices.get(voice) for term in view.terms.values()]
            rows = [(at, getattr(getattr(figures, method), kind)) for at, figures in enumerate(found) if figures]
            y, value, low, high = (
                np.array([(at + (step - 2.5) / 8, *estimate) for at, estimate in rows if estimate]).reshape(-1, 4).T
            )
            axes.hlines(y, low, high, colour, linewidth=0.8)
            axes.plot(value, y, "o", color=colour, markersize=3.5, label=names[method] if kind == "presence" else None)
        if not any(len(line.get_xdata()) for line in axes.lines):
            axes.text(
                0.5,
                0.5,
                "no rows are marked as opposed",
                ha="center",
                transform=axes.transAxes,
                backgroundcolor="white",
            )
        axes.axvline(0.5, color=GREY, linewidth=0.6)
        axes.set(title=f"{kind} (AUROC, with 95% interval)", xlim=(0.2, 1.01), ylim=(len(pack.terms) - 0.4, -0.6))
        axes.set_yticks(range(len(pack.terms)), [label(term.name, term.grades[voice]) for term in pack.header.terms])
    drawn.legend(loc="outside upper center", ncols=len(_COLOURS), frameon=False)
    return picture(drawn)


def _by_layer(pack: Pack, view: ViewEvidence, side: Side) -> str:
    drawn = figure(9, 1 + 0.2 * len(pack.terms))
    axes = drawn.subplots()
    drawn.colorbar(axes.imshow(np.array(view.presence_by_layer, float).T, "viridis", vmin=0.5, vmax=1, aspect="auto"))
    axes.plot(pack.header.views[side].layers, range(len(pack.terms)), "o", color="white", markeredgecolor="black")
    axes.set_yticks(range(len(pack.terms)), map(label, pack.terms))
    axes.set_xlabel("layer (a dot marks the one that is reported)")
    return picture(drawn)


def _doses(view: ViewEvidence) -> str | None:
    tested = {term: found.causal for term, found in view.terms.items() if found.causal and found.causal.doses}
    if not tested:
        return None
    rows = math.ceil(len(tested) / _COLUMNS)
    drawn = figure(9, 0.6 + 1.3 * rows)
    for place, (term, causal) in enumerate(tested.items(), 1):
        axes, (dose, up, down) = drawn.add_subplot(rows, _COLUMNS, place), np.array(causal.doses).T
        axes.axhline(0, color=GREY, linewidth=0.6)
        axes.plot([*-dose[::-1], 0, *dose], [*down[::-1], 0, *up], ".-", color=HIGH if causal.passed else GREY)
        axes.set_title(f"{label(term)[:14]} {causal.deviations:+.1f}", fontsize=8)
        axes.tick_params(labelsize=6)
    drawn.supxlabel("dose", fontsize=9)
    drawn.supylabel("log-probability gained", fontsize=9)
    return picture(drawn)


def _cosines(pack: Pack, view: ViewEvidence) -> str:
    size = min(12, 2.5 + 0.17 * len(pack.terms))
    drawn = figure(size + 1, size)
    axes = drawn.subplots()
    drawn.colorbar(axes.imshow(np.array(view.cosines, float), "RdBu_r", vmin=-1, vmax=1))
    axes.set_xticks(range(len(pack.terms)), map(label, pack.terms), rotation=90)
    axes.set_yticks(range(len(pack.terms)), map(label, pack.terms))
    return picture(drawn)


def draw_map(mapped: Map, here: tuple[list[float], list[float]] | None = None) -> str:
    """`here` is a position and its bounds."""
    drawn = figure(9, 5.5)
    axes = drawn.subplots()
    for voice, colour in (("narration", GREY), ("prompt", LOW), ("reply", "#1b9e77")):
        if points := [point[:2] for point in mapped.points if point[2] == voice]:
            axes.scatter(
                [point[0] for point in points],
                [point[1] for point in points],
                6,
                colour,
                alpha=0.3,
                linewidths=0,
                label=voice,
            )
    # Names are spread down both margins, as the terms themselves lie too close together to be read.
    ordered = sorted(mapped.terms.items(), key=lambda named: named[1][0])
    for edge, half in ((0.01, ordered[: len(ordered) // 2]), (0.99, ordered[len(ordered) // 2 :])):
        for at, (term, point) in enumerate(sorted(half, key=lambda named: named[1][1])):
            line = {"arrowstyle": "-", "color": "#cccccc", "linewidth": 0.5}
            axes.annotate(
                label(term),
                point,
                (edge, (at + 0.5) / len(half)),
                textcoords="axes fraction",
                arrowprops=line,
                ha="left" if edge < 0.5 else "right",
            )
            axes.plot(*point, "k.")
    if here and len(here[0]) > 1:
        (x, y, *_), (across, up, *_) = here
        axes.errorbar(x, y, up, across, "o", color=HIGH, capsize=3, label="this reading")
    axes.margins(x=0.2)
    axes.set(xlabel="first coordinate", ylabel="second coordinate")
    drawn.legend(loc="outside upper center", ncols=4, frameon=False, markerscale=2)
    return picture(drawn)


def write_pack_page(path: Path, pack: Pack) -> None:
    evidence, views = read_evidence(pack), list[dict[str, Any]]()
    metrics = ["probe under Φ", "Euclidean probe"][:: 1 if evidence.plan.get("causal_metric") else -1]
    names = dict(zip(_COLOURS, [*metrics, "small MLP", "word counts", "length", "shuffled labels"]))
    rows = term_rows(pack, evidence)
    with drawing():
        for side, view in sorted(evidence.views.items()):
            voices = dict.fromkeys(
                voice for term in view.terms.values() for voice, found in term.voices.items() if found
            )
            pictures = {"by_layer": _by_layer(pack, view, side), "doses": _doses(view), "cosines": _cosines(pack, view)}
            baselines = {voice: _baselines(pack, view, voice, names) for voice in voices}
            views.append({"side": side, "evidence": view, "baselines": baselines, **pictures})
        drawn_map = draw_map(evidence.manifold)
    write_page(
        path, "pack.html", PUBLIC, pack=pack, evidence=evidence, rows=rows, views=views, names=names, map=drawn_map
    )
