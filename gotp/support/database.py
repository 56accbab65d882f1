"""A private SQLite file whose commits outlive a crash, shared safely between threads and processes."""

import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gotp_verifier import InputError

from .files import PRIVATE

_WAIT_SECONDS = 120
_VERSION = 1


class Database:
    """`label` is four letters that mark the kind of file. With no path, nothing is stored."""

    def __init__(self, path: Path | None, label: bytes, schema: Sequence[str], create: bool = True) -> None:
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
        # A rollback journal keeps a database one file at rest, and keeps no copy of what was erased.
        self.rows("PRAGMA synchronous = EXTRA")
        self.rows("PRAGMA secure_delete = ON")
        mark = int.from_bytes(label)
        if create and not self.value("SELECT count(*) FROM sqlite_master"):
            if path:
                path.chmod(PRIVATE)  # it may have been there, empty
            with self.transaction():
                if not self.value("SELECT count(*) FROM sqlite_master"):
                    for statement in (*schema, f"PRAGMA application_id = {mark}", f"PRAGMA user_version = {_VERSION}"):
                        self.rows(statement)
        if self.value("PRAGMA application_id") != mark:
            raise InputError(f"{path} is not this kind of GoTP database, and was left alone; choose another file")
        if self.value("PRAGMA user_version") != _VERSION:
            raise InputError(f"{path} was written by a later GoTP; upgrade")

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
            if self._connection.in_transaction:
                yield
                return
            self.rows("BEGIN IMMEDIATE")
            try:
                yield
                self.rows("COMMIT")
            finally:
                self._connection.rollback()
