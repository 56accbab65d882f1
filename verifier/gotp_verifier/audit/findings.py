"""What an audit found, and what that rules out."""

import math
from dataclasses import dataclass, field

from ..support.errors import Rejected, Unchecked, VerificationError
from ..trust.policy import Refused
from ..wire.statements import Baseline, Shift, TreeHead
from .drift import Moved

CONFIDENCE = 0.95
_FAILURES_KEPT = 1000
# A bound above this rules out too little to be worth saying.
_USEFUL_BOUND = 0.5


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
    """What an audit of a log found.

    Attributes:
        head: The log's `origin`, `size` and `root`.
        operator: The id of the key that its line of keys began with.
        extends: The sizes of the earlier checkpoints that it was proved to continue.
        sampled: Whether only a sample was opened.
        whole: Whether every attestation was opened, as also happens when a sample is larger than the log.
        drift_tested: How many readings the auditor itself tested for drift.
        notes: What else was not checked, for people.
        drawn: How many attestations were opened.
        reproduced: How many of those were replayed and agreed.
        statements: How many summaries, baselines and alarms were shown.
        recomputed: How many of those were worked out again from the entries.
        failed: How many entries failed or could not be checked.
        unchecked: How many of those only could not be checked.
        failures: The first thousand, and the first that was rejected, as (index, error).
        moved: The probes that drifted.
        rotations: How many times the operator's key was rotated.
        seed: The auditor's seed, if it drew the sample from a checkpoint that was fixed before.
    """

    head: TreeHead
    operator: bytes
    extends: list[int]
    sampled: bool
    seed: str | None
    rotations: int = 0
    whole: bool = False
    drift_tested: int = 0
    notes: list[str] = field(default_factory=list)
    drawn: int = 0
    reproduced: int = 0
    statements: int = 0
    recomputed: int = 0
    failed: int = 0
    failures: list[tuple[int, VerificationError]] = field(default_factory=list, repr=False)
    alarms: list[tuple[Baseline, Shift]] = field(default_factory=list, repr=False)
    moved: list[Moved] = field(default_factory=list)
    rejected: bool = False
    unchecked: int = 0

    def fail(self, index: int, error: VerificationError) -> None:
        """Internal. Count an entry that did not hold."""
        self.failed += 1
        first_rejection = isinstance(error, Rejected) and not self.rejected
        self.rejected |= isinstance(error, Rejected)
        self.unchecked += isinstance(error, Unchecked)
        if len(self.failures) < _FAILURES_KEPT or first_rejection:
            self.failures.append((index, error))

    @property
    def bound(self) -> float | None:
        """The share of false entries that is ruled out, at 95% confidence. None unless the sample was the auditor's."""
        sound = self.sampled and self.seed and not self.unchecked
        return upper_bound(self.drawn - self.reproduced, self.drawn) if sound else None

    def sentence(self) -> str:
        """Internal. The counts and what they rule out, for people."""
        if self.unchecked:
            scope = f"{self.unchecked:,} could not be checked, which says nothing against them"
        elif self.whole:
            scope = "every attestation in the log" + (" was tried" if self.failed else "")
        elif (bound := self.bound) is None:
            scope = "without your `seed` and `checkpoint` the sample may be the operator's choice, so it bounds nothing"
        elif bound > _USEFUL_BOUND:
            scope = "too few to say anything of the other entries"
        else:
            share = math.ceil(bound * 1000) / 10
            scope = f"under {share:g}% of logged attestations are false, at {CONFIDENCE:.0%} confidence"
        if self.statements:
            scope += f"; {self.recomputed} of {self.statements} statements recomputed"
        return f"{self.reproduced:,} of {self.drawn:,} reproduced: {scope}. This says nothing of what was never logged."

    def drift_sentence(self) -> str:
        """Internal. Whether drift was tested at all, for people."""
        if self.drift_tested:
            tested = f"{self.drift_tested:,} of the readings follow a baseline, and were tested for drift"
            return (
                f"{tested}: they drifted, so ask the operator what changed." if self.alarms else f"{tested}: no alarm."
            )
        why = "that takes every entry" if self.sampled else "no reading follows a baseline that could be recomputed"
        told = " The operator's own alarms say that the readings drifted; ask what changed." if self.alarms else ""
        return f"Drift was not tested, since {why}.{told}"

    def account(self) -> str:
        """Internal. All that was and was not checked, for people."""
        return " ".join([self.sentence(), self.drift_sentence(), *self.notes])

    def error(self) -> VerificationError | None:
        """Internal. The fault that decides the verdict, if there is one."""
        if not self.failures:
            return None
        index, first = min(self.failures, key=lambda failure: (not isinstance(failure[1], Rejected), failure[0]))
        if not self.rejected:
            return Unchecked(first.reason, f"entry {index} could not be checked: {first}. {self.account()}")
        how = "failed the policy or a check" if isinstance(first, Refused) else "failed"
        message = f"{self.failed - self.unchecked:,} {how}, such as entry {index}: {first}. {self.account()}"
        return Refused(first.breaches, message) if isinstance(first, Refused) else Rejected(first.reason, message)
