"""Laying a conversation out as tokens. A format is plain data: no template is ever run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from ..model.tokens import Tokenizer
from ..support import limits
from ..support.errors import InputError
from ..wire.attestation import Role, SpanName, Token, Turn
from ..wire.cbor import Record

Span = Literal["last", "prompt", "all"]
Marker = Annotated[tuple[Token, ...], Meta(max_length=256)]


class Markers(Record, frozen=True):
    open: Marker
    close: Marker


class ChatFormat(Record, frozen=True):
    start: Marker
    roles: Annotated[dict[Role, Markers], Meta(min_length=4)]
    stop: Marker


@dataclass(frozen=True)
class Chat:
    """The tokens of a conversation up to the end of its last text, and where each turn's text lies."""

    turns: tuple[Turn, ...]
    tokens: tuple[int, ...]
    texts: tuple[tuple[int, int], ...]

    @property
    def last_tokens(self) -> tuple[int, ...]:
        """Those of the last text."""
        return self.tokens[self.texts[-1][0] :]

    def with_reply(self, tokenizer: Tokenizer, reply: Sequence[int]) -> "Chat":
        """Fill an open, empty assistant turn with generated tokens."""
        tokens, turn = (*self.tokens, *reply), Turn("assistant", tokenizer.decode(reply))
        return Chat((*self.turns[:-1], turn), tokens, (*self.texts[:-1], (len(self.tokens), len(tokens))))

    def span(self, rule: Span) -> tuple[SpanName, int, int]:
        """What the rule reads: its name for people, and its first and past-the-last token."""
        name: SpanName
        if rule == "all":
            name, start, end = "all", self.texts[0][0], len(self.tokens)
        else:
            prompts = [index for index, turn in enumerate(self.turns) if turn.role != "assistant"]
            index = prompts[-1] if rule == "prompt" and prompts else -1
            name = "reply" if self.turns[index].role == "assistant" else "prompt"
            start, end = self.texts[index]
        # An empty text, such as a reply that ended at once, is read at the marker before it.
        return name, min(start, end - 1), end


class Layout:
    """How one model's conversations become tokens, and where its replies end."""

    def __init__(self, chat_format: ChatFormat, tokenizer: Tokenizer, context: int) -> None:
        self.format, self.tokenizer, self._context = chat_format, tokenizer, context
        # Any control token ends a reply, so that generated text cannot forge a turn either.
        self.stop_tokens = tokenizer.control | set(chat_format.stop)

    def lay_out(self, turns: Sequence[Turn], reserve: int = 0) -> Chat:
        """`reserve` tokens of the context are kept free. Nothing is ever cut to fit."""
        try:
            size = sum(len(turn.text.encode()) for turn in turns)
        except UnicodeEncodeError:
            raise InputError("the text is not valid Unicode; save or pass it as UTF-8") from None
        if size > limits.MAX_TEXT_BYTES or len(turns) > limits.MAX_TURNS:
            raise InputError(
                f"the input is past the limit of {limits.MAX_TEXT_BYTES:,} bytes or {limits.MAX_TURNS} turns"
            )
        tokens, texts, close = list(self.format.start), [], tuple[int, ...]()
        for turn in turns:
            tokens += close + self.format.roles[turn.role].open
            start = len(tokens)
            tokens += self.tokenizer.encode(turn.text)
            texts.append((start, len(tokens)))
            close = self.format.roles[turn.role].close
        if len(tokens) > (room := self._context - reserve):
            raise InputError(f"the input is {len(tokens):,} tokens, but the model has room for {room:,}; shorten it")
        return Chat(tuple(turns), tuple(tokens), tuple(texts))

    def open_reply(self, turns: Sequence[Turn], max_tokens: int, reserve: int = 0) -> Chat:
        """The conversation up to the first token of a reply to it. `Chat.with_reply` fills that in."""
        return self.lay_out([*turns, Turn("assistant", "")], max_tokens + reserve)
