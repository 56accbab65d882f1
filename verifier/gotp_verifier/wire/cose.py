"""The envelope of every signed object: COSE_Sign1 (RFC 9052) with Ed25519 and nothing unprotected."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, NamedTuple, TypeVar

import msgspec
from msgspec import Meta

from ..support.errors import Rejected
from . import cbor
from .cbor import Digest, Record
from .keys import PublicKey

_TAG = b"\xd2"  # tag 18
_ED25519 = -19
_ALGORITHM, _KEY_ID, _CLAIMS, _TYPE = 1, 4, 15, 16
_AUDIENCE, _ISSUED_AT, _NONCE = 3, 6, 10

# Seconds since 1970, up to the end of the year 9999.
Time = Annotated[int, Meta(ge=0, le=253_402_300_799)]
_Sign1 = tuple[bytes, Record, bytes, Annotated[bytes, Meta(min_length=64, max_length=64)]]


class Payload(Record, frozen=True):
    """What can be signed. Each kind has its own media type, so that none passes as another."""

    media_type: ClassVar[str]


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


class Envelope(NamedTuple):
    """Parsed, but not yet believed."""

    key_id: bytes
    media_type: str
    context: Context
    payload: bytes
    signed_bytes: bytes
    signature: bytes


def _labels(key_id: bytes, media_type: str, context: Context) -> dict[int, Any]:
    claims = {_AUDIENCE: context.audience, _ISSUED_AT: context.time, _NONCE: context.nonce}
    present = {label: value for label, value in claims.items() if value is not None}
    return {_ALGORITHM: _ED25519, _KEY_ID: key_id, _CLAIMS: present, _TYPE: media_type}


def to_be_signed(protected: bytes, payload: bytes) -> bytes:
    return cbor.encode(["Signature1", protected, b"", payload])


def seal(payload: Payload, context: Context, key_id: bytes, sign: Callable[[bytes], bytes]) -> bytes:
    protected, body = cbor.encode(_labels(key_id, payload.media_type, context)), cbor.encode(payload)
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
        header = msgspec.convert(named, _Header, builtin_types=(bytes,))
    except (LookupError, TypeError, AttributeError, *cbor.FAULTS):
        header = None
    if header is None or protected != cbor.encode(_labels(header.key_id, header.media_type, header.context)):
        raise Rejected("malformed", "the protected header is not exactly Ed25519, a key id, a time and a type")
    signed_bytes = to_be_signed(protected, payload)
    return Envelope(header.key_id, header.media_type, header.context, payload, signed_bytes, signature)


def claimed_payload(envelope: Envelope, kind: type[P]) -> P:
    """What an envelope says, whoever signed it."""
    if envelope.media_type != kind.media_type:
        raise Rejected("wrong-type", f"expected {kind.media_type}, but this is {envelope.media_type!r:.80}")
    return cbor.decode(envelope.payload, kind, "payload")


def verified_payload(envelope: Envelope, key: PublicKey, kind: type[P]) -> P:
    if envelope.key_id != key.id or not key.signed(envelope.signed_bytes, envelope.signature):
        raise Rejected("bad-signature", "the signature does not match: the bytes were changed after signing")
    return claimed_payload(envelope, kind)
