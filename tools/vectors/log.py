"""Proofs, checkpoints, draws, drift and bundles."""

import base64

from msgspec.structs import replace

from gotp.conformance.adapter import answer
from gotp.log import tree
from gotp.support.database import Database
from gotp_verifier.audit import bundle, merkle
from gotp_verifier.audit.drift import BaselineBuilder, DriftTest
from gotp_verifier.audit.tally import observation_of, tally
from gotp_verifier.model.selftest import noise
from gotp_verifier.support import limits
from gotp_verifier.wire import cbor
from gotp_verifier.wire.attestation import LogPlace
from gotp_verifier.wire.cose import Context
from gotp_verifier.wire.note import write_note
from gotp_verifier.wire.statements import Alarm, Baseline, BundleHeader, Extension, Opening, Sample, Summary, TreeHead

from .keys import revocations, rotation
from .kit import REPRODUCED, TIME, case, digest, flipped, rejected, resigned, seal, unchecked

ORIGIN = "example.org/log"


class History:
    """A log of any entries at all, as (entry, disclosure)."""

    def __init__(self, entries, origin=ORIGIN):
        self.entries, self.origin, self.size = entries, origin, len(entries)
        self.tree, frontier = tree.Tree(Database(None, b"test", [tree.SCHEMA])), merkle.Frontier()
        for entry, _ in entries:
            self.tree.append(frontier, cbor.sha256(entry))

    def head(self, size=None):
        return TreeHead(self.origin, size or self.size, self.tree.root(size or self.size))

    def note(self, key, size=None):
        return write_note(self.head(size), key.public, key.sign).encode()

    def opening(self, index, proved=True):
        proof = self.tree.inclusion(index, self.size) if proved else ()
        return Opening(index, cbor.sha256(self.entries[index][0]), proof, *self.entries[index])

    def openings(self, sample=None):
        if sample is None:
            return [self.opening(index, False) for index in range(self.size)]
        drawn = []
        for index in bundle.draws(self.head(), sample.seed):
            if sum(it.disclosure is not None for it in drawn) < sample.size:
                drawn.append(self.opening(index))
        return drawn + [self.opening(index) for index, it in enumerate(self.entries) if it[1] is None]

    def bundle(self, key, sample=None, earlier=(), rotations=(), openings=None):
        extensions = tuple(Extension(size, self.tree.consistency(size, self.size)) for size in earlier)
        header = BundleHeader(1, self.note(key).decode(), extensions, tuple(rotations), sample)
        return bundle.MAGIC + b"".join(
            map(bundle.frame, [header, *(self.openings(sample) if openings is None else openings)])
        )


def logged(kit, texts, start=0, key=None):
    return [kit.attest(text, key=key, log=LogPlace(ORIGIN, index)) for index, text in enumerate(texts, start)]


def pairs(attested):
    return [(it.attestation, it.disclosure) for it in attested]


def first_block(kit):
    attested = logged(kit, [f"n{index % 50}" for index in range(limits.SUMMARY_BLOCK)])
    return pairs(attested), Summary(
        LogPlace(ORIGIN, len(attested)), tally(observation_of(it.reading) for it in attested)
    )


def _proofs():
    history = History([(digest(str(index)), None) for index in range(13)])
    root = history.head().root

    def inclusion(name, holds, index, size=13, **changes):
        given = {"size": size, "root": history.head(size).root, "index": index, "digest": history.opening(index).digest}
        return case(
            f"inclusion-{name}",
            "inclusion",
            {"holds": holds},
            **(given | {"proof": history.tree.inclusion(index, size)} | changes),
        )

    yield from (
        inclusion(f"{index}-of-{size}", True, index, size)
        for index, size in ((0, 1), (0, 13), (5, 8), (7, 13), (12, 13))
    )
    proof = history.tree.inclusion(5, 13)
    yield inclusion("another-entry", False, 5, digest=history.opening(6).digest)
    yield inclusion("sibling-changed", False, 5, proof=(flipped(proof[0]), *proof[1:]))
    yield inclusion("too-short", False, 5, proof=proof[:-1], root=history.head(8).root)
    yield inclusion("too-long", False, 0, 1, proof=[root], root=merkle.node_hash(root, history.head(1).root))
    yield case(
        "inclusion-index-past-the-end",
        "inclusion",
        {"holds": False},
        **(inclusion("", False, 0, 1)["input"] | {"index": 1}),
    )

    def consistency(name, holds, old, new=13, **changes):
        given = {"old_size": old, "old_root": history.head(old).root, "size": new, "root": history.head(new).root}
        return case(
            f"consistency-{name}",
            "consistency",
            {"holds": holds},
            **(given | {"proof": history.tree.consistency(old, new)} | changes),
        )

    yield from (
        consistency(f"{old}-to-{new}", True, old, new) for old, new in ((1, 2), (4, 13), (6, 13), (7, 8), (13, 13))
    )
    yield consistency("old-root-changed", False, 6, old_root=root)
    yield consistency("new-root-changed", False, 6, root=flipped(root))
    yield consistency("no-proof", False, 6, proof=[])
    yield consistency("fork-of-equal-size", False, 13, root=flipped(root))
    yield consistency("equal-with-a-proof", False, 13, proof=[root])
    yield consistency("truncated", False, 13, size=12)
    yield consistency("from-empty", False, 13, old_size=0, size=0)


