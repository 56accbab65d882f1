"""Verifying an attestation, in the numbered steps of spec/verification.md."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ..errors import Rejected, Unchecked, VerificationError
from ..files import StrPath
from ..model.arithmetic import PROFILE
from ..model.graph import Model
from ..reading.library import Library
from ..reading.pack import Pack
from ..reading.pooling import batches
from ..reading.values import Reading
from ..wire.attestation import Attestation, Disclosure
from ..wire.keys import PublicKey
from .keyring import Keyring, Signed
from .replay import Claim, check_tokens, replay

# Each batch costs one pass over the weights, and holds this many rows of one layer at a time.
_BATCH_TOKENS = 8192
# What an input costs in memory beside its rows, counted in tokens.
_OVERHEAD_TOKENS = 32


@dataclass(frozen=True)
class Reproduced:
    """An attestation whose every recomputable claim was recomputed, and agreed to the bit."""

    signed: Signed[Attestation]
    disclosure: Disclosure
    reading: Reading
    kernels: str


class Verifier:
    """Success returns what was verified, and anything else raises `Rejected` or `Unchecked`.

    With `model` or `packs`, only those are accepted. Replay runs on the reference kernels, unless
    `model` is already loaded with others.
    """

    def __init__(
        self,
        trust: Iterable[PublicKey] | Keyring,
        model: Model | StrPath | None = None,
        packs: Iterable[Pack | StrPath] = (),
        *,
        library: Library | None = None,
    ) -> None:
        self.keyring = trust if isinstance(trust, Keyring) else Keyring(trust)
        self.library = library or Library(model, packs)

    def verify_signature(self, attestation: bytes) -> Signed[Attestation]:
        """Shows only that a trusted key said this. Nothing is replayed."""
        return self.keyring.open(attestation, Attestation)

    def verify(self, attestation: bytes, disclosure: bytes | None) -> Reproduced:
        (result,) = self.verify_many([(attestation, disclosure)])
        if isinstance(result, VerificationError):
            raise result
        return result

    def verify_many(self, pairs: Iterable[tuple[bytes, bytes | None]]) -> Iterator[Reproduced | VerificationError]:
        """One result for each (attestation, disclosure), in order. Failures are yielded, not raised."""

        def size(claim: Claim | VerificationError) -> int:
            return _OVERHEAD_TOKENS + (len(claim.chat.tokens) if isinstance(claim, Claim) else 0)

        for batch in batches((self._try_claim(*pair) for pair in pairs), size, _BATCH_TOKENS):
            faults = iter(replay([claim for claim in batch if isinstance(claim, Claim)]))
            for claim in batch:
                yield (next(faults) or _reproduced(claim)) if isinstance(claim, Claim) else claim

    def _try_claim(self, attestation: bytes, disclosure: bytes | None) -> Claim | VerificationError:
        try:
            return self.claim(self.verify_signature(attestation), disclosure)
        except VerificationError as error:
            return error

    def claim(self, signed: Signed[Attestation], disclosed: bytes | None) -> Claim:
        """Every step between the signature and the replay."""
        attestation = signed.payload
        if disclosed is None:
            raise Unchecked("no-disclosure", "the signature is good, but with no disclosure nothing was replayed")
        disclosure = Disclosure.decode(disclosed)
        if disclosure.commitment() != attestation.input:
            raise Rejected("disclosure-mismatch", "the disclosure was edited, or belongs to another attestation")

        measurement = attestation.measurement
        pack = self.library.pack(measurement.pack)
        if measurement.arithmetic != pack.header.arithmetic:
            raise Rejected("arithmetic-mismatch", f"its pack is for the arithmetic {pack.header.arithmetic}")
        if measurement.arithmetic != PROFILE:
            raise Unchecked("unknown-arithmetic", f"this verifier knows only the arithmetic {PROFILE}; upgrade it")
        if (measurement.model, attestation.model_name) != (pack.header.model, pack.header.model_name):
            raise Rejected("model-mismatch", f"it names another model than its pack's, {pack.header.model_name}")

        reader = self.library.reader(pack)
        return Claim(signed, disclosure, reader, check_tokens(reader, attestation.reply, disclosure))


def _reproduced(claim: Claim) -> Reproduced:
    reading = Reading(claim.reader.pack, claim.signed.payload.measurement)
    return Reproduced(claim.signed, claim.disclosure, reading, claim.reader.model.kernels.name)
