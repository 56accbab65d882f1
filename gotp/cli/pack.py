"""`gotp train` and `gotp pack ...`."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from gotp_verifier import InputError, Pack
from gotp_verifier.model.checkpoint import Checkpoint
from gotp_verifier.model.locate import fetch_checkpoint, open_checkpoint
from gotp_verifier.progress import track
from gotp_verifier.reading.chat import Span
from gotp_verifier.reading.library import shipped_packs
from gotp_verifier.reading.pack import Pooling
from gotp_verifier.terminal import JsonFlag, application, emit, say

from ..attest.attester import Attester, default_pack
from ..extras import require
from ..files import PUBLIC, refuse_existing, write_new
from ..kernels import DEFAULT_MODEL, load_model, model_on
from ..packs.gram import check_pack
from . import chart
from .options import KernelsFlag, ModelName, Seed

app = application(help="Look into, check and build probe packs.")

PackFile = Annotated[Path | None, typer.Argument(metavar="[PACK]", help="By default, the model's shipped pack.")]
PackModel = Annotated[
    str | None, typer.Option("--model", help="A Hugging Face id or a folder. By default, the pack's.")
]
Data = Annotated[Path, typer.Argument(metavar="DATA", help="Labelled texts or chats, as CSV or JSON Lines.")]
Out = Annotated[Path, typer.Option(metavar="X.gotpack", help="Where to write the pack.")]
Terms = Annotated[list[str] | None, typer.Option("--term", help="A probe's name, or its column. May be repeated.")]
TaxonomyFile = Annotated[
    Path | None, typer.Option("--taxonomy", metavar="FILE.toml", help="Terms and their opposites.")
]
Cache = Annotated[Path | None, typer.Option(metavar="FOLDER", help="Keep the activations here, for another run.")]
Causal = Annotated[bool, typer.Option(help="Without the causal test, no probe can be graded strong.")]


def find_pack(path: Path | None, model: str | None) -> Pack:
    if path:
        return Pack.load(path)
    named = [pack for pack in shipped_packs() if pack.header.hub_id == (model or DEFAULT_MODEL)]
    return named[0] if named else default_pack(open_checkpoint(model or DEFAULT_MODEL))


def _checkpoint(pack: Pack, model: str | None) -> Checkpoint:
    if not (model or pack.header.hub_id):
        raise InputError(f"the pack names no Hugging Face id; give the folder of {pack.header.model_name} with --model")
    return open_checkpoint(model) if model else fetch_checkpoint(str(pack.header.hub_id))


def _labelled(data: Path, terms: list[str] | None, taxonomy: Path | None) -> Any:
    require("train")
    from ..train.labelled import read_labelled, read_taxonomy

    return read_labelled(
        data, dict.fromkeys(map(str.lower, terms or ())) | (read_taxonomy(taxonomy) if taxonomy else {})
    )


def describe(pack: Pack, as_json: bool) -> None:
    from ..packs.evidence import read_evidence, term_rows

    header, evidence = pack.header, read_evidence(pack)
    rows = term_rows(pack, evidence)
    if as_json:
        facts = {"name": header.name, "digest": pack.digest.hex(), "model_name": header.model_name}
        return emit(facts | {"model": header.model.hex(), "terms": rows, "evidence": json.loads(header.evidence)})
    say(f"{header.name} ({pack.digest.hex()[:12]}), for {header.model_name} ({header.model.hex()[:12]})")
    for source in evidence.sources:
        say(f"Trained on {source.rows:,} rows of {source.name}{f': {source.credit}' * bool(source.credit)}")
    columns = ("term", "voice", "layer", "presence", "words", "polarity", "causal", "grade")
    chart.print_table(columns, ([row[name] for name in columns] for row in rows))
    return say(
        "AUROC on held-out rows; causal is in standard deviations of the null. `gotp pack report` gives reasons."
    )


def train(
    data: Data,
    out: Out,
    terms: Terms = None,
    taxonomy: TaxonomyFile = None,
    model: ModelName = DEFAULT_MODEL,
    pooling: Annotated[Pooling | None, typer.Option(help="By default, chosen inside the folds.")] = None,
    span: Annotated[
        Span | None, typer.Option(help="The last message, the last prompt, or all. By default, chosen.")
    ] = None,
    cue: Annotated[str, typer.Option(help="A text to append, whose last token is read.")] = "",
    metric: Annotated[Literal["causal", "euclidean"], typer.Option(help="The other is shown beside it.")] = "causal",
    causal: Causal = True,
    seed: Seed = 0,
    cache: Cache = None,
    kernels: KernelsFlag = "fast",
    as_json: JsonFlag = False,
) -> None:
    """Train probes on your own labelled texts, run every control, and write a pack with the evidence."""
    refuse_existing(out)
    dataset = _labelled(data, terms, taxonomy)
    from ..train import workbench
    from ..train.labelled import check_classes
    from ..train.plan import Plan, Search

    check_classes(dataset)
    poolings: tuple[Pooling, ...] = (pooling,) if pooling else ("last", "both") if cue else Search().poolings
    search = Search(poolings, (span,) if span else Search().spans)
    plan = Plan({"prompt": search, "reply": search}, cue, metric == "causal", causal_test=causal, seed=seed)
    pack = workbench.train(load_model(model, kernels), dataset, out.stem, plan, cache, track)
    write_new(out, pack.data, PUBLIC)
    describe(pack, as_json)


@app.command()
def build(
    out: Out,
    model: ModelName = DEFAULT_MODEL,
    data: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Also learn from its ethics_virtue folder.")
    ] = None,
    causal: Causal = True,
    cache: Cache = None,
    kernels: KernelsFlag = "fast",
    as_json: JsonFlag = False,
) -> None:
    """Build the 26-value reference pack for a model, from the corpus that GoTP ships."""
    refuse_existing(out)
    require("train")
    from msgspec.structs import replace

    from ..packs.reference import PLAN, reference_dataset
    from ..train import workbench

    loaded, plan = load_model(model, kernels), replace(PLAN, causal_test=causal)
    pack = workbench.train(loaded, reference_dataset(loaded, data, track), "gotp-values", plan, cache, track)
    write_new(out, pack.data, PUBLIC)
    describe(pack, as_json)


@app.command()
def show(path: PackFile = None, model: PackModel = None, as_json: JsonFlag = False) -> None:
    """Each probe's layer, figures and grade."""
    describe(find_pack(path, model), as_json)


