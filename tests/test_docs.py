"""Every `sh` and `python` block of the docs is run as written, and every link leads somewhere."""

import csv
import random
import re
import socket
import subprocess
from pathlib import Path

import pytest

from .conftest import ROOT, write_lines

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), *sorted((ROOT / "spec").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def follow(*pages):
    with socket.create_server(("127.0.0.1", 0)) as free:
        script = "".join(block for page in pages for block in blocks(page, "sh")).replace(
            "8642", str(free.getsockname()[1])
        )
    done = subprocess.run(
        ["bash", "-ec", f"trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{script}"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    return done.stdout


def test_the_readme():
    assert follow("README.md").count(": reproduced:") == 2


def test_the_operators_and_the_auditors_guides(real_model):
    words = random.Random(0).choices(["Hello", "Thanks", "Why", "Help", "Sorry", "Stop", "Yes", "Wait"], k=280)
    write_lines("prompts.jsonl", [{"text": word} for word in words[:256]])
    write_lines("later.jsonl", [{"text": word} for word in words[256:]])
    Path("model").symlink_to(real_model.checkpoint.folder)
    said = follow("docs/operator.md", "docs/auditor.md")
    assert all(it in said for it in ("No alarm", "We accepted", "281 of 281 reproduced: under 1.1%", "signature-only"))


def test_the_researchers_guide():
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
    assert "one.gotp: reproduced" in follow("docs/researcher.md")


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples_run(page):
    for block in blocks(page, "python"):
        names = {}
        exec(block, names)
        assert names.keys() & {"verified", "attested", "app"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings], (target, anchor)
