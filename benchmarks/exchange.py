"""The protocol's own cost in a mutual exchange over loopback HTTP, beside the model's work in it."""

import asyncio
import resource
import statistics
import tempfile
import threading
import time
from collections import Counter

import uvicorn

import gotp
from gotp.exchange import Party, Policy, agent, exchange, exchange_async
from gotp.exchange.gate import Gate
from gotp.exchange.memory import Memory
from gotp.exchange.server import create_app
from gotp.exchange.serving import listen
from gotp_verifier.sources import replayer

from .common import describe_machine, report

spent = []


def timed(work):
    def call(*arguments):
        started, result = time.perf_counter(), work(*arguments)
        spent.append(time.perf_counter() - started)
        return result

    return call


agent.generate, replayer.replay_all = timed(agent.generate), timed(replayer.replay_all)
describe_machine()
with tempfile.TemporaryDirectory() as folder, listen("127.0.0.1", 0) as listener:
    model, keys, runs = gotp.load_model(), [gotp.SigningKey(), gotp.SigningKey()], []
    ours, theirs = (
        Party(gotp.Attester(model, key=key), Policy.trusting(other.public), memory=Memory(f"{folder}/{at}.db"))
        for at, (key, other) in enumerate((keys, keys[::-1]))
    )
    server = uvicorn.Server(uvicorn.Config(create_app(Gate(theirs)), log_level="warning"))
    threading.Thread(target=server.run, args=([listener],), daemon=True).start()
    for _ in range(6):
        spent.clear()
        started = time.perf_counter()
        assert exchange(ours, f"http://127.0.0.1:{listener.getsockname()[1]}").accepted
        runs.append((time.perf_counter() - started - sum(spent), sum(spent)))

    async def crowd():
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        results = await asyncio.gather(*(exchange_async(ours, url) for _ in range(50)), return_exceptions=True)
        return Counter(str(it)[:21] if isinstance(it, Exception) else f"accepted: {it.accepted}" for it in results)

    before, answers = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, asyncio.run(crowd())
    grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    report("50 clients at once, in this same process", f"{dict(answers)}; the peak grew by {grown:.0f} MB")
own, work = map(statistics.median, zip(*runs[1:]))
report(
    "The protocol, as a share of the model's work",
    f"{own / work:.1%}   {own * 1000:.0f} ms beside {work * 1000:.0f} ms",
)
