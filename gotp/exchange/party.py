"""The order of an exchange (spec/exchange.md), as bytes in and bytes out, for any transport to carry."""

import logging
import re
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

from gotp_verifier import PublicKey, Rejected, Reproduced
from gotp_verifier.audit import transcript
from gotp_verifier.sources.given import as_policy
from gotp_verifier.support import limits
from gotp_verifier.support.arguments import expect
from gotp_verifier.support.files import StrPath, as_path
from gotp_verifier.trust.keyring import Keyring, Signed
from gotp_verifier.trust.policy import Policy
from gotp_verifier.wire import cbor, cose
from gotp_verifier.wire.cbor import Record
from gotp_verifier.wire.exchange import Answer, Breach, Challenge, Hello, Packet, Round, Transcript, Verdict

from ..attest.attester import Attester
from ..attest.keys import now as system_time
from ..log.store import Log
from ..log.view import LogView
from ..support.files import write_new
from .agent import Agent, Judgement, SentChallenge, check_fresh
from .memory import Memory, default_path
from .session import Meeting, Session

# How long a responder waits for the third packet.
_OPEN_SECONDS = 900

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    """How an exchange ended. It is true only if it was accepted.

    Attributes:
        id: The exchange's id, for `Party.session`.
        peer: The id of the peer's key.
        ours: The rules that the peer broke, or None if we gave no verdict.
        theirs: The rules that we broke, or None if the peer gave no verdict.
        replies: The peer's replies that we reproduced.
        transcript: The whole exchange, for a third party to verify.
    """

    id: bytes
    peer: bytes
    ours: list[Breach] | None
    theirs: list[Breach] | None
    replies: list[Reproduced] = field(repr=False)
    transcript: bytes = field(repr=False)

    def __bool__(self) -> bool:
        return self.accepted

    @property
    def accepted(self) -> bool:
        """Whether neither side refused the other."""
        return not (self.ours or self.theirs)

    def save(self, folder: StrPath) -> Path:
        """Write the transcript.

        Args:
            folder: Where to put it; or a file whose name ends in .transcript.

        Returns:
            Its file.

        Raises:
            InputError: It cannot be written.
        """
        path = as_path(folder, "a folder")
        path = path if path.suffix == ".transcript" else self.path_in(path)
        write_new(path, self.transcript, replace=path == self.path_in(path.parent))
        return path

    def path_in(self, folder: Path) -> Path:
        """Internal. Named after its content, so two agents that share a folder write the same file."""
        return folder / f"{cbor.sha256(self.transcript).hex()[:32]}.transcript"

    def to_json(self) -> dict[str, Any]:
        """Give the outcome as plain values.

        Returns:
            An object that fits spec/schemas/exchange.schema.json.
        """
        verdicts = {"our_breaches": cbor.to_json(self.ours), "their_breaches": cbor.to_json(self.theirs)}
        readings = [reply.reading.to_json() for reply in self.replies]
        return {
            "accepted": self.accepted,
            "exchange": self.id.hex(),
            "peer": self.peer.hex(),
            **verdicts,
            "readings": readings,
        }


class Admitted(NamedTuple):
    """A packet from a trusted peer. `work` runs the model and gives the packet to send back."""

    identity: bytes
    opens: bool
    work: Callable[[], tuple[bytes, Outcome | None]]


class _Open(Record, frozen=True):
    challenge: bytes
    answer: bytes
    counter: SentChallenge | None = None


def _packet(data: bytes) -> Packet:
    return cbor.decode(data, Packet, "packet", limits.MAX_PACKET_BYTES)


def _present(part: bytes | None, name: str) -> bytes:
    if not part:
        raise Rejected("incomplete-transcript", f"the peer sent no {name}")
    return part


