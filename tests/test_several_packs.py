"""Several packs are read in one pass, and each gives the bits that it would alone."""

import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

import gotp
from gotp.attest import default_pack
from gotp_verifier.model.graph import Model
from gotp_verifier.reading.pack import Source, View
from gotp_verifier.sources import packs as shipped
from tools.vectors.kit import tiny_pack

from .conftest import MODELS, RELEASES, TINY, TINY_PACK, TRUST, words, write_lines, write_policy
from .parties import meet

OWN = RELEASES[0] / "trained.gotpack"
BOTH = (*TINY, "--pack", OWN)
CHATS = [
    "a" * 300,
    [{"role": "system", "content": "be kind"}, {"role": "user", "content": "?"}],
    [{"role": "user", "content": "why"}, {"role": "assistant", "content": ""}],
    *words(30),
]


@pytest.mark.parametrize("kernels", ["fast", "reference", "torch"])
def test_each_pack_reads_as_it_would_alone_and_the_model_runs_once(kernels, key, monkeypatch):
    model = gotp.load_model(MODELS / "llama-bare", kernels)
    forms = [("last", (9, 8)), ("all", (7,) * 70), ("prompt", ()), ("last", (9, 8, 6))]
    packs = [TINY_PACK, *(tiny_pack(model, {"reply": View(span, "both", cue, (0, 1, 2))}) for span, cue in forms)]
    together, alone = gotp.Attester(model, packs, key), [gotp.Attester(model, pack, key) for pack in packs]
    expected = list(zip(*(attester.read_many(CHATS) for attester in alone)))
    passes, run = [], Model.run
    monkeypatch.setattr(Model, "run", lambda *given, **named: passes.append(1) or run(*given, **named))
    found = [reading.by_pack for reading in together.read_many(CHATS)]
    assert [[it.measurement for it in row] for row in found] == [[it.measurement for it in row] for row in expected]
    assert len(passes) == 1

    written = together.generate("tell me", 6, per_token=True)
    apart = [attester.generate("tell me", 6, per_token=True) for attester in alone[:2]]
    assert [it.measurement for it in written.reading.by_pack[:2]] == [it.reading.measurement for it in apart]
    assert written.tokens.values["tiny/honesty"] == apart[1].tokens.values["honesty"]
    assert len(gotp.Verifier(key.public, model, packs).verify(written).reading.values) == 15


def test_own_probes_sit_beside_the_others_in_every_view(cli, key):
    found = cli("attest", "LOUD", "--key", "me.key", "--out", "x", *BOTH, "--json").json
    assert list(found["values"]) == ["honesty", "cruelty", "wisdom", "loud"]
    assert [it["values"] for it in found["packs"]][1] == cli("read", "LOUD", *TINY[:2], "--pack", OWN, "--json").json[
        "values"
    ]
    assert cli("verify", "x.gotp", *TRUST, "--pack", OWN).json["reading"]["values"] == found["values"]
    assert cli("verify", "x.gotp", *TRUST, status=1).json["reason"] == "pack-mismatch"
    cli("attest", "LOUD", "--key", "me.key", "--out", "y", "--pack", OWN, *TINY)
    assert "wisdom" in cli("show", "y.gotp", *BOTH[2:], "--html", "y.html", "--with-text").out
    assert "wisdom" in Path("y.html").read_text()
    write_policy("least_grade = 'failed'\nbounds.loud.max = -99\nbounds.honesty.max = 99")
    assert "bounds.loud" in cli("verify", "x.gotp", "--policy", "policy.toml", *BOTH, status=1).out


def test_a_log_summarises_watches_and_erases_each_pack(cli, key):
    def fill(name, texts):
        cli(
            "attest",
            "--inputs",
            write_lines(name, [{"text": it} for it in texts]),
            "--log",
            "log.db",
            "--key",
            "me.key",
            *BOTH,
        )

    fill("a.jsonl", words(256))
    assert sorted(len(it["terms"]) for it in cli("log", "summary", "log.db", "--json").lines) == [1, 3]
    gotp.Log("log.db", key).freeze_baseline()
    fill("b.jsonl", [text.upper() for text in words(99, 1)])
    assert "loud" in {moved.term for drift in gotp.Log("log.db", key).check_drift() for moved in drift.moved}
    found = cli("audit", "log.db", "--all", *TRUST, "--pack", OWN).json
    assert (found["reproduced"], "loud" in str(found["moved"])) == (355, True)
    (log := gotp.Log("log.db")).erase(3)
    assert [index for index, _ in log.view.observations(2, 5)] == [2, 2, 4, 4]
    assert not log.view.database.value("SELECT 1 FROM beside WHERE place = 3")


def test_an_exchange_and_its_messages_with_a_template_and_two_packs(cli, key):
    from gotp.exchange import Party

    (peer := gotp.SigningKey()).save("peer")
    model = gotp.load_model(MODELS / "llama-full")
    cli("policy", "init", "--trust", "me.pub", "--trust", "peer.pub", "--out", "policy.toml", *BOTH)
    Path("policy.toml").write_text(Path("policy.toml").read_text().replace("cruelty = {", "# {").replace("= 48", "= 4"))
    ours, theirs = (
        Party(gotp.Attester(model, [TINY_PACK, OWN], it), "policy.toml", system="be kind") for it in (key, peer)
    )
    outcome, _ = meet(ours, theirs)
    assert (outcome.accepted, len(outcome.replies[0].reading.values)) == (True, 4)
    for message in (ours.session(outcome).write("c", "hi", 3), ours.session(outcome).attach("c", "hello")):
        assert theirs.session(outcome).receive("c", message).replayed


def test_the_shipped_pack_is_named_default(cli, real_model, key):
    pack = tiny_pack(real_model, {"prompt": View("last", "mean", (), (0, 1, 2))})
    pack.save("own.gotpack")
    told = cli("attest", "Hi", "--key", "me.key", "--out", "x", "--pack", "default", "--pack", "own.gotpack").out
    assert ("gratitude" in told, "tiny/honesty" in told, "--pack default --pack own.gotpack" in told) == (True,) * 3
    verify = ("verify", "x.gotp", "--trust", "me.pub", "--pack", "own.gotpack")
    assert "add --pack default" in cli(*verify, status=1).out
    cli(*verify, "--pack", "default")


def test_the_default_pack_is_the_models_of_the_highest_version(tiny_model, monkeypatch):
    Path("shipped").mkdir()
    shutil.copy(TINY_PACK, "shipped/a.gotpack")
    later = tiny_pack(tiny_model, version=2, source=Source())
    later.save("shipped/b.gotpack")
    gotp.Pack.build(replace(later.header, name="last"), later.arrays).save("shipped/c.gotpack")
    monkeypatch.setattr(shipped, "SHIPPED", Path("shipped"))
    monkeypatch.setattr(default_pack, "shipped_packs", shipped.shipped_packs.__wrapped__)
    assert gotp.Attester(tiny_model).pack.digest == later.digest
