"""Verifying what GoTP signs.

Each method reads what it is given, has `sources` find the keys, the pack and the model, and leaves every decision to
`trust` and `audit`. An attestation goes through the steps of spec/verification.md:

    1 to 8     the signature          trust/keyring.py
    9 to 16    the disclosure, pack   trust/claims.py
    17         the model              sources/library.py
    18 to 27   the replay             trust/replay.py
    28         the policy             trust/policy.py
"""

import io
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self, cast

from ..audit import transcript as transcripts
from ..audit.auditor import Audit
from ..audit.bundle import Bundle, Evidence
from ..audit.drift import Moved, describe_shift
from ..audit.findings import Findings
from ..audit.reports import check_report
from ..audit.transcript import Judged
from ..model.graph import Model
from ..reading.pack import Pack
from ..reading.values import Reading
from ..sources.given import (
    Pair,
    Stored,
    Trust,
    as_checkpoint,
    as_sample,
    as_trust,
    is_pair,
    stored_bytes,
    with_disclosure,
)
from ..sources.library import Library
from ..sources.packs import accepted_packs
from ..sources.replayer import LocalReplayer
from ..support import limits
from ..support.arguments import expect, many, several
from ..support.errors import InputError, VerificationError, attempt
from ..support.files import StrPath, open_file
from ..support.progress import Track, silent
from ..trust.claims import Disclosed, Receipted, Reproduced, check_reply, open_input
from ..trust.keyring import Signed
from ..trust.policy import Policy
from ..wire import cose
from ..wire.attestation import Attestation
from ..wire.cose import P
from ..wire.statements import STANDING_ALONE, AuditReport, Baseline, Shift, Summary


