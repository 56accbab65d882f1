"""The public Python API: that it is documented, takes what callers have, and covers the commands."""

import importlib
import inspect
import logging
import re
from functools import cached_property
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

import gotp
import gotp_verifier
from gotp import research
from gotp.exchange import Party, forget_peer, write_starter_policy

from .conftest import MODELS, ROOT, TINY_PACK, write_lines
from .parties import meet

LAB = [f"gotp.research.lab.{name}" for name in ("confidence", "onset", "panel", "stop")]
PUBLIC = ["gotp", "gotp_verifier", "gotp.exchange", "gotp.monitor", "gotp.research", "gotp.conformance", *LAB]
LLAMA = MODELS / "llama"


def public_objects():
    for module in map(importlib.import_module, PUBLIC):
        for name in module.__all__:
            if callable(value := getattr(module, name)):
                yield f"{module.__name__}.{name}", value
            for member, inner in vars(value).items() if inspect.isclass(value) else ():
                inner = inner.__func__ if isinstance(inner, classmethod | staticmethod) else inner
                if not member.startswith("_") and (
                    inspect.isfunction(inner) or isinstance(inner, property | cached_property)
                ):
                    yield f"{module.__name__}.{name}.{member}", inner


def test_each_public_name_says_what_it_does_takes_returns_and_raises():
    gaps = []
    for name, value in public_objects():
        text = value.__doc__ or ""
        function = vars(value).get("__init__") if inspect.isclass(value) else value
        if not text.strip():
            gaps.append(f"{name} has no docstring")
        if text.startswith("Internal.") or not inspect.isfunction(function):
            continue
        written = function.__code__.co_filename.startswith(str(ROOT))  # and not made by a dataclass or a protocol
        signature = inspect.signature(function)
        if written and not (inspect.isclass(value) and issubclass(value, Exception)):
            gaps += [
                f"{name}: {it}" for it in signature.parameters if it not in ("self", "cls") and f" {it}: " not in text
            ]
        if signature.return_annotation not in (None, signature.empty) and "Returns:" not in text:
            gaps.append(f"{name}: Returns")
        if written and re.search(r"^ +raise ", inspect.getsource(function), re.MULTILINE) and "Raises:" not in text:
            gaps.append(f"{name}: Raises")
    assert gaps == []


def test_the_guide_names_all_that_is_public():
    guide = (ROOT / "docs" / "python.md").read_text()
    names = {name for module in PUBLIC for name in importlib.import_module(module).__all__}
    assert [name for name in sorted(names) if not re.search(rf"\b{name}\b", guide)] == []


def test_the_cores_decisions_name_no_option_and_no_command():
    core = Path(gotp_verifier.__file__).parent
    sources = {path: path.read_text() for path in core.rglob("*.py") if path.parent.name != "cli"}
    assert len(sources) > 50
    assert [path.name for path, text in sources.items() if re.search(r" --[a-z]|`gotp [a-z]", text)] == []


@pytest.mark.parametrize("kind", [str, Path])
def test_paths_work_wherever_keys_packs_and_models_do(key, kind):
    model, pack, private, public = map(kind, (LLAMA, TINY_PACK, "me.key", "me.pub"))
    attester = gotp.Attester(model, pack, private)
    attester.attest("hello").save(kind("x.gotp"))
    for verifier in (gotp.Verifier(public, model, pack), gotp_verifier.Verifier([public], model, [pack])):
        assert verifier.verify(kind("x.gotp")).reading.values == gotp.show(kind("x.gotp"), pack).reading.values
    assert gotp.Log(kind("log.db"), private).attest(attester, "hello")[0] == 0
    assert [it["index"] for it in gotp.Log(kind("log.db")).query(model=model, signer=public)] == [0]
    gotp.SigningKey().save("peer")
    write_starter_policy(kind("policy.toml"), kind("peer.pub"), pack=pack)
    peer = Party(gotp.Attester(attester.model, pack, kind("peer.key")), gotp.Policy.trusting(public))
    assert meet(peer, Party(attester, kind("policy.toml"), log=kind("log.db")))[0].ours == []
    assert [forget_peer(public, kind("peer.key")) for _ in range(2)] == [True, False]


@pytest.mark.parametrize("verifier", [gotp.Verifier, gotp_verifier.Verifier])
def test_a_verifier_applies_its_policy(tiny, verifier):
    attested = tiny.attest("hello")
    attested.save("x.gotp")
    value = attested.reading.values["honesty"]

    def policy(most):
        rules = f"[rules.default.bounds]\nhonesty = {{ max = {most} }}"
        Path("policy.toml").write_text(f'version = 1\n[[peers]]\nkey = "me.pub"\n{rules}')
        return "policy.toml"

    assert verifier(policy=policy(value), model=tiny.model, packs=tiny.pack).verify("x.gotp")
    for strict in (policy(value - 0.01), gotp.load_policy("policy.toml")):
        with pytest.raises(gotp.Refused) as caught:
            verifier(strict, tiny.model, tiny.pack).verify("x.gotp")
        assert [breach.rule for breach in caught.value.breaches] == ["bounds.honesty"]
        assert [it.reason for it in verifier(strict, tiny.model, tiny.pack).verify_many(["x.gotp"])] == ["policy"]
    with pytest.raises(gotp.InputError, match="either"):
        verifier("me.pub", policy="policy.toml")