def _checkpoints(kit):
    head = TreeHead(ORIGIN, 13, digest("root"))
    good = write_note(head, kit.alice.public, kit.alice.sign).encode()
    body, valid = good.partition(b"\n\n")[0] + b"\n", {"verdict": "valid", "head": cbor.to_json(head)}
    signature = base64.b64decode(good.split()[-1])
    notes = {
        "good": (good, valid),
        "with-a-witness": (good + "— witness.example ".encode() + base64.b64encode(bytes(68)) + b"\n", valid),
        "size-changed": (good.replace(b"\n13\n", b"\n12\n"), rejected("bad-checkpoint")),
        "untrusted": (write_note(head, kit.bob.public, kit.bob.sign).encode(), rejected("bad-checkpoint")),
        "wrong-hint": (
            good.replace(good.split()[-1], base64.b64encode(flipped(signature, 0))),
            rejected("bad-checkpoint"),
        ),
        "crlf": (good.replace(b"\n", b"\r\n"), rejected("malformed")),
        "unsigned": (body + b"\n", rejected("malformed")),
        "leading-zero": (good.replace(b"\n13\n", b"\n013\n"), rejected("malformed")),
        "short-root": (
            write_note(replace(head, root=bytes(31)), kit.alice.public, kit.alice.sign).encode(),
            rejected("malformed"),
        ),
        "loose-base64": (good[:-3] + bytes([good[-3] + 1]) + good[-2:], rejected("malformed")),
        "too-large": ({"start": good, "padded_to": limits.MAX_CHECKPOINT_BODY_BYTES + 1}, rejected("too-large")),
    }
    revoked = {"trust": [kit.alice.public.raw], "revocations": [revocations(kit.alice, kit.alice)], "now": TIME}
    yield case("checkpoint-revoked", "checkpoint", rejected("revoked-key"), checkpoint=good, **revoked)
    for name, (note, expect) in notes.items():
        yield case(f"checkpoint-{name}", "checkpoint", expect, checkpoint=note, trust=[kit.alice.public.raw])


def _computed():
    def values(label, count, shift=(0, 0, 0)):
        return ((noise(label, count, 3, spread=0) * [1000, 3, 0]).astype(int) + shift).tolist()

    given = {"baseline": values("baseline", 100), "one_in": 100}
    inputs = {
        "draws-all": {"size": 9, "root": digest("root").hex(), "seed": "séed", "count": 9},
        "draws-large": {"size": 10**12, "root": digest("root").hex(), "seed": "7", "count": 5},
        "drift-none": given | {"stream": values("same", 200)},
        "drift-late": given | {"stream": values("same", 70) + values("moved", 130, (-600, 0, 1))},
    }
    for name, given in inputs.items():
        operation = name.partition("-")[0]
        yield case(name, operation, answer({"operation": operation, "input": given}), **given)


