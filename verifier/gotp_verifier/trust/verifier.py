"""Verifying an attestation, in the numbered steps of spec/verification.md."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from ..errors import Rejected, Unchecked, VerificationError, attempt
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
from .replay import replay_all

# Each batch costs one pass over the weights, and holds this many rows of one layer at a time.
_REPLAY_TOKENS = 8192
# What an input costs in memory beside its rows, counted in tokens.
_OVERHEAD_TOKENS = 32


@dataclass(frozen=True)
class Disclosed:
    """Signed and opened, but not yet replayed."""

    signed: Signed[Attestation]
    disclosure: Disclosure
    reading: Reading

    @property
    def claim(self) -> tuple[Attestation, Disclosure]:
        return self.signed.payload, self.disclosure


@dataclass(frozen=True)
class Reproduced(Disclosed):
    """An attestation whose every recomputable claim was recomputed, and agreed to the bit."""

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
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.keyring = trust if isinstance(trust, Keyring) else Keyring(trust)
        self._clock = clock
        self.library = library or Library(model, packs)

    def verify_signature(self, attestation: bytes) -> Signed[Attestation]:
        """Shows only that a trusted key said this. Nothing is replayed."""
        self.keyring.check_fresh(int(self._clock()))
        return self.keyring.open(attestation, Attestation)

    def verify(self, attestation: bytes, disclosure: bytes | None) -> Reproduced:
        (result,) = self.verify_many([(attestation, disclosure)])
        if isinstance(result, VerificationError):
            raise result
        return result

    def verify_many(self, pairs: Iterable[tuple[bytes, bytes | None]]) -> Iterator[Reproduced | VerificationError]:
        """One result for each (attestation, disclosure), in order. Failures are yielded, not raised."""
        return self.reproduce(attempt(lambda pair: self.disclose(self.verify_signature(pair[0]), pair[1]), pairs))

    def disclose(self, signed: Signed[Attestation], disclosed: bytes | None) -> Disclosed:
        """Every step after the signature that needs no model."""
        attestation, measurement = signed.payload, signed.payload.measurement
        if disclosed is None:
            raise Unchecked("no-disclosure", "the signature is good, but with no disclosure nothing was replayed")
        disclosure = Disclosure.decode(disclosed)
        if disclosure.commitment() != attestation.input:
            raise Rejected("disclosure-mismatch", "the disclosure was edited, or belongs to another attestation")
        header = (pack := self.library.pack(measurement.pack)).header
        if measurement.arithmetic != header.arithmetic:
            raise Rejected("arithmetic-mismatch", f"its pack is for the arithmetic {header.arithmetic}")
        if measurement.arithmetic != PROFILE:
            raise Unchecked("unknown-arithmetic", f"this verifier knows only the arithmetic {PROFILE}; upgrade it")
        if (measurement.model, attestation.model_name) != (header.model, header.model_name):
            raise Rejected("model-mismatch", f"it names another model than its pack's, {header.model_name}")
        return Disclosed(signed, disclosure, Reading(pack, measurement))

    def reproduce(self, items: Iterable[Disclosed | VerificationError]) -> Iterator[Reproduced | VerificationError]:
        """Replay what has passed `disclose`, in batches. Failures keep their place."""
        for batch in batches(items, _size, _REPLAY_TOKENS):
            faults = iter(replay_all(self.library, [it.claim for it in batch if isinstance(it, Disclosed)]))
            for it in batch:
                yield self.conclude(it, next(faults)) if isinstance(it, Disclosed) else it

    def conclude(self, it: Disclosed, fault: VerificationError | None) -> Reproduced | VerificationError:
        return fault or Reproduced(it.signed, it.disclosure, it.reading, self.library.kernels_name)


def _size(item: Disclosed | VerificationError) -> int:
    return _OVERHEAD_TOKENS + (len(item.disclosure.tokens) if isinstance(item, Disclosed) else 0)
