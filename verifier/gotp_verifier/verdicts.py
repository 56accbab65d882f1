"""One verdict for each file: an attestation, a bundle, a transcript or another signed statement."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import limits
from .audit import bundle, transcript
from .audit.auditor import Audit
from .audit.drift import describe_shift
from .audit.findings import Findings
from .errors import InputError, Rejected, Unchecked, VerificationError, attempt
from .files import read_head
from .progress import track
from .reading.library import Library
from .reading.pack import Pack
from .reading.values import Reading
from .trust.keyring import Signed
from .trust.policy import Policy
from .trust.verifier import Reproduced, Verifier
from .wire import cbor, cose
from .wire.attestation import Attestation
from .wire.note import Note
from .wire.statements import AuditReport, Baseline, Revocations, Sample, Shift

Verdict = dict[str, Any]
_STATEMENTS: dict[str, type[cose.Payload]] = {kind.media_type: kind for kind in (AuditReport, Revocations)}


def failure(error: VerificationError) -> Verdict:
    return {"verdict": error.verdict, "reason": error.reason, "message": str(error)}


def _accepted(verdict: str, signed: Signed[Any], message: str) -> Verdict:
    signer, time = signed.signer.id.hex(), signed.context.time
    return {"verdict": verdict, "reason": None, "message": message, "signer": signer, "claimed_time": time}


def _signature_only(signed: Signed[Any]) -> Verdict:
    message = f"the key {signed.signer.id.hex()[:12]} signed this; nothing was replayed, so it is only that key's word"
    return _accepted("signature-only", signed, message) | {"kernels": None}


def _reproduced(result: Reproduced) -> Verdict:
    signed, generated = result.signed, result.signed.payload.reply is not None
    message = (
        f"{signed.payload.model_name} {'wrote this reply and ' * generated}gives these readings, at every layer,"
        f" bit for bit ({result.kernels} kernels); signed by {signed.signer.id.hex()[:12]}"
    )
    return _accepted("reproduced", signed, message) | {"generated": generated, "reading": result.reading.to_json()}


def _moved(baseline: Baseline, shift: Shift, library: Library) -> Verdict:
    (pack,) = attempt(library.pack, [baseline.pack])
    term = pack.header.terms[shift.term] if isinstance(pack, Pack) and shift.term < len(pack.terms) else None
    name, grade = (term.name, term.grades[baseline.side]) if term else (f"probe {shift.term}", None)
    return describe_shift(shift, name, grade) | {"pack": baseline.pack.hex(), "side": baseline.side}


def audit_verdict(findings: Findings, library: Library) -> Verdict:
    error, head, kernels = findings.error(), findings.head, library.kernels_name
    message = f"{head.origin} at {head.size:,} entries ({kernels} kernels): {findings.sentence()}"
    if findings.extends:
        message += f" It continues your checkpoints at {', '.join(map(str, findings.extends))} entries."
    if findings.rotations:
        message += f" Key rotations followed: {findings.rotations}."
    if findings.alarms:
        message += " The readings drifted; ask the operator what changed."
    return {
        **(failure(error) if error else {"verdict": "reproduced", "reason": None, "message": message}),
        "signer": findings.operator.hex(),
        "kernels": kernels,
        "log": {"origin": head.origin, "size": head.size, "root": head.root.hex(), "extends": findings.extends},
        "drawn": findings.drawn,
        "reproduced": findings.reproduced,
        "bound": findings.bound,
        "alarms": len(findings.alarms),
        "moved": [_moved(*alarm, library) for alarm in findings.alarms],
        "failures": [{"index": index, **failure(fault)} for index, fault in findings.failures],
    }


def kind_of(file: Path) -> str:
    """A file named `.gotp` is held to be an attestation, so that nothing else can pass for one."""
    head = b"" if file.suffix == ".gotp" else read_head(file, limits.MAX_SIGNED_BYTES)
    if head.startswith(b"SQLite format 3"):
        raise InputError(f"{file} is a log; check it with `gotp audit`, or make a bundle with `gotp log export`")
    if kind := {bundle.MAGIC: "bundle", transcript.MAGIC: "transcript"}.get(head[:8]):
        return kind
    (envelope,) = attempt(cose.unseal, [head])
    return "statement" if isinstance(envelope, cose.Envelope) and envelope.media_type in _STATEMENTS else "attestation"


@dataclass(frozen=True)
class Checker:
    verifier: Verifier
    now: int
    policy: Policy | None = None
    signature_only: bool = False
    disclosure: Path | None = None
    earlier: Sequence[Note] = ()
    fixed: Note | None = None
    asked: Sample | None = None

    def check(self, files: Sequence[Path]) -> Iterator[Verdict]:
        common = {"kernels": self.verifier.library.kernels_name}
        for kind, run in itertools.groupby(files, kind_of):
            group = list(run)
            if kind != "bundle" and (self.earlier or self.fixed or self.asked):
                raise InputError(f"--earlier, --checkpoint and --seed go with a bundle, and {group[0]} is not one")
            if kind in ("bundle", "transcript") and self.signature_only:
                raise InputError(f"{group[0]} is a {kind}, which is always replayed; leave out --signature-only")
            others = {"bundle": self._bundle, "transcript": self._transcript, "statement": self._statement}
            results = attempt(others[kind], group) if kind in others else self._attestations(group)
            for file, result in zip(group, results):
                found = failure(result) if isinstance(result, VerificationError) else result
                yield {"file": str(file), "kind": kind, **common, **found}

    def _attestations(self, files: list[Path]) -> Iterator[Verdict | VerificationError]:
        signed = (read_head(file, limits.MAX_SIGNED_BYTES) for file in files)
        if self.signature_only:
            return attempt(self._unreplayed, signed)
        results = self.verifier.verify_many(zip(signed, map(self._disclosure, files)))
        return attempt(self._replayed, track(results, "Verifying", len(files)))

    def _disclosure(self, file: Path) -> bytes | None:
        path = self.disclosure or file.with_suffix(".disclosure")
        return read_head(path, limits.MAX_DISCLOSURE_BYTES) if self.disclosure or path.exists() else None

    def _unreplayed(self, data: bytes) -> Verdict:
        signed: Signed[Attestation] = self.verifier.verify_signature(data)
        if self.policy:
            measurement = signed.payload.measurement
            reading = Reading(self.verifier.library.pack(measurement.pack), measurement)
            self.policy.enforce(signed, reading, False, self.now)
        return _signature_only(signed)

    def _replayed(self, result: Reproduced | VerificationError) -> Verdict:
        if isinstance(result, VerificationError):
            raise result
        if self.policy:
            self.policy.enforce(result.signed, result.reading, True, self.now)
        return _reproduced(result)

    def _bundle(self, file: Path) -> Verdict:
        with file.open("rb") as opened:
            audit = Audit(self.verifier, bundle.Bundle(opened), self.earlier, self.fixed, self.asked)
            return audit_verdict(audit.run(self.policy, track), self.verifier.library)

    def _transcript(self, file: Path) -> Verdict:
        rounds = transcript.verify_transcript(self.verifier, read_head(file, limits.MAX_SIGNED_BYTES), self.policy)
        said = [
            {
                "judge": it.verdict.signer.id.hex(),
                "judged": it.verdict.context.audience,
                "accepted": not it.verdict.payload.breaches,
                "readings": [reply.reading.to_json() for reply in it.replies],
            }
            for it in rounds
        ]
        told = (
            f"{it['judge']!s:.12} {'accepted' if it['accepted'] else 'refused'} {it['judged']!s:.12}" for it in said
        )
        message = f"every reply replays bit for bit ({self.verifier.library.kernels_name} kernels); {', '.join(told)}"
        return _accepted("reproduced", rounds[0].verdict, message) | {"rounds": said}

    def _statement(self, file: Path) -> Verdict:
        data = read_head(file, limits.MAX_SIGNED_BYTES)
        if not (kind := _STATEMENTS.get(cose.unseal(data).media_type)):
            raise Rejected("wrong-type", "the file changed while it was being read")
        signed = self.verifier.keyring.open(data, kind)
        if not self.signature_only:
            raise Unchecked(
                "no-disclosure", "the signature is good, and there is nothing to replay; add --signature-only"
            )
        return _signature_only(signed) | {"statement": cbor.to_json(signed.payload)}
