"""`gotp show`: what an attestation says. It checks nothing, and says so."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from gotp_verifier.cli.options import PinnedPacks
from gotp_verifier.cli.terminal import JsonFlag, emit, say
from gotp_verifier.cli.wording import say_input
from gotp_verifier.sources.packs import DEFAULT, shipped_packs
from gotp_verifier.support.arguments import refuse_unused
from gotp_verifier.wire.disclosure import Receipt, shown_input

from ..auditing import showing
from . import chart
from .options import Html


def show(
    file: Annotated[Path, typer.Argument(metavar="X.gotp")],
    packs: PinnedPacks = None,
    html: Html = None,
    with_text: Annotated[bool, typer.Option("--with-text", help="Show the disclosed text too.")] = False,
    model: Annotated[str | None, typer.Option(help="The model, whose tokenizer --with-text may need.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show what an attestation claims, without checking it."""
    if not (html and with_text):
        refuse_unused("without --html and --with-text", model=model)
    shown = showing.show(file, packs or (), html=html, with_text=with_text, model=model)
    if as_json:
        turns = shown_input(shown.disclosure) if shown.disclosure else {}
        emit(shown.facts | turns | (shown.reading.to_json() if shown.reading else {}))
        return
    for name, value in showing.plain_facts(shown).items():
        if value and name != "coverage":
            say(f"{name.replace('_', ' '):<13} {value}")
    if shown.disclosure:
        say_input(shown_input(shown.disclosure))
    if shown.reading:
        chart.print_reading(shown.reading)
    else:
        say("Give its pack with --pack to see the readings.")
    check = ["gotp", "verify", file, "--trust", "SIGNER.pub"]
    if isinstance(shown.disclosure, Receipt):
        check.append("--signature-only")
    elif shown.reading and packs:
        shipped = [DEFAULT] if any(pack in shipped_packs() for pack in shown.reading.packs) else []
        check += [word for pack in (*packs, *shipped) for word in ("--pack", pack)]
    say(f"None of this has been checked. To check it: {shlex.join(map(str, check))}")
