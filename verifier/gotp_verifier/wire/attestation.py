"""An attestation, and the private disclosure that opens it (spec/attestation.md)."""

from typing import Annotated, Literal

from msgspec import Meta

from ..support import limits
from . import cbor
from .cbor import Count, Digest, Integer, Name, Record
from .cose import Payload

Role = Literal["system", "user", "assistant", "tool"]
SpanName = Literal["prompt", "reply", "all"]
Coverage = Literal["dense", "sparse", "outside"]
Token = Annotated[int, Meta(ge=0, lt=limits.MAX_VOCABULARY)]

# Readings, coordinates and decoding settings are whole numbers of thousandths.
UNIT = 1000


class Measurement(Record, frozen=True):
    """A pure function of model, pack and tokens, so that two producers' measurements compare equal."""

    arithmetic: Name
    model: Digest
    pack: Digest
    role: Role  # of the last turn, which selects the pack's probes
    span: SpanName
    readings: bytes  # int16 [layer, term]
    position: tuple[Integer, ...]
    bounds: tuple[Count, ...]
    distance: Count
    coverage: Coverage


class Decoding(Record, frozen=True):
    """A temperature of zero is greedy. A `top_k` of zero and a `top_p` of UNIT keep every token."""

    max_tokens: Annotated[int, Meta(ge=1, le=limits.MAX_TOKENS)]
    temperature: Annotated[int, Meta(ge=0, le=100 * UNIT)]
    top_k: Annotated[int, Meta(ge=0, le=limits.MAX_VOCABULARY)]
    top_p: Annotated[int, Meta(ge=1, le=UNIT)]
    seed: Count


class Reply(Record, frozen=True):
    """The claim that these weights wrote the last turn."""

    decoding: Decoding
    stop: Literal["end", "limit"]
    token_readings: bytes | None = None  # int16 [token, term]


class LogPlace(Record, frozen=True):
    origin: Name
    index: Count


class MessagePlace(Record, frozen=True):
    """Where a message stands among those that its signer sent after an exchange."""

    exchange: Digest
    conversation: Name
    position: Count


class Attestation(Payload, frozen=True):
    media_type = "application/gotp-attestation-v1+cbor"

    measurement: Measurement
    model_name: Name
    input: Digest
    trace: Digest
    reply: Reply | None = None
    log: LogPlace | None = None
    message: MessagePlace | None = None


class Turn(Record, frozen=True):
    role: Role
    text: str


Turns = Annotated[tuple[Turn, ...], Meta(min_length=1, max_length=limits.MAX_TURNS)]


class Disclosure(Record, frozen=True):
    version: Literal[1, 2]
    salt: Digest
    turns: Turns
    tokens: Annotated[tuple[Token, ...], Meta(min_length=1, max_length=limits.MAX_TOKENS)]
    # The characters of the turns that the model has no token for. Version 1 has none, and version 2 has some.
    unseen: str = ""

    def __post_init__(self) -> None:
        if (self.version == 2) != bool(self.unseen):
            raise ValueError("`unseen` is in version 2, and only there")

    @staticmethod
    def decode(data: bytes) -> "Disclosure":
        return cbor.decode(data, Disclosure, "disclosure", limits.MAX_DISCLOSURE_BYTES)

    def commitment(self) -> bytes:
        return cbor.digest("gotp/input/1", self)

    def trace(self, activations: bytes) -> bytes:
        return cbor.digest("gotp/trace/1", self.salt, activations)
