"""Many unsigned replies from any model, with or without a pack, for calibration and research."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gotp_verifier.model.arithmetic import Floats
from gotp_verifier.model.graph import Model, Tokens
from gotp_verifier.progress import Track, silent
from gotp_verifier.reading.chat import Chat, ChatFormat, lay_out
from gotp_verifier.reading.pooling import batches
from gotp_verifier.wire.attestation import Decoding, Turn

from .generation import Writer

_BATCH_TOKENS = 8192


class Step(NamedTuple):
    """How sure the model was of one token that it wrote."""

    entropy: float
    log_probability: float


class Written(NamedTuple):
    chat: Chat
    steps: list[Step]

    @property
    def tokens(self) -> tuple[int, ...]:
        return self.chat.tokens[self.chat.texts[-1][0] :]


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
    model: Model, chat_format: ChatFormat, prompts: Sequence[Sequence[Turn]], decoding: Decoding, track: Track = silent
) -> Iterator[Written]:
    tokenizer, room = model.checkpoint.tokenizer, model.architecture.context - decoding.max_tokens
    chats = [lay_out(chat_format, tokenizer, [*turns, Turn("assistant", "")], room) for turns in prompts]
    for batch in track(
        list(batches(chats, lambda it: len(it.tokens) + decoding.max_tokens + 32, _BATCH_TOKENS)), "Writing replies"
    ):
        writer = _MeasuringWriter(model, [chat.tokens for chat in batch], decoding)
        for chat, reply, steps in zip(batch, writer.write(tokenizer.control | set(chat_format.stop)), writer.steps):
            yield Written(chat.with_reply(tokenizer, reply), steps)
