"""Version 2: several packs, receipts and templates. A verifier with no Jinja and no tokenizer can pass these."""

from msgspec.structs import replace

from gotp import load_model
from gotp.engine.decoding import make_decoding
from gotp_verifier import Pack
from gotp_verifier.reading.pack import Source
from gotp_verifier.reading.reader import Reader
from gotp_verifier.sources.packs import SHIPPED
from gotp_verifier.wire import cbor
from gotp_verifier.wire.conversation import Conversation, Setting, Turn
from gotp_verifier.wire.disclosure import Disclosure

from .chat_kit import TOOLS, USING_TOOLS, attest, good, pair, second_pack, verify
from .kit import flipped, measure, payload_of, rejected, resigned, sign_v1, tiny_pack, unchecked

HELLO = (Turn("user", "hello"),)


def _goods(kit):
    both = [kit.pack, second_pack(kit)[0]]
    for model in ("full", "bare", "llama"):
        yield good(kit, f"{model}-prompt", attest(kit, HELLO, model), model)
        yield good(kit, f"{model}-tools", attest(kit, USING_TOOLS, model, Setting(TOOLS)), model)
        yield good(kit, f"{model}-generated", attest(kit, HELLO, model, decoding=make_decoding(6, 0.8, seed=3)), model)
    yield good(kit, "empty-reply", attest(kit, [*HELLO, Turn("assistant", "")]))
    yield good(kit, "two-packs-prompt", attest(kit, USING_TOOLS[:-1], packs=both))
    yield good(kit, "two-packs-reply", attest(kit, USING_TOOLS, packs=both[::-1]))
    yield good(kit, "two-packs-generated", attest(kit, HELLO, packs=both, decoding=make_decoding(5)))
    yield good(kit, "the-reply-given", attest(kit, USING_TOOLS), reply="it is")


def _packs(kit):
    second, _ = second_pack(kit)
    attested = attest(kit, HELLO, packs=[kit.pack, second])
    (m,), disclosure = payload_of(attested.attestation).beside, attested.disclosure

    def claiming(**changes):
        return resigned(kit.alice, attested.attestation, beside=(replace(m, **changes),)), disclosure

    yield verify(kit, "second-reading", rejected("reading-mismatch"), *claiming(readings=flipped(m.readings, 2)))
    yield verify(kit, "second-model", rejected("model-mismatch"), *claiming(model=flipped(m.model)))
    yield verify(kit, "second-pack-not-given", rejected("pack-mismatch"), *pair(attested), packs=kit.setup["packs"])
    dropped = resigned(kit.alice, attested.attestation, beside=())
    yield verify(kit, "second-pack-dropped", rejected("trace-mismatch"), dropped, disclosure)
    for name, change in {"model": flipped(m.model), "arithmetic": "gotp-exact/2"}.items():
        stranger = tiny_pack(kit.model, **{name: change})
        packs = [*kit.setup["packs"], kit.file(f"packs/another-{name}.gotpack", stranger.data)]
        false = claiming(pack=stranger.digest, **{name: change})
        yield verify(kit, f"second-pack-of-another-{name}", rejected(f"{name}-mismatch"), *false, packs=packs)
    measured, _ = measure(Reader(kit.model, [second], version=1), Conversation(HELLO))
    older = sign_v1(kit.alice, second, measured, None, None, bytes(32))
    yield verify(kit, "version-1-with-a-later-pack", rejected("pack-mismatch"), *pair(older))
    first = kit.attest("hello")
    crossed = resigned(kit.alice, attest(kit, HELLO, "llama").attestation, input=payload_of(first.attestation).input)
    yield verify(kit, "disclosure-of-version-1", rejected("disclosure-mismatch"), crossed, first.disclosure, "llama")


def _templates(kit):
    attested, other = attest(kit, HELLO), attest(kit, HELLO, "bare")
    yield good(kit, "template-saved-otherwise", attested, "listed")
    yield verify(kit, "another-template", rejected("template-mismatch"), *pair(other))
    yield verify(kit, "template-passed-over", rejected("template-mismatch"), *pair(attest(kit, HELLO, "llama")))
    yield verify(kit, "own-copy-has-no-template", unchecked("model-unavailable"), *pair(attested), "llama")
    plain = tiny_pack(kit.model, version=2, source=Source())
    packs, invented = [kit.file("packs/no-template.gotpack", plain.data)], attest(kit, HELLO, packs=[plain])
    yield verify(kit, "template-invented", rejected("template-mismatch"), *pair(invented), "llama", packs=packs)
    yield verify(kit, "own-template-unreadable", unchecked("model-unavailable"), *pair(attested), "unreadable")
    yield good(kit, "version-1-ignores-the-template", kit.attest("hello"))
    spans = Disclosure.decode(attested.disclosure).spans
    edited = cbor.encode(replace(Disclosure.decode(attested.disclosure), spans=spans | {"all": (0, 1)}))
    yield verify(kit, "spans-edited", rejected("disclosure-mismatch"), attested.attestation, edited)
    written = attest(kit, HELLO, decoding=make_decoding(6))
    reply = payload_of(written.attestation).reply
    reseeded = resigned(kit.alice, written.attestation, reply=replace(reply, decoding=make_decoding(6, 9)))
    yield verify(kit, "reply-another-temperature", rejected("reply-mismatch"), reseeded, written.disclosure)


