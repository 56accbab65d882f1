"""`gotp audit`, `drift` and `diff`."""

import secrets
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from gotp_verifier import InputError, Unchecked, VerificationError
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
from gotp_verifier.support.arguments import refuse_unused
from gotp_verifier.wire.statements import Side

from .. import research
from ..auditing import reporting
from ..auditing.drift_files import compare_readings
from ..log.drift import DEFAULT_ONE_IN, Drift
from . import chart
from .log import Everything
from .options import Cluster, Html, Inputs, KernelsFlag, KeyPath, PackPath, existing_log, load_key, resumable_verifier


def audit(
    source: Annotated[Path, typer.Argument(metavar="X.bundle|LOG.db")],
    trust: TrustedKeys = None,
    policy: PolicyFile = None,
    checkpoint: FixedCheckpoint = None,
    seed: AuditSeed = None,
    earlier: Earlier = None,
    sample: SampleSize = None,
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
    out = out or Path(f"{source.stem}-{secrets.token_hex(4)}.audit")
    keys = {"policy": policy, "rotations": rotations or (), "revocations": revocations or ()}
    asked: dict[str, Any] = {"checkpoint": checkpoint, "seed": seed, "sample": sample, "earlier": earlier or ()}
    try:
        with ExitStack() as stack:
            if html:
                stack.enter_context(reporting.failure_on_page(html, str(source)))
            check_one_trust(trust, policy)
            signer = load_key(key)
            verifier = resumable_verifier(trust, model, packs or (), kernels=kernels, cluster=cluster, **keys)
            result = reporting.audit(
                source,
                stack.enter_context(verifier),
                signer,
                out=out,
                html=html,
                everything=everything,
                track=track,
                **asked,
            )
        found = result.to_json() | {"report": str(out)}
    except VerificationError as error:
        found = failure(error) | {"kernels": kernels}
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
    start: Annotated[int | None, typer.Option(min=0, help="With --freeze, leave out the entries before this.")] = None,
    side: Annotated[Side | None, typer.Option(help="With --log, test only these readings.")] = None,
    one_in: Annotated[
        int | None, typer.Option(help="At most one unchanged stream in this many raises an alarm. By default 1,000.")
    ] = None,
    key: KeyPath = None,
    as_json: JsonFlag = False,
) -> None:
    """Test whether readings have moved from a frozen baseline. Exits 1 on an alarm, and 3 if untested."""
    rate = DEFAULT_ONE_IN if one_in is None else one_in
    if baseline and stream and not log:
        refuse_unused("without --log", freeze=freeze, start=start, side=side, key=key)
        results = [compare_readings(baseline, stream, rate, track)]
    elif not log or baseline or stream:
        raise InputError("give either --baseline FILE and --stream FILE, or --log LOG.db")
    elif freeze:
        refuse_unused("with --freeze", side=side)
        with existing_log(log, key) as opened:
            for frozen in opened.freeze_baseline(start or 0, rate):
                found = {"index": frozen.log.index, "side": frozen.side, "baseline": sum(frozen.terms[0].counts)}
                told = "Froze the {baseline:,} {side} readings of whole blocks as entry {index:,}".format(**found)
                told += f", for the pack {frozen.pack.hex():.12}. Only later entries are tested."
                tell(found | {"pack": frozen.pack.hex()}, told, as_json)
        return
    else:
        refuse_unused("without --freeze", start=start, one_in=one_in)
        with existing_log(log, key) as opened:
            results = opened.check_drift(side, track)
    for result in results:
        tell(result.to_json(), _drift_sentence(result), as_json)
        for moved in () if as_json else result.moved:
            say(shift_sentence(asdict(moved), "entry" if log else "line"))
    if any(result.alarm for result in results):
        warn("The traffic has changed. Once you know why, freeze a new baseline that starts after the change.")
        raise typer.Exit(1)
    statuses = {result.status for result in results if result.tested or result.skipped}
    if statuses != {"no-alarm"}:
        raise typer.Exit(Unchecked.exit_status)


def _drift_sentence(result: Drift) -> str:
    readings = f"{result.side or 'later'} readings" + (f" with the pack {result.pack:.12}" if result.pack else "")
    if not result.baseline:
        return (
            f"Not tested: {result.skipped:,} {readings} have no baseline."
            " Freeze again once they fill a block, or test the other --side alone."
        )
    left_out = (
        f" {result.skipped:,} rows were refused or are of another side, and were not tested." if result.skipped else ""
    )
    left_out += f" {result.erased:,} erased entries were not tested." if result.erased else ""
    if result.status == "untested" and result.tested:
        return f"Not tested enough: only {result.tested:,} {readings} were, and they raised no alarm.{left_out}"
    if result.status == "untested":
        return f"Not tested: there are no {readings} after the baseline.{left_out}"
    counted = f"{result.tested:,} {readings} against a baseline of {result.baseline:,}"
    verdict = "ALARM" if result.alarm else "No alarm"
    return f"{verdict}: {counted} (false-alarm rate {result.false_alarm_rate:g}).{left_out}"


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
