"""`gotp attest`, `generate` and `read`."""

import itertools
import shlex
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from gotp_verifier import InputError
from gotp_verifier.progress import track
from gotp_verifier.reading.reader import Measured
from gotp_verifier.reading.values import Reading
from gotp_verifier.terminal import JsonFlag, emit, printable, say, warn
from gotp_verifier.wire import cbor

from ..attest.attester import Attested, Attester, file_pair
from ..attest.bulk import Bulk, Folder
from ..attest.generation import DEFAULT_MAX_TOKENS, make_decoding
from ..attest.keys import SigningKey, default_key_path
from ..attest.messages import to_turns
from ..files import refuse_existing
from ..kernels import DEFAULT_MODEL, load_model
from ..log.intake import Intake
from ..log.store import Log
from ..records import Row, read_rows
from ..workers import Workers, ready_batches
from . import chart
from .options import Cluster, Inputs, KernelsFlag, KeyPath, ModelName, PackPath, Seed, Text, one_of, setup

Out = Annotated[Path | None, typer.Option(metavar="X.gotp", help="Also writes X.disclosure. With --inputs, a folder.")]


IntoLog = Annotated[Path | None, typer.Option(metavar="LOG.db", help="Append to this log, in place of --out.")]


def _save(
    attested: Attested, out: Path | None, key: Path | None, pack: Path | None, as_json: bool, **extra: Any
) -> None:
    attestation, disclosure = attested.save(out or f"attestation-{cbor.digest('name', attested.attestation).hex()[:8]}")
    if as_json:
        emit({"attestation": str(attestation), "disclosure": str(disclosure), **extra, **attested.reading.to_json()})
        return
    chart.print_reading(attested.reading)
    say(f"Wrote {attestation} ({len(attested.attestation):,} bytes) and {disclosure}. Both are as private as the text.")
    check = ["gotp", "verify", attestation, "--trust", (key or default_key_path()).with_suffix(".pub")]
    check += ["--pack", pack] if pack else []
    say(f"Check with: {shlex.join(map(str, check))}{' --model FOLDER' * (not attested.reading.pack.header.hub_id)}")


def _report_bad(row: Row, error: InputError, as_json: bool) -> None:
    warn(f"error: line {row.line}: {error}")
    if as_json:
        emit({"line": row.line, "error": str(error)})


def attest(
    text: Text = None,
    inputs: Inputs = None,
    key: KeyPath = None,
    out: Out = None,
    log: IntoLog = None,
    model: ModelName = DEFAULT_MODEL,
    pack: PackPath = None,
    kernels: KernelsFlag = "fast",
    cluster: Cluster = None,
    as_json: JsonFlag = False,
) -> None:
    """Read the probes on a text and sign the readings. Run again, a file of inputs resumes where it stopped."""
    one_of(text, inputs)
    if (out and log) or (inputs and not out and not log):
        raise InputError("give either --out or --log")
    if text is not None and not log:
        turns = to_turns(text)
        refuse_existing(*(file_pair(out) if out else ()))
        signer = SigningKey.load(key)
        _save(Attester(load_model(model, kernels), pack, signer).attest(turns), out, key, pack, as_json)
        return
    rows, signer = read_rows(inputs) if inputs else iter([Row(1, {"text": text})]), SigningKey.load(key)
    with Workers(cluster) as workers:
        bulk = Bulk(setup(model, pack, kernels), workers)
        sink = Intake(Log(log, signer), bulk.pack, inputs) if log else Folder(Path(str(out)), signer, bulk.pack)
        counts = _attest_rows(bulk, sink, rows, as_json)
    warn(f"{counts['new']:,} attested into {log or out}, {counts['done']:,} already there, {counts['bad']:,} refused.")
    raise typer.Exit(2 if counts["bad"] else 0)


def _attest_rows(bulk: Bulk, sink: Folder | Intake, rows: Iterator[Row], as_json: bool) -> Counter[str]:
    counts = Counter[str]()

    def is_done(row: Row) -> bool:
        counts["done"] += (done := sink.has(row))
        return done

    for batch in ready_batches(track(bulk.measure(itertools.filterfalse(is_done, rows)), "Attesting"), 256):
        stored = iter(sink.add([(row, it) for row, it in batch if isinstance(it, Measured)]))
        for row, measured in batch:
            place = next(stored) if isinstance(measured, Measured) else measured
            counts["bad" if isinstance(place, InputError) else "new"] += 1
            if isinstance(place, InputError):
                _report_bad(row, place, as_json)
            elif as_json and isinstance(measured, Measured):
                emit({"line": row.line, **place, **Reading(bulk.pack, measured.measurement).to_json()})
    return counts


