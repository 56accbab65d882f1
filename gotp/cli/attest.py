"""`gotp attest`, `generate` and `read`."""

import json
import shlex
import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from gotp_verifier import InputError
from gotp_verifier.cli.progress import track
from gotp_verifier.cli.terminal import JsonFlag, emit, say, warn, with_options
from gotp_verifier.reading.values import term_names
from gotp_verifier.support.arguments import refuse_unused
from gotp_verifier.support.text import printable
from gotp_verifier.wire import cbor
from gotp_verifier.wire.conversation import Turn

from ..attest.attester import load_attester
from ..attest.keys import default_key_path
from ..attest.messages import to_conversation
from ..attest.signing import Attested, file_pair
from ..bulk.attesting import RowResult, attest_file, read_file
from ..bulk.intake import Repeats
from ..engine.decoding import DEFAULT_MAX_TOKENS, make_decoding
from ..engine.loading import DEFAULT_MODEL
from ..log.store import Log
from ..support.files import refuse_existing
from . import chart
from .options import (
    Cluster,
    Ignored,
    InputFormat,
    Inputs,
    KernelsFlag,
    KeyPath,
    ModelName,
    PackPaths,
    Seed,
    Text,
    load_key,
    one_of,
)

Out = Annotated[Path | None, typer.Option(metavar="X.gotp", help="Also writes X.disclosure. With --inputs, a folder.")]


IntoLog = Annotated[Path | None, typer.Option(metavar="LOG.db", help="Append to this log, in place of --out.")]


def _save(
    attested: Attested, out: Path | None, key: Path | None, packs: list[Path] | None, as_json: bool, **extra: Any
) -> None:
    attestation, disclosure = attested.save(out or f"attestation-{cbor.digest('name', attested.attestation).hex()[:8]}")
    if as_json:
        emit({"attestation": str(attestation), "disclosure": str(disclosure), **extra, **attested.reading.to_json()})
        return
    chart.print_reading(attested.reading)
    say(f"Wrote {attestation} ({len(attested.attestation):,} bytes) and {disclosure}. Both are as private as the text.")
    check = ["gotp", "verify", attestation, "--trust", (key or default_key_path()).with_suffix(".pub")]
    check += [word for pack in packs or () for word in ("--pack", pack)]
    check += [] if attested.reading.pack.header.hub_id else ["--model", "FOLDER"]
    say(f"Check with: {shlex.join(map(str, check))}")


def _report_row(result: RowResult, as_json: bool) -> None:
    if result.error:
        warn(f"error: {_name(result)}: {with_options(result.error)}")
    if as_json:
        emit(result.to_json() | ({"error": with_options(result.error)} if result.error else {}))


def _name(result: RowResult) -> str:
    notes = [
        f"{name} {value!s:.80}"
        for name, value in (("id", result.id), ("choice", result.choice))
        if value is not None and " " not in str(value)
    ]
    return f"line {result.line}" + (f" ({', '.join(notes)})" if notes else "")


def attest(
    text: Text = None,
    inputs: Inputs = None,
    format: InputFormat = None,
    ignore: Ignored = None,
    key: KeyPath = None,
    out: Out = None,
    log: IntoLog = None,
    repeats: Annotated[Repeats | None, typer.Option(help="What rows are that may be in the log already.")] = None,
    model: ModelName = DEFAULT_MODEL,
    pack: PackPaths = None,
    kernels: KernelsFlag = "fast",
    cluster: Cluster = None,
    as_json: JsonFlag = False,
) -> None:
    """Read the probes on a text and sign the readings. Run again, a file of inputs resumes where it stopped."""
    one_of(text, inputs)
    if (out and log) or (inputs and not out and not log):
        raise InputError("give either --out or --log")
    if inputs:
        on_row = partial(_report_row, as_json=as_json)
        counts = attest_file(
            inputs,
            model,
            pack,
            load_key(key),
            out=out,
            log=log,
            repeats=repeats,
            format=format,
            ignore=ignore or (),
            kernels=kernels,
            cluster=cluster,
            on_row=on_row,
            track=track,
        )
        erased = f" {counts.erased:,} that were erased are not logged again." if counts.erased else ""
        warn(
            f"{counts.attested:,} attested into {log or out}, {counts.already_there:,} already there,"
            f" {counts.refused:,} refused.{erased}"
        )
        raise typer.Exit(2 if counts.refused else 0)
    refuse_unused("without --inputs", format=format, ignore=ignore, repeats=repeats, cluster=cluster)
    chat = to_conversation(text or "")
    refuse_existing(*(file_pair(out) if out else ()))
    signer = load_key(key)
    attester = load_attester(model, kernels, pack, signer)
    if not log:
        _save(attester.attest(chat), out, key, pack, as_json)
        return
    with Log(log, signer) as opened:
        index, attested = opened.attest(attester, chat)
    _report_row(RowResult(1, attested.reading, place={"index": index}), as_json)
    warn(f"Attested into {log}, as entry {index:,}.")


