"""A reply's text while it is being written. The pieces always join up to the text of all its tokens."""

import re
from collections.abc import Sequence

from gotp_verifier.model.tokens import Tokenizer

_BYTE = re.compile("<0x[0-9A-F]{2}>")


class TextStream:
    """Text is held back while a later token could still change it.

    That is so for half of a character, and for a whole run of byte tokens, which one bad byte turns into U+FFFD.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, self._held = tokenizer, list[int]()
        # The tokens of the last piece: a decoder may treat the start of a text apart, such as by dropping a space.
        self._before: list[int] = []

    def add(self, token: int) -> str:
        self._held.append(token)
        spelling = self._tokenizer.spelling(token)
        if spelling is None or _BYTE.fullmatch(spelling) or (piece := self.rest()).endswith("\ufffd") or not piece:
            return ""
        self._before, self._held = self._held, []
        return piece

    def rest(self) -> str:
        """What is still held back."""
        decode = self._tokenizer.decode
        return decode([*self._before, *self._held])[len(decode(self._before)) :]


def pieces_of(tokenizer: Tokenizer, tokens: Sequence[int]) -> list[str]:
    """One for each token. Text that was held back goes with the token that completes it."""
    stream = TextStream(tokenizer)
    pieces = [stream.add(token) for token in tokens]
    return [*pieces[:-1], pieces[-1] + stream.rest()] if pieces else []
