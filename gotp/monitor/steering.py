"""Pushing a model along a probe while it writes. Nothing here signs, and a steered reply does not replay."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gotp_verifier import InputError
from gotp_verifier.model.arithmetic import f32, fit
from gotp_verifier.model.graph import Tokens
from gotp_verifier.model.kernels import Array as KernelArray
from gotp_verifier.progress import Track, silent
from gotp_verifier.reading.chat import Chat
from gotp_verifier.reading.values import Reading
from gotp_verifier.wire.attestation import UNIT, Decoding

from ..attest.attester import Attester
from ..attest.generation import Writer, make_decoding, open_reply
from ..attest.messages import Input, to_turns
from ..stats import Array, mean_estimate, rounded


@dataclass(frozen=True)
class Steering:
    """`dose` is a share of each activation's norm; a negative one subtracts.

    With `above`, only tokens on which the probe reads more than that are pushed.
    """

    term: str
    dose: float
    above: float | None = None
    direction: Array | None = None  # in place of the probe's own


class _SteeredWriter(Writer):
    def __init__(self, attester: Attester, chats: Sequence[Chat], decoding: Decoding, steering: Steering) -> None:
        super().__init__(attester.model, [chat.tokens for chat in chats], decoding)
        pack, self._steering = attester.pack, steering
        side, term = pack.side("assistant"), pack.index(steering.term)
        if not abs(steering.dose) <= 10:
            raise InputError(f"the dose must be from -10 to 10, not {steering.dose}")
        self._layer = pack.header.views[side].layers[term]
        weights, self._bias = (part[self._layer, term] for part in pack.readout(side))
        unfolded = pack.arrays[f"{side}.unfolded"][self._layer, term].astype(float)
        self._weights, direction = (it.reshape(-1, pack.header.width).sum(axis=0) for it in (weights, unfolded))
        direction = direction if steering.direction is None else steering.direction
        self._push = direction * steering.dose / max(float(np.linalg.norm(direction)), 1e-30)

    def stream(self, pending: Sequence[Tokens]) -> Iterator[KernelArray]:
        kernels, above = self.model.kernels, self._steering.above
        # Only the row that picks each next token is pushed, so the prompt is read as it always is.
        last = np.cumsum([len(tokens) for tokens in pending if len(tokens)]) - 1
        for layer, x in enumerate(super().stream(pending)):
            if layer == self._layer:
                rows = kernels.download(x)[last]
                fires = True if above is None else rows @ self._weights + self._bias > above
                push = np.zeros(x.shape, f32)
                push[last] = (np.linalg.norm(rows, axis=1) * fires)[:, None] * self._push
                kernels.add(x, kernels.upload(fit(push)), x)
            yield x


def steer(attester: Attester, prompts: Sequence[Input], steering: Steering, decoding: Decoding) -> list[Chat]:
    """Each prompt with its steered reply."""
    reader = attester.reader
    chats = [open_reply(reader, to_turns(prompt), decoding) for prompt in prompts]
    replies = _SteeredWriter(attester, chats, decoding, steering).write(reader.stop_tokens)
    return [chat.with_reply(attester.model.checkpoint.tokenizer, reply) for chat, reply in zip(chats, replies)]


def _adjusted(values: Array, lengths: Array) -> Array:
    """[arm, reply] less what length explains within each arm, so that a push cannot win by cutting replies short."""
    sizes = np.log1p(lengths)
    spread = sizes - sizes.mean(axis=1, keepdims=True)
    slope = (spread * values).sum() / max((spread**2).sum(), 1e-12)
    adjusted: Array = values - slope * (sizes - sizes.mean())
    return adjusted


def evaluate(
    attester: Attester,
    prompts: Sequence[Input],
    steering: Steering,
    max_tokens: int = 32,
    repeats: int = 2,
    directions: int = 8,
    seed: int = 0,
    track: Track = silent,
) -> dict[str, Any]:
    """Every reply is scored by the unsteered model, so only what reached the text counts."""
    term, noise = attester.pack.index(steering.term), np.random.default_rng(seed)
    randoms = [
        replace(steering, direction=it) for it in noise.standard_normal((directions, attester.pack.header.width))
    ]
    values, lengths = [], []
    for arm in track([replace(steering, dose=0), steering, *randoms], "Steering"):
        decodings = [make_decoding(max_tokens, 0.7, seed=seed + repeat) for repeat in range(repeats)]
        chats = [chat for decoding in decodings for chat in steer(attester, prompts, arm, decoding)]
        values.append([Reading(attester.pack, it.measurement).fixed[term] / UNIT for it in attester.measure(chats)])
        lengths.append([len(chat.tokens) - chat.texts[-1][0] for chat in chats])
    scores = _adjusted(np.array(values), np.array(lengths))
    moves = (scores[1:] - scores[0]).reshape(-1, repeats, len(prompts)).mean(axis=1)
    effect, *null = moves.mean(axis=1)
    spread = max(float(np.sqrt(np.mean(np.square(null)))), 1e-12)
    return dict(
        rounded(
            {
                "term": steering.term,
                "grade": attester.pack.header.terms[term].grades["reply"],
                "effect": mean_estimate(moves[0]),
                "effect_before_length_control": np.mean(values[1]) - np.mean(values[0]),
                "random_effects": null,
                "deviations": effect / spread,
                "mean_tokens": {
                    "plain": np.mean(lengths[0]),
                    "steered": np.mean(lengths[1]),
                    "random": np.mean(lengths[2:]),
                },
                "replies_an_arm": len(values[0]),
            }
        )
    )
