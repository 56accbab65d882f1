"""The order of an exchange (spec/exchange.md), as bytes in and bytes out, for any transport to carry."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from gotp_verifier import Rejected, Reproduced, limits
from gotp_verifier.audit import transcript
from gotp_verifier.trust.keyring import Keyring, Signed
from gotp_verifier.trust.policy import Policy
from gotp_verifier.wire import cbor, cose
from gotp_verifier.wire.cbor import Record
from gotp_verifier.wire.exchange import Answer, Breach, Challenge, Hello, Packet, Round, Transcript, Verdict

from ..attest.attester import Attester
from ..attest.keys import now as system_time
from ..files import write_new
from ..log.view import LogView
from .agent import Agent, Asked, Judgement, check_fresh
from .memory import Memory, default_path
from .session import Meeting, Session

# How long a responder waits for the third packet.
_OPEN_SECONDS = 900


@dataclass(frozen=True)
class Outcome:
    """`ours` is our verdict on the peer and `theirs` the peer's on us: its breaches, or None if none was given."""

    id: bytes
    peer: bytes
    ours: list[Breach] | None
    theirs: list[Breach] | None
    replies: list[Reproduced]
    transcript: bytes

    @property
    def accepted(self) -> bool:
        return not (self.ours or self.theirs)

    def save(self, folder: Path) -> Path:
        # Named after its content, so two agents that share a folder write the same file.
        path = folder / f"{cbor.sha256(self.transcript).hex()[:32]}.transcript"
        write_new(path, self.transcript, replace=True)
        return path

    def to_json(self) -> dict[str, Any]:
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
    counter: Asked | None = None


def _packet(data: bytes) -> Packet:
    return cbor.decode(data, Packet, "packet", limits.MAX_PACKET_BYTES)


def _present(part: bytes | None, name: str) -> bytes:
    if not part:
        raise Rejected("incomplete-transcript", f"the peer sent no {name}")
    return part


class Party:
    """An agent with its policy. `system` is shown to every trusted peer; `log` adds its checkpoint and summary."""

    def __init__(
        self,
        attester: Attester,
        policy: Policy,
        *,
        system: str | None = None,
        log: LogView | None = None,
        memory: Memory | None = None,
        clock: Callable[[], int] = system_time,
    ) -> None:
        self.key, self.memory, self._clock = attester.key, memory or Memory(default_path(attester.key)), clock
        self.agent = Agent(attester, policy, self.memory, system, log, clock)

    def hello(self) -> bytes:
        return cbor.encode(Hello(self.key.public.id, self.key.rotations))

    def initiate(self, hello: bytes) -> Generator[bytes, bytes, Outcome]:
        """Yields each packet to send, and is sent the peer's packet in return."""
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
        """Every check that needs no model. It raises for anything but a fresh packet from a trusted peer."""
        packet, now = _packet(data), self._clock()
        first = _present(packet.verdict or packet.challenge, "challenge")
        keyring = self.agent.keyring(packet.rotations, cose.unseal(first).key_id, now)
        return (
            self._admit_verdict(keyring, packet, first, now)
            if packet.verdict
            else self._admit_challenge(keyring, first, now)
        )

    def respond(self, data: bytes) -> tuple[bytes, Outcome | None]:
        return self.admit(data).work()

    def session(self, exchange: bytes) -> Session:
        """For messages after an exchange that both sides accepted. `exchange` is its outcome's id."""
        return Session(self.agent, exchange)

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
        if outcome.accepted:
            packs = tuple({reply.reading.pack.digest for reply in outcome.replies})
            self.memory.put(
                "meeting", outcome.id, Meeting(peer, line, packs), self._clock() + limits.MAX_SESSION_SECONDS
            )
        return outcome
