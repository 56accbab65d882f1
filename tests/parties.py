"""Agents on the tiny model, and an exchange carried by hand or by a server."""

import socket
import threading
from contextlib import contextmanager
from dataclasses import replace

import uvicorn

from gotp import Attester
from gotp.exchange import Party
from gotp.exchange.memory import Memory
from gotp_verifier.trust.policy import Asking, Policy, Rules

from .conftest import TINY_PACK


def make_party(model, key, *peers, rules=None, asking=None, policy=None, memory=None, **settings):
    made = Policy.trusting(*(peer.public for peer in peers))
    by_peer = dict.fromkeys(made.rules, rules or Rules())
    made = replace(made, rules=by_peer, asking=asking or Asking(("why?", "how?", "when?"), 2, 6), **(policy or {}))
    return Party(Attester(model, TINY_PACK, key), made, memory=Memory(memory), **settings)


def meet(initiator, responder, meddle=lambda step, packet: packet):
    """Both outcomes. `meddle` sees each packet on the wire, numbered from 1."""
    steps, theirs, step = initiator.initiate(responder.hello()), None, 1
    packet = next(steps)
    try:
        while True:
            reply, theirs = responder.respond(meddle(step, packet))
            packet, step = steps.send(meddle(step + 1, reply)), step + 2
    except StopIteration as finished:
        return finished.value, theirs


@contextmanager
def serving(make_app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = uvicorn.Server(uvicorn.Config(make_app(url), log_level="warning", timeout_graceful_shutdown=1))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()
