"""The log, its audits and its drift alarms, through the commands."""

import json
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gotp import InputError, SigningKey
from gotp.log.store import Log
from gotp_verifier.audit import merkle
from gotp_verifier.audit.drift import BaselineBuilder, DriftTest
from gotp_verifier.audit.findings import upper_bound
from gotp_verifier.audit.tally import Observation, merge, tally
from gotp_verifier.wire import cbor
from tools.vectors.log import History
from tools.vectors.models import CONFIGS, tensors, write_model

from .conftest import MODELS, TINY, TRUST, words, write_lines


def execute(script, path="log.db"):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


@given(st.integers(1, 70), st.data())
def test_every_proof_checks(size, data):
    history, index = History([(bytes([at]), None) for at in range(size)]), data.draw(st.integers(0, size - 1))
    root, leaf = history.head().root, merkle.leaf_hash(cbor.sha256(bytes([index])))
    assert merkle.includes(size, root, index, leaf, history.tree.inclusion(index, size))
    assert merkle.extends(
        index + 1, history.head(index + 1).root, size, root, history.tree.consistency(index + 1, size)
    )


def test_an_audit_from_checkpoint_to_report(cli, fill):
    fill(words(100))
    cli("log", "checkpoint", "log.db", "--out", "old.checkpoint")
    assert fill(words(500, 1))[-1]["index"] == 601
    cli("log", "checkpoint", "log.db", "--out", "now.checkpoint")
    fill(["logged after the checkpoint was fixed"])
    fixed = ("--checkpoint", "now.checkpoint", "--seed", "s3", "--earlier", "old.checkpoint")
    cli("log", "export", "log.db", *fixed, "--out", "x.bundle")
    assert sum(text.encode() in Path("x.bundle").read_bytes() for text in words(100) + words(500, 1)) == 300
    found = cli("audit", "x.bundle", *fixed, *TRUST, "--key", "me.key", "--out", "x.audit").json
    assert "300 of 300 reproduced: under 1% of logged attestations are false, at 95% confidence" in found["message"]
    assert (
        cli("verify", "x.audit", "--trust", "me.pub", "--json", "--signature-only").json["statement"]["reproduced"]
        == 300
    )
    assert cli("verify", "x.audit", *TRUST, status=3).json["verdict"] == "unchecked"
    assert cli("verify", "x.bundle", *TRUST).json["bound"] is None
    done = subprocess.run(["gotp-verify", "x.bundle", *fixed, *TRUST], capture_output=True, check=True)
    assert json.loads(done.stdout)["bound"] == found["bound"]
    assert "2 of 2 statements recomputed" in cli("audit", "log.db", "--all", *TRUST).json["message"]
    assert cli("log", "summary", "log.db", "--json").json["count"] == 511


def test_the_bound_is_clopper_pearsons():
    from scipy.stats import beta

    assert [upper_bound(failed, 300) for failed in (0, 7)] == pytest.approx(beta.ppf(0.95, [1, 8], [300, 293]))


@pytest.mark.parametrize(
    ("tampering", "reason"),
    [
        (
            "UPDATE private SET attestation = (SELECT attestation FROM private WHERE place = 4) WHERE place = 3",
            "entry-mismatch",
        ),
        ("DELETE FROM entries WHERE place = 3", "bad-inclusion"),
        ("UPDATE entries SET place = -place - 1; UPDATE entries SET place = place + 10", "bad-inclusion"),
        ("DELETE FROM private WHERE place = 3", "entry-withheld"),
    ],
    ids=["edited", "deleted", "reordered", "withheld"],
)
def test_tampering_is_found(cli, fill, tampering, reason):
    fill(words(10))
    execute(tampering)
    assert cli("audit", "log.db", "--all", *TRUST, status=1).json["reason"] == reason


def test_truncating_and_forking_are_found(cli, fill):
    fill(words(5))
    shutil.copy("log.db", "other.db")
    fill(words(5, 1))
    cli("log", "checkpoint", "log.db", "--out", "held.checkpoint")
    for more in (1, 4, 3):
        fill(words(more, 2 + more), "other.db")
        assert (
            cli("audit", "other.db", "--earlier", "held.checkpoint", *TRUST, status=1).json["reason"]
            == "history-rewritten"
        )


def test_a_damaged_log_signs_nothing_more(fill, tiny):
    fill(words(4))
    execute("UPDATE nodes SET hash = zeroblob(32)")
    with pytest.raises(InputError, match="damaged"):
        Log("log.db", tiny.key).attest(tiny, "more")


def test_erasing_leaves_no_trace_and_breaks_no_proof(cli, fill):
    fill(["kept", "a secret to forget", "kept too"])
    before = cli("log", "checkpoint", "log.db").out
    cli("log", "erase", "log.db", 1, 7, status=2)
    assert b"secret" in Path("log.db").read_bytes()
    cli("log", "erase", "log.db", 1)
    assert not any(b"secret" in path.read_bytes() for path in Path().glob("log.db*"))
    assert (cli("log", "checkpoint", "log.db").out, Path("log.db").stat().st_mode & 0o777) == (before, 0o600)
    assert [it["erased"] for it in cli("log", "query", "log.db", "--json").lines] == [False, True, False]
    found = cli("audit", "log.db", *TRUST, status=1).json
    assert (found["reproduced"], found["drawn"], found["reason"]) == (2, 3, "entry-withheld")


