"""A policy that follows its files, so that a revoked key is refused without a restart."""

import logging
import threading
from collections.abc import Callable
from typing import Any

from gotp_verifier import GotpError, Unavailable
from gotp_verifier.support.files import stamp
from gotp_verifier.trust.policy import Policy

_logger = logging.getLogger(__name__)


class FollowedPolicy:
    def __init__(self, policy: Policy, check: Callable[[Policy], None]) -> None:
        self._policy, self._check, self._lock = policy, check, threading.Lock()
        self._fault: str | None = None
        # Unknown at first, since the files may have changed since they were read.
        self._stamps: list[Any] | None = None

    def current(self) -> Policy:
        """While the files cannot be read, nobody is trusted: the old rules may be the ones that were to go."""
        with self._lock:
            stamps = [stamp(file) for file in self._policy.files]
            if self._policy.reload and (stamps != self._stamps or self._fault):
                self._reload(self._policy.reload, stamps)
            if self._fault:
                raise Unavailable(f"the policy cannot be used: {self._fault}")
            return self._policy

    def _reload(self, reload: Callable[[], Policy], stamps: list[Any]) -> None:
        try:
            self._check(policy := reload())
        except GotpError as error:
            if str(error) != self._fault:
                _logger.error("Every peer is refused until the policy can be used again: %s", error)
            self._fault = str(error)
            return
        if self._stamps is not None:
            _logger.info("The policy's files changed, and were read again.")
        for key_id in policy.keyring.forgiven_since(self._policy.keyring):
            _logger.warning(
                "The key %s was revoked, and is trusted again. Is that list an older one?", key_id.hex()[:12]
            )
        self._stamps = stamps if policy.files == self._policy.files else None
        self._policy, self._fault = policy, None
