"""Writing replies with the probes read on the same pass."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gotp_verifier import InputError
from gotp_verifier.model.arithmetic import Floats, f32
from gotp_verifier.reading.chat import Chat
from gotp_verifier.reading.pooling import pool
from gotp_verifier.reading.reader import Measured, Reader
from gotp_verifier.wire.attestation import Decoding, Reply
from gotp_verifier.wire.conversation import Conversation

from ..engine.decoding import Writer


class Generated(NamedTuple):
    measured: Measured
    reply: Reply


def open_reply(reader: Reader, conversation: Conversation, decoding: Decoding) -> Chat:
    if conversation.turns[-1].role == "assistant":
        raise InputError("the chat already ends with a reply; attest it, or end it with a message to answer")
    return reader.open_reply(reader.layout.dated(conversation), decoding.max_tokens)


class _RecordingWriter(Writer):
    """Keeps the rows that the probes will read. Pages before a span are never touched, so cost nothing."""

    def __init__(self, reader: Reader, chats: Sequence[Chat], decoding: Decoding) -> None:
        jobs, a = [reader.job(chat) for chat in chats], reader.model.architecture
        self.cues = jobs[0].endings
        super().__init__(reader.model, [chat.tokens for chat in chats], decoding, sum(map(len, self.cues)))
        self.starts, self._kept_later = [min(job.spans)[0] for job in jobs], 0
        self.rows = [np.empty((a.layers + 1, room, a.width), f32) for room in self.cache.capacities]

    def observe(self, sequence: int, layer: int, rows: Floats) -> None:
        end = int(self.cache.lengths[sequence]) + self._kept_later
        count = max(0, min(len(rows), end - self.starts[sequence]))
        self.rows[sequence][layer, end - count : end] = rows[len(rows) - count :]

    def run_cues(self) -> None:
        """Each follows the reply directly. Its rows are kept after those of the cue before."""
        lengths = self.cache.lengths
        for cue in self.cues:
            self.cache.lengths = lengths
            self.advance([cue] * len(self.prompts))
            self._kept_later += len(cue)


def generate(
    reader: Reader,
    chats: Sequence[Chat],
    decoding: Decoding,
    per_token: bool = False,
    on_token: Callable[[int], None] | None = None,
) -> list[Generated]:
    """`chats` come from `open_reply`."""
    model, writer = reader.model, _RecordingWriter(reader, chats, decoding)
    replies = writer.write(reader.layout.stop_tokens, on_token)
    writer.run_cues()
    results = []
    for prompt, tokens, rows in zip(chats, replies, writer.rows):
        chat = prompt.with_reply(model.files.tokenizer, tokens)
        (pooled,) = pool(model, [reader.job(chat)], map(model.kernels.upload, rows))
        written = {layer: rows[layer, slice(*chat.last)] for layer in reader.token_layers}
        token_readings = reader.read_tokens(written).tobytes() if per_token else None
        reply = Reply(decoding, "limit" if len(tokens) == decoding.max_tokens else "end", token_readings)
        results.append(Generated(reader.read([chat], [pooled.vectors])[0], reply))
    return results
