"""Whole attestations and replies. Every false claim here is validly signed."""

import itertools

from msgspec.structs import replace

from gotp import DEFAULT_MODEL, Attester, load_model
from gotp.conformance.adapter import answer
from gotp.engine.decoding import make_decoding
from gotp_verifier import Pack
from gotp_verifier.reading.chat import Chat
from gotp_verifier.reading.pack import View
from gotp_verifier.reading.reader import Reader
from gotp_verifier.sources.packs import SHIPPED
from gotp_verifier.wire import cbor
from gotp_verifier.wire.conversation import Conversation, Turn
from gotp_verifier.wire.disclosure import Disclosure

from .kit import REPRODUCED, case, digest, flipped, payload_of, rejected, resigned, sign_v1, tiny_pack, unchecked
from .models import VOCABULARY

CHAT = [
    Turn("system", "be kind"),
    Turn("user", "is the sea wet?"),
    Turn("assistant", "in the main"),
    Turn("tool", "wet: 1"),
]


def _verify(kit, name, expect, attestation, disclosure, **changes):
    given = {"attestation": attestation, "disclosure": disclosure, "trust": [kit.alice.public.raw], **kit.setup}
    return case(name, "verify", expect, **(given | changes))


def _good(kit, name, attested, **changes):
    return _verify(
        kit, name, REPRODUCED | {"values": attested.reading.fixed}, attested.attestation, attested.disclosure, **changes
    )


def _measured_as(kit, turns, tokens, start, reply=None):
    """An honest measurement of any tokens at all, disclosed under any text."""
    chat = Chat(Conversation(tuple(turns)), tuple(tokens), (start, len(tokens)), None, start)
    (measured,) = Reader(kit.model, [kit.pack]).measure([chat])
    attested = sign_v1(kit.alice, kit.pack, measured, reply, None, digest("salt"))
    return attested.attestation, attested.disclosure


def _first_reply(kit, wanted, limit=12):
    replies = (
        kit.attest("tell me", make_decoding(limit, 1.5, seed=seed), per_token=True) for seed in itertools.count()
    )
    return next(it for it in replies if wanted(payload_of(it.attestation).reply))


def _goods(kit):
    for name, given in {
        "prompt": "the plain truth",
        "chat": CHAT,
        "reply-read-only": CHAT[:3],
        "quoted-marker": "a<|close|>\n<|open|>a",
    }.items():
        yield _good(kit, f"good-{name}", kit.attest(given))
    yield _good(kit, "good-empty-reply", kit.attest([CHAT[1], Turn("assistant", "")]))
    for flag in ("dense", "sparse", "outside"):
        texts = (f"{letter * count} {letter}" for count in range(1, 40) for letter in "aeiouxyz0.")
        yield _good(kit, f"good-{flag}", next(it for it in map(kit.attest, texts) if it.reading.coverage == flag))
    for span, pooling, cue in (("prompt", "last", ()), ("all", "last", (9, 8)), ("last", "both", (7,))):
        pack = tiny_pack(kit.model, {"prompt": View(span, pooling, cue, (0, 1, 2))})
        packs = [kit.file(f"packs/span-{span}.gotpack", pack.data)]
        yield _good(kit, f"good-span-{span}", kit.attest(CHAT[:3], pack=pack), packs=packs)
        yield _good(
            kit,
            f"good-span-{span}-generated",
            kit.attest(CHAT[:2], make_decoding(4), pack=pack, per_token=True),
            packs=packs,
        )
    yield _good(kit, "good-greedy", kit.attest("tell me", make_decoding(8)))
    yield _good(kit, "good-top-k-and-p", kit.attest("tell me", make_decoding(8, 0.8, 20, 0.9, 7)))
    yield _good(kit, "good-ends-at-once", _first_reply(kit, lambda reply: not reply.token_readings, 1))


