"""Signing a list of revoked keys (spec/keys.md)."""

from collections.abc import Iterable

from gotp_verifier import InputError, PublicKey
from gotp_verifier.sources.given import Stored, as_checkpoint
from gotp_verifier.support.arguments import several
from gotp_verifier.support.files import StrPath, as_path
from gotp_verifier.wire.keys import as_public_key
from gotp_verifier.wire.statements import Revocations

from ..support.files import PUBLIC, write_new
from .keys import Key, as_signing_key, now

DEFAULT_DAYS, MOST_DAYS = 90, 36500


def revoke(
    revoked: PublicKey | StrPath | Iterable[PublicKey | StrPath],
    out: StrPath,
    key: Key | None = None,
    *,
    pins: Stored | Iterable[Stored] = (),
    days: int = DEFAULT_DAYS,
) -> Revocations:
    """Sign a list of revoked keys. It counts for those who trust its signer and are given the list.

    Args:
        revoked: The public keys, or their `.pub` files.
        out: The `.revocations` file to write.
        key: Who signs. By default, the key in the user's configuration folder.
        pins: Checkpoints of logs from before the loss. The history under them stays valid.
        days: How long the list lasts. Once it has expired, its holders can check nothing.

    Returns:
        What was signed: the `keys` by id, the `pins`, and when it `expires`.

    Raises:
        InputError: A file cannot be read, or `out` exists.
    """
    if type(days) is not int or not 0 < days <= MOST_DAYS:
        raise InputError(f"`days` is a whole number from 1 to {MOST_DAYS:,}")
    listed = Revocations(
        keys=tuple(as_public_key(public).id for public in several(revoked)),
        pins=tuple(as_checkpoint(pin).head for pin in several(pins)),
        expires=now() + days * 86400,
    )
    write_new(as_path(out, "out"), as_signing_key(key).seal(listed), PUBLIC)
    return listed
