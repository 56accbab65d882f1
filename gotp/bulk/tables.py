"""CSV and TSV, as spreadsheets and scripts write them."""

import csv
import itertools
import logging
import re
from collections import Counter, deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gotp_verifier import InputError
from gotp_verifier.support.text import quoted_field

from ..attest.shapes.fields import CONVERSATION_FIELDS, LABELS, is_id_or_time
from .lines import LONGEST_LINE, Line, Row, as_record, parse_json

# A spreadsheet may have a title above its header.
_HEADER_WITHIN = 20
_KEYS = {
    "text",
    "messages",
    "conversation",
    "conversations",
    "question",
    "instruction",
    "prompt",
    "input",
    "request",
    "content",
}
_USUAL = _KEYS | CONVERSATION_FIELDS | LABELS
# How such a cell starts. A response may also be a reply that is written in JSON.
_JSON_CELLS = {
    **dict.fromkeys(("messages", "conversation", "conversations", "history"), r"\s*\["),
    **dict.fromkeys(("prompt", "completion"), r'\s*\[\s*\{\s*"(role|content)"'),
    "request": r"\s*\{",
    "response": r"(?s)\s*[\[{].*[\"'](choices|role)[\"']\s*:",
}
# The name given to the column that pandas writes first.
UNNAMED_INDEX = "unnamed_id"
_QUOTED = re.compile(r'"([^"]|"")*"')


_logger = logging.getLogger(__name__)


def _header(text: str, tabs: bool) -> tuple[str, list[str]]:
    marks = "\t,;|" if tabs else ",;\t|"
    splits = {mark: next(csv.reader([text[: 2**16]], delimiter=mark, skipinitialspace=True), []) for mark in marks}
    delimiter = max(splits, key=lambda mark: len(splits[mark]))
    return delimiter, [cell.strip().lower() for cell in splits[delimiter]]


def is_header(text: str) -> bool:
    """For a file whose name does not say that it is a table."""
    _, names = _header(text, tabs=False)
    return len(names) > 1 and bool(_KEYS & set(names)) and all(re.fullmatch(r"[\w.:-]*", name) for name in names)


def check_columns(path: Path, names: list[str]) -> None:
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"{path} has the column {quoted_field(twice[0])} twice; remove or rename one")


def read_table(path: Path, lines: Iterator[Line], tabs: bool) -> Iterator[Row]:
    csv.field_size_limit(LONGEST_LINE)
    above: list[int] = []
    for line in itertools.islice(lines, _HEADER_WITHIN):
        delimiter, names = _header(line.text, tabs)
        filled = sum(map(bool, names))
        if not _KEYS & set(names):
            above += [filled] if filled else []
        elif filled > 1 and filled in above:
            break  # these are rows of a table, and one of them happens to say "text"
        else:
            if above:
                _logger.warning("%s: what stands above the header on line %d is not read.", path, line.number)
            if line.fault:
                raise InputError(f"{path} line {line.number}: {line.fault}")
            check_columns(path, names)
            return _Table(
                lines, delimiter, names, spaced=len(names) > 1 and line.text.count(f"{delimiter} ") == len(names) - 1
            ).rows()
    raise InputError(f"{path} has no column called text in its first row; add a header row that names it")


def with_json_cells(record: dict[str, Any]) -> dict[str, Any] | InputError:
    """Lists of messages, requests and responses that were saved as JSON inside a cell."""
    for name, cell in record.items():
        if isinstance(cell, str) and (start := _JSON_CELLS.get(name)) and re.match(start, cell):
            if isinstance(parsed := parse_json(cell), InputError):
                is_python = re.match(r"[\s\[{]*'", cell)
                cause = "Python's own notation, as pandas writes lists; apply json.dumps to it first"
                return InputError(f"the {name} cell is {cause if is_python else parsed}")
            record[name] = parsed
    return as_record(record)


class _Table:
    def __init__(self, lines: Iterator[Line], delimiter: str, names: list[str], spaced: bool) -> None:
        self._lines, self._delimiter, self._names, self._spaced = lines, delimiter, names, spaced
        # Lines that a stray quotation mark took in, which are read again.
        self._again: deque[Line] = deque()

    def rows(self) -> Iterator[Row]:
        while True:
            doubtful, taken = bool(self._again), list[Line]()
            cells: list[str] | InputError | None
            try:
                reader = csv.reader(
                    self._feed(taken), delimiter=self._delimiter, skipinitialspace=self._spaced, strict=True
                )
                cells = next(reader, None)
            except csv.Error:
                cells = InputError('a quotation mark is out of place; inside a quoted cell, write " as ""')
            if cells is None:
                return
            if isinstance(cells, InputError) or self._are_unquoted_rows(taken):
                self._again.extendleft(reversed(taken[1:]))
                del taken[1:]
                cells = self._unquoted(taken[0]) or cells
            elif doubtful and any(cells) and len(cells) < len(self._names):
                cells = InputError("this may be the rest of the row before it")
            if fault := next((line.fault for line in taken if line.fault), None):
                yield Row(taken[0].number, fault)
            elif isinstance(cells, InputError):
                yield Row(taken[0].number, cells)
            elif len(cells) == 1 and [cells[0].strip().lower()] == self._names:
                yield Row(taken[0].number, InputError("this repeats the header, as where files were joined; remove it"))
            elif any(cell.strip() for cell in cells) and not self._take_header(cells):
                yield Row(taken[0].number, self._record(cells))

    def _take_header(self, cells: list[str]) -> bool:
        """Where files were joined, the next header may order its columns otherwise, or have more or fewer."""
        names = [cell.strip("\ufeff ").lower() for cell in cells]
        named = [name for name in names if name]
        usual = len(named) > 1 and all(name in _USUAL or is_id_or_time(name) for name in named)
        again = usual or names == self._names or len(set(named) & set(self._names)) > 1
        if again and _KEYS & set(named) and len(set(named)) == len(named):
            self._names = names
            return True
        return False

    def _feed(self, taken: list[Line]) -> Iterator[str]:
        while line := self._again.popleft() if self._again else next(self._lines, None):
            taken.append(line)
            yield line.text

    def _are_unquoted_rows(self, taken: list[Line]) -> bool:
        """Most programs quote nothing in TSV. Lines that each have every column are rows, whatever marks they hold."""
        filled = [line for line in taken if line.text.strip()]
        return len(taken) > 1 and len(self._names) > 1 and all(map(self._unquoted, filled))

    def _unquoted(self, line: Line) -> list[str] | None:
        cells = line.text.rstrip("\r\n").split("\t")
        if self._delimiter != "\t" or len(cells) != len(self._names):
            return None
        return [cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell for cell in cells]

    def _record(self, cells: list[str]) -> dict[str, Any] | InputError:
        if any(cell.strip() for cell in cells[len(self._names) :]):
            return InputError(f"more cells than the header has; quote texts that hold {self._delimiter!r}")
        if lacking := CONVERSATION_FIELDS.intersection(self._names[len(cells) :]):
            return InputError(f"the row ends before its {min(lacking)}; quote texts that hold a line break")
        # A column with no name is said to be unread like any other, unless it is the index that pandas writes first.
        names = [name or f"column_{at + 1}" for at, name in enumerate(self._names)]
        names[0] = UNNAMED_INDEX if self._names[0] in ("", "unnamed: 0") else names[0]
        record: dict[str, Any] = {name: cell for name, cell in zip(names, cells) if cell}
        if "text" in names and not _KEYS & record.keys():
            record["text"] = ""
        return with_json_cells(record)
