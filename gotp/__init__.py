"""GoTP: signed readings of a language model's insides that anyone can reproduce bit for bit.

An `Attester` reads and signs, a `Log` keeps what was signed, and a `Verifier` runs the model again to check it.
The public names are those in `__all__` here and in `gotp.exchange`, `.monitor`, `.research` and `.conformance`.
"""

from gotp_verifier import (
    Findings,
    GotpError,
    InputError,
    Moved,
    Pack,
    Policy,
    PublicKey,
    Reading,
    Receipted,
    Refused,
    Rejected,
    Reproduced,
    Unavailable,
    Unchecked,
    VerificationError,
    load_policy,
    verify_files,
)
from gotp_verifier.model.graph import Model
from gotp_verifier.wire.cose import Context

from .attest.attester import Attester
from .attest.keys import Signer, SigningKey
from .attest.receipts import make_receipt
from .attest.revoking import revoke
from .attest.signing import Attested
from .auditing.drift_files import compare_readings
from .auditing.reporting import AuditResult, audit
from .auditing.showing import Unverified, show
from .bulk.attesting import RowCounts, RowResult, attest_file, read_file
from .bulk.verifying import Verifier
from .engine.loading import DEFAULT_MODEL, load_model
from .log.drift import Drift
from .log.store import Log
from .probes.packs import build_pack, check_pack, describe_pack, evaluate_pack, train
from .report.pack_report import report_pack

__version__ = "0.1.0"

__all__ = [
    "DEFAULT_MODEL",
    "Attested",
    "Attester",
    "AuditResult",
    "Context",
    "Drift",
    "Findings",
    "GotpError",
    "InputError",
    "Log",
    "Model",
    "Moved",
    "Pack",
    "Policy",
    "PublicKey",
    "Reading",
    "Receipted",
    "Refused",
    "Rejected",
    "Reproduced",
    "RowCounts",
    "RowResult",
    "Signer",
    "SigningKey",
    "Unavailable",
    "Unchecked",
    "Unverified",
    "VerificationError",
    "Verifier",
    "attest_file",
    "audit",
    "build_pack",
    "check_pack",
    "compare_readings",
    "describe_pack",
    "evaluate_pack",
    "load_model",
    "load_policy",
    "make_receipt",
    "read_file",
    "report_pack",
    "revoke",
    "show",
    "train",
    "verify_files",
]
