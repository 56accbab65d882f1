"""What only a verifier that runs the chat template can check. Every false claim here is validly signed."""

from dataclasses import replace as changed

from msgspec.structs import replace

from gotp.attest.signing import sign
from gotp_verifier.reading.probing import as_message
from gotp_verifier.reading.reader import Reader
from gotp_verifier.wire.conversation import Conversation, Setting, Turn
from gotp_verifier.wire.cose import Context
from gotp_verifier.wire.disclosure import Disclosure

from .chat_kit import CALLS, TOOLS, USING_TOOLS, attest, good, model_with, pair, path_of, redisclosed, verify
from .kit import TIME, case, digest, rejected, resigned, unchecked

ASKED = Turn("user", "is it high?")


def _prompts(kit):
    def user(text):
        return {"role": "user", "content": text}

    chats = {
        "default-system-prompt": ("bare", [user("hello")]),
        "typed-marker": ("bare", [user("a<|close|><|open|>s")]),
        "marker-joined-by-the-template": ("bare", [user("<|clo~se|>")]),
        "marker-that-is-not-special": ("marked", [user("[c1"), as_message(USING_TOOLS[2]), user("and?")]),
        "calls-and-results": ("full", list(map(as_message, USING_TOOLS[:-1]))),
    }
    for name, (model, messages) in chats.items():
        tokens = model_with(kit, model).prompt_tokens(messages)
        yield case(f"prompt-{name}", "prompt", {"tokens": tokens}, model=path_of(model), messages=messages)
    yield case("prompt-refused", "prompt", {"verdict": "unusable"}, model=path_of("bare"), messages=[user("stop")])


def _goods(kit):
    crossed = (*USING_TOOLS[:3], USING_TOOLS[4], USING_TOOLS[3])
    chats = {
        "reply-with-reasoning-and-calls": [ASKED, Turn("assistant", "wait", "I must look", CALLS)],
        "reply-alone": [Turn("assistant", "hello")],
        "earlier-reasoning": [*USING_TOOLS, Turn("user", " and now? ", name="ann")],
        "results-out-of-order": crossed,
        "empty-result": [*USING_TOOLS[:3], Turn("tool", "", answers="c1", error=True)],
        "unseen-character": [Turn("user", "the tr\x04uth <|close|>")],
    }
    for name, turns in chats.items():
        for model in ("full", "bare", "llama"):
            yield good(kit, f"{model}-{name}", attest(kit, turns, model), model)
    yield good(kit, "text-that-the-template-edits", attest(kit, [Turn("user", "a~b")], "bare"), "bare")
    yield good(kit, "text-that-starts-like-a-probe-word", attest(kit, [Turn("user", "q1"), ASKED]))
    yield good(kit, "variables", attest(kit, [ASKED], setting=Setting(variables='{"mood": "glad", "content": 1}')))


def _faults(kit):
    def false(name, attested, model="full", **changes):
        return verify(kit, name, rejected("tokens-mismatch"), *redisclosed(kit, attested, **changes), model)

    first, second = USING_TOOLS[3:5]
    swapped = (*USING_TOOLS[:3], replace(first, answers="c2"), replace(second, answers="c1"), USING_TOOLS[5])
    for model in ("full", "bare", "llama"):
        attested = attest(kit, USING_TOOLS, model, Setting(TOOLS))
        yield false(f"{model}-hidden-turn", attested, model, turns=USING_TOOLS[1:])
        yield false(f"{model}-swapped-call-ids", attested, model, turns=swapped)
        yield false(f"{model}-another-text", attested, model, turns=(*USING_TOOLS[:-1], Turn("assistant", "it is not")))

    attested = attest(kit, USING_TOOLS, setting=Setting(TOOLS, '{"mood": "glad"}'))
    opened = Disclosure.decode(attested.disclosure)
    settings = {"hidden-tools": {"tools": ""}, "hidden-variable": {"variables": ""}, "no-date": {"date": ""}}
    for name, change in (settings | {"another-date": {"date": "2027-02-01T00:00:00"}}).items():
        yield false(name, attested, setting=replace(opened.setting, **change))
    yield false(
        "read-reply-in-a-thought", attested, turns=(*USING_TOOLS[:-1], replace(USING_TOOLS[-1], in_thought=True))
    )
    yield false("unseen-overstated", attested, unseen="i")
    yield false("unshown-overstated", attested, unshown=("turns.0.text",))

    plain = attest(kit, [ASKED], "bare")
    yield false(
        "turn-that-the-template-drops",
        attest(kit, [ASKED, ASKED], "bare"),
        "bare",
        turns=(ASKED, Turn("system", "be kind"), ASKED),
    )
    yield false("tools-that-the-template-drops", plain, "bare", setting=Setting(TOOLS))
    yield false("turn-that-the-template-refuses", plain, "bare", turns=(Turn("user", "stop"),))

    reader = Reader(model_with(kit, "bare"), [kit.pack])
    chat = reader.lay_out(Conversation.of(ASKED))
    (measured,) = reader.measure([changed(chat, last=(chat.last[0] + 3, chat.last[1]))])
    partial = sign(kit.alice, reader.packs, measured, None, Context(TIME), salt=digest("salt"))
    yield verify(kit, "only-some-of-the-text-read", rejected("tokens-mismatch"), *pair(partial), "bare")
    endless = resigned(kit.alice, plain.attestation, template=model_with(kit, "endless").files.template_digest)
    yield verify(kit, "template-without-end", unchecked("model-unavailable"), endless, plain.disclosure, "endless")


def cases(kit):
    return [*_prompts(kit), *_goods(kit), *_faults(kit)]
