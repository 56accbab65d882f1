"""From a dataset to a pack, with every control run and its evidence inside."""

import json
from itertools import islice
from pathlib import Path
from typing import Any, get_args

import msgspec
import numpy as np
from threadpoolctl import threadpool_limits

from gotp_verifier import InputError, Pack
from gotp_verifier.model.graph import Model
from gotp_verifier.reading.chat import Chat
from gotp_verifier.reading.pack import Manifold, PackHeader, Side, Source, Term, Voice
from gotp_verifier.reading.pooling import BATCH_TOKENS, Job, batches, pool
from gotp_verifier.reading.reader import Reader
from gotp_verifier.support.progress import Track, silent
from gotp_verifier.wire.conversation import Conversation, Turn

from ...attest.messages import tell_never_seen
from ...support.stats import Array, grouped_folds, rounded
from .. import corpus_files
from ..gram import Gram
from . import controls, manifold
from .activations import Activations, default_cache
from .chat_format import derive_layout, plain_format
from .dataset import OPPOSED, PRESENT, Dataset
from .labelled import LEAST_OF_A_CLASS, check_classes
from .plan import Plan, grade
from .twins import twin_groups
from .views import Study, ViewFit, up_to_its_text

# Means over tokens tell texts apart best at about this share of the depth.
_MANIFOLD_DEPTH = 0.6
_LEAST_PARAPHRASES = 60


def train(
    model: Model,
    dataset: Dataset,
    name: str,
    plan: Plan | None = None,
    cache: Path | None = None,
    track: Track = silent,
) -> Pack:
    """Activations in a given `cache` folder are kept. Those in the default one go when training succeeds."""
    plan = plan or Plan()
    plan_digest, study = plan.digest, _prepare(model, dataset, plan, cache or default_cache(), track)
    # NumPy and SciPy each bring a pool of BLAS threads. On these many small problems the two only fight.
    with threadpool_limits(1, "blas"):
        pack = _fit(study, name, plan_digest)
    if cache is None:
        study.activations.discard()
    return pack


def _fit(study: Study, name: str, plan_digest: str) -> Pack:
    model, dataset, plan = study.model, study.dataset, study.plan
    fits = {side: ViewFit(study, side, own) for side, own in _sides(dataset).items()}

    texts, folds = [example.text for example in dataset.examples], study.repeats[0]
    sizes = np.array([end - start for start, end in (chat.last for chat in study.chats)])
    baselines = {
        "words": controls.word_scores(texts, dataset.targets, folds)[None],
        "length": controls.length_scores(texts, sizes, dataset.targets, folds)[None],
    }
    views = {side: fit.evidence(baselines) for side, fit in fits.items()}
    grades = {term: _grades(views, term, plan) for term in dataset.terms}

    files, a = model.files, model.architecture
    arrays = {key: array for fit in fits.values() for key, array in fit.arrays.items()}
    draft = PackHeader(
        version=2,
        name=name,
        arithmetic=model.arithmetic.name,
        model=model.digest,
        model_name=files.name,
        hub_id=files.hub_id,
        source=Source(files.commit, files.template_digest),
        gram=study.gram.digest,
        width=a.width,
        depth=a.layers + 1,
        chat=plain_format(files),
        terms=tuple(Term(term, {voice: graded[0] for voice, graded in by.items()}) for term, by in grades.items()),
        views={side: fit.view for side, fit in fits.items()},
        manifold=Manifold(max(1, round(_MANIFOLD_DEPTH * a.layers)), (0,), a.width, 1, 0, 0, 0),
        evidence="",
    )
    calibrated, mapped = _map(study, draft, arrays)
    declared = len({example.group or row for row, example in enumerate(dataset.examples)})
    evidence = {
        "plan": msgspec.to_builtins(plan),
        "plan_sha256": plan_digest,
        "sources": dataset.sources,
        "rows": len(dataset.examples),
        "groups": {"declared": declared, "after_joining_twins": len(np.unique(study.groups))},
        "reasons": {term: {voice: graded[1] for voice, graded in by.items()} for term, by in grades.items()},
        "views": views,
        "manifold": mapped,
    }
    text = json.dumps(rounded(evidence), separators=(",", ":"))
    return Pack.build(msgspec.structs.replace(draft, manifold=calibrated, evidence=text), arrays)


