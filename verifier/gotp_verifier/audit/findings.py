"""What an audit found, and what that rules out."""

import math
from dataclasses import dataclass, field

from ..errors import Rejected, Unchecked, VerificationError
from ..wire.statements import Baseline, Shift, TreeHead

CONFIDENCE = 0.95
_FAILURES_KEPT = 1000


def upper_bound(failed: int, drawn: int) -> float:
    """The share of false entries that the sample rules out (Clopper-Pearson, one-sided)."""
    low, high = 0.0, 1.0
    for _ in range(40 if failed < drawn else 0):
        share = (low + high) / 2
        logs = (
            math.lgamma(drawn + 1) - math.lgamma(k + 1) - math.lgamma(drawn - k + 1)
            + k * math.log(share) + (drawn - k) * math.log1p(-share)
            for k in range(failed + 1)
        )  # fmt: skip
        low, high = (share, high) if sum(map(math.exp, logs)) > 1 - CONFIDENCE else (low, share)
    return high


@dataclass
class Findings:
    head: TreeHead
    operator: bytes
    extends: list[int]
    sampled: bool
    # The auditor's seed, if the sample is known to have been drawn by it from a checkpoint fixed before.
    seed: str | None
    rotations: int = 0
    drawn: int = 0
    reproduced: int = 0
    statements: int = 0
    recomputed: int = 0
    failed: int = 0
    failures: list[tuple[int, VerificationError]] = field(default_factory=list)
    alarms: list[tuple[Baseline, Shift]] = field(default_factory=list)
    rejected: bool = False
    unchecked: bool = False

    def fail(self, index: int, error: VerificationError) -> None:
        self.failed += 1
        self.rejected |= isinstance(error, Rejected)
        self.unchecked |= isinstance(error, Unchecked)
        self.failures += [(index, error)] * (len(self.failures) < _FAILURES_KEPT)

    @property
    def bound(self) -> float | None:
        """None unless the auditor's own sample was checked in full."""
        sound = self.sampled and self.seed and not self.unchecked
        return upper_bound(self.drawn - self.reproduced, self.drawn) if sound else None

    def sentence(self) -> str:
        counted = f"{self.reproduced:,} of {self.drawn:,} reproduced"
        if self.unchecked:
            scope = "some could not be checked, which says nothing against them"
        elif not self.sampled:
            scope = f"every attestation in the log; {self.recomputed} of {self.statements} statements recomputed"
        elif (bound := self.bound) is None:
            scope = "the sample may be the operator's own choice, so it bounds nothing; give --seed and --checkpoint"
        else:
            share = math.ceil(bound * 1000) / 10
            scope = f"under {share:g}% of logged attestations are false, at {CONFIDENCE:.0%} confidence"
        return f"{counted}: {scope}. This says nothing of what was never logged."

    def error(self) -> VerificationError | None:
        if not self.failures:
            return None
        index, first = min(self.failures, key=lambda it: (not isinstance(it[1], Rejected), it[0]))
        if not self.rejected:
            return Unchecked(first.reason, f"entry {index} and {self.failed - 1:,} more could not be checked: {first}")
        message = f"{self.failed:,} failed, such as entry {index}: {first}. {self.sentence()}"
        return Rejected(first.reason, message)
