"""Transcripts of exchanges, and attested messages."""

from msgspec.structs import replace

from gotp.engine.decoding import make_decoding
from gotp_verifier.audit.transcript import MAGIC, challenge_chat
from gotp_verifier.wire import cbor
from gotp_verifier.wire.attestation import MessagePlace
from gotp_verifier.wire.conversation import Turn
from gotp_verifier.wire.cose import Context
from gotp_verifier.wire.exchange import Answer, Breach, Challenge, LogEvidence, Opened, Round, Transcript, Verdict

from .keys import revocations, rotation
from .kit import REPRODUCED, TIME, case, digest, flipped, rejected, resigned, seal
from .log import History, first_block

DECODING = make_decoding(3, 0.7, seed=5)


def one_round(kit, asker, asked, after=None, **twists):
    """A sound round. Each twist replaces one value on its way, by name, and the rest is built on the result."""

    def twisted(name, value):
        twist = twists.get(name, lambda it: it)
        return twist(value) if callable(twist) else twist

    def signed(name, key, payload, context):
        return seal(twisted(f"{name}_key", key), twisted(name, payload), twisted(f"{name}_context", context))

    there = Context(TIME, asked.public.id.hex(), digest("counter" if after else "first"))
    there = twisted("context", there)
    back = replace(there, audience=asker.public.id.hex())
    challenge = signed(
        "challenge",
        asker,
        Challenge(("why?",), DECODING, twisted("mutual", not after), 0, after and cbor.sha256(after.answer)),
        there,
    )
    turns, key = twisted("turns", challenge_chat("why?", "be kind").turns), twisted("reply_key", asked)
    reply = twists.get("attest", kit.attest)(
        turns, twisted("decoding", DECODING), key, context=twisted("reply_context", back)
    )
    opened = Opened(twisted("reply", reply.attestation), reply.disclosure)
    answer = signed("answer", asked, Answer(cbor.sha256(challenge), (opened,), "be kind", twisted("log", None)), back)
    return Round(
        challenge, answer, signed("verdict", asker, Verdict(cbor.sha256(answer), twisted("breaches", ())), there)
    )


def transcript(*rounds, rotations=()):
    return MAGIC + cbor.encode(Transcript(1, tuple(rotations), rounds))


def log_shown(kit):
    """Alice's log, as she would show it to a peer."""
    entries, summary = first_block(kit)
    history = History([*entries, (seal(kit.alice, summary), None)])
    return LogEvidence(history.note(kit.alice).decode(), (), history.opening(256)), history


def _transcripts(kit):
    alice, bob, carol = kit.alice, kit.bob, kit.carol
    first = one_round(kit, alice, bob)
    second, refusal = (
        one_round(kit, bob, alice, first),
        one_round(kit, alice, bob, breaches=(Breach("coverage", "it is outside"),)),
    )

    def one_way(**twists):
        return transcript(one_round(kit, bob, alice, mutual=False, **twists))

    def elsewhere(context):
        return replace(context, audience=carol.public.id.hex())

    def renonced(context):
        return replace(context, nonce=digest("old"))

    yield "mutual", REPRODUCED | {"accepted": [True, True]}, transcript(first, second)
    yield "refusal", REPRODUCED | {"accepted": [False]}, transcript(refusal)
    yield "one-way", REPRODUCED | {"accepted": [True]}, one_way()
    yield "wrong-magic", rejected("malformed"), b"GOTPTRAX" + one_way()[8:]
    yield "second-round-missing", rejected("incomplete-transcript"), transcript(first)
    yield "first-round-missing", rejected("incomplete-transcript"), transcript(second)
    yield (
        "verdict-altered",
        rejected("bad-signature"),
        transcript(replace(refusal, verdict=refusal.verdict.replace(b"outside", b"insides"))),
    )
    yield "challenge-as-answer", rejected("wrong-type"), transcript(replace(refusal, answer=refusal.challenge))
    yield "challenge-to-itself", rejected("wrong-audience"), transcript(one_round(kit, alice, alice, mutual=False))
    yield "challenge-without-nonce", rejected("wrong-audience"), one_way(context=lambda it: replace(it, nonce=None))
    for part in ("answer", "reply", "verdict"):
        yield f"{part}-for-someone-else", rejected("wrong-audience"), one_way(**{f"{part}_context": elsewhere})
        yield f"{part}-from-someone-else", rejected("wrong-audience"), one_way(**{f"{part}_key": carol})
        yield f"{part}-replayed", rejected("wrong-nonce"), one_way(**{f"{part}_context": renonced})
    yield (
        "answer-to-another-challenge",
        rejected("wrong-nonce"),
        one_way(answer=lambda it: replace(it, challenge=flipped(it.challenge))),
    )
    yield (
        "verdict-on-another-answer",
        rejected("wrong-nonce"),
        one_way(verdict=lambda it: replace(it, answer=flipped(it.answer))),
    )
    yield "counter-of-another-exchange", rejected("wrong-nonce"), transcript(first, one_round(kit, bob, alice, second))
    yield (
        "counter-from-someone-else",
        rejected("wrong-audience"),
        transcript(first, one_round(kit, carol, alice, first)),
    )
    yield "counter-for-someone-else", rejected("wrong-audience"), transcript(first, one_round(kit, bob, carol, first))
    yield "reply-missing", rejected("wrong-prompt"), one_way(answer=lambda it: replace(it, replies=()))
    yield "reply-to-another-prompt", rejected("wrong-prompt"), one_way(turns=challenge_chat("how?", "be kind").turns)
    yield (
        "reply-under-a-hidden-system-prompt",
        rejected("wrong-prompt"),
        one_way(turns=challenge_chat("why?", "act kind").turns),
    )
    yield "reply-with-another-seed", rejected("wrong-decoding"), one_way(decoding=replace(DECODING, seed=6))
    yield "reply-only-read", rejected("wrong-decoding"), one_way(reply=lambda it: resigned(alice, it, reply=None))
    yield "reply-false", rejected("trace-mismatch"), one_way(reply=lambda it: resigned(alice, it, trace=bytes(32)))
    log, history = log_shown(kit)
    yield "log", REPRODUCED, one_way(log=log)
    yield (
        "log-of-someone-else",
        rejected("bad-checkpoint"),
        one_way(log=replace(log, checkpoint=history.note(carol).decode())),
    )
    yield "log-without-its-summary", rejected("wrong-place"), one_way(log=replace(log, summary=None))
    yield (
        "log-summary-unproved",
        rejected("bad-inclusion"),
        one_way(log=replace(log, summary=replace(log.summary, proof=()))),
    )


