"""Every decoder of outside bytes, with sound samples for each. The fuzzer and the property tests share them."""

import io
from functools import cache

from gotp.conformance.runner import VECTORS, load_cases
from gotp_verifier import Pack, Rejected
from gotp_verifier.audit.bundle import Bundle
from gotp_verifier.support import limits
from gotp_verifier.wire import cbor, cose, exchange, statements
from gotp_verifier.wire.attestation import Attestation
from gotp_verifier.wire.disclosure import decode_opening
from gotp_verifier.wire.note import read_note

_PAYLOADS = {
    kind.kind: kind
    for module in (exchange, statements)
    for kind in vars(module).values()
    if isinstance(kind, type) and "kind" in vars(kind)
}


def _signed(data):
    envelope = cose.unseal(data)
    return cbor.decode(envelope.payload, _PAYLOADS.get(envelope.kind, Attestation).form(envelope.version), "payload")


def _exchange(data):
    if data.startswith(b"GOTPTRAN"):
        rounds = cbor.decode(data[8:], exchange.Transcript, "transcript").rounds
    else:
        rounds = [cbor.decode(data, exchange.Packet, "packet", limits.MAX_PACKET_BYTES)]
    return [_signed(part) for it in rounds for part in (it.challenge, it.answer, it.verdict) if part]


DECODERS = {
    "attestation": _signed,
    "disclosure": decode_opening,
    "pack": Pack,
    "checkpoint": read_note,
    "exchange": _exchange,
    "bundle": lambda data: [_signed(it.entry) for it in Bundle(io.BytesIO(data)).openings() if it.entry],
}


def attempt(name, data):
    """The reason for refusing the bytes, or None. Any other error is a fault, and is raised."""
    try:
        DECODERS[name](data)
    except Rejected as error:
        if error.reason not in ("malformed", "too-large"):
            raise
        return error.reason
    return None


@cache
def samples(name):
    def inputs(level, field):
        sound = (it for it in load_cases(level) if it["expect"].get("verdict") in ("reproduced", "valid"))
        return [bytes.fromhex(it["input"][field]) for it in sound if isinstance(it["input"].get(field), str)]

    if name == "exchange":
        transcripts = inputs("exchange", "transcript")
        first = cbor.decode(transcripts[0][8:], exchange.Transcript, "transcript").rounds[0]
        return [*transcripts, cbor.encode(exchange.Packet((), first.verdict, first.answer, first.challenge))]
    files = {
        "pack": ["packs/tiny.gotpack", "packs/span-all.gotpack"],
        "bundle": ["bundles/sample.bundle", "bundles/rotated.bundle"],
    }
    if name in files:
        return [(VECTORS / file).read_bytes() for file in files[name]]
    return inputs("log", name) if name == "checkpoint" else inputs("attestation", name) + inputs("chat", name)
