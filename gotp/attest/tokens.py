"""A generated reply's per-token readings, beside the text that each token stands for."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gotp_verifier import InputError, Pack
from gotp_verifier.model.tokens import Tokenizer
from gotp_verifier.reading.values import term_names
from gotp_verifier.wire.attestation import UNIT
from gotp_verifier.wire.disclosure import Disclosure

from ..engine.streaming import pieces_of


@dataclass(frozen=True)
class TokenReadings:
    """A token that holds only part of a character has an empty piece."""

    pieces: list[str]
    values: dict[str, list[float]]

    @staticmethod
    def of(tokenizer: Tokenizer, packs: Sequence[Pack], disclosure: Disclosure, readings: bytes) -> "TokenReadings":
        terms = term_names(packs)
        count, rest = divmod(len(readings), 2 * len(terms))
        if rest or count > len(disclosure.tokens):
            raise InputError("the per-token readings do not fit the pack and the disclosure")
        table = np.frombuffer(readings, "<i2").reshape(count, len(terms))
        pieces = pieces_of(tokenizer, disclosure.tokens[len(disclosure.tokens) - count :])
        return TokenReadings(pieces, dict(zip(terms, (table.T / UNIT).tolist())))
