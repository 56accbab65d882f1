"""Every `sh` and `python` block is run as written, both today's and each release's. Every link leads somewhere."""

import ast
import csv
import random
import re
import socket
import subprocess
from pathlib import Path

import pytest
from starlette.testclient import TestClient

import gotp

from .conftest import RELEASES, ROOT, write_lines

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), *sorted((ROOT / "spec").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def editions(language, *pages):
    """The pages' blocks, today and in each release. An edition that is the same as another is run once."""
    folders = {"today": ROOT} | {it.name: it / "docs" for it in RELEASES}
    found = {}
    for name, folder in folders.items():
        paths = [folder / (page if folder == ROOT else Path(page).name) for page in pages]
        found.setdefault(tuple(block for path in paths for block in blocks(path, language)), name)
    return pytest.mark.parametrize("examples", found, ids=found.values())


def follow(examples):
    with socket.create_server(("127.0.0.1", 0)) as free:
        script = "".join(examples).replace("8642", str(free.getsockname()[1]))
    done = subprocess.run(
        ["bash", "-ec", f"trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{script}"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    return done.stdout


@pytest.mark.real
@editions("sh", "README.md")
def test_the_readme(examples):
    assert follow(examples).count(": reproduced:") == 2


@editions("sh", "docs/operator.md", "docs/auditor.md")
def test_the_operators_and_the_auditors_guides(examples, real_model):
    words = random.Random(0).choices(["Hello", "Thanks", "Why", "Help", "Sorry", "Stop", "Yes", "Wait"], k=280)
    write_lines("prompts.jsonl", [{"text": word} for word in words[:256]])
    write_lines("later.jsonl", [{"text": word} for word in words[256:]])
    Path("model").symlink_to(real_model.files.folder)
    said = follow(examples)
    assert all(
        it in said for it in ("No alarm", "We accepted", "281 of 281 reproduced: every attestation", "signature-only")
    )


@pytest.mark.real
@editions("sh", "docs/researcher.md")
def test_the_researchers_guide(examples):
    chance = random.Random(0)
    for name, count in (("tickets.csv", 80), ("fresh.csv", 20)):
        with Path(name).open("w", newline="") as file:
            table = csv.writer(file)
            table.writerow(["text", "polite", "urgent", "money"])
            for row in range(count):
                labels = [chance.random() < 0.5 for _ in range(3)]
                parts = [
                    options[label]
                    for options, label in zip((("Hey", "Kindly"), ("later", "now"), ("bug", "fee")), labels)
                ]
                table.writerow(
                    [
                        f"{parts[0]} {row} {parts[2]} {chance.randrange(999)} {parts[1]}",
                        *(("no", "yes")[it] for it in labels),
                    ]
                )
    assert "one.gotp: reproduced" in follow(examples)


def execute(block):
    exec(block, names := {})
    return names


@editions("python", "README.md")
def test_the_readmes_python(examples, real, capsys):
    (block,) = examples
    execute(block)
    assert float(capsys.readouterr().out) == real.read("Thank you for waiting.").values["gratitude"] > 1


@editions("python", "docs/researcher.md")
def test_the_researchers_python(examples, real, capsys):
    (block,) = examples
    attested = execute(block)["attested"]
    live = ast.literal_eval(capsys.readouterr().out.splitlines()[-1])
    assert len(live) == 7
    assert all(abs(value) < 30 for value in live)
    verifier = gotp.Verifier(gotp.SigningKey.load().public, real.model)
    turns = verifier.verify(attested.attestation, attested.disclosure).disclosure.turns
    assert [turn.text for turn in turns] == ["My friend drove me home.", attested.text]


@pytest.mark.real
@pytest.mark.parametrize("release", RELEASES, ids=lambda it: it.name)
def test_a_released_references_python(release, capsys):
    basics, mounting = map(execute, blocks(release / "docs" / "reference.md", "python"))
    assert basics["stream"].shape == (31, 2, 576)
    assert capsys.readouterr().out.endswith(basics["written"].text + "\n")
    verifier = gotp.Verifier(basics["key"].public, basics["model"])
    assert verifier.verify("hello.gotp").disclosure.turns[-1].text == basics["written"].text
    assert gotp.audit("traffic.db", verifier).findings.reproduced == 1
    assert TestClient(mounting["app"]).get("/agent/.well-known/gotp").content == mounting["party"].hello()


@pytest.mark.real
def test_the_python_guide(capsys):
    """Its blocks follow one another, and each comment that starts with an arrow says what the line prints."""
    write_lines("prompts.jsonl", [{"text": "Hello"}, {"text": ""}, {"text": "Thanks"}])
    script = "".join(blocks(ROOT / "docs" / "python.md", "python"))
    names = execute(script)
    promised = re.findall(r"# → (.*)", script)
    assert len(promised) > 5
    assert capsys.readouterr().out.splitlines() == promised
    assert TestClient(names["app"]).get("/agent/.well-known/gotp").content == names["party"].hello()


@pytest.mark.real
def test_the_guide_to_chats(capsys):
    (block,) = blocks(ROOT / "docs" / "chats.md", "python")
    execute(block)
    assert capsys.readouterr().out.splitlines() == re.findall(r"# → (.*)", block) != []


def test_no_example_goes_unrun():
    def with_blocks(language):
        return {page.name for page in PAGES if blocks(page, language)}

    assert with_blocks("sh") == {"README.md", "operator.md", "auditor.md", "researcher.md"}
    assert with_blocks("python") == {"README.md", "researcher.md", "python.md", "chats.md"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings], (target, anchor)
