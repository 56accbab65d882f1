"""Deterministic CBOR (RFC 8949 §4.2.1) with no floats and no tags, decoded only into typed records."""

import hashlib
import json
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, TypeVar

import cbor2
import msgspec
from msgspec import Meta

from ..support import limits
from ..support.errors import Rejected

if TYPE_CHECKING:
    from typing_extensions import TypeForm

T = TypeVar("T")

Digest = Annotated[bytes, Meta(min_length=32, max_length=32)]
# Whole numbers stay within what every language holds exactly.
Count = Annotated[int, Meta(ge=0, le=2**53 - 1)]
Integer = Annotated[int, Meta(ge=1 - 2**53, le=2**53 - 1)]
Name = Annotated[str, Meta(min_length=1, max_length=limits.MAX_NAME_CHARS)]


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A map with fixed text keys. A field at its default is left out, so each value has one encoding."""


class _NoTags(dict[int, Any]):
    """Stops cbor2 before it builds a regular expression, an e-mail message or a shared reference."""

    def __missing__(self, tag: int) -> NoReturn:
        raise ValueError(f"tag {tag} is not allowed")


_NO_TAGS = _NoTags()
FAULTS = (cbor2.CBORDecodeError, msgspec.ValidationError)


def encode(value: Any) -> bytes:
    # cbor2 sorts shorter keys first. That is the RFC's order too, as no map here mixes kinds of key.
    return cbor2.dumps(msgspec.to_builtins(value, builtin_types=(bytes,)), canonical=True)


def parse(data: bytes) -> Any:
    """Plain values, not yet known to be of the right types or in canonical form."""
    return cbor2.loads(data, semantic_decoders=_NO_TAGS, max_depth=limits.MAX_NESTING)


def decode(data: bytes, kind: "TypeForm[T]", what: str, limit: int = limits.MAX_SIGNED_BYTES) -> T:
    """The one value of this type that encodes to exactly these bytes."""
    if len(data) > limit:
        raise Rejected("too-large", f"the {what} is larger than the limit of {limit:,} bytes")
    try:
        value: T = msgspec.convert(parse(data), kind, builtin_types=(bytes,))
    except FAULTS as error:
        raise Rejected("malformed", f"the {what} is damaged or of another kind: {error!s:.200}") from None
    if encode(value) != data:
        raise Rejected("malformed", f"the {what} is not in canonical form, or has bytes after its end")
    return value


def to_json(value: Any) -> Any:
    """A record as plain JSON values, with bytes in hex."""
    return json.loads(json.dumps(msgspec.to_builtins(value, builtin_types=(bytes,)), default=bytes.hex))


def sha256(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def digest(purpose: str, *parts: Any) -> bytes:
    """SHA-256 of [purpose, *parts], so that a digest made for one purpose never serves another."""
    return sha256(encode([purpose, *parts]))
