"""What stands between a transport and the model: a rate for each peer, and one bounded queue."""

import asyncio
import inspect
import logging
import math
import os
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from gotp_verifier import GotpError, InputError, Rejected, Unavailable
from gotp_verifier.support.files import StrPath, as_path

from ..support.files import check_writable
from .client import DEFAULT_TIMEOUT
from .party import Outcome, Party

T = TypeVar("T")

DEFAULT_RATE, DEFAULT_QUEUE = 30, 8
# How long a failure that no check can see counts against health, unless an exchange succeeds first.
_UNWELL_SECONDS = 60
# By then a peer has given up waiting.
_STALLED_SECONDS = DEFAULT_TIMEOUT
_STATUS = {"malformed": 400, "too-large": 413, "replayed": 409}

_logger = logging.getLogger(__name__)


class Busy(Unavailable):
    def __init__(self, status: int, message: str, retry_after: int) -> None:
        super().__init__(message)
        self.status, self.retry_after = status, retry_after


def problem(error: Exception) -> dict[str, str | int]:
    """RFC 9457 members. A fault of our own is logged and not described to the peer, as it may name our files."""
    if isinstance(error, Busy):
        return {"status": error.status, "detail": str(error)}
    if isinstance(error, Rejected):
        return {"status": _STATUS.get(error.reason, 403), "reason": error.reason, "detail": str(error)}
    # The words of an error that is not ours may quote a private text.
    _logger.error("cannot answer: %s", error if isinstance(error, GotpError | OSError) else type(error).__name__)
    return {"status": 503, "detail": "this agent cannot answer now; its operator has been told why"}


class Gate:
    """Admits peers' requests to the model. Use one gate from one event loop.

    Args:
        party: Our side.
        on_outcome: Is called with each exchange that ends.
        rate: How many exchanges a minute each peer may start.
        queue: How many requests may wait for the model.
        transcripts: A folder to keep each exchange in. One that cannot be kept there fails.

    Raises:
        InputError: A limit is under 1, or the folder cannot be written.
    """

    def __init__(
        self,
        party: Party,
        on_outcome: Callable[[Outcome], object] | None = None,
        rate: int = DEFAULT_RATE,
        queue: int = DEFAULT_QUEUE,
        transcripts: StrPath | None = None,
    ) -> None:
        if rate < 1 or queue < 1:
            raise InputError("`rate` and `queue` are at least 1")
        if inspect.iscoroutinefunction(on_outcome):
            raise InputError("`on_outcome` is called on a thread of its own, so it cannot be an async function")
        self._transcripts = None if transcripts is None else as_path(transcripts, "transcripts")
        if self._transcripts:
            check_writable(self._transcripts)
        self._failed_at = -math.inf
        self.party, self._on_outcome, self._rate, self._queue = party, on_outcome, rate, queue
        # By process, since a forked child has none of its parent's threads.
        self._workers = defaultdict[int, ThreadPoolExecutor](partial(ThreadPoolExecutor, 1, "gotp-model"))
        self._last_progress = time.monotonic()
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
        if not self.waiting:
            self._last_progress = time.monotonic()
        self.waiting += 1
        job = asyncio.wrap_future(self._workers[os.getpid()].submit(work))
        job.add_done_callback(self._finished)
        # A client that hangs up must not free a place in the queue while its work is still in it.
        return await asyncio.shield(job)

    def failing(self) -> list[str]:
        """Say what keeps exchanges from succeeding now.

        Returns:
            The names of the parts that are out of order. With none, this side is healthy.
        """
        checks, failing = self.party.agent.checks(), []
        if self._transcripts:
            checks["transcripts"] = partial(check_writable, self._transcripts)
        for name, check in checks.items():
            try:
                check()
            except GotpError:
                failing.append(name)
        if self.waiting and time.monotonic() - self._last_progress > _STALLED_SECONDS:
            failing.append("queue")
        return failing or (["last exchange"] if time.monotonic() - self._failed_at < _UNWELL_SECONDS else [])

    def _finished(self, job: "asyncio.Future[Any]") -> None:
        self.waiting, self._last_progress = self.waiting - 1, time.monotonic()
        self._note(None if job.cancelled() else job.exception())

    def _note(self, error: BaseException | None) -> None:
        if error and not isinstance(error, Rejected) and not self.failing():
            self._failed_at = time.monotonic()

    async def respond(self, packet: bytes) -> bytes:
        """Internal. Answer a packet."""
        try:
            admitted = await asyncio.to_thread(self.party.admit, packet)
        except Exception as error:
            self._note(error)
            raise
        # An exchange that was let in may always finish. Each can do so only once.
        if admitted.opens:
            self.charge(admitted.identity)

        def work() -> bytes:
            reply, outcome = admitted.work()
            if outcome is not None:
                if self._transcripts:
                    outcome.save(self._transcripts)
                if self._on_outcome:
                    self._on_outcome(outcome)
                self._failed_at = -math.inf
            return reply

        return await self.run(work)
