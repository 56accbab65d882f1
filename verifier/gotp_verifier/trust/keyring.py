"""Whose signatures count, and when (spec/keys.md)."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from ..support import limits
from ..support.errors import InputError, Rejected, Unchecked
from ..wire import cose
from ..wire.cose import Context, Payload
from ..wire.keys import PublicKey
from ..wire.note import Note
from ..wire.statements import Consent, Revocations, Rotation, TreeHead

P = TypeVar("P", bound=Payload)

_END_OF_TIME = 2**63


@dataclass(frozen=True)
class Signed(Generic[P]):
    """A payload whose signature has been checked. `identity` is the id of the key first trusted in its line."""

    payload: P
    context: Context
    signer: PublicKey
    identity: bytes


@dataclass(frozen=True)
class Trusted:
    key: PublicKey
    not_before: int = 0
    not_after: int = _END_OF_TIME
    predecessor: bytes | None = None
    successor: bytes | None = None
    rotation: bytes | None = None


class Keyring:
    """Revocation lists need the time `now`: once one has expired, nothing can be checked."""

    def __init__(
        self, keys: Iterable[PublicKey | Trusted], revocations: Iterable[bytes] = (), now: int | None = None
    ) -> None:
        trusted = [key if isinstance(key, Trusted) else Trusted(key) for key in keys]
        if not trusted:
            raise InputError("no key is trusted; give the signer's public key")
        self._keys = {entry.key.id: entry for entry in trusted}
        self._revoked: set[bytes] = set()
        lists = [self.open(data, Revocations) for data in revocations]
        self._revoked = {key_id for signed in lists for key_id in signed.payload.keys}
        self.expires = min((signed.payload.expires for signed in lists), default=_END_OF_TIME)
        # A pin grants trust, so one counts only from a key that is itself still good.
        self.pins: list[TreeHead] = [
            pin for signed in lists if signed.signer.id not in self._revoked for pin in signed.payload.pins
        ]
        if lists and now is None:
            raise InputError("revocation lists expire, so they need the time `now`")
        self.check_fresh(now or 0)

    def check_fresh(self, now: int) -> None:
        if now > self.expires:
            raise Unchecked("revocations-expired", f"a revocation list expired {now - self.expires:,} s ago; renew it")

    def copy(self) -> "Keyring":
        """For learning rotations that should not outlast one verification."""
        twin = copy.copy(self)
        twin._keys = dict(self._keys)
        return twin

    def identity(self, key_id: bytes) -> bytes:
        while (earlier := self._entry(key_id).predecessor) is not None:
            key_id = earlier
        return key_id

    def rotations_of(self, key_id: bytes) -> tuple[bytes, ...]:
        """Those learnt from this key onwards, oldest first."""
        entry = self._entry(key_id)
        return (entry.rotation, *self.rotations_of(entry.successor)) if entry.rotation and entry.successor else ()

    def check_current(self, key_id: bytes, now: int) -> None:
        """For a peer that is speaking now, whatever date it claims."""
        self._check_standing(key_id, False)
        if (entry := self._entry(key_id)).successor or now > entry.not_after:
            raise Rejected("key-not-valid", f"the key {key_id.hex()[:12]} has been replaced, or has expired")
        self._check_valid(key_id, min(now + limits.MAX_CLOCK_SKEW_SECONDS, entry.not_after))

    def _entry(self, key_id: bytes) -> Trusted:
        if key_id not in self._keys:
            raise Rejected("untrusted-key", f"it is signed by the key {key_id.hex()[:12]}, which is not trusted")
        return self._keys[key_id]

    def _check_standing(self, key_id: bytes, anchored: bool) -> None:
        if key_id in self._revoked and not anchored:
            raise Rejected("revoked-key", f"the key {key_id.hex()[:12]} is revoked, and its own dates prove nothing")

    def _check_valid(self, key_id: bytes, time: int) -> None:
        entry = self._entry(key_id)
        if not entry.not_before <= time <= entry.not_after:
            raise Rejected("key-not-valid", f"the key {key_id.hex()[:12]} was not yet, or no longer, in use at {time}")

    def open(self, data: bytes, kind: type[P], anchored: bool = False) -> Signed[P]:
        """`anchored` says that the bytes are proven to lie under a checkpoint that was pinned or already held."""
        envelope = cose.unseal(data)
        key = self._entry(envelope.key_id).key
        payload = cose.verified_payload(envelope, key, kind)
        self._check_standing(key.id, anchored)
        self._check_valid(key.id, envelope.context.time)
        return Signed(payload, envelope.context, key, self.identity(key.id))

    def is_revoked(self, key_id: bytes) -> bool:
        return key_id in self._revoked

    def forgiven_since(self, earlier: "Keyring") -> list[bytes]:
        """The trusted keys that were revoked there, and are not here."""
        return sorted((earlier._revoked - self._revoked) & self._keys.keys())

    def open_note(self, note: Note, anchored: bool = False) -> bytes:
        """The identity that signed a checkpoint."""
        for key_id, entry in self._keys.items():
            if note.signed_by(entry.key):
                self._check_standing(key_id, anchored)
                return self.identity(key_id)
        raise Rejected("bad-checkpoint", f"the checkpoint of {note.head.origin} is not signed by a trusted key")

    def learn(self, rotation: bytes, anchored: bool = False) -> None:
        """Hand a key's trust to its successor from the time of the rotation. Earlier history stays valid."""
        signed = self.open(rotation, Rotation, anchored)
        old, time = self._keys[signed.signer.id], signed.context.time
        try:
            key = signed.payload.successor()
            consent = cose.verified_payload(cose.unseal(signed.payload.consent), key, Consent)
        except (InputError, Rejected) as error:
            raise Rejected("bad-rotation", f"the new key has not signed its half of the rotation: {error}") from None
        if consent.previous != old.key.id:
            raise Rejected("bad-rotation", "the new key agreed to follow another key")
        if old.successor == key.id:
            return
        new = self._keys.get(key.id, Trusted(key, time, old.not_after))
        if old.successor or new.predecessor or key.id == signed.identity:
            raise Rejected("bad-rotation", f"the key {old.key.id.hex()[:12]} is rotated twice, or in a circle")
        self._keys[key.id] = replace(new, predecessor=old.key.id)
        self._keys[old.key.id] = replace(old, not_after=time, successor=key.id, rotation=rotation)

    def follow(self, rotations: Iterable[tuple[bytes, bool]]) -> None:
        """Learn a line of (rotation, anchored), oldest first. Those of keys not trusted here grant nothing."""
        for rotation, anchored in rotations:
            key_id = cose.unseal(rotation).key_id
            if key_id in self._keys and (anchored or key_id not in self._revoked):
                self.learn(rotation, anchored)
