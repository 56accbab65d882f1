"""Ed25519 public keys, and the ids that signed objects name them by."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from ..support import limits
from ..support.errors import InputError, Unchecked
from ..support.files import StrPath, as_path, read_bounded

_P = 2**255 - 19
_D = -121665 * pow(121666, -1, _P) % _P
# The COSE_Key {1: OKP, -1: Ed25519, -2: key} up to the key itself (RFC 9679).
_THUMBPRINT_PREFIX = bytes.fromhex("a301012006215820")


def _is_sound(raw: bytes) -> bool:
    """A canonical point of the curve that is not of small order. OpenSSL checks neither on loading."""
    y = int.from_bytes(raw, "little") % 2**255
    x_squared = (y * y - 1) * pow(_D * y * y + 1, -1, _P) % _P
    # Orders 1 and 2 have x = 0, order 4 has y = 0, and order 8 doubles to y = 0, so has x² + y² = 0.
    return 0 < y < _P and pow(x_squared, (_P - 1) // 2, _P) == 1 and (x_squared + y * y) % _P != 0


@dataclass(frozen=True)
class PublicKey:
    """An Ed25519 public key.

    Args:
        raw: Its 32 bytes.

    Raises:
        InputError: They are not a sound key.
    """

    raw: bytes

    def __post_init__(self) -> None:
        if not isinstance(self.raw, bytes):
            raise InputError("a PublicKey is made from 32 bytes; for a file, use PublicKey.load")
        if len(self.raw) != 32 or not _is_sound(self.raw):
            raise InputError("this is not a sound Ed25519 public key; ask its owner for a new one")

    def __reduce__(self) -> tuple[type[Self], tuple[bytes]]:
        return type(self), (self.raw,)

    def __repr__(self) -> str:
        return f"<PublicKey {self.id.hex()[:12]}>"

    @classmethod
    def from_pem(cls, pem: bytes | str) -> Self:
        """Read a key from PEM, as a `.pub` file holds it and as key services give it.

        Args:
            pem: A SubjectPublicKeyInfo, or OpenSSH's one line.

        Returns:
            The key.

        Raises:
            InputError: It is not a sound Ed25519 public key.
        """
        pem = pem.encode() if isinstance(pem, str) else pem
        try:
            key = (serialization.load_ssh_public_key if pem.startswith(b"ssh-") else serialization.load_pem_public_key)(
                pem
            )
        except (ValueError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, Ed25519PublicKey):
            raise InputError("this is not an Ed25519 public key; give the signer's .pub file")
        return cls(key.public_bytes_raw())

    @classmethod
    def from_cose(cls, key: bytes) -> Self:
        """Internal. From a COSE_Key that has only the members that its thumbprint covers."""
        if not key.startswith(_THUMBPRINT_PREFIX):
            raise Unchecked("unknown-algorithm", "the next key is not an Ed25519 key; upgrade this verifier")
        return cls(key.removeprefix(_THUMBPRINT_PREFIX))

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read a key from a file.

        Args:
            path: A `.pub` file.

        Returns:
            The key.

        Raises:
            InputError: The file cannot be read, or is not a sound Ed25519 public key.
        """
        pem = read_bounded(path, limits.MAX_KEY_BYTES)
        try:
            return cls.from_pem(pem)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    @cached_property
    def id(self) -> bytes:
        """The 32 bytes that signed objects name this key by: its RFC 9679 thumbprint."""
        return hashlib.sha256(_THUMBPRINT_PREFIX + self.raw).digest()

    @cached_property
    def _key(self) -> Ed25519PublicKey:
        return Ed25519PublicKey.from_public_bytes(self.raw)

    def pem(self) -> bytes:
        """Encode the key.

        Returns:
            What a `.pub` file holds.
        """
        return self._key.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)

    def signed(self, message: bytes, signature: bytes) -> bool:
        """Internal. Whether this key made the signature."""
        try:
            self._key.verify(signature, message)
        except InvalidSignature:
            return False
        return True


def as_public_key(key: PublicKey | StrPath) -> PublicKey:
    return key if isinstance(key, PublicKey) else PublicKey.load(as_path(key, "a public key"))
