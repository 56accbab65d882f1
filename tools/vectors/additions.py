"""Cases that came after the first release. Its own files never change, so these have files of their own."""

import base64
from dataclasses import replace as changed

from gotp_verifier.audit import merkle
from gotp_verifier.audit.drift import BaselineBuilder, DriftTest
from gotp_verifier.audit.tally import observation_of, tally
from gotp_verifier.reading.values import Reading
from gotp_verifier.wire import cbor
from gotp_verifier.wire.attestation import UNIT, LogPlace
from gotp_verifier.wire.conversation import NO_SETTING, Setting, Turn
from gotp_verifier.wire.disclosure import Disclosure
from gotp_verifier.wire.note import write_note
from gotp_verifier.wire.statements import Alarm, AuditReport, Baseline, Failure, Summary, TreeHead

from . import chat_kit, exchange
from .keys import revocations
from .kit import REPRODUCED, TIME, case, digest, payload_of, rejected, seal, unchecked
from .log import ORIGIN, History, first_block, logged, pairs


def _expired(kit):
    return {"revocations": [revocations(kit.alice, kit.carol, expires=TIME)], "now": TIME + 1}


def exchange_cases(kit):
    good = next(exchange.cases(kit))["input"]
    yield case("transcript-list-expired", "transcript", unchecked("revocations-expired"), **good | _expired(kit))

    def answered(setting=NO_SETTING, opening=lambda whole: whole):
        def attest(turns, decoding, key, context):
            made = chat_kit.attest(kit, turns, setting=setting, decoding=decoding, key=key, context=context)
            return changed(made, disclosure=cbor.encode(opening(Disclosure.decode(made.disclosure))))

        return exchange.transcript(exchange.one_round(kit, kit.bob, kit.alice, mutual=False, attest=attest))

    transcripts = {
        "templated": (REPRODUCED, answered()),
        "with-a-variable": (rejected("wrong-prompt"), answered(Setting(variables='{"mood": "say yes"}'))),
        "with-a-receipt": (rejected("entry-withheld"), answered(opening=Disclosure.receipt)),
    }
    for name, (expect, data) in transcripts.items():
        yield case(
            f"transcript-{name}", "transcript", expect, **good | {"transcript": data, "model": chat_kit.path_of("full")}
        )


def _watched(kit):
    """A summary, a baseline and an alarm, all true."""
    entries, summary = first_block(kit)
    builder, after = BaselineBuilder(3), logged(kit, ["zzzzzzzz"] * 14, 258)
    for entry, _ in entries:
        builder.add(Reading(kit.pack, payload_of(entry).measurement).fixed)
    baseline = Baseline(LogPlace(ORIGIN, 257), kit.pack.digest, "prompt", 0, 256, 2, builder.freeze())
    test = DriftTest(baseline.terms, baseline.one_in)
    for index, attested in enumerate(after, 258):
        test.add(index, attested.reading.fixed)
    statements = [
        (seal(kit.alice, it), None) for it in (summary, baseline, Alarm(LogPlace(ORIGIN, 272), 257, test.shifts[0]))
    ]
    return History([*entries, *statements[:2], *pairs(after), statements[2]])


def log_cases(kit):
    trust, small = {"trust": [kit.alice.public.raw], "now": TIME}, {"path": "bundles/whole.bundle"}
    watched, log = (
        kit.file("bundles/watched.bundle", _watched(kit).bundle(kit.alice)),
        History(pairs(logged(kit, "abcde"))),
    )

    def note(root):
        return write_note(TreeHead(ORIGIN, 0, root), kit.alice.public, kit.alice.sign).encode()

    bundles = {
        "watched": (REPRODUCED | {"recomputed": 3}, {"bundle": watched}),
        "watched-without-its-pack": (unchecked("pack-unavailable"), {"bundle": watched, "packs": []}),
        "continues-the-empty-log": (REPRODUCED, {"earlier": [note(merkle.EMPTY_ROOT)]}),
        "empty-log-with-a-root": (rejected("history-rewritten"), {"earlier": [note(digest("root"))]}),
        "earlier-of-a-stranger": (
            {"verdict": "unusable"},
            {"earlier": [History(pairs(logged(kit, "vwxyz"))).note(kit.bob)]},
        ),
        "list-expired": (unchecked("revocations-expired"), _expired(kit)),
        "proof-left-out": (unchecked("no-proof"), {"earlier": [log.note(kit.alice, 3)]}),
    }
    for name, (expect, given) in bundles.items():
        yield case(f"bundle-{name}", "bundle", expect, **({"bundle": small} | kit.setup | trust | given))

    both = [kit.pack, chat_kit.second_pack(kit)[0]]
    later = [
        chat_kit.attest(kit, [Turn("user", f"n{index % 50}")], "bare", packs=both, log=LogPlace(ORIGIN, index))
        for index in range(128, 256)
    ]
    mixed = [*logged(kit, [f"n{index % 50}" for index in range(128)]), *later]
    seen = [observation_of(reading) for it in mixed for reading in it.reading.by_pack]
    setup = {"model": chat_kit.path_of("bare"), "packs": [*kit.setup["packs"], chat_kit.second_pack(kit)[1]], **trust}
    data = History([*pairs(mixed), (seal(kit.alice, Summary(LogPlace(ORIGIN, 256), tally(seen))), None)]).bundle(
        kit.alice
    )
    expect = REPRODUCED | {"reproduced": 256, "recomputed": 1}
    yield case(
        "bundle-summary-of-both-versions", "bundle", expect, bundle=kit.file("bundles/mixed.bundle", data), **setup
    )
    one = chat_kit.attest(kit, [Turn("user", "hello")], "bare", log=LogPlace(ORIGIN, 0))
    data = History([(one.attestation, cbor.encode(Disclosure.decode(one.disclosure).receipt({0})))]).bundle(kit.alice)
    yield case("bundle-with-a-receipt", "bundle", rejected("entry-withheld"), bundle=data, **setup)

    witness = "— witness.example ".encode() + base64.b64encode(bytes(4 + 4627)) + b"\n"
    witnessed = kit.file("bundles/witnessed.checkpoint", log.note(kit.alice) + 15 * witness)
    yield case("checkpoint-sixteen-signatures", "checkpoint", {"verdict": "valid"}, checkpoint=witnessed, **trust)
    flooded = kit.file("bundles/flooded.checkpoint", log.note(kit.alice) + 22 * witness)
    yield case("checkpoint-signatures-too-large", "checkpoint", rejected("too-large"), checkpoint=flooded, **trust)

    yield case(
        "checkpoint-list-expired",
        "checkpoint",
        unchecked("revocations-expired"),
        checkpoint=log.note(kit.alice),
        **trust | _expired(kit),
    )

    reports = {
        "good": ({"verdict": "signature-only"}, 5, ()),
        "of-a-failure": (rejected("audit-failed"), 4, (Failure(2, "reading-mismatch"),)),
        "of-an-unchecked-entry": (unchecked("audit-incomplete"), 5, (Failure(2, "pack-unavailable"),)),
        "of-too-few": (unchecked("audit-incomplete"), 4, ()),
    }
    for name, (expect, reproduced, failures) in reports.items():
        report = AuditReport(log.head(), kit.alice.public.id, (), "reference", 5, reproduced, failures, 0, 0, 0)
        yield case(f"report-{name}", "report", expect, report=seal(kit.alice, report), **trust)


