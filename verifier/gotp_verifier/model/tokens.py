"""Text to tokens and back, straight from `tokenizer.json` (spec/chats.md).

A marker is a token that gives a chat its structure. Text that spells one is encoded as ordinary text. To get the marker
itself, put `FLAG` before it: that is half of a character, so no text can hold it.
"""

import hashlib
import itertools
import re
import secrets
from collections.abc import Sequence
from functools import cached_property

import tokenizers

from ..support.errors import InputError
from ..support.text import code_points

FLAG = "\ud800"

_SIGN = re.compile(r"[!-&(-,./:-@\[-`{-~]")
# Gemma has tokens for these, and uses them in ordinary text.
_HTML = re.compile(
    "</?(a|b|i|s|u|em|strong|code|su[bp]|h[1-6]|blockquote|table|caption|t[dhr]|t(head|body|foot)"
    "|html|body|div|span|img|ul|li|iframe|footer)>"
)
_ALIAS = secrets.token_hex(16)
_NFC = tokenizers.normalizers.NFC()


def check_unicode(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        if "\udc80" <= (half := text[error.start]) <= "\udcff":
            raise InputError("the text holds bytes that are not Unicode; pass it as UTF-8") from None
        cause = "half of a character such as an emoji that was cut in two"
        raise InputError(f"the text holds {code_points(half)[0]}, {cause}; remove it") from None
    return text


def _load(data: bytes) -> tokenizers.Tokenizer:
    try:
        inner = tokenizers.Tokenizer.from_buffer(data)
    except Exception as error:  # the library raises no narrower type
        raise InputError(f"tokenizer.json cannot be read: {error}") from None
    if getattr(inner.model, "dropout", None):
        raise InputError("tokenizer.json sets dropout, which makes tokens random; set it to null")
    inner.no_truncation()
    inner.no_padding()
    inner.encode_special_tokens = True
    return inner


def _ids(inner: tokenizers.Tokenizer, text: str) -> list[int]:
    tokens: list[int] = inner.encode(text, add_special_tokens=False).ids
    return tokens


class Tokenizer:
    def __init__(self, data: bytes, vocabulary: int) -> None:
        self.digest, self._data, self._vocabulary = hashlib.sha256(data).digest(), data, vocabulary
        self.inner = inner = _load(data)
        added = inner.get_added_tokens_decoder()
        self.control = frozenset(token for token, entry in added.items() if entry.special)
        markers = {
            token: entry
            for token, entry in added.items()
            if entry.special or (_SIGN.search(entry.content) and not _HTML.fullmatch(entry.content))
        }
        self.markers = {token: entry.content for token, entry in markers.items()}
        self._words = {token: entry.content for token, entry in added.items() if token not in markers}
        self.marker_signs = {(_SIGN.findall(text) or text)[0] for text in self.markers.values()}
        self._unknown = inner.token_to_id(getattr(inner.model, "unk_token", None) or "")
        self._is_seen: dict[str, bool] = {" ": True}

        # The library passes over special tokens here, and finds each marker under an alias that nobody can guess.
        self._aliases = {text: f"<{_ALIAS}{token}>" for token, text in self.markers.items()}
        inner.add_special_tokens([entry for entry in markers.values() if not entry.special])
        flags = ("single_word", "lstrip", "rstrip", "normalized")
        inner.add_tokens(
            [
                tokenizers.AddedToken(self._aliases[entry.content], **{flag: getattr(entry, flag) for flag in flags})
                for entry in markers.values()
            ]
        )
        self._by_alias = {inner.token_to_id(self._aliases[text]): token for token, text in self.markers.items()}

    @cached_property
    def _spelt(self) -> re.Pattern[str]:
        return re.compile("|".join(map(re.escape, sorted(self._aliases, key=len, reverse=True))) or "(?!)")

    @cached_property
    def flagged_marker(self) -> re.Pattern[str]:
        return re.compile(f"{FLAG}({self._spelt.pattern})")

    def flag_markers(self, text: str) -> str:
        """For a text whose every marker is meant as one."""
        return self._spelt.sub(lambda found: FLAG + found[0], text)

    def flagged(self, text: str) -> list[str]:
        return self.flagged_marker.findall(text)

    def encode(self, text: str) -> list[int]:
        return self.encode_flagged(check_unicode(text))

    def encode_flagged(self, text: str) -> list[int]:
        aliased, count = self.flagged_marker.subn(lambda found: self._aliases[found[1]], text)
        found = _ids(self.inner, aliased.replace(FLAG, ""))
        tokens = [self._by_alias.get(token, token) for token in found]
        if any(token in self.markers and token != self._unknown for token in found):
            raise InputError("this model's tokenizer turns part of the text into a marker; remove it")
        if sum(token in self._by_alias for token in found) != count:
            raise InputError("this model's tokenizer does not find the markers that its chat template writes")
        if max(tokens, default=0) >= self._vocabulary:
            raise InputError("this model's tokenizer gives a token that its weights lack; remove it from the text")
        return tokens

    def unseen(self, text: str) -> set[str]:
        """The characters that the tokenizer drops or changes."""
        letters = set(self.flagged_marker.sub("", text))
        for letter in letters - self._is_seen.keys():
            back = self.decode(_ids(self.inner, letter)).strip(" ")
            self._is_seen[letter] = _NFC.normalize_str(back) == _NFC.normalize_str(letter)
        return {letter for letter in letters if not self._is_seen[letter]}

    def reads(self, text: str) -> bool:
        """A model can write text that its own tokenizer does not read back."""
        try:
            self.encode(text)
        except InputError:
            return False
        return not self.unseen(text)

    def is_far_past(self, text: str, room: int) -> bool:
        """Tells from the start of a long text that it cannot fit, since encoding all of it may take seconds."""
        length = 16 * room + 1024
        while length < len(text):
            # Cutting a text adds a few tokens at the most, so the margin leaves no doubt.
            if len(self.encode_flagged(text[:length])) > 2 * room + 64:
                return True
            length *= 2
        return False

    def spelling(self, token: int) -> str | None:
        """As the vocabulary has it. A model's weights may have rows that stand for no token."""
        return None if token in self._by_alias else self.inner.id_to_token(token)

    def decode(self, tokens: Sequence[int]) -> str:
        known = [token for token in tokens if token not in self._by_alias]
        text: str = self.inner.decode(known, skip_special_tokens=False)
        return text

    def pieces(self, tokens: Sequence[int]) -> list[dict[str, str]]:
        """All that the tokens say, with each `marker` apart from the `text` around it."""
        pieces: list[dict[str, str]] = []
        for are_markers, run in itertools.groupby(tokens, self.markers.__contains__):
            listed = list(run)
            pieces += [{"marker": self.markers[token]} for token in listed] if are_markers else [self._text(listed)]
        return pieces

    def _text(self, tokens: list[int]) -> dict[str, str]:
        """A byte-level decoder would garble an added word that has an accent."""
        runs = ((are_words, list(run)) for are_words, run in itertools.groupby(tokens, self._is_accented_word))
        return {
            "text": "".join(
                "".join(map(self._words.__getitem__, run)) if words else self.decode(run) for words, run in runs
            )
        }

    def _is_accented_word(self, token: int) -> bool:
        return token in self._words and "\ufffd" in self.decode([token])

    def encode_as_version_1(self, text: str) -> list[int]:
        """That found added tokens in a text unless they were special, and refused whatever did not decode again."""
        tokens = _ids(self._version_1, text)
        if not self.control.isdisjoint(tokens) or self.decode(tokens) not in (text, _NFC.normalize_str(text)):
            raise InputError("this model's tokenizer changes the text, or turns part of it into a control token")
        return tokens

    @cached_property
    def _version_1(self) -> tokenizers.Tokenizer:
        return self.inner if self.markers.keys() == self.control else _load(self._data)
