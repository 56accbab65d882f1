"""Bounded reads, so that a huge or endless file is refused and never loaded."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

from . import limits
from .errors import InputError

StrPath = str | PathLike[str]


def as_path(given: object, what: str = "a file") -> Path:
    if not isinstance(given, str | PathLike):
        raise InputError(f"expected a path for {what}, but got {type(given).__name__}")
    return Path(given)


@contextmanager
def open_file(path: StrPath) -> Iterator[BinaryIO]:
    try:
        file = as_path(path).open("rb")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except ValueError:
        raise InputError(f"{str(path)!r} is not a file's name") from None
    with file:
        yield file


def read_head(path: StrPath, limit: int) -> bytes:
    """At most `limit` + 1 bytes: enough for a decoder to see that the file is past its limit."""
    with open_file(path) as file:
        return file.read(limit + 1)


def read_bounded(path: StrPath, limit: int) -> bytes:
    data = read_head(path, limit)
    if len(data) > limit:
        raise InputError(f"{path} is larger than the limit of {limit:,} bytes for such a file")
    return data


def stamp(path: Path) -> tuple[int, ...] | None:
    """Differs after any change to a file. Unlike the time of its last write, its `ctime` cannot be set back."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_bounded(path, limits.MAX_CONFIG_BYTES))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
