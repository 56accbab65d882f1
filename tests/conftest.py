import json
import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import huggingface_hub.constants
import hypothesis
import numpy as np
import pytest

import gotp
from gotp.cli import make_app
from gotp.conformance.runner import VECTORS
from gotp_verifier.cli.terminal import run
from gotp_verifier.wire.disclosure import Disclosure

ROOT = Path(__file__).parents[1]
RELEASES = sorted(path for path in (ROOT / "tests" / "released").iterdir() if path.is_dir())
MODELS = VECTORS / "models"
TINY_PACK = VECTORS / "packs" / "tiny.gotpack"
TINY = ("--model", MODELS / "llama", "--pack", TINY_PACK)
TRUST = ("--trust", "me.pub", *TINY, "--json")

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
hypothesis.settings.load_profile("seeded")


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def json(self):
        (found,) = self.lines
        return found


def pytest_collection_modifyitems(items):
    for item in items:
        if "real_model" in item.fixturenames:
            item.add_marker("real")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, request):
    """Each test has its own folder and its own default key. Only downloaded models are shared."""
    monkeypatch.setenv("HF_HOME", huggingface_hub.constants.HF_HOME)
    if not request.node.get_closest_marker("real"):
        # So that a test which needs a real model cannot slip into `make quick` unmarked.
        for name, value in {"HF_HUB_OFFLINE": True, "HF_HUB_CACHE": str(tmp_path / ".no-models")}.items():
            monkeypatch.setenv(name, str(value))
            monkeypatch.setattr(huggingface_hub.constants, name, value)
    for name in ("CONFIG", "CACHE", "STATE"):
        monkeypatch.setenv(f"XDG_{name}_HOME", str(tmp_path / f".{name.lower()}"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def app():
    return make_app()


@pytest.fixture
def cli(app, capsys, monkeypatch):
    """Runs `gotp` in this process. A traceback fails the test."""

    def call(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["gotp", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exited:
            run(app)
        ran = Ran(exited.value.code or 0, *capsys.readouterr())
        assert ran.status == status, ran
        return ran

    return call


@pytest.fixture(scope="session")
def data():
    if not (folder := os.environ.get("GOTP_DATA")):
        pytest.skip("set GOTP_DATA to the folder of public data sets")
    return Path(folder)


@pytest.fixture
def key():
    (made := gotp.SigningKey()).save("me")
    return made


@pytest.fixture(scope="session")
def tiny_model():
    return gotp.load_model(MODELS / "llama")


@pytest.fixture
def tiny(tiny_model, key):
    return gotp.Attester(tiny_model, TINY_PACK, key)


@pytest.fixture(scope="session")
def real_model():
    return gotp.load_model()


@pytest.fixture
def real(real_model, key):
    return gotp.Attester(real_model, key=key)


def write_lines(name, records):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return Path(name)


def words(count, seed=0):
    return ["".join(row) for row in np.random.default_rng(seed).choice(list("abcdefgh "), (count, 9))]


@pytest.fixture
def fill(cli, key):
    def add(texts, log="log.db", key="me.key"):
        path = write_lines(f"in-{len(list(Path().glob('in-*')))}.jsonl", [{"text": text} for text in texts])
        return cli("attest", "--inputs", path, "--log", log, "--key", key, *TINY, "--json").lines

    return add


@pytest.fixture
def take(tiny_model, key):
    """Logs a file, which it first writes if it is given texts."""

    def run(name, texts=None, log="log.db", **settings):
        if texts is not None:
            Path(name).parent.mkdir(exist_ok=True)
            write_lines(name, [{"text": text} for text in texts])
        return gotp.attest_file(name, tiny_model, TINY_PACK, log=log, **{"key": key} | settings)

    return run


def logged_texts(path="log.db"):
    """The last turn of each entry that still has its text."""
    with closing(sqlite3.connect(path)) as database:
        kept = database.execute("SELECT disclosure FROM private WHERE disclosure IS NOT NULL ORDER BY place")
        return [Disclosure.decode(disclosure).turns[-1].text for (disclosure,) in kept]


def write_policy(rule):
    Path("policy.toml").write_text(f'version = 1\n[[peers]]\nkey = "me.pub"\n[rules.default]\n{rule}\n')
