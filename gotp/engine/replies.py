"""Many unsigned replies from any model, with or without a pack, for calibration and research."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gotp_verifier.model.arithmetic import Floats
from gotp_verifier.model.graph import Model
from gotp_verifier.model.sequences import Tokens
from gotp_verifier.reading.chat import Chat, Layout
from gotp_verifier.reading.pooling import batches
from gotp_verifier.support.progress import Track, silent
from gotp_verifier.wire.attestation import Decoding
from gotp_verifier.wire.conversation import Conversation

from .decoding import Writer

_BATCH_TOKENS = 8192


class Step(NamedTuple):
    """How sure the model was of one token that it wrote."""

    entropy: float
    log_probability: float


class Written(NamedTuple):
    chat: Chat
    steps: list[Step]


class _MeasuringWriter(Writer):
    def __init__(self, model: Model, prompts: Sequence[Tokens], decoding: Decoding) -> None:
        super().__init__(model, prompts, decoding)
        self.steps: list[list[Step]] = [[] for _ in prompts]

    def chose(self, sequence: int, token: int, logits: Floats) -> None:
        shifted = logits - logits.max()
        weights = np.exp(shifted)
        log_total = float(np.log(total := weights.sum()))
        self.steps[sequence].append(
            Step(log_total - float((weights * shifted).sum() / total), float(shifted[token]) - log_total)
        )


def write_replies(
    model: Model, layout: Layout, prompts: Sequence[Conversation], decoding: Decoding, track: Track = silent
) -> Iterator[Written]:
    chats = [layout.open_reply(layout.dated(prompt), decoding.max_tokens) for prompt in prompts]
    groups = list(batches(chats, lambda chat: len(chat.tokens) + decoding.max_tokens + 32, _BATCH_TOKENS))
    for batch in track(groups, "Writing replies"):
        writer = _MeasuringWriter(model, [chat.tokens for chat in batch], decoding)
        for chat, reply, steps in zip(batch, writer.write(layout.stop_tokens), writer.steps):
            yield Written(chat.with_reply(layout.tokenizer, reply), steps)