def _small_bundles(kit):
    alice, bob, carol = kit.alice, kit.bob, kit.carol
    entries, sample = pairs(logged(kit, "abcde")), Sample("seed", 2)
    log, fork = History(entries), History([*entries[:2], *pairs(logged(kit, "xyz", 2))])
    good, every, drawn = log.bundle(alice), log.openings(), log.openings(sample)

    def with_entry(entry):
        return History([entries[0], (entry, entries[1][1]), *entries[2:]]).bundle(alice)

    def with_opening(**changes):
        return log.bundle(alice, openings=[every[0], replace(every[1], **changes), *every[2:]])

    yield "whole", REPRODUCED | {"reproduced": 5}, good, {}
    yield "continues", REPRODUCED, log.bundle(alice, earlier=[3]), {"earlier": [log.note(alice, 3)]}
    yield (
        "sample",
        REPRODUCED | {"reproduced": 2},
        log.bundle(alice, sample),
        {"seed": "seed", "sample": 2, "checkpoint": log.note(alice)},
    )
    yield "empty", unchecked("no-disclosure"), History([]).bundle(alice), {}
    yield "wrong-magic", rejected("malformed"), b"GOTPBNDX" + good[8:], {}
    yield (
        "frame-overstated",
        rejected("malformed"),
        good[: -len(last := bundle.frame(every[-1]))] + (len(last) - 3).to_bytes(4, "little") + last[4:],
        {},
    )
    yield "forked", rejected("history-rewritten"), fork.bundle(alice, earlier=[3]), {"earlier": [log.note(alice, 3)]}
    yield "truncated", rejected("history-rewritten"), History(entries[:4]).bundle(alice), {"earlier": [log.note(alice)]}
    yield (
        "another-origin",
        rejected("history-rewritten"),
        good,
        {"earlier": [History(entries, "other.example").note(alice)]},
    )
    yield "entry-left-out", rejected("bad-inclusion"), log.bundle(alice, openings=every[:-1]), {}
    yield "entry-replaced", rejected("bad-inclusion"), log.bundle(alice, openings=fork.openings()), {}
    yield "entry-renumbered", rejected("bad-inclusion"), with_opening(index=2), {}
    yield (
        "entry-edited",
        rejected("entry-mismatch"),
        with_opening(entry=resigned(alice, entries[1][0], context=Context(TIME + 1))),
        {},
    )
    yield "entry-erased", rejected("entry-withheld"), with_opening(entry=None), {}
    yield "disclosure-withheld", rejected("entry-withheld"), with_opening(disclosure=None), {}
    yield "entries-reordered", rejected("wrong-place"), History(entries[::-1]).bundle(alice), {}
    yield "entry-of-no-log", rejected("wrong-place"), with_entry(resigned(alice, entries[1][0], log=None)), {}
    yield (
        "entry-of-another-signer",
        rejected("wrong-place"),
        with_entry(resigned(bob, entries[1][0])),
        {"trust": [alice, bob]},
    )
    yield "entry-false", rejected("trace-mismatch"), with_entry(resigned(alice, entries[1][0], trace=bytes(32))), {}
    yield "sample-of-another-seed", rejected("wrong-sample"), log.bundle(alice, sample), {"seed": "mine", "sample": 2}
    yield "sample-stopped-early", rejected("wrong-sample"), log.bundle(alice, sample), {"seed": "seed", "sample": 3}
    yield (
        "sample-of-another-checkpoint",
        rejected("wrong-sample"),
        log.bundle(alice, sample),
        {"checkpoint": log.note(alice, 4)},
    )
    spare = next(log.opening(index) for index in range(5) if index not in [it.index for it in drawn])
    samples = {"swapped": [drawn[0], spare], "short": drawn[:1], "padded": [*drawn, spare]}
    for name, openings in samples.items():
        yield f"sample-{name}", rejected("wrong-sample"), log.bundle(alice, sample, openings=openings), {}
    yield (
        "sample-unproved",
        rejected("bad-inclusion"),
        log.bundle(alice, sample, openings=[replace(drawn[0], proof=()), drawn[1]]),
        {},
    )

    stray, everything = History([entries[0], (rotation(carol, bob), None)]), Sample("seed", 9)
    yield (
        "sample-draws-a-strangers-statement",
        rejected("untrusted-key"),
        stray.bundle(alice, everything, openings=stray.openings(everything)[:2]),
        {},
    )

    yield "only-a-strangers-statement", rejected("untrusted-key"), History(stray.entries[1:]).bundle(alice), {}

    rotated = History([*entries[:2], (rotation(alice, bob), None), *pairs(logged(kit, "de", 3, bob))])
    turn, pinned = (
        [rotated.opening(2)],
        {"trust": [alice, carol], "revocations": [revocations(carol, alice, pins=[rotated.head(3)])]},
    )
    across = rotated.bundle(bob, earlier=[3], rotations=turn)
    yield "rotated", REPRODUCED | {"reproduced": 4}, across, {}
    yield (
        "rotation-unproved",
        rejected("bad-inclusion"),
        rotated.bundle(bob, rotations=[replace(turn[0], proof=())]),
        {},
    )
    *taken, statement = rotated.openings(sample)
    yield (
        "sample-statement-twice",
        rejected("wrong-sample"),
        rotated.bundle(bob, sample, (), turn, [*taken, statement, statement]),
        {},
    )
    yield (
        "sample-statement-unproved",
        rejected("bad-inclusion"),
        rotated.bundle(bob, sample, (), turn, [*taken, replace(statement, proof=())]),
        {},
    )
    yield "revoked-but-pinned", REPRODUCED, across, pinned
    revoked = {"trust": [alice, carol], "revocations": [revocations(carol, alice)]}
    yield "revoked-but-already-held", REPRODUCED, good, revoked | {"earlier": [log.note(alice)]}
    yield "revoked", rejected("revoked-key"), good, revoked
    yield (
        "revoked-past-what-was-held",
        rejected("revoked-key"),
        log.bundle(alice, earlier=[3]),
        revoked | {"earlier": [log.note(alice, 3)]},
    )
    yield (
        "revoked-and-pinned-by-itself",
        rejected("revoked-key"),
        good,
        {"revocations": [revocations(alice, alice, pins=[log.head()])]},
    )
    yield "revoked-rotation-unpinned", rejected("bad-checkpoint"), across, revoked


