"""Validity periods, rotation and revocation."""

from gotp_verifier.wire.cose import Context
from gotp_verifier.wire.statements import Consent, Revocations, Rotation

from .kit import TIME, case, rejected, resigned, seal, unchecked


def rotation(old, new, time=TIME, consenting=None, previous=None):
    consent = seal(consenting or new, Consent((previous or old).public.id), Context(time))
    return seal(old, Rotation(new.public.raw, consent), Context(time))


def revocations(signer, *keys, pins=(), expires=TIME + 1000):
    return seal(signer, Revocations(tuple(key.public.id for key in keys), tuple(pins), expires))


def cases(kit):
    alice, bob, carol, data = kit.alice, kit.bob, kit.carol, kit.attest("the plain truth").attestation

    def signed(name, key, time, expect=None, trust=(alice,), **given):
        expect = expect or {"verdict": "signature-only", "signer": key.public.id.hex()}
        attestation = resigned(key, data, context=Context(TIME + time))
        return case(
            name,
            "signature",
            expect,
            attestation=attestation,
            trust=[it.public.raw for it in trust],
            now=TIME + 500,
            **given,
        )

    invalid, bad, period = rejected("key-not-valid"), rejected("bad-rotation"), [TIME, TIME + 100]
    yield signed("period-first-second", alice, 0, valid=period)
    yield signed("period-last-second", alice, 100, valid=period)
    yield signed("period-not-begun", alice, -1, invalid, valid=period)
    yield signed("period-over", alice, 101, invalid, valid=period)

    first, second = rotation(alice, bob), rotation(bob, carol, TIME + 50)
    yield signed("rotation-successor", bob, 10, rotations=[first])
    yield signed("rotation-twice-removed", carol, 60, rotations=[first, second])
    yield signed("rotation-shown-twice", bob, 10, rotations=[first, first])
    yield signed("rotation-history-stays", alice, -10, rotations=[first, second])
    yield signed("rotation-from-the-middle", carol, 60, trust=[bob], rotations=[first, second])
    yield signed("rotation-old-key-after", alice, 1, invalid, rotations=[first])
    yield signed("rotation-new-key-before", bob, -1, invalid, rotations=[first])
    yield signed("rotation-does-not-extend-the-period", bob, 101, invalid, rotations=[first], valid=period)
    yield signed("rotation-not-shown", bob, 10, rejected("untrusted-key"))
    yield signed("rotation-without-consent", bob, 10, bad, rotations=[rotation(alice, bob, consenting=alice)])
    yield signed("rotation-consent-to-another", bob, 10, bad, rotations=[rotation(alice, bob, previous=carol)])
    misnamed = seal(type("Misnamed", (), {"public": carol.public, "sign": bob.sign}), Consent(alice.public.id))
    yield signed("rotation-consent-misnamed", bob, 10, bad, rotations=[seal(alice, Rotation(bob.public.raw, misnamed))])
    yield signed("rotation-to-unsound-key", alice, -1, bad, rotations=[seal(alice, Rotation(bytes(32), b""))])
    yield signed("rotation-forked", carol, 10, bad, rotations=[first, rotation(alice, carol)])
    yield signed("rotation-in-a-circle", alice, 0, bad, rotations=[first, rotation(bob, alice)])
    yield signed(
        "rotation-merging-two-lines", bob, 10, bad, trust=[alice, carol], rotations=[first, rotation(carol, bob)]
    )

    both, listed = {"trust": [alice, carol]}, [revocations(carol, alice)]
    yield signed("revocation-of-another", carol, 0, revocations=listed, **both)
    yield signed("revocation", alice, 0, rejected("revoked-key"), revocations=listed, **both)
    yield signed("revocation-backdated", alice, -(10**8), rejected("revoked-key"), revocations=listed, **both)
    yield signed("revocation-by-itself", alice, 0, rejected("revoked-key"), revocations=[revocations(alice, alice)])
    yield signed(
        "revocation-voids-rotation", bob, 10, rejected("untrusted-key"), revocations=listed, rotations=[first], **both
    )
    yield signed("revocation-by-a-stranger", alice, 0, rejected("untrusted-key"), revocations=listed)
    expired = [revocations(carol, bob, expires=TIME + 499)]
    yield signed("revocation-list-expired", alice, 0, unchecked("revocations-expired"), revocations=expired, **both)
    replay = {
        "attestation": data,
        "disclosure": kit.attest("the plain truth").disclosure,
        "trust": [alice.public.raw, carol.public.raw],
    }
    yield case(
        "revocation-list-expired-at-replay",
        "verify",
        unchecked("revocations-expired"),
        revocations=expired,
        now=TIME + 500,
        **replay,
        **kit.setup,
    )
