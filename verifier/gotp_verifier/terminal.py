"""What both commands share at the terminal: safe text, JSON lines, and errors as one line."""

import io
import json
import os
import re
import sys
from typing import Annotated, Any

import typer

from .errors import GotpError

# Control and bidirectional characters, which could rewrite the screen or disguise a line.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object a result.")]


def printable(text: object, keep: str = "") -> str:
    return _UNSAFE.sub(lambda it: it[0] if it[0] in keep else ascii(it[0])[1:-1], str(text))


def say(text: object) -> None:
    print(printable(text), flush=True)


def warn(text: object) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def emit(result: dict[str, Any]) -> None:
    print(json.dumps(result), flush=True)


def application(**settings: Any) -> typer.Typer:
    return typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, **settings)


def run(app: typer.Typer) -> None:
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except GotpError as error:
        warn(f"error: {error}")
        sys.exit(error.exit_status)
    except OSError as error:
        warn(f"error: {error.filename or 'a file'}: {error.strerror or error}")
        sys.exit(2)
    except MemoryError:
        warn("error: out of memory; free some, or use a shorter input or a smaller model")
        sys.exit(3)