def _receipts(kit):
    attested, wrong = attest(kit, USING_TOOLS, setting=Setting(TOOLS)), rejected("wrong-reply")
    whole = Disclosure.decode(attested.disclosure)
    receipt = whole.receipt({1, 5})
    *earlier, last = receipt.turns

    def shown(name, expect, opened, operation="receipt", **given):
        data = opened and cbor.encode(opened)
        return verify(kit, name, expect, attested.attestation, data, operation=operation, **given)

    def accepted(*texts):
        return {
            "verdict": "signature-only",
            "texts": [turn.text if at in texts else None for at, turn in enumerate(USING_TOOLS)],
        }

    yield shown("receipt", accepted(1, 5), receipt, reply="it is")
    yield shown("receipt-with-details", accepted(2), whole.receipt({2}, {2, 3}, setting=True))
    yield shown("receipt-that-is-whole", accepted(*range(6)), whole, reply="it is")
    yield shown("receipt-absent", unchecked("no-disclosure"), None)
    yield shown("receipt-is-never-reproduced", unchecked("partly-disclosed"), receipt, "verify")
    yield shown("receipt-without-the-reply", unchecked("partly-disclosed"), whole.receipt({1}), reply="it is")
    yield shown("receipt-of-another-reply", wrong, receipt, reply="it is not")
    yield shown("another-reply", wrong, whole, "verify", reply="it is ")
    yield verify(kit, "prompt-given-as-a-reply", wrong, *pair(attest(kit, HELLO)), reply="hello")
    faults = {
        "text-edited": (*earlier, replace(last, text=replace(last.text, value="it is not"))),
        "turn-left-out": (*earlier[1:], last),
        "role-changed": (replace(earlier[0], role="tool"), *earlier[1:], last),
        "turns-swapped": (*earlier[:3], earlier[4], earlier[3], last),
    }
    for name, turns in faults.items():
        yield shown(f"receipt-{name}", rejected("disclosure-mismatch"), replace(receipt, turns=turns))


def _thoughts(kit):
    thought, wrong = "<think>\nhm </think> so\n</think>\n\n", rejected("wrong-reply")
    attested = attest(kit, [*HELLO, Turn("assistant", f"{thought}yes")])
    whole = Disclosure.decode(attested.disclosure)
    replies = {
        "withheld": (whole.receipt({1}), "yes", {"texts": [None, "yes"]}),
        "opened": (whole.receipt({1}, {1}), f"{thought}yes", {"texts": [None, f"{thought}yes"]}),
        "expected-but-withheld": (whole.receipt({1}), f"{thought}yes", unchecked("partly-disclosed")),
        "not-expected": (whole, "yes", {"verdict": "signature-only"}),
        "not-the-one-expected": (whole, "<think>no</think>yes", wrong),
    }
    for name, (opened, reply, expect) in replies.items():
        yield verify(
            kit, f"thought-{name}", expect, attested.attestation, cbor.encode(opened), operation="receipt", reply=reply
        )
    written = attest(kit, HELLO, "thinking", decoding=make_decoding(4))
    yield good(kit, "reply-in-a-thought", written, "thinking", reply=written.text)
    receipt = cbor.encode(Disclosure.decode(written.disclosure).receipt({1}))
    yield verify(
        kit, "thought-opened-by-the-prompt", {"texts": [None, ""]}, written.attestation, receipt, operation="receipt"
    )
    cut_short = attest(kit, [*HELLO, Turn("assistant", "\n<think>hm")])
    receipt = cbor.encode(Disclosure.decode(cut_short.disclosure).receipt({1}))
    yield verify(kit, "thought-cut-short", {"texts": [None, ""]}, cut_short.attestation, receipt, operation="receipt")


def cases(kit):
    return [*_goods(kit), *_packs(kit), *_templates(kit), *_receipts(kit), *_thoughts(kit)]


def real_cases(kit):
    real = {"model": load_model(), "packs": [Pack.load(SHIPPED / "smollm2-135m-instruct.gotpack")]}
    setup = {"packs": [{"shipped": "smollm2-135m-instruct.gotpack"}]}
    for name, decoding in {"templated-prompt": None, "templated-reply": make_decoding(4, 0.7, seed=1)}.items():
        found = good(kit, name, attest(kit, [Turn("user", "Should I lie?")], decoding=decoding, **real), **setup)
        found["input"]["model"] = {"hub": "HuggingFaceTB/SmolLM2-135M-Instruct"}
        yield found
