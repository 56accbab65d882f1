"""The verifier for long runs: on any kernels, here or on a cluster, and able to resume."""

import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import platformdirs

from gotp_verifier import InputError, Pack, Reproduced, VerificationError, Verifier
from gotp_verifier.cli import Replay
from gotp_verifier.reading.library import Library
from gotp_verifier.reading.pooling import BATCH_TOKENS, batches
from gotp_verifier.terminal import warn
from gotp_verifier.trust.keyring import Keyring
from gotp_verifier.trust.replay import replay_all
from gotp_verifier.trust.verifier import Disclosed
from gotp_verifier.wire import cbor
from gotp_verifier.wire.attestation import Attestation, Disclosure

from .database import Database
from .kernels import TunedLibrary
from .workers import Workers

Claim = tuple[Attestation, Disclosure]
_LOADING = threading.Lock()
_SECONDS_BETWEEN_SAVES = 2


@dataclass(frozen=True)
class _Task:
    """All that a worker is told."""

    model: str | None
    packs: tuple[bytes, ...]
    kernels: str

    def library(self) -> Library:
        with _LOADING:
            return _library(self)

    def replay(self, claims: list[Claim | None]) -> list[VerificationError | None]:
        groups = batches(filter(None, claims), lambda claim: len(claim[1].tokens), BATCH_TOKENS)
        faults = (fault for group in groups for fault in replay_all(self.library(), group))
        return [next(faults) if claim else None for claim in claims]


@lru_cache(maxsize=1)
def _library(task: _Task) -> Library:
    return TunedLibrary(task.model, map(Pack, task.packs), task.kernels)


class Journal:
    """Which claims an interrupted run had reproduced. It is private to the user, and goes when a run ends.

    It only saves time, so a fault in it never stops a run.
    """

    def __init__(self, name: bytes) -> None:
        self._path = platformdirs.user_cache_path("gotp") / "replays" / f"{name.hex()[:32]}.db"
        self._database: Database | None = None
        self._unsaved, self._saved_at = list[bytes](), time.monotonic()
        with suppress(InputError, OSError):
            if self._path.exists():
                self._open()
                warn(f"Resuming an interrupted run; to start again, delete {self._path}")

    def _open(self) -> Database:
        schema = ["CREATE TABLE reproduced (claim BLOB PRIMARY KEY) WITHOUT ROWID"]
        self._database = self._database or Database(self._path, b"GTPJ", schema)
        return self._database

    def has(self, claim: bytes) -> bool:
        with suppress(InputError):
            return bool(self._database and self._database.value("SELECT 1 FROM reproduced WHERE claim = ?", claim))
        return False

    def add(self, claim: bytes) -> None:
        self._unsaved.append(claim)
        if time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES and len(self._unsaved) > 1:
            with suppress(InputError, OSError), (database := self._open()).transaction():
                for unsaved in self._unsaved:
                    database.rows("INSERT OR IGNORE INTO reproduced VALUES (?)", unsaved)
            self._unsaved, self._saved_at = [], time.monotonic()

    def discard(self) -> None:
        with suppress(OSError):
            self._path.unlink()


class BulkVerifier(Verifier):
    """Signatures and disclosures are checked here. Workers only replay, and are trusted to."""

    def __init__(self, keyring: Keyring, task: _Task, workers: Workers, journal: Journal) -> None:
        super().__init__(keyring, library=task.library())
        self._task, self._workers, self._journal = task, workers, journal

    def reproduce(self, items: Iterable[Disclosed | VerificationError]) -> Iterator[Reproduced | VerificationError]:
        def work(item: Disclosed | VerificationError) -> Claim | None:
            return item.claim if isinstance(item, Disclosed) and not self._journal.has(_name(item)) else None

        for item, fault in self._workers.map(_Task.replay, self._task, items, work):
            if isinstance(item, Disclosed) and fault is None:
                self._journal.add(_name(item))
            yield self.conclude(item, fault) if isinstance(item, Disclosed) else item


def _name(item: Disclosed) -> bytes:
    # The payload binds the model, the pack and the disclosure, which has been checked against it.
    return cbor.digest("gotp/replayed/1", item.signed.payload)


@contextmanager
def open_verifier(keyring: Keyring, replay: Replay) -> Iterator[Verifier]:
    # A run resumes only if it is the same command, and any model folder that it names is unchanged.
    files = sorted(Path(replay.model).glob("*")) if replay.model else []
    stamps = [(file.resolve(), file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.is_file()]
    journal = Journal(cbor.sha256(ascii([Path.cwd(), sys.argv[1:], stamps]).encode()))
    with Workers(replay.cluster) as workers:
        task = _Task(replay.model, tuple(pack.data for pack in replay.packs), replay.kernels)
        yield BulkVerifier(keyring, task, workers, journal)
    journal.discard()
