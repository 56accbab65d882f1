"""Options that several commands share, so that they agree on names and wording."""

from pathlib import Path
from typing import Annotated

import typer

from gotp_verifier import InputError, Pack

from ..attest.bulk import Setup
from ..kernels import KernelsName

Text = Annotated[str | None, typer.Argument(help="The text, exactly as it is to be read.", show_default=False)]
ModelName = Annotated[str, typer.Option("--model", help="A Hugging Face id or a folder.")]
PackPath = Annotated[Path | None, typer.Option("--pack", help="A probe pack. By default, the model's shipped one.")]
KernelsFlag = Annotated[KernelsName, typer.Option("--kernels", help="All give the same bits.")]
KeyPath = Annotated[
    Path | None,
    typer.Option(
        "--key", metavar="NAME.key", help="By default, a key in your configuration folder, made on first use."
    ),
]
Inputs = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="JSON Lines, CSV, or one text a line; - is standard input."),
]
Cluster = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run the model on this Dask scheduler's workers.")]
Html = Annotated[Path | None, typer.Option(metavar="PAGE.html", help="Also write an offline HTML page.")]
Seed = Annotated[int, typer.Option(min=0, help="The seed of all random choices.")]


def setup(model: str, pack: Path | None, kernels: KernelsName) -> Setup:
    return Setup(model, Pack.load(pack).data if pack else None, kernels)


def one_of(text: str | None, inputs: Path | None) -> None:
    if (text is None) == (inputs is None):
        raise InputError("give either a text or --inputs FILE")
