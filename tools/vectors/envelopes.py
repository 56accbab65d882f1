"""The shapes of version 2, and its room for other algorithms."""

from gotp_verifier.wire import cbor
from gotp_verifier.wire.conversation import Setting
from gotp_verifier.wire.disclosure import Disclosure
from gotp_verifier.wire.statements import Consent, RotationV2

from .chat_kit import TOOLS, USING_TOOLS, attest, second_pack
from .kit import TIME, case, envelope, rejected, seal, unchecked

_ML_DSA_44 = -48


def _signatures(kit):
    data, first = attest(kit, USING_TOOLS).attestation, kit.attest("hello").attestation
    protected, _, body, signature = cbor.parse(data[1:])
    labels, fields = cbor.parse(protected), cbor.parse(body)

    def signed(labels=labels, fields=fields):
        return envelope(kit.alice, cbor.encode(labels), cbor.encode(fields))

    def with_signature(labels, signature):
        return b"\xd2" + cbor.encode([cbor.encode(labels), {}, body, signature])

    yield "good", data, {"verdict": "signature-only", "signer": kit.alice.public.id.hex()}
    stranger = labels | {1: _ML_DSA_44, 4: bytes(32)}
    yield "of-another-algorithm", with_signature(stranger, bytes(2420)), rejected("untrusted-key")
    yield "algorithm-not-the-keys", signed(labels | {1: _ML_DSA_44}), rejected("bad-signature")
    yield "signature-too-long", with_signature(labels, signature + b"\0"), rejected("bad-signature")
    yield "later-version", signed(labels | {16: labels[16].replace("=2", "=3")}), rejected("wrong-type")
    older, _, plain, _ = cbor.parse(first[1:])
    for name, value in {
        "template": fields["template"],
        "beside": [fields["measurement"] | {"pack": bytes(32)}],
    }.items():
        yield (
            f"{name}-in-version-1",
            signed(cbor.parse(older), cbor.parse(plain) | {name: value}),
            rejected("malformed"),
        )
    yield (
        "pack-twice",
        signed(fields=fields | {"beside": [fields["measurement"] | {"distance": 1}]}),
        rejected("malformed"),
    )


def _disclosures(kit):
    opened = Disclosure.decode(attest(kit, USING_TOOLS, setting=Setting(TOOLS)).disclosure)
    receipt, fields = opened.receipt({1}, {2}), cbor.parse(cbor.encode(opened))
    for name, value in {"good": opened, "receipt": receipt}.items():
        yield name, cbor.encode(value), {"verdict": "valid", "commitment": opened.commitment().hex()}
    first = {"version": 1, "salt": opened.salt, "tokens": opened.tokens, "turns": fields["turns"][:2]}
    shown = cbor.parse(cbor.encode(receipt))
    shown["turns"][2]["details"]["value"]["text"] = "more"
    call = {"role": "assistant", "text": "", "calls": [{"name": "tide", "arguments": '{"a": 1, "a": 2}'}]}
    faults = {
        "span-missing": fields | {"spans": {"last": (1, 2), "all": (1, 2)}},
        "span-past-the-tokens": fields | {"spans": opened.spans | {"all": (0, len(opened.tokens) + 1)}},
        "span-backwards": fields | {"spans": opened.spans | {"all": (3, 2)}},
        "default-written-out": fields | {"unseen": ""},
        "tools-not-json": fields | {"setting": {"tools": "[tide"}},
        "tools-not-an-array": fields | {"setting": {"tools": '{"name": "tide"}'}},
        "tools-too-deep": fields | {"setting": {"tools": "[" * 65 + "1" + "]" * 65}},
        "key-twice-in-arguments": fields | {"turns": [call]},
        "date-with-a-zone": fields | {"setting": {"date": "2027-01-04T09:30:00Z"}},
        "unseen-in-version-1": first | {"unseen": "x"},
        "spans-in-version-1": first | {"spans": opened.spans},
        "unshown-in-version-1": first | {"unshown": ["tools"]},
        "setting-in-version-1": first | {"setting": fields["setting"]},
        "calls-in-version-1": first | {"turns": fields["turns"]},
        "text-in-a-receipts-details": shown,
    }
    yield from ((name, cbor.encode(value), rejected("malformed")) for name, value in faults.items())


def encoding_cases(kit):
    for name, data, expect in _signatures(kit):
        yield case(f"signature-2-{name}", "signature", expect, attestation=data, trust=[kit.alice.public.raw])
    for name, data, expect in _disclosures(kit):
        yield case(f"disclosure-2-{name}", "disclosure", expect, disclosure=data)
    pack, file = second_pack(kit)
    yield case("pack-2-good", "pack", {"verdict": "valid", "digest": pack.digest.hex()}, pack=file)
    older = pack.data.replace(b"gversion\x02", b"gversion\x01")
    yield case(
        "pack-2-source-in-version-1", "pack", rejected("malformed"), pack=kit.file("packs/source-in-1.gotpack", older)
    )


def key_cases(kit):
    consent, signed = seal(kit.bob, Consent(kit.alice.public.id)), attest(kit, USING_TOOLS, key=kit.bob).attestation
    keys = {
        "ed25519": (cbor.encode({1: 1, -1: 6, -2: kit.bob.public.raw}), {"verdict": "signature-only"}),
        "another-algorithm": (cbor.encode({1: 7, 3: _ML_DSA_44, -1: bytes(1312)}), unchecked("unknown-algorithm")),
    }
    for name, (key, expect) in keys.items():
        given = {"trust": [kit.alice.public.raw], "rotations": [seal(kit.alice, RotationV2(key, consent))], "now": TIME}
        yield case(f"rotation-2-to-{name}", "signature", expect, attestation=signed, **given)
