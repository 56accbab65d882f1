"""Running batches of model work in order, in this process or on a Dask cluster, through the same code."""

import queue
import secrets
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache
from typing import Any, Generic, TypeVar, cast

from gotp_verifier import InputError, Unavailable
from gotp_verifier.model.graph import Model

from ..support.extras import require

C = TypeVar("C")
T = TypeVar("T")
R = TypeVar("R")

_BATCH = 64
_BATCHES_IN_FLIGHT = 32
_CONNECT_SECONDS = 15
# A worker's threads must not each load the model.
_LOADING = threading.Lock()


def ready_batches(items: Iterable[T], most: int) -> Iterator[list[T]]:
    """Whatever has arrived, up to `most` at a time, so that a slow pipe is served as it comes."""
    waiting: queue.Queue[tuple[bool, Any]] = queue.Queue(2 * most)

    def fill() -> None:
        try:
            for item in items:
                waiting.put((False, item))
            waiting.put((True, None))
        except BaseException as error:  # or the reader would wait for ever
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


class _Recipe(Generic[C]):
    """How a worker gets its context. Copies of one run's recipe are equal, and the next run's is not."""

    def __init__(self, load: Callable[[], C]) -> None:
        self.load, self._run = load, secrets.randbits(60)

    def __hash__(self) -> int:
        return self._run

    def __eq__(self, other: object) -> bool:
        return hash(other) == self._run


@lru_cache(maxsize=1)
def _loaded(recipe: _Recipe[C]) -> C:
    return recipe.load()


def _on_worker(function: Callable[..., R], recipe: _Recipe[Any], *arguments: Any) -> R:
    with _LOADING:
        context = _loaded(recipe)
    return function(context, *arguments)


class Workers(Generic[C]):
    """Each process that works calls `load` once, for the context that every function is given first.

    With an address, work goes to that Dask scheduler, which reruns whatever a lost worker held.
    """

    def __init__(self, load: Callable[[], C], address: str | None = None) -> None:
        self._load = load
        self._client: Any = None
        if address:
            require("cluster")
            from distributed import Client

            try:
                self._client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
                self._client.wait_for_workers(1, timeout=4 * _CONNECT_SECONDS)
            except (OSError, ValueError) as error:
                raise Unavailable(f"no Dask scheduler with a worker answers at {address}: {error}") from None
            # As a task, and not as scattered data, the recipe outlives the worker that first held it.
            self._recipe = self._client.submit(_same, _Recipe(load), pure=False)

    @cached_property
    def context(self) -> C:
        """This process's own."""
        return self._load()

    def close(self) -> None:
        if self._client:
            self._client.close()

    def call(self, function: Callable[[C], R]) -> R:
        return cast(R, self._result(self._submit(function))) if self._client else function(self.context)

    def map(
        self, function: Callable[[C, list[Any]], list[R]], items: Iterable[T], work: Callable[[T], Any] = _same
    ) -> Iterator[tuple[T, R]]:
        """Each item with its result. Only each item's `work` reaches a worker."""
        if not self._client:
            for batch in ready_batches(items, _BATCH):
                yield from zip(batch, function(self.context, list(map(work, batch))))
            return
        sent = ((batch, self._submit(function, _Parcel(map(work, batch)))) for batch in ready_batches(items, _BATCH))
        for group in ready_batches(sent, _BATCHES_IN_FLIGHT // 2):
            for batch, future in group:
                yield from zip(batch, self._result(future))

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._client.submit(_on_worker, function, self._recipe, *arguments, pure=False)

    def _result(self, future: Any) -> Any:
        from concurrent.futures import CancelledError

        from distributed import KilledWorker

        try:
            return future.result()
        except (KilledWorker, CancelledError, ConnectionError) as error:
            raise Unavailable(f"the cluster lost the work ({error!s:.200}); run it again to resume") from None


def check_portable(model: object, address: str | None) -> None:
    if address and isinstance(model, Model):
        raise InputError("a loaded model cannot be sent to a cluster; give its Hugging Face id or its folder")
