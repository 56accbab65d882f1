"""Private keys in files: PKCS #8 or OpenSSH, with or without a passphrase."""

import os
from collections.abc import Callable
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from gotp_verifier import InputError
from gotp_verifier.support import limits
from gotp_verifier.support.files import read_bounded

PASSPHRASE_VARIABLE = "GOTP_KEY_PASSPHRASE"


def read_private_key(path: Path, passphrase: str | Callable[[], str] | None) -> tuple[Ed25519PrivateKey, bytes | None]:
    """The key, and the passphrase that it needed."""
    data, used = read_bounded(path, limits.MAX_KEY_BYTES), None
    load = serialization.load_ssh_private_key if b"BEGIN OPENSSH" in data else serialization.load_pem_private_key
    try:
        try:
            key = load(data, None)
        except TypeError:  # the library's sign that it is encrypted
            used = _passphrase(path, passphrase).encode()
            key = load(data, used)
    except (ValueError, UnsupportedAlgorithm):
        if used:
            raise InputError(f"the passphrase does not open {path}") from None
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise InputError(f"{path} is not an Ed25519 private key; give the .key file from `gotp keygen`")
    return key, used


def _passphrase(path: Path, given: str | Callable[[], str] | None) -> str:
    found = given if isinstance(given, str) else os.environ.get(PASSPHRASE_VARIABLE) or (given and given())
    if not found:
        raise InputError(f"{path} has a passphrase; set it in {PASSPHRASE_VARIABLE}")
    return found


def private_pem(key: Ed25519PrivateKey, passphrase: bytes | None) -> bytes:
    lock = serialization.BestAvailableEncryption(passphrase) if passphrase else serialization.NoEncryption()
    return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, lock)