def test_a_generated_reply_is_logged_and_replayed(cli, key):
    reply = cli("generate", "hi", "--max-tokens", 5, "--log", "log.db", "--key", "me.key", *TINY, "--json").json[
        "reply"
    ]
    assert reply.encode() in Path("log.db").read_bytes()
    assert cli("audit", "log.db", *TRUST).json["reproduced"] == 1


def test_an_erased_line_is_not_logged_again_and_an_old_empty_file_is_made_private(cli, key):
    Path("log.db").touch(0o644)
    arguments = (
        "attest",
        "--inputs",
        write_lines("in.jsonl", [{"text": "secret"}]),
        "--log",
        "log.db",
        "--key",
        "me.key",
        *TINY,
    )
    cli(*arguments)
    cli("log", "erase", "log.db", 0)
    assert "1 that were erased are not logged again" in cli(*arguments).err
    assert (b"secret" in Path("log.db").read_bytes(), Path("log.db").stat().st_mode & 0o777) == (False, 0o600)


def test_an_audit_that_lacks_the_model_accuses_nobody(cli, fill):
    fill(words(5))
    found = cli("audit", "log.db", "--trust", "me.pub", *TINY[2:], "--json", status=3).json
    assert (found["reason"], found["bound"], "false" in found["message"]) == ("model-unavailable", None, False)


def test_no_bound_rests_on_a_seed_that_the_operator_may_have_known(cli, fill):
    fill(words(5))
    assert [cli("audit", "log.db", *TRUST, *seed).json["bound"] is None for seed in ((), ("--seed", "s"))] == [
        False,
        True,
    ]


def test_a_baseline_holds_only_what_the_summaries_count(cli, fill, tiny):
    """Otherwise subtracting them would give single inputs away."""
    log, freeze = Log("log.db", tiny.key), ("drift", "--log", "log.db", "--key", "me.key", "--freeze", "--json")
    with log.writer.writing():
        log.attest(tiny, "the one prompt")
        for text in words(255):
            log.attest(tiny, [{"role": "user", "content": "?"}, {"role": "assistant", "content": text}])
    fill(words(510, 1))
    assert {it["side"]: it["baseline"] for it in cli(*freeze).lines} == {"reply": 255, "prompt": 510}
    fill(words(255, 2))
    cli(*freeze)
    assert "8 of 8 statements recomputed" in cli("audit", "log.db", "--all", *TRUST).json["message"]
    cli("log", "erase", "log.db", 600)
    assert {it["side"]: it["baseline"] for it in cli(*freeze).lines} == {"reply": 255, "prompt": 253}


def test_queries(cli, fill):
    rows = fill(words(30))
    SigningKey().save("other")

    def count(*filters):
        return len(cli("log", "query", "log.db", *filters, "--json").lines)

    assert count("--coverage", rows[0]["coverage"]) == sum(row["coverage"] == rows[0]["coverage"] for row in rows)
    assert [count("--since", "2001-01-01"), count("--until", "2001-01-01T00:00:00+01:00")] == [30, 0]
    assert [count("--signer", "me.pub"), count("--signer", "other.pub")] == [30, 0]
    assert [count("--model", it) for it in (rows[0]["model"][:12], MODELS / "llama", MODELS / "gpt2")] == [30, 30, 0]


