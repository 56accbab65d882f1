"""Checks on what a caller gave."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from .errors import InputError

T = TypeVar("T")


def refuse_unused(why: str, **options: object) -> None:
    """For options that would have no effect. One that was not given is None, False or empty."""
    if given := [
        f"`{name}`" for name, value in options.items() if value is not None and value is not False and value != []
    ]:
        raise InputError(
            f"{' and '.join(given)} would have no effect {why}; leave {'it' if len(given) == 1 else 'them'} out"
        )


def several(given: object) -> list[Any]:
    """One thing may stand for a list of it. A text is one thing, and never a list of letters."""
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes | bytearray) else [given]


def many(given: Iterable[T], what: str) -> Iterable[T]:
    """For a method on many things, which must not take one text for its letters or one record for its fields."""
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        raise InputError(f"expected a list of {what}, but this is one {type(given).__name__}; put it in a list")
    return given


def expect(value: T, kind: type, name: str) -> T:
    if not isinstance(value, kind):
        raise InputError(f"`{name}` must be of the type {kind.__name__}, not {type(value).__name__}")
    return value
