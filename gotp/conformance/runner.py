"""Putting every vector to an implementation, and comparing its answers."""

import json
import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args
from xml.etree import ElementTree

from gotp_verifier import InputError
from gotp_verifier.sources.models import open_model
from gotp_verifier.sources.packs import SHIPPED
from gotp_verifier.support.arguments import several
from gotp_verifier.support.progress import Track, silent
from gotp_verifier.support.text import printable

from .adapter import answer

Level = Literal[
    "encoding",
    "arithmetic",
    "forward",
    "attestation",
    "text",
    "chat",
    "template",
    "keys",
    "log",
    "exchange",
    "policy",
    "real",
]
# The real level needs the default model, so it runs only when asked for.
OFFLINE_LEVELS: list[Level] = [level for level in get_args(Level) if level != "real"]

_INSTALLED = Path(__file__).with_name("vectors")
VECTORS = _INSTALLED if _INSTALLED.exists() else Path(__file__).parents[2] / "test_vectors"

DEFAULT_TIMEOUT = 300
Implementation = Callable[[dict[str, Any]], Any]


class Crash(Exception):
    """The implementation gave no answer."""


class Result(NamedTuple):
    """How an implementation did on one vector.

    Attributes:
        level: The vector's level.
        name: Its name.
        outcome: "passed", "failed", "expected-failure" or "unexpected-pass".
        detail: What differed.
        seconds: How long the answer took.
    """

    level: str
    name: str
    outcome: Literal["passed", "failed", "expected-failure", "unexpected-pass"]
    detail: str
    seconds: float

    @property
    def ok(self) -> bool:
        """Whether it was as expected."""
        return self.outcome in ("passed", "expected-failure")


def load_cases(level: str) -> list[dict[str, Any]]:
    """A released file of vectors never changes, so later cases are in further files."""
    files = [VECTORS / f"{level}.json", *sorted(VECTORS.glob(f"{level}-*.json"))]
    return [case for file in files for case in json.loads(file.read_bytes())]


def resolve(value: Any, scratch: Path) -> Any:
    """Turn a vector's references into absolute paths."""
    match value:
        case {"path": name}:
            return {"path": str(VECTORS / name)}
        case {"hub": name}:
            return {"path": str(open_model(name).folder)}
        case {"shipped": name}:
            return {"path": str(SHIPPED / name)}
        case {"start": start, "padded_to": size}:
            with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as file:
                file.write(bytes.fromhex(start))
                file.truncate(size)
            return {"path": file.name}
        case dict():
            return {name: resolve(item, scratch) for name, item in value.items()}
        case list():
            return [resolve(item, scratch) for item in value]
    return value


def words_of(entrypoint: str | Sequence[str], windows: bool = os.name == "nt") -> list[str]:
    if not isinstance(entrypoint, str):
        return list(entrypoint)
    lexer = shlex.shlex(entrypoint, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if windows:  # there a backslash is part of a path, and only double quotes group
        lexer.escape, lexer.quotes = "", '"'
    try:
        words = list(lexer)
    except ValueError as error:
        raise InputError(f"`entrypoint` cannot be read as a command: {error}") from None
    if not words:
        raise InputError("`entrypoint` is empty; give the command to test")
    return words


def command(words: Sequence[str], timeout: float) -> Implementation:
    def ask(request: dict[str, Any]) -> Any:
        try:
            done = subprocess.run(words, input=json.dumps(request).encode(), capture_output=True, timeout=timeout)
        except subprocess.TimeoutExpired:
            raise Crash(f"no answer in {timeout:g} s") from None
        except OSError as error:
            raise InputError(f"cannot run {words[0]}: {error.strerror}; check `entrypoint`") from None
        if done.returncode:
            raise Crash(f"exit status {done.returncode}: {done.stderr.decode(errors='replace').strip()[-300:]}")
        try:
            return json.loads(done.stdout)
        except (ValueError, RecursionError):
            raise Crash(f"the output is not one JSON object: {done.stdout[:200]!r}") from None

    return ask


def fault_in(implementation: Implementation, case: dict[str, Any]) -> str | None:
    with tempfile.TemporaryDirectory() as scratch:
        try:
            found = implementation({"operation": case["operation"], "input": resolve(case["input"], Path(scratch))})
        except Crash as crash:
            return str(crash)
    found = found if isinstance(found, dict) else {}
    for name, wanted in case["expect"].items():
        # Compared as JSON, so that true never passes for 1.
        if json.dumps(found.get(name), sort_keys=True) != json.dumps(wanted, sort_keys=True):
            said = f" ({found['message']!s:.300})" if "message" in found else ""
            return f"{name}: expected {json.dumps(wanted):.150}, got {json.dumps(found.get(name)):.150}{said}"
    return None


def run_suite(
    entrypoint: str | Sequence[str] | None = None,
    levels: Iterable[str] = OFFLINE_LEVELS,
    expected_failures: Sequence[str] = (),
    timeout: float = DEFAULT_TIMEOUT,
    track: Track = silent,
) -> Iterator[Result]:
    """Test an implementation against the vectors (spec/conformance.md).

    Args:
        entrypoint: The command to test, as one line or as its words. By default, our own verifier is.
        levels: Which to run. By default, all that need no real model.
        expected_failures: LEVEL/NAME patterns of the vectors that are known to fail.
        timeout: Seconds for each vector.
        track: Shows progress.

    Returns:
        A result for each vector, worked out as you iterate.

    Raises:
        InputError: There is no such level, or the command cannot be run.
    """
    chosen = list(dict.fromkeys(several(levels)))
    if unknown := set(chosen) - set(get_args(Level)):
        raise InputError(f"there is no level {unknown.pop()}; choose from {', '.join(get_args(Level))}")
    implementation = answer if entrypoint is None else command(words_of(entrypoint), timeout)
    cases = [(level, case) for level in chosen for case in load_cases(level)]

    names = (
        [f"{level}/{case['name']}" for level in get_args(Level) for case in load_cases(level)]
        if expected_failures
        else []
    )
    if idle := [pattern for pattern in expected_failures if not any(fnmatchcase(name, pattern) for name in names)]:
        raise InputError(f"the expected failure {idle[0]} names no vector")

    def judge(pair: tuple[str, dict[str, Any]]) -> Result:
        (level, case), started = pair, time.perf_counter()
        fault, seconds = fault_in(implementation, case), time.perf_counter() - started
        if any(fnmatchcase(f"{level}/{case['name']}", pattern) for pattern in expected_failures):
            return Result(level, case["name"], "expected-failure" if fault else "unexpected-pass", fault or "", seconds)
        return Result(level, case["name"], "failed" if fault else "passed", fault or "", seconds)

    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        yield from track(pool.map(judge, cases), "Testing", len(cases))


def junit(results: Sequence[Result]) -> bytes:
    root = ElementTree.Element("testsuites", name="gotp conformance")
    for level in dict.fromkeys(result.level for result in results):
        cases = [result for result in results if result.level == level]
        counts = {
            "tests": len(cases),
            "failures": sum(not result.ok for result in cases),
            "skipped": sum(result.outcome == "expected-failure" for result in cases),
        }
        suite = ElementTree.SubElement(
            root, "testsuite", {name: str(count) for name, count in counts.items()}, name=level
        )
        for result in cases:
            case = ElementTree.SubElement(
                suite, "testcase", classname=level, name=result.name, time=f"{result.seconds:.3f}"
            )
            if result.outcome != "passed":
                message = printable(result.detail or result.outcome).encode("ascii", "backslashreplace").decode()
                ElementTree.SubElement(case, "skipped" if result.ok else "failure", message=message)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))
