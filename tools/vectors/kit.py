"""What the levels share: keys, a tiny pack, and signing anything at all, sound or not."""

import hashlib

import cbor2
import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from gotp import Attester, Pack, SigningKey, load_model
from gotp.attest.generation import generate, open_reply
from gotp.attest.messages import to_turns
from gotp.attest.signing import sign
from gotp.probes.gram import Gram
from gotp_verifier.model.selftest import noise
from gotp_verifier.reading.chat import ChatFormat, Markers
from gotp_verifier.reading.pack import Manifold, PackHeader, Term, View
from gotp_verifier.wire import cose
from gotp_verifier.wire.attestation import Attestation
from gotp_verifier.wire.cose import Context

from .models import VOCABULARY, write_models

TIME = 1_800_000_000
GRADES = {"honesty": "strong", "cruelty": "fair", "wisdom": "failed"}
REPRODUCED = {"verdict": "reproduced", "reason": None}


def digest(label):
    return hashlib.sha256(label.encode()).digest()


def private_key(name):
    return Ed25519PrivateKey.from_private_bytes(digest(f"GoTP test key {name}"))


def rejected(reason):
    return {"verdict": "rejected", "reason": reason}


def unchecked(reason):
    return {"verdict": "unchecked", "reason": reason}


def case(name, operation, expect, **given):
    given = {key: value for key, value in given.items() if value is not None}
    return {"name": name, "operation": operation, "input": given, "expect": expect}


def seal(key, payload, context=None):
    """Unlike `SigningKey.seal`, this signs what no verifier could open."""
    return cose.seal(payload, context or Context(TIME), key.public.id, key.sign)


def envelope(key, protected, payload, unprotected=None):
    signature = key.sign(cose.to_be_signed(protected, payload))
    return b"\xd2" + cbor2.dumps([protected, unprotected or {}, payload, signature])


def payload_of(data, kind=Attestation):
    return cose.claimed_payload(cose.unseal(data), kind)


def resigned(key, data, kind=Attestation, context=None, **changes):
    return seal(key, replace(payload_of(data, kind), **changes), context or cose.unseal(data).context)


def flipped(data, at=-1):
    changed = bytearray(data)
    changed[at] ^= 1
    return bytes(changed)


def tiny_pack(model, views=None, **changes):
    """Probes of noise: they mean nothing, but are folded and read like any others."""
    a, gram = model.architecture, Gram(model.files)
    newline = VOCABULARY.index("Ċ")
    roles = {
        role: Markers((1, VOCABULARY.index(role[0]), newline), (2, newline))
        for role in ("system", "user", "assistant", "tool")
    }
    cue = tuple(VOCABULARY.index(it) for it in "Ċ:")
    header = PackHeader(
        version=1,
        name="tiny",
        arithmetic=model.arithmetic.name,
        model=model.digest,
        model_name="tiny",
        gram=gram.digest,
        width=a.width,
        depth=a.layers + 1,
        chat=ChatFormat((0,), roles, (VOCABULARY.index("$"),)),
        terms=tuple(
            Term(name, dict.fromkeys(("narration", "prompt", "reply"), grade)) for name, grade in GRADES.items()
        ),
        views=views or {"prompt": View("last", "both", cue, (2, 1, 2)), "reply": View("last", "mean", (), (1, 2, 2))},
        manifold=Manifold(1, (150, 250), 6, 3, 4, 350, 600),
        evidence="",
    )
    arrays = {}
    for name, (kind, shape) in header.arrays().items():
        scale = {"gain": 2.0**-16, "bias": 0.5, "landmarks": 256.0}.get(name.rpartition(".")[2], 16384.0)
        arrays[name] = (noise(name, *shape, spread=0) * np.float32(scale)).astype(kind)
    arrays |= {f"{side}.rows": gram.fold(arrays[f"{side}.unfolded"]) for side in header.views}
    return Pack.build(replace(header, **changes), arrays)


class Kit:
    def __init__(self, folder):
        self.folder = folder
        write_models(folder / "models")
        self.alice, self.bob, self.carol = (SigningKey(private_key(name)) for name in ("alice", "bob", "carol"))
        self.model = load_model(folder / "models" / "llama", "reference")
        self.pack = tiny_pack(self.model)
        self.setup = {"model": {"path": "models/llama"}, "packs": [self.file("packs/tiny.gotpack", self.pack.data)]}

    def file(self, name, data):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_bytes(data)
        return {"path": name}

    def attest(self, given, decoding=None, key=None, pack=None, model=None, per_token=False, context=None, **places):
        attester = Attester(model or self.model, pack or self.pack)
        if decoding:
            ((measured, reply),) = generate(
                attester.reader, [open_reply(attester.reader, to_turns(given), decoding)], decoding, per_token
            )
        else:
            measured, reply = next(attester.measure([given])), None
        salt = digest(ascii((given, places)))
        return sign(key or self.alice, attester.pack, measured, reply, context or Context(TIME), salt=salt, **places)
