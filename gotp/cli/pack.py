"""`gotp train` and `gotp pack ...`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from gotp_verifier import Pack
from gotp_verifier.cli.progress import track
from gotp_verifier.cli.terminal import JsonFlag, application, emit, say, tell
from gotp_verifier.reading.pack import Pooling
from gotp_verifier.wire.disclosure import Span

from ..attest.default_pack import matching_pack
from ..engine.loading import DEFAULT_MODEL
from ..probes import packs
from ..report.pack_report import report_pack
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


def _describe(pack: Pack, as_json: bool) -> None:
    found = packs.describe_pack(pack)
    if as_json:
        emit(found)
        return
    say("{name} ({digest:.12}), for {model_name} ({model:.12})".format(**found))
    for source in found["evidence"]["sources"]:
        credit = f": {source['credit']}" if source.get("credit") else ""
        say(f"Trained on {source['rows']:,} rows of {source['name']}{credit}")
    columns = ("term", "voice", "layer", "presence", "words", "polarity", "causal", "grade")
    chart.print_table(columns, ([row[name] for name in columns] for row in found["terms"]))
    say("AUROC on held-out rows; causal is in standard deviations of the null. `gotp pack report` gives reasons.")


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
    pack = packs.train(
        data,
        model,
        out=out,
        terms=terms or (),
        taxonomy=taxonomy,
        pooling=pooling,
        span=span,
        cue=cue,
        metric=metric,
        causal=causal,
        seed=seed,
        cache=cache,
        kernels=kernels,
        track=track,
    )
    _describe(pack, as_json)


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
    pack = packs.build_pack(model, out=out, data=data, causal=causal, cache=cache, kernels=kernels, track=track)
    _describe(pack, as_json)


@app.command()
def show(path: PackFile = None, model: PackModel = None, as_json: JsonFlag = False) -> None:
    """Each probe's layer, figures and grade."""
    _describe(matching_pack(path, model), as_json)


@app.command()
def check(path: PackFile = None, model: PackModel = None, as_json: JsonFlag = False) -> None:
    """Confirm the pack's Φ and every folded probe against the model, to the bit."""
    found = packs.check_pack(path, model)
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
    found = packs.evaluate_pack(data, path, model, terms=terms or (), taxonomy=taxonomy, kernels=kernels, track=track)
    if as_json:
        return emit(found)

    chart.print_table(
        ("term", "with", "without", "presence", "polarity", "pack's grade"),
        (
            (
                term,
                scores["positives"],
                scores["negatives"],
                chart.interval(scores["presence"]),
                chart.interval(scores["polarity"]),
                scores["grade"],
            )
            for term, scores in found["terms"].items()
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
    report_pack(out, path, model)
    tell({"report": str(out)}, f"Wrote {out}.", as_json)
