"""CSV and TSV, as spreadsheets and scripts write them."""

import csv
import itertools
import re
from collections import Counter, deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gotp_verifier import InputError
from gotp_verifier.support.text import quoted_name

from .lines import LONGEST_LINE, Line, Row, as_record, parse_json

# A spreadsheet may have a title above its header.
_HEADER_WITHIN = 20
_KEYS = {"text", "messages", "conversations", "question", "instruction", "prompt"}
_JSON_COLUMNS = ("messages", "conversations", "history")
_QUOTED = re.compile(r'"([^"]|"")*"')


def read_table(path: Path, lines: Iterator[Line]) -> Iterator[Row]:
    csv.field_size_limit(LONGEST_LINE)
    for line in itertools.islice(lines, _HEADER_WITHIN):
        splits = {
            mark: next(csv.reader([line.text[: 2**16]], delimiter=mark, skipinitialspace=True), []) for mark in ",;\t|"
        }
        delimiter = max(splits, key=lambda mark: len(splits[mark]))
        names = [cell.strip().lower() for cell in splits[delimiter]]
        if _KEYS & set(names):
            if line.fault:
                raise InputError(f"{path} line {line.number}: {line.fault}")
            if twice := [name for name, count in Counter(names).items() if name and count > 1]:
                raise InputError(f"{path} has the column {quoted_name(twice[0])} twice; remove or rename one")
            return _Table(lines, "\t" if len(names) == 1 and ".tsv" in path.name.lower() else delimiter, names).rows()
    raise InputError(f"{path} has no column called text; add a header row that names it")


class _Table:
    def __init__(self, lines: Iterator[Line], delimiter: str, names: list[str]) -> None:
        self._lines, self._delimiter, self._names = lines, delimiter, names
        # Lines that a stray quotation mark took in, which are read again.
        self._again: deque[Line] = deque()

    def rows(self) -> Iterator[Row]:
        while True:
            doubtful, taken = bool(self._again), list[Line]()
            cells: list[str] | InputError | None
            try:
                cells = next(csv.reader(self._feed(taken), delimiter=self._delimiter, strict=True), None)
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
            elif any(cell.strip() for cell in cells):
                yield Row(taken[0].number, self._record(cells))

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
        # A column with no name is said to be unread like any other, unless it is the index that pandas writes first.
        names = [name or (f"column_{at + 1}" if at else "row_id") for at, name in enumerate(self._names)]
        record: dict[str, Any] = {name: cell for name, cell in zip(names, cells) if cell}
        for name in _JSON_COLUMNS:
            if record.get(name, "").lstrip().startswith("["):
                if isinstance(parsed := parse_json(record[name]), InputError):
                    is_python = re.match(r"\s*\[\s*[{\[]\s*'", record[name])
                    cause = "Python's own notation, as pandas writes lists; apply json.dumps to it first"
                    return InputError(f"the {name} cell is {cause if is_python else parsed}")
                record[name] = parsed
        if "text" in names and not (_KEYS | {"input"}) & record.keys():
            record["text"] = ""
        return as_record(record)
