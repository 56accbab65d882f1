"""Fitting one view's probes, and gathering the evidence for them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, get_args

import numpy as np

from gotp_verifier.model.graph import Model
from gotp_verifier.reading.chat import Chat, Layout
from gotp_verifier.reading.pack import Side, View, Voice
from gotp_verifier.reading.readout import features
from gotp_verifier.support.progress import Track
from gotp_verifier.wire.conversation import Conversation, Turn
from gotp_verifier.wire.disclosure import Span

from ...support.stats import Array, auroc, chance_deviation
from ..gram import Gram, square_roots, to_int16
from . import controls
from .activations import Activations
from .causal import Intervention, causal_test
from .dataset import OPPOSED, PRESENT, Dataset
from .plan import Plan
from .ridge import Linear
from .search import Form, Problem, fit_layers, search

_LEAST_CONTRASTS = 4


def up_to_its_text(layout: Layout, conversation: Conversation, reserve: int = 0) -> Chat:
    """Without the markers that follow the last text, which no probe reads."""
    chat = layout.lay_out(layout.dated(conversation), reserve)
    return replace(chat, tokens=chat.tokens[: chat.last[1]])


@dataclass(frozen=True)
class Study:
    """What every step of training shares."""

    model: Model
    dataset: Dataset
    plan: Plan
    layout: Layout
    chats: Sequence[Chat]
    cue: tuple[int, ...]
    spans: Sequence[Span]
    activations: Activations
    gram: Gram
    groups: Array
    repeats: list[Array]
    track: Track

    def lay_out(self, *turns: Turn) -> Chat:
        return up_to_its_text(self.layout, Conversation(turns))

    @cached_property
    def roots(self) -> tuple[Array, Array]:
        return square_roots(self.gram.matrix)


class ViewFit:
    def __init__(self, study: Study, side: Side, own: Array) -> None:
        self.study, self.side, self.own = study, side, own
        self.problem = self._problem(study.plan.causal_metric)
        self.choice, self.scores = search(
            self.problem, study.repeats, study.track, f"Trying each layer and pooling for {side} probes"
        )
        fits = fit_layers(self.problem, self.choice, study.repeats[0])
        self.fits = list(study.track(fits, f"Fitting {side} probes at each layer", self.problem.depth))
        form = self.choice.form
        cue = study.cue if form.pooling != "mean" else ()
        self.view = View(form.span, form.pooling, cue, tuple(self.choice.layers.tolist()))

    def _problem(self, causal_metric: bool) -> Problem:
        study, dataset, options = self.study, self.study.dataset, self.study.plan.searches[self.side]
        forms: dict[Any, Form] = {}
        for span in (span for span in options.spans if span in study.spans):
            # Rules that pick the same tokens in every row, as all do for plain texts, are one choice.
            covered = tuple(chat.spans[span] for chat, own in zip(study.chats, self.own) if own)
            for pooling in options.poolings:
                forms.setdefault((covered, pooling), Form(span, study.spans.index(span), pooling))
        order = self._shuffle(0)
        sources = np.unique(dataset.column("source"), return_inverse=True)[1]
        foreign = np.where(np.isin(sources, sources[self.own]), options.other_side, options.other_source)
        targets = dataset.targets * np.where(self.own, 1, foreign).astype(np.float32)[:, None]
        return Problem(
            activations=study.activations,
            depth=study.model.architecture.layers + 1,
            forms=list(forms.values()),
            penalties=options.penalties,
            labels=np.stack([dataset.labels, dataset.labels[order]], axis=1),
            targets=np.stack([targets, targets[order]], axis=1),
            strata=dataset.strata,
            sources=sources,
            own=self.own,
            root=study.roots[0] if causal_metric else None,
        )

    def _shuffle(self, index: int) -> Array:
        strata, random = self.study.dataset.strata, np.random.default_rng([self.study.plan.seed, index])
        order = np.arange(len(strata))
        for stratum in np.unique(strata):
            order[strata == stratum] = random.permutation(order[strata == stratum])
        return order

    def _unfolded(self, probe: Linear) -> Array:
        """w for each column, as [column, part, width]."""
        inverse_root = self.study.roots[1]
        weights = probe.weights.T.reshape(-1, self.choice.form.parts, len(inverse_root)) @ inverse_root
        unfolded: Array = weights if self.study.plan.causal_metric else weights @ inverse_root
        return unfolded

    @cached_property
    def arrays(self) -> dict[str, Array]:
        form, terms, layers = self.choice.form, len(self.study.dataset.terms), []
        for layer, fit in enumerate(self.fits):
            unfolded = to_int16(self._unfolded(fit.probe)[:terms].reshape(terms, -1))[0]
            rows = self.study.gram.fold(unfolded)
            seen = features(self.study.activations.layer(layer)[self.own, form.span_index], form.pooling)
            probe = Linear(rows.T.astype(np.float64), np.zeros(terms)).calibrated(seen)
            layers.append((unfolded, rows, np.abs(probe.weights).max(axis=0) / 32767, probe.bias))
        names = (f"{self.side}.{name}" for name in ("unfolded", "rows", "gain", "bias"))
        return dict(zip(names, map(np.array, zip(*layers))))

    def evidence(self, baselines: dict[str, Array]) -> dict[str, Any]:
        study, dataset, plan = self.study, self.study.dataset, self.study.plan
        other = self._problem(not plan.causal_metric)
        other = replace(other, labels=other.labels[:, :1], targets=other.targets[:, :1])
        rival = search(other, study.repeats[:1], study.track, f"Comparing metrics for {self.side} probes")[1]
        x = self.problem.features(int(np.bincount(self.choice.layers).argmax()), self.choice.form)
        mlp = controls.mlp_scores(x, self.problem.targets[:, 0], study.repeats[0], plan.seed)
        methods = {"probe": self.scores[:, :, 0], "other_metric": rival[:, :, 0], "mlp": mlp[None], **baselines}

        def summaries(rows: Array) -> dict[str, Any]:
            held = {name: (scores, dataset.labels) for name, scores in methods.items()}
            held["shuffled"] = (self.scores[:, :, 1], self.problem.labels[:, 1])
            return {
                n: controls.summary(s[:, rows], y[rows], study.groups[rows], dataset.polar)
                for n, (s, y) in held.items()
            }

        labelled, voices = self.own & ~np.isnan(dataset.labels).all(axis=1), dataset.column("voice")
        names = sorted({name for example in dataset.examples for name in example.slices})
        slices = {"all": labelled} | {
            n: labelled & [n in example.slices for example in dataset.examples] for n in names
        }
        terms = {}
        for index, term in enumerate(study.track(dataset.terms, f"Testing {self.side} probes causally")):
            terms[term] = {
                "threshold": controls.threshold(self.scores[:, self.own, 0, index], dataset.labels[self.own, index]),
                "voices": {v: self._figures(methods, index, self.own & (voices == v)) for v in get_args(Voice)},
                "causal": self._causal(index, term),
            }
        present, absent = (
            self.own[:, None] & (dataset.labels == PRESENT),
            self.own[:, None] & (dataset.labels < PRESENT),
        )
        return {
            "penalties": self.choice.penalties,
            "summary": {name: summaries(rows) for name, rows in slices.items() if rows.any()},
            "terms": terms,
            "presence_by_layer": [
                [
                    auroc(s[p], s[a]) if p.any() and a.any() else None
                    for s, p, a in zip(fit.scores.T, present.T, absent.T)
                ]
                for fit in self.fits
            ],
            "cosines": self._cosines(),
        }

    def _figures(self, methods: dict[str, Array], term: int, rows: Array) -> dict[str, Any] | None:
        labels, shuffled = self.problem.labels[rows, :, term].T
        positives, negatives = int((labels == PRESENT).sum()), int((labels < PRESENT).sum())
        if not positives or not negatives:
            return None
        found = {name: controls.separation(scores[:, rows, term], labels) for name, scores in methods.items()}
        found["shuffled"] = controls.separation(self.scores[:, rows, 1, term], shuffled)
        chance = found["shuffled"]["presence"]
        scores = methods["probe"][:, rows, term]
        refusals = scores[:, self.study.dataset.column("refusal")[rows] & (labels == OPPOSED)]
        return found | {
            "positives": positives,
            "negatives": negatives,
            "shuffled_deviations": (chance.value - 0.5) / chance_deviation(positives, negatives) if chance else 0.0,
            "refusals": float((refusals < controls.threshold(scores, labels)).mean()) if refusals.size else None,
        }

    def _cosines(self) -> Array:
        """Between the terms' directions under the centred Φ, at the commonest chosen layer."""
        probe = self.fits[int(np.bincount(self.choice.layers).argmax())].probe
        directions = self._unfolded(probe)[: len(self.study.dataset.terms)].sum(axis=1)
        products = directions @ self.study.gram.centred @ directions.T
        lengths = np.sqrt(np.maximum(np.diag(products), 1e-300))
        cosines: Array = products / np.outer(lengths, lengths)
        return cosines

    def _contrasts(self, index: int, term: str) -> list[tuple[Chat, Chat]]:
        """Written contrasts if there are any. If not, rows of the first fold, with twins where they exist."""
        study = self.study

        def spoken(text: str) -> Chat:
            return study.lay_out(Turn("assistant" if self.side == "reply" else "user", text))

        if written := study.dataset.contrasts.get(term):
            return [
                (spoken(contrast.stem + contrast.shows), spoken(contrast.stem + contrast.opposes))
                for contrast in written
            ]
        labels, silent = (
            study.dataset.labels[:, index],
            [term not in example.text.lower() for example in study.dataset.examples],
        )
        usable = (
            self.own & (study.repeats[0] == 0) & silent & [example.text != "" for example in study.dataset.examples]
        )
        others, pairs = np.flatnonzero(usable & (labels < PRESENT)).tolist(), []
        for row in np.flatnonzero(usable & (labels == PRESENT))[: min(len(others), study.plan.contrasts)]:
            others.remove(
                twin := min(others, key=lambda other: (study.groups[other] != study.groups[row], labels[other]))
            )
            pairs.append((study.chats[row], study.chats[twin]))
        return pairs

    def _causal(self, index: int, term: str) -> dict[str, Any] | None:
        study, plan, layer = self.study, self.study.plan, int(self.choice.layers[index])
        if not plan.causal_test or len(pairs := self._contrasts(index, term)) < _LEAST_CONTRASTS:
            return None
        fit = self.fits[layer]
        # Rows from the data must not have taught the direction that they test.
        probe = fit.probe if term in study.dataset.contrasts else fit.without_first_fold
        x, folds = self.problem.features(layer, self.choice.form), np.zeros_like(study.repeats[0])
        orders = [self._shuffle(1 + count) for count in range(plan.null_directions + 1)]
        targets = self.problem.targets[np.array(orders).T, 0, index]
        sums = replace(self.problem, targets=targets).sums(x, self.choice.form, folds)
        shuffled = next(sums.fit([], [self.choice.penalties[layer]]))
        files = study.model.files
        (word,) = files.rows("unembedding", np.array(files.tokenizer.encode(f" {term}")[:1]))
        directions = self._unfolded(probe)[index].sum(axis=0), self._unfolded(shuffled).sum(axis=1), word
        return causal_test(Intervention(study.model, pairs, layer), *directions, plan, index)