class Verifier:
    """Checks attestations, bundles and transcripts by running the model again and comparing every bit.

    Success returns what was verified, and anything else raises. Models run on the reference kernels, in plain NumPy.

    Args:
        trust: The public keys to trust, or their `.pub` files; or a policy.
        model: The only model to accept: a Hugging Face id, a folder, or a loaded model, which keeps its own
            kernels. By default, the one that the pack names is fetched.
        packs: The only packs to accept, or their files. By default, the shipped ones and the policy's. Among others,
            "default" stands for the shipped ones.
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
        accepted = accepted_packs(packs)
        self._replayer = self._make_replayer(model, accepted, self.policy.packs if self.policy else ())

    def _make_replayer(self, model: Model | StrPath | None, packs: list[Pack], also: Iterable[Pack]) -> LocalReplayer:
        return LocalReplayer(Library(model, packs, also=also))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._replayer.close(finished=error is None)

    def close(self) -> None:
        """Let go of a cluster, and of the record that would let this run resume."""
        self._replayer.close(finished=True)

    @property
    def kernels(self) -> str:
        """The name of the kernels that replay."""
        return self._replayer.library.kernels_name

    def verify(
        self, attestation: Stored | Pair, disclosure: Stored | None = None, *, reply: str | None = None
    ) -> Reproduced:
        """Check an attestation's signature, run the model again on its text, and compare every bit.

        Args:
            attestation: Its bytes, its `.gotp` file, or an `Attested`.
            disclosure: Its bytes or its file. For an attestation in a file, by default the one beside that.
            reply: The text that you were given. An attestation of any other reply is rejected.

        Returns:
            What was reproduced.

        Raises:
            Rejected: It is damaged, untrusted or false, or breaks the policy.
            Unchecked: The disclosure, the pack or the model is missing, or there is only a receipt.
            InputError: A file cannot be read.
        """
        expect(reply or "", str, "reply")
        (result,) = self._replayer.reproduce([self._disclose((attestation, disclosure), reply)])
        return self._enforce(result)

    def verify_many(
        self, attestations: Iterable[StrPath | Pair | tuple[Any, Stored | None]]
    ) -> Iterator[Reproduced | VerificationError]:
        """Verify many attestations in batches, which is faster. Nothing is checked until you iterate.

        Args:
            attestations: `.gotp` files, `Attested` objects, or pairs of an attestation and its disclosure.

        Returns:
            For each, in order, what was reproduced or the error. A failure is yielded and not raised, so look at
            each `verdict`.

        Raises:
            InputError: A file cannot be read.
        """
        results = self._replayer.reproduce(attempt(self._disclose, many(attestations, "attestations")))
        return attempt(self._enforce, results)

    def verify_signature(self, attestation: Stored | Pair) -> Signed[Attestation]:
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
        signed = self._open(attestation.attestation if is_pair(attestation) else cast(Stored, attestation), Attestation)
        if self.policy:
            reading = Reading.of([*map(self._replayer.pack, signed.payload.packs)], signed.payload.measurements)
            self.policy.enforce(signed, reading, replayed=False, now=self._now())
        return signed

    def verify_receipt(
        self, attestation: Stored | Pair, receipt: Stored | None = None, *, reply: str | None = None
    ) -> Receipted:
        """Check that a trusted key signed readings for a conversation with these messages in it. Nothing is replayed.

        Args:
            attestation: Its bytes, its `.gotp` file, or an `Attested`.
            receipt: A receipt or a whole disclosure, or its file. By default, the one beside the attestation.
            reply: The text that you were given. An attestation of any other reply is rejected.

        Returns:
            What the signer has committed to. The readings are only that key's word.

        Raises:
            Rejected: It is damaged or untrusted, the receipt is not its own, or it breaks the policy.
            Unchecked: There is no receipt, or it does not open the reply.
            InputError: A file cannot be read.
        """
        expect(reply or "", str, "reply")
        attestation, receipt = with_disclosure(attestation, receipt)
        signed = self.verify_signature(attestation)
        opened = open_input(signed.payload, _disclosed(receipt))
        if reply is not None:
            check_reply(opened, reply)
        return Receipted(signed, opened)

    def seen_by_model(self, reproduced: Reproduced) -> list[dict[str, str]]:
        """Give all that the model was shown, with whatever its template added.

        Args:
            reproduced: What `verify` returned.

        Returns:
            The tokens as pieces, each of which is a `marker` or a `text`.
        """
        return self._replayer.library.tokenizer(reproduced.reading.pack).pieces(reproduced.disclosure.tokens)

    def verify_bundle(
        self,
        bundle: Stored | Evidence,
        *,
        checkpoint: Stored | None = None,
        seed: str | None = None,
        sample: int | None = None,
        earlier: Stored | Iterable[Stored] = (),
        observe: Callable[[int, Reproduced | Summary], None] = lambda index, seen: None,
        track: Track = silent,
    ) -> Findings:
        """Check a log's history from its bundle, and replay each entry that the bundle opens.

        Args:
            bundle: Its bytes, or its `.bundle` file.
            checkpoint: The checkpoint that you held before you told the seed: its bytes or its file.
            seed: The seed that you chose. Without it and the checkpoint, a sample bounds nothing.
            sample: The size that you chose with the seed. By default 300.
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
        earlier_notes = [as_checkpoint(note) for note in several(earlier)]
        fixed_note = None if checkpoint is None else as_checkpoint(checkpoint)
        chosen_sample = as_sample(seed, sample)
        with _opened(bundle) as evidence:
            audit = Audit(self.keyring, self._replayer, evidence, earlier_notes, fixed_note, chosen_sample, observe)
            findings = audit.run(self.policy, track)
        findings.moved = [self._moved(baseline, shift) for baseline, shift in findings.alarms]
        if error := findings.error():
            error.findings = findings
            raise error
        return findings

    def verify_transcript(self, transcript: Stored) -> list[Judged]:
        """Check an exchange between two agents, and replay every reply in it. Both must be trusted.

        Args:
            transcript: Its bytes, its `.transcript` file, or an exchange's `Outcome`.

        Returns:
            Each round's `replies` and `verdict`. A true transcript may record a refusal.

        Raises:
            Rejected: It is damaged, untrusted or false, or breaks the policy.
            Unchecked: A pack or a model is missing.
            InputError: The file cannot be read.
        """
        self.keyring.check_fresh(self._now())
        data = stored_bytes(getattr(transcript, "transcript", transcript), limits.MAX_SIGNED_BYTES)
        return transcripts.verify_transcript(self.keyring, self._replayer, data, self.policy)

    def verify_statement(self, statement: Stored) -> Signed[Any]:
        """Check who signed an audit report or a revocation list. What it says is only that key's word.

        Args:
            statement: Its bytes or its file.

        Returns:
            What it says as `payload`, with its `signer`.

        Raises:
            Rejected: It is damaged or untrusted, or it reports failures. The error's `findings` is then the report.
            Unchecked: It reports entries that could not be checked, or a revocation list has expired.
            InputError: The file cannot be read.
        """
        data = stored_bytes(statement, limits.MAX_SIGNED_BYTES)
        # Any other kind is opened as a report, to be rejected at the right step.
        signed = self._open(data, STANDING_ALONE.get(cose.unseal(data).kind, AuditReport))
        try:
            if isinstance(signed.payload, AuditReport):
                check_report(signed.payload)
        except VerificationError as error:
            error.findings = signed.payload
            raise
        return signed

    def _now(self) -> int:
        return int(self._clock())

    def _open(self, given: Stored, kind: type[P]) -> Signed[P]:
        self.keyring.check_fresh(self._now())
        return self.keyring.open(stored_bytes(given, limits.MAX_SIGNED_BYTES), kind)

    def _disclose(self, given: StrPath | Pair | tuple[Any, Stored | None], reply: str | None = None) -> Disclosed:
        if isinstance(given, bytes):
            raise InputError("give each attestation in a pair with its disclosure")
        attestation, disclosure = given if isinstance(given, tuple | list) else (given, None)
        attestation, disclosure = with_disclosure(attestation, disclosure)
        disclosed = _disclosed(disclosure)
        signed = self._open(attestation, Attestation)
        return self._replayer.disclose(signed, disclosed, reply)

    def _enforce(self, result: Reproduced | VerificationError) -> Reproduced:
        if isinstance(result, VerificationError):
            raise result
        if self.policy:
            self.policy.enforce(result.signed, result.reading, replayed=True, now=self._now())
        return result

    def _moved(self, baseline: Baseline, shift: Shift) -> Moved:
        try:
            term = self._replayer.pack(baseline.pack).header.terms[shift.term]
        except (VerificationError, IndexError):
            return describe_shift(shift, f"probe {shift.term}", None)
        return describe_shift(shift, term.name, term.grades[baseline.side])


def _disclosed(given: Stored | None) -> bytes | None:
    return None if given is None else stored_bytes(given, limits.MAX_DISCLOSURE_BYTES)


@contextmanager
def _opened(bundle: Stored | Evidence) -> Iterator[Evidence]:
    if isinstance(bundle, Evidence):
        yield bundle
        return
    with io.BytesIO(bundle) if isinstance(bundle, bytes) else open_file(bundle) as file:
        yield Bundle(file)
