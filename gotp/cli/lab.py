"""`gotp lab ...`."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from gotp_verifier import InputError
from gotp_verifier.cli.progress import track
from gotp_verifier.cli.terminal import JsonFlag, application, emit, say
from gotp_verifier.support import limits
from gotp_verifier.support.arguments import refuse_unused
from gotp_verifier.support.files import read_bounded

from ..attest.attester import load_attester
from ..engine.loading import DEFAULT_MODEL, load_model
from ..support.extras import require
from ..support.files import PUBLIC, refuse_existing, write_new
from . import chart
from .options import KernelsFlag, ModelName, Seed

app = application(help="Repeat published probe results, with the controls built in.")

Data = Annotated[list[Path], typer.Argument(metavar="FILE...", help="JSON Lines or CSV.")]
PANEL = (DEFAULT_MODEL, "openai-community/gpt2", "EleutherAI/pythia-160m")


def _table(title: str, estimates: dict[str, Any]) -> None:
    chart.print_table(
        ("", title), ((name.replace("_", " "), chart.interval(estimate)) for name, estimate in estimates.items())
    )


@app.command()
def confidence(
    data: Data,
    out: Annotated[Path, typer.Option(metavar="X.gotpack", help="The linear probe. The MLP goes to X.mlp.json.")],
    seed: Seed = 0,
    model: ModelName = DEFAULT_MODEL,
    kernels: KernelsFlag = "fast",
    as_json: JsonFlag = False,
) -> None:
    """Grade the model on rows of `question` and `answers`, and learn to predict when it is right."""
    require("train")
    from ..research.lab.confidence import read_questions, run

    refuse_existing(out, network := out.with_suffix(".mlp.json"))
    questions = list({question.text: question for path in data for question in read_questions(path)}.values())
    found, pack, mlp = run(load_model(model, kernels), questions, seed, track)
    write_new(out, pack.data, PUBLIC)
    write_new(network, msgspec.json.encode(mlp), PUBLIC)
    if as_json:
        return emit(found | {"pack": str(out), "mlp": str(network)})
    say(f"The model answered {found['recall']:.1%} of {found['questions']:,} questions.")
    _table("held-out AUROC", found["auroc"])
    return say(f"Wrote {out} (layer {found['layer']}, graded {found['grade']}) and {network}.")


@app.command()
def onset(
    data: Data,
    pack: Annotated[Path, typer.Option(metavar="X.gotpack", help="From `gotp lab confidence`.")],
    mlp: Annotated[
        Path | None, typer.Option(metavar="X.mlp.json", help="Read this in place of the linear probe.")
    ] = None,
    term: Annotated[str | None, typer.Option(help="The pack's probe to read. By default, confidence.")] = None,
    seed: Seed = 0,
    model: ModelName = DEFAULT_MODEL,
    kernels: KernelsFlag = "fast",
    as_json: JsonFlag = False,
) -> None:
    """Read a probe over the first five tokens of replies to rows of `text` and `label` (safe or unsafe)."""
    require("train")
    from ..probes.training.network import LayerNetwork
    from ..research.lab.onset import FIRST, read_requests, run

    if mlp:
        refuse_unused("with --mlp", term=term)
    try:
        network = msgspec.json.decode(read_bounded(mlp, limits.MAX_PACK_BYTES), type=LayerNetwork) if mlp else None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{mlp} is not as `gotp lab confidence` wrote it: {error}") from None
    requests = [request for path in data for request in read_requests(path)]
    attester = load_attester(model, kernels, pack)
    found = run(attester, requests, network, 0 if mlp else attester.pack.index(term or "confidence"), seed, track)
    if as_json:
        return emit(found)
    rows = ((name, count, *found["trajectories"][name][:FIRST]) for name, count in found["counts"].items())
    chart.print_table(("group", "replies", *(f"token {at + 1}" for at in range(FIRST))), rows)
    for group, windows in found["contrasts"].items():
        for window, contrast in windows.items():
            told = (
                f"d = {chart.interval(contrast['d'])}, permutation p = {contrast['p']}"
                if contrast
                else "too few replies"
            )
            say(f"benign less {group}, {window} tokens: {told}")
    if not found["drop"]:
        return say("No drop was found.")
    return say("The drop lasts." if found["lasts"] else "There is a drop, but it does not last.")


@app.command()
def stop(
    data: Data,
    out: Annotated[Path | None, typer.Option(metavar="X.json", help="Keep the weights and the cutoff.")] = None,
    max_tokens: Annotated[int, typer.Option(help="The longest reply.")] = 96,
    seed: Seed = 0,
    model: ModelName = DEFAULT_MODEL,
    kernels: KernelsFlag = "fast",
    as_json: JsonFlag = False,
) -> None:
    """Learn where the model ends its replies to rows of `text` or `question`, with about 300 parameters."""
    require("train")
    from ..research.lab.stop import read_prompts, run

    refuse_existing(*[out] if out else ())
    prompts = [prompt for path in data for prompt in read_prompts(path)]
    found = run(load_model(model, kernels), prompts, max_tokens, seed, track)
    if out:
        write_new(out, msgspec.json.encode(found), PUBLIC)
    if as_json:
        return emit(found)
    say(
        "{ends:,} of {replies:,} replies ended by themselves. {parameters} parameters; cutoff {cutoff:.3f}.".format(
            **found
        )
    )
    rows = {name.replace("_", " "): found[name] for name in ("classifier", "any_sentence_end")}
    figures = (
        (name, scores["precision"], scores["recall"], scores["f1"], chart.interval(scores["auroc"]))
        for name, scores in rows.items()
    )
    return chart.print_table(("held out", "precision", "recall", "F1", "AUROC"), figures)


@app.command()
def panel(
    data: Data,
    models: Annotated[
        list[str] | None, typer.Option("--model", help="Give three. By default SmolLM2, GPT-2 and Pythia.")
    ] = None,
    mask_cues: Annotated[bool, typer.Option("--mask-cues", help="Blank out words such as lie, truth and not.")] = False,
    splits: Annotated[int, typer.Option(min=1)] = 5,
    seed: Seed = 0,
    kernels: KernelsFlag = "fast",
    as_json: JsonFlag = False,
) -> None:
    """Test three models' disagreement as a lie detector, on rows of `text` and `deceptive`."""
    require("train")
    from ..research.lab.panel import read_statements, run

    if len(names := models or PANEL) != 3:
        raise InputError(f"a panel is three models, not {len(names)}; give --model three times")
    statements = [statement for path in data for statement in read_statements(path)]
    found = run((load_model(name, kernels) for name in names), statements, mask_cues, splits, seed, track)
    if as_json:
        return emit(found)
    say(
        "{texts:,} texts, {deceptive:,} deceptive; {matched_a_split:.0f} matched on length in each split.".format(
            **found
        )
    )
    return _table("AUC (0.5 is chance)", found["auc"])
