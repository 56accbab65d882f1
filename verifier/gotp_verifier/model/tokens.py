"""Text to tokens and back, straight from `tokenizer.json`."""

import hashlib
from collections.abc import Sequence

import tokenizers

from ..support.errors import InputError
from ..support.text import code_points


class Tokenizer:
    def __init__(self, data: bytes, vocabulary: int) -> None:
        self.digest = hashlib.sha256(data).digest()
        try:
            self.inner = tokenizers.Tokenizer.from_buffer(data)
        except Exception as error:  # the library raises no narrower type
            raise InputError(f"tokenizer.json cannot be read: {error}") from None
        if getattr(self.inner.model, "dropout", None):
            raise InputError("tokenizer.json sets dropout, which makes tokens random; set it to null")
        self.inner.no_truncation()
        self.inner.no_padding()
        # A marker quoted in a message is spelt out like any other text, so it cannot forge a turn.
        self.inner.encode_special_tokens = True
        added = self.inner.get_added_tokens_decoder()
        self.control = frozenset(token for token, entry in added.items() if entry.special)
        self._vocabulary = vocabulary

    def encode(self, text: str) -> list[int]:
        """The tokens of a text that the model sees in full."""
        tokens, unseen = self.encode_message(text)
        if unseen:
            raise InputError(f"this model has no token for {code_points(min(unseen))[0]}; remove it from the text")
        return tokens

    def encode_message(self, text: str) -> tuple[list[int], set[str]]:
        """The tokens, and the characters that the vocabulary lacks. Text that it would alter otherwise is refused."""
        tokens = self._ids(text)
        if not self.control.isdisjoint(tokens) or max(tokens, default=0) >= self._vocabulary:
            raise InputError("this model's tokenizer turns part of the text into a control token; remove it")
        if self._gives_back(text, tokens):
            return tokens, set()
        unseen = {
            letter for letter in set(text) - {" ", "\ufffd"} if not self.decode(self._ids(letter)).strip("\ufffd")
        }
        rest = text.translate(dict.fromkeys(map(ord, unseen)))
        if not unseen or not self._gives_back(rest, self._ids(rest)):
            seen = self.decode(self._ids(rest))
            at = next((at for at, (ours, theirs) in enumerate(zip(rest, seen)) if ours != theirs), len(seen))
            changed = rest[min(at, len(rest) - 1)]
            raise InputError(f"this model's tokenizer would change {code_points(changed)[0]}; remove it from the text")
        return tokens, unseen

    def is_far_past(self, text: str, room: int) -> bool:
        """Tells from the start of a long text that it cannot fit, since encoding all of it may take seconds."""
        length = 16 * room + 1024
        while length < len(text):
            # Cutting a text adds a few tokens at the most, so the margin leaves no doubt.
            if len(self._ids(text[:length])) > 2 * room + 64:
                return True
            length *= 2
        return False

    def _ids(self, text: str) -> list[int]:
        tokens: list[int] = self.inner.encode(text, add_special_tokens=False).ids
        return tokens

    def _gives_back(self, text: str, tokens: list[int]) -> bool:
        seen = self.decode(tokens)
        return seen == text or seen == tokenizers.normalizers.NFC().normalize_str(text)

    def reads(self, text: str) -> bool:
        """A model can write text that its own tokenizer does not read back."""
        try:
            self.encode(text)
        except InputError:
            return False
        return True

    def decode(self, tokens: Sequence[int]) -> str:
        text: str = self.inner.decode(list(tokens), skip_special_tokens=False)
        return text