def test_an_operator_and_an_auditor_need_no_command(tiny):
    log, rows = gotp.Log("log.db", tiny.key), write_lines("in.jsonl", [{"text": f"n{at}"} for at in range(260)] + [{}])
    assert gotp.attest_file(rows, tiny.model, tiny.pack, log=log) == gotp.RowCounts(260, 0, 1)
    assert [it.error is None for it in gotp.read_file(rows, tiny.model, tiny.pack)] == [True] * 260 + [False]
    early, _ = log.checkpoint(), log.freeze_baseline()
    log.attest_many(tiny, ["ZZZZZZZZ"] * 60)
    (drift,) = log.check_drift()
    assert (drift.alarm, drift.tested, log.summary()[0]["count"]) == (True, 60, 256)
    asked = {"checkpoint": log.checkpoint(), "seed": "s", "sample": 30, "earlier": early}
    log.export("x.bundle", **asked)
    verifier = gotp.Verifier("me.pub", tiny.model, tiny.pack)
    result = gotp.audit("x.bundle", verifier, tiny.key, out="x.audit", **asked)
    assert (result.verdict, result.findings.moved) == ("reproduced", drift.moved)
    assert verifier.verify_statement("x.audit").payload.reproduced == 30

    log.erase(3)
    log.export("all.bundle", everything=True)
    with pytest.raises(gotp.Rejected) as caught:
        verifier.verify_bundle("all.bundle")
    assert (caught.value.findings.reproduced, gotp.audit("log.db", verifier, everything=True).verdict) == (
        319,
        "rejected",
    )
    gotp.revoke("me.pub", "x.revocations", tiny.key)
    with pytest.raises(gotp.Rejected, match="revoked"):
        gotp.Verifier("me.pub", revocations="x.revocations").verify_bundle("x.bundle")
    with pytest.raises(gotp.InputError, match="no key"):
        gotp.Log("log.db").attest(tiny, "hello")


def test_research_needs_no_command(tiny):
    assert research.steer(tiny, "tell me", research.Steering("honesty", 0), 8) == tiny.generate("tell me", 8).text
    assert research.diff(tiny.model, MODELS / "llama-sharded", tiny.pack, inputs=["a", "b"])["same_model"]


class KeyService:
    """As a KMS client is: it can sign, and the key cannot be got out."""

    def __init__(self):
        key = Ed25519PrivateKey.generate()
        self.public, self.sign = gotp.PublicKey(key.public_key().public_bytes_raw()), key.sign


def test_a_key_can_live_elsewhere(tiny_model, key):
    service, later = KeyService(), KeyService()
    attester, log = gotp.Attester(tiny_model, TINY_PACK, service), gotp.Log("log.db", service)
    attester.generate("hi", 3).save("x.gotp")
    log.attest(attester, "one")
    log.rotate("second", later)
    assert sorted(path.name for path in Path().glob("second*")) == ["second.pub", "second.rotations"]
    gotp.Log("log.db", gotp.SigningKey(later, "second.rotations")).attest(attester, "two")
    verifier = gotp.Verifier(service.public, tiny_model, TINY_PACK)
    assert (verifier.verify("x.gotp").signed.signer, gotp.audit("log.db", verifier, later).findings.reproduced) == (
        service.public,
        2,
    )
    peer = Party(gotp.Attester(tiny_model, TINY_PACK, key), gotp.Policy.trusting(service.public))
    assert meet(Party(attester, gotp.Policy.trusting(key.public)), peer)[0].accepted
    with pytest.raises(gotp.InputError, match="another key"):
        gotp.SigningKey(service, "second.rotations")


def test_a_key_service_that_fails_costs_the_log_nothing(tiny):
    service = KeyService()
    log, good = gotp.Log("log.db", service), service.sign
    log.attest(tiny, "one")
    before = log.checkpoint()

    def down_for_checkpoints(message):
        if message.startswith(b"gotp/"):
            raise ConnectionError
        return good(message)

    for sign, error in ((KeyService().sign, gotp.InputError), (down_for_checkpoints, ConnectionError)):
        service.sign = sign
        with pytest.raises(error):
            log.attest(tiny, "two")
        assert log.checkpoint() == before
    service.sign = good
    assert log.attest(tiny, "two")[0] == 1


def test_the_library_logs_and_never_prints(key, capfd, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("gotp"), "handlers", [])  # a command that ran in this process leaves one
    caplog.set_level(logging.DEBUG, "gotp")
    gotp.attest_file(write_lines("in.jsonl", [{"text": "a secret"}, {}]), LLAMA, TINY_PACK, key, log="log.db")
    assert capfd.readouterr() == ("", "")
    assert ("loading llama" in caplog.text, "log.db" in caplog.text, "secret" in caplog.text) == (True, True, False)
