"""Keys, envelopes, payloads, disclosures and packs: the bytes alone."""

import struct

import cbor2
from msgspec.structs import replace

from gotp_verifier.reading.markers import Markers
from gotp_verifier.reading.pack import MAGIC
from gotp_verifier.support import limits
from gotp_verifier.wire import cbor
from gotp_verifier.wire.cose import Context
from gotp_verifier.wire.disclosure import Disclosure
from gotp_verifier.wire.statements import Consent

from .kit import TIME, case, envelope, flipped, rejected, resigned, seal

_P = 2**255 - 19
_UNSOUND_KEYS = {
    "identity": (1).to_bytes(32, "little"),
    "order-2": (_P - 1).to_bytes(32, "little"),
    "order-4": bytes(32),
    "order-8": bytes.fromhex("26e8958fc2b227b045c3f489f2ef98f0d5dfac05d3c63339b13802886d53fc05"),
    "off-the-curve": (2).to_bytes(32, "little"),
    "not-canonical": (_P + 3).to_bytes(32, "little"),
}
_ORDER = 2**252 + 27742317777372353535851937790883648493


def _canonical(value):
    return cbor2.dumps(value, canonical=True)


def _without(mapping, name):
    return {key: value for key, value in mapping.items() if key != name}


def _signatures(kit):
    key, good = kit.alice, kit.attest("the plain truth").attestation
    protected, _, body, signature = cbor2.loads(good[1:])
    labels, fields = cbor2.loads(protected), cbor2.loads(body)
    accepted = {"verdict": "signature-only", "signer": key.public.id.hex(), "time": TIME}
    yield "good", good, accepted
    yield (
        "good-with-audience-and-nonce",
        resigned(key, good, context=Context(TIME, kit.bob.public.id.hex(), bytes(8))),
        accepted,
    )
    yield "untrusted-signer", resigned(kit.bob, good), rejected("untrusted-key")
    yield "signature-flipped", flipped(good, -40), rejected("bad-signature")
    yield "payload-flipped", flipped(good, -70), rejected("bad-signature")
    yield "signed-by-another", envelope(kit.bob, protected, body), rejected("bad-signature")
    unreduced = signature[:32] + (int.from_bytes(signature[32:], "little") + _ORDER).to_bytes(32, "little")
    yield "signature-not-reduced", good[:-64] + unreduced, rejected("bad-signature")
    yield "another-type", seal(key, Consent(bytes(32))), rejected("wrong-type")
    yield (
        "later-version",
        envelope(key, _canonical(labels | {16: "application/gotp-attestation-v2+cbor"}), body),
        rejected("wrong-type"),
    )
    yield "too-large", {"start": good, "padded_to": limits.MAX_SIGNED_BYTES + 2}, rejected("too-large")

    envelopes = {
        "empty": b"",
        "no-tag": good[1:],
        "another-tag": b"\xd1" + good[1:],
        "cut-short": good[:-1],
        "trailing-byte": good + b"\x00",
        "indefinite-array": b"\xd2\x9f" + good[2:] + b"\xff",
        "long-length": b"\xd2\x98\x04" + good[2:],
        "unprotected-algorithm": envelope(key, protected, body, {1: -19}),
        "short-signature": b"\xd2" + cbor2.dumps([protected, {}, body, signature[:63]]),
        "nested-too-deep": b"\xd2" + b"\x81" * 1000 + b"\x00",
    }
    headers = {
        "algorithm-eddsa": labels | {1: -8},
        "no-algorithm": _without(labels, 1),
        "no-key-id": _without(labels, 4),
        "no-time": labels | {15: {}},
        "negative-time": labels | {15: {6: -1}},
        "unknown-label": labels | {5: b"x"},
        "unknown-claim": labels | {15: {4: TIME, 6: TIME}},
        "short-nonce": labels | {15: {6: TIME, 10: bytes(7)}},
        "audience-not-a-key-id": labels | {15: {3: "bob", 6: TIME}},
    }
    measurement = fields["measurement"]
    payloads = {
        "unknown-field": _canonical(fields | {"safe": True}),
        "missing-field": _canonical(_without(fields, "trace")),
        "null-for-absent": _canonical(fields | {"reply": None}),
        "keys-out-of-order": cbor2.dumps(dict(reversed(fields.items()))),
        "duplicate-key": bytes([body[0] + 1]) + _canonical({"input": fields["input"]})[1:] + body[1:],
        "float": _canonical(fields | {"measurement": measurement | {"distance": 1.0}}),
        "true-for-one": _canonical(fields | {"measurement": measurement | {"distance": True}}),
        "number-too-big": _canonical(fields | {"measurement": measurement | {"distance": 2**53}}),
        "unknown-coverage": _canonical(fields | {"measurement": measurement | {"coverage": "aligned"}}),
        "text-for-bytes": _canonical(fields | {"trace": "0" * 32}),
        "short-digest": _canonical(fields | {"input": bytes(31)}),
        "tag-inside": _canonical(fields | {"model_name": cbor2.CBORTag(32, "tiny")}),
        "not-utf-8": body.replace(b"tiny", b"tin\xff"),
    }
    envelopes |= {f"header-{name}": envelope(key, _canonical(it), body) for name, it in headers.items()}
    envelopes |= {f"payload-{name}": envelope(key, protected, it) for name, it in payloads.items()}
    yield from ((name, data, rejected("malformed")) for name, data in envelopes.items())


