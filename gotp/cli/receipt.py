"""`gotp receipt`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from gotp_verifier import InputError
from gotp_verifier.cli.terminal import JsonFlag, emit, say
from gotp_verifier.cli.wording import say_input
from gotp_verifier.sources.finding import kind_of
from gotp_verifier.sources.given import Stored
from gotp_verifier.wire.disclosure import decode_opening, shown_input

from ..attest.receipts import CUSTOMERS, make_receipt
from ..attest.signing import file_pair
from ..log.store import Log


def receipt(
    source: Annotated[Path, typer.Argument(metavar="X.gotp|LOG.db")],
    out: Annotated[Path, typer.Option(metavar="Y.gotp", help="Also writes the receipt, as Y.disclosure.")],
    entry: Annotated[int | None, typer.Option(min=0, help="The entry's index, in a log.")] = None,
    show: Annotated[
        list[str] | None,
        typer.Option(
            metavar="WHICH",
            help="In place of user and assistant: a role, a number, last or tools. May be repeated.",
        ),
    ] = None,
    details: Annotated[bool, typer.Option("--details", help="Open those messages' reasoning and calls too.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Open only some messages of an attestation, so that a customer can check their reply and see no more."""
    if (kind_of(source) == "log") != (entry is not None):
        raise InputError("give either an attestation, or a log with --entry")
    pair: tuple[Stored, Stored | None] = source, None
    if entry is not None:
        with Log(source) as log:
            pair = log.entry(entry)
    shown = shown_input(decode_opening(make_receipt(*pair, show=show or CUSTOMERS, details=details, out=out)))
    attestation, disclosure = file_pair(out)
    if as_json:
        emit({"attestation": str(attestation), "disclosure": str(disclosure), **shown})
        return
    say(f"Wrote {attestation} and {disclosure}, which show:")
    say_input(shown)
    say("Whoever has the model can test a guess at what is withheld against the readings.")
    last = shown["turns"][-1]
    asked = "--reply TEXT" if last["role"] == "assistant" and last["text"] is not None else "--with-text"
    say(f"Check with: gotp verify {shlex.quote(str(attestation))} --trust SIGNER.pub --signature-only {asked}")
