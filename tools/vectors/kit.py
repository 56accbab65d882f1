"""What the levels share: keys, a tiny pack, and signing anything at all, sound or not."""

import hashlib
import re

import cbor2
import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from msgspec.structs import replace

from gotp import Pack, SigningKey, load_model
from gotp.attest.generation import generate, open_reply
from gotp.attest.messages import to_conversation
from gotp.attest.signing import Attested
from gotp.probes.gram import Gram
from gotp_verifier.model.selftest import noise
from gotp_verifier.reading.markers import ChatFormat, Markers
from gotp_verifier.reading.pack import Manifold, PackHeader, Term, View
from gotp_verifier.reading.reader import Reader
from gotp_verifier.reading.values import Reading
from gotp_verifier.wire import cbor, cose
from gotp_verifier.wire.attestation import Attestation, AttestationV1
from gotp_verifier.wire.cose import Context
from gotp_verifier.wire.disclosure import Disclosure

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


def tiny_pack(model, /, views=None, **changes):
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


def measure(reader, conversation, decoding=None, per_token=False):
    if decoding:
        return generate(reader, [open_reply(reader, conversation, decoding)], decoding, per_token)[0]
    return next(reader.measure([reader.lay_out(conversation)])), None


def sign_v1(key, pack, measured, reply, context, salt, **places):
    disclosure, (measurement,) = Disclosure(1, salt, measured.chat.turns, measured.chat.tokens), measured.measurements
    bound = disclosure.commitment(), disclosure.trace(measured.activations)
    signed = seal(key, AttestationV1(measurement, pack.header.model_name, *bound, reply, **places), context)
    return Attested(signed, cbor.encode(disclosure), Reading(pack, measurement), measured.chat.turns[-1].text)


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
        """In version 1, as the released vectors are."""
        reader, conversation = Reader(model or self.model, [pack or self.pack], version=1), to_conversation(given)
        measured, reply = measure(reader, conversation, decoding, per_token)
        # The salt comes from the input as 0.1.0 printed it.
        salt = digest(re.sub(r", reasoning='', calls=.*?in_thought=False", "", ascii((given, places))))
        return sign_v1(key or self.alice, reader.packs[0], measured, reply, context, salt, **places)