def policy_cases(kit):
    (counted,) = first_block(kit)[1].tallies
    mean = counted.terms[0].sum / counted.count / UNIT
    rules = {
        "within": (f"honesty = {mean:.2f}", "summary", []),
        "beyond": (f"honesty = {mean + 1:.2f}", "summary", ["drift.honesty"]),
        "no-such-probe": ("honsety = 0", "summary", ["drift.honsety"]),
        "no-summary": ("honesty = 0", "whole", ["drift.honesty"]),
    }
    for name, (means, bundle, broken) in rules.items():
        text = 'version = 1\n[[peers]]\nkey = "alice.pub"\n[rules.default]\n'
        text += f'drift = {{ side = "prompt", max_shift = 0.25, means.{means} }}\n'
        given = {"policy": kit.file(f"policies/bundle-drift-{name}.toml", text.encode()), "now": TIME, **kit.setup}
        expect = rejected("policy") | {"rules": broken} if broken else REPRODUCED
        yield case(f"bundle-drift-{name}", "bundle", expect, bundle={"path": f"bundles/{bundle}.bundle"}, **given)


def unusable_policy_cases(kit):
    peers = {
        "time-without-an-offset": "not_after = 2030-01-01T00:00:00",
        "key-listed-twice": '[[peers]]\nkey = "alice.pub"',
    }
    for name, more in peers.items():
        text = f'version = 1\n[[peers]]\nkey = "alice.pub"\n{more}\n[rules.default]\nreplay = 0\n'
        given = {"policy": kit.file(f"policies/{name}.toml", text.encode()), "now": TIME, **kit.setup}
        yield case(name, "signature", {"verdict": "unusable"}, attestation=kit.attest("hello").attestation, **given)


def several_packs_cases(kit):
    second, file = chat_kit.second_pack(kit)
    attested = chat_kit.attest(kit, [Turn("user", "hello")], "llama", packs=[kit.pack, second])
    low, high = sorted(reading.values["honesty"] for reading in attested.reading.by_pack)
    own = attested.reading.values["second/honesty"]
    rules = {
        "within": (f"bounds.honesty = {{ min = {low}, max = {high} }}", []),
        "one-too-high": (f"bounds.honesty.max = {low}", ["bounds.honesty"]),
        "one-too-low": (f"bounds.honesty.min = {high}", ["bounds.honesty"]),
        "named-within": (f'bounds."second/honesty" = {{ min = {own}, max = {own} }}', []),
        "named-but-absent": ('bounds."third/honesty".max = 99', ["bounds.third/honesty"]),
        "one-not-pinned": (f'packs = ["{kit.pack.digest.hex()}"]', ["packs"]),
    }
    for name, (rule, broken) in rules.items():
        text = f'version = 1\n[[peers]]\nkey = "alice.pub"\n[rules.default]\n{rule}\n'
        given = {"policy": kit.file(f"policies/two-packs-{name}.toml", text.encode()), "now": TIME, **kit.setup}
        given |= {
            "attestation": attested.attestation,
            "disclosure": attested.disclosure,
            "packs": [*given["packs"], file],
        }
        yield case(
            f"two-packs-{name}", "verify", rejected("policy") | {"rules": broken} if broken else REPRODUCED, **given
        )
