"""Attested messages between two agents that have accepted each other."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from gotp_verifier import InputError, Rejected, VerificationError
from gotp_verifier.audit.transcript import open_message
from gotp_verifier.reading.values import Reading
from gotp_verifier.support import limits
from gotp_verifier.trust.policy import refuse
from gotp_verifier.wire import cbor
from gotp_verifier.wire.attestation import MessagePlace
from gotp_verifier.wire.cbor import Record
from gotp_verifier.wire.conversation import Turn
from gotp_verifier.wire.cose import Context
from gotp_verifier.wire.exchange import Opened

from ..attest.messages import Input
from ..attest.signing import Attested
from ..engine.decoding import DEFAULT_MAX_TOKENS
from .agent import Agent


class Meeting(Record, frozen=True):
    """`packs` are those that the peer's answer was read with. Each binds its model."""

    peer: bytes
    rotations: tuple[bytes, ...]
    packs: tuple[bytes, ...]


@dataclass(frozen=True)
class Message:
    """A text for a peer, with its attestation.

    Attributes:
        text: The words.
        attachment: What travels beside them as metadata. Never show it to a model.
    """

    text: str
    attachment: bytes


@dataclass(frozen=True)
class Received:
    """A peer's message that has passed every check.

    Attributes:
        text: The words. Give your model only these.
        reading: What the probes read on them.
        replayed: Whether it was replayed. If not, the reading is only the peer's word.
        written_by_model: Whether the peer's model is proved to have written it.
    """

    text: str
    reading: Reading
    replayed: bool
    written_by_model: bool


class Session:
    """Attested messages with one peer, for 24 hours after an accepted exchange. `Party.session` gives one.

    Args:
        agent: Our side.
        exchange: The exchange's id.

    Raises:
        Rejected: There is no such exchange, or it is too old.
    """

    def __init__(self, agent: Agent, exchange: bytes) -> None:
        self._agent, self.exchange, self._clock = agent, exchange, agent.clock
        self.peer = self._meeting().peer

    def write(self, conversation: str, chat: Input, max_tokens: int = DEFAULT_MAX_TOKENS, **sampling: Any) -> Message:
        """Have the model write the next message. All of `chat` is disclosed to the peer, for it to replay.

        Args:
            conversation: A name that both sides use for this conversation.
            chat: What the model answers.
            max_tokens: The longest reply.
            sampling: `temperature`, `top_k`, `top_p` and `seed`, as for `Attester.generate`.

        Returns:
            The message to send.

        Raises:
            InputError: The chat cannot be read, or is too long for a message.
        """
        return self._send(conversation, partial(self._agent.attester.generate, chat, max_tokens, **sampling))

    def attach(self, conversation: str, text: str) -> Message:
        """Attest a message that something else wrote. The model only reads it, and the peer can tell.

        Args:
            conversation: A name that both sides use for this conversation.
            text: The words.

        Returns:
            The message to send.

        Raises:
            InputError: The text cannot be read, or is too long for a message.
        """
        return self._send(conversation, partial(self._agent.attester.attest, [Turn("assistant", text)]))

    def receive(self, conversation: str, message: Message) -> Received:
        """Check a message from the peer. Messages must arrive in order.

        Args:
            conversation: A name that both sides use for this conversation.
            message: What the peer sent.

        Returns:
            The checked message.

        Raises:
            Rejected: It is false, is not the peer's next in this conversation, or breaks the policy.
            Unchecked: It could not be replayed.
        """
        return self.admit(conversation, message)()

    def admit(self, conversation: str, message: Message) -> Callable[[], Received]:
        """Internal. The checks that need no model. What it returns does the rest."""
        agent, meeting, now = self._agent, self._meeting(), self._clock()
        keyring = agent.keyring(meeting.rotations, meeting.peer, now)
        attached = cbor.decode(message.attachment, Opened, "attachment", limits.MAX_PACKET_BYTES)
        place, parties = self._place("received", conversation), (meeting.peer, agent.key.public.id)
        disclosed = open_message(agent.replayer, keyring, attached, message.text, place, parties)

        def finish() -> Received:
            self._advance("received", place)
            if not set(disclosed.signed.payload.packs) <= set(meeting.packs):
                raise Rejected("pack-mismatch", "it was not read with the model and pack that answered the challenge")
            rules = agent.rules(disclosed.signed.identity)
            refuse(rules.on_attestation(disclosed.signed, disclosed.reading, now))
            replayed = rules.require_generated or secrets.SystemRandom().random() < rules.replay
            for result in agent.replayer.reproduce([disclosed] if replayed else []):
                if isinstance(result, VerificationError):
                    raise result
            generated = disclosed.signed.payload.reply is not None
            return Received(message.text, disclosed.reading, replayed, replayed and generated)

        return finish

    def _send(self, conversation: str, attest: Callable[..., Attested]) -> Message:
        place = self._place("sent", conversation)
        attested = attest(context=Context(self._clock(), self.peer.hex()), message=place)
        attachment = cbor.encode(Opened(attested.attestation, attested.disclosure))
        if len(attachment) > limits.MAX_PACKET_BYTES:
            raise InputError(
                f"the chat is past the limit of {limits.MAX_PACKET_BYTES:,} bytes for a message; shorten it"
            )
        self._advance("sent", place)
        return Message(attested.text, attachment)

    def _meeting(self) -> Meeting:
        if (meeting := self._agent.memory.get("meeting", self.exchange, Meeting, self._clock())) is None:
            raise Rejected("no-session", "no accepted exchange of the last 24 hours has this id; run an exchange first")
        return meeting

    def _place(self, direction: str, conversation: str) -> MessagePlace:
        position = self._agent.memory.get(direction, cbor.encode([self.exchange, ascii(conversation)]), int)
        return MessagePlace(self.exchange, conversation, position or 0)

    def _advance(self, direction: str, place: MessagePlace) -> None:
        memory, name = self._agent.memory, cbor.encode([self.exchange, ascii(place.conversation)])
        with memory.transaction():
            if self._place(direction, place.conversation) != place:
                raise Rejected("wrong-place", f"message {place.position} of this conversation was {direction} already")
            memory.put(direction, name, place.position + 1, self._clock() + limits.MAX_SESSION_SECONDS)