def _packs(kit):
    header, good = kit.pack.header, kit.pack.data
    arrays = good[len(MAGIC) + 4 + len(cbor.encode(header)) :]

    def edited(**changes):
        encoded = cbor.encode(replace(header, **changes))
        return MAGIC + len(encoded).to_bytes(4, "little") + encoded + arrays

    def with_reply(**changes):
        return edited(views=header.views | {"reply": replace(header.views["reply"], **changes)})

    gain = len(good) - len(arrays) + kit.pack.arrays["prompt.rows"].nbytes
    yield "wrong-magic", b"GOTPPACX" + good[8:]
    yield "cut-short", good[:-1]
    yield "trailing-byte", good + b"\x00"
    yield "nan", good[:gain] + struct.pack("<I", 0x7FC00000) + good[gain + 4 :]
    yield "huge-number", good[:gain] + struct.pack("<f", 2.0**41) + good[gain + 4 :]
    yield "later-version", edited(version=2)
    yield "term-twice", edited(terms=(*header.terms[:2], header.terms[0]))
    yield "layer-past-depth", with_reply(layers=(1, 2, 3))
    yield "too-few-layers", with_reply(layers=(1, 2))
    yield "cue-with-mean", with_reply(cue=(5,))
    yield (
        "nothing-before-text",
        edited(chat=replace(header.chat, start=(), roles=header.chat.roles | {"user": Markers((), ())})),
    )
    yield "manifold-past-depth", edited(manifold=replace(header.manifold, layer=3))
    yield "dense-past-sparse", edited(manifold=replace(header.manifold, dense=601))
    yield "hub-id-is-a-path", edited(hub_id="../model")


def cases(kit):
    raw = kit.alice.public.raw
    yield case("key-good", "key", {"verdict": "valid", "id": kit.alice.public.id.hex()}, key=raw)
    for name, key in (_UNSOUND_KEYS | {"too-long": raw + b"\x00"}).items():
        yield case(f"key-{name}", "key", {"verdict": "unusable"}, key=key)
    for name, data, expect in _signatures(kit):
        yield case(f"signature-{name}", "signature", expect, attestation=data, trust=[raw])

    good = kit.attest("\ufeffcafé ☕").disclosure
    fields = cbor2.loads(good)
    yield case(
        "disclosure-good",
        "disclosure",
        {"verdict": "valid", "commitment": Disclosure.decode(good).commitment().hex()},
        disclosure=good,
    )
    faults = {
        "later-version": {"version": 2},
        "no-turns": {"turns": []},
        "negative-token": {"tokens": [-1]},
        "short-salt": {"salt": b"x"},
    }
    for name, changes in (faults | {"unknown-role": {"turns": [{"role": "root", "text": "x"}]}}).items():
        yield case(f"disclosure-{name}", "disclosure", rejected("malformed"), disclosure=_canonical(fields | changes))
    huge = {"start": good, "padded_to": limits.MAX_DISCLOSURE_BYTES + 1}
    yield case("disclosure-too-large", "disclosure", rejected("too-large"), disclosure=huge)

    yield case("pack-good", "pack", {"verdict": "valid", "digest": kit.pack.digest.hex()}, pack=kit.setup["packs"][0])
    yield case(
        "pack-too-large", "pack", rejected("too-large"), pack={"start": MAGIC, "padded_to": limits.MAX_PACK_BYTES + 1}
    )
    for name, data in _packs(kit):
        yield case(f"pack-{name}", "pack", rejected("malformed"), pack=kit.file(f"packs/bad-{name}.gotpack", data))
