"""Reading what says whose signatures count: rotations and revocation lists."""

from collections.abc import Iterable

from ..support import limits
from ..support.errors import InputError, Rejected
from ..support.files import StrPath, read_bounded
from ..trust.keyring import Keyring, Trusted
from ..wire import cbor
from ..wire.statements import Rotations


def read_rotations(path: StrPath) -> Rotations:
    try:
        return cbor.decode(read_bounded(path, limits.MAX_SIGNED_BYTES), Rotations, "list of rotations")
    except Rejected as error:
        raise InputError(f"{path}: {error}") from None


def load_keyring(
    keys: Iterable[Trusted], rotations: Iterable[StrPath], revocations: Iterable[StrPath], now: int
) -> Keyring:
    try:
        keyring = Keyring(keys, [read_bounded(path, limits.MAX_SIGNED_BYTES) for path in revocations], now)
        keyring.follow((rotation, False) for path in rotations for rotation in read_rotations(path))
    except Rejected as error:
        raise InputError(f"a rotation or revocation list cannot be used: {error}") from None
    return keyring
