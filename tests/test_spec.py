"""Real objects against the spec's CDDL and JSON Schemas."""

import io
import json
import re
from pathlib import Path

import cbor2
import jsonschema
import pycddl
import pytest
from referencing import Registry, Resource

from gotp import SigningKey
from gotp.conformance.runner import OFFLINE_LEVELS, VECTORS, load_cases
from gotp_verifier import Pack
from gotp_verifier.audit.bundle import Bundle
from gotp_verifier.sources.packs import shipped_packs
from gotp_verifier.wire import cbor, cose
from gotp_verifier.wire.disclosure import Disclosure
from tools.vectors.keys import revocations

from .conftest import ROOT, TINY, write_lines
from .parties import make_party, meet
from .test_shapes import AGENT

SPEC = ROOT / "spec"


def conforms(rule, data):
    pycddl.Schema(f"root = {rule}\n{(SPEC / 'gotp.cddl').read_text()}").validate_cbor(data)


def signed_conforms(data):
    """The validator does not look inside byte strings, so each layer is checked apart."""
    protected, _, payload, _ = cbor2.loads(data[1:])
    kind = cose.unseal(data).kind
    conforms("signed", data)
    conforms("protected-header", protected)
    conforms(kind, payload)
    return kind


def test_every_kind_of_object_fits_the_cddl(real, tiny_model, cli, tmp_path):
    attested, peer, packets = real.generate("Hi", 3, per_token=True), SigningKey(), {}
    successor = real.key.successor()
    parties = make_party(tiny_model, successor, peer), make_party(tiny_model, peer, real.key)
    outcome, _ = meet(*parties, packets.setdefault)
    bundles = [
        Bundle(io.BytesIO((VECTORS / "bundles" / f"{name}.bundle").read_bytes()))
        for name in ("alarm", "summary", "sample")
    ]
    openings = [opening for bundle in bundles for opening in list(bundle.openings())[-16:]]
    cli("attest", "hi", "--log", "log.db", "--key", "me.key", *TINY)
    cli("audit", "log.db", "--trust", "me.pub", "--out", "x.audit", *TINY)
    signed = [attested.attestation, *successor.rotations, revocations(peer, peer), (tmp_path / "x.audit").read_bytes()]
    signed += [cbor2.loads(cose.unseal(successor.rotations[0]).payload)["consent"], *(it.entry for it in openings)]
    signed += cbor2.loads(outcome.transcript[8:])["rounds"][1].values()
    assert len(set(map(signed_conforms, signed))) == 11
    plain = [("disclosure", attested.disclosure), ("transcript", outcome.transcript[8:]), ("hello", parties[0].hello())]
    whole = Disclosure.decode(real.attest(AGENT).disclosure)
    plain += [("disclosure", cbor.encode(whole)), ("receipt", cbor.encode(whole.receipt({1}, {2}, setting=True)))]
    plain += [("pack-header", cbor.encode(Pack.load(VECTORS / "packs" / "second.gotpack").header))]
    plain += [("pack-header", cbor.encode(pack.header)) for pack in shipped_packs()] + [
        ("packet", it) for it in packets.values()
    ]
    plain += [("bundle-header", cbor.encode(it.header)) for it in bundles] + [("opening", cbor.encode(openings[-1]))]
    for rule, data in plain:
        conforms(rule, data)


@pytest.mark.parametrize(
    "name", ["payload-unknown-field", "payload-missing-field", "payload-float", "header-algorithm-eddsa"]
)
def test_the_cddl_refuses_what_the_verifier_does(name):
    (case,) = (it for it in load_cases("encoding") if it["name"] == f"signature-{name}")
    data = bytes.fromhex(case["input"]["attestation"])
    with pytest.raises(pycddl.ValidationError):
        conforms("protected-header", cbor2.loads(data[1:])[0]) or conforms("attestation", cbor2.loads(data[1:])[2])


def test_json_outputs_fit_their_schemas(cli, key, tiny_model):
    schemas = {path.name: json.loads(path.read_text()) for path in (SPEC / "schemas").iterdir()}
    registry = Registry().with_resources((name, Resource.from_contents(it)) for name, it in schemas.items())
    peer, trust = SigningKey(), ("--trust", "me.pub", *TINY, "--json")
    peer.save("peer")
    outcome, _ = meet(make_party(tiny_model, key, peer), make_party(tiny_model, peer, key))
    refused, *read = cli(
        "read", "--inputs", write_lines("in.jsonl", [{"text": "x" * at} for at in range(30)]), *TINY, "--json", status=2
    ).lines
    cli("attest", "hi", "--log", "log.db", "--key", "me.key", *TINY)
    outputs = {
        "refused-row": [refused],
        "reading": [
            read[0],
            cli("read", "hi", *TINY, "--pack", VECTORS / "packs" / "no-template.gotpack", "--json").json,
            cli(
                "generate", "hi", "--per-token", "--key", "me.key", "--out", "x", "--max-tokens", 2, *TINY, "--json"
            ).json,
        ],
        "verdict": [
            *cli("verify", "x.gotp", "in.jsonl", outcome.save(Path()), *trust, "--trust", "peer.pub", status=1).lines,
            cli("verify", "x.gotp", "--signature-only", "--trust", "me.pub", "--json").json,
            cli("verify", "x.gotp", "--with-text", *trust).json,
            cli("verify", "x.gotp", "--signature-only", "--with-text", "--trust", "me.pub", "--json").json,
            cli("audit", "log.db", *trust).json,
        ],
        "drift": [
            cli(
                "drift",
                "--baseline",
                write_lines("a.jsonl", read),
                "--stream",
                write_lines("b.jsonl", read[:1] * 99),
                "--json",
                status=1,
            ).json
        ],
        "exchange": [outcome.to_json()],
    }
    for name, found in outputs.items():
        validator = jsonschema.Draft202012Validator(schemas[f"{name}.schema.json"], registry=registry)
        assert not validator.is_valid({})
        for output in found:
            validator.validate(output)


def test_every_reason_code_is_in_the_spec_and_in_a_vector():
    source = "".join(path.read_text() for folder in ("verifier", "gotp") for path in (ROOT / folder).rglob("*.py"))
    raised = set(re.findall(r'(?:Rejected|Unchecked)\(\s*"([a-z-]+)"', source))
    covered = {case["expect"].get("reason") for level in OFFLINE_LEVELS for case in load_cases(level)}
    assert raised <= set(re.findall(r"`([a-z-]+)`", (SPEC / "verification.md").read_text()))
    # These need a live party or faulty hardware, and have tests of their own.
    assert raised - covered == {"kernel-fault", "stale", "replayed", "no-session", "peer-refused"}
