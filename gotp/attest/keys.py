"""Signing keys: in a PKCS #8 file that only its owner can read, or behind a `Signer` such as a KMS."""

import logging
import os
import time
from pathlib import Path
from typing import Protocol, Self, runtime_checkable

import platformdirs
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from gotp_verifier import InputError, PublicKey, Rejected
from gotp_verifier.sources.key_files import read_rotations
from gotp_verifier.support import limits
from gotp_verifier.support.files import StrPath, read_bounded
from gotp_verifier.wire import cbor, cose
from gotp_verifier.wire.cose import Context, Payload
from gotp_verifier.wire.statements import Consent, Rotation, Rotations

from ..support.files import PUBLIC, refuse_existing, write_new

_logger = logging.getLogger(__name__)


def now() -> int:
    return int(time.time())


def default_key_path() -> Path:
    return platformdirs.user_config_path("gotp") / "default.key"


@runtime_checkable
class Signer(Protocol):
    """All that GoTP needs of a private key. Write one to keep the key in a KMS or an HSM, and give it as `key`."""

    @property
    def public(self) -> PublicKey:
        """The public half."""

    def sign(self, message: bytes) -> bytes:
        """Sign with plain Ed25519 (RFC 8032).

        Args:
            message: The whole message, not a digest of it.

        Returns:
            The signature.
        """


class SigningKey:
    """A key that signs, with the rotations that lead to it.

    Args:
        signer: What holds the private key. By default, a new key is made in memory.
        rotations: Those that lead here from the first key of its line, or their `.rotations` file.

    Attributes:
        public: The key to give to verifiers.

    Raises:
        InputError: The rotations cannot be read, or lead to another key.
    """

    def __init__(self, signer: Signer | Ed25519PrivateKey | None = None, rotations: Rotations | StrPath = ()) -> None:
        self._signer = Ed25519PrivateKey.generate() if signer is None else signer
        if isinstance(self._signer, Ed25519PrivateKey):
            self.public = PublicKey(self._signer.public_key().public_bytes_raw())
        elif isinstance(self._signer, Signer) and isinstance(self._signer.public, PublicKey):
            self.public = self._signer.public
        else:
            raise InputError("a key is a SigningKey, a .key file, or a Signer with `sign` and a PublicKey as `public`")
        self.rotations = rotations if isinstance(rotations, tuple) else read_rotations(rotations)
        if self.rotations and _successor_in(self.rotations[-1]) != self.public.raw:
            raise InputError("the rotations lead to another key; keep each key beside its own .rotations file")

    @classmethod
    def load(cls, path: StrPath | None = None) -> Self:
        """Read a key, with the `.rotations` file beside it if there is one.

        Args:
            path: A `.key` file. By default the one in the user's configuration folder, made on first use.

        Returns:
            The key.

        Raises:
            InputError: The file cannot be read, or is not an Ed25519 private key.
        """
        path, is_default = Path(default_key_path() if path is None else path), path is None
        if is_default and not path.exists():
            try:
                cls().save(path)
                _logger.debug("made the default key %s", path)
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
        return cls(key, line if line.exists() else ())

    def save(self, name: StrPath) -> tuple[Path | None, Path]:
        """Write NAME.key and NAME.pub, and NAME.rotations if the key follows another.

        Args:
            name: The path, without an ending.

        Returns:
            The private and the public file. A key that a `Signer` holds has no private one.

        Raises:
            InputError: One of the files exists, or cannot be written.
        """
        private, public, line = key_files(name)
        refuse_existing(private, public, line)
        if self.rotations:
            write_new(line, cbor.encode(self.rotations), PUBLIC)
        if isinstance(self._signer, Ed25519PrivateKey):
            form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
            write_new(private, self._signer.private_bytes(*form))
        write_new(public, self.public.pem(), PUBLIC)
        return private if private.exists() else None, public

    @property
    def identity(self) -> bytes:
        """The id of the first key of its line."""
        return cose.unseal(self.rotations[0]).key_id if self.rotations else self.public.id

    def successor(self, signer: Signer | Ed25519PrivateKey | None = None, time: int | None = None) -> "SigningKey":
        """Hand this key's trust to the next. Verifiers who learn of that refuse what this one signs afterwards.

        Args:
            signer: What holds the next private key. By default, a new key is made.
            time: When the trust passes, in seconds since 1970. By default, now.

        Returns:
            The next key, with its rotations. Save it.
        """
        new, context = SigningKey(signer), Context(now() if time is None else time)
        rotation = Rotation(new.public.raw, new.seal(Consent(self.public.id), context))
        new.rotations = (*self.rotations, self.seal(rotation, context))
        return new

    def sign(self, message: bytes) -> bytes:
        """Sign with plain Ed25519.

        Args:
            message: The whole message.

        Returns:
            The signature.

        Raises:
            InputError: A `Signer` gave a signature that its public key does not confirm.
        """
        signature = self._signer.sign(message)
        # A wrong key or algorithm in a key service would otherwise be found only by an auditor.
        foreign = not isinstance(self._signer, Ed25519PrivateKey)
        if foreign and not (isinstance(signature, bytes) and self.public.signed(message, signature)):
            raise InputError("the signer's signature does not fit its public key; it must be plain Ed25519, as bytes")
        return signature

    def seal(self, payload: Payload, context: Context | None = None) -> bytes:
        """Internal. Sign a payload. What no verifier could open is refused while the caller can still act."""
        sealed = cose.seal(payload, context or Context(now()), self.public.id, self.sign)
        try:
            cose.claimed_payload(cose.unseal(sealed), type(payload))
        except Rejected as error:
            raise InputError(f"this cannot be signed: {error}") from None
        return sealed


# A key in any form that a caller may have it.
Key = SigningKey | Signer | StrPath


def as_signing_key(key: Key | None) -> SigningKey:
    if isinstance(key, SigningKey):
        return key
    return SigningKey.load(key) if key is None or isinstance(key, str | os.PathLike) else SigningKey(key)


def key_files(name: StrPath) -> tuple[Path, Path, Path]:
    stem = str(name).removesuffix(".key")
    return Path(f"{stem}.key"), Path(f"{stem}.pub"), Path(f"{stem}.rotations")


def _successor_in(rotation: bytes) -> bytes | None:
    try:
        return cose.claimed_payload(cose.unseal(rotation), Rotation).key
    except Rejected:
        return None
