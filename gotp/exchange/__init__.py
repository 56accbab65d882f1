"""Two agents decide whether to work together: challenge, attest, replay, decide."""

from .client import exchange, exchange_async
from .party import Outcome, Party
from .session import Message, Received, Session

__all__ = ["Message", "Outcome", "Party", "Received", "Session", "exchange", "exchange_async"]
