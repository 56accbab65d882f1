"""`gotp audit`, `drift` and `diff`."""

import math
import secrets
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from gotp_verifier import InputError, VerificationError, limits
from gotp_verifier import cli as core
from gotp_verifier.audit import bundle
from gotp_verifier.audit.auditor import Audit
from gotp_verifier.audit.drift import shift_sentence
from gotp_verifier.audit.findings import Findings
from gotp_verifier.files import read_head
from gotp_verifier.progress import track
from gotp_verifier.terminal import JsonFlag, emit, say, warn
from gotp_verifier.verdicts import audit_verdict, failure
from gotp_verifier.wire.note import read_note
from gotp_verifier.wire.statements import AuditReport, Failure

from ..attest.attester import Attester
from ..attest.keys import SigningKey, now
from ..attest.messages import to_turns
from ..extras import require
from ..files import PUBLIC, refuse_existing, write_new
from ..kernels import load_model
from ..log import drift as drifting
from ..log.diff import diff as compare
from ..log.export import Export
from ..log.store import Log
from ..log.view import LogView
from ..packs.corpus_files import canary_prompts
from ..records import read_all
from ..replaying import open_verifier
from ..report.timeline import Timeline
from . import chart
from .log import Everything
from .options import Cluster, Html, Inputs, KernelsFlag, KeyPath, PackPath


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


def audit(
    source: Annotated[Path, typer.Argument(metavar="X.bundle|LOG.db")],
    trust: core.Trust = None,
    policy: core.PolicyFile = None,
    fixed: core.Fixed = None,
    seed: core.AuditSeed = None,
    earlier: core.Earlier = None,
    sample: core.SampleSize = core.DEFAULT_SAMPLE,
    everything: Everything = False,
    key: KeyPath = None,
    out: Annotated[Path | None, typer.Option(metavar="X.audit", help="Where to write the signed report.")] = None,
    html: Html = None,
    model: core.PinnedModel = None,
    packs: core.PinnedPacks = None,
    rotations: core.Rotations = None,
    revocations: core.RevocationLists = None,
    kernels: KernelsFlag = "fast",
    cluster: Cluster = None,
    as_json: JsonFlag = False,
) -> None:
    """Check a log's history, replay a sample, and sign a report. Given the log itself, it draws the sample."""
    refuse_existing(*[out] if out else ())
    if html:
        require("train")
        from ..report.audit_page import write_audit_page
    keyring, rules = core.load_trust(trust, policy, rotations, revocations, now())
    notes, held = [core.load_note(path) for path in earlier or ()], core.load_note(fixed) if fixed else None
    signer, timeline = SigningKey.load(key), Timeline()
    with ExitStack() as stack:
        verifier = stack.enter_context(
            open_verifier(keyring, core.Replay(model, core.accepted_packs(packs, rules), kernels, cluster))
        )
        try:
            evidence: bundle.Evidence
            if read_head(source, len(bundle.MAGIC)).startswith(b"SQLite"):
                log = LogView(source)
                note = read_head(fixed, limits.MAX_CHECKPOINT_BYTES).decode() if fixed else log.checkpoint()
                sizes = [it.size for it in (*(it.head for it in notes), *keyring.pins)]
                # The log's own checkpoint counts as fixed only against a seed that nobody has seen yet.
                if seed is None:
                    held, seed = read_note(note.encode()), secrets.token_hex(16)
                evidence = Export(log, None if everything else core.sample_of(seed, sample), note, sizes)
            else:
                evidence = bundle.Bundle(stack.enter_context(source.open("rb")))
                if everything and evidence.header.sample:
                    raise InputError(f"{source} holds only a sample; ask the operator for `gotp log export --all`")
            findings = Audit(verifier, evidence, notes, held, core.sample_of(seed, sample), timeline.observe).run(
                rules, track
            )
        except VerificationError as error:
            found: dict[str, Any] = failure(error) | {"kernels": kernels}
        else:
            report = signer.seal(_signed_report(findings, kernels))
            write_new(out := out or Path(f"{source.stem}-{secrets.token_hex(4)}.audit"), report, PUBLIC)
            found = audit_verdict(findings, verifier.library) | {"report": str(out)}
            if html:
                write_audit_page(html, found, timeline)
    status = core.report([{"file": str(source), "kind": "bundle", **found}], as_json)
    if "report" in found and not as_json:
        say(f"Wrote {out}, signed by {signer.public.id.hex()[:12]}{f', and {html}' * bool(html)}.")
    raise typer.Exit(status)


