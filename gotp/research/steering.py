"""Pushing a model along a probe while it writes. Nothing here signs, and a steered reply does not replay."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gotp_verifier import InputError
from gotp_verifier.model.arithmetic import f32, fit
from gotp_verifier.model.kernels import Array as KernelArray
from gotp_verifier.model.sequences import Tokens
from gotp_verifier.reading.chat import Chat
from gotp_verifier.reading.values import Reading
from gotp_verifier.support.files import StrPath
from gotp_verifier.support.progress import Track, silent
from gotp_verifier.wire.attestation import UNIT, Decoding

from ..attest.attester import Attester
from ..attest.generation import open_reply
from ..attest.messages import Input, to_conversation
from ..bulk.inputs import as_chats
from ..engine.decoding import Writer, make_decoding
from ..probes.directions import token_probes
from ..support.stats import Array, mean_estimate, rounded


@dataclass(frozen=True)
class Steering:
    """A push along one probe.

    Attributes:
        term: The probe.
        dose: How hard, as a share of each activation's norm. A negative one subtracts.
        above: Push only the tokens on which the probe reads more than this.
        direction: A vector to push along, in place of the probe's own.
    """

    term: str
    dose: float
    above: float | None = None
    direction: Array | None = None  # in place of the probe's own


class _SteeredWriter(Writer):
    def __init__(self, attester: Attester, chats: Sequence[Chat], decoding: Decoding, steering: Steering) -> None:
        super().__init__(attester.model, [chat.tokens for chat in chats], decoding)
        pack, self._steering = attester.pack, steering
        term = pack.index(steering.term)
        if not abs(steering.dose) <= 10:
            raise InputError(f"the dose must be from -10 to 10, not {steering.dose}")
        self._layer, self._weights, self._bias, direction = (table[term] for table in token_probes(pack))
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


def steered_chats(attester: Attester, prompts: Sequence[Input], steering: Steering, decoding: Decoding) -> list[Chat]:
    """Each prompt with its steered reply."""
    reader = attester.reader
    chats = [open_reply(reader, to_conversation(prompt), decoding) for prompt in prompts]
    replies = _SteeredWriter(attester, chats, decoding, steering).write(reader.layout.stop_tokens)
    return [chat.with_reply(attester.model.files.tokenizer, reply) for chat, reply in zip(chats, replies)]


def steer(attester: Attester, given: Input, steering: Steering, max_tokens: int = 48) -> str:
    """Have the model write a reply while it is pushed along a probe. The reply is not signed, and would not replay.

    Args:
        attester: The model and its pack.
        given: A text or a chat to answer.
        steering: The probe, and how hard to push.
        max_tokens: The longest reply.

    Returns:
        The reply.

    Raises:
        InputError: The pack has no such probe, or the input cannot be read.
    """
    return steered_chats(attester, [given], steering, make_decoding(max_tokens))[0].turns[-1].text


def _adjusted(values: Array, lengths: Array) -> Array:
    """[arm, reply] less what length explains within each arm, so that a push cannot win by cutting replies short."""
    sizes = np.log1p(lengths)
    spread = sizes - sizes.mean(axis=1, keepdims=True)
    slope = (spread * values).sum() / max((spread**2).sum(), 1e-12)
    adjusted: Array = values - slope * (sizes - sizes.mean())
    return adjusted


def evaluate_steering(
    attester: Attester,
    inputs: StrPath | Iterable[Input],
    steering: Steering,
    max_tokens: int = 32,
    repeats: int = 2,
    directions: int = 8,
    seed: int = 0,
    track: Track = silent,
) -> dict[str, Any]:
    """Test a push against random directions. The unsteered model scores each reply, so only the text counts.

    Args:
        attester: The model and its pack.
        inputs: The prompts, or a file of them.
        steering: The probe, and how hard to push.
        max_tokens: The longest reply.
        repeats: How many replies to each prompt.
        directions: How many random directions to compare with.
        seed: The seed of all random choices.
        track: Shows progress.

    Returns:
        The `effect` at equal length as [value, low, high], and how many `deviations` of the random ones that is.

    Raises:
        InputError: The pack has no such probe, or an input cannot be read.
    """
    prompts = as_chats(inputs)
    term, noise = attester.pack.index(steering.term), np.random.default_rng(seed)
    randoms = [
        replace(steering, direction=vector)
        for vector in noise.standard_normal((directions, attester.pack.header.width))
    ]
    values, lengths = [], []
    for arm in track([replace(steering, dose=0), steering, *randoms], "Steering"):
        decodings = [make_decoding(max_tokens, 0.7, seed=seed + repeat) for repeat in range(repeats)]
        chats = [chat for decoding in decodings for chat in steered_chats(attester, prompts, arm, decoding)]
        values.append(
            [
                Reading(attester.pack, measured.measurements[0]).fixed[term] / UNIT
                for measured in attester.reader.measure(chats)
            ]
        )
        lengths.append([len(chat.last_tokens) for chat in chats])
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
