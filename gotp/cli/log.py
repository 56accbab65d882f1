"""`gotp log ...`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from gotp_verifier import InputError, PublicKey, limits
from gotp_verifier.audit.ledger import latest_summary_place
from gotp_verifier.audit.tally import describe, merge
from gotp_verifier.cli import DEFAULT_SAMPLE, AuditSeed, Earlier, Fixed, SampleSize, load_note, sample_of
from gotp_verifier.model.locate import open_checkpoint
from gotp_verifier.progress import track
from gotp_verifier.terminal import JsonFlag, application, emit, say, warn
from gotp_verifier.wire.attestation import Coverage
from gotp_verifier.wire.statements import Side, Summary, Tally

from ..files import PUBLIC, refuse_existing, write_new
from ..log.export import Export
from ..log.view import LogView
from . import chart

app = application(help="Look into a log, export from it, or erase from it. `gotp attest --log` writes one.")


LogPath = Annotated[Path, typer.Argument(metavar="LOG.db")]
Moment = Annotated[str | None, typer.Option(metavar="TIME", help="ISO 8601, such as 2027-01-31; UTC unless it says.")]
Everything = Annotated[
    bool, typer.Option("--all", help="Open every entry, so that summaries and alarms can be recomputed.")
]


def _seconds(text: str | None) -> int | None:
    try:
        moment = datetime.fromisoformat(text) if text else None
    except ValueError:
        raise InputError(f"{text} is not a time; write it as 2027-01-31 or 2027-01-31T09:00:00Z") from None
    return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()) if moment else None


def _digest(text: str | None, of_named: Any) -> bytes | None:
    try:
        return bytes.fromhex(text) if text else None
    except ValueError:
        return bytes(of_named(text))


@app.command()
def checkpoint(
    path: LogPath,
    out: Annotated[Path | None, typer.Option(metavar="X.checkpoint", help="By default it is printed.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """The latest signed checkpoint. It shows only the log's name, size and root."""
    note = LogView(path).checkpoint()
    if out:
        write_new(out, note.encode(), PUBLIC)
    if as_json:
        emit({"checkpoint": note})
    elif out:
        say(f"Wrote {out}.")
    else:
        typer.echo(note.encode(), nl=False)


@app.command()
def query(
    path: LogPath,
    since: Moment = None,
    until: Moment = None,
    model: Annotated[str | None, typer.Option(help="A model, or the first bytes of its digest in hex.")] = None,
    signer: Annotated[str | None, typer.Option(help="A .pub file, or the first bytes of a key id in hex.")] = None,
    coverage: Coverage | None = None,
    as_json: JsonFlag = False,
) -> None:
    """List entries by time, model, signer and coverage. No text or reading is shown."""
    digests = (
        _digest(model, lambda name: open_checkpoint(name).digest),
        _digest(signer, lambda it: PublicKey.load(it).id),
    )
    for entry in LogView(path).query(_seconds(since), _seconds(until), *digests, coverage):
        if as_json:
            emit(entry)
        else:
            time, note = datetime.fromtimestamp(entry["time"], UTC), "erased" if entry["erased"] else entry["coverage"]
            say(f"{entry['index']:>7} {time:%Y-%m-%dT%H:%M:%SZ} {entry['digest'][:12]} {entry['kind']} {note or ''}")


@app.command()
def summary(path: LogPath, as_json: JsonFlag = False) -> None:
    """The log's signed summaries, merged: means, spread, quantiles and coverage."""
    log, merged = LogView(path), dict[tuple[bytes, Side], Tally]()
    for tally in (tally for block in log.statements(Summary) for tally in block.tallies):
        group = tally.pack, tally.side
        merged[group] = merge(merged[group], tally) if group in merged else tally
    for group, tally in merged.items():
        found: dict[str, Any] = {**describe(tally, list(grades := log.grades(*group))), "grades": grades}
        if as_json:
            emit(found)
            continue
        shares = ", ".join(f"{share:.0%} {flag}" for flag, share in found["coverage"].items())
        say(f"{found['count']:,} {found['side']} readings with the pack {found['pack'][:12]}: {shares}")
        rows = ([term, *figures.values(), grades[term]] for term, figures in found["terms"].items())
        chart.print_table(("term", "mean", "spread", "5%", "50%", "95%", "grade"), rows)
    waiting = (size := log.head().size) - latest_summary_place(size) - (size > limits.SUMMARY_BLOCK)
    warn(f"A summary is signed every {limits.SUMMARY_BLOCK} entries; the last {waiting} are logged but await theirs.")


@app.command()
def export(
    path: LogPath,
    out: Annotated[Path, typer.Option(metavar="X.bundle")],
    fixed: Fixed = None,
    seed: AuditSeed = None,
    sample: SampleSize = DEFAULT_SAMPLE,
    everything: Everything = False,
    earlier: Earlier = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a bundle that verifies offline. It discloses the texts of the entries that it opens."""
    if everything == (seed is not None):
        raise InputError("give the auditor's --seed to open a sample, or --all to open every entry")
    refuse_existing(out)
    note = fixed.read_bytes().decode() if fixed and load_note(fixed) else None
    sizes = [load_note(file).head.size for file in earlier or ()]
    bundle = Export(LogView(path), sample_of(seed, sample), note, sizes)
    write_new(out, track(bundle.frames(), "Exporting"))
    opened = "every entry" if everything else f"a sample of at most {sample:,}"
    found = {"bundle": str(out), "size": bundle.head.size}
    emit(found) if as_json else say(f"Wrote {out}: {opened} of {bundle.head.size:,}, with their private texts.")


@app.command()
def erase(
    path: LogPath,
    indices: Annotated[list[int], typer.Argument(metavar="INDEX...", min=0, max=2**53)],
    as_json: JsonFlag = False,
) -> None:
    """Destroy entries' attestations and texts for good. The log stays whole; an audit that draws one fails on it."""
    LogView(path).erase(indices)
    emit({"erased": indices}) if as_json else say(
        f"Erased {len(indices):,}. Bundles and copies made earlier still hold them."
    )
