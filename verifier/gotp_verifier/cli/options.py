"""The options that say whom and what to accept, so that every command agrees on them."""

from pathlib import Path
from typing import Annotated

import typer

from ..support import limits
from ..support.errors import InputError

Paths = list[Path] | None

TrustedKeys = Annotated[Paths, typer.Option(metavar="NAME.pub", help="A public key to trust. May be repeated.")]
PolicyFile = Annotated[
    Path | None, typer.Option("--policy", metavar="FILE.toml", help="Keys and rules, in place of --trust.")
]
RotationFiles = Annotated[Paths, typer.Option(metavar="NAME.rotations", help="Also trust a trusted key's successors.")]
RevocationLists = Annotated[Paths, typer.Option(metavar="X.revocations", help="A list of revoked keys.")]
PinnedModel = Annotated[
    str | None,
    typer.Option("--model", metavar="MODEL", help="Accept only this model: a Hugging Face ID[@REVISION] or a folder."),
]
PinnedPacks = Annotated[
    Paths, typer.Option("--pack", help="Accept only this pack. May be repeated; 'default' is the shipped ones.")
]
Earlier = Annotated[
    Paths, typer.Option(metavar="X.checkpoint", help="An earlier checkpoint that the log must continue.")
]
FixedCheckpoint = Annotated[
    Path | None,
    typer.Option("--checkpoint", metavar="X.checkpoint", help="The checkpoint fixed before the seed was told."),
]
AuditSeed = Annotated[str | None, typer.Option("--seed", metavar="TEXT", help="The auditor's seed for the sample.")]


SampleSize = Annotated[
    int | None, typer.Option("--sample", help=f"The size that the auditor chose. By default {limits.DEFAULT_SAMPLE}.")
]


def check_one_trust(trust: Paths, policy: Path | None) -> None:
    if bool(trust) == bool(policy):
        raise InputError("give either --trust NAME.pub or --policy FILE")