def _variables(given: list[str]) -> dict[str, Any]:
    """A value that is not JSON is a text."""
    variables = {}
    for name, equals, value in (pair.partition("=") for pair in given):
        if not (equals and name.isidentifier()) or name in variables:
            raise InputError("give each --variable once, as NAME=VALUE")
        try:
            variables[name] = json.loads(value.lower() if value in ("True", "False") else value)
        except ValueError:
            variables[name] = value
    return variables


def generate(
    text: Annotated[str, typer.Argument(help="The prompt.")],
    key: KeyPath = None,
    out: Annotated[Path | None, typer.Option(metavar="X.gotp", help="Also writes X.disclosure.")] = None,
    log: IntoLog = None,
    system: Annotated[
        str | None, typer.Option(help="A system prompt. By default, whatever the model's template adds.")
    ] = None,
    variables: Annotated[
        list[str] | None,
        typer.Option("--variable", metavar="NAME=VALUE", help="For the chat template, such as enable_thinking=false."),
    ] = None,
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
    pack: PackPaths = None,
    kernels: KernelsFlag = "fast",
    as_json: JsonFlag = False,
) -> None:
    """Have the model write a reply, and attest that these weights wrote it."""
    turns = [Turn("user", text)] if system is None else [Turn("system", system), Turn("user", text)]
    chat = to_conversation({"messages": turns, "chat_template_kwargs": _variables(variables or [])})
    make_decoding(max_tokens, temperature, top_k, top_p, seed)
    if out and log:
        raise InputError("give either --out or --log")
    if as_json or not per_token:
        refuse_unused("without --per-token, or with --json", term=term)
    refuse_existing(*(file_pair(out) if out else ()))
    signer = load_key(key)
    attester = load_attester(model, kernels, pack, signer)
    if term not in (None, *(terms := term_names(attester.packs))):
        raise InputError(f"the pack has no probe called {term}; it has {', '.join(terms)}")

    def stream(piece: str) -> None:
        print(printable(piece, keep="\n\t"), end="", flush=True, file=sys.stderr if as_json else sys.stdout)

    sampling: dict[str, Any] = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
    attested = attester.generate(
        chat, max_tokens, per_token=per_token, on_text=stream, log=Log(log, signer) if log else None, **sampling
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
    format: InputFormat = None,
    ignore: Ignored = None,
    model: ModelName = DEFAULT_MODEL,
    pack: PackPaths = None,
    kernels: KernelsFlag = "fast",
    cluster: Cluster = None,
    as_json: JsonFlag = False,
) -> None:
    """Read the probes on a text, and sign nothing."""
    one_of(text, inputs)
    if inputs is None:
        refuse_unused("without --inputs", format=format, ignore=ignore, cluster=cluster)
        chat = to_conversation(text or "")
        reading = load_attester(model, kernels, pack).read(chat)
        return emit(reading.to_json()) if as_json else chart.print_reading(reading)
    failed = False
    for result in read_file(
        inputs, model, pack, format=format, ignore=ignore or (), kernels=kernels, cluster=cluster, track=track
    ):
        _report_row(result, as_json)
        failed |= result.error is not None
        if result.reading and not as_json:
            say(f"{_name(result)}: {chart.one_line(result.reading)}")
    raise typer.Exit(2 if failed else 0)
