"""From a signed attestation to a claim that is ready to replay: steps 9 to 16 of spec/verification.md.

`Keyring.open` makes steps 1 to 8, and `replay` makes the rest. Whoever calls these finds the pack and the model.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

from ..reading.pack import Pack
from ..reading.values import Reading
from ..support.errors import Rejected, Unchecked, VerificationError
from ..wire.attestation import Attestation, Disclosure
from .keyring import Signed

Claim = tuple[Attestation, Disclosure]


@dataclass(frozen=True)
class Disclosed:
    """Signed and opened, but not yet replayed."""

    signed: Signed[Attestation]
    disclosure: Disclosure
    reading: Reading

    @property
    def claim(self) -> Claim:
        return self.signed.payload, self.disclosure


@dataclass(frozen=True)
class Reproduced(Disclosed):
    """An attestation whose every recomputable claim was recomputed, and agreed to the bit.

    Attributes:
        signed: The attestation as `payload`, with its `signer` and the time that it claims in `context`.
        disclosure: The conversation, as `turns` and as `tokens`.
        reading: What the probes read.
        verdict: "reproduced", where an error has "rejected" or "unchecked".
        kernels: The name of the kernels that replayed it.
    """

    kernels: str
    verdict = "reproduced"

    def __repr__(self) -> str:
        return f"<Reproduced, signed by {self.signed.signer.id.hex()[:12]}: {self.reading}>"


class Replayer(Protocol):
    """Whatever holds the packs and the models that a decision needs."""

    def pack(self, digest: bytes) -> Pack:
        """The pack with this digest, if it is one that is accepted."""

    def disclose(self, signed: Signed[Attestation], disclosed: bytes | None) -> Disclosed:
        """Every step after the signature that needs no model."""

    def reproduce(self, items: Iterable[Disclosed | VerificationError]) -> Iterator[Reproduced | VerificationError]:
        """Replay what has passed `disclose`. Failures keep their place."""


def open_disclosure(attestation: Attestation, disclosed: bytes | None) -> Disclosure:
    if disclosed is None:
        raise Unchecked("no-disclosure", "the signature is good, but with no disclosure nothing was replayed")
    disclosure = Disclosure.decode(disclosed)
    if disclosure.commitment() != attestation.input:
        raise Rejected("disclosure-mismatch", "the disclosure was edited, or belongs to another attestation")
    return disclosure


def open_reading(attestation: Attestation, pack: Pack, arithmetics: Collection[str]) -> Reading:
    """`arithmetics` are those that the verifier can run."""
    measurement, header = attestation.measurement, pack.header
    if measurement.arithmetic != header.arithmetic:
        raise Rejected("arithmetic-mismatch", f"its pack is for the arithmetic {header.arithmetic}")
    if measurement.arithmetic not in arithmetics:
        raise Unchecked("unknown-arithmetic", f"this verifier runs only {', '.join(arithmetics)}; upgrade it")
    if (measurement.model, attestation.model_name) != (header.model, header.model_name):
        raise Rejected("model-mismatch", f"it names another model than its pack's, {header.model_name}")
    return Reading(pack, measurement)
