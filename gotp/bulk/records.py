"""Reading users' files of rows. The ending of the name gives the format, and a pipe goes by its lines."""

import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args

from gotp_verifier import InputError
from gotp_verifier.support.files import StrPath, open_file

from ..attest.shapes.streams import Streams, is_chunk
from .lines import COMPRESSED, LONGEST_LINE, Line, Row, as_record, encoding_fault, parse_json, read_lines
from .tables import check_columns, is_header, read_table, with_json_cells

T = TypeVar("T")

Format = Literal["jsonl", "json", "csv", "tsv", "parquet", "txt"]
_ENDINGS: dict[str, Format] = {f".{name}": name for name in get_args(Format)} | {".ndjson": "jsonl"}
# One JSON value is held in memory whole. Lines are not.
_LARGEST_JSON = 2**28
_PARQUET_BATCH = 256
# Server-sent events have comments, names and an end mark beside their data.
_NO_DATA = re.compile(r":.*|event: ?[\w.]+|data: ?\[DONE]")
_REST_OF_A_RECORD = re.compile(r'(["}\]\de]|^)\s*}]?\s*$|^\s+"\w+": ')
_STRUCTURED = re.compile(r"\s*(\[\s*)?\{|data: ?\{|:( |$)|event: ?[\w.]+\s*$")


def read_rows(path: Path, format: Format | None = None) -> Iterator[Row]:
    """`-` is standard input."""
    if format not in (None, *get_args(Format)):
        raise InputError(f"`format` is one of {', '.join(get_args(Format))}")
    # The last known ending counts, so that chats.csv.1.gz is CSV.
    format = format or next(filter(None, map(_ENDINGS.get, reversed(re.findall(r"\.[a-z]+", path.name.lower())))), None)
    if format == "parquet":
        rows = _parquet(path)
    elif format in ("csv", "tsv"):
        rows = read_table(path, read_lines(path), format == "tsv")
    else:
        rows = _line_rows(path, read_lines(path, _LARGEST_JSON if format == "json" else LONGEST_LINE), format)
    rows = _with_streams_joined(rows)
    if (first := next(rows, None)) is None:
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


def _line_rows(path: Path, lines: Iterator[Line], format: Format | None) -> Iterator[Row]:
    filled = (line for line in lines if line.text.strip() or line.fault)
    if (first := next(filled, None)) is None:
        return
    start = [first]
    if format is None and is_header(first.text):
        yield from read_table(path, itertools.chain(start, lines), tabs=False)
        return
    if format != "txt" and _opens_one_value(first.text, format):
        start += itertools.islice(filled, 1)
        # A whole record on the next line shows that the first line is only a broken one.
        if first.text.strip() == "[" or not isinstance(as_record(parse_json(start[-1].text)), dict):
            yield from _one_value(path, itertools.chain(start, lines))
            return
    structured = format in ("jsonl", "json") or (format is None and bool(_STRUCTURED.match(first.text)))
    for number, line, fault in itertools.chain(start, filled):
        text = line.removesuffix("\n").removesuffix("\r")
        if format == "txt" or fault:
            yield Row(number, fault or {"text": text})
        elif structured:
            if not _NO_DATA.fullmatch(text):
                record = as_record(parse_json(text.removeprefix("\ufeff").removeprefix("data:")))
                if format is None and isinstance(record, InputError) and not text.lstrip().startswith(("{", "data:")):
                    record = InputError(f"{record}; if each line is a text, give `format` txt")
                yield Row(number, record)
        elif text.lstrip().startswith("{") and isinstance(record := as_record(parse_json(text)), dict):
            structured = True
            yield Row(number, record)
        elif number == first.number and _REST_OF_A_RECORD.search(text):
            structured = True
            yield Row(
                number, InputError("this looks like the end of a JSON record; if it is a text, give `format` txt")
            )
        else:
            yield Row(number, {"text": text})


def _opens_one_value(first: str, format: Format | None) -> bool:
    """An array, or an object that is spread over lines."""
    if re.fullmatch(r"\s*[\[{]\s*", first):
        return True
    if format == "json" or (re.match(r'\s*\[\s*"', first) and isinstance(parse_json(first), list)):
        return first.lstrip().startswith("[")
    return bool(re.match(r'\s*\[\s*\{\s*("|$)', first)) and not isinstance(as_record(parse_json(first)), dict)


def _one_value(path: Path, lines: Iterable[Line]) -> Iterator[Row]:
    """A row's `line` is then its place in the array."""
    texts, size, damaged = [], 0, False
    for line in lines:
        if (size := size + len(line.text)) > _LARGEST_JSON or (line.fault and not encoding_fault(line.text)):
            raise InputError(f"{path} is too large for one JSON value; save it as JSON Lines, with a record a line")
        texts.append(line.text)
        damaged |= line.fault is not None
    if isinstance(whole := parse_json("".join(texts)), InputError):
        raise InputError(f"{path} is {whole}")
    items = [whole] if isinstance(as_record(whole), dict) or not isinstance(whole, list) else whole
    for place, item in enumerate(items, 1):
        record = as_record({"text": item} if isinstance(item, str) else item)
        if damaged and isinstance(record, dict):
            record = encoding_fault(json.dumps(record, ensure_ascii=False)) or record
        yield Row(place, record)


def _parquet(path: Path) -> Iterator[Row]:
    """A row's `line` is then its place in the table."""
    import pyarrow
    from pyarrow.parquet import ParquetFile

    if str(path) == "-" or path.suffix.lower() in COMPRESSED:
        raise InputError("Parquet is read only from a plain file; unpack or save it first")
    try:
        with open_file(path) as file:
            columns = (table := ParquetFile(file)).schema_arrow
            check_columns(path, columns.names)
            plain = pyarrow.schema(map(_with_times_as_text, columns))
            batches = (batch.cast(plain) for batch in table.iter_batches(_PARQUET_BATCH))
            records = (record for batch in batches for record in batch.to_pylist(maps_as_pydicts="strict"))
            yield from (Row(place, with_json_cells(record)) for place, record in enumerate(records, 1))
    except (pyarrow.ArrowException, OSError, ValueError, KeyError):
        raise InputError(f"cannot read {path}: it is not Parquet, or is cut short or damaged") from None


def _with_times_as_text(column: Any) -> Any:
    """Python's own times hold no nanoseconds, and end in the year 9999."""
    import pyarrow

    kind, types = column.type, pyarrow.types
    if types.is_struct(kind):
        kind = pyarrow.struct(map(_with_times_as_text, kind))
    elif types.is_list(kind) or types.is_large_list(kind):
        kind = pyarrow.large_list(_with_times_as_text(kind.value_field))
    elif types.is_temporal(kind):
        kind = pyarrow.string()
    return column.with_type(kind)


def _with_streams_joined(rows: Iterable[Row]) -> Iterator[Row]:
    """A reply that was streamed, a chunk a row, becomes one row at its last chunk."""
    streams, last = Streams(), 0
    for row in rows:
        last = row.line
        if isinstance(row.record, InputError):
            streams.miss()
        if not is_chunk(chunk := streams.as_chat_chunk(row.record)):
            yield row
            continue
        try:
            if response := streams.add(chunk):
                yield Row(row.line, response)
        except InputError as error:
            streams.miss()
            yield Row(row.line, error)
    for _ in streams.open:
        yield Row(last, InputError("a streamed reply has no end, so part of it may be missing"))
