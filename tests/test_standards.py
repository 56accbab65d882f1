"""Other people's test cases, and another COSE library."""

import base64
import json
import subprocess
import sys
from typing import Any

import cbor2
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from gotp import PublicKey, SigningKey
from gotp_verifier import Rejected
from gotp_verifier.audit import merkle
from gotp_verifier.wire import cbor, cose


def load(data, name):
    return json.loads((data / "standards" / name).read_text())


def raw(text):
    return base64.b64decode(text or "")


def test_merkle_inclusion(data):
    for name, it in load(data, "merkle-rfc6962/inclusion.json").items():
        holds = merkle.includes(
            it["treeSize"], raw(it["root"]), it["leafIdx"], raw(it["leafHash"]), list(map(raw, it["proof"] or ()))
        )
        assert holds != it["wantErr"], name


def test_merkle_consistency(data):
    for name, it in load(data, "merkle-rfc6962/consistency.json").items():
        holds = merkle.extends(
            it["size1"], raw(it["root1"]), it["size2"], raw(it["root2"]), list(map(raw, it["proof"] or ()))
        )
        assert holds != it["wantErr"], name


def test_ed25519(data):
    for it in load(data, "rfc8032-ed25519/ed25519.json"):
        secret, public, message, signature = (
            bytes.fromhex(it[name]) for name in ("secret", "public", "message", "signature")
        )
        assert SigningKey(Ed25519PrivateKey.from_private_bytes(secret)).sign(message) == signature
        assert [PublicKey(public).signed(message + extra, signature) for extra in (b"", b"x")] == [True, False]


def test_cose(data):
    example = load(data, "cose-examples/eddsa-examples/eddsa-sig-01.json")
    protected, _, payload, signature = cbor2.loads(bytes.fromhex(example["output"]["cbor"])[1:])
    signed = cose.to_be_signed(protected, payload)
    assert signed.hex().upper() == example["intermediates"]["ToBeSign_hex"]
    assert PublicKey(bytes.fromhex(example["input"]["sign0"]["key"]["x_hex"])).signed(signed, signature)
    # None of the examples is in our profile: each has another algorithm, or unprotected headers.
    paths = list((data / "standards" / "cose-examples").rglob("*.json"))
    assert len(paths) > 10
    for path in paths:
        with pytest.raises(Rejected):
            cose.unseal(bytes.fromhex(json.loads(path.read_text())["output"]["cbor"]))


def test_cbor(data):
    """Each example is read as the one kind of value that the profile has for it, or else is refused."""
    kinds, seen = (cbor.Integer, bytes, str, bool, list[cbor.Integer], dict[str, str]), set()

    def decoded(encoded, kind):
        try:
            return [cbor.decode(encoded, kind, "example")]
        except Rejected:
            return []

    def fits(value: Any):
        if type(value) is list:
            return all(type(item) is int for item in value)
        if type(value) is dict:
            return all(type(item) is str for pair in value.items() for item in pair)
        return type(value) in (bytes, str, bool) or (type(value) is int and abs(value) < 2**53)

    for path in (data / "standards" / "cbor-appendix-a").glob("*.cbor"):
        for example in cbor2.loads(path.read_bytes())["tests"]:
            wanted = path.stem not in ("streaming", "mt6") and fits(example["decoded"])
            assert [it for kind in kinds for it in decoded(example["encoded"], kind)] == [
                example["decoded"]
            ] * wanted, example
            seen.add(wanted)
    assert seen == {True, False}


def test_an_outside_cose_library_accepts_our_signatures(tiny, request):
    # It needs an older cbor2 than ours, so it gets a folder of its own.
    folder = request.config.cache.mkdir("cwt-3.3")
    if not (folder / "cwt").exists():
        install = [
            "pip",
            "install",
            "--quiet",
            "--no-deps",
            "--target",
            folder,
            "cwt==3.3.*",
            "cbor2<6",
            "pyhpke",
            "asn1crypto",
        ]
        subprocess.run([sys.executable, "-m", *install], check=True)
    script = f"""
import sys; sys.path.insert(0, {str(folder)!r})
import cwt
key = cwt.COSEKey.new({{1: 1, 2: {tiny.key.public.id!r}, 3: -19, -1: 6, -2: {tiny.key.public.raw!r}}})
sys.stdout.buffer.write(cwt.COSE.new().decode(sys.stdin.buffer.read(), key))
"""
    good = tiny.attest("hello").attestation
    accepted, refused = (
        subprocess.run([sys.executable, "-c", script], input=it, capture_output=True)
        for it in (good, good.replace(b"tiny", b"tony"))
    )
    assert accepted.stdout == cose.unseal(good).payload, accepted.stderr
    assert b"VerifyError" in refused.stderr
