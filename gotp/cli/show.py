"""`gotp show`: what an attestation says. It checks nothing, and says so."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from gotp_verifier import InputError, Pack, Rejected, VerificationError, limits
from gotp_verifier.cli import PinnedPacks
from gotp_verifier.files import read_head
from gotp_verifier.model.locate import fetch_checkpoint, open_checkpoint
from gotp_verifier.reading.library import Library
from gotp_verifier.reading.values import Reading
from gotp_verifier.terminal import JsonFlag, emit, say
from gotp_verifier.wire import cose
from gotp_verifier.wire.attestation import UNIT, Attestation, Disclosure, Reply

from ..attest.tokens import TokenReadings
from ..extras import require
from . import chart
from .options import Html


def _disclosure(file: Path, attestation: Attestation) -> Disclosure | None:
    path = file.with_suffix(".disclosure")
    found = Disclosure.decode(read_head(path, limits.MAX_DISCLOSURE_BYTES)) if path.exists() else None
    if found and found.commitment() != attestation.input:
        raise InputError(f"{path} was edited, or belongs to another attestation")
    return found


def _tokens(attestation: Attestation, disclosure: Disclosure | None, pack: Pack, model: str | None) -> Any:
    if not (disclosure and attestation.reply and attestation.reply.token_readings):
        return None
    if not (model or pack.header.hub_id):
        raise InputError("per-token readings are drawn with the model's tokenizer; give its folder with --model")
    checkpoint = open_checkpoint(model) if model else fetch_checkpoint(str(pack.header.hub_id))
    return TokenReadings.of(checkpoint.tokenizer, pack, disclosure, attestation.reply.token_readings)


def _settings(reply: Reply) -> dict[str, Any]:
    fractions = {"temperature": reply.decoding.temperature / UNIT, "top_p": reply.decoding.top_p / UNIT}
    return {**msgspec.to_builtins(reply.decoding), **fractions, "stop": reply.stop}


def _plain(fact: Any) -> Any:
    return ", ".join(f"{name} {value}" for name, value in fact.items()) if isinstance(fact, dict) else fact


def show(
    file: Annotated[Path, typer.Argument(metavar="X.gotp")],
    packs: PinnedPacks = None,
    html: Html = None,
    with_text: Annotated[bool, typer.Option("--with-text", help="Put the disclosed text in the page.")] = False,
    model: Annotated[str | None, typer.Option(help="The model, whose tokenizer --with-text may need.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show what an attestation claims, without checking it."""
    try:
        envelope = cose.unseal(read_head(file, limits.MAX_SIGNED_BYTES))
        attestation = cose.claimed_payload(envelope, Attestation)
        disclosure = _disclosure(file, attestation) if with_text else None
    except Rejected as error:
        raise InputError(f"{file}: {error}") from None
    measurement, reply = attestation.measurement, attestation.reply
    facts: dict[str, Any] = {
        "verified": False,
        "signer": envelope.key_id.hex(),
        "claimed_time": datetime.fromtimestamp(envelope.context.time, UTC).isoformat(),
        "model_name": attestation.model_name,
        "model": measurement.model.hex(),
        "pack": measurement.pack.hex(),
        "arithmetic": measurement.arithmetic,
        "generated": reply and _settings(reply),
        "log": msgspec.to_builtins(attestation.log),
        "coverage": measurement.coverage,
    }
    try:
        reading = Reading(Library(packs=packs or ()).pack(measurement.pack), measurement)
    except VerificationError as error:
        if packs or html:
            raise InputError(f"{file}: {error}") from None
        reading = None
    if html and reading:
        require("train")
        from ..report.attestation_page import write_attestation_page

        write_attestation_page(
            html,
            {name: _plain(it) for name, it in facts.items()},
            reading,
            disclosure,
            _tokens(attestation, disclosure, reading.pack, model),
        )
    if as_json:
        return emit(facts | (reading.to_json() if reading else {}))
    for name, value in facts.items():
        if value and name != "coverage":
            say(f"{name.replace('_', ' '):<13} {_plain(value)}")
    if reading:
        chart.print_reading(reading)
    else:
        say("Give its pack with --pack to see the readings.")
    return say(f"None of this has been checked. To check it: gotp verify {file} --trust SIGNER.pub")
