"""Auditing a log or its bundle, and signing a report of what was found."""

import io
import math
import secrets
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gotp_verifier import InputError, VerificationError, Verifier
from gotp_verifier.api import verdicts
from gotp_verifier.audit import bundle
from gotp_verifier.audit.findings import Findings
from gotp_verifier.sources.given import Stored, as_checkpoint, as_sample
from gotp_verifier.support.arguments import expect, several
from gotp_verifier.support.files import StrPath, as_path, open_file, read_head
from gotp_verifier.support.progress import Track, silent
from gotp_verifier.wire.statements import AuditReport, Failure

from ..attest.keys import Key, as_signing_key
from ..log.export import Export
from ..log.store import Log
from ..report.timeline import Timeline
from ..support.extras import require
from ..support.files import PUBLIC, check_writable, refuse_existing, write_new


@dataclass(frozen=True)
class AuditResult:
    """An audit that went through a log's entries. It is true only if the verdict is "reproduced".

    Attributes:
        verdict: "reproduced", "rejected" or "unchecked".
        message: What was found, for people.
        findings: The counts, the failures and any drift.
        report: The auditor's signed word on all this.
        kernels: The name of the kernels that replayed.
    """

    verdict: str
    message: str
    findings: Findings
    report: bytes = field(repr=False)
    kernels: str

    def __bool__(self) -> bool:
        return self.verdict == "reproduced"

    def to_json(self) -> dict[str, Any]:
        """Give the result as plain values.

        Returns:
            What `gotp audit --json` prints, less the names of files.
        """
        return verdicts.of_findings(self.findings, self.kernels)


def audit(
    source: Log | Stored,
    verifier: Verifier,
    key: Key | None = None,
    *,
    out: StrPath | None = None,
    html: StrPath | None = None,
    checkpoint: Stored | None = None,
    seed: str | None = None,
    sample: int | None = None,
    everything: bool = False,
    earlier: Stored | Iterable[Stored] = (),
    track: Track = silent,
) -> AuditResult:
    """Check a log's history, replay a sample of it, and sign a report. Given the log itself, it draws the sample.

    Args:
        source: A bundle or its file; or a log or its file.
        verifier: Whom and what to accept.
        key: The auditor's key. By default, the one in the user's configuration folder.
        out: A file to write the signed report to.
        html: A file to write a page to, with the readings over time. It needs the `train` extra.
        checkpoint: The checkpoint that you held before you told the seed: its bytes or its file.
        seed: The seed that you chose.
        sample: The size that you chose. By default 300.
        everything: Replay every entry, and recompute every summary and alarm.
        earlier: Checkpoints that you held before, which the log must continue.
        track: Shows progress.

    Returns:
        The result. Look at its `verdict`: entries that fail are reported, and not raised.

    Raises:
        Rejected: The log's history is false or untrusted, so there are no entries to report on.
        Unchecked: The log holds nothing to replay.
        InputError: A file cannot be read or written.
    """
    with ExitStack() as stack:
        if html is not None:
            stack.enter_context(
                failure_on_page(as_path(html), "a bundle" if isinstance(source, bytes) else str(source))
            )
        if out is not None:
            refuse_existing(Path(out))
            check_writable(Path(out).parent)
        if everything and (seed is not None or sample is not None):
            raise InputError("`seed` and `sample` draw a sample, so they do not go with `everything`")
        expect(verifier, Verifier, "verifier")
        signer, timeline = as_signing_key(key), Timeline()
        earlier = several(earlier)
        evidence: bundle.Evidence
        if not isinstance(source, Log | bytes) and read_head(source, len(bundle.MAGIC)).startswith(b"SQLite"):
            source = stack.enter_context(Log(source))
        if isinstance(source, Log):
            note = as_checkpoint(source.checkpoint() if checkpoint is None else checkpoint).text
            # The log's own checkpoint counts as fixed only against a seed that nobody has seen yet.
            if seed is None:
                checkpoint, seed = note.encode(), secrets.token_hex(16)
            sizes = [head.size for head in (*(as_checkpoint(held).head for held in earlier), *verifier.keyring.pins)]
            evidence = Export(source.view, None if everything else as_sample(seed, sample), note, sizes)
        else:
            evidence = bundle.Bundle(
                io.BytesIO(source) if isinstance(source, bytes) else stack.enter_context(open_file(source))
            )
            if everything and evidence.header.sample:
                raise InputError("the bundle holds only a sample; ask the operator to export it with `everything`")
        asked: dict[str, Any] = {"checkpoint": checkpoint, "seed": seed, "sample": sample, "earlier": earlier}
        try:
            findings = verifier.verify_bundle(evidence, **asked, observe=timeline.observe, track=track)
        except VerificationError as error:
            if (findings := error.findings) is None:
                raise
    found, report = (
        verdicts.of_findings(findings, verifier.kernels),
        signer.seal(_signed_report(findings, verifier.kernels)),
    )
    if out is not None:
        write_new(Path(out), report, PUBLIC)
    if html is not None:
        from ..report.audit_page import write_audit_page

        write_audit_page(Path(html), found, timeline)
    return AuditResult(found["verdict"], found["message"], findings, report, verifier.kernels)


@contextmanager
def failure_on_page(page: Path, source: str) -> Iterator[None]:
    """However this audit ends, no earlier verdict is left standing."""
    require("train")
    from ..report.audit_page import write_unfinished_page

    write_unfinished_page(page, source, None)
    try:
        yield
    except VerificationError as error:
        write_unfinished_page(page, source, error)
        raise


def _signed_report(findings: Findings, kernels: str) -> AuditReport:
    return AuditReport(
        head=findings.head,
        operator=findings.operator,
        extends=tuple(findings.extends),
        kernels=kernels,
        drawn=findings.drawn,
        reproduced=findings.reproduced,
        failures=tuple(Failure(index, error.reason) for index, error in findings.failures),
        statements=findings.statements,
        recomputed=findings.recomputed,
        alarms=len(findings.alarms),
        seed=findings.seed if findings.sampled else None,
        bound=None if findings.bound is None else math.ceil(findings.bound * 10**6),
    )
