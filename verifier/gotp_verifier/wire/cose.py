"""The envelope of every signed object: COSE_Sign1 (RFC 9052) with nothing unprotected."""

import re
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, NamedTuple, TypeVar

import msgspec
from msgspec import Meta

from ..support.errors import Rejected
from . import cbor
from .cbor import Digest, Integer, Record
from .keys import PublicKey

_TAG = b"\xd2"  # tag 18
_ED25519 = -19
_ALGORITHM, _KEY_ID, _CLAIMS, _TYPE = 1, 4, 15, 16
_AUDIENCE, _ISSUED_AT, _NONCE = 3, 6, 10

# Seconds since 1970, up to the end of the year 9999.
Time = Annotated[int, Meta(ge=0, le=253_402_300_799)]
_Sign1 = tuple[bytes, Record, bytes, bytes]
_MEDIA_TYPES = {1: "application/gotp-{}-v1+cbor", 2: "application/gotp-{}+cbor; version=2"}
_PATTERNS = {number: re.compile(re.escape(name).replace(r"\{\}", "([a-z]+)")) for number, name in _MEDIA_TYPES.items()}


class Payload(Record, frozen=True):
    """What can be signed. Each kind has its own media type, so that none passes as another."""

    kind: ClassVar[str]
    # The version that it is written in: the lowest that can hold it.
    version: ClassVar[int] = 1

    @classmethod
    def form(cls, version: int) -> type[Any]:
        """The record that holds this kind in some version."""
        return cls


P = TypeVar("P", bound=Payload)


class Context(Record, frozen=True):
    """The signer's word on when, for whom and in answer to what.

    Attributes:
        time: Whole seconds since 1970.
        audience: The id of the key that it is meant for, in hex.
        nonce: 8 to 64 bytes that the audience chose.
    """

    time: Time
    audience: Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z")] | None = None
    nonce: Annotated[bytes, Meta(min_length=8, max_length=64)] | None = None


class _Header(Record, frozen=True):
    key_id: Digest
    media_type: str
    context: Context
    algorithm: Integer


class Envelope(NamedTuple):
    """Parsed, but not yet believed. An unknown media type has an empty `kind`."""

    key_id: bytes
    algorithm: int
    media_type: str
    kind: str
    version: int
    context: Context
    payload: bytes
    signed_bytes: bytes
    signature: bytes


def _labels(header: _Header) -> dict[int, Any]:
    claims = {_AUDIENCE: header.context.audience, _ISSUED_AT: header.context.time, _NONCE: header.context.nonce}
    present = {label: value for label, value in claims.items() if value is not None}
    return {_ALGORITHM: header.algorithm, _KEY_ID: header.key_id, _CLAIMS: present, _TYPE: header.media_type}


def to_be_signed(protected: bytes, payload: bytes) -> bytes:
    return cbor.encode(["Signature1", protected, b"", payload])


def seal(payload: Payload, context: Context, key_id: bytes, sign: Callable[[bytes], bytes]) -> bytes:
    header = _Header(key_id, _MEDIA_TYPES[payload.version].format(payload.kind), context, _ED25519)
    protected, body = cbor.encode(_labels(header)), cbor.encode(payload)
    return _TAG + cbor.encode([protected, {}, body, sign(to_be_signed(protected, body))])


def unseal(data: bytes) -> Envelope:
    if data[:1] != _TAG:
        raise Rejected("malformed", "this is not a signed GoTP object: it does not start with CBOR tag 18")
    protected, _, payload, signature = cbor.decode(data[1:], _Sign1, "signed object")
    try:
        labels = cbor.parse(protected)
        claims = labels[_CLAIMS]
        context = {"time": claims[_ISSUED_AT], "audience": claims.get(_AUDIENCE), "nonce": claims.get(_NONCE)}
        named = {"key_id": labels[_KEY_ID], "media_type": labels[_TYPE], "context": context}
        header = msgspec.convert(named | {"algorithm": labels[_ALGORITHM]}, _Header, builtin_types=(bytes,))
    except (LookupError, TypeError, AttributeError, *cbor.FAULTS):
        header = None
    if header is None or protected != cbor.encode(_labels(header)):
        raise Rejected("malformed", "the protected header is not exactly an algorithm, a key id, a time and a type")
    kind, version = _kind_and_version(header.media_type)
    if version != 2 and (header.algorithm, len(signature)) != (_ED25519, 64):
        raise Rejected("malformed", "version 1 is signed only with Ed25519")
    signed = payload, to_be_signed(protected, payload), signature
    return Envelope(header.key_id, header.algorithm, header.media_type, kind, version, header.context, *signed)


def _kind_and_version(media_type: str) -> tuple[str, int]:
    matches = ((pattern.fullmatch(media_type), version) for version, pattern in _PATTERNS.items())
    return next(((found[1], version) for found, version in matches if found), ("", 0))


def claimed_payload(envelope: Envelope, kind: type[P]) -> P:
    """What an envelope says, whoever signed it."""
    if envelope.kind != kind.kind:
        raise Rejected("wrong-type", f"expected a GoTP {kind.kind} of version 1 or 2, not {envelope.media_type!r:.80}")
    payload: P = cbor.decode(envelope.payload, kind.form(envelope.version), "payload")
    return payload


def verified_payload(envelope: Envelope, key: PublicKey, kind: type[P]) -> P:
    if (envelope.key_id, envelope.algorithm) != (key.id, _ED25519) or not key.signed(
        envelope.signed_bytes, envelope.signature
    ):
        raise Rejected("bad-signature", "the signature does not match: the bytes were changed after signing")
    return claimed_payload(envelope, kind)
