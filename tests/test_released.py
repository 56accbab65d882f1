"""What 0.1.0 stored still opens whole. `released/write.sh` made the files, with that release's own commands."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

import gotp
import gotp_verifier
from gotp_verifier.sources.packs import SHIPPED

from .conftest import MODELS, ROOT, TINY, TINY_PACK
from .parties import make_party, meet

STORED = ROOT / "tests" / "released" / "0.1.0"
TRUST = ("--trust", "agent.pub", *TINY, "--json")
ASKED = ("--checkpoint", "audit.checkpoint", "--seed", "a seed", "--sample", 20, "--earlier", "early.checkpoint")


@pytest.fixture(autouse=True)
def stored(home):
    shutil.copytree(STORED, Path(), dirs_exist_ok=True)


def printed(name):
    """What the release itself printed."""
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def within(then, now):
    return then == {name: now.get(name) for name in then}


def reading_in(output):
    return {name: output[name] for name in ("values", "layers", "grades", "coverage", "position", "model", "pack")}


def test_the_vectors_and_the_shipped_packs_are_byte_for_byte():
    listed = [line.split("  ") for line in Path("shipped.sha256").read_text().splitlines()]
    assert len(listed) == 149
    for digest, name in listed:
        path = ROOT / name if name.startswith("test_vectors") else SHIPPED / Path(name).name
        assert hashlib.sha256(path.read_bytes()).hexdigest() == digest, name


def test_attestations_and_a_reply(cli):
    files, verdicts = (
        [*printed("folder.jsonl"), *printed("reply.json")],
        cli("verify", "folder", "reply.gotp", *TRUST).lines,
    )
    assert [within(reading_in(then), now["reading"]) for then, now in zip(files, verdicts, strict=True)] == [True] * 5
    verifier = gotp_verifier.Verifier("agent.pub", MODELS / "llama", TINY_PACK)
    turns = verifier.verify("folder/0000003.gotp").disclosure.turns
    assert [(it.role, it.text) for it in turns] == [("system", "Be brief."), ("user", "Café?"), ("assistant", "Oui.")]
    reply = verifier.verify("reply.gotp")
    assert reply.disclosure.turns[-1].text == files[-1]["reply"]
    assert len(reply.signed.payload.reply.token_readings) == 2 * 3 * len(files[-1]["tokens"]["pieces"])
    settings = cli("show", "reply.gotp", *TINY[2:], "--json").json["generated"]
    assert within({"temperature": 0.8, "top_p": 0.9, "seed": 7}, settings)


def test_attestations_of_the_real_model(real_model):
    for name in ("real", "real-reply"):
        reading = gotp.Verifier("agent.pub", real_model).verify(f"{name}.gotp").reading
        assert within(reading_in(printed(f"{name}.json")[0]), reading.to_json())


def test_a_folder_is_finished_and_not_begun_again(cli):
    Path("folder/0000004.gotp").unlink()
    told = cli("attest", "--inputs", "rows.jsonl", "--key", "agent.key", "--out", "folder", *TINY).err
    assert "1 attested into folder, 3 already there" in told
    (aside,) = Path("folder").glob("*.earlier")
    assert aside.read_bytes() == (STORED / "folder" / "0000004.disclosure").read_bytes()


def test_a_trained_pack(cli):
    own = (*TINY[:2], "--pack", "trained.gotpack", "--json")
    then = reading_in(printed("trained.json")[0])
    assert within(then, cli("verify", "trained.gotp", "--trust", "agent.pub", *own).json["reading"])
    assert within(then, cli("attest", "LOUD", "--key", "agent.key", *own).json)
    assert cli("pack", "check", "trained.gotpack", *TINY[:2], "--json").json["ok"]
    shown = cli("pack", "show", "trained.gotpack", "--json").json
    assert ([row["term"] for row in shown["terms"]], shown["evidence"]["rows"]) == (["loud"], 60)


def test_keys_rotations_and_a_revocation_list(cli):
    first, second = gotp.SigningKey.load("agent.key"), gotp.SigningKey.load("agent-2.key")
    assert (first.public, second.identity) == (gotp.PublicKey.load("agent.pub"), first.public.id)
    assert cli("verify", "rotated.gotp", *TRUST, status=1).json["reason"] == "untrusted-key"
    cli("verify", "rotated.gotp", *TRUST, "--rotations", "agent-2.rotations")
    stolen = ("verify", "stolen.gotp", *TRUST, "--trust", "stolen.pub", "--trust", "auditor.pub")
    cli(*stolen)
    assert cli(*stolen, "--revocations", "stolen.revocations", status=1).json["reason"] == "revoked-key"
    listed = gotp.Verifier("auditor.pub").verify_statement("stolen.revocations").payload
    assert (listed.keys, [pin.size for pin in listed.pins]) == ((gotp.PublicKey.load("stolen.pub").id,), [257])


def test_a_policy():
    policy = gotp.load_policy("policy.toml")
    (rules,) = policy.rules.values()
    assert (rules.packs, rules.bounds["cruelty"].max) == ((gotp.Pack.load(TINY_PACK).digest.hex(),), 1.5)
    verifier = gotp.Verifier(policy, MODELS / "llama")
    assert verifier.verify("folder/0000001.gotp").reading.values["cruelty"] < 1.5
    with pytest.raises(gotp.Refused, match="not replayed"):
        verifier.verify_signature("folder/0000001.gotp")


def test_bundles_and_an_audit_report(cli):
    (then,) = printed("audit.json")
    figures = {name: then[name] for name in ("verdict", "signer", "log", "drawn", "reproduced", "bound", "moved")}
    assert within(figures, cli("verify", "sample.bundle", *ASKED, *TRUST).json)
    whole = gotp.Verifier("agent.pub", MODELS / "llama", TINY_PACK).verify_bundle("whole.bundle")
    assert (whole.reproduced, whole.recomputed, whole.rotations, len(whole.moved)) == (377, 4, 1, 2)
    report = gotp.Verifier("auditor.pub").verify_statement("sample.audit").payload
    assert (report.reproduced, report.seed, report.head.root.hex()) == (20, "a seed", then["log"]["root"])


def test_a_log_opens_and_grows(cli):
    assert cli("log", "checkpoint", "agent.db").out == Path("audit.checkpoint").read_text()
    assert cli("log", "summary", "agent.db", "--json").lines == printed("summary.json")
    cli("log", "export", "agent.db", "--all", "--out", "again.bundle")
    assert Path("again.bundle").read_bytes() == Path("whole.bundle").read_bytes()
    drift = cli("drift", "--log", "agent.db", "--key", "agent-2.key", "--json", status=1).lines
    assert within(printed("drift.json")[0], drift[0])

    rows = "".join(f"row {at}\n" for at in range(150))
    Path("more.txt").write_text(rows)
    cli("attest", "--inputs", "more.txt", "--key", "agent-2.key", "--log", "agent.db", *TINY)
    earlier = ("--earlier", "early.checkpoint", "--earlier", "audit.checkpoint")
    found = cli("audit", "agent.db", "--all", *earlier, *TRUST).json
    assert (found["reproduced"], found["log"]["extends"]) == (377 + 150, [257, 382])
    assert "5 of 5 statements recomputed" in found["message"]


def test_a_log_with_an_erased_entry(cli):
    assert [it["erased"] for it in cli("log", "query", "erased.db", "--json").lines] == [False, True, False, False]
    found = cli("audit", "erased.db", "--trust", "peer.pub", *TINY, "--json", status=1).json
    assert (found["reproduced"], [it["reason"] for it in found["failures"]]) == (3, ["entry-withheld"])


def test_a_transcript_and_an_agents_memory(cli, tiny_model):
    (then,) = printed("exchange.json")
    rounds = cli("verify", "meeting.transcript", *TRUST, "--trust", "peer.pub").json["rounds"]
    assert [it["accepted"] for it in rounds] == [True, True]
    assert all(map(within, then["readings"], rounds[0]["readings"]))

    peer, agent, successor = (gotp.SigningKey.load(f"{name}.key") for name in ("peer", "agent", "agent-2"))
    signed_at = gotp.Verifier(["agent.pub", "peer.pub"], tiny_model, TINY_PACK).verify_transcript("meeting.transcript")
    time = signed_at[0].verdict.context.time
    remembering = make_party(tiny_model, peer, agent, memory="peer-memory.db", clock=lambda: time)
    assert remembering.session(bytes.fromhex(then["exchange"])).peer == successor.public.id

    def meeting(key, log):
        return meet(remembering, make_party(tiny_model, key, peer, log=log, clock=lambda: time))[0]

    assert [breach.rule for breach in meeting(successor, None).ours] == ["history-rewritten"]
    assert meeting(successor, "agent.db").accepted
    with pytest.raises(gotp.Rejected, match="has been replaced"):
        meeting(agent, None)