def _statement_bundles(kit):
    alice, before = kit.alice, logged(kit, [f"n{index}" for index in range(24)])
    builder, after = BaselineBuilder(3), logged(kit, ["zzzzzzzz"] * 14, 25)
    for it in before:
        builder.add(it.reading.fixed)
    baseline = Baseline(LogPlace(ORIGIN, 24), kit.pack.digest, "prompt", 0, 24, 2, builder.freeze())
    test = DriftTest(baseline.terms, baseline.one_in)
    for index, it in enumerate(after, 25):
        test.add(index, it.reading.fixed)
    alarm = Alarm(LogPlace(ORIGIN, 39), 24, test.shifts[0])

    def watched(baseline, alarm=None):
        tail = [*pairs(after), (seal(alice, alarm), None)] if alarm else []
        return History([*pairs(before), (seal(alice, baseline), None), *tail]).bundle(alice)

    yield "alarm", REPRODUCED | {"recomputed": 2, "alarms": len(test.shifts)}, watched(baseline, alarm), {}
    yield (
        "alarm-false",
        rejected("alarm-mismatch"),
        watched(baseline, replace(alarm, shift=replace(alarm.shift, size=1))),
        {},
    )
    yield "alarm-of-no-baseline", rejected("alarm-mismatch"), watched(baseline, replace(alarm, baseline=3)), {}
    for name, changes in {"false": {"start": 1}, "of-nothing": {"side": "reply"}, "of-the-future": {"end": 25}}.items():
        yield f"baseline-{name}", rejected("baseline-mismatch"), watched(replace(baseline, **changes)), {}
    entries, summary = first_block(kit)
    yield "summary", REPRODUCED | {"recomputed": 1}, History([*entries, (seal(alice, summary), None)]).bundle(alice), {}
    false = replace(summary, tallies=(replace(summary.tallies[0], count=255),))
    yield (
        "summary-false",
        rejected("summary-mismatch"),
        History([*entries, (seal(alice, false), None)]).bundle(alice),
        {},
    )
    early = seal(alice, Summary(LogPlace(ORIGIN, 1), ()))
    yield "summary-out-of-place", rejected("wrong-place"), History([entries[0], (early, None)]).bundle(alice), {}


def cases(kit):
    yield from (*_proofs(), *_checkpoints(kit), *_computed())
    files = {}
    for name, expect, data, given in (*_small_bundles(kit), *_statement_bundles(kit)):
        file = files[data] = files.get(data) or kit.file(f"bundles/{name}.bundle", data)
        given = given | {"trust": [key.public.raw for key in given.get("trust", [kit.alice])]}
        yield case(f"bundle-{name}", "bundle", expect, bundle=file, now=TIME, **kit.setup, **given)
