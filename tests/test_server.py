"""Real servers on loopback: HTTP, TLS and A2A."""

import asyncio
import json
import subprocess
import sys
import threading

import httpx
import pytest
from a2a.client import create_client
from fastapi import FastAPI, Response
from fastapi.responses import RedirectResponse, StreamingResponse

from examples.two_agents import agent_app
from gotp import SigningKey
from gotp.exchange import Message, exchange, exchange_async
from gotp.exchange.a2a import Peer
from gotp.exchange.client import EXCHANGE_PATH, HELLO_PATH
from gotp.exchange.gate import Gate
from gotp.exchange.server import create_app
from gotp_verifier import Rejected, Unavailable
from gotp_verifier.model.graph import Model
from gotp_verifier.support import limits
from gotp_verifier.trust.policy import Bound, Rules

from .conftest import RELEASES, ROOT, TINY
from .parties import make_party, serving

_EDITIONS = [*(it / "docs" / "two_agents.py.txt" for it in RELEASES), ROOT / "examples" / "two_agents.py"]
EXAMPLES = {path.read_text(): path for path in _EDITIONS}
ALICE, BOB = SigningKey(), SigningKey()


@pytest.fixture
def pair(tiny_model):
    return make_party(tiny_model, ALICE, BOB), make_party(tiny_model, BOB, ALICE)


