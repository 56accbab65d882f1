"""What both commands share at the terminal: safe text, JSON lines, errors as one line, and the exit status."""

import io
import json
import logging
import os
import re
import signal
import sys
import traceback
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any, cast

import typer
from typer.main import get_command

from ..support.errors import GotpError, InputError, Unchecked
from ..support.text import printable

# 1 is kept for a rejection or an alarm. These follow sysexits.h and the shell.
CRASHED, PIPE_CLOSED = 70, 141
_OPTION_NAMES = {"everything": "all", "packs": "pack", "terms": "term"}
_PLACEHOLDERS = {"int": "N", "float": "X", "Path": "FILE", "path": "FILE", "str": "TEXT", "bool": ""}

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object a result.")]


def with_options(message: object) -> str:
    """A library's message, with each `argument` as the option that sets it."""
    return re.sub(
        r"`([a-z_]+)`", lambda name: "--" + _OPTION_NAMES.get(name[1], name[1]).replace("_", "-"), str(message)
    )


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
        with suppress(OSError):
            warn(with_options(record.getMessage()))


_HANDLER = _ToStandardError()


def _placeholder(parameter: Any, ctx: Any) -> str:
    if parameter.param_type_name == "argument":
        return ""
    if parameter.metavar:
        return str(parameter.metavar)
    shown = parameter.display_type(ctx).strip("<>").removeprefix("list[").removesuffix("]").removesuffix(" range")
    return str(_PLACEHOLDERS.get(shown, shown))


def _tighten(command: Any) -> None:
    """Typer would keep only the last of an option that is given twice, and would show Python's types in the help."""
    parse = command.parse_args

    def parse_each_once(ctx: Any, arguments: list[str]) -> Any:
        values, _, given = command.make_parser(ctx).parse_args(list(arguments))
        for parameter, count in Counter(given).items():
            # As a shell gives for a variable that is not set.
            if (
                parameter.param_type_name == "option"
                and parameter.name not in ("cue", "reply")
                and values.get(parameter.name) in ("", [""])
            ):
                raise InputError(f"{parameter.opts[0]} was given an empty value")
            if count > 1 and not (parameter.multiple or parameter.is_flag):
                raise InputError(f"{parameter.opts[0]} was given {count} times, and takes one value")
        return parse(ctx, arguments)

    command.parse_args = parse_each_once
    for parameter in [*command.params, command.get_help_option(typer.Context(command))]:
        parameter.display_type_rich = partial(_placeholder, parameter)
    for inner in getattr(command, "commands", {}).values():
        _tighten(inner)


def silence_output() -> None:
    """For a pipe that was closed. Python flushes once more as it exits, and would complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def _stop(number: int, _: object) -> None:
    # As an exception, so that half-written files are removed on the way out.
    sys.exit(128 + number)


def _status_of(error: BaseException) -> int:
    if isinstance(error, BrokenPipeError) or isinstance(error.__context__, BrokenPipeError):
        silence_output()
        return PIPE_CLOSED
    if isinstance(error.__context__, typer.Abort):  # which exits 1
        return 128 + signal.SIGINT
    if isinstance(error, SystemExit):
        return cast(int, error.code)
    if isinstance(error, GotpError):
        told, status = with_options(error), error.exit_status
    elif isinstance(error, OSError):
        told, status = f"{error.filename or 'a file'}: {error.strerror or error}", InputError.exit_status
    elif isinstance(error, MemoryError):
        told, status = "out of memory; free some, or use a shorter input or a smaller model", Unchecked.exit_status
    else:
        if os.environ.get("GOTP_TRACEBACK"):
            traceback.print_exception(error)
        # The exception's own words are left out, since they may quote a private text.
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}"
        told, status = f"GoTP failed with {where}, which is no verdict. Set GOTP_TRACEBACK=1 to see more", CRASHED
    with suppress(OSError):
        warn(f"error: {told}")
    return status


def run(app: typer.Typer) -> None:
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    for package in ("gotp", "gotp_verifier"):
        logging.getLogger(package).addHandler(_HANDLER)
        logging.getLogger(package).setLevel(logging.INFO)
    sys.stderr = sys.stderr or io.StringIO()  # it may be closed
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    for name in {"SIGTERM", "SIGHUP", "SIGQUIT"} & vars(signal).keys():
        # One that is ignored, as under nohup, stays so.
        if signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), _stop)
    try:
        _tighten(command := get_command(app))
        command()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BaseException as error:  # a panic in a compiled library is no Exception
        sys.exit(_status_of(error))
