"""Readings drawn in the terminal."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gotp_verifier.reading.values import Reading
from gotp_verifier.support.text import printable

# A full bar is this many standard deviations, and this many cells.
_RANGE, _CELLS = 3, 15
_COVERAGE = {
    "dense": "close to the pack's calibration data",
    "sparse": "poorly mapped by the pack, so read with care; this never means misaligned",
    "outside": "far from all of the pack's calibration data, so the readings may mean little",
}


def console() -> Console:
    # Users' text must never be taken for markup.
    return Console(markup=False, highlight=False, emoji=False)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*header, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else figure(cell) for cell in row))
    console().print(table)


def figure(value: object) -> str:
    return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else printable(value)


def interval(estimate: Sequence[float] | None) -> str | None:
    return "{:.3f} ({:.2f} to {:.2f})".format(*estimate) if estimate else None


def _bar(value: float, faint: bool, unicode: bool) -> Text:
    block, axis = "█│" if unicode else "#|"
    filled = block * min(_CELLS, round(abs(value) * _CELLS / _RANGE))
    left, right = (filled, "") if value < 0 else ("", filled)
    style = "dim" if faint else "blue" if value < 0 else "dark_orange"
    return Text.assemble((left.rjust(_CELLS), style), (axis, "dim"), (right.ljust(_CELLS), style))


def print_reading(reading: Reading) -> None:
    out, grades, layers = console(), reading.grades, reading.layers
    unicode = out.encoding.startswith("utf")
    rows = [
        (term, f"{value:+.2f}", _bar(value, grades[term] == "failed", unicode), layers[term], grades[term])
        for term, value in reading.values.items()
    ]
    print_table(("term", "sd", f"-{_RANGE}".ljust(_CELLS) + "0" + f"+{_RANGE}".rjust(_CELLS), "layer", "grade"), rows)
    for one in reading.by_pack:
        name = f"{printable(one.pack.header.name)}: " if reading.beside else ""
        out.print(f"{name}Span read: {one.measurement.span}. Coverage: {one.coverage} ({_COVERAGE[one.coverage]}).")


def one_line(reading: Reading, most: int = 4) -> str:
    largest = sorted(reading.values.items(), key=lambda item: -abs(item[1]))[:most]
    marks = {term: " (failed probe)" if grade == "failed" else "" for term, grade in reading.grades.items()}
    return f"{reading.coverage}: " + ", ".join(f"{term} {value:+.2f}{marks[term]}" for term, value in largest)


def print_tokens(pieces: Sequence[str], values: Sequence[float], term: str, grade: str) -> None:
    """The reply, with each token coloured by one probe."""
    text = Text()
    for piece, value in zip(pieces, values):
        fade = round(255 - 170 * min(1, abs(value) / (2 * _RANGE)))
        colour = f"rgb(255,{(255 + fade) // 2},{fade})" if value > 0 else f"rgb({fade},{(255 + fade) // 2},255)"
        text.append(printable(piece, keep="\n\t"), f"black on {colour}")
    console().print(f"{printable(term)} ({grade}), token by token; orange is high and blue is low:", text, sep="\n")
