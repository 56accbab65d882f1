"""The messages of an exchange between two agents (spec/exchange.md)."""

from typing import Annotated, Literal

from msgspec import Meta

from ..support import limits
from .attestation import Decoding
from .cbor import Count, Digest, Name, Record
from .cose import Payload
from .statements import Opening, Proof, Rotations

_Prompt = Annotated[str, Meta(min_length=1, max_length=limits.MAX_PROMPT_CHARS)]


class Challenge(Payload, frozen=True):
    """`known_size` is that of the peer's last checkpoint. A counter-challenge `follows` its signer's answer."""

    kind = "challenge"

    prompts: Annotated[tuple[_Prompt, ...], Meta(min_length=1, max_length=limits.MAX_PROMPTS)]
    decoding: Decoding
    mutual: bool
    known_size: Count
    follows: Digest | None = None


class Opened(Record, frozen=True):
    attestation: bytes
    disclosure: bytes


class LogEvidence(Record, frozen=True):
    checkpoint: str
    consistency: Proof
    summary: Opening | None = None


class Answer(Payload, frozen=True):
    kind = "answer"

    challenge: Digest
    replies: Annotated[tuple[Opened, ...], Meta(max_length=limits.MAX_PROMPTS)]
    system: _Prompt | None = None
    log: LogEvidence | None = None


class Breach(Record, frozen=True):
    rule: Name
    detail: str


class Verdict(Payload, frozen=True):
    """The answer is accepted exactly when there are no breaches."""

    kind = "verdict"

    answer: Digest
    breaches: tuple[Breach, ...]


class Packet(Record, frozen=True):
    """What one party sends the other in one step."""

    rotations: Rotations = ()
    verdict: bytes | None = None
    answer: bytes | None = None
    challenge: bytes | None = None


class Hello(Record, frozen=True):
    """Unsigned: it only says which key to address."""

    key_id: Digest
    rotations: Rotations = ()


class Round(Record, frozen=True):
    challenge: bytes
    answer: bytes
    verdict: bytes


class Transcript(Record, frozen=True):
    version: Literal[1]
    rotations: Annotated[tuple[bytes, ...], Meta(max_length=2 * limits.MAX_ROTATIONS)]
    rounds: Annotated[tuple[Round, ...], Meta(min_length=1, max_length=2)]
