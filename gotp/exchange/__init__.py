"""Two agents decide whether to work together: challenge, attest, replay, decide.

Make a `Party`. One side calls `serve` and the other `exchange`. If both accept, a `Session` attests later messages.
"""

from gotp_verifier import Policy, load_policy
from gotp_verifier.sources.policy_file import trusting_files

from .client import exchange, exchange_async
from .gate import Gate
from .memory import Memory, forget_peer
from .party import Outcome, Party
from .serving import serve
from .session import Message, Received, Session
from .starter import write_starter_policy

__all__ = [
    "Gate",
    "Memory",
    "Message",
    "Outcome",
    "Party",
    "Policy",
    "Received",
    "Session",
    "exchange",
    "exchange_async",
    "forget_peer",
    "load_policy",
    "serve",
    "trusting_files",
    "write_starter_policy",
]
