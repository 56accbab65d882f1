"""What stands between a transport and the model: a rate for each peer, and one bounded queue."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from gotp_verifier import GotpError, Rejected, Unavailable

from .party import Outcome, Party

T = TypeVar("T")

DEFAULT_RATE, DEFAULT_QUEUE = 30, 8
_STATUS = {"malformed": 400, "too-large": 413, "replayed": 409}

_logger = logging.getLogger(__name__)


class Busy(Unavailable):
    def __init__(self, status: int, message: str, retry_after: int) -> None:
        super().__init__(message)
        self.status, self.retry_after = status, retry_after


def problem(error: GotpError) -> dict[str, str | int]:
    """RFC 9457 members. A fault of our own is logged and not described to the peer, as it may name our files."""
    if isinstance(error, Busy):
        return {"status": error.status, "detail": str(error)}
    if isinstance(error, Rejected):
        return {"status": _STATUS.get(error.reason, 403), "reason": error.reason, "detail": str(error)}
    _logger.error("cannot answer: %s", error)
    return {"status": 503, "detail": "this agent cannot answer now; its operator has been told why"}


class Gate:
    """Admits peers' requests to the model. Use one gate from one event loop.

    Args:
        party: Our side.
        on_outcome: Is called with each exchange that ends.
        rate: How many exchanges a minute each peer may start.
        queue: How many requests may wait for the model.
    """

    def __init__(
        self,
        party: Party,
        on_outcome: Callable[[Outcome], object] | None = None,
        rate: int = DEFAULT_RATE,
        queue: int = DEFAULT_QUEUE,
    ) -> None:
        self.party, self._on_outcome, self._rate, self._queue = party, on_outcome, rate, queue
        self._worker = ThreadPoolExecutor(1, "gotp-model")
        self._allowances: dict[bytes, tuple[float, float]] = {}
        self.waiting = 0

    def charge(self, peer: bytes) -> None:
        """Internal. Take one request from a peer's allowance."""
        if self.waiting >= self._queue:
            raise Busy(503, f"{self._queue} requests are already waiting for the model", 5)
        now = time.monotonic()
        left, then = self._allowances.get(peer, (self._rate, now))
        left = min(self._rate, left + (now - then) * self._rate / 60)
        if left < 1:
            raise Busy(429, f"a peer may start {self._rate} requests a minute", 1 + int((1 - left) * 60 / self._rate))
        self._allowances[peer] = (left - 1, now)

    async def run(self, work: Callable[[], T]) -> T:
        """Internal. Wait for a turn at the model."""
        self.waiting += 1
        job = asyncio.wrap_future(self._worker.submit(work))
        job.add_done_callback(self._finished)
        # A client that hangs up must not free a place in the queue while its work is still in it.
        return await asyncio.shield(job)

    def _finished(self, _: object) -> None:
        self.waiting -= 1

    async def respond(self, packet: bytes) -> bytes:
        """Internal. Answer a packet."""
        admitted = await asyncio.to_thread(self.party.admit, packet)
        # An exchange that was let in may always finish. Each can do so only once.
        if admitted.opens:
            self.charge(admitted.identity)

        def work() -> bytes:
            reply, outcome = admitted.work()
            if outcome and self._on_outcome:
                self._on_outcome(outcome)
            return reply

        return await self.run(work)