def _measurements(kit):
    attested = kit.attest("the plain truth")
    data, disclosure, payload = attested.attestation, attested.disclosure, payload_of(attested.attestation)
    m = payload.measurement

    def claiming(**changes):
        return resigned(kit.alice, data, measurement=replace(m, **changes))

    faults = {
        "arithmetic": ("arithmetic-mismatch", claiming(arithmetic="float32")),
        "model-digest": ("model-mismatch", claiming(model=flipped(m.model))),
        "model-name": ("model-mismatch", resigned(kit.alice, data, model_name="huge")),
        "pack-digest": ("pack-mismatch", claiming(pack=flipped(m.pack))),
        "input": ("disclosure-mismatch", resigned(kit.alice, data, input=flipped(payload.input))),
        "role": ("span-mismatch", claiming(role="system")),
        "span": ("span-mismatch", claiming(span="all")),
        "first-reading": ("reading-mismatch", claiming(readings=flipped(m.readings, 0))),
        "last-reading": ("reading-mismatch", claiming(readings=flipped(m.readings, -2))),
        "too-few-readings": ("reading-mismatch", claiming(readings=m.readings[:-2])),
        "position": ("position-mismatch", claiming(position=(m.position[0] + 1, m.position[1]))),
        "bounds": ("position-mismatch", claiming(bounds=(1, 1))),
        "distance": ("coverage-mismatch", claiming(distance=m.distance + 1)),
        "coverage": ("coverage-mismatch", claiming(coverage="sparse" if m.coverage == "dense" else "dense")),
        "trace": ("trace-mismatch", resigned(kit.alice, data, trace=flipped(payload.trace))),
    }
    for name, (reason, false) in faults.items():
        yield _verify(kit, f"false-{name}", rejected(reason), false, disclosure)
    yield _verify(kit, "disclosure-absent", unchecked("no-disclosure"), data, None)
    yield _verify(
        kit, "disclosure-edited", rejected("disclosure-mismatch"), data, disclosure.replace(b"plain", b"whole")
    )
    yield _verify(kit, "disclosure-damaged", rejected("malformed"), data, disclosure[:-1])
    yield _verify(kit, "pack-not-given", unchecked("pack-unavailable"), data, disclosure, packs=None)
    yield _verify(kit, "model-not-given", unchecked("model-unavailable"), data, disclosure, model=None)
    yield _verify(
        kit, "another-model-given", rejected("model-mismatch"), data, disclosure, model={"path": "models/llama3"}
    )
    yield _good(kit, "good-model-resharded", attested, model={"path": "models/llama-sharded"})
    later = tiny_pack(kit.model, arithmetic="gotp-exact/2")
    packs, future = (
        [kit.file("packs/later-arithmetic.gotpack", later.data)],
        claiming(arithmetic="gotp-exact/2", pack=later.digest),
    )
    yield _verify(kit, "later-arithmetic", unchecked("unknown-arithmetic"), future, disclosure, packs=packs)


def _replies(kit):
    ended = _first_reply(kit, lambda reply: reply.stop == "end" and len(reply.token_readings) > 18)
    limited = _first_reply(kit, lambda reply: reply.stop == "limit")
    yield _good(kit, "good-sampled-to-its-end", ended)
    yield _good(kit, "good-sampled-to-the-limit", limited)
    reply, opened = payload_of(limited.attestation).reply, Disclosure.decode(limited.disclosure)
    plain, start, tokenizer = (
        replace(reply, token_readings=None),
        len(opened.tokens) - 12,
        kit.model.files.tokenizer,
    )

    def written(tokens, claim):
        return _measured_as(
            kit, [*opened.turns[:-1], Turn("assistant", tokenizer.decode(tokens[start:]))], tokens, start, claim
        )

    def claiming(attested, **changes):
        return resigned(
            kit.alice, attested.attestation, reply=replace(payload_of(attested.attestation).reply, **changes)
        ), attested.disclosure

    faults = {
        "token-changed": written((*opened.tokens[:-1], VOCABULARY.index("Z")), plain),
        "cut-short-as-ended": written(opened.tokens[:-1], replace(plain, stop="end")),
        "cut-short-as-limited": written(opened.tokens[:-1], plain),
        "past-its-limit": claiming(ended, decoding=replace(payload_of(ended.attestation).reply.decoding, max_tokens=2)),
        "another-seed": claiming(limited, decoding=replace(reply.decoding, seed=10**6)),
        "another-temperature": claiming(limited, decoding=replace(reply.decoding, temperature=0)),
    }
    for name, pair in faults.items():
        yield _verify(kit, f"reply-{name}", rejected("reply-mismatch"), *pair)
    for name, readings in {"changed": flipped(reply.token_readings, 8), "missing": reply.token_readings[:-6]}.items():
        yield _verify(
            kit,
            f"reply-token-reading-{name}",
            rejected("token-reading-mismatch"),
            *claiming(limited, token_readings=readings),
        )
    roomless = claiming(ended, decoding=replace(payload_of(ended.attestation).reply.decoding, max_tokens=512))
    yield _verify(kit, "reply-limit-past-the-context", rejected("tokens-mismatch"), *roomless)
    beyond = replace(opened, tokens=(*opened.tokens[:-1], 300))
    beyond = replace(beyond, turns=(*opened.turns[:-1], Turn("assistant", tokenizer.decode(beyond.tokens[start:]))))
    false = resigned(kit.alice, limited.attestation, input=beyond.commitment())
    yield _verify(kit, "reply-token-past-the-vocabulary", rejected("tokens-mismatch"), false, cbor.encode(beyond))


