"""Exit statuses, options and words that all the commands share."""

import errno
import http.server
import io
import os
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from typer.main import get_command

import gotp
from gotp.conformance.runner import words_of
from gotp.log.export import Export
from gotp.support.files import write_new
from gotp_verifier.model.tokens import Tokenizer
from gotp_verifier.sources import models

from .conftest import MODELS, TINY, TINY_PACK, TRUST, words, write_policy

SIGNED = ("--key", "me.key", *TINY)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (("attest", "hi", *SIGNED, "--pack", TINY_PACK), "different packs"),
        (("verify", "x.gotp", *TRUST, "--model", MODELS / "gpt2"), "--model was given 2 times"),
        (("attest", "hi", *SIGNED, "--ignore", "x"), "--ignore"),
        (("generate", "hi", *SIGNED, "--term", "honesty"), "--term"),
        (("verify", "x.gotp", *TRUST, "--seed", "s"), "--seed"),
        (("verify", "x.gotp", *TRUST, "--signature-only"), "checks no model"),
        (("log", "query", "log.db", "--signer", ""), "--signer was given an empty value"),
        (("drift", "--log", "log.db", "--one-in", 5), "--one-in"),
        (("exchange", "http://127.0.0.1:1", "--trust", "me.pub", "--tls-ca", "me.pub"), "--tls-ca"),
        (("generate", "hi", *SIGNED, "--max-tokens", 512), "lower --max-tokens"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_option_that_cannot_take_effect_is_named(cli, tiny, arguments, named):
    tiny.attest("hi").save("x.gotp")
    assert named in cli(*arguments, status=2).err


def test_a_crash_is_no_verdict_and_quotes_nothing(cli, tiny, monkeypatch):
    tiny.attest("hi").save("x.gotp")
    monkeypatch.delenv("GOTP_TRACEBACK", raising=False)
    monkeypatch.setattr(Tokenizer, "encode", lambda *_: {}["private words"])
    told = cli("verify", "x.gotp", *TRUST, status=70).err
    assert ("KeyError" in told, "private" in told) == (True, False)


@pytest.mark.parametrize("command", [["gotp", "verify"], ["gotp-verify"]], ids=" ".join)
def test_a_closed_pipe_is_no_rejection(tiny, command):
    tiny.attest("hi").save("x.gotp")
    reader, writer = os.pipe()
    os.close(reader)
    arguments = [*command, "x.gotp", "--trust", "me.pub", "--signature-only"]
    done = subprocess.run(arguments, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_ctrl_c_during_the_imports():
    script = """
import signal, sys, gotp_launcher
sys.addaudithook(lambda event, given: event == "import" and given[0] == "numpy" and signal.raise_signal(signal.SIGINT))
gotp_launcher.gotp()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert (done.returncode, done.stderr) == (130, b"")


def test_a_stopped_export_leaves_no_text(cli, fill, monkeypatch):
    fill(words(5))
    before, openings, meanwhile = set(Path().iterdir()), Export.openings, set()

    def stopped(export):
        yield from openings(export)
        meanwhile.update(Path().iterdir())  # all that a SIGKILL would leave
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(Export, "openings", stopped)
    cli("log", "export", "log.db", "--all", "--out", "x.bundle", status=143)
    assert set(Path().iterdir()) == meanwhile == before


def test_files_are_written_where_there_are_no_links_or_modes(monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EPERM, "as on FAT")

    monkeypatch.setattr(os, "link", refuse)
    monkeypatch.setattr(Path, "chmod", refuse)
    write_new(Path("x"), b"first")
    with pytest.raises(gotp.InputError, match="never overwritten"):
        write_new(Path("x"), b"second")
    assert [path.read_bytes() for path in Path().iterdir()] == [b"first"]


def test_a_windows_path_keeps_its_backslashes():
    assert words_of(r'C:\tools\impl.exe "D:\my files"', windows=True) == [r"C:\tools\impl.exe", r"D:\my files"]
    assert words_of(r"impl my\ files", windows=False) == ["impl", "my files"]


def test_a_log_that_is_dropped_is_closed(key):
    connection = gotp.Log("log.db", key).view.database._connection
    with pytest.raises(Exception, match="closed database"):
        connection.execute("SELECT 1")


def test_no_help_shows_a_python_type(cli, app):
    def pages(command, *path):
        yield cli(*path, "--help").out
        for name, inner in getattr(command, "commands", {}).items():
            yield from pages(inner, *path, name)

    assert re.findall(r"<\w+[\w\[\] ]*>", "".join(pages(get_command(app)))) == []


def test_a_bound_and_a_small_sample_are_put_plainly(cli, fill, tiny):
    tiny.attest("hi").save("x.gotp")
    write_policy("bounds.honesty.max = -99")
    assert "over the most, -99" in cli("verify", "x.gotp", "--policy", "policy.toml", *TINY, "--json", status=1).out
    fill(words(5))
    assert "too few to say anything" in cli("audit", "log.db", "--sample", 1, *TRUST).json["message"]


def test_a_text_far_past_the_context_is_refused_from_its_start(tiny, monkeypatch):
    encode, lengths = Tokenizer.encode_flagged, []
    monkeypatch.setattr(Tokenizer, "encode_flagged", lambda self, text: lengths.append(len(text)) or encode(self, text))
    with pytest.raises(gotp.InputError, match="shorten it"):
        tiny.attest("word " * 400_000)
    assert 0 < sum(lengths) < 20_000


def test_a_gated_model_says_to_log_in(monkeypatch):
    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(401)
            self.send_header("X-Error-Code", "GatedRepo")
            self.end_headers()

        do_GET = do_HEAD

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        monkeypatch.delenv("HF_HUB_OFFLINE")
        done = subprocess.run(["gotp", "read", "hi", "--model", "some/model"], capture_output=True, text=True)
        hub.shutdown()
    assert (done.returncode, "hf auth login" in done.stderr, done.stderr.count("\n")) == (3, True, 1), done.stderr


def test_a_prompt_that_is_left_is_no_alarm(cli, monkeypatch):
    monkeypatch.setattr(gotp.SigningKey, "load", lambda *_: input())
    monkeypatch.setattr(sys, "stdin", io.StringIO())
    cli("attest", "hi", *SIGNED, status=130)


def test_no_bar_is_drawn_when_nothing_is_fetched(real_model, capfd):
    assert models._download(gotp.DEFAULT_MODEL) == real_model.files.folder
    assert capfd.readouterr().err == ""
