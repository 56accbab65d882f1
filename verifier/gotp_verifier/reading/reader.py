"""A model with the packs that read it: from a conversation to its measurements, in one pass."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..model import selftest
from ..model.arithmetic import Floats
from ..model.graph import Model
from ..model.model_files import ModelFiles
from ..support import limits
from ..support.errors import InputError
from ..wire.attestation import Measurement
from ..wire.conversation import Conversation
from .chat import Chat, Layout
from .markers import ChatFormat, MarkerLayout
from .pack import Pack, View
from .pooling import BATCH_TOKENS, Job, batches, pool
from .readout import Fixed, Readout
from .templated import TemplateLayout

_CUE_ALLOWANCE = 8


@dataclass(frozen=True)
class Measured:
    """There is one measurement for each pack."""

    chat: Chat
    measurements: tuple[Measurement, ...]
    activations: bytes


def layout_of(files: ModelFiles, markers: ChatFormat) -> Layout:
    """The model's own template, if it has one."""
    return TemplateLayout(files, files.template, markers.stop) if files.template else MarkerLayout(files, markers)


class Reader:
    """The first pack says where replies end. `version` is that of the attestations to be made or checked."""

    def __init__(self, model: Model, packs: Sequence[Pack], version: int = 2) -> None:
        if len({pack.digest for pack in packs}) < len(packs) or not 0 < len(packs) <= limits.MAX_PACKS:
            raise InputError(f"give 1 to {limits.MAX_PACKS} different packs")
        self.readouts = [Readout(model, pack) for pack in packs]
        selftest.check(model.kernels)
        self.model, self.packs, markers = model, tuple(packs), packs[0].header.chat
        self.layout = MarkerLayout(model.files, markers, version) if version == 1 else layout_of(model.files, markers)

    def views(self, last_role: str) -> list[View]:
        return [readout.view(last_role) for readout in self.readouts]

    def lay_out(self, conversation: Conversation) -> Chat:
        return self.layout.lay_out(conversation, self._reserve(conversation.turns[-1].role))

    def open_reply(self, conversation: Conversation, max_tokens: int) -> Chat:
        return self.layout.open_reply(conversation, max_tokens, self._reserve("assistant"))

    def _reserve(self, last_role: str) -> int:
        return max(len(view.cue) for view in self.views(last_role))

    def job(self, chat: Chat) -> Job:
        """What follows the last text cannot change a reading, and a cue stands in its place."""
        views, spans = self.views(chat.turns[-1].role), chat.spans
        read, cues = [spans[view.span] for view in views], [view.cue for view in views]
        return Job(chat.tokens[: chat.last[1]], read, cues, preamble=chat.preamble)

    def measure(self, chats: Iterable[Chat]) -> Iterator[Measured]:
        """Any number of chats, a batch at a time."""
        for batch in batches(chats, lambda chat: len(chat.tokens) + _CUE_ALLOWANCE, BATCH_TOKENS):
            pooled = pool(self.model, [self.job(chat) for chat in batch])
            yield from self.read(batch, [result.vectors for result in pooled])

    def read(self, chats: Sequence[Chat], pooled: Sequence[Floats]) -> list[Measured]:
        """`pooled` holds [pack, layer, mean | last, width] for each chat."""
        vectors = np.stack(pooled)
        by_pack = [readout.read(chats, vectors[:, at]) for at, readout in enumerate(self.readouts)]
        return [Measured(*parts) for parts in zip(chats, zip(*by_pack), (v.astype("<f4").tobytes() for v in vectors))]

    @cached_property
    def token_layers(self) -> frozenset[int]:
        """Those that `read_tokens` needs."""
        return frozenset(layer for view in self.views("assistant") for layer in view.layers)

    def read_tokens(self, rows: dict[int, Floats]) -> Fixed:
        """[token, term], with the terms of each pack after those of the one before."""
        return np.hstack([readout.read_tokens(rows) for readout in self.readouts])
