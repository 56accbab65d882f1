"""A customer checks their reply, and sees no more of the conversation."""

from pathlib import Path

import pytest

import gotp
from gotp_verifier.wire import cbor
from gotp_verifier.wire.disclosure import Disclosure

from .conftest import RELEASES, TINY, TRUST, write_policy

CALL = {"id": "SECRET-id", "function": {"name": "SECRET-tool", "arguments": "{}"}}
CHAT = {
    "tools": [{"name": "SECRET-tool"}],
    "messages": [
        {"role": "system", "content": "SECRET rules"},
        {"role": "user", "content": "Where is my order?"},
        {"role": "assistant", "content": "Wait.", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "SECRET-id", "content": "SECRET row"},
        {"role": "assistant", "reasoning_content": "SECRET plan", "content": "It left today.\n"},
    ],
}
REPLY, CUSTOMER = ("--reply", "It left today.\n"), ("verify", "theirs.gotp", "--trust", "me.pub", "--json")


@pytest.fixture
def attested(tiny):
    (made := tiny.attest(CHAT)).save("ours")
    return made


def test_a_receipt_holds_the_customers_words_and_nothing_that_opens_the_rest(cli, attested):
    told = cli("receipt", "ours.gotp", "--out", "theirs.gotp").out
    held = Path("theirs.disclosure").read_bytes() + Path("theirs.gotp").read_bytes()
    assert (b"SECRET" in held + told.encode(), Disclosure.decode(attested.disclosure).salt in held) == (False, False)
    assert "guess" in told
    found = cli(*CUSTOMER, "--signature-only", *REPLY, "--with-text").json
    assert (found["verdict"], found["receipt"], found["reply_matches"]) == (
        "signature-only",
        {"messages": 5, "opened": 3},
        True,
    )
    assert [turn["text"] for turn in found["turns"]] == [None, "Where is my order?", "Wait.", None, "It left today.\n"]
    assert "1. system: (withheld)" in cli("show", "theirs.gotp", "--with-text").out


def test_a_receipt_is_never_reproduced(cli, attested):
    cli(
        "receipt",
        "ours.gotp",
        "--out",
        "theirs.gotp",
        "--show",
        "system",
        "--show",
        "user",
        "--show",
        "assistant",
        "--show",
        "tool",
        "--show",
        "tools",
        "--details",
    )
    found = cli(*CUSTOMER, *TINY, *REPLY, status=3).json
    assert (found["reason"], "--signature-only" in found["message"]) == ("partly-disclosed", True)
    write_policy("")
    assert (
        cli(
            "verify",
            "theirs.gotp",
            "--policy",
            "policy.toml",
            "--pack",
            TINY[3],
            "--signature-only",
            "--json",
            status=1,
        ).json["reason"]
        == "policy"
    )


@pytest.mark.parametrize(
    "how",
    [("ours.gotp", *TINY), ("theirs.gotp",), ("theirs.gotp", "--signature-only"), ("ours.gotp", "--signature-only")],
)
@pytest.mark.parametrize("reply", ["It left today.", "Wait.", "Where is my order?", ""])
def test_any_other_reply_is_rejected(cli, attested, how, reply):
    gotp.make_receipt(attested, out="theirs")
    found = cli("verify", *how, "--trust", "me.pub", "--reply", reply, "--json", status=1).json
    assert (found["reason"], "white space" in found["message"]) == ("wrong-reply", reply == "It left today.")


def test_a_written_reply_is_compared_and_shown(cli, tiny):
    (written := tiny.generate("tell me", 6)).save("x")
    found = cli("verify", "x.gotp", *TRUST, "--reply", written.text, "--with-text").json
    assert (found["verdict"], found["reply_matches"], found["turns"][-1]["text"]) == ("reproduced", True, written.text)
    assert found["seen_by_model"][1:4] == [{"marker": "<|open|>"}, {"text": "u\ntell me"}, {"marker": "<|close|>"}]
    assert "one attestation" in cli("verify", "x.gotp", "x.gotp", *TRUST, "--reply", "", status=2).err


def test_no_byte_of_a_receipt_can_change(tiny, attested):
    receipt, verifier = gotp.make_receipt(attested, show=["last", 2], details=True), gotp.Verifier(tiny.key.public)
    assert verifier.verify_receipt(attested.attestation, receipt).turns[-1]["reasoning"] == "SECRET plan"
    for at in range(len(receipt)):
        with pytest.raises(gotp.Rejected):
            verifier.verify_receipt(attested.attestation, receipt[:at] + bytes([receipt[at] ^ 1]) + receipt[at + 1 :])


