"""Signing keys, kept as PKCS #8 PEM files that only their owner can read."""

import time
from pathlib import Path
from typing import Self

import platformdirs
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from gotp_verifier import InputError, PublicKey, Rejected, limits
from gotp_verifier.files import StrPath, read_bounded
from gotp_verifier.policy_file import read_rotations
from gotp_verifier.wire import cbor, cose
from gotp_verifier.wire.cose import Context, Payload
from gotp_verifier.wire.statements import Consent, Rotation, Rotations

from ..files import PUBLIC, refuse_existing, write_new


def now() -> int:
    return int(time.time())


def default_key_path() -> Path:
    return platformdirs.user_config_path("gotp") / "default.key"


class SigningKey:
    def __init__(self, key: Ed25519PrivateKey | None = None, rotations: Rotations = ()) -> None:
        """A new key, unless one is given. `rotations` lead to it from the first key of its line."""
        self.rotations = rotations
        self._key = key or Ed25519PrivateKey.generate()
        self.public = PublicKey(self._key.public_key().public_bytes_raw())

    @classmethod
    def load(cls, path: StrPath | None = None) -> Self:
        """With no path, the key in the user's configuration folder, made on first use."""
        path, is_default = Path(default_key_path() if path is None else path), path is None
        if is_default and not path.exists():
            try:
                cls().save(path)
            except InputError:
                if not path.exists():  # another process may have made it first
                    raise
        try:
            key = serialization.load_pem_private_key(read_bounded(path, limits.MAX_KEY_BYTES), None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            raise InputError(f"{path} is not an unencrypted Ed25519 private key; give the .key file from `gotp keygen`")
        line = path.with_suffix(".rotations")
        return cls(key, read_rotations(line) if line.exists() else ())

    def save(self, name: StrPath) -> tuple[Path, Path]:
        """Write NAME.key and NAME.pub, and NAME.rotations if the key follows another."""
        stem = str(name).removesuffix(".key")
        private, public, line = Path(f"{stem}.key"), Path(f"{stem}.pub"), Path(f"{stem}.rotations")
        refuse_existing(private, public, line)
        pem = self._key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        if self.rotations:
            write_new(line, cbor.encode(self.rotations), PUBLIC)
        write_new(private, pem)
        write_new(public, self.public.pem(), PUBLIC)
        return private, public

    @property
    def identity(self) -> bytes:
        """The id of the first key of its line."""
        return cose.unseal(self.rotations[0]).key_id if self.rotations else self.public.id

    def successor(self, key: Ed25519PrivateKey | None = None, time: int | None = None) -> "SigningKey":
        """A new key that inherits this one's trust. From then on, verifiers refuse what this one signs."""
        new, context = SigningKey(key), Context(now() if time is None else time)
        rotation = Rotation(new.public.raw, new.seal(Consent(self.public.id), context))
        new.rotations = (*self.rotations, self.seal(rotation, context))
        return new

    def sign(self, message: bytes) -> bytes:
        return self._key.sign(message)

    def seal(self, payload: Payload, context: Context | None = None) -> bytes:
        """Sign a payload. What no verifier could open is refused here, while the caller can still act."""
        sealed = cose.seal(payload, context or Context(now()), self.public.id, self.sign)
        try:
            cose.claimed_payload(cose.unseal(sealed), type(payload))
        except Rejected as error:
            raise InputError(f"this cannot be signed: {error}") from None
        return sealed