def _prepare(model: Model, dataset: Dataset, plan: Plan, cache: Path, track: Track) -> Study:
    check_classes(dataset)
    layout = derive_layout(model.files)
    cue, chats = tuple(layout.tokenizer.encode(plan.cue)), list[Chat]()
    told: set[str] = set()
    for example in dataset.examples:
        try:
            chats.append(up_to_its_text(layout, example.conversation, len(cue)))
            if example.paraphrase:
                up_to_its_text(layout, Conversation(_reworded(example.turns, example.paraphrase)))
        except InputError as error:
            raise InputError(f"{example.where}: {error}") from None

    for chat in chats:
        tell_never_seen(chat, told)

    # The same prompt with two replies is a pair of twins too.
    declared = [
        example.group or (repr(example.turns[:-1]) if len(example.turns) > 1 and example.side == "reply" else None)
        for example in dataset.examples
    ]
    groups = twin_groups([example.text for example in dataset.examples], declared, plan.twin_likeness)
    for term, labels in zip(dataset.terms, dataset.labels.T):
        if min(len(np.unique(groups[rows])) for rows in (labels == PRESENT, labels < PRESENT)) < plan.folds:
            raise InputError(
                f"{term}: once twins and the group column are joined, a class has fewer than {plan.folds} separate"
                " groups, so nothing could be held out; add more varied rows"
            )
    repeats = [grouped_folds(groups, plan.folds, plan.seed + repeat) for repeat in range(plan.repeats)]

    spans = list(dict.fromkeys(span for search in plan.searches.values() for span in search.spans))
    spans = spans if any(len(chat.turns) > 1 for chat in chats) else spans[:1]
    jobs = [
        Job(chat.tokens, [chat.spans[span] for span in spans], [cue] * len(spans), preamble=chat.preamble)
        for chat in chats
    ]
    activations = Activations(model, jobs, cache, track)
    gram = Gram(model.files)
    return Study(model, dataset, plan, layout, chats, cue, spans, activations, gram, groups, repeats, track)


def _sides(dataset: Dataset) -> dict[Side, Array]:
    """Prompts and replies get probes of their own when each has enough rows of every class."""
    sides = {side: dataset.column("side") == side for side in get_args(Side)}
    classes = np.hstack([dataset.labels == PRESENT, dataset.labels < PRESENT])
    if all(classes[rows].sum(axis=0).min() >= LEAST_OF_A_CLASS for rows in sides.values()):
        return sides
    return {max(sides, key=lambda side: sides[side].sum()): np.ones(len(classes), bool)}


def _grades(views: dict[Side, Any], term: str, plan: Plan) -> dict[Voice, Any]:
    grades = {}
    for voice in get_args(Voice):
        found = views.get("reply" if voice == "reply" else "prompt", next(iter(views.values())))["terms"][term]
        grades[voice] = grade(found["voices"][voice], bool(found["causal"] and found["causal"]["passed"]), plan.marks)
    return grades


def _reworded(turns: tuple[Turn, ...], text: str) -> tuple[Turn, ...]:
    return (*turns[:-1], Turn(turns[-1].role, text))


