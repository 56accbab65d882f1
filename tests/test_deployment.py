"""A server that runs for long: its health, its policy's files and its connections."""

import asyncio
import json
import os
import resource
import shutil
import socket
import subprocess
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest
from a2a.client import A2ACardResolver, create_client
from a2a.types import Message, Part, Role, SendMessageRequest
from a2a.utils.errors import ExtensionSupportRequiredError

import gotp
from examples.two_agents import agent_app
from gotp.exchange import Gate, Party, exchange
from gotp.exchange.following import FollowedPolicy
from gotp.exchange.server import create_app
from gotp_verifier.sources.policy_file import trusting_files

from .conftest import MODELS, TINY, TINY_PACK
from .parties import make_party, serving

POLICY = 'version = 1\n{}\n[[peers]]\nkey = "me.pub"\n[[peers]]\nkey = "security.pub"\n[rules.default]\n'
ASKING = '[challenge]\nprompts = ["why?"]\ncount = 1\nmax_tokens = 3\n'


@pytest.fixture
def client(tiny_model, key):
    (server := gotp.SigningKey()).save("server")
    gotp.SigningKey().save("security")
    Path("policy.toml").write_text(POLICY.format("") + ASKING)
    return make_party(tiny_model, key, server)


@pytest.fixture
def url(client):
    model = gotp.load_model(shutil.copytree(MODELS / "llama", "model"))
    party = Party(gotp.Attester(model, TINY_PACK, "server.key"), "policy.toml")
    with serving(lambda _: create_app(Gate(party, transcripts="kept"))) as url:
        yield url


def state(client, url):
    """What /health says is failing, and what becomes of an exchange."""
    health = httpx.get(f"{url}/health")
    assert (health.status_code == 200) == (health.json()["status"] == "ok")
    try:
        return health.json().get("failing", []), exchange(client, url).accepted
    except gotp.GotpError as error:
        return health.json().get("failing", []), str(error)


def test_health_is_true(client, url):
    assert state(client, url) == ([], True)
    Path("model/model.safetensors").touch()
    assert state(client, url) == ([], True)

    shutil.rmtree("kept")
    Path("kept").touch()
    failing, outcome = state(client, url)
    assert (failing, "503" in outcome) == (["transcripts"], True)
    Path("kept").unlink()
    assert state(client, url) == ([], True)

    shutil.copy(MODELS / "gpt2" / "model.safetensors", "model")
    failing, outcome = state(client, url)
    assert (failing, "503" in outcome) == (["model"], True)


def test_the_policy_and_its_lists_are_followed(client, url):
    gotp.revoke([gotp.SigningKey().public], "x.revocations", "security.key")
    Path("policy.toml").write_text(POLICY.format('revocations = ["x.revocations"]') + ASKING)
    assert state(client, url) == ([], True)
    Path("x.revocations").unlink()
    failing, outcome = state(client, url)
    assert (failing, "503" in outcome) == (["policy"], True)
    gotp.revoke(["me.pub"], "x.revocations", "security.key")
    failing, outcome = state(client, url)
    assert (failing, "revoked-key" in outcome) == ([], True)
    Path("policy.toml").write_text(POLICY.format("") + "bounds.honesty.max = -99\n" + ASKING)
    assert state(client, url) == ([], False)


@contextmanager
def command(files):
    arguments = ["gotp", "serve", "--key", "server.key", "--policy", "policy.toml", "--port", "0", *TINY, "--json"]
    with (
        Path("errors").open("w") as errors,
        subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=errors) as server,
    ):
        try:
            resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (files, files))
            yield server, json.loads(server.stdout.readline())["url"]
        finally:
            server.terminate()


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="this needs Linux")
def test_silent_connections_and_a_reader_that_left_stop_no_exchange(client):
    with command(files=256) as (server, url), ExitStack() as silent:
        for _ in range(300):
            silent.enter_context(socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))))
        assert state(client, url) == ([], True)
        server.stdout.close()
        assert [state(client, url) for _ in range(2)] == [([], True)] * 2
    assert [line[:24] for line in Path("errors").read_text().splitlines()] == ["Nothing reads the output"]


def test_an_a2a_client_without_the_extension_is_told_so(client, caplog):
    async def ask(url):
        async with httpx.AsyncClient() as http:
            card = await A2ACardResolver(http, url).get_agent_card()
        assert (len(card.skills), card.default_input_modes, card.default_output_modes) == (1, *[["text/plain"]] * 2)
        plain = Message(message_id="1", role=Role.ROLE_USER, parts=[Part(text="hi")])
        async with await create_client(card) as stranger:
            return [answer async for answer in stranger.send_message(SendMessageRequest(message=plain))]

    with serving(lambda url: agent_app(client, url)) as url, pytest.raises(ExtensionSupportRequiredError):
        asyncio.run(ask(url))
    assert "card" not in caplog.text.lower()


def test_a_damaged_memory_and_an_unusable_policy_are_named(client, url):
    Path("policy.toml").write_text(POLICY.format("") + ASKING + "temperature = 0.0001\n")
    assert state(client, url)[0] == ["policy"]
    Path("policy.toml").write_text(POLICY.format("") + ASKING)
    with next(Path(".state/gotp").glob("*.db")).open("r+b") as memory:
        memory.write(bytes(4096))
    assert state(client, url)[0] == ["memory"]


def test_a_replaced_log_and_a_stalled_queue_are_named(tiny, tiny_model, monkeypatch):
    gotp.Log("log.db", tiny.key).attest(tiny, "hi")
    gate, release = Gate(make_party(tiny_model, tiny.key, tiny.key, log="log.db")), threading.Event()
    monkeypatch.setattr("gotp.exchange.gate._STALLED_SECONDS", 0)

    async def stalled():
        job = asyncio.create_task(gate.run(release.wait))
        await asyncio.sleep(0.01)
        failing = gate.failing()
        release.set()
        await job
        return failing

    assert (asyncio.run(stalled()), gate.failing()) == (["queue"], [])
    shutil.copy(Path("log.db").rename("old.db"), "log.db")
    assert gate.failing() == ["log"]


def test_a_system_prompt_with_no_room_is_our_own_error(tiny_model, key):
    with pytest.raises(gotp.InputError, match="`system` cannot be used"):
        make_party(tiny_model, key, key, system="x" * 600)


def test_a_key_that_is_no_longer_revoked_is_named(key, caplog):
    (peer := gotp.SigningKey()).save("peer")
    for name, revoked in (("old", gotp.SigningKey()), ("new", peer)):
        gotp.revoke([revoked.public], f"{name}.revocations", key)
    followed = FollowedPolicy(trusting_files(["me.pub", "peer.pub"], ["new.revocations"]), lambda policy: None)
    assert followed.current().keyring.is_revoked(peer.public.id)
    Path("old.revocations").replace("new.revocations")
    assert not followed.current().keyring.is_revoked(peer.public.id)
    assert f"{peer.public.id.hex()[:12]} was revoked" in caplog.text


def test_an_agent_whose_own_key_is_revoked_is_not_healthy(tiny):
    gotp.revoke(["me.pub"], "own.revocations", tiny.key)
    party = Party(tiny, trusting_files(["me.pub"], ["own.revocations"]))
    with pytest.raises(gotp.InputError, match="revoke the key"):
        party.agent.checks()["policy"]()
