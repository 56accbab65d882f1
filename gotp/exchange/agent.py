"""One agent's half of each step: asking, answering and judging. It sends and receives nothing."""

import logging
import secrets
from collections.abc import Callable, Iterable
from typing import NamedTuple

from gotp_verifier import InputError, Rejected, Reproduced, VerificationError
from gotp_verifier.audit import transcript
from gotp_verifier.audit.proofs import check_extends
from gotp_verifier.sources.replayer import LocalReplayer
from gotp_verifier.support import limits
from gotp_verifier.trust.keyring import Keyring, Signed
from gotp_verifier.trust.policy import Policy, Refused, Rules, refuse
from gotp_verifier.wire import cbor, cose
from gotp_verifier.wire.cbor import Record
from gotp_verifier.wire.cose import Context, P
from gotp_verifier.wire.exchange import Answer, Breach, Challenge, Opened, Verdict
from gotp_verifier.wire.statements import Summary, TreeHead

from ..attest.attester import Attester
from ..attest.generation import generate, open_reply
from ..attest.signing import sign
from ..engine.decoding import make_decoding
from ..engine.loading import library_on
from ..log.export import evidence_for_peer
from ..log.view import LogView
from ..probes.corpus_files import short_prompts
from .following import FollowedPolicy
from .memory import Memory

_NONCE_BYTES = 32


class SentChallenge(Record, frozen=True):
    """A challenge that was sent, and the peer's checkpoint as it was known then."""

    challenge: bytes
    known: TreeHead | None = None


_logger = logging.getLogger(__name__)


class Judgement(NamedTuple):
    verdict: bytes
    breaches: list[Breach]
    replies: list[Reproduced]


def check_fresh(signed: Signed[Challenge] | Signed[Answer] | Signed[Verdict], now: int) -> None:
    age = now - signed.context.time
    if not -limits.MAX_CLOCK_SKEW_SECONDS <= age <= limits.MAX_MESSAGE_AGE_SECONDS:
        when = f"{age:,} s old" if age > 0 else f"dated {-age:,} s ahead"
        raise Rejected("stale", f"the {type(signed.payload).__name__.lower()} is {when}; check both clocks")


