"""Two models on the same inputs, so that a changed model is told apart from changed traffic."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gotp_verifier import InputError
from gotp_verifier.model.graph import Model
from gotp_verifier.progress import Track, silent
from gotp_verifier.reading.chat import Chat
from gotp_verifier.reading.pooling import pool_all
from gotp_verifier.reading.values import Reading
from gotp_verifier.wire.attestation import Turn

from ..attest.attester import Attester
from ..attest.generation import make_decoding
from ..attest.replies import write_replies
from ..packs.gram import Gram
from ..stats import Array, Estimate, mean_estimate, rounded

_REPLY_TOKENS = 32


def _values(attester: Attester, model: Model, chats: Sequence[Chat], track: Track) -> Array:
    """The first model's probes, on either model's activations. On the second they are never signed."""
    reader = attester.reader
    pooled = pool_all(model, map(reader.job, track(chats, "Reading canaries")))
    measured = (reader.read([chat], [it.vectors[0]])[0] for chat, it in zip(chats, pooled))
    return np.array([[*Reading(attester.pack, it.measurement).values.values()] for it in measured])


def _answered(attester: Attester, model: Model, canaries: Sequence[tuple[Turn, ...]], track: Track) -> list[Chat]:
    return [
        it.chat for it in write_replies(model, attester.pack.header.chat, canaries, make_decoding(_REPLY_TOKENS), track)
    ]


def _change(before: Array, after: Array) -> list[Estimate]:
    return [mean_estimate(moves) for moves in (after - before).T]


def diff(first: Attester, second: Model, canaries: Sequence[tuple[Turn, ...]], track: Track = silent) -> dict[str, Any]:
    """`prompts` is the change on the same texts. `replies` is the change when each model writes its own answer."""
    models, pack = (first.model, second), first.pack
    shapes = {(m.architecture.width, m.architecture.layers, m.architecture.vocabulary) for m in models}
    vocabularies = [m.checkpoint.tokenizer.inner.get_vocab() for m in models]
    if len(shapes) > 1 or vocabularies[0] != vocabularies[1]:
        raise InputError("the models differ in shape or tokens, so one's probes mean nothing on the other")
    before, after = (Gram(model.checkpoint).centred for model in models)
    side = pack.side("assistant")
    layers = pack.header.views[side].layers
    probes = pack.arrays[f"{side}.unfolded"][layers, range(len(layers))].astype(float)
    probes = probes.reshape(len(layers), -1, len(before)).sum(axis=1)
    along = [np.einsum("ti,ij,tj->t", probes, gram, probes, optimize=True) for gram in (before, after)]
    chats, asked = [first.lay_out(it) for it in canaries], [it for it in canaries if it[-1].role != "assistant"]
    prompts = _change(*(_values(first, model, chats, track) for model in models))
    answers = [_values(first, model, _answered(first, model, asked, track), track) for model in models] if asked else []
    replies = _change(*answers) if answers else [None] * len(layers)
    terms = {
        term.name: {
            "geometry": (new - old) / max(old, 1e-300),
            "prompts": prompt,
            "replies": reply,
            "grades": term.grades,
        }
        for term, old, new, prompt, reply in zip(pack.header.terms, *along, prompts, replies)
    }
    found = {"same_model": first.model.digest == second.digest, "canaries": len(chats), "terms": rounded(terms)}
    return found | {"geometry": float(np.linalg.norm(after - before) / np.linalg.norm(before))}
