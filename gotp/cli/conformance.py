"""`gotp conformance`."""

from collections import Counter
from pathlib import Path
from typing import Annotated, get_args

import typer

from gotp_verifier.cli.progress import track
from gotp_verifier.cli.terminal import JsonFlag, emit, say
from gotp_verifier.support import limits
from gotp_verifier.support.arguments import refuse_unused
from gotp_verifier.support.files import read_bounded

from ..conformance import runner
from ..support.files import PUBLIC, write_report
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
    timeout: Annotated[float | None, typer.Option(min=0.001, help="Seconds for each case. By default 300.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Test an implementation against the vectors. The contract is in spec/conformance.md."""
    if entrypoint is None:
        refuse_unused("without --entrypoint", timeout=timeout)
    lines = (
        read_bounded(expected_failures, limits.MAX_CONFIG_BYTES).decode("utf-8-sig", "replace").splitlines()
        if expected_failures
        else []
    )
    chosen, results = list(dict.fromkeys(levels or runner.OFFLINE_LEVELS)), []
    for result in runner.run_suite(
        entrypoint, chosen, [line.strip() for line in lines], timeout or runner.DEFAULT_TIMEOUT, track
    ):
        results.append(result)
        if as_json:
            emit(result._asdict())
        elif not result.ok:
            say(f"{result.outcome}: {result.level}/{result.name}: {result.detail or 'take it off the list'}")
    if junit:
        write_report(junit, runner.junit(results), PUBLIC)
    if not as_json:
        counts = Counter[tuple[str, str]]((result.level, result.outcome) for result in results)
        outcomes = ("passed", "failed", "expected-failure", "unexpected-pass")
        rows = ([level, *(counts[level, outcome] for outcome in outcomes)] for level in chosen)
        chart.print_table(("level", *outcomes), rows)
        expected = sum(result.ok for result in results)
        say(f"{expected} of {len(results)} as expected. The vectors are in {runner.VECTORS}.")
    raise typer.Exit(0 if all(result.ok for result in results) else 1)
