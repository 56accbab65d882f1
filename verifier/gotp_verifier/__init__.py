"""The trusted core of GoTP: all that an auditor has to read. It checks, alone, everything `gotp` signs."""

from .errors import GotpError, InputError, Rejected, Unavailable, Unchecked, VerificationError
from .reading.pack import Pack
from .trust.verifier import Reproduced, Verifier
from .wire.keys import PublicKey

__all__ = [
    "GotpError",
    "InputError",
    "Pack",
    "PublicKey",
    "Rejected",
    "Reproduced",
    "Unavailable",
    "Unchecked",
    "VerificationError",
    "Verifier",
]
