"""Progress on standard error: a bar at a terminal, and an occasional line anywhere else."""

import sys
import time
from collections.abc import Iterable, Iterator, Sized
from typing import TypeVar

T = TypeVar("T")

_SECONDS_A_LINE = 15


def track(items: Iterable[T], label: str, total: int | None = None) -> Iterator[T]:
    total = len(items) if total is None and isinstance(items, Sized) else total
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        redirect = sys.stdout.isatty()
        with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=redirect) as bar:
            yield from bar.track(items, total, description=label)
        return
    reported = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - reported > _SECONDS_A_LINE:
            print(f"{label}: {done:,}{f' of {total:,}' if total else ''}", file=sys.stderr, flush=True)
            reported = time.monotonic()
        yield item
