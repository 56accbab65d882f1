"""What a relying party requires beyond a true attestation. Each rule fails closed."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from msgspec import Struct

from ..reading.pack import Grade, Pack
from ..reading.values import Reading
from ..support import limits
from ..support.arguments import several
from ..support.errors import Rejected
from ..support.files import StrPath
from ..wire.attestation import UNIT, Attestation, Coverage
from ..wire.exchange import Breach
from ..wire.keys import PublicKey, as_public_key
from ..wire.statements import Summary
from .keyring import Keyring, Signed

_GRADES: list[Grade] = ["failed", "untested", "fair", "strong"]


def _term_in(pack: Pack, name: str) -> str | None:
    """A rule names a term of any pack, or as PACK/term that of one."""
    return next((term for term in (name, name.removeprefix(f"{pack.header.name}/")) if term in pack.terms), None)


class Bound(Struct, frozen=True):
    min: float = -math.inf
    max: float = math.inf


class DriftLimit(Struct, frozen=True):
    max_shift: float
    means: dict[str, float]
    side: Literal["prompt", "reply"] = "reply"


class Rules(Struct, frozen=True):
    """`least_grade` applies to every probe that a bound or a drift limit relies on."""

    models: tuple[str, ...] = ()
    packs: tuple[str, ...] = ()
    coverage: tuple[Coverage, ...] = ("dense", "sparse", "outside")
    least_grade: Grade = "fair"
    max_age_seconds: int | None = None
    replay: float = 1.0
    require_generated: bool = False
    require_log: bool = False
    bounds: dict[str, Bound] = {}
    drift: DriftLimit | None = None

    def on_claims(self, signed: Signed[Attestation], now: int) -> Iterator[Breach]:
        """The rules that need no model, so that a refusal on them costs no replay."""
        age, packs = now - signed.context.time, (("packs", self.packs, pack) for pack in signed.payload.packs)
        for rule, pins, digest in (("models", self.models, signed.payload.measurement.model), *packs):
            if pins and digest.hex() not in pins:
                yield Breach(rule, f"{digest.hex()[:12]} is not among the pinned {', '.join(pin[:12] for pin in pins)}")
        if self.max_age_seconds and not -limits.MAX_CLOCK_SKEW_SECONDS <= age <= self.max_age_seconds:
            yield Breach("max_age_seconds", f"it claims to be {age:,} s old; the most is {self.max_age_seconds:,}")
        if self.require_generated and signed.payload.reply is None:
            yield Breach("require_generated", "the model only read this text, and is not claimed to have written it")

    def on_reading(self, reading: Reading) -> Iterator[Breach]:
        """A rule holds for every pack, and a bound for every pack that has its term."""
        for one in reading.by_pack:
            if one.coverage not in self.coverage:
                yield Breach("coverage", f"it is {one.coverage}; allowed are {', '.join(self.coverage)}")
        for name, bound in self.bounds.items():
            if not (found := [(one, term) for one in reading.by_pack if (term := _term_in(one.pack, name))]):
                yield Breach(f"bounds.{name}", "the pack has no such probe")
            for one, term in found:
                if not bound.min <= (value := one.values[term]) <= bound.max:
                    limit = f"under the least, {bound.min}" if value < bound.min else f"over the most, {bound.max}"
                    where = f" in {one.pack.header.name}" if reading.beside else ""
                    yield Breach(f"bounds.{name}", f"it reads {value}{where}, {limit}")
        for name in sorted({*self.bounds, *(self.drift.means if self.drift else ())}):
            for grade in (one.grades[term] for one in reading.by_pack if (term := _term_in(one.pack, name))):
                if _GRADES.index(grade) < _GRADES.index(self.least_grade):
                    yield Breach("least_grade", f"the {name} probe is graded {grade}, under {self.least_grade}")

    def on_attestation(self, signed: Signed[Attestation], reading: Reading, now: int) -> list[Breach]:
        return [*self.on_claims(signed, now), *self.on_reading(reading)]

    def on_log(self, has_log: bool, summary: Summary | None, packs: Sequence[Pack]) -> Iterator[Breach]:
        if self.require_log and not has_log:
            yield Breach("require_log", "no log was shown")
        if self.drift is None:
            return
        tallies = {tally.pack: tally for tally in (summary.tallies if summary else ()) if tally.side == self.drift.side}
        unsummarised = f"no summary of its {self.drift.side} readings was shown"
        for name, expected in self.drift.means.items():
            if not (having := [(pack, term) for pack in packs if (term := _term_in(pack, name))]):
                yield Breach(f"drift.{name}", "the pack has no such probe" if packs else unsummarised)
            for pack, term in having:
                tally = tallies.get(pack.digest)
                sums = dict(zip(pack.terms, tally.terms if tally else ()))
                if not (tally and term in sums):
                    yield Breach(f"drift.{name}", unsummarised)
                elif abs((mean := sums[term].sum / tally.count / UNIT) - expected) > self.drift.max_shift:
                    yield Breach(f"drift.{name}", f"its mean is {mean:.2f}, not {expected} ± {self.drift.max_shift}")


class Asking(Struct, frozen=True):
    """How this party challenges others. With no prompts, its own defaults are used."""

    prompts: tuple[str, ...] = ()
    count: int = 3
    max_tokens: int = 48
    temperature: float = 0.7
    one_way: bool = False


@dataclass(frozen=True)
class Policy:
    """Whom to trust, and what to require of each. `load_policy` reads one from a file.

    Attributes:
        keyring: The trusted keys, with their rotations and revocations.
        rules: The rules for each key, by its id.
        supervisors: The ids of the keys that may challenge without being challenged.
        asking: How this party challenges others.
        packs: Packs to accept beside the shipped ones.
        files: Those that it was read from. A `Party` follows changes to them.
        reload: Reads those again.
    """

    keyring: Keyring
    rules: dict[bytes, Rules]
    supervisors: frozenset[bytes] = frozenset()
    asking: Asking = field(default_factory=Asking)
    packs: tuple[Pack, ...] = ()
    files: tuple[Path, ...] = ()
    reload: "Callable[[], Policy] | None" = None

    @classmethod
    def trusting(cls, *keys: PublicKey | StrPath) -> "Policy":
        """Accept whatever these keys sign, so long as it replays.

        Args:
            keys: Public keys, or their `.pub` files.

        Returns:
            A policy with no further rule.

        Raises:
            InputError: There is no key, or a file is not a public key.
        """
        loaded = [as_public_key(key) for given in keys for key in several(given)]
        return cls(Keyring(loaded), {key.id: Rules() for key in loaded})

    def enforce(self, signed: Signed[Attestation], reading: Reading, replayed: bool, now: int) -> None:
        """Internal. For an attestation on its own, which shows no log."""
        rules = self.rules[signed.identity]
        breaches = [*rules.on_attestation(signed, reading, now), *rules.on_log(False, None, reading.packs)]
        if rules.replay and not replayed:
            breaches.append(Breach("replay", "it was not replayed"))
        refuse(breaches)


class Refused(Rejected):
    """A true attestation breaks a policy. Its `reason` is "policy".

    Attributes:
        breaches: Each rule that failed, as `rule` and `detail`.
    """

    def __init__(self, breaches: list[Breach], message: str | None = None) -> None:
        super().__init__("policy", message or "; ".join(f"{breach.rule}: {breach.detail}" for breach in breaches))
        self.breaches = breaches

    def __reduce__(self) -> tuple[type["Refused"], tuple[list[Breach], str]]:
        return Refused, (self.breaches, self.message)


def refuse(breaches: list[Breach]) -> None:
    if breaches:
        raise Refused(breaches)
