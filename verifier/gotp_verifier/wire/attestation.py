"""An attestation: the signed readings (spec/attestation.md)."""

from typing import Annotated, Literal

from msgspec import Meta

from ..support import limits
from .cbor import Count, Digest, Integer, Name, Record
from .conversation import Role
from .cose import Payload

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
    """`beside` has the measurements of further packs. `template` is absent for a model that has none."""

    kind = "attestation"
    version = 2

    measurement: Measurement
    model_name: Name
    input: Digest
    trace: Digest
    reply: Reply | None = None
    log: LogPlace | None = None
    message: MessagePlace | None = None
    template: Digest | None = None
    beside: Annotated[tuple[Measurement, ...], Meta(max_length=limits.MAX_PACKS - 1)] = ()

    def __post_init__(self) -> None:
        if len(set(self.packs)) < len(self.packs):
            raise ValueError("a pack is named twice")

    @classmethod
    def form(cls, version: int) -> type["Attestation"]:
        return AttestationV1 if version == 1 else Attestation

    @property
    def measurements(self) -> tuple[Measurement, ...]:
        return (self.measurement, *self.beside)

    @property
    def packs(self) -> tuple[bytes, ...]:
        return tuple(measurement.pack for measurement in self.measurements)


class AttestationV1(Attestation, frozen=True):
    version = 1

    def __post_init__(self) -> None:
        if self.template or self.beside:
            raise ValueError("version 1 has no such field")
