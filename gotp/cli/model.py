"""`gotp model check`."""

from typing import Annotated, Any

import typer

from gotp_verifier.model.graph import Model
from gotp_verifier.model.locate import open_checkpoint
from gotp_verifier.progress import track
from gotp_verifier.reading.library import shipped_packs
from gotp_verifier.terminal import JsonFlag, application, emit, say

from ..extras import is_installed
from ..kernels import DEFAULT_MODEL, make_kernels
from ..monitor.fidelity import distance, sample_tokens, stock_residuals

app = application(help="Check a model.")


@app.command()
def check(
    name: Annotated[str, typer.Argument(metavar="MODEL", help="A Hugging Face id or a folder.")] = DEFAULT_MODEL,
    tokens: Annotated[int, typer.Option(min=2, help="How much text to compare on.")] = 128,
    as_json: JsonFlag = False,
) -> None:
    """Whether a model is supported, its digest, its distance from transformers, and whether the kernels agree."""
    checkpoint, with_torch = open_checkpoint(name), is_installed("torch")
    a, ids = checkpoint.architecture, sample_tokens(checkpoint, tokens)
    names = ["fast", "reference", *["torch"] * with_torch]
    runs = (
        Model(checkpoint, make_kernels(it), resident=False).residuals(ids) for it in track(names, "Running kernels")
    )
    exact = next(runs)
    agree = all([other.tobytes() == exact.tobytes() for other in runs])  # noqa: C419
    found: dict[str, Any] = {
        "supported": True,
        "family": a.family,
        "weights": checkpoint.weights,
        "context": a.context,
        "digest": checkpoint.digest.hex(),
        "shipped_pack": any(pack.header.model == checkpoint.digest for pack in shipped_packs()),
        "tokens": len(ids),
        "kernels": names,
        "kernels_agree": agree,
        "distance": distance(exact, stock_residuals(checkpoint, ids)) if with_torch else None,
    }
    if as_json:
        emit(found)
    else:
        say(f"{checkpoint.name} is supported: {a.family}, {checkpoint.weights:,} weights, up to {a.context:,} tokens.")
        say(f"Digest: {found['digest']}")
        say(f"Pack: {'shipped' if found['shipped_pack'] else 'none shipped; build one with `gotp pack build`'}.")
        say(f"Kernels ({', '.join(names)}): {'the same bits' if agree else 'DIFFERENT BITS'} on {len(ids):,} tokens.")
        told = "{median:.1e} (median), {worst_layer:.1e} (worst layer, last 64 tokens)"
        gap = told.format(**found["distance"]) if with_torch else "not measured; it needs the torch extra"
        say(f"Distance from transformers float32: {gap}.")
    raise typer.Exit(0 if agree else 1)
