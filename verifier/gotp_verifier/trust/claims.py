"""From a signed attestation to a claim that is ready to replay: steps 9 to 16 of spec/verification.md.

`Keyring.open` makes steps 1 to 8, and `replay` makes the rest. Whoever calls these finds the pack and the model.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

from ..reading.pack import Pack
from ..reading.values import Reading
from ..support.errors import Rejected, Unchecked, VerificationError
from ..wire.attestation import Attestation
from ..wire.conversation import Turn
from ..wire.disclosure import Disclosure, Receipt, Salted, decode_opening, shown_turns
from .keyring import Signed

Claim = tuple[Attestation, Disclosure]


@dataclass(frozen=True)
class Disclosed:
    """Signed and opened, but not yet replayed."""

    signed: Signed[Attestation]
    disclosure: Disclosure
    reading: Reading

    @property
    def claim(self) -> Claim:
        return self.signed.payload, self.disclosure


@dataclass(frozen=True)
class Reproduced(Disclosed):
    """An attestation whose every recomputable claim was recomputed, and agreed to the bit.

    Attributes:
        signed: The attestation as `payload`, with its `signer` and the time that it claims in `context`.
        disclosure: The conversation, as `turns` and as `tokens`.
        reading: What the probes read.
        verdict: "reproduced", where an error has "rejected" or "unchecked".
        kernels: The name of the kernels that replayed it.
    """

    kernels: str
    verdict = "reproduced"

    def __repr__(self) -> str:
        return f"<Reproduced, signed by {self.signed.signer.id.hex()[:12]}: {self.reading}>"


@dataclass(frozen=True)
class Receipted:
    """A signature, and messages that it commits to. Nothing was replayed, so the readings are the signer's word.

    Attributes:
        signed: The attestation as `payload`, with its `signer` and the time that it claims in `context`.
        opened: The receipt, or the whole disclosure.
        verdict: "signature-only".
    """

    signed: Signed[Attestation]
    opened: Disclosure | Receipt = field(repr=False)
    verdict = "signature-only"

    @property
    def turns(self) -> list[dict[str, Any]]:
        """Each message's `role` and what is opened of it. `withheld` names any half that is not."""
        return shown_turns(self.opened)


class Replayer(Protocol):
    """Whatever holds the packs and the models that a decision needs."""

    def pack(self, digest: bytes) -> Pack:
        """The pack with this digest, if it is one that is accepted."""

    def disclose(self, signed: Signed[Attestation], disclosed: bytes | None, reply: str | None = None) -> Disclosed:
        """Every step after the signature that needs no model. `reply` is the text that the last turn must have."""

    def reproduce(self, items: Iterable[Disclosed | VerificationError]) -> Iterator[Reproduced | VerificationError]:
        """Replay what has passed `disclose`. Failures keep their place."""


def open_input(attestation: Attestation, disclosed: bytes | None) -> Disclosure | Receipt:
    if disclosed is None:
        raise Unchecked("no-disclosure", "the signature is good, but with no disclosure nothing more was checked")
    opened = decode_opening(disclosed)
    if opened.version != attestation.version or opened.commitment() != attestation.input:
        raise Rejected("disclosure-mismatch", "the disclosure was edited, or belongs to another attestation")
    return opened


def check_reply(opened: Disclosure | Receipt, expected: str) -> None:
    """It may be given with or without any reasoning that the model wrote before it."""
    last, (thought, words) = opened.turns[-1], Turn("assistant", expected).split_thought()
    if last.role != "assistant":
        raise Rejected("wrong-reply", f"it attests a message from the {last.role}, and no reply")
    if isinstance(last, Turn):
        own_thought, own_words = last.split_thought()
    elif isinstance(last.text, bytes) or (thought and isinstance(last.details, bytes)):
        raise Unchecked("partly-disclosed", "the receipt does not open all of the reply, so that was not compared")
    else:
        own_thought, own_words = last.details.value.text if isinstance(last.details, Salted) else "", last.text.value
    if expected != own_thought + own_words and (thought or words != own_words):
        near = "; they differ only in white space" if words != own_words and words.split() == own_words.split() else ""
        raise Rejected("wrong-reply", f"it attests another reply than the one given{near}")


def open_disclosure(attestation: Attestation, disclosed: bytes | None, reply: str | None = None) -> Disclosure:
    """`reply` is the text that the last turn must have."""
    opened = open_input(attestation, disclosed)
    if reply is not None:
        check_reply(opened, reply)
    if isinstance(opened, Receipt):
        raise Unchecked(
            "partly-disclosed",
            "this is a true receipt, but it withholds some of the conversation, so nothing can be replayed."
            " To accept the signer's word for the readings, ask for `signature_only`",
        )
    return opened


def open_reading(attestation: Attestation, find_pack: Callable[[bytes], Pack], arithmetics: Collection[str]) -> Reading:
    """`arithmetics` are those that the verifier can run."""
    packs = [find_pack(digest) for digest in attestation.packs]
    first = packs[0].header
    for measurement, header in zip(attestation.measurements, (pack.header for pack in packs)):
        if not measurement.arithmetic == header.arithmetic == first.arithmetic:
            raise Rejected("arithmetic-mismatch", f"its pack is for the arithmetic {header.arithmetic}")
        if measurement.arithmetic not in arithmetics:
            raise Unchecked("unknown-arithmetic", f"this verifier runs only {', '.join(arithmetics)}; upgrade it")
        if not (measurement.model == header.model == first.model and attestation.model_name == first.model_name):
            raise Rejected("model-mismatch", f"it names another model than its pack's, {header.model_name}")
        if header.version > attestation.version:
            raise Rejected("pack-mismatch", "an attestation of version 1 cannot use a pack of version 2")
    return Reading.of(packs, attestation.measurements)


def disclose_in_full(replayer: Replayer, signed: Signed[Attestation], disclosed: bytes | None) -> Disclosed:
    """Where the whole conversation is owed, as in an audit or an exchange, a receipt is the signer's fault."""
    try:
        return replayer.disclose(signed, disclosed)
    except Unchecked as error:
        if error.reason != "partly-disclosed":
            raise
    raise Rejected("entry-withheld", "only a receipt was shown, where the whole disclosure is owed")