class Agent:
    def __init__(
        self,
        attester: Attester,
        policy: Policy,
        memory: Memory,
        system: str | None,
        log: LogView | None,
        clock: Callable[[], int],
    ) -> None:
        if system is not None and not 0 < len(system) <= limits.MAX_PROMPT_CHARS:
            raise InputError(f"the shared system prompt must have 1 to {limits.MAX_PROMPT_CHARS:,} characters")
        self.attester, self.key, self.memory, self.clock = attester, attester.key, memory, clock
        self._system, self._log, self._followed = system, log, FollowedPolicy(policy, self._check_asking)
        self._replayer: tuple[list[bytes], LocalReplayer] | None = None
        self._check_asking(policy)
        try:
            open_reply(attester.reader, transcript.challenge_chat("?", system), make_decoding(1))
        except InputError as error:
            raise InputError(f"`system` cannot be used: {error}") from None
        self._check_log()

    @property
    def policy(self) -> Policy:
        return self._followed.current()

    @property
    def replayer(self) -> LocalReplayer:
        packs = [*self.attester.packs, *self.policy.packs]
        if self._replayer is None or self._replayer[0] != [pack.digest for pack in packs]:
            library = library_on(self.attester.model.kernels.name, None, (), packs)
            library.offer(self.attester.model)
            self._replayer = [pack.digest for pack in packs], LocalReplayer(library)
        return self._replayer[1]

    def rules(self, identity: bytes) -> Rules:
        if (rules := self.policy.rules.get(identity)) is None:
            raise Rejected("untrusted-key", f"the key {identity.hex()[:12]} is no longer in the policy")
        return rules

    def checks(self) -> dict[str, Callable[[], object]]:
        """All that an exchange needs on our side. Each raises if its part is out of order."""

        def model() -> None:
            with self.attester.model.files.unchanged():
                pass

        def policy() -> None:
            (keyring := self.policy.keyring).check_fresh(self.clock())
            if keyring.is_revoked(self.key.public.id):
                raise InputError("the policy's own lists revoke the key that this agent signs with")

        return {
            "key": self.key.check_current,
            "policy": policy,
            "model": model,
            "memory": self.memory.check,
            "log": self._check_log,
        }

    def _check_asking(self, policy: Policy) -> None:
        asking = policy.asking
        make_decoding(asking.max_tokens, asking.temperature)
        if asking.prompts and asking.count > len(asking.prompts):
            _logger.warning("The policy has %d prompts, so a challenge asks no more than those.", len(asking.prompts))

    def _check_log(self) -> None:
        if self._log:
            self._log.database.check_in_place()
        line = (self.key.public.id, *(cose.unseal(rotation).key_id for rotation in self.key.rotations))
        if self._log and self._log.database.value("SELECT key_id FROM state") not in line:
            raise InputError(f"{self._log.database.path} is kept under another key, so every peer would refuse it")

    def keyring(self, shown: Iterable[bytes], key_id: bytes, now: int) -> Keyring:
        """The policy's keys, and the successors of `key_id`'s line as shown now or at any earlier meeting."""

        def known(name: bytes) -> tuple[bytes, ...]:
            return self.memory.get("rotations", name, tuple[bytes, ...]) or ()

        keyring = self.policy.keyring.copy()
        keyring.check_fresh(now)
        # Filed under the newest key too, so that a peer cannot shed its past by not showing it.
        keyring.follow((rotation, False) for rotation in (*known(key_id), *shown))
        identity = keyring.identity(key_id)
        keyring.follow((rotation, False) for rotation in known(identity))
        for name in {identity, key_id}:
            if len(line := keyring.rotations_of(identity)) > len(known(name)):
                self.memory.put("rotations", name, line)
        keyring.check_current(key_id, now)
        return keyring

    def ask(self, keyring: Keyring, peer: bytes, now: int, follows: bytes | None = None) -> SentChallenge:
        asking, known = self.policy.asking, self.memory.get("checkpoint", keyring.identity(peer), TreeHead)
        prompts = asking.prompts or short_prompts()
        challenge = Challenge(
            prompts=tuple(secrets.SystemRandom().sample(prompts, min(asking.count, len(prompts)))),
            decoding=make_decoding(asking.max_tokens, asking.temperature, seed=secrets.randbits(53)),
            mutual=follows is None and not asking.one_way,
            known_size=known.size if known else 0,
            follows=follows,
        )
        return SentChallenge(
            self.key.seal(challenge, Context(now, peer.hex(), secrets.token_bytes(_NONCE_BYTES))), known
        )

    def check_challenge(self, challenge: Signed[Challenge], now: int) -> None:
        """All that can refuse a challenge before the model runs."""
        if challenge.context.audience != self.key.public.id.hex():
            raise Rejected("wrong-audience", "the challenge is meant for someone else")
        check_fresh(challenge, now)
        if self.memory.get("nonce", _nonce_name(challenge), bool):
            raise Rejected("replayed", "this challenge has been answered before")
        if challenge.payload.decoding.max_tokens > limits.MAX_CHALLENGE_TOKENS:
            raise Rejected("too-large", f"a challenge may ask for at most {limits.MAX_CHALLENGE_TOKENS} tokens a reply")

    def answer(self, challenge: Signed[Challenge], data: bytes, received: int) -> bytes:
        with self.memory.transaction():
            self.check_challenge(challenge, received)
            self.memory.sweep(received - limits.MAX_SESSION_SECONDS)
            self.memory.put(
                "nonce", _nonce_name(challenge), True, challenge.context.time + limits.MAX_MESSAGE_AGE_SECONDS
            )
        reader, asked = self.attester.reader, challenge.payload
        try:
            chats = [
                open_reply(reader, transcript.challenge_chat(prompt, self._system), asked.decoding)
                for prompt in asked.prompts
            ]
        except InputError as error:
            raise Rejected("wrong-prompt", f"a prompt of the challenge cannot be answered: {error}") from None
        written = generate(reader, chats, asked.decoding)
        context = Context(self.clock(), challenge.signer.id.hex(), challenge.context.nonce)
        signed = [sign(self.key, reader.packs, measured, reply, context) for measured, reply in written]
        log = evidence_for_peer(self._log, asked.known_size) if self._log else None
        replies = tuple(Opened(attested.attestation, attested.disclosure) for attested in signed)
        return self.key.seal(Answer(cbor.sha256(data), replies, self._system, log), context)

    def judge(self, keyring: Keyring, asked: SentChallenge, answer: Signed[Answer], data: bytes, now: int) -> Judgement:
        """An answer that is authentic always gets a signed verdict. What cannot be checked is refused."""
        challenge, rules, replies = self.own(asked.challenge, Challenge), self.rules(answer.identity), []
        try:
            signed = transcript.open_replies(keyring, challenge, answer.payload)
            refuse([*dict.fromkeys(breach for reply in signed for breach in rules.on_claims(reply, now))])
            summary = self._check_history(keyring, answer, asked.known)
            replies = transcript.replay_answer(self.replayer, challenge.payload, answer.payload, signed)
            breaches = transcript.breaches_in(rules, answer.payload, replies, summary, now)
        except Refused as refusal:
            breaches = refusal.breaches
        except VerificationError as error:
            breaches = [Breach(error.reason, str(error))]
        context = Context(self.clock(), answer.signer.id.hex(), answer.context.nonce)
        return Judgement(self.key.seal(Verdict(cbor.sha256(data), tuple(breaches)), context), breaches, replies)

    def own(self, data: bytes, kind: type[P]) -> Signed[P]:
        return Keyring([self.key.public]).open(data, kind)

    def _check_history(self, keyring: Keyring, answer: Signed[Answer], known: TreeHead | None) -> Summary | None:
        log = answer.payload.log
        head, summary = transcript.open_log(keyring, log, answer.identity) if log else (None, None)
        if known:
            if not (log and head):
                raise Rejected("history-rewritten", f"it showed the log {known.origin} before, and shows none now")
            check_extends(known, head, log.consistency)
        with self.memory.transaction():
            if self.memory.get("checkpoint", answer.identity, TreeHead) not in (known, head):
                raise Rejected("stale", "it showed another checkpoint while this exchange was open; meet again")
            if head and head.size:
                self.memory.put("checkpoint", answer.identity, head)
        return summary


def _nonce_name(challenge: Signed[Challenge]) -> bytes:
    return challenge.identity + (challenge.context.nonce or b"")
