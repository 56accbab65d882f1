"""A private SQLite file whose commits outlive a crash, shared safely between threads and processes."""

import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gotp_verifier import InputError

from .files import PRIVATE, is_same_file, set_mode

_WAIT_SECONDS = 120


class Database:
    """`label` is four letters that mark the kind of file. With no path, nothing is stored.

    `schema` is that of version 1. Whoever needs a later one, up to `latest`, brings the file there.
    """

    def __init__(
        self, path: Path | None, label: bytes, schema: Sequence[str], create: bool = True, latest: int = 1
    ) -> None:
        self.path, self._lock = path, threading.RLock()
        if path and not path.exists():
            if not create:
                raise InputError(f"{path} does not exist")
            path.parent.mkdir(parents=True, exist_ok=True)
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, PRIVATE))
        with self._errors():
            self._connection = sqlite3.connect(
                path or ":memory:", _WAIT_SECONDS, isolation_level=None, check_same_thread=False
            )
        self._file = path and (path.absolute(), path.stat())
        _OPEN.add(self)
        weakref.finalize(self, self._connection.close).atexit = False
        # A rollback journal keeps a database one file at rest, and keeps no copy of what was erased.
        self.rows("PRAGMA synchronous = EXTRA")
        self.rows("PRAGMA secure_delete = ON")
        mark = int.from_bytes(label)
        if create and not self.value("SELECT count(*) FROM sqlite_master"):
            if path:
                set_mode(path, PRIVATE)  # it may have been there, empty
            with self.transaction():
                if not self.value("SELECT count(*) FROM sqlite_master"):
                    for statement in (*schema, f"PRAGMA application_id = {mark}", "PRAGMA user_version = 1"):
                        self.rows(statement)
        if self.value("PRAGMA application_id") != mark:
            raise InputError(f"{path} is not this kind of GoTP database, and was left alone; choose another file")
        if not 1 <= self.version <= latest:
            raise InputError(f"{path} was written by a later GoTP; upgrade")

    @property
    def version(self) -> int:
        return int(self.value("PRAGMA user_version"))

    def scrub(self) -> None:
        """Leave no copy of deleted rows. `secure_delete` misses those that the moving of rows left in unused space."""
        self.rows("VACUUM")
        if self.value("PRAGMA journal_mode") == "wal" and self.value("PRAGMA wal_checkpoint(TRUNCATE)"):
            raise InputError(
                f"another program is reading {self.path}, so its -wal file is not cleared; close it and repeat"
            )

    def check_in_place(self) -> None:
        if self._file and not is_same_file(*self._file):
            raise InputError(f"{self.path} was moved or replaced while it was in use; start again")

    def check_writable(self) -> None:
        self.check_in_place()
        if self.path and not (os.access(self.path, os.W_OK) and os.access(self.path.parent, os.W_OK)):
            raise InputError(f"cannot write {self.path}")

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise InputError(f"cannot use {self.path}: {error}") from None

    def rows(self, query: str, *parameters: Any) -> list[Any]:
        with self._lock, self._errors():
            return self._connection.execute(query, parameters).fetchall()

    def value(self, query: str, *parameters: Any) -> Any:
        rows = self.rows(query, *parameters)
        return rows[0][0] if rows else None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing, with no other writer in between. A nested one joins the outer."""
        with self._lock:
            with self._errors():
                nested = self._connection.in_transaction
            if nested:
                yield
                return
            self.rows("BEGIN IMMEDIATE")
            try:
                yield
                self.rows("COMMIT")
            finally:
                self._connection.rollback()


_OPEN = weakref.WeakSet[Database]()
_held: list[Database] = []


def _hold_all() -> None:
    """A child that was forked in the middle of another thread's transaction would wait for it for ever."""
    _held.extend(database for database in list(_OPEN) if database._lock.acquire(timeout=_WAIT_SECONDS))


def _release_all() -> None:
    while _held:
        _held.pop()._lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_hold_all, after_in_parent=_release_all, after_in_child=_release_all)
