"""The trusted core of GoTP: all that an auditor has to read. It checks, alone, everything that `gotp` signs.

Make a `Verifier` from the keys that you trust, and give it what you were sent. The names here are the public ones.
"""

from .api.checking import verify_files
from .api.verifier import Verifier
from .audit.drift import Moved
from .audit.findings import Findings
from .reading.pack import Pack
from .reading.values import Reading
from .sources.policy_file import load_policy
from .support.errors import GotpError, InputError, Rejected, Unavailable, Unchecked, VerificationError
from .trust.claims import Receipted, Reproduced
from .trust.policy import Policy, Refused
from .wire.keys import PublicKey

__all__ = [
    "Findings",
    "GotpError",
    "InputError",
    "Moved",
    "Pack",
    "Policy",
    "PublicKey",
    "Reading",
    "Receipted",
    "Refused",
    "Rejected",
    "Reproduced",
    "Unavailable",
    "Unchecked",
    "VerificationError",
    "Verifier",
    "load_policy",
    "verify_files",
]