def test_the_commands_over_tls_with_a_clean_shutdown(cli, key):
    cli("keygen", "--out", "server")
    names = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "tls.key", "-out", "tls.pem"]
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", *names], check=True, capture_output=True)
    command = [
        "gotp",
        "serve",
        "--key",
        "server.key",
        "--trust",
        "me.pub",
        "--port",
        "0",
        "--tls-cert",
        "tls.pem",
        "--tls-key",
        "tls.key",
    ]
    with subprocess.Popen([*command, *TINY, "--json"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as server:
        try:
            url = json.loads(server.stdout.readline())["url"]
            assert url.startswith("https://127.0.0.1:")
            arguments = ("exchange", url, "--trust", "server.pub", *TINY, "--json")
            assert "cannot reach" in cli(*arguments, "--key", "me.key", status=3).json["message"]
            assert "untrusted-key" in cli(*arguments, "--tls-ca", "tls.pem", status=1).json["message"]
            ours = cli(*arguments, "--tls-ca", "tls.pem", "--key", "me.key").json
            assert json.loads(server.stdout.readline())["exchange"] == ours["exchange"]
            cli("verify", ours["transcript"], "--trust", "me.pub", "--trust", "server.pub", *TINY)
        finally:
            server.terminate()
        assert (server.wait(), server.stderr.read()) == (0, b"")


def test_a_mounted_app_and_its_errors(pair):
    def mounted(_):
        (app := FastAPI()).mount("/agent", create_app(Gate(pair[1], rate=1)))
        return app

    with serving(mounted) as url:
        assert exchange(pair[0], f"{url}/agent/").accepted
        bodies = (b"junk", bytes(limits.MAX_PACKET_BYTES + 1), next(pair[0].initiate(pair[1].hello())))
        responses = [
            *(httpx.post(f"{url}/agent{EXCHANGE_PATH}", content=it) for it in bodies),
            httpx.get(f"{url}/agent/x"),
        ]
    assert [it.status_code for it in responses] == [it.json()["status"] for it in responses] == [400, 413, 429, 404]
    assert {it.headers["content-type"] for it in responses} == {"application/problem+json"}
    assert int(responses[2].headers["retry-after"]) > 0


def test_fifty_clients_at_once(pair):
    alice, bob = pair
    release, answer, gate = threading.Event(), bob.agent.answer, Gate(bob, rate=12, queue=8)
    bob.agent.answer = lambda *arguments: release.wait() and answer(*arguments)

    async def crowd(url, early):
        tasks = [asyncio.create_task(exchange_async(alice, url)) for _ in range(50)]
        while sum(task.done() for task in tasks) < early:
            await asyncio.sleep(0.02)
        async with httpx.AsyncClient() as client:
            health = (await client.get(f"{url}/health")).json()
        release.set()
        results = await asyncio.gather(*tasks, return_exceptions=True)
        return health, ["accepted" if getattr(it, "accepted", False) else str(it)[18:21] for it in results]

    with serving(lambda _: create_app(gate)) as url:
        health, first = asyncio.run(crowd(url, 42))
        second = asyncio.run(crowd(url, 0))[1]
    assert health == {"status": "ok", "waiting": 8}
    assert (first.count("accepted"), first.count("503")) == (8, 42)
    assert {"accepted", "429"} <= set(second) <= {"accepted", "429", "503"}


def test_the_client_bounds_size_and_time_and_follows_no_redirect(pair):
    async def drip():
        while True:
            yield b"x"
            await asyncio.sleep(0.02)

    app = FastAPI()
    app.get(f"/moved{HELLO_PATH}")(lambda: RedirectResponse(f"/real{HELLO_PATH}"))
    app.get(f"/huge{HELLO_PATH}")(lambda: Response(bytes(10 * limits.MAX_PACKET_BYTES)))
    app.get(f"/slow{HELLO_PATH}")(lambda: StreamingResponse(drip()))
    app.mount("/real", create_app(Gate(pair[1])))
    with serving(lambda _: app) as url:
        with pytest.raises(Unavailable, match="redirects are never followed"):
            exchange(pair[0], f"{url}/moved")
        with pytest.raises(Rejected, match="more than"):
            exchange(pair[0], f"{url}/huge")
        with pytest.raises(Unavailable, match="did not finish"):
            exchange(pair[0], f"{url}/slow", timeout=0.3)


def test_a2a_carries_it_all_and_no_reading_or_verdict_reaches_a_model(tiny_model, monkeypatch):
    alice, bob = (
        make_party(tiny_model, ALICE, BOB),
        make_party(tiny_model, BOB, ALICE, rules=Rules(bounds={"honesty": Bound(-30, 30)})),
    )
    picky, run, prompts = (
        make_party(tiny_model, ALICE, BOB, rules=Rules(bounds={"honesty": Bound(max=-30)})),
        Model.run,
        set(),
    )

    def watched(model, sequences, *rest, **named):
        texts = (model.files.tokenizer.decode(tokens) for tokens in sequences if len(tokens) > 1)
        prompts.update(text.partition("<|open|>a\n")[0] for text in texts)
        return run(model, sequences, *rest, **named)

    async def talk(url):
        from a2a.client import A2ACardResolver

        async with httpx.AsyncClient() as http:
            card = await A2ACardResolver(http, url).get_agent_card()
        client = await create_client(card)
        assert not (await Peer.meet(picky, client, card)).outcome.accepted
        peer = await Peer.meet(alice, client, card)
        message = peer.session.attach("chat", "plain words")
        with pytest.raises(Rejected, match="wrong-message"):
            await peer.send("chat", Message("other words", message.attachment))
        reply = await peer.send("chat", message)
        with pytest.raises(Rejected, match="wrong-place"):
            await peer.send("chat", message)
        await client.close()
        return reply

    monkeypatch.setattr(Model, "run", watched)
    with serving(lambda url: agent_app(bob, url)) as url:
        assert asyncio.run(talk(url)).written_by_model
    # Before its own reply, a model only ever saw a prompt or the peer's words.
    allowed = {f"<|pad|><|open|>u\n{text}<|close|>\n" for text in ("why?", "how?", "when?", "plain words")}
    assert {"<|pad|><|open|>u\nplain words<|close|>\n"} < prompts <= allowed | {"<|pad|>"}


@pytest.mark.real
@pytest.mark.parametrize("example", EXAMPLES.values(), ids=lambda path: path.parent.name)
def test_the_example_of_two_agents(example):
    done = subprocess.run([sys.executable, example], capture_output=True, text=True)
    assert "written by its model: True" in done.stdout, done.stderr


@pytest.mark.real
def test_the_demo(cli):
    assert [it["accepted"] for it in cli("demo", "exchange", "--json").lines] == [True, False, False]
