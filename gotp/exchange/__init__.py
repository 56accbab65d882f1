"""Two agents decide whether to work together: challenge, attest, replay, decide."""

from gotp_verifier.policy_file import load_policy
from gotp_verifier.trust.policy import Policy

from .client import exchange, exchange_async
from .party import Outcome, Party
from .session import Message, Received, Session

__all__ = ["Message", "Outcome", "Party", "Policy", "Received", "Session", "exchange", "exchange_async", "load_policy"]