def generate(
    text: Annotated[str, typer.Argument(help="The prompt.")],
    key: KeyPath = None,
    out: Annotated[Path | None, typer.Option(metavar="X.gotp", help="Also writes X.disclosure.")] = None,
    log: IntoLog = None,
    system: Annotated[str | None, typer.Option(help="A system prompt. There is none by default.")] = None,
    max_tokens: Annotated[int, typer.Option(help="The longest reply.")] = DEFAULT_MAX_TOKENS,
    temperature: Annotated[float, typer.Option(help="0 always takes the likeliest token.")] = 0,
    top_k: Annotated[int, typer.Option(help="Sample from this many tokens; 0 is all.")] = 0,
    top_p: Annotated[float, typer.Option(help="Sample from this share of the probability.")] = 1,
    seed: Seed = 0,
    per_token: Annotated[bool, typer.Option("--per-token", help="Also attest each token's readings.")] = False,
    term: Annotated[
        str | None, typer.Option(help="The probe that colours --per-token. By default the highest.")
    ] = None,
    model: ModelName = DEFAULT_MODEL,
    pack: PackPath = None,
    kernels: KernelsFlag = "fast",
    as_json: JsonFlag = False,
) -> None:
    """Have the model write a reply, and attest that these weights wrote it."""
    turns = to_turns(
        [{"role": "system", "content": system}] * (system is not None) + [{"role": "user", "content": text}]
    )
    make_decoding(max_tokens, temperature, top_k, top_p, seed)
    if out and log:
        raise InputError("give either --out or --log")
    refuse_existing(*(file_pair(out) if out else ()))
    signer = SigningKey.load(key)
    attester = Attester(load_model(model, kernels), pack, signer)
    if term is not None:
        attester.pack.index(term)

    def stream(piece: str) -> None:
        print(printable(piece, keep="\n\t"), end="", flush=True, file=sys.stderr if as_json else sys.stdout)

    sampling: dict[str, Any] = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
    attested = attester.generate(
        turns, max_tokens, per_token=per_token, on_text=stream, log=Log(log, signer) if log else None, **sampling
    )
    stream("\n\n")
    if attested.tokens and not as_json:
        values = attested.reading.values
        term = term or max(values, key=values.__getitem__)
        chart.print_tokens(attested.tokens.pieces, attested.tokens.values[term], term, attested.reading.grades[term])
    tokens = {"tokens": asdict(attested.tokens)} if attested.tokens else {}
    if not log:
        _save(attested, out, key, pack, as_json, reply=attested.text, **tokens)
    elif as_json:
        emit({"reply": attested.text, **tokens, **attested.reading.to_json()})
    else:
        chart.print_reading(attested.reading)
        say(f"Attested into {log}.")


def read(
    text: Text = None,
    inputs: Inputs = None,
    model: ModelName = DEFAULT_MODEL,
    pack: PackPath = None,
    kernels: KernelsFlag = "fast",
    cluster: Cluster = None,
    as_json: JsonFlag = False,
) -> None:
    """Read the probes on a text, and sign nothing."""
    one_of(text, inputs)
    if inputs is None:
        turns = to_turns(text or "")
        reading = Attester(load_model(model, kernels), pack).read(turns)
        return emit(reading.to_json()) if as_json else chart.print_reading(reading)
    rows, failed = read_rows(inputs), False
    with Workers(cluster) as workers:
        bulk = Bulk(setup(model, pack, kernels), workers)
        for row, measured in track(bulk.measure(rows), "Reading"):
            if isinstance(measured, InputError):
                failed = True
                _report_bad(row, measured, as_json)
            elif as_json:
                emit({"line": row.line, **Reading(bulk.pack, measured.measurement).to_json()})
            else:
                say(f"line {row.line}: {chart.one_line(Reading(bulk.pack, measured.measurement))}")
    raise typer.Exit(2 if failed else 0)
