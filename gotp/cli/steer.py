"""`gotp steer`."""

from typing import Annotated

import typer

from gotp_verifier.cli.progress import track
from gotp_verifier.cli.terminal import JsonFlag, emit, say, warn
from gotp_verifier.support.arguments import refuse_unused
from gotp_verifier.support.text import printable

from ..attest.attester import load_attester
from ..bulk.inputs import as_chats
from ..engine.loading import DEFAULT_MODEL
from ..research import steering
from .options import Inputs, KernelsFlag, ModelName, PackPath, Text, one_of


def steer(
    term: Annotated[str, typer.Option(help="The probe to push along.")],
    text: Text = None,
    inputs: Inputs = None,
    dose: Annotated[float, typer.Option(help="A share of the activation's norm. A negative one subtracts.")] = 0.2,
    above: Annotated[float | None, typer.Option(help="Push only where the probe reads more than this.")] = None,
    max_tokens: Annotated[int, typer.Option(help="The longest reply.")] = 48,
    repeats: Annotated[int | None, typer.Option(min=1, help="With --inputs: replies to each prompt (2).")] = None,
    directions: Annotated[
        int | None, typer.Option(min=2, help="With --inputs: random directions to compare with (8).")
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="With --inputs: the seed of all random choices.")] = None,
    model: ModelName = DEFAULT_MODEL,
    pack: PackPath = None,
    kernels: KernelsFlag = "fast",
    as_json: JsonFlag = False,
) -> None:
    """Write an unsigned reply while pushing along a probe. With --inputs, test that against random directions."""
    one_of(text, inputs)
    if inputs is None:
        refuse_unused("without --inputs", repeats=repeats, directions=directions, seed=seed)
    repeats, directions, seed = repeats or 2, directions or 8, seed or 0
    prompts = as_chats(inputs or [text or ""])
    attester, push = load_attester(model, kernels, pack), steering.Steering(term, dose, above)
    if inputs is None:
        reply = steering.steer(attester, prompts[0], push, max_tokens)
        emit({"steered": True, "reply": reply}) if as_json else print(printable(reply, keep="\n\t"))
        return warn("This reply was steered, so it cannot be attested as written by the model.")
    found = steering.evaluate_steering(attester, prompts, push, max_tokens, repeats, directions, seed, track)
    if as_json:
        return emit(found)
    say(
        "{} ({}) moved by {:+.2f} sd ({:+.2f} to {:+.2f}) at equal length.".format(
            term, found["grade"], *found["effect"]
        )
    )
    say(f"That is {found['deviations']:+.1f} standard deviations of {directions} random directions.")
    return say(
        "Mean tokens a reply: {plain:.1f} plain, {steered:.1f} steered, {random:.1f} random.".format(
            **found["mean_tokens"]
        )
    )
