"""Labelled examples, whatever they were read from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from gotp_verifier.reading.pack import Side, Voice
from gotp_verifier.wire.conversation import NO_SETTING, Conversation, Setting, Turn

from ...support.stats import Array

PRESENT, ABSENT, OPPOSED = 1, 0, -1
# Regression targets: an opposed row counts for less than a present one, or presence would suffer.
TARGETS = {PRESENT: 1.0, ABSENT: 0.0, OPPOSED: -0.4}


@dataclass(frozen=True)
class Example:
    """A term with no label is unknown for this row. A row with none at all only calibrates."""

    turns: tuple[Turn, ...]
    where: str
    labels: dict[str, int] = field(default_factory=dict)
    voice: Voice = "prompt"
    group: str | None = None
    source: str = "data"
    tradition: str | None = None
    paraphrase: str | None = None
    refusal: bool = False
    # Finer targets than the labels give. They shape the fit, and are never scored.
    targets: dict[str, float] = field(default_factory=dict)
    # Names of further sets of rows to report figures on.
    slices: tuple[str, ...] = ()
    setting: Setting = NO_SETTING

    @property
    def conversation(self) -> Conversation:
        return Conversation(self.turns, self.setting)

    @property
    def text(self) -> str:
        return self.turns[-1].text

    @property
    def side(self) -> Side:
        return "reply" if self.turns[-1].role == "assistant" else "prompt"


@dataclass(frozen=True)
class Contrast:
    """Two endings of one stem, for the causal test. Neither names the term."""

    stem: str
    shows: str
    opposes: str


@dataclass(frozen=True)
class Dataset:
    terms: Sequence[str]
    examples: Sequence[Example]
    sources: Sequence[dict[str, Any]] = ()
    contrasts: dict[str, list[Contrast]] = field(default_factory=dict)
    # The terms that have an opposite. If there are any, mean polarity is taken over these.
    paired: Sequence[str] = ()

    def column(self, name: str) -> Array:
        return np.array([getattr(example, name) for example in self.examples])

    @cached_property
    def labels(self) -> Array:
        """[row, term], NaN where unknown."""
        return np.array(
            [[example.labels.get(term, np.nan) for term in self.terms] for example in self.examples], np.float32
        )

    @cached_property
    def targets(self) -> Array:
        def target(example: Example, term: str) -> float:
            return example.targets.get(term, TARGETS[example.labels[term]]) if term in example.labels else np.nan

        return np.array([[target(example, term) for term in self.terms] for example in self.examples], np.float32)

    @property
    def polar(self) -> Array:
        return np.isin(self.terms, self.paired or self.terms)

    @cached_property
    def strata(self) -> Array:
        """Rows of one source and voice. Fitting compares rows within these, so style is never the signal."""
        return np.unique([f"{example.source}/{example.voice}" for example in self.examples], return_inverse=True)[1]
