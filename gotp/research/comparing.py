"""Two models on the same inputs, so that a changed model is told apart from changed traffic."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gotp_verifier import InputError, Pack
from gotp_verifier.model.graph import Model
from gotp_verifier.model.kernels import KernelsName
from gotp_verifier.reading.chat import Chat
from gotp_verifier.reading.pooling import pool_all
from gotp_verifier.reading.values import Reading
from gotp_verifier.support.files import StrPath
from gotp_verifier.support.progress import Track, silent
from gotp_verifier.wire.conversation import Conversation

from ..attest.attester import Attester, load_attester
from ..attest.messages import Input
from ..bulk.inputs import as_chats
from ..engine.decoding import make_decoding
from ..engine.loading import as_model
from ..engine.replies import write_replies
from ..probes.corpus_files import canary_prompts
from ..probes.directions import token_probes
from ..probes.gram import Gram
from ..support.stats import Array, Estimate, mean_estimate, rounded

_REPLY_TOKENS = 32


def _values(attester: Attester, model: Model, chats: Sequence[Chat], track: Track) -> Array:
    """The first model's probes, on either model's activations. On the second they are never signed."""
    reader = attester.reader
    pooled = pool_all(model, map(reader.job, track(chats, "Reading canaries")))
    measured = (reader.read([chat], [result.vectors])[0] for chat, result in zip(chats, pooled))
    return np.array([[*Reading(attester.pack, result.measurements[0]).values.values()] for result in measured])


def _answered(attester: Attester, model: Model, canaries: Sequence[Conversation], track: Track) -> list[Chat]:
    return [
        written.chat
        for written in write_replies(model, attester.reader.layout, canaries, make_decoding(_REPLY_TOKENS), track)
    ]


def _change(before: Array, after: Array) -> list[Estimate]:
    return [mean_estimate(moves) for moves in (after - before).T]


def diff(
    first: Model | StrPath,
    second: Model | StrPath,
    pack: Pack | StrPath | None = None,
    *,
    inputs: StrPath | Iterable[Input] | None = None,
    kernels: KernelsName | None = None,
    track: Track = silent,
) -> dict[str, Any]:
    """Compare two models of one shape, such as a base and its fine-tune, through the first one's probes.

    Args:
        first: The model that the pack was made for: loaded, or as a Hugging Face id or a folder.
        second: The other model.
        pack: The probes, or their file. By default, the pack that is shipped for the first model.
        inputs: The prompts, or a file of them. By default, a fixed set of everyday ones.
        kernels: "fast" (the default), "reference" or "torch", for a model that is not loaded yet.
        track: Shows progress.

    Returns:
        Under `terms`, each probe's change in standard deviations, as [value, low, high]: on the same `prompts`, and
        on each model's own `replies`. `geometry` is the relative change of the unembedding's metric.

    Raises:
        InputError: The models differ in shape or tokens, or an input cannot be read.
    """
    canaries = as_chats(canary_prompts() if inputs is None else inputs)
    return _compare(load_attester(first, kernels, pack), as_model(second, kernels), canaries, track)


def _compare(first: Attester, second: Model, canaries: Sequence[Conversation], track: Track = silent) -> dict[str, Any]:
    models, pack = (first.model, second), first.pack
    shapes = {(m.architecture.width, m.architecture.layers, m.architecture.vocabulary) for m in models}
    vocabularies = [m.files.tokenizer.inner.get_vocab() for m in models]
    if len(shapes) > 1 or vocabularies[0] != vocabularies[1]:
        raise InputError("the models differ in shape or tokens, so one's probes mean nothing on the other")
    before, after = (Gram(model.files).centred for model in models)
    probes = token_probes(pack).directions
    along = [np.einsum("ti,ij,tj->t", probes, gram, probes, optimize=True) for gram in (before, after)]
    chats, asked = (
        [first.lay_out(canary) for canary in canaries],
        [canary for canary in canaries if canary.turns[-1].role != "assistant"],
    )
    prompts = _change(*(_values(first, model, chats, track) for model in models))
    answers = [_values(first, model, _answered(first, model, asked, track), track) for model in models] if asked else []
    replies = _change(*answers) if answers else [None] * len(probes)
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
