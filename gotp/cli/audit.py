"""`gotp audit`, `drift` and `diff`."""

import secrets
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from gotp_verifier import InputError, VerificationError
from gotp_verifier.api.verdicts import failure
from gotp_verifier.cli.options import (
    AuditSeed,
    Earlier,
    FixedCheckpoint,
    PinnedModel,
    PinnedPacks,
    PolicyFile,
    RevocationLists,
    RotationFiles,
    SampleSize,
    TrustedKeys,
    check_one_trust,
)
from gotp_verifier.cli.progress import track
from gotp_verifier.cli.terminal import JsonFlag, emit, say, tell, warn
from gotp_verifier.cli.wording import report, shift_sentence
from gotp_verifier.support import limits

from .. import research
from ..attest.keys import SigningKey
from ..auditing import reporting
from ..auditing.drift_files import compare_readings
from ..log.drift import DEFAULT_ONE_IN
from . import chart
from .log import Everything
from .options import Cluster, Html, Inputs, KernelsFlag, KeyPath, PackPath, existing_log, resumable_verifier


def audit(
    source: Annotated[Path, typer.Argument(metavar="X.bundle|LOG.db")],
    trust: TrustedKeys = None,
    policy: PolicyFile = None,
    checkpoint: FixedCheckpoint = None,
    seed: AuditSeed = None,
    earlier: Earlier = None,
    sample: SampleSize = limits.DEFAULT_SAMPLE,
    everything: Everything = False,
    key: KeyPath = None,
    out: Annotated[Path | None, typer.Option(metavar="X.audit", help="Where to write the signed report.")] = None,
    html: Html = None,
    model: PinnedModel = None,
    packs: PinnedPacks = None,
    rotations: RotationFiles = None,
    revocations: RevocationLists = None,
    kernels: KernelsFlag = "fast",
    cluster: Cluster = None,
    as_json: JsonFlag = False,
) -> None:
    """Check a log's history, replay a sample, and sign a report. Given the log itself, it draws the sample."""
    check_one_trust(trust, policy)
    out, signer = out or Path(f"{source.stem}-{secrets.token_hex(4)}.audit"), SigningKey.load(key)
    keys = {"policy": policy, "rotations": rotations or (), "revocations": revocations or ()}
    asked: dict[str, Any] = {"checkpoint": checkpoint, "seed": seed, "sample": sample, "earlier": earlier or ()}
    with resumable_verifier(trust, model, packs or (), kernels=kernels, cluster=cluster, **keys) as verifier:
        try:
            result = reporting.audit(
                source, verifier, signer, out=out, html=html, everything=everything, track=track, **asked
            )
        except VerificationError as error:
            found = failure(error) | {"kernels": kernels}
        else:
            found = result.to_json() | {"report": str(out)}
    status = report([{"file": str(source), "kind": "bundle", **found}], as_json)
    if "report" in found and not as_json:
        say(f"Wrote {out}, signed by {signer.public.id.hex()[:12]}{f', and {html}' if html else ''}.")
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
    ] = DEFAULT_ONE_IN,
    key: KeyPath = None,
    as_json: JsonFlag = False,
) -> None:
    """Test whether readings have moved from a frozen baseline. Exits 1 on an alarm."""
    if baseline and stream and not (log or freeze):
        results = [compare_readings(baseline, stream, one_in, track)]
    elif not log or baseline or stream:
        raise InputError("give either --baseline FILE and --stream FILE, or --log LOG.db")
    elif freeze:
        for frozen in existing_log(log, key).freeze_baseline(start, one_in):
            found = {"index": frozen.log.index, "side": frozen.side, "baseline": sum(frozen.terms[0].counts)}
            told = "Froze the {baseline:,} {side} readings of whole blocks as entry {index:,}."
            tell(found, told.format(**found), as_json)
        return
    else:
        results = existing_log(log, key).check_drift(track)
    for result in results:
        if as_json:
            emit(result.to_json())
            continue
        counted = f"{result.tested:,} {result.side or 'later'} readings against a baseline of {result.baseline:,}"
        say(f"{'ALARM' if result.alarm else 'No alarm'}: {counted} (false-alarm rate {result.false_alarm_rate:g}).")
        for moved in result.moved:
            say(shift_sentence(asdict(moved), "entry" if log else "line"))
    if any(result.alarm for result in results):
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
    found = research.diff(first, second, pack, inputs=inputs, kernels=kernels, track=track)
    if as_json:
        return emit(found)

    def change(estimate: list[float] | None) -> str | None:
        return f"{estimate[0]:+.2f} ± {estimate[2] - estimate[0]:.2f}" if estimate else None

    ranked = sorted(found["terms"].items(), key=lambda item: -abs((item[1]["replies"] or item[1]["prompts"])[0]))
    rows = (
        (
            t,
            change(changes["replies"]),
            change(changes["prompts"]),
            f"{changes['geometry']:+.2%}",
            changes["grades"]["reply"],
        )
        for t, changes in ranked
    )
    chart.print_table(("term", "own replies", "same prompts", "Φ along it", "grade"), rows)
    same = "The models are identical." if found["same_model"] else f"Φ differs by {found['geometry']:.2%}."
    return say(f"{same} Changes are in standard deviations, with 95% intervals over {found['canaries']} canaries.")
