"""Text to tokens and back, straight from `tokenizer.json`."""

import hashlib
from collections.abc import Sequence

import tokenizers

from ..support.errors import InputError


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
        """The tokens of a message. Text that the model would not see in full is refused."""
        tokens: list[int] = self.inner.encode(text, add_special_tokens=False).ids
        if not self.control.isdisjoint(tokens) or max(tokens, default=0) >= self._vocabulary:
            raise InputError("this model's tokenizer turns part of the text into a control token; remove it")
        seen = self.decode(tokens)
        if seen != text and seen != tokenizers.normalizers.NFC().normalize_str(text):
            at = next((i for i, pair in enumerate(zip(text, seen)) if pair[0] != pair[1]), len(seen))
            at = min(at, len(text) - 1)
            raise InputError(
                f"this model's tokenizer would drop or change U+{ord(text[at]):04X}"
                f" at character {at + 1}; remove it from the text"
            )
        return tokens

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