def _map(study: Study, draft: PackHeader, arrays: dict[str, Array]) -> tuple[Manifold, dict[str, Any]]:
    """Adds the manifold to `arrays`. One fold sets its thresholds, another tests them, and the rest fit it."""
    dataset, plan, folds = study.dataset, study.plan, study.repeats[0]
    pooled, sides = study.activations.layer(draft.manifold.layer), dataset.column("side")
    rules = [draft.views.get(side, next(iter(draft.views.values()))).span for side in sides]
    counts = np.array([len(range(*chat.spans[rule])) for chat, rule in zip(study.chats, rules)])
    x, fitting = pooled[range(len(pooled)), [study.spans.index(rule) for rule in rules], 0], folds >= 2
    arrays |= manifold.fit_manifold(
        x[fitting], dataset.labels[fitting], dataset.strata[fitting], study.gram.centred, plan.seed
    )

    # Where there are unlabelled, everyday rows, it is their rates that users will see.
    ordinary = np.isnan(dataset.labels).all(axis=1) & (folds == 0)
    held_out = ordinary if ordinary.sum() * plan.outside_rate >= 1 else folds == 0
    sized = msgspec.structs.replace(
        draft.manifold, bounds=(0,) * len(arrays["position.bias"]), landmarks=len(arrays["landmarks"])
    )

    def reader_of(shape: Manifold) -> Reader:
        return Reader(study.model, [Pack.build(msgspec.structs.replace(draft, manifold=shape), arrays)])

    unscaled = np.array(reader_of(sized).readouts[0].place(x[held_out], counts[held_out].tolist())[1])
    reader = reader_of(sized := msgspec.structs.replace(sized, short=manifold.fit_short(unscaled, counts[held_out])))
    positions, distances = map(np.array, reader.readouts[0].place(x, counts.tolist()))
    calibration = distances[held_out]
    dense, sparse = (
        int(manifold.conformal_quantile(calibration, rate)) for rate in (plan.dense_rate, 1 - plan.outside_rate)
    )

    pairs = [(example.turns, example.paraphrase) for example in dataset.examples if example.paraphrase]
    own_pairs = len(pairs) >= _LEAST_PARAPHRASES
    pairs = pairs if own_pairs else corpus_files.paraphrases()
    shuffled = [pairs[index] for index in np.random.default_rng(plan.seed).permutation(len(pairs))]
    chats = [study.lay_out(*turns) for first, text in shuffled for turns in (first, _reworded(first, text))]
    placed = _positions(reader, chats, study.track)
    bounds, held = manifold.fit_bounds(placed[::2] - placed[1::2], plan.bound_rate)
    test, labels = folds == 1, dataset.labels
    kinds = {
        "source": np.array([f"{example.source}, {example.voice}" for example in dataset.examples]),
        "tradition": dataset.column("tradition"),
        "label": np.array([_polarity(row) for row in labels], object),
    }
    return msgspec.structs.replace(sized, bounds=bounds, dense=dense, sparse=sparse), {
        "bounds": held | {"paraphrases": "the data's own" if own_pairs else "the GoTP corpus"},
        "coverage": {
            by: manifold.coverage_rates(distances[test], names[test], dense, sparse) for by, names in kinds.items()
        },
        **manifold.geometry(x, study.gram.matrix, study.gram.centred, plan.seed),
        **manifold.describe_map(dataset, np.flatnonzero(test), positions, distances),
    }


def _positions(reader: Reader, chats: list[Chat], track: Track) -> Array:
    """A position needs neither the cue nor the layers after the manifold's."""
    model, layer, found = reader.model, reader.packs[0].header.manifold.layer, []
    jobs = [reader.job(chat)._replace(cues=()) for chat in chats]
    for batch in batches(
        track(jobs, "Reading paraphrases, to set the position's bounds"), lambda job: len(job.tokens), BATCH_TOKENS
    ):
        pooled = pool(model, batch, islice(model.run([job.tokens for job in batch]), layer + 1))
        counts = [end - start for job in batch for start, end in job.spans]
        found += reader.readouts[0].place(np.array([result.vectors[0, layer, 0] for result in pooled]), counts)[0]
    return np.array(found)


def _polarity(labels: Array) -> str | None:
    """The row's label for the first term that marks it."""
    if np.isnan(labels).all():
        return None
    marks = labels[(labels == PRESENT) | (labels == OPPOSED)]
    return {PRESENT: "present", OPPOSED: "opposed"}[marks[0]] if len(marks) else "absent"
