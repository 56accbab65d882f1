"""Verifying what GoTP signs.

Each method reads what it is given, has `sources` find the keys, the pack and the model, and leaves every
decision to `trust` and `audit`. For an attestation, those are the numbered steps of spec/verification.md.
"""

import io
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self

from ..audit import transcript as transcripts
from ..audit.auditor import Audit
from ..audit.bundle import Bundle, Evidence
from ..audit.drift import Moved, describe_shift
from ..audit.findings import Findings
from ..audit.transcript import Judged
from ..model.graph import Model
from ..reading.pack import Pack, as_pack
from ..reading.values import Reading
from ..sources.given import Stored, Trust, as_checkpoint, as_sample, as_trust, disclosure_beside, several, stored_bytes
from ..sources.library import Library
from ..sources.packs import shipped_packs
from ..sources.replayer import LocalReplayer
from ..support import limits
from ..support.errors import VerificationError, attempt
from ..support.files import StrPath, open_file
from ..support.progress import Track, silent
from ..trust.claims import Disclosed, Reproduced
from ..trust.keyring import Signed
from ..trust.policy import Policy
from ..wire import cose
from ..wire.attestation import Attestation
from ..wire.cose import P, Payload
from ..wire.statements import AuditReport, Baseline, Revocations, Shift, Summary

STATEMENTS: dict[str, type[Payload]] = {kind.media_type: kind for kind in (AuditReport, Revocations)}


