"""`gotp conformance`."""

import shlex
from collections import Counter
from pathlib import Path
from typing import Annotated, get_args

import typer

from gotp_verifier import InputError, limits
from gotp_verifier.files import read_bounded
from gotp_verifier.progress import track
from gotp_verifier.terminal import JsonFlag, emit, say

from ..conformance import adapter, runner
from ..files import PUBLIC, write_report
from . import chart

_LEVELS = get_args(runner.Level)


def conformance(
    entrypoint: Annotated[str | None, typer.Option(metavar="COMMAND", help="By default, our own verifier.")] = None,
    levels: Annotated[
        list[str] | None,
        typer.Option("--level", help=f"{', '.join(_LEVELS)}. By default, all but the last. May be repeated."),
    ] = None,
    expected_failures: Annotated[
        Path | None, typer.Option(metavar="FILE", help="LEVEL/NAME patterns, one a line.")
    ] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE.xml", help="Also write the results as JUnit XML.")] = None,
    timeout: Annotated[float, typer.Option(min=0.001, help="Seconds for each case.")] = 300,
    as_json: JsonFlag = False,
) -> None:
    """Test an implementation against the vectors. The contract is in spec/conformance.md."""
    if unknown := set(levels or ()) - set(_LEVELS):
        raise InputError(f"there is no level {unknown.pop()}; choose from {', '.join(_LEVELS)}")
    try:
        words = shlex.split(entrypoint or "")
    except ValueError as error:
        raise InputError(f"--entrypoint cannot be read as a command: {error}") from None
    if entrypoint is not None and not words:
        raise InputError("--entrypoint is empty; give the command to test")
    lines = (
        read_bounded(expected_failures, limits.MAX_CONFIG_BYTES).decode("utf-8-sig", "replace").splitlines()
        if expected_failures
        else []
    )
    chosen, results = list(dict.fromkeys(levels or runner.OFFLINE_LEVELS)), []
    implementation = runner.command(words, timeout) if words else adapter.answer
    total = sum(len(runner.load_cases(level)) for level in chosen)
    for result in track(runner.run(implementation, chosen, [line.strip() for line in lines]), "Testing", total):
        results.append(result)
        if as_json:
            emit(result._asdict())
        elif not result.ok:
            say(f"{result.outcome}: {result.level}/{result.name}: {result.detail or 'take it off the list'}")
    if junit:
        write_report(junit, runner.junit(results), PUBLIC)
    if not as_json:
        counts, outcomes = (
            Counter[tuple[str, str]]((it.level, it.outcome) for it in results),
            ("passed", "failed", "expected-failure", "unexpected-pass"),
        )
        chart.print_table(("level", *outcomes), ([level, *(counts[level, it] for it in outcomes)] for level in chosen))
        say(f"{sum(it.ok for it in results)} of {total} as expected. The vectors are in {runner.VECTORS}.")
    raise typer.Exit(0 if all(result.ok for result in results) else 1)
