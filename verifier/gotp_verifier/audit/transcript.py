"""The checks that bind an exchange together. Both parties run them, and so can a third, offline."""

from typing import NamedTuple

from msgspec.structs import replace

from ..support.errors import Rejected, VerificationError
from ..trust.claims import Disclosed, Replayer, Reproduced, disclose_in_full
from ..trust.keyring import Keyring, Signed
from ..trust.policy import Policy, Rules, refuse
from ..wire import cbor, cose
from ..wire.attestation import Attestation, MessagePlace
from ..wire.conversation import Conversation, Turn
from ..wire.cose import P
from ..wire.exchange import Answer, Breach, Challenge, LogEvidence, Opened, Transcript, Verdict
from ..wire.note import read_note
from ..wire.statements import Summary, TreeHead
from .ledger import latest_summary_place
from .proofs import check_included, entry_of

MAGIC = b"GOTPTRAN"


def challenge_chat(prompt: str, system: str | None) -> Conversation:
    """All that the model is shown: no reading, verdict or policy is ever part of it."""
    return Conversation((Turn("user", prompt),) if system is None else (Turn("system", system), Turn("user", prompt)))


def open_challenge(keyring: Keyring, data: bytes) -> Signed[Challenge]:
    challenge = keyring.open(data, Challenge)
    if challenge.context.nonce is None or challenge.context.audience in (None, challenge.signer.id.hex()):
        raise Rejected("wrong-audience", "a challenge needs a nonce, and an audience other than its signer")
    return challenge


def open_reply_to(keyring: Keyring, data: bytes, kind: type[P], to: Signed[Challenge] | Signed[Answer]) -> Signed[P]:
    """Something that the audience of `to` signed for the signer of `to`, under the same nonce."""
    signed = keyring.open(data, kind)
    if (signed.signer.id.hex(), signed.context.audience) != (to.context.audience, to.signer.id.hex()):
        raise Rejected("wrong-audience", "it is from, or meant for, someone else")
    if signed.context.nonce != to.context.nonce:
        raise Rejected("wrong-nonce", "it answers another challenge")
    return signed


def open_answer(keyring: Keyring, data: bytes, challenge: Signed[Challenge], challenge_data: bytes) -> Signed[Answer]:
    answer = open_reply_to(keyring, data, Answer, challenge)
    if answer.payload.challenge != cbor.sha256(challenge_data):
        raise Rejected("wrong-nonce", "it answers another challenge")
    return answer


def open_verdict(keyring: Keyring, data: bytes, answer: Signed[Answer], answer_data: bytes) -> Signed[Verdict]:
    verdict = open_reply_to(keyring, data, Verdict, answer)
    if verdict.payload.answer != cbor.sha256(answer_data):
        raise Rejected("wrong-nonce", "the verdict is on another answer")
    return verdict


def check_follows(counter: Signed[Challenge], answer: Signed[Answer], answer_data: bytes) -> None:
    if (counter.signer, counter.context.audience) != (answer.signer, answer.context.audience):
        raise Rejected("wrong-audience", "the counter-challenge is from, or meant for, someone else")
    if counter.payload.follows != cbor.sha256(answer_data):
        raise Rejected("wrong-nonce", "the counter-challenge belongs to another exchange")


def open_replies(keyring: Keyring, challenge: Signed[Challenge], answer: Answer) -> list[Signed[Attestation]]:
    if len(answer.replies) != len(challenge.payload.prompts):
        raise Rejected("wrong-prompt", f"{len(challenge.payload.prompts)} prompts got {len(answer.replies)} replies")
    return [open_reply_to(keyring, reply.attestation, Attestation, challenge) for reply in answer.replies]


def replay_answer(
    replayer: Replayer, challenge: Challenge, answer: Answer, replies: list[Signed[Attestation]]
) -> list[Reproduced]:
    disclosed: list[Disclosed] = []
    for prompt, signed, opened in zip(challenge.prompts, replies, answer.replies):
        if signed.payload.reply is None or signed.payload.reply.decoding != challenge.decoding:
            raise Rejected("wrong-decoding", "a reply was not generated with the challenge's settings, limit and seed")
        disclosed.append(disclose_in_full(replayer, signed, opened.disclosure))
        shown = disclosed[-1].disclosure
        if Conversation(shown.turns[:-1], replace(shown.setting, date="")) != challenge_chat(prompt, answer.system):
            raise Rejected("wrong-prompt", "a reply answers something other than the challenge's prompt")
    results = []
    for result in replayer.reproduce(disclosed):
        if isinstance(result, VerificationError):
            raise result
        results.append(result)
    return results


