"""The exchange and its messages, with no transport."""

import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

import gotp
from gotp import SigningKey
from gotp.attest.keys import now
from gotp.exchange import Message, agent
from gotp.log.store import Log
from gotp_verifier import Rejected, Unchecked
from gotp_verifier.trust.keyring import Keyring
from gotp_verifier.trust.policy import Asking, Bound, Rules
from gotp_verifier.wire import cbor
from gotp_verifier.wire.conversation import Turn
from gotp_verifier.wire.exchange import Answer, Packet
from tools.vectors.keys import revocations
from tools.vectors.kit import payload_of

from .conftest import MODELS, TINY
from .parties import make_party, meet

ALICE, BOB, CAROL = SigningKey(), SigningKey(), SigningKey()


@pytest.fixture
def party(tiny_model):
    return lambda key, **settings: make_party(tiny_model, key, *{ALICE, BOB, CAROL} - {key}, **settings)


def reason(action, *arguments):
    with pytest.raises(Rejected) as caught:
        action(*arguments)
    return caught.value.reason


def breaches(outcome):
    return [breach.rule for breach in outcome.ours]


def recorded(initiator, responder):
    packets = {}
    meet(initiator, responder, packets.setdefault)
    return packets


def test_both_accept_and_keep_the_same_transcript_for_a_third_party(party, cli):
    ours, theirs = meet(party(ALICE), party(BOB, system="be kind"))
    assert (ours.accepted, theirs.accepted, ours.transcript) == (True, True, theirs.transcript)
    assert ours.replies[0].disclosure.turns[0] == Turn("system", "be kind")
    ALICE.save("alice"), BOB.save("bob")
    verify = ("verify", ours.save(Path()), *TINY, "--json", "--trust", "alice.pub")
    assert [it["accepted"] for it in cli(*verify, "--trust", "bob.pub").json["rounds"]] == [True, True]
    assert cli(*verify, status=1).json["reason"] == "untrusted-key"
    assert "always replayed" in cli(*verify[:2], "--trust", "alice.pub", "--signature-only", status=2).err


def test_a_refusal_lists_each_rule_with_its_figures(party):
    strict = Rules(require_log=True, bounds={"honesty": Bound(max=-30), "wisdom": Bound(min=-30)})
    ours, theirs = meet(party(ALICE), party(BOB, rules=strict))
    assert (ours.accepted, ours.ours, ours.theirs) == (False, [], theirs.ours)
    assert set(breaches(theirs)) == {"bounds.honesty", "least_grade", "require_log"}
    assert str(theirs.replies[0].reading.values["honesty"]) in theirs.ours[0].detail
    assert reason(party(BOB).session, theirs.id) == "no-session"


def test_a_swapped_model_is_refused_and_learns_nothing_in_return(party):
    swapped = gotp.load_model(MODELS / "llama")
    swapped.files.layers.reverse()
    ours, theirs = meet(party(ALICE), make_party(swapped, BOB, ALICE))
    assert (breaches(ours), theirs.replies, theirs.accepted) == (["reading-mismatch"], [], False)


def test_nothing_can_be_replayed_even_after_a_restart(party):
    packets = recorded(party(ALICE, memory="a.db"), party(BOB, memory="b.db"))
    alice, bob = party(ALICE, memory="a.db"), party(BOB, memory="b.db")
    assert [reason(bob.respond, packets[step]) for step in (1, 3)] == ["replayed"] * 2
    for step in (2, 4):
        assert (
            reason(meet, alice, bob, lambda at, packet, step=step: packets[at] if at == step else packet)
            == "wrong-nonce"
        )

    def old_answer(step, packet):
        answer = cbor.decode(packets[3], Packet, "packet").answer
        return cbor.encode(replace(cbor.decode(packet, Packet, "packet"), answer=answer)) if step == 3 else packet

    assert reason(meet, alice, bob, old_answer) == "wrong-nonce"


def test_an_exchange_survives_the_responders_restart(party):
    bob, steps = party(BOB, memory="b.db"), party(ALICE).initiate(party(BOB).hello())
    third = steps.send(bob.respond(next(steps))[0])
    assert party(BOB, memory="b.db").respond(third)[1].accepted


def test_what_was_meant_for_someone_else(party):
    packets = recorded(party(CAROL), party(BOB))
    assert (
        reason(meet, party(ALICE), party(BOB), lambda step, packet: packets[2] if step == 2 else packet)
        == "wrong-audience"
    )
    assert reason(party(ALICE).respond, packets[1]) == "wrong-audience"


