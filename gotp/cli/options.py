"""Options that several commands share, so that they agree on names and wording."""

import getpass
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from gotp_verifier import InputError
from gotp_verifier.model.kernels import KernelsName

from ..attest.keys import SigningKey
from ..bulk.records import Format
from ..bulk.verifying import Verifier
from ..log.store import Log

Text = Annotated[str | None, typer.Argument(help="The text, exactly as it is to be read.", show_default=False)]
ModelName = Annotated[str, typer.Option("--model", metavar="MODEL", help="A Hugging Face ID[@REVISION] or a folder.")]
PackPath = Annotated[Path | None, typer.Option("--pack", help="A probe pack. By default, the model's shipped one.")]
PackPaths = Annotated[
    list[Path] | None,
    typer.Option(
        "--pack", help="A probe pack. May be repeated; 'default' is the model's shipped one, as when none is given."
    ),
]
KernelsFlag = Annotated[KernelsName, typer.Option("--kernels", help="All give the same bits.")]
KeyPath = Annotated[
    Path | None,
    typer.Option(
        "--key", metavar="NAME.key", help="By default, a key in your configuration folder, made on first use."
    ),
]
Inputs = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="JSON, CSV, Parquet or one text a line; - is standard input."),
]
InputFormat = Annotated[Format | None, typer.Option("--format", help="Of --inputs. By default, its name says.")]
Ignored = Annotated[
    list[str] | None,
    typer.Option("--ignore", metavar="FIELD", help="A field that is no part of the conversation. May be repeated."),
]
Cluster = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run the model on this Dask scheduler's workers.")]
Html = Annotated[Path | None, typer.Option(metavar="PAGE.html", help="Also write an offline HTML page.")]
Seed = Annotated[int, typer.Option(min=0, help="The seed of all random choices.")]


def resumable_verifier(*arguments: Any, **settings: Any) -> Verifier:
    """The same command in the same folder is the same run."""
    return Verifier(*arguments, **settings, resume=ascii([Path.cwd(), sys.argv[1:]]))


def one_of(text: str | None, inputs: Path | None) -> None:
    if (text is None) == (inputs is None):
        raise InputError("give either a text or --inputs FILE")


def existing_log(path: Path, key: Path | None) -> Log:
    Log(path).close()  # a mistyped name must not start a new log
    return Log(path, load_key(key))


def load_key(path: Path | None) -> SigningKey:
    return SigningKey.load(path, partial(getpass.getpass, f"Passphrase for {path}: ") if sys.stderr.isatty() else None)
