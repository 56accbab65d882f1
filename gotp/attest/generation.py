"""Writing replies with the probes read on the same pass."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gotp_verifier import InputError
from gotp_verifier.model.arithmetic import Floats, f32
from gotp_verifier.reading.chat import Chat
from gotp_verifier.reading.pooling import pool
from gotp_verifier.reading.reader import Measured, Reader
from gotp_verifier.wire.attestation import Decoding, Reply, Turn

from ..engine.decoding import Writer


class Generated(NamedTuple):
    measured: Measured
    reply: Reply


def open_reply(reader: Reader, turns: Sequence[Turn], decoding: Decoding) -> Chat:
    if turns[-1].role == "assistant":
        raise InputError("the chat already ends with a reply; attest it, or end it with a message to answer")
    return reader.open_reply(turns, decoding.max_tokens)


class _RecordingWriter(Writer):
    """Keeps the rows that the probes will read. Pages before a span are never touched, so cost nothing."""

    def __init__(self, reader: Reader, chats: Sequence[Chat], decoding: Decoding) -> None:
        view, a = reader.view("assistant"), reader.model.architecture
        super().__init__(reader.model, [chat.tokens for chat in chats], decoding, len(view.cue))
        self.starts = [chat.span(view.span)[1] for chat in chats]
        self.rows = [np.empty((a.layers + 1, room, a.width), f32) for room in self.cache.capacities]

    def observe(self, sequence: int, layer: int, rows: Floats) -> None:
        end = int(self.cache.lengths[sequence])
        count = max(0, min(len(rows), end - self.starts[sequence]))
        self.rows[sequence][layer, end - count : end] = rows[len(rows) - count :]


def generate(
    reader: Reader,
    chats: Sequence[Chat],
    decoding: Decoding,
    per_token: bool = False,
    on_token: Callable[[int], None] | None = None,
) -> list[Generated]:
    """`chats` come from `open_reply`."""
    model, view, writer = reader.model, reader.view("assistant"), _RecordingWriter(reader, chats, decoding)
    replies = writer.write(reader.layout.stop_tokens, on_token)
    if view.cue:
        writer.advance([view.cue] * len(chats))
    results = []
    for prompt, tokens, rows in zip(chats, replies, writer.rows):
        chat = prompt.with_reply(model.files.tokenizer, tokens)
        (pooled,) = pool(model, [reader.job(chat)], map(model.kernels.upload, rows))
        written = {layer: rows[layer, slice(*chat.texts[-1])] for layer in view.layers}
        token_readings = reader.read_tokens(written).tobytes() if per_token else None
        reply = Reply(decoding, "limit" if len(tokens) == decoding.max_tokens else "end", token_readings)
        results.append(Generated(reader.read([chat], [pooled.vectors[0]])[0], reply))
    return results
