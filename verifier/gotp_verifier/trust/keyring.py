"""Whose signatures count."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from ..errors import InputError, Rejected
from ..wire import cose
from ..wire.cose import Context, Payload
from ..wire.keys import PublicKey

P = TypeVar("P", bound=Payload)


@dataclass(frozen=True)
class Signed(Generic[P]):
    """A payload whose signature has been checked."""

    payload: P
    context: Context
    signer: PublicKey


class Keyring:
    def __init__(self, keys: Iterable[PublicKey]) -> None:
        self._keys = {key.id: key for key in keys}
        if not self._keys:
            raise InputError("no key is trusted; give the signer's public key with --trust")

    def key(self, key_id: bytes) -> PublicKey:
        if key_id not in self._keys:
            raise Rejected("untrusted-key", f"it is signed by the key {key_id.hex()[:12]}, which is not trusted")
        return self._keys[key_id]

    def open(self, data: bytes, kind: type[P]) -> Signed[P]:
        envelope = cose.unseal(data)
        key = self.key(envelope.key_id)
        return Signed(cose.verified_payload(envelope, key, kind), envelope.context, key)