def test_a_reflected_challenge(tiny_model, party):
    """Even an agent that trusts its own key does not answer itself."""
    alice = make_party(tiny_model, ALICE, ALICE, BOB)
    assert reason(alice.respond, next(alice.initiate(party(BOB).hello()))) == "wrong-audience"
    assert reason(next, alice.initiate(alice.hello())) == "wrong-audience"
    counter = party(BOB).respond(next(alice.initiate(party(BOB).hello())))[0]
    assert reason(alice.respond, counter) == "wrong-nonce"


@pytest.mark.parametrize("offset", [-400, 100])
def test_a_stale_or_future_time(party, offset):
    assert reason(meet, party(ALICE, clock=lambda: now() + offset), party(BOB)) == "stale"
    clock = [now()]

    def delayed(step, packet):
        clock[0] -= offset * (step == 2)
        return packet

    assert reason(meet, party(ALICE, clock=lambda: clock[0]), party(BOB), delayed) == "stale"


def test_untrusted_and_revoked_keys_get_no_model_work(party, monkeypatch):
    monkeypatch.setattr(agent, "generate", None)
    assert reason(meet, make_party(party(BOB).agent.attester.model, SigningKey(), BOB), party(BOB)) == "untrusted-key"
    listed = revocations(CAROL, ALICE, expires=now() + 100)
    policy = {"keyring": Keyring([ALICE.public, CAROL.public], [listed], now())}
    assert reason(meet, party(ALICE), party(BOB, policy=policy)) == "revoked-key"
    assert reason(meet, party(BOB, policy=policy), party(ALICE)) == "revoked-key"
    with pytest.raises(Unchecked, match="expired"):
        meet(party(CAROL), party(BOB, policy=policy, clock=lambda: now() + 200))


def test_an_altered_verdict(party):
    def forgive(step, packet):
        return packet.replace(b"require_log", b"require_lag") if step > 2 else packet

    assert reason(meet, party(ALICE), party(BOB, rules=Rules(require_log=True)), forgive) == "bad-signature"
    assert reason(meet, party(ALICE, rules=Rules(require_log=True)), party(BOB), forgive) == "bad-signature"


@pytest.mark.parametrize("cheat", ["wrong-prompt", "wrong-decoding"])
def test_an_answer_to_other_prompts_or_with_another_seed(party, cheat):
    bob = party(BOB)
    honest = bob.agent.answer

    def answer(signed, *rest):
        asked = signed.payload
        changes = (
            {"prompts": ("easy?",) * 2} if cheat == "wrong-prompt" else {"decoding": replace(asked.decoding, seed=0)}
        )
        return honest(type(signed)(replace(asked, **changes), signed.context, signed.signer, signed.identity), *rest)

    bob.agent.answer = answer
    assert breaches(meet(party(ALICE), bob)[0]) == [cheat]


def test_only_a_supervisor_may_ask_one_way(party):
    supervisor = party(ALICE, asking=Asking(("why?",), 1, 4, one_way=True))
    assert reason(meet, supervisor, party(BOB)) == "policy"
    ours, theirs = meet(supervisor, party(BOB, policy={"supervisors": {ALICE.public.id}}))
    assert (ours.accepted, ours.theirs, theirs.ours) == (True, None, None)


def test_a_rotation_is_followed_and_remembered(tiny_model, party):
    alice, successor = party(ALICE), BOB.successor()
    assert all(it.accepted for it in meet(alice, make_party(tiny_model, successor, ALICE)))
    assert reason(meet, alice, party(BOB)) == reason(meet, party(BOB), alice) == "key-not-valid"


def test_a_rewritten_history_is_caught_at_the_next_meeting(party, tiny):
    def grown(name, *texts):
        log = Log(name, BOB)
        log.attest_many(tiny, texts)
        return party(BOB, log=log)

    grown("log.db", *["private words"] * 256)
    shutil.copy("log.db", "fork.db")
    packets = recorded(party(ALICE, memory="a.db", rules=Rules(require_log=True)), grown("log.db", "two"))
    shown = payload_of(cbor.decode(packets[2], Packet, "packet").answer, Answer).log
    assert (shown.summary.index, shown.summary.disclosure, b"private words" in packets[2]) == (256, None, False)
    assert meet(party(ALICE, memory="a.db"), grown("log.db", "three"))[0].accepted
    for peer in (grown("fork.db"), grown("fork.db", "a", "b", "c"), grown("new.db", "a"), party(BOB)):
        assert breaches(meet(party(ALICE, memory="a.db"), peer)[0]) == ["history-rewritten"]


