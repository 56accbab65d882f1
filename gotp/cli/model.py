"""`gotp model check`."""

from typing import Annotated, Any

import typer

from gotp_verifier.cli.progress import track
from gotp_verifier.cli.terminal import JsonFlag, application, emit, say

from ..engine.loading import DEFAULT_MODEL
from ..research.fidelity import check_model

app = application(help="Check a model.")


@app.command()
def check(
    name: Annotated[
        str, typer.Argument(metavar="MODEL", help="A Hugging Face ID[@REVISION] or a folder.")
    ] = DEFAULT_MODEL,
    tokens: Annotated[int, typer.Option(min=2, help="How much text to compare on.")] = 128,
    as_json: JsonFlag = False,
) -> None:
    """Whether a model is supported, its digest, how it compares with transformers, and whether the kernels agree."""
    found = check_model(name, tokens, track)
    if as_json:
        emit(found)
    else:
        say("{name} is supported: {family}, {weights:,} weights, up to {context:,} tokens.".format(**found))
        say(f"Digest: {found['digest']}" + (f", at the commit {found['commit']}" if found["commit"] else ""))
        say(f"Pack: {'shipped' if found['shipped_pack'] else 'none shipped; build one with `gotp pack build`'}.")
        bits = "the same bits" if found["kernels_agree"] else "DIFFERENT BITS"
        say(f"Kernels ({', '.join(found['kernels'])}): {bits} on {found['tokens']:,} tokens.")
        told = "{median:.1e} (median), {worst_layer:.1e} (worst layer, last 64 tokens)"
        gap = told.format(**found["distance"]) if found["distance"] else "not measured; it needs the torch extra"
        say(f"Distance from transformers float32: {gap}.")
        say(f"Chat template: {_about_chats(found)}.")
    chats = found["chats"]
    raise typer.Exit(0 if found["kernels_agree"] and not (chats and (chats["differ"] or not chats["same"])) else 1)


def _about_chats(found: dict[str, Any]) -> str:
    if not found["template"]:
        return "none, so it reads plain text"
    if not (chats := found["chats"]):
        return f"{found['template'][:12]}; not compared with transformers, which needs the torch extra"
    told = f"{found['template'][:12]}; {chats['same']} sample chats give the same tokens as in transformers"
    told += f", and the template refuses {chats['refused']} in both" if chats["refused"] else ""
    told += f"; {chats['differ']} DIFFER" if chats["differ"] else ""
    rebuilt = f". AutoTokenizer departs from tokenizer.json, and splits {chats['rebuilt']} of them otherwise"
    return told + (rebuilt if chats["rebuilt"] else "")
