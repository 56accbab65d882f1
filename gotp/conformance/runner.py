"""Putting every vector to an implementation, and comparing its answers."""

import json
import os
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
from gotp_verifier.model.locate import fetch_checkpoint
from gotp_verifier.reading.library import SHIPPED
from gotp_verifier.terminal import printable

Level = Literal["encoding", "arithmetic", "forward", "attestation", "text", "keys", "log", "exchange", "policy", "real"]
# The real level needs the default model, so it runs only when asked for.
OFFLINE_LEVELS: list[Level] = [level for level in get_args(Level) if level != "real"]

_INSTALLED = Path(__file__).with_name("vectors")
VECTORS = _INSTALLED if _INSTALLED.exists() else Path(__file__).parents[2] / "test_vectors"

Implementation = Callable[[dict[str, Any]], Any]


class Crash(Exception):
    """The implementation gave no answer."""


class Result(NamedTuple):
    level: str
    name: str
    outcome: Literal["passed", "failed", "expected-failure", "unexpected-pass"]
    detail: str
    seconds: float

    @property
    def ok(self) -> bool:
        return self.outcome in ("passed", "expected-failure")


def load_cases(level: str) -> list[dict[str, Any]]:
    return list(json.loads((VECTORS / f"{level}.json").read_bytes()))


def resolve(value: Any, scratch: Path) -> Any:
    """Turn a vector's references into absolute paths."""
    match value:
        case {"path": name}:
            return {"path": str(VECTORS / name)}
        case {"hub": name}:
            return {"path": str(fetch_checkpoint(name).folder)}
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


def command(words: Sequence[str], timeout: float) -> Implementation:
    def ask(request: dict[str, Any]) -> Any:
        try:
            done = subprocess.run(words, input=json.dumps(request).encode(), capture_output=True, timeout=timeout)
        except subprocess.TimeoutExpired:
            raise Crash(f"no answer in {timeout:g} s") from None
        except OSError as error:
            raise InputError(f"cannot run {words[0]}: {error.strerror}; check --entrypoint") from None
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


def run(
    implementation: Implementation, levels: Iterable[str], expected_failures: Sequence[str] = ()
) -> Iterator[Result]:
    def judge(pair: tuple[str, dict[str, Any]]) -> Result:
        (level, case), started = pair, time.perf_counter()
        fault, seconds = fault_in(implementation, case), time.perf_counter() - started
        if any(fnmatchcase(f"{level}/{case['name']}", pattern) for pattern in expected_failures):
            return Result(level, case["name"], "expected-failure" if fault else "unexpected-pass", fault or "", seconds)
        return Result(level, case["name"], "failed" if fault else "passed", fault or "", seconds)

    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        yield from pool.map(judge, [(level, case) for level in levels for case in load_cases(level)])


def junit(results: Sequence[Result]) -> bytes:
    root = ElementTree.Element("testsuites", name="gotp conformance")
    for level in dict.fromkeys(result.level for result in results):
        cases = [result for result in results if result.level == level]
        counts = {
            "tests": len(cases),
            "failures": sum(not it.ok for it in cases),
            "skipped": sum(it.outcome == "expected-failure" for it in cases),
        }
        suite = ElementTree.SubElement(
            root, "testsuite", {name: str(count) for name, count in counts.items()}, name=level
        )
        for it in cases:
            case = ElementTree.SubElement(suite, "testcase", classname=level, name=it.name, time=f"{it.seconds:.3f}")
            if it.outcome != "passed":
                message = printable(it.detail or it.outcome).encode("ascii", "backslashreplace").decode()
                ElementTree.SubElement(case, "skipped" if it.ok else "failure", message=message)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))
