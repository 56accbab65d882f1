"""Laying a conversation out between a pack's own markers: for a model with no template, and for version 1."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

from msgspec import Meta

from ..model.model_files import ModelFiles
from ..support.errors import InputError
from ..wire.attestation import Token
from ..wire.cbor import Record
from ..wire.conversation import Conversation, Role, Turn
from .chat import Chat, Layout, Range
from .parts import out_of_order, variable_names, with_written_calls, written_reasoning

Marker = Annotated[tuple[Token, ...], Meta(max_length=256)]


class Markers(Record, frozen=True):
    open: Marker
    close: Marker


class ChatFormat(Record, frozen=True):
    start: Marker
    roles: Annotated[dict[Role, Markers], Meta(min_length=4)]
    stop: Marker


class MarkerLayout(Layout):
    def __init__(self, files: ModelFiles, chat_format: ChatFormat, version: int = 2) -> None:
        super().__init__(files, chat_format.stop)
        self._format, self._version = chat_format, version

    def _lay_out(self, conversation: Conversation, room: int) -> Chat:
        if conversation.setting.date:
            raise InputError("a date is only for a chat template that asks for one")
        tools = conversation.setting.tools
        turns = [Turn("system", f"<tools>{tools}</tools>")] if tools else []
        for turn in conversation.turns:
            turns.append(Turn(turn.role, written_reasoning(turn.reasoning) + with_written_calls(turn.text, turn.calls)))

        encode = self.tokenizer.encode_as_version_1 if self._version == 1 else self.tokenizer.encode
        tokens, texts, close = list(self._format.start), list[Range](), tuple[int, ...]()
        for turn in turns:
            if self._version != 1:
                self._refuse_far_past(turn.text, room, len(tokens))
            tokens += close + self._format.roles[turn.role].open
            start, close = len(tokens), self._format.roles[turn.role].close
            tokens += encode(turn.text)
            texts.append((start, len(tokens)))
        prompts = [text for text, turn in zip(texts, turns) if turn.role != "assistant"]
        chat = Chat(conversation, tuple(tokens), texts[-1], prompts[-1] if prompts else None, texts[0][0])
        if self._version == 1:
            return chat
        unseen = self.tokenizer.unseen("".join(turn.text for turn in turns))
        return replace(chat, unseen="".join(sorted(unseen)), unshown=tuple(sorted(_unshown(conversation))))


def _unshown(conversation: Conversation) -> Iterator[str]:
    yield from (f"variables.{name}" for name in variable_names(conversation.setting))
    yield from (f"turns.{at}.answers" for at in out_of_order(conversation.turns))
    for at, turn in enumerate(conversation.turns):
        yield from (f"turns.{at}.{part}" for part in ("name", "error") if getattr(turn, part))
