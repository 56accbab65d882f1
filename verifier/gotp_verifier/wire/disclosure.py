"""What opens an attestation's input: a disclosure all of it, and a receipt only some (spec/attestation.md)."""

from collections.abc import Container
from typing import Annotated, Any, Generic, Literal, TypeVar

from msgspec import Meta, field
from msgspec.structs import replace

from ..support import limits
from . import cbor
from .attestation import Token
from .cbor import Count, Digest, Record
from .conversation import NO_SETTING, Conversation, Role, Setting, Turn, Turns

T = TypeVar("T")
Span = Literal["last", "prompt", "all"]
# For each rule that a pack may read by, the first and the past-the-last token.
Spans = dict[Span, tuple[Count, Count]]


class Salted(Record, Generic[T], frozen=True):
    salt: Digest
    value: T


def _sealed(part: Salted[Any] | bytes) -> bytes:
    return part if isinstance(part, bytes) else cbor.digest("gotp/part/2", part.salt, part.value)


class ReceiptTurn(Record, frozen=True):
    """Each half is opened, or is only a digest. `details` is all of the turn but its words."""

    role: Role
    text: Salted[str] | Digest
    details: Salted[Turn] | Digest

    def __post_init__(self) -> None:
        if isinstance(self.details, Salted) and (self.details.value.role, self.details.value.split_thought()[1]) != (
            self.role,
            "",
        ):
            raise ValueError("a turn's details have another role, or words")


class Receipt(Record, frozen=True):
    """It never holds the tokens, so it can never be replayed."""

    version: Literal[2]
    turns: Annotated[tuple[ReceiptTurn, ...], Meta(min_length=1, max_length=limits.MAX_TURNS)]
    setting: Salted[Setting] | Digest
    layout: Digest

    def commitment(self) -> bytes:
        turns = [(turn.role, _sealed(turn.text), _sealed(turn.details)) for turn in self.turns]
        return cbor.digest("gotp/input/2", turns, _sealed(self.setting), self.layout)


class Disclosure(Record, frozen=True):
    """Version 1 has only the salt, the tokens, and each turn's role and text."""

    version: Literal[1, 2]
    salt: Digest
    turns: Turns
    tokens: Annotated[tuple[Token, ...], Meta(min_length=1, max_length=limits.MAX_TOKENS)]
    spans: Spans = field(default_factory=dict)
    setting: Setting = NO_SETTING
    # The characters that the tokenizer drops or changes, and the parts that the template leaves out.
    unseen: str = ""
    unshown: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.version == 2:
            most = self.spans.get("last", (0, 0))[1]
            within = (max(start, 1) <= end <= most <= len(self.tokens) for start, end in self.spans.values())
            if len(self.spans) != 3 or not all(within):
                raise ValueError("its three spans do not lie within its tokens")
        elif self.spans or self.unseen or self.unshown or self.setting != NO_SETTING:
            raise ValueError("version 1 has no such field")
        elif not all(turn.is_plain for turn in self.turns):
            raise ValueError("a turn of version 1 has only a role and a text")

    @staticmethod
    def decode(data: bytes) -> "Disclosure":
        return cbor.decode(data, Disclosure, "disclosure", limits.MAX_DISCLOSURE_BYTES)

    @property
    def conversation(self) -> Conversation:
        return Conversation(self.turns, self.setting)

    def commitment(self) -> bytes:
        return cbor.digest("gotp/input/1", self) if self.version == 1 else self.receipt().commitment()

    def trace(self, activations: bytes) -> bytes:
        return cbor.digest("gotp/trace/1", self.salt, activations)

    def receipt(self, texts: Container[int] = (), details: Container[int] = (), setting: bool = False) -> Receipt:
        """Opens the texts and the details of the turns at these places."""

        def part(value: Any, opened: bool, *name: str | int) -> Any:
            salted = Salted(cbor.digest("gotp/salt/2", self.salt, *name), value)
            return salted if opened else _sealed(salted)

        turns = tuple(
            ReceiptTurn(
                turn.role,
                part(turn.split_thought()[1], at in texts, "text", at),
                part(replace(turn, text=turn.split_thought()[0]), at in details, "details", at),
            )
            for at, turn in enumerate(self.turns)
        )
        layout = part((self.tokens, self.spans, self.unseen, self.unshown), False, "layout")
        return Receipt(2, turns, part(self.setting, setting, "setting"), layout)


def is_receipt(data: bytes) -> bool:
    """Canonical CBOR puts short keys first, so a disclosure starts with `salt`, and a receipt with `turns`."""
    return data.startswith(b"\xa4\x65turns")


def decode_opening(data: bytes) -> Disclosure | Receipt:
    if is_receipt(data):
        return cbor.decode(data, Receipt, "receipt", limits.MAX_DISCLOSURE_BYTES)
    return Disclosure.decode(data)


def shown_turns(opened: Disclosure | Receipt) -> list[dict[str, Any]]:
    """As plain values."""
    if isinstance(opened, Disclosure):
        return list(cbor.to_json(opened.turns))
    turns = []
    for turn in opened.turns:
        shown = cbor.to_json(turn.details.value) if isinstance(turn.details, Salted) else {"role": turn.role}
        shown["text"] = shown.get("text", "") + turn.text.value if isinstance(turn.text, Salted) else None
        withheld = [half for half in ("text", "details") if isinstance(getattr(turn, half), bytes)]
        turns.append(shown | ({"withheld": withheld} if withheld else {}))
    return turns


def shown_input(opened: Disclosure | Receipt) -> dict[str, Any]:
    """The `turns`, and any `tools`, `variables` and `date` that are opened."""
    setting = opened.setting.value if isinstance(opened.setting, Salted) else opened.setting
    return {"turns": shown_turns(opened), **(cbor.to_json(setting) if isinstance(setting, Setting) else {})}
