"""Reading users' files of rows: JSON Lines, CSV, or plain text with one input a line."""

import csv
import itertools
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from gotp_verifier import InputError
from gotp_verifier.support import limits
from gotp_verifier.support.files import StrPath
from gotp_verifier.wire.attestation import Turn

from ..attest.messages import Input, to_turns

T = TypeVar("T")

# Room for the largest text with every character escaped.
_LONGEST_LINE = 8 * limits.MAX_TEXT_BYTES
# A spreadsheet may have a title above its header.
_HEADER_WITHIN = 20
_KEYS = ("text", "messages", "question")


class Row(NamedTuple):
    """One record, or what is wrong with it: a bad row need not cost the others."""

    line: int
    record: dict[str, Any] | InputError

    def get(self) -> dict[str, Any]:
        if isinstance(self.record, InputError):
            raise self.record
        return self.record


def read_rows(path: Path) -> Iterator[Row]:
    """The name's ending gives the format. Other names, and `-` for standard input, go by the first line."""
    lines, suffix = _lines(path), path.suffix.lower()
    if suffix in (".csv", ".tsv"):
        rows = _table(path, lines)
    else:
        filled = ((at, re.sub(r"\r?\n?\Z", "", line, count=1)) for at, line in enumerate(lines, 1) if line.strip())
        head = list(itertools.islice(filled, 1))
        structured = suffix in (".jsonl", ".ndjson", ".json") or (
            suffix != ".txt" and any(line.lstrip().startswith("{") for _, line in head)
        )
        rows = (Row(at, _object(line) if structured else {"text": line}) for at, line in itertools.chain(head, filled))
    first = next(rows, None)
    if first is None:
        raise InputError(f"{path} holds no inputs")
    return itertools.chain([first], rows)


def read_all(path: StrPath, parse: Callable[[dict[str, Any]], T]) -> list[T]:
    """For work that needs every row: the first bad one is an error that names its line."""
    parsed = []
    for row in read_rows(Path(path)):
        try:
            parsed.append(parse(row.get()))
        except InputError as error:
            raise InputError(f"{path} line {row.line}: {error}") from None
    return parsed


def _lines(path: Path) -> Iterator[str]:
    source = sys.stdin.fileno() if str(path) == "-" else path
    try:
        with open(source, encoding="utf-8-sig", newline="", closefd=source is path) as file:
            while line := file.readline(_LONGEST_LINE + 1):
                if len(line) > _LONGEST_LINE:
                    raise InputError(f"{path} has a line longer than the limit of {_LONGEST_LINE:,} characters")
                yield line
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8 (in a spreadsheet, 'CSV UTF-8')") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _object(line: str) -> dict[str, Any] | InputError:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        return InputError(f"not valid JSON ({getattr(error, 'msg', 'too large')}); put one whole object on each line")
    return record if isinstance(record, dict) else InputError("expected one JSON object on each line")


def _table(path: Path, lines: Iterator[str]) -> Iterator[Row]:
    csv.field_size_limit(_LONGEST_LINE)
    for header_line, line in enumerate(itertools.islice(lines, _HEADER_WITHIN), 1):
        splits = {mark: next(csv.reader([line], delimiter=mark, skipinitialspace=True), []) for mark in ",;\t|"}
        delimiter = max(splits, key=lambda mark: len(splits[mark]))
        names = [cell.strip().lower() for cell in splits[delimiter]]
        if set(names) & set(_KEYS):
            if twice := {name for name in names if name and names.count(name) > 1}:
                raise InputError(f"{path} has the column {twice.pop()!r} twice; remove or rename one")
            return _cells(lines, delimiter, names, header_line)
    raise InputError(f"{path} has no column called text; add a header row that names it")


def _cells(lines: Iterable[str], delimiter: str, names: list[str], header_line: int) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, strict=True)
    while True:
        line = header_line + reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            lost = f"; it takes in all up to line {last}" if (last := header_line + reader.line_num) > line else ""
            yield Row(line, InputError(f"a quotation mark is out of place ({error}){lost}"))
            continue
        if not any(cell.strip() for cell in cells):
            continue
        if any(cell.strip() for cell in cells[len(names) :]):
            yield Row(line, InputError(f"more cells than the header has; quote texts that hold {delimiter!r}"))
            continue
        record: dict[str, Any] = {name: cell for name, cell in zip(names, cells) if name}
        if chat := record.pop("messages", ""):
            parsed = _object(f'{{"messages": {chat}}}')
            yield Row(
                line, parsed if isinstance(parsed, InputError) else {k: v for k, v in record.items() if v} | parsed
            )
        else:
            yield Row(line, record)


def as_chats(inputs: StrPath | Iterable[Input]) -> list[tuple[Turn, ...]]:
    """A file of inputs, or the inputs themselves."""
    return read_all(inputs, to_turns) if isinstance(inputs, str | os.PathLike) else list(map(to_turns, inputs))