def open_log(keyring: Keyring, log: LogEvidence, identity: bytes) -> tuple[TreeHead, Summary | None]:
    """A peer's checkpoint and latest summary. The summary is its word until an audit recomputes it."""
    note = read_note(log.checkpoint.encode())
    if keyring.open_note(note) != identity:
        raise Rejected("bad-checkpoint", "the checkpoint is not the peer's own")
    latest = latest_summary_place(note.head.size)
    if (log.summary.index if log.summary else 0) != latest:
        raise Rejected("wrong-place", f"the log's latest summary is at {latest}, but another or none was shown")
    if log.summary is None:
        return note.head, None
    check_included(note.head, log.summary)
    # Its place under the peer's own checkpoint vouches for it, whichever of the peer's keys signed it.
    return note.head, cose.claimed_payload(cose.unseal(entry_of(log.summary)), Summary)


def breaches_in(
    rules: Rules, answer: Answer, replies: list[Reproduced], summary: Summary | None, now: int
) -> list[Breach]:
    found = [breach for reply in replies for breach in rules.on_attestation(reply.signed, reply.reading, now)]
    return list(dict.fromkeys([*found, *rules.on_log(bool(answer.log), summary, replies[0].reading.packs)]))


def open_message(
    replayer: Replayer, keyring: Keyring, attached: Opened, text: str, place: MessagePlace, parties: tuple[bytes, bytes]
) -> Disclosed:
    """`parties` are the key ids of the sender and the receiver. Nothing is replayed yet."""
    signed = keyring.open(attached.attestation, Attestation)
    if (signed.signer.id, signed.context.audience) != (parties[0], parties[1].hex()):
        raise Rejected("wrong-audience", "the message is from, or meant for, someone else")
    if signed.payload.message != place:
        raise Rejected("wrong-place", f"it is not message {place.position} of this conversation and exchange")
    disclosed = disclose_in_full(replayer, signed, attached.disclosure)
    if replace(disclosed.disclosure.turns[-1], in_thought=False) != Turn("assistant", text):
        raise Rejected("wrong-message", "the attestation is of another text than the message")
    return disclosed


class Judged(NamedTuple):
    """One round of a transcript: the replies, all reproduced, and the verdict that was signed on them."""

    replies: list[Reproduced]
    verdict: Signed[Verdict]


def verify_transcript(trusted: Keyring, replayer: Replayer, data: bytes, policy: Policy | None = None) -> list[Judged]:
    """Every signature and binding, and a full replay. A policy is applied as of each answer's time."""
    if not data.startswith(MAGIC):
        raise Rejected("malformed", "this is not a GoTP transcript")
    transcript = cbor.decode(data[len(MAGIC) :], Transcript, "transcript")
    keyring, judged = trusted.copy(), list[Judged]()
    keyring.follow((rotation, False) for rotation in transcript.rotations)
    previous, mutual = None, False
    for step in transcript.rounds:
        challenge = open_challenge(keyring, step.challenge)
        if previous:
            check_follows(challenge, *previous)
        answer = open_answer(keyring, step.answer, challenge, step.challenge)
        verdict = open_verdict(keyring, step.verdict, answer, step.answer)
        summary = open_log(keyring, answer.payload.log, answer.identity)[1] if answer.payload.log else None
        replies = open_replies(keyring, challenge, answer.payload)
        judged.append(Judged(replay_answer(replayer, challenge.payload, answer.payload, replies), verdict))
        if policy:
            refuse(
                breaches_in(
                    policy.rules[answer.identity], answer.payload, judged[-1].replies, summary, answer.context.time
                )
            )
        if previous is None:
            mutual = challenge.payload.mutual and not verdict.payload.breaches
            if challenge.payload.follows or len(transcript.rounds) != 1 + mutual:
                raise Rejected("incomplete-transcript", "a round of the exchange is missing, or does not belong")
        previous = answer, step.answer
    return judged
