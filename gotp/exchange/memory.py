"""What a party must not forget when it restarts: nonces, open exchanges, and its peers' histories."""

from pathlib import Path
from typing import TypeVar

import platformdirs

from gotp_verifier import PublicKey
from gotp_verifier.support import limits
from gotp_verifier.support.files import StrPath
from gotp_verifier.wire import cbor
from gotp_verifier.wire.keys import as_public_key

from ..attest.keys import Key, SigningKey, as_signing_key
from ..support.database import Database

T = TypeVar("T")

_SCHEMA = (
    "CREATE TABLE facts (kind TEXT, name BLOB, value BLOB NOT NULL, expires INTEGER, PRIMARY KEY (kind, name))",
    "CREATE INDEX expiry ON facts (expires)",
)


def default_path(key: SigningKey) -> Path:
    return platformdirs.user_state_path("gotp") / f"{key.identity.hex()[:16]}.db"


class Memory:
    """What a party remembers: nonces, open exchanges, and its peers' histories.

    Args:
        path: Its file. With None it lasts only as long as the process, which is safe only for a key that does too.

    Raises:
        InputError: The file is of another kind.
    """

    def __init__(self, path: StrPath | None) -> None:
        self._database = Database(Path(path) if path else None, b"GTPM", _SCHEMA)
        self.transaction = self._database.transaction

    def get(self, kind: str, name: bytes, shape: type[T], now: int = 0) -> T | None:
        """Internal. A fact that has not expired."""
        query = "SELECT value FROM facts WHERE kind = ? AND name = ? AND coalesce(expires >= ?, 1)"
        data = self._database.value(query, kind, name, now)
        return None if data is None else cbor.decode(data, shape, "stored fact", limits.MAX_FRAME_BYTES)

    def put(self, kind: str, name: bytes, value: object, expires: int | None = None) -> None:
        """Internal. Remember a fact."""
        self._database.rows("REPLACE INTO facts VALUES (?, ?, ?, ?)", kind, name, cbor.encode(value), expires)

    def drop(self, kind: str, name: bytes) -> bool:
        """Internal. Whether it was there. Of several callers at once, only one is told yes."""
        return bool(self._database.rows("DELETE FROM facts WHERE kind = ? AND name = ? RETURNING 1", kind, name))

    def check(self) -> None:
        """Internal. Raises if nothing could be remembered."""
        self._database.check_writable()
        self._database.value("SELECT count(*) FROM facts WHERE expires < 0")

    def sweep(self, now: int) -> None:
        """Internal. Forget what has expired."""
        self._database.rows("DELETE FROM facts WHERE expires < ?", now)


def forget_peer(peer: PublicKey | StrPath, key: Key | None = None) -> bool:
    """Forget a peer's last checkpoint, once you know why its log was replaced.

    Args:
        peer: The key that you trust for it, or that one's file.
        key: Our own key, whose default memory is meant. By default, the one in the user's configuration folder.

    Returns:
        Whether a checkpoint was remembered.

    Raises:
        InputError: A key cannot be read.
    """
    return Memory(default_path(as_signing_key(key))).drop("checkpoint", as_public_key(peer).id)
