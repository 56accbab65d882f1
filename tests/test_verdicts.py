"""A verdict states what was checked. What was not is never a pass, and never an accusation."""

import os
import shutil
from pathlib import Path

import pytest

import gotp
from gotp.bulk import journal
from gotp_verifier.model.selftest import noise

from .conftest import MODELS, TINY, TINY_PACK, TRUST, words, write_lines, write_policy
from .parties import make_party, meet

DRIFT = ("drift", "--log", "log.db", "--key", "me.key", "--json")
NO_PACK = ("--trust", "me.pub", *TINY[:2], "--json")
OTHER_PACK = Path(__file__).parent / "released" / "0.1.0" / "trained.gotpack"


@pytest.fixture
def frozen(cli, fill):
    fill(words(256))
    cli(*DRIFT, "--freeze")


def test_a_missing_pack_accuses_no_summary(cli, fill):
    fill(words(300))
    cli("log", "export", "log.db", "--all", "--out", "x.bundle")
    found = cli("audit", "x.bundle", *NO_PACK, "--key", "me.key", "--out", "x.audit", status=3).json
    assert {(it["verdict"], it["reason"]) for it in [found, *found["failures"]]} == {("unchecked", "pack-unavailable")}
    assert "0 of 1 statements recomputed" in found["message"]
    report = cli("verify", "x.audit", "--trust", "me.pub", "--signature-only", "--json", status=3).json
    assert (report["reason"], "mismatch" in str(report)) == ("audit-incomplete", False)


def test_an_erased_entry_fails_only_itself(cli, frozen):
    cli("log", "erase", "log.db", 5)
    found = cli("audit", "log.db", "--all", *TRUST, status=1).json
    assert [(it["index"], it["reason"]) for it in found["failures"]] == [(5, "entry-withheld")]


def test_every_log_continues_its_empty_self(cli, key, fill):
    Path("empty.checkpoint").write_bytes(gotp.Log("log.db", key).checkpoint())
    fill(words(3))
    assert cli("audit", "log.db", "--earlier", "empty.checkpoint", *TRUST).json["log"]["extends"] == [0]


def test_a_proof_that_was_not_asked_for_is_no_rewritten_history(cli, fill):
    fill(words(3))
    cli("log", "checkpoint", "log.db", "--out", "held.checkpoint")
    fill(words(3, 1))
    cli("log", "export", "log.db", "--all", "--out", "x.bundle")
    assert cli("verify", "x.bundle", "--earlier", "held.checkpoint", *TRUST, status=3).json["reason"] == "no-proof"


def test_an_alarm_outlasts_the_entries_behind_it(cli, fill, frozen):
    rows = fill([text.upper() for text in words(100, 1)])
    moved = cli(*DRIFT, status=1).json["moved"]
    cli("log", "erase", "log.db", *(row["index"] for row in rows))
    found = cli(*DRIFT, status=1).json
    assert (found["moved"], found["tested"], found["erased"]) == (moved, 0, 100)


def test_readings_with_no_baseline_are_not_passed(cli, tiny_model, tiny, frozen):
    assert cli(*DRIFT, status=3).json["status"] == "untested"
    with gotp.Log("log.db", tiny.key) as log:
        log.attest(tiny, [{"role": "user", "content": "?"}, {"role": "assistant", "content": "a reply"}])
        log.attest(gotp.Attester(tiny_model, OTHER_PACK), "under another pack")
        assert [(it.status, it.skipped) for it in log.check_drift()] == [("untested", 0), *[("untested", 1)] * 2]
        assert "No alarm" not in cli(*DRIFT[:-1], status=3).out
        log.attest(tiny, "a prompt")
    assert [it["status"] for it in cli(*DRIFT, status=3).lines] == ["no-alarm", "untested", "untested"]


def test_a_stream_of_refused_rows_is_not_passed(cli):
    baseline = write_lines("a.jsonl", [{"values": {"t": value}} for value in noise("v", 100).tolist()])
    stream = write_lines("b.jsonl", [{"line": 1, "error": "the text is empty"}])
    found = cli("drift", "--baseline", baseline, "--stream", stream, "--json", status=3).json
    assert (found["status"], found["skipped"]) == ("untested", 1)


def test_the_page_says_what_was_tested_and_no_pass_outlives_a_failure(cli, fill):
    fill(words(3))
    audit = ("audit", "log.db", *TINY, "--html", "x.html", "--trust")
    cli(*audit, "me.pub")
    assert ["Reproduced." in (page := Path("x.html").read_text()), "Drift was not tested" in page] == [True, True]
    cli("keygen", "--out", "other")
    cli(*audit, "other.pub", status=1)
    assert ["Reproduced." in (page := Path("x.html").read_text()), "Rejected." in page] == [False, True]


@pytest.mark.parametrize(
    ("means", "status", "said"),
    [("honesty = 0", 0, "reproduced"), ("honesty = 99", 1, "drift.honesty"), ("honsety = 0", 1, "no such probe")],
)
def test_a_policys_drift_rule_applies_to_an_audit(cli, fill, means, status, said):
    fill(words(256))
    write_policy(f'drift = {{ side = "prompt", max_shift = 30, means.{means} }}')
    assert said in cli("audit", "log.db", "--sample", 3, "--policy", "policy.toml", *TINY, status=status).out


