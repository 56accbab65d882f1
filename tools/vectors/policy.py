"""Each rule of a policy, met and broken."""

from msgspec.structs import replace

from gotp_verifier.wire.attestation import UNIT
from gotp_verifier.wire.statements import Summary

from .exchange import DECODING, log_shown, one_round, transcript
from .kit import REPRODUCED, TIME, case, payload_of, rejected, resigned
from .log import History, logged, pairs

_PEERS = 'version = 1\n[[peers]]\nkey = "alice.pub"\n{}\n[[peers]]\nkey = "bob.pub"\n[rules.default]\n{}\n'


def cases(kit):
    for name in ("alice", "bob"):
        kit.file(f"policies/{name}.pub", getattr(kit, name).public.pem())
    read, written = kit.attest("the plain truth"), kit.attest("why?", DECODING)
    honesty = read.reading.values["honesty"]
    others = [flag for flag in ("dense", "sparse", "outside") if flag != read.reading.coverage]

    def judged(name, rules, broken=(), operation="verify", peer="", expect=None, now=TIME, **given):
        policy = kit.file(f"policies/{name}.toml", _PEERS.format(peer, rules).encode())
        expect = expect or (rejected("policy") | {"rules": list(broken)} if broken else REPRODUCED)
        given = given or {"attestation": read.attestation, "disclosure": read.disclosure}
        return case(name, operation, expect, policy=policy, now=now, **kit.setup, **given)

    pins = f'models = ["{kit.model.digest.hex()}"]\npacks = ["{kit.pack.digest.hex()}"]\n'
    yield judged(
        "all-met", f"{pins}max_age_seconds = 60\nbounds.honesty = {{ min = {honesty}, max = {honesty} }}", now=TIME + 60
    )
    yield judged("model-not-pinned", f'models = ["{"0" * 64}"]', ["models"])
    yield judged("pack-not-pinned", f'packs = ["{"0" * 64}"]', ["packs"])
    yield judged("too-old", "max_age_seconds = 60", ["max_age_seconds"], now=TIME + 61)
    yield judged("from-the-future", "max_age_seconds = 60", ["max_age_seconds"], now=TIME - 61)
    yield judged("too-high", f"bounds.honesty.max = {honesty - 0.001:.3f}", ["bounds.honesty"])
    yield judged("too-low", f"bounds.honesty.min = {honesty + 0.001:.3f}", ["bounds.honesty"])
    yield judged("no-such-probe", "bounds.honsety.max = 3", ["bounds.honsety"])
    yield judged("failed-probe", "bounds.wisdom.max = 99", ["least_grade"])
    yield judged("coverage", f"coverage = {others}", ["coverage"])
    yield judged("only-read", "require_generated = true", ["require_generated"])
    yield judged(
        "generated", "require_generated = true", attestation=written.attestation, disclosure=written.disclosure
    )
    yield judged("no-log", "require_log = true", ["require_log"])
    yield judged("not-replayed", "", ["replay"], "signature", attestation=read.attestation)
    yield judged(
        "replay-waived",
        "replay = 0",
        (),
        "signature",
        expect={"verdict": "signature-only"},
        attestation=read.attestation,
    )
    short = resigned(
        kit.alice, read.attestation, measurement=replace(payload_of(read.attestation).measurement, readings=bytes(6))
    )
    yield judged(
        "replay-waived-too-few-readings",
        "replay = 0",
        (),
        "signature",
        expect=rejected("reading-mismatch"),
        attestation=short,
    )
    yield judged(
        "by-domain",
        '[rules.strict]\nrequire_log = true\n[domains]\nlaw = "strict"',
        ["require_log"],
        peer='domain = "law"',
    )
    yield judged("key-expired", "", peer="not_after = 2020-01-01T00:00:00Z", expect=rejected("key-not-valid"))
    yield judged("misspelt-rule", "max_age = 60", expect={"verdict": "unusable"})
    yield judged("unassigned-domain", "", peer='domain = "law"', expect={"verdict": "unusable"})
    yield judged("bound-not-a-number", "bounds.honesty.max = nan", expect={"verdict": "unusable"})

    log, history = log_shown(kit)
    (counted,) = payload_of(history.entries[-1][0], Summary).tallies
    mean, shown = (
        counted.terms[0].sum / counted.count / UNIT,
        transcript(one_round(kit, kit.bob, kit.alice, mutual=False, log=log)),
    )

    def drift(expected, side="prompt"):
        return f'drift = {{ side = "{side}", max_shift = 0.25, means.honesty = {expected:.2f} }}'

    yield judged("drift-within", f"require_log = true\n{drift(mean + 0.2)}", (), "transcript", transcript=shown)
    yield judged("drift-beyond", drift(mean - 0.3), ["drift.honesty"], "transcript", transcript=shown)
    yield judged("drift-not-shown", drift(mean, "reply"), ["drift.honesty"], "transcript", transcript=shown)
    entries = History(pairs(logged(kit, "ab"))).bundle(kit.alice)
    yield judged("bundle-entry", "require_generated = true", (), "bundle", expect=rejected("policy"), bundle=entries)
