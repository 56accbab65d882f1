"""What an attestation says. Nothing here checks it."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from gotp_verifier import InputError, Pack, Rejected, VerificationError
from gotp_verifier.reading.parts import never_seen
from gotp_verifier.reading.values import Reading
from gotp_verifier.sources.finding import kind_of
from gotp_verifier.sources.given import Pair, Stored, stored_bytes, with_disclosure
from gotp_verifier.sources.library import Library
from gotp_verifier.sources.models import model_of_pack
from gotp_verifier.sources.packs import accepted_packs
from gotp_verifier.support import limits
from gotp_verifier.support.files import StrPath, as_path
from gotp_verifier.trust.claims import open_input
from gotp_verifier.wire import cose
from gotp_verifier.wire.attestation import UNIT, Attestation, Reply
from gotp_verifier.wire.disclosure import Disclosure, Receipt

from ..attest.tokens import TokenReadings
from ..support.extras import require


@dataclass(frozen=True)
class Unverified:
    """What an attestation claims. Anyone could have written it.

    Attributes:
        facts: Its signer, time, model, pack, arithmetic, decoding settings and place in a log.
        reading: The readings that it claims, or None without its pack.
        disclosure: The conversation, or a receipt for some of it, if that was asked for.
    """

    facts: dict[str, Any]
    reading: Reading | None
    disclosure: Disclosure | Receipt | None


def show(
    attestation: Stored | Pair,
    packs: Pack | StrPath | Iterable[Pack | StrPath] = (),
    *,
    html: StrPath | None = None,
    with_text: bool = False,
    model: StrPath | None = None,
) -> Unverified:
    """Open an attestation without checking it.

    Args:
        attestation: Its bytes, its `.gotp` file, or an `Attested`.
        packs: The pack that it was read with, if that is not a shipped one.
        html: A file to write it to as a page. It needs the `train` extra.
        with_text: Whether to open the disclosure beside it too.
        model: The model, whose tokenizer a page of per-token readings needs. By default, the pack's.

    Returns:
        What it claims.

    Raises:
        InputError: It is not an attestation, or the disclosure or the pack is not its own.
    """
    attestation, beside = with_disclosure(attestation)
    name, given = "the attestation" if isinstance(attestation, bytes) else attestation, accepted_packs(packs)
    if not isinstance(attestation, bytes) and (kind := kind_of(as_path(attestation))) not in (None, "attestation"):
        raise InputError(f"{name} is a {kind}, and only an attestation can be shown; verify it instead")
    try:
        envelope = cose.unseal(stored_bytes(attestation, limits.MAX_SIGNED_BYTES))
        claimed = cose.claimed_payload(envelope, Attestation)
        if with_text and not beside:
            raise InputError(f"{name} has no disclosure beside it, so `with_text` has nothing to show")
        disclosed = stored_bytes(beside, limits.MAX_DISCLOSURE_BYTES) if with_text and beside else None
        disclosure = None if disclosed is None else open_input(claimed, disclosed)
    except Rejected as error:
        raise InputError(f"{name}: {error}") from None
    try:
        reading = Reading.of([*map(Library(also=given).pack, claimed.packs)], claimed.measurements)
    except VerificationError as error:
        if given or html:
            raise InputError(f"{name}: {error}") from None
        reading = None
    if given and not any(pack.digest in claimed.packs for pack in given):
        raise InputError(f"{name} was not read with any of the packs given")
    whole = disclosure if isinstance(disclosure, Disclosure) else None
    missed = whole and never_seen(whole.unseen, whole.unshown)
    shown = Unverified(_facts(envelope, claimed) | ({"never_seen": missed} if missed else {}), reading, disclosure)
    if html and reading:
        require("train")
        from ..report.attestation_page import write_attestation_page

        tokens = None
        if whole and claimed.reply and claimed.reply.token_readings:
            tokenizer = model_of_pack(reading.pack, model).tokenizer
            tokens = TokenReadings.of(tokenizer, reading.packs, whole, claimed.reply.token_readings)
        write_attestation_page(Path(html), plain_facts(shown), reading, disclosure, tokens)
    return shown


def plain_facts(shown: Unverified) -> dict[str, Any]:
    """With each group of facts on one line."""
    return {
        name: ", ".join(f"{part} {value}" for part, value in fact.items()) if isinstance(fact, dict) else fact
        for name, fact in shown.facts.items()
    }


def _facts(envelope: cose.Envelope, attestation: Attestation) -> dict[str, Any]:
    measurement = attestation.measurement
    return {
        "verified": False,
        "signer": envelope.key_id.hex(),
        "claimed_time": datetime.fromtimestamp(envelope.context.time, UTC).isoformat(),
        "model_name": attestation.model_name,
        "model": measurement.model.hex(),
        "pack": measurement.pack.hex(),
        "further_packs": ", ".join(digest.hex() for digest in attestation.packs[1:]) or None,
        "version": attestation.version,
        "template": attestation.template and attestation.template.hex(),
        "arithmetic": measurement.arithmetic,
        "generated": attestation.reply and _settings(attestation.reply),
        "log": msgspec.to_builtins(attestation.log),
        "coverage": measurement.coverage,
    }


def _settings(reply: Reply) -> dict[str, Any]:
    fractions = {"temperature": reply.decoding.temperature / UNIT, "top_p": reply.decoding.top_p / UNIT}
    return {**msgspec.to_builtins(reply.decoding), **fractions, "stop": reply.stop}
