"""What callers give, in whichever form they have it: as an object, as bytes, or as a file's path."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Protocol, TypeGuard, cast

from ..support import limits
from ..support.arguments import several
from ..support.errors import InputError, Rejected
from ..support.files import StrPath, as_path, read_head
from ..trust.keyring import Keyring, Trusted
from ..trust.policy import Policy
from ..wire.keys import PublicKey, as_public_key
from ..wire.note import Note, read_note
from ..wire.statements import Sample
from .key_files import load_keyring
from .policy_file import load_policy

# The bytes of a stored object, or the path of its file.
Stored = bytes | StrPath
Trust = Policy | Keyring | PublicKey | StrPath | Iterable[PublicKey | StrPath]


class Pair(Protocol):
    """An attestation with its disclosure, as the producer hands them out."""

    @property
    def attestation(self) -> bytes: ...

    @property
    def disclosure(self) -> bytes: ...


def is_pair(given: object) -> TypeGuard[Pair]:
    return hasattr(given, "attestation") and hasattr(given, "disclosure")


def stored_bytes(given: Stored, limit: int) -> bytes:
    return bytes(given) if isinstance(given, bytes | bytearray) else read_head(given, limit)


def with_disclosure(attestation: Stored | Pair, disclosure: Stored | None = None) -> tuple[Stored, Stored | None]:
    """The disclosure that is given, or else the one that comes with the attestation or lies beside its file."""
    if is_pair(attestation):
        return attestation.attestation, attestation.disclosure if disclosure is None else disclosure
    attestation = cast(Stored, attestation)
    if disclosure is not None or isinstance(attestation, bytes | bytearray):
        return attestation, disclosure
    beside = as_path(attestation, "an attestation").with_suffix(".disclosure")
    return attestation, beside if beside.exists() else None


def as_checkpoint(given: Stored) -> Note:
    given = given.encode() if isinstance(given, str) and "\n\n" in given else given
    try:
        return read_note(stored_bytes(given, limits.MAX_CHECKPOINT_BYTES))
    except Rejected as error:
        raise InputError(str(error) if isinstance(given, bytes) else f"{given}: {error}") from None


def as_sample(seed: str | None, size: int | None) -> Sample | None:
    if seed is None:
        if size is not None:
            raise InputError("`sample` is the size of the sample that `seed` draws, so give that too")
        return None
    if not (isinstance(seed, str) and 0 < len(seed) <= limits.MAX_NAME_CHARS and seed.isprintable()):
        raise InputError(f"`seed` is a text of 1 to {limits.MAX_NAME_CHARS} printable characters")
    if size is not None and not 0 < size <= limits.MAX_SAMPLE:
        raise InputError(f"`sample` is 1 to {limits.MAX_SAMPLE:,} entries")
    return Sample(seed, size or limits.DEFAULT_SAMPLE)


def as_policy(policy: Policy | StrPath, now: int | None = None) -> Policy:
    return policy if isinstance(policy, Policy) else load_policy(as_path(policy, "a policy"), now)


def as_trust(
    trust: Trust | None,
    policy: Policy | StrPath | None,
    rotations: StrPath | Iterable[StrPath],
    revocations: StrPath | Iterable[StrPath],
    now: int,
) -> tuple[Keyring, Policy | None]:
    """The keys that count, and the rules for them if there are any."""
    if (trust is None) == (policy is None):
        raise InputError("give either the keys to trust or a policy")
    if isinstance(trust, Policy) or (isinstance(trust, str | PathLike) and Path(trust).suffix == ".toml"):
        trust, policy = None, trust
    lines, lists = several(rotations), several(revocations)
    if (lines or lists) and (policy is not None or isinstance(trust, Keyring)):
        raise InputError("a policy names its own rotations and revocations; give them there")
    if policy is not None:
        loaded = as_policy(policy, now)
        return loaded.keyring, loaded
    if isinstance(trust, Keyring):
        return trust, None
    return load_keyring([Trusted(as_public_key(key)) for key in several(trust or ())], lines, lists, now), None
