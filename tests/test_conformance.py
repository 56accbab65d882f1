"""The vectors, the runner, and the second verifier."""

import shlex
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from gotp.conformance.runner import OFFLINE_LEVELS, VECTORS

from .conftest import ROOT

JS = ROOT / "tests" / "js"


def levels(*names):
    return [word for name in names for word in ("--level", name)]


@pytest.mark.parametrize(
    ("chosen", "least"),
    [(OFFLINE_LEVELS, 557), pytest.param(["real"], 5, marks=pytest.mark.real)],
    ids=["offline", "real"],
)
def test_our_verifier_passes_every_vector(cli, chosen, least):
    results = cli("conformance", *levels(*chosen), "--json").lines
    assert {it["outcome"] for it in results} == {"passed"}
    assert len({(it["level"], it["name"]) for it in results}) == len(results) >= least


def test_our_verifier_speaks_the_contract(cli):
    assert (
        "5 of 5"
        in cli(
            "conformance", "--entrypoint", shlex.join([sys.executable, "-m", "gotp.conformance"]), *levels("text")
        ).out
    )


@pytest.mark.real
def test_the_javascript_verifier_passes_its_levels_and_the_real_model(cli):
    chosen = levels("encoding", "arithmetic", "forward", "attestation", "chat", "keys", "real")
    arguments = (
        "--entrypoint",
        shlex.join(["node", str(JS / "main.js")]),
        "--expected-failures",
        JS / "expected-failures.txt",
    )
    excused = [it for it in cli("conformance", *arguments, *chosen, "--json").lines if it["outcome"] != "passed"]
    assert all(it["level"] == "forward" and not it["name"].startswith("llama") for it in excused)


@pytest.mark.parametrize(
    "entrypoint",
    [
        """echo '{"verdict": "reproduced", "reason": null}'""",
        """echo '{"verdict": "rejected", "reason": "bad-signature"}'""",
        "sh -c 'kill -SEGV $$'",
        "true",
        "echo []",
    ],
    ids=["accepts", "rejects", "crashes", "says nothing", "says nonsense"],
)
def test_a_command_that_checks_nothing_fails_every_level(cli, entrypoint):
    cli("conformance", "--entrypoint", entrypoint, "--junit", "results.xml", status=1)
    suites = ElementTree.parse("results.xml").getroot()
    assert [
        suite.get("name") for suite in suites if int(suite.get("failures")) > int(suite.get("tests")) / 2
    ] == OFFLINE_LEVELS


def test_a_right_answer_with_a_crash_or_a_hang_still_fails(cli):
    answer = """echo '{"verdict": "rejected", "reason": "tokens-mismatch"}'"""
    passed = [
        sum(
            it["outcome"] == "passed"
            for it in cli(
                "conformance", "--entrypoint", command, *levels("text"), "--timeout", 0.5, "--json", status=1
            ).lines
        )
        for command in (answer, shlex.join(["sh", "-c", f"{answer}; exit 1"]), "sleep 9")
    ]
    assert passed == [4, 0, 0]


def test_the_list_of_expected_failures_must_be_true(cli):
    Path("known.txt").write_text("\ufefftext/*\r\n")
    cli("conformance", "--entrypoint", "false", *levels("text"), "--expected-failures", "known.txt")
    assert "unexpected-pass" in cli("conformance", *levels("text"), "--expected-failures", "known.txt", status=1).out


@pytest.mark.real
def test_the_vectors_regenerate_byte_for_byte(tmp_path):
    subprocess.run([sys.executable, "-m", "tools.vectors", tmp_path / "made", "--real"], cwd=ROOT, check=True)
    made, kept = (
        {path.relative_to(it): path.read_bytes() for path in it.rglob("*") if path.is_file()}
        for it in (tmp_path / "made", VECTORS)
    )
    assert [name for name in {*made, *kept} if made.get(name) != kept.get(name)] == []
