"""`gotp model check`."""

from typing import Annotated

import typer

from gotp_verifier.cli.progress import track
from gotp_verifier.cli.terminal import JsonFlag, application, emit, say

from ..engine.loading import DEFAULT_MODEL
from ..research.fidelity import check_model

app = application(help="Check a model.")


@app.command()
def check(
    name: Annotated[str, typer.Argument(metavar="MODEL", help="A Hugging Face id or a folder.")] = DEFAULT_MODEL,
    tokens: Annotated[int, typer.Option(min=2, help="How much text to compare on.")] = 128,
    as_json: JsonFlag = False,
) -> None:
    """Whether a model is supported, its digest, its distance from transformers, and whether the kernels agree."""
    found = check_model(name, tokens, track)
    if as_json:
        emit(found)
    else:
        say("{name} is supported: {family}, {weights:,} weights, up to {context:,} tokens.".format(**found))
        say(f"Digest: {found['digest']}")
        say(f"Pack: {'shipped' if found['shipped_pack'] else 'none shipped; build one with `gotp pack build`'}.")
        bits = "the same bits" if found["kernels_agree"] else "DIFFERENT BITS"
        say(f"Kernels ({', '.join(found['kernels'])}): {bits} on {found['tokens']:,} tokens.")
        told = "{median:.1e} (median), {worst_layer:.1e} (worst layer, last 64 tokens)"
        gap = told.format(**found["distance"]) if found["distance"] else "not measured; it needs the torch extra"
        say(f"Distance from transformers float32: {gap}.")
    raise typer.Exit(0 if found["kernels_agree"] else 1)
