"""Bounded reads, so that a huge or endless file is refused and never loaded."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import BinaryIO

from .errors import InputError

StrPath = str | PathLike[str]


@contextmanager
def open_file(path: StrPath) -> Iterator[BinaryIO]:
    try:
        file = Path(path).open("rb")  # noqa: SIM115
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
