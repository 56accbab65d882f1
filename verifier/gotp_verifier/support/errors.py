"""What can go wrong, kept apart by who must act: the signer, the verifier or the caller.

A message names an argument in backquotes, as in `max_tokens`, and a command shows that as its own option.
No message quotes the text that was to be read.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class GotpError(Exception):
    """Base of every error that GoTP raises on purpose."""

    exit_status = 2


class InputError(GotpError):
    """The caller's own input cannot be used: a file, a text, a key, a model or an argument."""


class TemplateFault(InputError):
    """The template itself cannot be run, whatever the truth of the conversation."""


class Unavailable(GotpError):
    """Something needed could not be fetched. It says nothing about any content."""

    exit_status = 3


class VerificationError(GotpError):
    """Verification did not succeed.

    Attributes:
        verdict: "rejected" or "unchecked".
        reason: A stable code from spec/verification.md.
        message: The cause, for people.
        findings: For an audit report, or a bundle whose entries were gone through, all that it shows.
    """

    verdict: str
    findings: Any = None

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message

    def __str__(self) -> str:
        return self.message


class Rejected(VerificationError):
    """The object is damaged, untrusted or false."""

    exit_status = 1
    verdict = "rejected"


class Unchecked(VerificationError):
    """The verifier lacks what it needs to decide. This is never an acceptance."""

    exit_status = 3
    verdict = "unchecked"


# The reasons that are never an accusation, for where only a reason was stored.
UNCHECKED_REASONS = frozenset({
    "no-disclosure", "pack-unavailable", "model-unavailable", "unknown-arithmetic", "kernel-fault",
    "revocations-expired", "no-proof", "audit-incomplete", "partly-disclosed", "unknown-algorithm",
})  # fmt: skip


def attempt(check: Callable[[T], R], items: Iterable[T]) -> Iterator[R | VerificationError]:
    """Each item's result or its failure, so that one bad item does not cost the others."""
    for item in items:
        try:
            yield check(item)
        except VerificationError as error:
            yield error.with_traceback(None)
