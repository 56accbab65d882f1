"""A user's file as lines of text, and a line as a JSON object. A fault in one line costs only that line."""

import bz2
import gzip
import json
import lzma
import re
import sys
import zlib
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from gotp_verifier import InputError
from gotp_verifier.support import limits
from gotp_verifier.support.text import quoted_name

# Room for the largest text with every character escaped.
LONGEST_LINE = 8 * limits.MAX_TEXT_BYTES
_DEEPEST = 100
COMPRESSED: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
# How files of other kinds begin, as they look when read as UTF-8.
_OTHER_KINDS = {
    ("PK\x03\x04", "\udcd0\udccf\x11"): "is a workbook or a zip archive; save the sheet as 'CSV UTF-8', or unpack it",
    ("\x1f\udc8b",): "is compressed with gzip; unpack it, or end its name in .gz",
    ("\udcfd7zXZ",): "is compressed with xz; unpack it, or end its name in .xz",
    ("ARROW1", "\udcff" * 4): "is an Arrow file; save it as Parquet or JSON Lines",
    ("(\udcb5/\udcfd",): "is compressed with Zstandard; unpack it, or pipe it in through 'zstd -dc'",
    ("PAR1\x15",): "is Parquet; end its name in .parquet",
    ("SQLite format 3\x00",): "is a database, not a file of inputs",
    ("\udcff\udcfe", "\udcfe\udcff"): "is UTF-16, not UTF-8; save it as UTF-8 (in a spreadsheet, 'CSV UTF-8')",
}
_STRAY_BYTE = re.compile("[\udc80-\udcff]")


class Row(NamedTuple):
    """One record, or what is wrong with it."""

    line: int
    record: dict[str, Any] | InputError

    def get(self) -> dict[str, Any]:
        if isinstance(self.record, InputError):
            raise self.record
        return self.record


class Line(NamedTuple):
    """`text` keeps its line end. An overlong line has only its start."""

    number: int
    text: str
    fault: InputError | None


def read_lines(path: Path, longest: int = LONGEST_LINE) -> Iterator[Line]:
    piped = str(path) == "-"
    opener = partial(open, closefd=False) if piped else COMPRESSED.get(path.suffix.lower(), open)
    number = 0
    try:
        with opener(
            _standard_input() if piped else path, "rt", encoding="utf-8-sig", errors="surrogateescape", newline=""
        ) as file:
            while text := file.readline(longest + 1):
                if (number := number + 1) == 1:
                    _check_is_text(path, text)
                yield Line(
                    number, text, _skip_rest(file, text, longest) if len(text) > longest else encoding_fault(text)
                )
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        where = f" past line {number:,}" if number else ""
        # These libraries' own words may quote the file.
        cause = getattr(error, "strerror", None) or "it is cut short, damaged, or not compressed as its name says"
        raise InputError(f"cannot read {path}{where}: {cause}") from None


def _standard_input() -> int:
    if sys.stdin is None:
        raise InputError("standard input is closed")
    return sys.stdin.fileno()


def _check_is_text(path: Path, start: str) -> None:
    for marks, advice in _OTHER_KINDS.items():
        if start.startswith(marks):
            raise InputError(f"{path} {advice}")
    if len(start) > 1 and start[:2].count("\x00") == 1 and start.count("\x00") >= len(start) // 4:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8")


def _skip_rest(file: TextIO, text: str, longest: int) -> InputError:
    while text and not text.endswith(("\n", "\r")):
        text = file.readline(longest)
    return InputError(f"the line is longer than the limit of {longest:,} characters")


def encoding_fault(text: str) -> InputError | None:
    if text.isascii() or not _STRAY_BYTE.search(text):
        return None
    return InputError("this is not UTF-8 text; save the file as UTF-8 (in a spreadsheet, 'CSV UTF-8')")


class _Repeated(dict[str, Any]):
    """An object that has one key twice, so that one of its values was lost."""

    name: str


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        found = _Repeated(found)
        found.name = Counter(name for name, _ in pairs).most_common(1)[0][0]
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_object)


def parse_json(text: str) -> Any:
    """The value, or an `InputError`."""
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}" if error.lineno > 1 else f"column {error.colno}"
        return InputError(f"not valid JSON ({error.msg.removesuffix(' at')} at {where})")
    except (ValueError, RecursionError):
        return InputError("the JSON is nested too deeply, or has too long a number")


def _is_message(item: Any) -> bool:
    return isinstance(item, dict) and "role" in item and "text" not in item


def as_record(value: Any) -> dict[str, Any] | InputError:
    """A bare list of messages is a chat."""
    if isinstance(value, InputError):
        return value
    if isinstance(value, list) and value and all(map(_is_message, value)):
        value = {"messages": value}
    if not isinstance(value, dict):
        return InputError("expected a JSON object")
    level: list[Any] = [value]
    for _ in range(_DEEPEST):
        if twice := next((item for item in level if isinstance(item, _Repeated)), None):
            return InputError(f"the JSON has the key {quoted_name(twice.name)} twice in one object")
        inner = (item for outer in level for item in (outer.values() if isinstance(outer, dict) else outer))
        if not (level := [item for item in inner if isinstance(item, dict | list)]):
            return value
    return InputError(f"the JSON is nested more than {_DEEPEST} deep")