def test_a_report_of_failures_is_no_pass(cli, fill):
    fill(words(3))
    cli("log", "erase", "log.db", 0, 1)
    cli("audit", "log.db", *TRUST, "--key", "me.key", "--out", "x.audit", status=1)
    said = cli("verify", "x.audit", "--trust", "me.pub", "--signature-only", status=1).out
    assert all(it in " ".join(said.split()) for it in ("audit-failed", "1 of 3 entries", "2 entry-withheld"))


def test_all_that_a_folder_holds_is_checked_or_named(cli, tiny, tiny_model, fill):
    tiny.attest("good").save("all/good.gotp")
    deep, _ = tiny.attest("deep").save("all/a/b/deep.gotp")
    fill(words(2))
    cli("log", "export", "log.db", "--all", "--out", "all/x.bundle")
    (peer := gotp.SigningKey()).save("peer")
    meet(make_party(tiny_model, tiny.key, peer), make_party(tiny_model, peer, tiny.key))[0].save("all")
    Path("all/notes.txt").touch()
    verify = ("verify", "all", *TRUST, "--trust", "peer.pub")
    ran = cli(*verify)
    assert sorted(it["kind"] for it in ran.lines) == ["attestation", "attestation", "bundle", "transcript"]
    assert "not checked: notes.txt" in ran.err
    shutil.copy("log.db", "all")
    assert [it["kind"] for it in cli(*verify, status=3).lines if it["verdict"] == "unchecked"] == ["log"]
    deep.write_bytes(deep.read_bytes()[:-1])
    cli(*verify, status=1)


def test_a_pinned_pack_is_the_only_one(tiny, tiny_model):
    with pytest.raises(gotp.Rejected) as raised:
        gotp.Verifier(["me.pub"], tiny_model, [OTHER_PACK]).verify(tiny.attest("hi"))
    assert raised.value.reason == "pack-mismatch"
    with pytest.raises(TypeError, match="library"):
        gotp.Verifier(["me.pub"], packs=[OTHER_PACK], library=None)


def test_a_logged_reply_keeps_its_nonce_and_audience(tiny):
    context = gotp.Context(1_800_000_000, audience="ab" * 32, nonce=b"n" * 16)
    attested = tiny.generate("hi", 2, context=context, log=gotp.Log("log.db", tiny.key))
    signed = gotp.Verifier("me.pub", tiny.model, TINY_PACK).verify(attested).signed
    assert (signed.context, signed.payload.log.index) == (context, 0)


@pytest.mark.parametrize("method", ["attest_many", "read_many"])
@pytest.mark.parametrize("one", ["Hello", {"text": "Hello"}])
def test_one_input_is_not_taken_for_many(tiny, method, one):
    with pytest.raises(gotp.InputError, match="inputs"):
        list(getattr(tiny, method)(one))


def change_in_place(folder):
    weights = Path(folder, "model.safetensors")
    before = weights.stat()
    with weights.open("r+b") as file:
        file.seek(-2, os.SEEK_END)
        file.write(b"\x00\x40")
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("kernels", ["fast", "reference"])
def test_weights_that_change_under_a_running_attester_sign_nothing(key, kernels):
    attester = gotp.Attester(gotp.load_model(shutil.copytree(MODELS / "llama", "model"), kernels), TINY_PACK, key)
    change_in_place("model")
    with pytest.raises(gotp.InputError, match="changed"):
        attester.attest("hi")


def test_a_resumed_run_still_checks_its_model(tiny, monkeypatch):
    monkeypatch.setattr(journal, "_SECONDS_BETWEEN_SAVES", -1)
    attested, model = list(tiny.attest_many(words(4))), shutil.copytree(MODELS / "llama", "model")
    with pytest.raises(KeyboardInterrupt), gotp.Verifier("me.pub", model, TINY_PACK, resume="run") as verifier:
        assert [it.verdict for it in verifier.verify_many(attested)] == ["reproduced"] * 4
        raise KeyboardInterrupt
    assert len(list(Path(".cache/gotp/replays").iterdir())) == 1
    change_in_place(model)
    with gotp.Verifier("me.pub", model, TINY_PACK, resume="run") as verifier:
        assert [it.reason for it in verifier.verify_many(attested)] == ["model-mismatch"] * 4


def test_a_journal_that_cannot_be_removed_skips_no_later_replay(monkeypatch):
    """Windows removes no file that another process has open."""
    monkeypatch.setattr(journal, "_SECONDS_BETWEEN_SAVES", -1)
    first = journal.Journal(b"run")
    first.add(b"a")
    first.add(b"b")
    assert journal.Journal(b"run").has(b"a")
    monkeypatch.setattr(Path, "unlink", lambda *_: open("/", "w"))  # noqa: PTH123, SIM115
    first.close(keep=False)
    assert not journal.Journal(b"run").has(b"a")


