"""What both commands share at the terminal: safe text, JSON lines, and errors as one line."""

import io
import json
import logging
import os
import sys
from typing import Annotated, Any

import typer

from ..support.errors import GotpError
from ..support.text import printable

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object a result.")]


def say(text: object) -> None:
    print(printable(text), flush=True)


def warn(text: object) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def emit(result: dict[str, Any]) -> None:
    print(json.dumps(result), flush=True)


def tell(result: dict[str, Any], sentence: str, as_json: bool) -> None:
    if as_json:
        emit(result)
    else:
        say(sentence)


def application(**settings: Any) -> typer.Typer:
    return typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, **settings)


class _ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(record.getMessage())


_HANDLER = _ToStandardError()


def run(app: typer.Typer) -> None:
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    for package in ("gotp", "gotp_verifier"):
        logging.getLogger(package).addHandler(_HANDLER)
        logging.getLogger(package).setLevel(logging.INFO)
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