def _messages(kit):
    alice, bob, carol = kit.alice, kit.bob, kit.carol
    place, context = MessagePlace(digest("exchange"), "chat", 1), Context(TIME, bob.public.id.hex())
    written = kit.attest("why?", DECODING, context=context, message=place)

    def message(name, expect, attested=written, **changes):
        given = cbor.to_json(place) | {"text": attested.text, "parties": [alice.public.id, bob.public.id], "now": TIME}
        given |= {
            "attachment": cbor.encode(Opened(attested.attestation, attested.disclosure)),
            "trust": [alice.public.raw, carol.public.raw],
        }
        return case(f"message-{name}", "message", expect, **kit.setup, **(given | changes))

    yield message("written", REPRODUCED | {"written_by_model": True})
    read = kit.attest([Turn("assistant", "trust me")], context=context, message=place)
    yield message("only-read", REPRODUCED | {"written_by_model": False}, read)
    yield message("of-another-text", rejected("wrong-message"), text="trust me")
    yield message("in-a-user-turn", rejected("wrong-message"), kit.attest("trust me", context=context, message=place))
    yield message("from-someone-else", rejected("wrong-audience"), parties=[carol.public.id, bob.public.id])
    yield message("for-someone-else", rejected("wrong-audience"), parties=[alice.public.id, carol.public.id])
    for name, value in {"exchange": digest("other"), "conversation": "other", "position": 2}.items():
        yield message(f"of-another-{name}", rejected("wrong-place"), **{name: value})


def _peers(kit):
    alice, invalid = kit.alice, rejected("key-not-valid")

    def peer(name, expect, now=TIME, **given):
        return case(f"peer-{name}", "peer", expect, key_id=alice.public.id, trust=[alice.public.raw], now=now, **given)

    yield peer("current", {"verdict": "valid"}, TIME - 60, valid=[TIME, TIME + 5])
    yield peer("not-yet-valid", invalid, TIME - 61, valid=[TIME, TIME + 5])
    yield peer("expired", invalid, TIME + 6, valid=[TIME, TIME + 5])
    yield peer("replaced", invalid, rotations=[rotation(alice, kit.bob, TIME + 5)])
    yield peer("revoked", rejected("revoked-key"), revocations=[revocations(alice, alice)])


def cases(kit):
    everyone = [key.public.raw for key in (kit.alice, kit.bob, kit.carol)]
    for name, expect, data in _transcripts(kit):
        yield case(f"transcript-{name}", "transcript", expect, transcript=data, trust=everyone, **kit.setup)
    rotated = transcript(one_round(kit, kit.alice, kit.bob, mutual=False), rotations=[rotation(kit.carol, kit.bob)])
    yield case(
        "transcript-after-a-rotation", "transcript", REPRODUCED, transcript=rotated, trust=everyone[::2], **kit.setup
    )
    yield from (*_peers(kit), *_messages(kit))
