"""What lets a long verification resume."""

import logging
import time
from contextlib import suppress

import platformdirs

from gotp_verifier import InputError

from ..support.database import Database

_SECONDS_BETWEEN_SAVES = 2

_logger = logging.getLogger(__name__)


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
                _logger.info("Resuming an interrupted run; to start again, delete %s", self._path)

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

    def close(self, keep: bool) -> None:
        if self._database:
            with suppress(InputError):
                # Emptied first, so that a file that cannot be removed makes no later run skip a replay.
                if not keep:
                    self._database.rows("DELETE FROM reproduced")
            self._database.close()
        if not keep:
            with suppress(OSError):
                self._path.unlink()