def drift(
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Readings, as `gotp read --json` prints them.")
    ] = None,
    stream: Annotated[Path | None, typer.Option(metavar="FILE", help="Later readings, in order.")] = None,
    log: Annotated[
        Path | None, typer.Option(metavar="LOG.db", help="Test a log, and sign any new alarm into it.")
    ] = None,
    freeze: Annotated[bool, typer.Option("--freeze", help="Sign a baseline of the log's whole blocks of 256.")] = False,
    start: Annotated[int, typer.Option(min=0, max=2**53, help="With --freeze, leave out the entries before this.")] = 0,
    one_in: Annotated[
        int, typer.Option(min=2, max=10**9, help="At most one unchanged stream in this many ever raises an alarm.")
    ] = drifting.DEFAULT_ONE_IN,
    key: KeyPath = None,
    as_json: JsonFlag = False,
) -> None:
    """Test whether readings have moved from a frozen baseline. Exits 1 on an alarm."""
    if baseline and stream and not (log or freeze):
        results = [drifting.compare_files(baseline, stream, one_in, track)]
    elif log and not (baseline or stream):
        LogView(log)  # a mistyped name must not start a new log
        opened = Log(log, SigningKey.load(key))
        for it in drifting.freeze(opened, start, one_in) if freeze else ():
            found: dict[str, Any] = {"index": it.log.index, "side": it.side, "baseline": sum(it.terms[0].counts)}
            emit(found) if as_json else say(
                "Froze the {baseline:,} {side} readings of whole blocks as entry {index:,}.".format(**found)
            )
        results = [] if freeze else drifting.watch(opened, track)
    else:
        raise InputError("give either --baseline FILE and --stream FILE, or --log LOG.db")
    for found in results:
        if as_json:
            emit(found)
            continue
        counted = (
            f"{found['tested']:,} {found.get('side', 'later')} readings against a baseline of {found['baseline']:,}"
        )
        say(f"{'ALARM' if found['alarm'] else 'No alarm'}: {counted} (false-alarm rate {found['false_alarm_rate']:g}).")
        for moved in found["moved"]:
            say(shift_sentence(moved, "entry" if log else "line"))
    if any(found["alarm"] for found in results):
        warn("The traffic has changed. Once you know why, freeze a new baseline that starts after the change.")
        raise typer.Exit(1)


def diff(
    first: Annotated[str, typer.Argument(metavar="MODEL_A", help="The model that the pack was made for.")],
    second: Annotated[str, typer.Argument(metavar="MODEL_B")],
    inputs: Inputs = None,
    pack: PackPath = None,
    kernels: KernelsFlag = "fast",
    as_json: JsonFlag = False,
) -> None:
    """Compare two models' geometry, and their readings on fixed canary prompts (or on --inputs)."""
    canaries = read_all(inputs, to_turns) if inputs else [to_turns(text) for text in canary_prompts()]
    found = compare(Attester(load_model(first, kernels), pack), load_model(second, kernels), canaries, track)
    if as_json:
        return emit(found)

    def change(it: list[float] | None) -> str | None:
        return f"{it[0]:+.2f} ± {it[2] - it[0]:.2f}" if it else None

    ranked = sorted(found["terms"].items(), key=lambda it: -abs((it[1]["replies"] or it[1]["prompts"])[0]))
    rows = (
        (t, change(it["replies"]), change(it["prompts"]), f"{it['geometry']:+.2%}", it["grades"]["reply"])
        for t, it in ranked
    )
    chart.print_table(("term", "own replies", "same prompts", "Φ along it", "grade"), rows)
    same = "The models are identical." if found["same_model"] else f"Φ differs by {found['geometry']:.2%}."
    return say(f"{same} Changes are in standard deviations, with 95% intervals over {found['canaries']} canaries.")
