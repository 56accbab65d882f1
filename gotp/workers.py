"""Running batches of model work in order, in this process or on a Dask cluster, through the same code."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from gotp_verifier import Unavailable

from .extras import require

C = TypeVar("C")
T = TypeVar("T")
R = TypeVar("R")

_BATCH = 64
_BATCHES_IN_FLIGHT = 32
_CONNECT_SECONDS = 15


def ready_batches(items: Iterable[T], most: int) -> Iterator[list[T]]:
    """Whatever has arrived, up to `most` at a time, so that a slow pipe is served as it comes."""
    waiting: queue.Queue[tuple[bool, Any]] = queue.Queue(2 * most)

    def fill() -> None:
        try:
            for item in items:
                waiting.put((False, item))
            waiting.put((True, None))
        except Exception as error:
            waiting.put((True, error))

    threading.Thread(target=fill, daemon=True).start()
    while True:
        arrived = [waiting.get()]
        while len(arrived) < most and not arrived[-1][0] and not waiting.empty():
            arrived.append(waiting.get())
        if batch := [item for last, item in arrived if not last]:
            yield batch
        last, error = arrived[-1]
        if last:
            if error:
                raise error
            return


class _Parcel(list[Any]):
    """Dask searches plain lists for tasks and rebuilds what it finds in them. It leaves this one alone."""


def _same(value: T) -> T:
    return value


class Workers:
    """With an address, work goes to that Dask scheduler, which reruns whatever a lost worker held."""

    def __init__(self, address: str | None = None) -> None:
        self._client: Any = None
        if address:
            require("cluster")
            from distributed import Client

            try:
                self._client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
                self._client.wait_for_workers(1, timeout=4 * _CONNECT_SECONDS)
            except (OSError, ValueError) as error:
                raise Unavailable(f"no Dask scheduler with a worker answers at {address}: {error}") from None

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *_: object) -> None:
        if self._client:
            self._client.close()

    def call(self, function: Callable[[C], R], context: C) -> R:
        return self._result(self._client.submit(function, context, pure=False)) if self._client else function(context)

    def map(
        self,
        function: Callable[[C, list[Any]], list[R]],
        context: C,
        items: Iterable[T],
        work: Callable[[T], Any] = _same,
    ) -> Iterator[tuple[T, R]]:
        """Each item with its result. Only `context` and each item's `work` reach a worker."""
        if not self._client:
            for batch in ready_batches(items, _BATCH):
                yield from zip(batch, function(context, list(map(work, batch))))
            return
        # As a task, and not as scattered data, the context outlives the worker that first held it.
        shared = self._client.submit(_same, context, pure=False)
        sent = (
            (batch, self._client.submit(function, shared, _Parcel(list(map(work, batch))), pure=False))
            for batch in ready_batches(items, _BATCH)
        )
        for group in ready_batches(sent, _BATCHES_IN_FLIGHT // 2):
            for batch, future in group:
                yield from zip(batch, self._result(future))

    def _result(self, future: Any) -> Any:
        from concurrent.futures import CancelledError

        from distributed import KilledWorker

        try:
            return future.result()
        except (KilledWorker, CancelledError, ConnectionError) as error:
            raise Unavailable(f"the cluster lost the work ({error!s:.200}); run the command again to resume") from None
