"""Bulk work on a real Dask scheduler and two workers on loopback, and resuming after an interruption."""

import json
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from gotp.bulk import journal as journals
from gotp.bulk import verifying

from .conftest import TINY, write_lines


@pytest.fixture
def cluster(tmp_path):
    def launch(*arguments):
        # Workers start elsewhere, so that they could not read the key even by its relative name.
        process = stack.enter_context(
            subprocess.Popen(["dask", *arguments, *shared], cwd=tmp_path / "far", stderr=subprocess.DEVNULL)
        )
        stack.callback(process.kill)
        return process

    (tmp_path / "far").mkdir()
    shared = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        "scheduler.json",
    ]
    with ExitStack() as stack:
        launch("scheduler", "--port", "0")
        workers = [launch("worker", "--nthreads", "1", "--no-nanny") for _ in range(2)]
        from distributed import Client

        with Client(scheduler_file=str(tmp_path / "far" / "scheduler.json")) as client:
            client.wait_for_workers(2, timeout=120)
            yield client, workers


def test_a_worker_is_killed_midway(cli, key, cluster):
    client, workers = cluster
    address, rows = (
        ("--cluster", client.scheduler.address),
        [{"text": f"row {at} " * 20 * (at != 5)} for at in range(2500)],
    )
    command = [
        "gotp",
        "attest",
        "--inputs",
        write_lines("in.jsonl", rows),
        "--log",
        "log.db",
        "--key",
        "me.key",
        *TINY,
        *address,
    ]
    with subprocess.Popen([*command, "--json"], stdout=subprocess.PIPE) as process:
        lines = [process.stdout.readline()]
        workers[0].kill()
        lines += process.stdout.readlines()
    results = list(map(json.loads, lines))
    assert process.returncode == 2
    assert [it["line"] for it in results] == list(range(1, 2501))
    assert [it["line"] for it in results if "error" in it] == [6]
    assert results[-1]["values"] == cli("read", rows[-1]["text"], *TINY, "--json").json["values"]
    assert cli("audit", "log.db", "--trust", "me.pub", *TINY, *address, "--json").json["reproduced"] == 300

    def holds_a_key():
        import gc

        return any(type(it).__name__ in ("SigningKey", "Ed25519PrivateKey") for it in gc.get_objects())

    assert list(client.run(holds_a_key).values()) == [False]


def test_a_journal_that_cannot_be_kept_stops_nothing(tmp_path, monkeypatch):
    (tmp_path / ".cache").touch()
    monkeypatch.setattr(journals, "_SECONDS_BETWEEN_SAVES", 0)
    journal = journals.Journal(b"run")
    for claim in (b"a", b"b"):
        journal.add(claim)
    assert not journal.has(b"a")


def test_an_interrupted_verification_resumes(cli, key, monkeypatch):
    cli(
        "attest",
        "--inputs",
        write_lines("in.jsonl", [{"text": f"row {at}"} for at in range(300)]),
        "--key",
        "me.key",
        "--out",
        "out",
        *TINY,
    )
    replay, replayed = verifying.replay_all, []

    def interrupted_once(library, claims):
        if len(replayed) >= 150 and not Path("interrupted").exists():
            Path("interrupted").touch()
            raise KeyboardInterrupt
        replayed.extend(claims)
        return replay(library, claims)

    monkeypatch.setattr(verifying, "replay_all", interrupted_once)
    monkeypatch.setattr(journals, "_SECONDS_BETWEEN_SAVES", 0)
    verify = ("verify", "out", "--trust", "me.pub", *TINY, "--json")
    cli(*verify, status=130)
    assert [it["verdict"] for it in cli(*verify).lines] == ["reproduced"] * 300
    assert 300 <= len(replayed) <= 301
    replayed.clear()
    cli(*verify)
    assert len(replayed) == 300