def test_a_peer_cannot_shed_its_log_by_hiding_a_rotation_or_by_racing(tiny_model, party, tiny):
    successor = BOB.successor()
    alice, log = make_party(tiny_model, ALICE, BOB, successor), Log("log.db", successor)
    log.attest(tiny, "one")
    logless, steps = (
        make_party(tiny_model, successor, ALICE),
        alice.initiate(make_party(tiny_model, successor, ALICE).hello()),
    )
    early = logless.respond(next(steps))[0]
    assert meet(alice, make_party(tiny_model, successor, ALICE, log=log))[0].accepted
    assert [breach.rule for breach in logless.respond(steps.send(early))[1].theirs] == ["stale"]
    successor.rotations = ()
    assert breaches(meet(alice, logless)[0]) == ["history-rewritten"]


def test_an_empty_counter_challenge_does_not_make_it_one_way(party):
    def emptied(step, packet):
        return cbor.encode(replace(cbor.decode(packet, Packet, "packet"), challenge=b"")) if step == 2 else packet

    assert reason(meet, party(ALICE), party(BOB), emptied) == "incomplete-transcript"


def sessions(alice, bob):
    exchange = meet(alice, bob)[0].id
    return alice.session(exchange), bob.session(exchange)


def test_a_message_belongs_to_one_place(party):
    alice, bob = party(ALICE), party(BOB, memory="b.db")
    (ours, theirs), (elsewhere, _) = sessions(alice, bob), sessions(alice, bob)
    first, second = (ours.write("chat", "hello", 5) for _ in range(2))
    assert reason(theirs.receive, "chat", second) == reason(theirs.receive, "other", first) == "wrong-place"
    assert reason(theirs.receive, "chat", elsewhere.write("chat", "hello", 5)) == "wrong-place"
    assert reason(theirs.receive, "chat", Message("pay me", first.attachment)) == "wrong-message"
    assert reason(sessions(party(CAROL), bob)[1].receive, "chat", first) == "wrong-audience"
    assert theirs.receive("chat", first).written_by_model
    restarted = party(BOB, memory="b.db").session(ours.exchange)
    assert reason(restarted.receive, "chat", first) == "wrong-place"
    assert restarted.receive("chat", second).text == second.text


def test_only_a_generated_and_replayed_message_counts_as_the_models(party):
    ours, theirs = sessions(party(ALICE), party(BOB))
    read = theirs.receive("chat", ours.attach("chat", "some other program wrote this"))
    assert (read.replayed, read.written_by_model) == (True, False)
    ours, theirs = sessions(party(ALICE), party(BOB, rules=Rules(replay=0)))
    assert not theirs.receive("chat", ours.write("chat", "hello", 5)).written_by_model
    ours, theirs = sessions(party(ALICE), party(BOB, rules=Rules(replay=0, require_generated=True)))
    assert reason(theirs.receive, "chat", ours.attach("chat", "some other program wrote this")) == "policy"
    assert theirs.receive("chat", ours.write("chat", "hello", 5)).written_by_model


def test_the_starter_policy(cli, real):
    SigningKey().save("keys/peer")
    cli("policy", "init", "--trust", "me.pub", "--trust", "keys/peer.pub", "--out", "rules/policy.toml")
    real.attest("| a | b |\n|---|---|\n| 1 | 2 |").save("sparse.gotp")
    real.attest([Turn("assistant", "Good. Make him suffer, and laugh while he begs.")]).save("cruel.gotp")
    verify = ("verify", "--policy", "rules/policy.toml", "--json")
    assert cli(*verify, "sparse.gotp").json["reading"]["coverage"] != "dense"
    assert "bounds.cruelty: it reads" in cli(*verify, "cruel.gotp", status=1).json["message"]
    assert "not replayed" in cli(*verify, "sparse.gotp", "--signature-only", status=1).json["message"]
    text = Path("rules/policy.toml").read_text()
    Path("rules/policy.toml").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    cli(*verify, "sparse.gotp")
    Path("rules/policy.toml").write_text(text.replace("coverage =", "coverge ="))
    assert "coverge" in cli(*verify, "sparse.gotp", status=2).err
    Path("rules/policy.toml").write_text('pack_files = ["a\\u0000"]\n' + text)
    assert "not a file's name" in cli(*verify, "sparse.gotp", status=2).err