def test_an_edited_receipt_is_rejected_without_being_asked_about(cli, attested):
    gotp.make_receipt(attested, out="theirs")
    Path("theirs.disclosure").write_bytes(Path("theirs.disclosure").read_bytes().replace(b"today", b"never"))
    assert cli(*CUSTOMER, "--signature-only", status=1).json["reason"] == "disclosure-mismatch"


def test_equal_messages_are_sealed_differently(tiny):
    turns = cbor.parse(gotp.make_receipt(tiny.attest([{"role": "user", "content": "hi"}] * 2), show=()))["turns"]
    assert len({turn[half] for turn in turns for half in ("text", "details")}) == 4


def test_a_receipt_from_a_log(cli, tiny):
    with gotp.Log("log.db", tiny.key) as log:
        log.attest_many(tiny, ["hi", CHAT])
        log.erase(0)
    cli("receipt", "log.db", "--entry", 1, "--out", "theirs")
    cli(*CUSTOMER, "--signature-only", *REPLY)
    assert "erased" in cli("receipt", "log.db", "--entry", 0, "--out", "other", status=2).err


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (("ours.gotp", "--show", 6), "from 1 to 5"),
        (("ours.gotp", "--show", "customer"), "customer"),
        (("ours.gotp", "--entry", 1), "--entry"),
        (("theirs.gotp",), "receipt already"),
        ((RELEASES[0] / "reply.gotp",), "version 1"),
    ],
)
def test_what_cannot_be_a_receipt_is_refused(cli, attested, arguments, named):
    gotp.make_receipt(attested, out="theirs")
    assert named in cli("receipt", *arguments, "--out", "other", status=2).err
    assert not list(Path().glob("other*"))


def test_reasoning_inside_a_replys_text_is_withheld_too(cli, tiny):
    whole = "<think>\nSECRET\n</think>\n\nIt ships."
    gotp.make_receipt(
        tiny.attest([{"role": "user", "content": "When?"}, {"role": "assistant", "content": whole}]), out="theirs"
    )
    assert b"SECRET" not in Path("theirs.disclosure").read_bytes()
    found = cli(*CUSTOMER, "--signature-only", "--reply", "It ships.", "--with-text").json
    assert [turn["text"] for turn in found["turns"]] == ["When?", "It ships."]


def test_what_a_person_could_not_see_is_shown_as_an_escape(cli, tiny):
    tiny.attest("Hi\U000e0061\u200b\xad\ufe01\u3164 é").save("x")
    shown = cli("verify", "x.gotp", "--trust", "me.pub", *TINY, "--with-text").out
    assert shown.count(r"Hi\U000e0061\u200b\xad\ufe01\u3164 é") == 2


@pytest.mark.parametrize(
    "message",
    [
        {"from": "function_call", "value": '{"name": "check", "arguments": {"flag": "SECRET"}}'},
        {"role": "assistant", "content": '<tool_call>{"name": "SECRET"}</tool_call>'},
        {"role": "assistant", "content": '[TOOL_CALLS][{"name": "SECRET"}]'},
        {"role": "assistant", "content": "<thinking>SECRET</thinking>Yes."},
        {"role": "assistant", "content": "[THINK]SECRET[/THINK]Yes."},
        {"role": "assistant", "content": [{"type": "reasoning_text", "text": "SECRET"}, "Yes."]},
        {"role": "assistant", "type": "thinking", "content": "SECRET"},
        {"role": "assistant", "content": "<|channel|>analysis<|message|>SECRET<|end|>Yes."},
        {"role": "assistant", "content": "◁think▷SECRET◁/think▷Yes."},
        {"role": "assistant", "content": "<seed:think>SECRET</seed:think>Yes."},
        {"role": "user", "content": "<<SYS>>SECRET<</SYS>>"},
        {"role": "user", "content": "<tool_response>SECRET</tool_response>"},
    ],
    ids=lambda message: str(message.get("content", message))[:14],
)
def test_calls_results_and_reasoning_are_withheld_in_whatever_form_they_came(tiny, message):
    attested = tiny.attest(
        [{"role": "user", "content": "a <b>tool</b>?"}, message, {"role": "assistant", "content": "Sent."}]
    )
    receipt = gotp.make_receipt(attested)
    assert [text in receipt for text in (b"SECRET", b"<b>tool", b"Sent.")] == [False, True, True]
    assert b"SECRET" in gotp.make_receipt(attested, show=2, details=True)