class Party:
    """An agent that challenges its peers and answers their challenges.

    Args:
        attester: Its model, pack and key.
        policy: Whom it trusts and what it requires, or the TOML file of that. Changes to its files are followed.
        system: The system prompt under which it answers. Every trusted peer sees it.
        log: Its log or that one's file. Peers are shown the checkpoint and the latest summary.
        memory: Where it remembers nonces and its peers' histories. By default, a file in the user's state folder.
        clock: Gives the time, in seconds since 1970.

    Raises:
        InputError: The policy, the log or the memory cannot be read.
    """

    def __init__(
        self,
        attester: Attester,
        policy: Policy | PublicKey | StrPath,
        *,
        system: str | None = None,
        log: Log | StrPath | None = None,
        memory: Memory | StrPath | None = None,
        clock: Callable[[], float] = system_time,
    ) -> None:
        self.key = expect(attester, Attester, "attester").key
        self._clock: Callable[[], int] = lambda: int(clock())
        self.memory = memory if isinstance(memory, Memory) else Memory(memory or default_path(self.key))
        rules = Policy.trusting(policy) if isinstance(policy, PublicKey) else as_policy(policy)
        shown = log.view if isinstance(log, Log) else None if log is None else LogView(log)
        self.agent = Agent(attester, rules, self.memory, system, shown, self._clock)

    def hello(self) -> bytes:
        """Say which key to address.

        Returns:
            The bytes for a peer's `initiate`.
        """
        return cbor.encode(Hello(self.key.public.id, self.key.rotations))

    def initiate(self, hello: bytes) -> Generator[bytes, bytes, Outcome]:
        """Open an exchange, over any transport.

        Args:
            hello: The peer's hello.

        Returns:
            A generator that yields each packet to send, is sent the peer's packet in return, and returns the outcome.

        Raises:
            Rejected: The peer is not trusted, or sent something false.
        """
        agent, peer = self.agent, cbor.decode(hello, Hello, "hello", limits.MAX_PACKET_BYTES)
        keyring = agent.keyring(peer.rotations, peer.key_id, now := self._clock())
        asked = agent.ask(keyring, peer.key_id, now)
        # Opened as a peer would open it, so that a challenge to ourselves is refused before it is sent.
        challenge = transcript.open_challenge(Keyring([self.key.public]), asked.challenge)

        second = _packet((yield self._send(challenge=asked.challenge)))
        answered, now = _present(second.answer, "answer"), self._clock()
        check_fresh(answer := transcript.open_answer(keyring, answered, challenge, asked.challenge), now)
        countered = _present(second.challenge, "challenge") if challenge.payload.mutual else None
        if countered:
            transcript.check_follows(counter := transcript.open_challenge(keyring, countered), answer, answered)
            agent.check_challenge(counter, now)
        judged = agent.judge(keyring, asked, answer, answered, now)
        rounds = [Round(asked.challenge, answered, judged.verdict)]
        if not countered or judged.breaches:
            yield self._send(verdict=judged.verdict)
            return self._conclude(keyring, peer.key_id, rounds, judged, None)

        ours = agent.answer(counter, countered, now)
        told = _present(_packet((yield self._send(verdict=judged.verdict, answer=ours))).verdict, "verdict")
        check_fresh(verdict := transcript.open_verdict(keyring, told, agent.own(ours, Answer), ours), self._clock())
        return self._conclude(keyring, peer.key_id, [*rounds, Round(countered, ours, told)], judged, verdict)

    def admit(self, data: bytes) -> Admitted:
        """Internal. Every check that needs no model. It raises for anything but a fresh packet from a trusted peer."""
        packet, now = _packet(data), self._clock()
        first = _present(packet.verdict or packet.challenge, "challenge")
        keyring = self.agent.keyring(packet.rotations, cose.unseal(first).key_id, now)
        return (
            self._admit_verdict(keyring, packet, first, now)
            if packet.verdict
            else self._admit_challenge(keyring, first, now)
        )

    def respond(self, data: bytes) -> tuple[bytes, Outcome | None]:
        """Take a peer's packet, over any transport.

        Args:
            data: The packet.

        Returns:
            The packet to send back, and the outcome if the exchange is over.

        Raises:
            Rejected: It is not a fresh packet from a trusted peer.
        """
        return self.admit(data).work()

    def session(self, exchange: Outcome | bytes | str) -> Session:
        """Go on to attested messages, after an exchange that both sides accepted.

        Args:
            exchange: Its outcome, or that one's `id`.

        Returns:
            The session.

        Raises:
            Rejected: No accepted exchange of the last 24 hours has this id.
        """
        if isinstance(exchange, str) and re.fullmatch("[0-9a-f]{64}", exchange):
            exchange = bytes.fromhex(exchange)
        return Session(
            self.agent,
            exchange.id if isinstance(exchange, Outcome) else cast(bytes, expect(exchange, bytes, "exchange")),
        )

    def _admit_challenge(self, keyring: Keyring, data: bytes, now: int) -> Admitted:
        challenge = transcript.open_challenge(keyring, data)
        self.agent.check_challenge(challenge, now)
        if challenge.payload.follows:
            raise Rejected("wrong-nonce", "a counter-challenge cannot open an exchange")
        if not challenge.payload.mutual and challenge.identity not in self.agent.policy.supervisors:
            raise Rejected("policy", "only a supervisor may challenge without being challenged")
        return Admitted(challenge.identity, True, partial(self._answer, keyring, challenge, data, now))

    def _answer(self, keyring: Keyring, challenge: Signed[Challenge], data: bytes, received: int) -> tuple[bytes, None]:
        answer, now = self.agent.answer(challenge, data, received), self._clock()
        counter = (
            self.agent.ask(keyring, challenge.signer.id, now, cbor.sha256(answer)) if challenge.payload.mutual else None
        )
        self.memory.put("open", cbor.sha256(answer), _Open(data, answer, counter), now + _OPEN_SECONDS)
        return self._send(answer=answer, challenge=counter.challenge if counter else None), None

    def _admit_verdict(self, keyring: Keyring, packet: Packet, told: bytes, now: int) -> Admitted:
        agent, name = self.agent, keyring.open(told, Verdict).payload.answer
        closed = Rejected("replayed", "this verdict belongs to no exchange that is still open")
        if (state := self.memory.get("open", name, _Open, now)) is None:
            raise closed
        check_fresh(
            verdict := transcript.open_verdict(keyring, told, agent.own(state.answer, Answer), state.answer), now
        )
        counter, rounds = (
            None if verdict.payload.breaches else state.counter,
            [Round(state.challenge, state.answer, told)],
        )
        if counter:
            answered, challenge = _present(packet.answer, "answer"), agent.own(counter.challenge, Challenge)
            check_fresh(answer := transcript.open_answer(keyring, answered, challenge, counter.challenge), now)
        if not self.memory.drop("open", name):
            raise closed

        def work() -> tuple[bytes, Outcome]:
            if not counter:
                return self._send(), self._conclude(keyring, verdict.signer.id, rounds, None, verdict)
            judged = agent.judge(keyring, counter, answer, answered, now)
            both = [*rounds, Round(counter.challenge, answered, judged.verdict)]
            return self._send(verdict=judged.verdict), self._conclude(keyring, verdict.signer.id, both, judged, verdict)

        return Admitted(verdict.identity, False, work)

    def _send(self, **parts: bytes | None) -> bytes:
        return cbor.encode(Packet(self.key.rotations, **parts))

    def _conclude(
        self, keyring: Keyring, peer: bytes, rounds: list[Round], ours: Judgement | None, theirs: Signed[Verdict] | None
    ) -> Outcome:
        line = keyring.rotations_of(keyring.identity(peer))
        record = Transcript(1, (*self.key.rotations, *line), tuple(rounds))
        outcome = Outcome(
            id=cbor.sha256(rounds[0].challenge),
            peer=peer,
            ours=ours.breaches if ours else None,
            theirs=list(theirs.payload.breaches) if theirs else None,
            replies=ours.replies if ours else [],
            transcript=transcript.MAGIC + cbor.encode(record),
        )
        _logger.debug("exchange with %s: %s", peer.hex()[:12], "accepted" if outcome.accepted else "refused")
        if outcome.accepted:
            packs = tuple({pack for reply in outcome.replies for pack in reply.signed.payload.packs})
            self.memory.put(
                "meeting", outcome.id, Meeting(peer, line, packs), self._clock() + limits.MAX_SESSION_SECONDS
            )
        return outcome
