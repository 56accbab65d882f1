"""Signing keys: in a PKCS #8 file that only its owner can read, or behind a `Signer` such as a KMS."""

import logging
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Protocol, Self, runtime_checkable

import platformdirs
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from gotp_verifier import InputError, PublicKey, Rejected
from gotp_verifier.sources.key_files import read_rotations
from gotp_verifier.support.arguments import expect
from gotp_verifier.support.files import StrPath, as_path
from gotp_verifier.wire import cbor, cose
from gotp_verifier.wire.cose import Context, Payload
from gotp_verifier.wire.statements import Consent, Rotation, Rotations

from ..support.files import PUBLIC, refuse_existing, write_new
from .key_formats import private_pem, read_private_key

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
        self._passphrase: bytes | None = None
        # Where the mark of its rotation would lie, and whether this process has rotated it.
        self._retirement: Path | None = None
        self._retired = False
        if isinstance(self._signer, Ed25519PrivateKey):
            self.public = PublicKey(self._signer.public_key().public_bytes_raw())
        elif isinstance(self._signer, Signer) and isinstance(self._signer.public, PublicKey):
            self.public = self._signer.public
        else:
            raise InputError("a Signer needs a method sign, and a PublicKey as public; for a file, use SigningKey.load")
        self.rotations = rotations if isinstance(rotations, tuple) else read_rotations(rotations)
        if self.rotations and _successor_in(self.rotations[-1]) != self.public.raw:
            raise InputError("the rotations lead to another key; keep each key beside its own .rotations file")

    @classmethod
    def load(cls, path: StrPath | None = None, passphrase: str | Callable[[], str] | None = None) -> Self:
        """Read a key, with the `.rotations` file beside it if there is one.

        Args:
            path: A `.key` file, or an OpenSSH key. By default the one in the user's configuration folder, made on
                first use.
            passphrase: For an encrypted key; or what asks for it. By default, the variable GOTP_KEY_PASSPHRASE.

        Returns:
            The key.

        Raises:
            InputError: The file cannot be read, or is not an Ed25519 private key, or the passphrase is wrong.
        """
        path, is_default = as_path(default_key_path() if path is None else path, "a key"), path is None
        if is_default and not path.exists():
            try:
                cls().save(path)
                _logger.debug("made the default key %s", path)
            except InputError:
                if not path.exists():  # another process may have made it first
                    raise
        private, used = read_private_key(path, passphrase)
        line = path.with_suffix(".rotations")
        key = cls(private, line if line.exists() else ())
        key._passphrase, key._retirement = used, path.resolve().with_suffix(".retired")
        return key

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
        refuse_existing(private, public, line, private.with_suffix(".retired"))
        self._retirement = self._retirement or private.resolve().with_suffix(".retired")
        if self.rotations:
            write_new(line, cbor.encode(self.rotations), PUBLIC)
        if isinstance(self._signer, Ed25519PrivateKey):
            write_new(private, private_pem(self._signer, self._passphrase))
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
            The next key, with its rotations. Nothing is saved; `rotate` does that too.

        Raises:
            InputError: That key is this one, or an earlier one of its line.
        """
        new, context = SigningKey(signer), Context(now() if time is None else time)
        if new.public.id in (self.public.id, *(cose.unseal(rotation).key_id for rotation in self.rotations)):
            raise InputError(
                "a key cannot follow itself or a later key, or no verifier could follow the line; use a new one"
            )
        new._passphrase = self._passphrase
        rotation = Rotation(new.public.raw, new.seal(Consent(self.public.id), context))
        new.rotations = (*self.rotations, self.seal(rotation, context))
        return new

    def rotate(self, name: StrPath, signer: Signer | None = None) -> "SigningKey":
        """Make and save the next key, and retire this one. A `.retired` file beside it stops all who use its file.

        Args:
            name: Where to save the next key, as for `save`. It keeps this one's passphrase.
            signer: What holds the next private key. By default, a new key is made.

        Returns:
            The next key.

        Raises:
            InputError: The next key's files exist, or this key was rotated before.
        """
        successor = self.successor(signer)
        successor.save(name)
        self._retired = True
        try:
            if self._retirement:
                write_new(self._retirement, successor.public.pem(), PUBLIC)
        except InputError as error:
            _logger.warning("The old key is not marked as retired (%s), so stop all that signs with it now.", error)
        return successor

    def __repr__(self) -> str:
        return f"<SigningKey {self.public.id.hex()[:12]}>"

    def sign(self, message: bytes) -> bytes:
        """Sign with plain Ed25519. An error that a `Signer` raises is passed on as it is.

        Args:
            message: The whole message.

        Returns:
            The signature.

        Raises:
            InputError: The key was rotated, or a `Signer` gave a signature that its public key does not confirm.
        """
        self.check_current()
        signature = self._signer.sign(message)
        # A wrong key or algorithm in a key service would otherwise be found only by an auditor.
        foreign = not isinstance(self._signer, Ed25519PrivateKey)
        if foreign and not (isinstance(signature, bytes) and self.public.signed(message, signature)):
            raise InputError("the signer's signature does not fit its public key; it must be plain Ed25519, as bytes")
        return signature

    def check_current(self) -> None:
        """Internal. What a rotated key signs would be rejected, and would spoil a log for good."""
        if self._retired or (self._retirement and self._retirement.exists()):
            raise InputError(
                f"the key {self.public.id.hex()[:12]} was rotated, and signs nothing more; use the next one"
            )

    def seal(self, payload: Payload, context: Context | None = None) -> bytes:
        """Internal. Sign a payload. What no verifier could open is refused while the caller can still act."""
        sealed = cose.seal(payload, expect(context or Context(now()), Context, "context"), self.public.id, self.sign)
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
    stem = str(as_path(name, "a key's name")).removesuffix(".key")
    return Path(f"{stem}.key"), Path(f"{stem}.pub"), Path(f"{stem}.rotations")


def _successor_in(rotation: bytes) -> bytes | None:
    try:
        return cose.claimed_payload(cose.unseal(rotation), Rotation).key
    except Rejected:
        return None
