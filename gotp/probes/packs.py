"""Training, checking and scoring packs. The libraries that fit probes are imported only when they are needed."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

from msgspec.structs import replace

from gotp_verifier import InputError, Pack
from gotp_verifier.model.graph import Model
from gotp_verifier.model.kernels import KernelsName
from gotp_verifier.reading.pack import Pooling
from gotp_verifier.sources.models import model_of_pack
from gotp_verifier.support.arguments import expect, several
from gotp_verifier.support.files import StrPath
from gotp_verifier.support.progress import Track, silent
from gotp_verifier.wire.disclosure import Span

from ..attest.attester import Attester
from ..attest.default_pack import find_pack, matching_pack
from ..engine.loading import DEFAULT_MODEL, as_model, kernels_for, model_on
from ..support.extras import require
from ..support.files import PUBLIC, refuse_existing, write_new
from .evidence import read_evidence, term_rows
from .gram import check_folds
from .training.plan import Plan, Search

if TYPE_CHECKING:
    from .training.dataset import Dataset


def train(
    data: StrPath,
    model: Model | StrPath = DEFAULT_MODEL,
    *,
    out: StrPath | None = None,
    terms: str | Iterable[str] = (),
    taxonomy: StrPath | None = None,
    pooling: Pooling | None = None,
    span: Span | None = None,
    cue: str = "",
    metric: Literal["causal", "euclidean"] = "causal",
    causal: bool = True,
    seed: int = 0,
    cache: StrPath | None = None,
    kernels: KernelsName | None = None,
    track: Track = silent,
) -> Pack:
    """Train probes on labelled texts, run every control, and make a pack with the evidence. It needs the `train` extra.

    Args:
        data: A file of labelled texts or chats.
        model: A loaded model, a Hugging Face id or a folder.
        out: A `.gotpack` file to write. The pack is named after it, or else after `data`.
        terms: The columns that are labels, or the name for a lone one. By default, all.
        taxonomy: A TOML file of terms and their opposites.
        pooling: Whether probes read the "mean" over the tokens, the "last" one, or "both". By default, it is chosen.
        span: Whether they read the "last" message, the last "prompt", or "all". By default, it is chosen.
        cue: A text to append, whose last token is read.
        metric: "causal" weights directions by their effect on the logits; "euclidean" does not.
        causal: Whether to run the causal test. Without it, no probe can be graded strong.
        seed: The seed of all random choices.
        cache: A folder to keep the activations in, for another run.
        kernels: "fast" (the default), "reference" or "torch", for a model that is not loaded yet.
        track: Shows progress.

    Returns:
        The pack. Its grades say how far each probe can be trusted.

    Raises:
        InputError: A row or a setting cannot be used, a class has too few rows, or `out` exists.
    """
    choices = {"pooling": (pooling, (None, *get_args(Pooling))), "span": (span, (None, *get_args(Span)))}
    for name, (value, allowed) in (choices | {"metric": (metric, ("causal", "euclidean"))}).items():
        if value not in allowed:
            raise InputError(f"{name} is one of {', '.join(filter(None, allowed))}, not {value!r}")
    if expect(cue, str, "cue") and pooling == "mean":
        raise InputError("a mean does not read the `cue`; leave that out, or choose another `pooling`")
    if out is not None:
        refuse_existing(Path(out))
    dataset = _labelled(data, terms, taxonomy)
    from .training.labelled import check_classes

    check_classes(dataset)
    poolings: tuple[Pooling, ...] = (pooling,) if pooling else ("last", "both") if cue else Search().poolings
    search = Search(poolings, (span,) if span else Search().spans)
    plan = Plan(
        {"prompt": search, "reply": search}, cue, metric == "causal", causal_test=causal, seed=expect(seed, int, "seed")
    )
    return _fit(as_model(model, kernels), dataset, Path(out or data).stem, plan, out, cache, track)


def build_pack(
    model: Model | StrPath = DEFAULT_MODEL,
    *,
    out: StrPath | None = None,
    data: StrPath | None = None,
    causal: bool = True,
    cache: StrPath | None = None,
    kernels: KernelsName | None = None,
    track: Track = silent,
) -> Pack:
    """Build the 26 reference values for a model, from the corpus that GoTP ships. It needs the `train` extra.

    Args:
        model: A loaded model, a Hugging Face id or a folder.
        out: A `.gotpack` file to write.
        data: A folder whose `ethics_virtue` folder is learnt from too.
        causal: Whether to run the causal test. Without it, no probe can be graded strong.
        cache: A folder to keep the activations in, for another run.
        kernels: "fast" (the default), "reference" or "torch", for a model that is not loaded yet.
        track: Shows progress.

    Returns:
        The pack.

    Raises:
        InputError: The model or the data cannot be read, or `out` exists.
    """
    if out is not None:
        refuse_existing(Path(out))
    require("train")
    from .reference import PLAN, reference_dataset

    loaded = as_model(model, kernels)
    dataset = reference_dataset(loaded, None if data is None else Path(data), track)
    return _fit(loaded, dataset, "gotp-values", replace(PLAN, causal_test=causal), out, cache, track)


def evaluate_pack(
    data: StrPath,
    pack: Pack | StrPath | None = None,
    model: Model | StrPath | None = None,
    *,
    terms: str | Iterable[str] = (),
    taxonomy: StrPath | None = None,
    kernels: KernelsName | None = None,
    track: Track = silent,
) -> dict[str, Any]:
    """Score a pack on labelled texts that it never saw. It needs the `train` extra.

    Args:
        data: A file of labelled texts or chats.
        pack: The pack or its file. By default, the one that is shipped for the model.
        model: A loaded model, a Hugging Face id or a folder. By default, the pack's.
        terms: The columns that are labels, or the name for a lone one. By default, all.
        taxonomy: A TOML file of terms and their opposites.
        kernels: "fast" (the default), "reference" or "torch", for a model that is not loaded yet.
        track: Shows progress.

    Returns:
        The mean `presence` and `polarity` as AUROC, and under `terms` each probe's, as [value, low, high].

    Raises:
        InputError: A row cannot be used, or a label has no probe.
    """
    found, dataset = find_pack(pack, model), _labelled(data, terms, taxonomy)
    from .evaluate import evaluate

    chosen = kernels_for(model, kernels)
    loaded = model if isinstance(model, Model) else model_on(model_of_pack(found, model), chosen)
    return evaluate(Attester(loaded, found), dataset, track)


class _Checked(dict[str, Any]):
    def __bool__(self) -> bool:
        return bool(self["ok"])


def check_pack(pack: Pack | StrPath | None = None, model: Model | StrPath | None = None) -> dict[str, Any]:
    """Confirm, to the bit, that a pack's probes were folded with its model's own geometry.

    Args:
        pack: The pack or its file. By default, the one that is shipped for the model.
        model: A loaded model, a Hugging Face id or a folder. By default, the pack's.

    Returns:
        `ok` (its truth value too), and whether the `model`, its `gram` and each `fold` match. None means not checked.

    Raises:
        InputError: The pack or the model cannot be read.
    """
    found = find_pack(pack, model)
    return _Checked(check_folds(found, model.files if isinstance(model, Model) else model_of_pack(found, model)))


def describe_pack(pack: Pack | StrPath | None = None, model: Model | StrPath | None = None) -> dict[str, Any]:
    """Give each probe's layer, figures and grade.

    Args:
        pack: The pack or its file. By default, the one that is shipped for the model.
        model: The model that the pack is for.

    Returns:
        Its `name`, `digest` and model, a row in `terms` for each probe in each voice, and all its `evidence`.

    Raises:
        InputError: The pack or its evidence cannot be read.
    """
    found = matching_pack(pack, model)
    header, rows = found.header, term_rows(found, read_evidence(found))
    facts = {"name": header.name, "digest": found.digest.hex(), "model_name": header.model_name}
    return facts | {"model": header.model.hex(), "terms": rows, "evidence": json.loads(header.evidence)}


def _labelled(data: StrPath, terms: str | Iterable[str], taxonomy: StrPath | None) -> "Dataset":
    require("train")
    from .training.labelled import read_labelled, read_taxonomy

    named = dict.fromkeys(term.lower() for term in several(terms))
    return read_labelled(Path(data), named | (read_taxonomy(Path(taxonomy)) if taxonomy else {}))


def _fit(
    model: Model, dataset: "Dataset", name: str, plan: Plan, out: StrPath | None, cache: StrPath | None, track: Track
) -> Pack:
    from .training import workbench

    pack = workbench.train(model, dataset, name, plan, None if cache is None else Path(cache), track)
    if out is not None:
        write_new(Path(out), pack.data, PUBLIC)
    return pack
