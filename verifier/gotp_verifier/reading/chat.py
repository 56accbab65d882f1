"""A conversation as tokens, and what every way of laying one out has in common (spec/chats.md)."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..model.model_files import ModelFiles
from ..model.tokens import Tokenizer, check_unicode
from ..support import limits
from ..support.errors import InputError
from ..wire.attestation import SpanName
from ..wire.conversation import Conversation, Turn
from ..wire.disclosure import Span, Spans

Range = tuple[int, int]


@dataclass(frozen=True)
class Chat:
    """`last` are the tokens of the last turn's text, `prompt` those of the last that is not the assistant's, and
    `first` is where the first text begins. `unseen` and `unshown` are as in a disclosure."""

    conversation: Conversation
    tokens: tuple[int, ...]
    last: Range
    prompt: Range | None
    first: int
    unseen: str = ""
    unshown: tuple[str, ...] = ()
    template: bytes | None = None

    @property
    def turns(self) -> tuple[Turn, ...]:
        return self.conversation.turns

    @property
    def last_tokens(self) -> tuple[int, ...]:
        return self.tokens[slice(*self.last)]

    @property
    def preamble(self) -> int:
        """How many of the first tokens owe nothing to the conversation."""
        setting = self.conversation.setting
        return 0 if setting.tools or setting.variables else self.first

    def with_reply(self, tokenizer: Tokenizer, reply: Sequence[int]) -> "Chat":
        """Fill an open, empty assistant turn with generated tokens."""
        in_thought = self.template is not None and tokenizer.decode(self.tokens[-16:]).rstrip("\n").endswith("<think>")
        tokens, turn = (*self.tokens, *reply), Turn("assistant", tokenizer.decode(reply), in_thought=in_thought)
        conversation = self.conversation.ending_with(turn)
        return replace(self, conversation=conversation, tokens=tokens, last=(len(self.tokens), len(tokens)))

    @property
    def ranges(self) -> Spans:
        """As a disclosure has them."""
        return {"last": self.last, "prompt": self.prompt or self.last, "all": (self.first, self.last[1])}

    @property
    def spans(self) -> Spans:
        """What is read. An empty text, such as a reply that ended at once, is read at the marker before it."""
        return {rule: (min(start, end - 1), end) for rule, (start, end) in self.ranges.items()}

    def span_name(self, rule: Span) -> SpanName:
        turns = self.turns if rule == "prompt" else self.turns[-1:]
        return "all" if rule == "all" else "reply" if all(turn.role == "assistant" for turn in turns) else "prompt"


class Layout(ABC):
    """How one model's conversations become tokens, and where its replies end."""

    def __init__(self, files: ModelFiles, stop: Sequence[int]) -> None:
        self.tokenizer, self._context = files.tokenizer, files.architecture.context
        # Any control token ends a reply, so that generated text cannot forge a turn either.
        self.stop_tokens = self.tokenizer.control | set(stop)

    def dated(self, conversation: Conversation) -> Conversation:
        """For a conversation that is taking place now."""
        return conversation

    @abstractmethod
    def _lay_out(self, conversation: Conversation, room: int) -> Chat: ...

    def lay_out(self, conversation: Conversation, reserve: int = 0) -> Chat:
        """`reserve` tokens of the context are kept free. Nothing is ever cut to fit."""
        size = len(check_unicode("".join(_texts(conversation))).encode())
        if size > limits.MAX_TEXT_BYTES or len(conversation.turns) > limits.MAX_TURNS:
            raise InputError(
                f"the input is past the limit of {limits.MAX_TEXT_BYTES:,} bytes or {limits.MAX_TURNS} turns"
            )
        chat = self._lay_out(conversation, room := min(self._context, limits.MAX_TOKENS) - reserve)
        if len(chat.tokens) > room:
            raise InputError(
                f"the input is {len(chat.tokens):,} tokens, but the model has room for {room:,}; shorten it"
            )
        if any(end < 1 for _, end in chat.spans.values()):
            raise InputError("the text gives no tokens to read")
        return chat

    def open_reply(self, conversation: Conversation, max_tokens: int, reserve: int = 0) -> Chat:
        """The conversation up to the first token of a reply to it. `Chat.with_reply` fills that in."""
        opened = Conversation((*conversation.turns, Turn("assistant", "")), conversation.setting)
        chat = self.lay_out(opened, reserve + 1)
        if max_tokens > (left := self._context - reserve - len(chat.tokens)):
            raise InputError(f"after this input the model has room for {left:,} tokens of reply; lower `max_tokens`")
        return chat

    def _refuse_far_past(self, text: str, room: int, used: int = 0) -> None:
        if used > 2 * room or self.tokenizer.is_far_past(text, room):
            raise InputError(f"the input is over {2 * room:,} tokens, but the model has room for {room:,}; shorten it")


def _texts(conversation: Conversation) -> Iterator[str]:
    yield conversation.setting.tools + conversation.setting.variables
    for turn in conversation.turns:
        yield from (turn.text, turn.reasoning, turn.answers, turn.name)
        yield from (call.id + call.name + call.arguments for call in turn.calls)
