"""A generated reply's per-token readings, beside the text that each token stands for."""

from dataclasses import dataclass

import numpy as np
from tokenizers.decoders import DecodeStream

from gotp_verifier import InputError, Pack
from gotp_verifier.model.tokens import Tokenizer
from gotp_verifier.wire.attestation import UNIT, Disclosure


@dataclass(frozen=True)
class TokenReadings:
    """A token that holds only part of a character has an empty piece."""

    pieces: list[str]
    values: dict[str, list[float]]

    @staticmethod
    def of(tokenizer: Tokenizer, pack: Pack, disclosure: Disclosure, readings: bytes) -> "TokenReadings":
        count, rest = divmod(len(readings), 2 * len(pack.terms))
        if rest or count > len(disclosure.tokens):
            raise InputError("the per-token readings do not fit the pack and the disclosure")
        decoder, table = (
            DecodeStream(skip_special_tokens=False),
            np.frombuffer(readings, "<i2").reshape(count, len(pack.terms)),
        )
        tokens = disclosure.tokens[len(disclosure.tokens) - count :]
        pieces = [decoder.step(tokenizer.inner, token) or "" for token in tokens]
        return TokenReadings(pieces, dict(zip(pack.terms, (table.T / UNIT).tolist())))
