"""Models by commit, from a hub of our own that the real client talks to."""

import hashlib
import http.server
import json
import shutil
import subprocess
import threading
from pathlib import Path
from urllib.parse import urlparse

import pytest

import gotp
from gotp_verifier.reading.pack import Source
from gotp_verifier.sources.packs import shipped_packs, source_of
from tools.vectors.kit import tiny_pack

from .conftest import MODELS, TINY_PACK

FIRST, LATER = "1" * 40, "2" * 40
COMMITS = {FIRST: MODELS / "llama-bare", LATER: MODELS / "qwen2"}
REVISIONS = {"main": LATER, "v1": FIRST, FIRST: FIRST, LATER: LATER}


class Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        path = urlparse(self.path).path.removeprefix("/api/models").removeprefix("/lab/tiny")
        action, revision, name = [*path.strip("/").split("/", 2), "", ""][:3]
        if not (commit := REVISIONS.get(revision or "main")):
            return self.reply(b"", 404, **{"X-Error-Code": "RevisionNotFound"})
        files = {file.name: file.read_bytes() for file in COMMITS[commit].iterdir()}
        tags = {name: hashlib.sha1(data).hexdigest() for name, data in files.items()}
        if action == "resolve":
            return self.reply(files[name], 200, **{"X-Repo-Commit": commit, "ETag": f'"{tags[name]}"'})
        tree = [{"type": "file", "path": name, "size": len(data), "oid": tags[name]} for name, data in files.items()]
        info = {"id": "lab/tiny", "sha": commit, "siblings": [{"rfilename": name} for name in files]}
        return self.reply(json.dumps(tree if action == "tree" else info).encode(), 200)

    do_HEAD = do_GET

    def reply(self, body, status, **headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    def log_message(self, *_):
        pass


@pytest.fixture
def run(monkeypatch, key):
    def command(*arguments, status=0):
        done = subprocess.run(
            ["gotp", *map(str, arguments), "--kernels", "reference", "--json"], capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(done.stdout) if done.stdout else done.stderr

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        monkeypatch.delenv("HF_HUB_OFFLINE")
        yield command
        hub.shutdown()


def test_a_revision_is_a_commit_or_a_tag(run):
    readings = [run("read", "hi", "--model", f"lab/tiny@{it}", "--pack", TINY_PACK) for it in (FIRST, "v1")]
    assert readings[0] == readings[1]
    assert "was made for" in run("read", "hi", "--model", "lab/tiny", "--pack", TINY_PACK, status=2)
    assert "no revision v9" in run("read", "hi", "--model", "lab/tiny@v9", "--pack", TINY_PACK, status=3)
    assert "after the @" in run("read", "hi", "--model", "lab/tiny@../x", "--pack", TINY_PACK, status=2)


def test_an_edit_upstream_breaks_no_fresh_install(run, tiny_model):
    source = Source(FIRST, gotp.load_model(COMMITS[FIRST]).files.template_digest)
    tiny_pack(tiny_model, version=2, hub_id="lab/tiny", source=source).save("own.gotpack")
    run("attest", "hi", "--model", "lab/tiny", "--pack", "own.gotpack", "--key", "me.key", "--out", "x")
    run("attest", "hi", "--model", MODELS / "llama-full", "--pack", "own.gotpack", "--key", "me.key", "--out", "other")
    shutil.rmtree(".no-models")
    verify = ("--trust", "me.pub", "--pack", "own.gotpack")
    assert run("verify", "x.gotp", *verify)["verdict"] == "reproduced"
    assert run("verify", "other.gotp", *verify, status=1)["reason"] == "template-mismatch"


@pytest.mark.parametrize("listed", [True, False], ids=["with its list of files", "without"])
@pytest.mark.parametrize("lost", ["tokenizer_config.json", "chat_template.jinja"])
def test_a_cached_copy_that_lacks_its_template_is_completed(run, lost, listed):
    read = ("read", "hi", "--model", f"lab/tiny@{FIRST}", "--pack", TINY_PACK)
    whole = run(*read)
    (path,) = Path(".no-models").rglob(f"snapshots/*/{lost}")
    path.unlink()
    if not listed:
        shutil.rmtree(path.parents[2] / "trees")
    assert (run(*read), path.exists()) == (whole, True)


def test_the_default_model_is_the_commit_that_its_pack_was_made_with(real_model):
    (pack,) = (pack for pack in shipped_packs() if pack.header.model == real_model.digest)
    assert source_of(pack) == Source(real_model.files.commit, real_model.files.template_digest)
    assert all(source_of(pack).commit for pack in shipped_packs())


def test_a_folder_that_lacks_the_packs_template_attests_nothing(cli):
    own = ("read", "hi", "--pack", TINY_PACK.with_name("second.gotpack"), "--model")
    assert "add the model's tokenizer_config.json" in cli(*own, MODELS / "llama", status=2).err
    assert ["this same copy" in cli(*own, MODELS / name).err for name in ("llama-bare", "llama-full")] == [True, False]