class Verifier:
    """Checks attestations, bundles and transcripts by running the model again and comparing every bit.

    Success returns what was verified, and anything else raises. Models run on the reference kernels, in plain NumPy.

    Args:
        trust: The public keys to trust, or their `.pub` files; or a policy.
        model: The only model to accept: a Hugging Face id, a folder, or a loaded model, which keeps its own
            kernels. By default, the one that the pack names is fetched.
        packs: The only packs to accept, or their files. By default, the shipped ones and the policy's.
        policy: Keys and rules, or their TOML file, in place of `trust`. Its rules apply to all that is verified.
        rotations: `.rotations` files, which extend trust to a key's successors.
        revocations: `.revocations` files, which withdraw it.
        clock: Gives the time, in seconds since 1970.

    Raises:
        InputError: A key, a policy or a pack cannot be read.
        Unchecked: A revocation list has expired.
    """

    def __init__(
        self,
        trust: Trust | None = None,
        model: Model | StrPath | None = None,
        packs: Pack | StrPath | Iterable[Pack | StrPath] = (),
        *,
        policy: Policy | StrPath | None = None,
        rotations: StrPath | Iterable[StrPath] = (),
        revocations: StrPath | Iterable[StrPath] = (),
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._clock = clock
        self.keyring, self.policy = as_trust(trust, policy, rotations, revocations, self._now())
        accepted = [as_pack(pack) for pack in several(packs)]
        if not accepted and self.policy and self.policy.packs:
            accepted = [*self.policy.packs, *shipped_packs()]
        self._replayer = self._make_replayer(model, accepted)

    def _make_replayer(self, model: Model | StrPath | None, packs: list[Pack]) -> LocalReplayer:
        return LocalReplayer(Library(model, packs))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._replayer.close(finished=error is None)

    @property
    def kernels(self) -> str:
        """The name of the kernels that replay."""
        return self._replayer.library.kernels_name

    def verify(self, attestation: Stored, disclosure: Stored | None = None) -> Reproduced:
        """Check an attestation's signature, run the model again on its text, and compare every bit.

        Args:
            attestation: Its bytes, or its `.gotp` file.
            disclosure: Its bytes or its file. For an attestation in a file, by default the one beside that.

        Returns:
            What was reproduced.

        Raises:
            Rejected: It is damaged, untrusted or false, or breaks the policy.
            Unchecked: The disclosure, the pack or the model is missing.
            InputError: A file cannot be read.
        """
        (result,) = self.verify_many([(attestation, disclosure)])
        if isinstance(result, VerificationError):
            raise result
        return result

    def verify_many(
        self, attestations: Iterable[StrPath | tuple[Stored, Stored | None]]
    ) -> Iterator[Reproduced | VerificationError]:
        """Verify many attestations in batches, which is faster. Nothing is checked until you iterate.

        Args:
            attestations: `.gotp` files, or pairs of an attestation and its disclosure.

        Returns:
            For each, in order, what was reproduced or the error. A failure is yielded, and not raised.

        Raises:
            InputError: A file cannot be read.
        """
        for result in self._replayer.reproduce(attempt(self._disclose, attestations)):
            yield from attempt(self._enforce, [result]) if isinstance(result, Reproduced) else [result]

    def verify_signature(self, attestation: Stored) -> Signed[Attestation]:
        """Check only that a trusted key said this. Nothing is replayed, so the readings are that key's word.

        Args:
            attestation: Its bytes, or its `.gotp` file.

        Returns:
            The attestation as `payload`, with its `signer` and the time that it claims in `context`.

        Raises:
            Rejected: It is damaged or untrusted, or breaks the policy. By default a policy requires a replay.
            Unchecked: A revocation list has expired, or the policy needs a pack that is missing.
            InputError: The file cannot be read.
        """
        signed = self._open(attestation, Attestation)
        if self.policy:
            measurement = signed.payload.measurement
            reading = Reading(self._replayer.library.pack(measurement.pack), measurement)
            self.policy.enforce(signed, reading, replayed=False, now=self._now())
        return signed

    def verify_bundle(
        self,
        bundle: Stored | Evidence,
        *,
        checkpoint: Stored | None = None,
        seed: str | None = None,
        sample: int = limits.DEFAULT_SAMPLE,
        earlier: Stored | Iterable[Stored] = (),
        observe: Callable[[int, Reproduced | Summary], None] = lambda index, seen: None,
        track: Track = silent,
    ) -> Findings:
        """Check a log's history from its bundle, and replay each entry that the bundle opens.

        Args:
            bundle: Its bytes, or its `.bundle` file.
            checkpoint: The checkpoint that you held before you told the seed: its bytes or its file.
            seed: The seed that you chose. Without it and the checkpoint, a sample bounds nothing.
            sample: The size of sample that you chose.
            earlier: Checkpoints that you held before, which the log must continue.
            observe: Is called with the index of each reproduced entry and each summary, and with that entry.
            track: Shows progress.

        Returns:
            What was found. Every entry that was opened has been reproduced.

        Raises:
            Rejected: The history or an entry is false, or breaks the policy. The error's `findings` has the rest.
            Unchecked: Some entry could not be replayed.
            InputError: A file cannot be read.
        """
        self.keyring.check_fresh(self._now())
        held = [as_checkpoint(note) for note in several(earlier)]
        fixed, asked = None if checkpoint is None else as_checkpoint(checkpoint), as_sample(seed, sample)
        with _opened(bundle) as evidence:
            findings = Audit(self.keyring, self._replayer, evidence, held, fixed, asked, observe).run(
                self.policy, track
            )
        findings.moved = [self._moved(baseline, shift) for baseline, shift in findings.alarms]
        if error := findings.error():
            error.findings = findings
            raise error
        return findings

    def verify_transcript(self, transcript: Stored) -> list[Judged]:
        """Check an exchange between two agents, and replay every reply in it. Both must be trusted.

        Args:
            transcript: Its bytes, or its `.transcript` file.

        Returns:
            Each round's `replies` and `verdict`. A true transcript may record a refusal.

        Raises:
            Rejected: It is damaged, untrusted or false, or breaks the policy.
            Unchecked: A pack or a model is missing.
            InputError: The file cannot be read.
        """
        self.keyring.check_fresh(self._now())
        data = stored_bytes(transcript, limits.MAX_SIGNED_BYTES)
        return transcripts.verify_transcript(self.keyring, self._replayer, data, self.policy)

    def verify_statement(self, statement: Stored) -> Signed[Any]:
        """Check who signed an audit report or a revocation list. What it says is only that key's word.

        Args:
            statement: Its bytes or its file.

        Returns:
            What it says as `payload`, with its `signer`.

        Raises:
            Rejected: It is damaged, untrusted or of another kind.
            Unchecked: A revocation list has expired.
            InputError: The file cannot be read.
        """
        data = stored_bytes(statement, limits.MAX_SIGNED_BYTES)
        return self._open(data, STATEMENTS.get(cose.unseal(data).media_type, AuditReport))

    def _now(self) -> int:
        return int(self._clock())

    def _open(self, given: Stored, kind: type[P]) -> Signed[P]:
        self.keyring.check_fresh(self._now())
        return self.keyring.open(stored_bytes(given, limits.MAX_SIGNED_BYTES), kind)

    def _disclose(self, given: StrPath | tuple[Stored, Stored | None]) -> Disclosed:
        attestation, disclosure = given if isinstance(given, tuple | list) else (given, None)
        disclosure = disclosure_beside(attestation) if disclosure is None else disclosure
        disclosed = None if disclosure is None else stored_bytes(disclosure, limits.MAX_DISCLOSURE_BYTES)
        return self._replayer.disclose(self._open(attestation, Attestation), disclosed)

    def _enforce(self, result: Reproduced) -> Reproduced:
        if self.policy:
            self.policy.enforce(result.signed, result.reading, replayed=True, now=self._now())
        return result

    def _moved(self, baseline: Baseline, shift: Shift) -> Moved:
        (pack,) = attempt(self._replayer.library.pack, [baseline.pack])
        if not isinstance(pack, Pack) or shift.term >= len(pack.terms):
            return describe_shift(shift, f"probe {shift.term}", None)
        return describe_shift(shift, pack.terms[shift.term], pack.header.terms[shift.term].grades[baseline.side])


@contextmanager
def _opened(bundle: Stored | Evidence) -> Iterator[Evidence]:
    if isinstance(bundle, Evidence):
        yield bundle
        return
    with io.BytesIO(bundle) if isinstance(bundle, bytes) else open_file(bundle) as file:
        yield Bundle(file)
