"""Laying a conversation out as tokens. A format is plain data: no template is ever run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta

from ..model.tokens import Tokenizer
from ..support import limits
from ..support.errors import InputError
from ..support.text import code_points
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
    # The characters of the texts that the vocabulary lacks, in rising order.
    unseen: str = ""

    @property
    def last_tokens(self) -> tuple[int, ...]:
        """Those of the last text."""
        return self.tokens[self.texts[-1][0] :]

    def with_reply(self, tokenizer: Tokenizer, reply: Sequence[int]) -> "Chat":
        """Fill an open, empty assistant turn with generated tokens."""
        tokens, turn = (*self.tokens, *reply), Turn("assistant", tokenizer.decode(reply))
        return Chat((*self.turns[:-1], turn), tokens, (*self.texts[:-1], (len(self.tokens), len(tokens))), self.unseen)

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
        except UnicodeEncodeError as error:
            raise InputError(_not_unicode(error.object[error.start])) from None
        if size > limits.MAX_TEXT_BYTES or len(turns) > limits.MAX_TURNS:
            raise InputError(
                f"the input is past the limit of {limits.MAX_TEXT_BYTES:,} bytes or {limits.MAX_TURNS} turns"
            )
        room, unseen = self._context - reserve, set[str]()
        tokens, texts, close = list(self.format.start), [], tuple[int, ...]()
        for turn in turns:
            if len(tokens) > 2 * room or self.tokenizer.is_far_past(turn.text, room):
                raise InputError(
                    f"the input is over {2 * room:,} tokens, but the model has room for {room:,}; shorten it"
                )
            tokens += close + self.format.roles[turn.role].open
            encoded, lacking = self.tokenizer.encode_message(turn.text)
            texts.append((len(tokens), len(tokens) + len(encoded)))
            tokens += encoded
            unseen, close = unseen | lacking, self.format.roles[turn.role].close
        if len(tokens) > room:
            raise InputError(f"the input is {len(tokens):,} tokens, but the model has room for {room:,}; shorten it")
        return Chat(tuple(turns), tuple(tokens), tuple(texts), "".join(sorted(unseen)))

    def open_reply(self, turns: Sequence[Turn], max_tokens: int, reserve: int = 0) -> Chat:
        """The conversation up to the first token of a reply to it. `Chat.with_reply` fills that in."""
        chat = self.lay_out([*turns, Turn("assistant", "")], reserve + 1)
        if max_tokens > (left := self._context - reserve - len(chat.tokens)):
            raise InputError(f"after this input the model has room for {left:,} tokens of reply; lower `max_tokens`")
        return chat


def _not_unicode(half: str) -> str:
    if "\udc80" <= half <= "\udcff":
        return "the text holds bytes that are not Unicode; pass it as UTF-8"
    return f"the text holds {code_points(half)[0]}, half of a character such as an emoji that was cut in two; remove it"