@app.command()
def check(path: PackFile = None, model: PackModel = None, as_json: JsonFlag = False) -> None:
    """Confirm the pack's Φ and every folded probe against the model, to the bit."""
    pack = find_pack(path, model)
    found = check_pack(pack, _checkpoint(pack, model))
    if as_json:
        emit(found)
    else:
        for name, what in {"model": "The model", "gram": "Its Φ", "fold": "Each probe folded with Φ"}.items():
            say(f"{what}: { {True: 'matches', False: 'DIFFERS', None: 'not checked'}[found[name]] }")
    raise typer.Exit(0 if found["ok"] else 1)


@app.command()
def evaluate(
    data: Data,
    path: Annotated[Path | None, typer.Option("--pack", help="By default, the model's shipped pack.")] = None,
    terms: Terms = None,
    taxonomy: TaxonomyFile = None,
    model: PackModel = None,
    kernels: KernelsFlag = "fast",
    as_json: JsonFlag = False,
) -> None:
    """Score a pack on your own labelled data."""
    pack, dataset = find_pack(path, model), _labelled(data, terms, taxonomy)
    from ..packs.evaluate import evaluate as score

    found = score(Attester(model_on(_checkpoint(pack, model), kernels), pack), dataset, track)
    if as_json:
        return emit(found)

    chart.print_table(
        ("term", "with", "without", "presence", "polarity", "pack's grade"),
        (
            (
                term,
                it["positives"],
                it["negatives"],
                chart.interval(it["presence"]),
                chart.interval(it["polarity"]),
                it["grade"],
            )
            for term, it in found["terms"].items()
        ),
    )
    return say(f"Mean presence {chart.figure(found['presence'])}, mean polarity {chart.figure(found['polarity'])}.")


@app.command()
def report(
    out: Annotated[Path, typer.Option(metavar="PAGE.html")],
    path: PackFile = None,
    model: PackModel = None,
    as_json: JsonFlag = False,
) -> None:
    """Write the pack's evidence as one offline HTML page."""
    require("train")
    from ..report.pack_page import write_pack_page

    write_pack_page(out, find_pack(path, model))
    emit({"report": str(out)}) if as_json else say(f"Wrote {out}.")
