"""What a log holds beside attestations, and the life of keys (spec/log.md, spec/keys.md)."""

from typing import Annotated, Literal

from msgspec import Meta

from ..support import limits
from .attestation import Coverage, LogPlace
from .cbor import Count, Digest, Integer, Name, Record
from .cose import Payload, Time
from .keys import PublicKey

Side = Literal["prompt", "reply"]
Proof = Annotated[tuple[Digest, ...], Meta(max_length=64)]
# Signed rotations, oldest first.
Rotations = Annotated[tuple[bytes, ...], Meta(max_length=limits.MAX_ROTATIONS)]


class TreeHead(Record, frozen=True):
    origin: Name
    size: Count
    root: Digest


class TermTally(Record, frozen=True):
    sum: Integer
    squares: Count
    histogram: Annotated[tuple[Count, ...], Meta(min_length=limits.SUMMARY_BINS, max_length=limits.SUMMARY_BINS)]


class Tally(Record, frozen=True):
    """Readings of one pack on one side. Every field adds up, so tallies merge exactly."""

    pack: Digest
    side: Side
    count: Annotated[int, Meta(ge=1, le=2**53 - 1)]
    coverage: dict[Coverage, Count]
    terms: tuple[TermTally, ...]


class Summary(Payload, frozen=True):
    """Of the block of entries that ends just before its own place."""

    kind = "summary"

    log: LogPlace
    tallies: tuple[Tally, ...]


class TermBaseline(Record, frozen=True):
    sum: Integer
    edges: tuple[Integer, ...]
    counts: tuple[Count, ...]


class Baseline(Payload, frozen=True):
    """Frozen from the entries from `start` up to `end`. The entries after its own place are tested against it."""

    kind = "baseline"

    log: LogPlace
    pack: Digest
    side: Side
    start: Count
    end: Count
    one_in: Annotated[int, Meta(ge=2, le=10**9)]
    terms: tuple[TermBaseline, ...]


class Shift(Record, frozen=True):
    """One term's move: first seen at `at`, and most likely begun at `since`."""

    term: Count
    since: Count
    at: Count
    size: Integer


class Alarm(Payload, frozen=True):
    kind = "alarm"

    log: LogPlace
    baseline: Count
    shift: Shift


class Consent(Payload, frozen=True):
    """The new key's half of a rotation."""

    kind = "consent"

    previous: Digest


class Rotation(Payload, frozen=True):
    """Signed by the old key. It carries the new key, and that key's signed consent."""

    kind = "rotation"

    key: Digest
    consent: bytes

    @classmethod
    def form(cls, version: int) -> type["Rotation"]:
        return Rotation if version == 1 else RotationV2

    def successor(self) -> PublicKey:
        return PublicKey(self.key)


class RotationV2(Rotation, frozen=True):
    """Its `key` is a COSE_Key, of any type and length."""

    version = 2

    key: bytes

    def successor(self) -> PublicKey:
        return PublicKey.from_cose(self.key)


class Revocations(Payload, frozen=True):
    """What a listed key signed counts only inside a pinned state of a log, whatever date it bears."""

    kind = "revocations"

    keys: tuple[Digest, ...]
    pins: tuple[TreeHead, ...]
    expires: Time


class Failure(Record, frozen=True):
    index: Count
    reason: Name


class AuditReport(Payload, frozen=True):
    """An auditor's word on one state of a log. `bound` is in millionths, at 95% confidence."""

    kind = "audit"

    head: TreeHead
    operator: Digest
    extends: tuple[Count, ...]
    kernels: Name
    drawn: Count
    reproduced: Count
    failures: tuple[Failure, ...]
    statements: Count
    recomputed: Count
    alarms: Count
    seed: str | None = None
    bound: Count | None = None


class Opening(Record, frozen=True):
    """One entry of a log. Without `entry`, it was erased or is withheld."""

    index: Count
    digest: Digest
    proof: Proof = ()
    entry: bytes | None = None
    disclosure: bytes | None = None


class Extension(Record, frozen=True):
    size: Count
    proof: Proof


class Sample(Record, frozen=True):
    seed: Name
    size: Annotated[int, Meta(ge=1, le=limits.MAX_SAMPLE)]


class BundleHeader(Record, frozen=True):
    """With no sample, every entry follows in order."""

    version: Literal[1]
    checkpoint: str
    extensions: Annotated[tuple[Extension, ...], Meta(max_length=64)]
    rotations: Annotated[tuple[Opening, ...], Meta(max_length=limits.MAX_ROTATIONS)]
    sample: Sample | None = None


# The signed objects, beside attestations, that are files of their own.
STANDING_ALONE: dict[str, type[Payload]] = {payload.kind: payload for payload in (AuditReport, Revocations)}