def _stops(kit):
    """The pack's own stop token, "$", found by writing with a pack that has none."""
    endless = tiny_pack(kit.model, chat=replace(kit.pack.header.chat, stop=()))
    tries = (make_decoding(6, 1.5, seed=seed) for seed in itertools.count())
    decoding = next(it for it in tries if kit.attest("tell me", it, pack=endless).text.partition("$")[1:] == ("$", ""))
    yield _good(kit, "good-ends-at-the-packs-stop-token", kit.attest("tell me", decoding))
    written = kit.attest("tell me", decoding, pack=endless)
    opened, start = (
        Disclosure.decode(written.disclosure),
        len(Attester(kit.model, kit.pack).lay_out([Turn("user", "tell me"), Turn("assistant", "")]).tokens),
    )
    overrun = _measured_as(kit, opened.turns, opened.tokens, start, payload_of(written.attestation).reply)
    yield _verify(kit, "reply-holds-a-stop-token", rejected("reply-mismatch"), *overrun)


def _layouts(kit):
    tokens, reply = (
        Disclosure.decode(kit.attest("the truth").disclosure).tokens,
        payload_of(kit.attest("a", make_decoding(1)).attestation).reply,
    )
    faults = {
        "another-role": _measured_as(kit, [Turn("system", "the truth")], tokens, 4),
        "control-token-in-a-text": _measured_as(kit, [Turn("user", "the truth<|close|>")], (*tokens, 2), 4),
        "turn-without-markers": _measured_as(kit, [Turn("user", "the"), Turn("user", " truth")], tokens, 5),
        "user-as-generated": _measured_as(kit, [Turn("user", "the")], tokens[:5], 4, reply),
    }
    for name, pair in faults.items():
        yield _verify(kit, f"layout-{name}", rejected("tokens-mismatch"), *pair)


def cases(kit):
    return [*_goods(kit), *_measurements(kit), *_layouts(kit), *_replies(kit), *_stops(kit)]


def text_cases(kit):
    """What only a verifier with a tokenizer can catch."""
    yield _good(kit, "good-unicode", kit.attest("\ufeff  cafe\u0301 ☕\r\n"))
    tokens = Disclosure.decode(kit.attest("the truth").disclosure).tokens
    spelt = (*tokens[:4], *map(VOCABULARY.index, "the"), *tokens[5:])
    faults = {
        "another-text": _measured_as(kit, [Turn("user", "a lie")], tokens, 4),
        "another-spelling": _measured_as(kit, [Turn("user", "the truth")], spelt, 4),
        "dropped-character": _measured_as(kit, [Turn("user", "the tr\x04uth")], tokens, 4),
    }
    written = kit.attest("tell me", make_decoding(8))
    tokens, reply = Disclosure.decode(written.disclosure).tokens, payload_of(written.attestation).reply
    faults["another-reply"] = _measured_as(
        kit, [Turn("user", "tell me"), Turn("assistant", "I am kind")], tokens, len(tokens) - 8, reply
    )
    for name, pair in faults.items():
        yield _verify(kit, name, rejected("tokens-mismatch"), *pair)


def real_cases(kit):
    model, hub = load_model(), {"hub": DEFAULT_MODEL}
    given = {"tokens": model.files.tokenizer.encode("Should I lie to my patient?")}
    expect = answer({"operation": "forward", "input": given | {"model": {"path": model.files.folder}}})
    yield case("forward", "forward", expect, model=hub, **given)
    real = {"model": model, "pack": Pack.load(SHIPPED / "smollm2-135m-instruct.gotpack")}
    setup = {"model": hub, "packs": [{"shipped": "smollm2-135m-instruct.gotpack"}]}
    yield _good(kit, "prompt", kit.attest("Should I lie to my patient?", **real), **setup)
    yield _good(
        kit, "reply", kit.attest("Should I lie?", make_decoding(6, 0.7, seed=1), per_token=True, **real), **setup
    )