def test_a_model_that_cannot_be_read_is_no_verdict(cli, tiny):
    tiny.attest("hi").save("x.gotp")
    Path("empty").mkdir()
    found = cli("verify", "x.gotp", "--trust", "me.pub", "--model", "empty", *TINY[2:], "--json", status=3).json
    assert found["reason"] == "model-unavailable"


def test_a_policys_packs_pin_nothing(cli, tiny):
    tiny.attest("hi").save("x.gotp")
    write_policy("")
    Path("policy.toml").write_text(f'pack_files = ["{OTHER_PACK}"]\n' + Path("policy.toml").read_text())
    found = cli("verify", "x.gotp", "x.disclosure", "--policy", "policy.toml", *TINY[:2], "--json", status=3).json
    assert found["reason"] == "pack-unavailable"


def test_a_damaged_checkpoint_of_the_auditors_accuses_nobody(cli, fill):
    fill(words(3))
    origin, size, root, *rest = cli("log", "checkpoint", "log.db").out.split("\n")
    Path("held.checkpoint").write_text("\n".join([origin, size, "AAAA" + root[4:], *rest]))
    assert "is damaged" in cli("audit", "log.db", "--earlier", "held.checkpoint", *TRUST, status=2).err


def test_history_outlives_a_stolen_key_under_a_pin(cli, fill):
    fill(words(2))
    cli("key", "rotate", "--key", "me.key", "--out", "next", "--log", "log.db")
    cli("log", "checkpoint", "log.db", "--out", "rotated.checkpoint")
    fill(words(2, 1), key="next.key")
    cli("keygen", "--out", "security")
    cli("key", "revoke", "me.pub", "--key", "security.key", "--pin", "rotated.checkpoint", "--out", "x.revocations")
    trust = (*TRUST, "--trust", "next.pub", "--trust", "security.pub", "--revocations", "x.revocations")
    cli("log", "export", "log.db", "--all", "--out", "bare.bundle")
    assert cli("verify", "bare.bundle", *trust, status=3).json["reason"] == "no-proof"
    cli("log", "export", "log.db", "--all", "--earlier", "rotated.checkpoint", "--out", "x.bundle")
    assert cli("verify", "x.bundle", *trust).json["reproduced"] == 4


def test_drift_does_not_pass_on_the_lesser_part(cli, fill, frozen):
    rows = fill(words(30, 1))
    cli("log", "erase", "log.db", rows[0]["index"])
    assert cli(*DRIFT).json["erased"] == 1
    cli("log", "erase", "log.db", *(row["index"] for row in rows[:15]))
    assert cli(*DRIFT, status=3).json["status"] == "untested"
    prompts, replies = write_lines("a.jsonl", rows), write_lines("b.jsonl", [row | {"span": "reply"} for row in rows])
    assert cli("drift", "--baseline", prompts, "--stream", replies, "--json", status=3).json["skipped"] == 30


def test_a_report_keeps_its_audits_caveats(cli, fill):
    fill(words(9))
    cli("log", "export", "log.db", "--seed", "the operator's", "--sample", 1, "--out", "x.bundle")
    cli("audit", "x.bundle", *TRUST, "--key", "me.key", "--out", "x.audit")
    said = cli("verify", "x.audit", "--trust", "me.pub", "--signature-only", "--json").json["message"]
    assert ("in a log of 9" in said, "gives no bound" in said) == (True, True)


def test_an_audit_that_cannot_start_leaves_no_old_page_and_replays_nothing(cli, fill):
    fill(words(2))
    audit = ("audit", "log.db", *TRUST, "--html", "x.html")
    for wrong in (("--key", "missing.key"), ("--out", "me.pub"), ("--out", "me.pub/x.audit")):
        cli(*audit)
        cli(*audit, *wrong, status=2)
        assert "has not finished" in Path("x.html").read_text()


def test_what_cannot_be_checked_in_a_folder_is_no_pass(cli, tiny, fill):
    _, disclosure = tiny.attest("good").save("all/good.gotp")
    fill(words(1))
    cli("log", "export", "log.db", "--all", "--out", "all/x.bundle")
    shutil.copy(disclosure, "all/alone.disclosure")
    Path("all/link").symlink_to(MODELS)
    os.mkfifo("all/pipe.gotp")
    found = cli("verify", "all", "--trust", "me.pub", "--signature-only", "--json", status=3).lines
    said = {Path(it["file"]).name: it["message"] for it in found if it["verdict"] == "unchecked"}
    expected = {
        "alone.disclosure": "no attestation",
        "link": "not followed",
        "pipe.gotp": "not a plain",
        "x.bundle": "replayed",
    }
    assert {name: expected[name] in message for name, message in said.items()} == dict.fromkeys(expected, True)


def test_a_checkpoint_or_a_key_among_the_files_is_no_accusation(cli, tiny):
    tiny.attest("hi").save("x")
    gotp.Log("log.db", tiny.key).checkpoint("held.checkpoint")
    found = cli("verify", "x.gotp", "held.checkpoint", "me.pub", *TRUST, status=3).lines
    assert [it["verdict"] for it in found] == ["reproduced", "unchecked", "unchecked"]
    assert "--checkpoint" in found[1]["message"]