def test_a_file_is_logged_once_and_a_pipe_as_it_comes(cli, key):
    arguments = ("attest", "--log", "log.db", "--key", "me.key", *TINY, "--json", "--inputs")
    write_lines("in.jsonl", [{"text": "same"}] * 2)
    assert [len(cli(*arguments, "in.jsonl").lines) for _ in range(2)] == [2, 0]
    reply = {"choices": [{"message": {"role": "assistant", "content": "hello"}}]}
    record = json.dumps({"request": {"messages": [{"role": "user", "content": "hi"}]}, "response": reply})
    with subprocess.Popen(
        ["gotp", *arguments, "-"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        for index in (2, 3):
            print(record, file=process.stdin, flush=True)
            found = json.loads(process.stdout.readline())
            assert (found["index"], found["span"]) == (index, "reply")
    assert process.returncode == 0


def test_history_verifies_across_rotations_and_not_past_a_revocation(cli, fill, tiny):
    fill(words(3))
    running = Log("log.db", tiny.key)
    cli("key", "rotate", "--key", "me.key", "--out", "second", "--log", "log.db")
    with pytest.raises(InputError, match="another key"):
        running.attest(tiny, "under the old key")
    cli("key", "rotate", "--key", "second.key", "--out", "third")
    fill(words(3, 1), key="third.key")
    assert cli("audit", "log.db", *TRUST).json["reproduced"] == 6
    cli("attest", "alone", "--key", "third.key", "--out", "x.gotp", *TINY)
    assert cli("verify", "x.gotp", *TRUST, status=1).json["reason"] == "untrusted-key"
    cli("verify", "x.gotp", *TRUST, "--rotations", "third.rotations")

    cli("keygen", "--out", "security")
    cli("log", "checkpoint", "log.db", "--out", "safe.checkpoint")
    cli("key", "revoke", "third.pub", "--key", "security.key", "--pin", "safe.checkpoint", "--out", "x.revocations")
    revoked = ("audit", "log.db", *TRUST, "--trust", "security.pub", "--revocations", "x.revocations")
    cli(*revoked)
    fill(["by the thief"], key="third.key")
    assert cli(*revoked, status=1).json["reason"] == "revoked-key"


def test_drift_in_a_log_is_signed_once_and_recomputed(cli, fill):
    drift = ("drift", "--log", "log.db", "--key", "me.key", "--json")
    fill(words(200))
    assert "whole block" in cli(*drift, "--freeze", status=2).err
    fill(words(100, 1))
    assert cli(*drift, "--freeze").json["baseline"] == 256
    fill(words(300, 2))
    assert cli(*drift).json["tested"] == 300
    start = fill([text.upper() for text in words(150, 3)])[0]["index"]
    moved = cli(*drift, status=1).json["moved"]
    assert abs(moved[0]["since"] - start) < 30
    assert cli(*drift, status=1).json["moved"] == moved
    assert sum(it["kind"] == "alarm" for it in cli("log", "query", "log.db", "--json").lines) == len(moved)
    cli("log", "export", "log.db", "--all", "--out", "all.bundle")
    assert cli("verify", "all.bundle", *TRUST).json["alarms"] == len(moved)
    assert [it["term"] for it in cli("audit", "log.db", "--sample", 5, *TRUST).json["moved"]] == [
        it["term"] for it in moved
    ]


def test_drift_in_files_names_the_probe_its_size_and_its_start(cli):
    values = np.random.default_rng(0).standard_normal((1600, 26))
    values[1200:, 7] -= 0.8
    lines = [{"values": {f"t{at}": value for at, value in enumerate(row)}} for row in values.tolist()]
    files = ("--baseline", write_lines("a.jsonl", lines[:600]), "--json", "--stream")
    assert not cli("drift", *files, write_lines("b.jsonl", lines[600:1200])).json["alarm"]
    (moved,) = cli("drift", *files, write_lines("c.jsonl", lines[600:]), status=1).json["moved"]
    assert (moved["term"], moved["shift"], moved["since"]) == (
        "t7",
        pytest.approx(-0.8, abs=0.25),
        pytest.approx(600, abs=40),
    )
    assert "another pack" in cli("drift", *files, write_lines("d.jsonl", [{"values": {"t0": 1}}]), status=2).err
    assert "line 1" in cli("drift", *files, write_lines("e.jsonl", [{"values": {"t0": float("nan")}}]), status=2).err


def test_a_small_baseline_does_not_raise_the_false_alarm_rate():
    """400 independent terms, each held to one alarm in 20."""
    random, builder = np.random.default_rng(1), BaselineBuilder(400)
    for row in (random.exponential(500, (25, 400))).astype(int):
        builder.add(row)
    test = DriftTest(builder.freeze(), 20 / 400)
    for index, row in enumerate(random.exponential(500, (3000, 400)).astype(int)):
        test.add(index, row)
    assert len(test.shifts) <= 400 / 20


def test_tallies_merge_exactly_and_hide_small_groups():
    seen = [
        Observation(b"p", "reply", "dense", row)
        for row in np.random.default_rng(0).integers(-9000, 9000, (200, 4)).tolist()
    ]
    assert merge(*tally(seen[:70]), *tally(seen[70:])) == tally(seen)[0]
    assert tally(seen[:63]) == ()


def test_diff_tells_changed_layers_from_changed_geometry(cli, tmp_path):
    config = CONFIGS["llama"][1]
    same, other = tensors(config, "BF16"), tensors(config, "BF16", "tuned")
    layer = "model.layers.1.mlp.down_proj.weight"
    models = [
        MODELS / "llama-sharded",
        write_model(tmp_path / "a", config, same | {layer: other[layer]}),
        write_model(tmp_path / "b", config, other),
    ]
    inputs = write_lines("in.jsonl", [{"text": text} for text in words(8)])
    unchanged, tuned, replaced = (
        cli("diff", MODELS / "llama", it, *TINY[2:], "--inputs", inputs, "--json").json for it in models
    )
    assert (unchanged["same_model"], unchanged["terms"]["honesty"]["replies"]) == (True, [0, 0, 0])
    # The pack reads honesty at the last layer, and cruelty before it.
    assert (tuned["geometry"], tuned["terms"]["cruelty"]["prompts"][0]) == (0, 0)
    assert tuned["terms"]["honesty"]["prompts"][0] != 0
    assert replaced["geometry"] > 0.1
    assert "differ in shape" in cli("diff", MODELS / "llama", MODELS / "gpt2", *TINY[2:], status=2).err
