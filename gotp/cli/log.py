"""`gotp log ...`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from gotp_verifier.audit.ledger import latest_summary_place
from gotp_verifier.cli.options import AuditSeed, Earlier, FixedCheckpoint, SampleSize
from gotp_verifier.cli.progress import track
from gotp_verifier.cli.terminal import JsonFlag, application, emit, say, tell, warn
from gotp_verifier.support import limits
from gotp_verifier.wire.attestation import Coverage

from ..log.store import Log
from . import chart

app = application(help="Look into a log, export from it, or erase from it. `gotp attest --log` writes one.")


LogPath = Annotated[Path, typer.Argument(metavar="LOG.db")]
Moment = Annotated[str | None, typer.Option(metavar="TIME", help="ISO 8601, such as 2027-01-31; UTC unless it says.")]
Everything = Annotated[
    bool, typer.Option("--all", help="Open every entry, so that summaries and alarms can be recomputed.")
]


@app.command()
def checkpoint(
    path: LogPath,
    out: Annotated[Path | None, typer.Option(metavar="X.checkpoint", help="By default it is printed.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """The latest signed checkpoint. It shows only the log's name, size and root."""
    note = Log(path).checkpoint(out)
    if as_json or out:
        tell({"checkpoint": note.decode()}, f"Wrote {out}.", as_json)
    else:
        typer.echo(note, nl=False)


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
    for entry in Log(path).query(since=since, until=until, model=model, signer=signer, coverage=coverage):
        time, note = datetime.fromtimestamp(entry["time"], UTC), "erased" if entry["erased"] else entry["coverage"]
        line = f"{entry['index']:>7} {time:%Y-%m-%dT%H:%M:%SZ} {entry['digest'][:12]} {entry['kind']} {note or ''}"
        tell(entry, line, as_json)


@app.command()
def summary(path: LogPath, as_json: JsonFlag = False) -> None:
    """The log's signed summaries, merged: means, spread, quantiles and coverage."""
    log = Log(path)
    for found in log.summary():
        if as_json:
            emit(found)
            continue
        shares = ", ".join(f"{share:.0%} {flag}" for flag, share in found["coverage"].items())
        say(f"{found['count']:,} {found['side']} readings with the pack {found['pack'][:12]}: {shares}")
        rows = ([term, *figures.values(), found["grades"][term]] for term, figures in found["terms"].items())
        chart.print_table(("term", "mean", "spread", "5%", "50%", "95%", "grade"), rows)
    waiting = (size := log.size) - latest_summary_place(size) - (size > limits.SUMMARY_BLOCK)
    warn(f"A summary is signed every {limits.SUMMARY_BLOCK} entries; the last {waiting} are logged but await theirs.")


@app.command()
def export(
    path: LogPath,
    out: Annotated[Path, typer.Option(metavar="X.bundle")],
    checkpoint: FixedCheckpoint = None,
    seed: AuditSeed = None,
    sample: SampleSize = None,
    everything: Everything = False,
    earlier: Earlier = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a bundle that verifies offline. It discloses the texts of the entries that it opens."""
    size = Log(path).export(
        out, checkpoint=checkpoint, seed=seed, sample=sample, everything=everything, earlier=earlier or (), track=track
    )
    opened = "every entry" if everything else f"a sample of at most {sample or limits.DEFAULT_SAMPLE:,}"
    tell({"bundle": str(out), "size": size}, f"Wrote {out}: {opened} of {size:,}, with their private texts.", as_json)


@app.command()
def erase(
    path: LogPath,
    indices: Annotated[list[int], typer.Argument(metavar="INDEX...", min=0, max=2**53)],
    forget: Annotated[
        bool, typer.Option("--forget", help="Also drop the tags that keep these rows from being logged again.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Destroy entries' attestations and texts for good. The log stays whole; an audit that draws one fails on it."""
    with Log(path) as log:
        log.erase(indices, forget)
    told = (
        f"Erased {len(set(indices)):,}. Your input files, and bundles and copies made earlier, still hold them."
        " So does any other entry that repeats their words, such as a later turn or another choice."
    )
    tell({"erased": indices}, told, as_json)
