"""Writing replies token by token, in exact arithmetic."""

from collections.abc import Callable, Container, Iterator, Sequence

import msgspec
import numpy as np

from gotp_verifier import InputError
from gotp_verifier.model.arithmetic import Floats
from gotp_verifier.model.graph import Model
from gotp_verifier.model.kernels import Array
from gotp_verifier.model.sampling import choose
from gotp_verifier.model.sequences import KVCache, Tokens
from gotp_verifier.wire.attestation import UNIT, Decoding

DEFAULT_MAX_TOKENS = 128


def make_decoding(
    max_tokens: int = DEFAULT_MAX_TOKENS, temperature: float = 0, top_k: int = 0, top_p: float = 1, seed: int = 0
) -> Decoding:
    settings = {"max_tokens": max_tokens, "top_k": top_k, "seed": seed}
    for name, value in (("temperature", temperature), ("top_p", top_p)):
        if not 0 <= value <= 100 or abs(value * UNIT - round(value * UNIT)) > 1e-6:
            raise InputError(f"{name} must be from 0 to 100, with at most three decimals, not {value}")
        settings[name] = round(value * UNIT)
    try:
        return msgspec.convert(settings, Decoding)
    except msgspec.ValidationError as error:
        raise InputError(f"a decoding setting is out of range (fractions count in thousandths): {error}") from None


class Writer:
    """Decodes several replies side by side. Each has the same bits as it would have alone."""

    def __init__(self, model: Model, prompts: Sequence[Tokens], decoding: Decoding, spare: int = 0) -> None:
        self.model, self.prompts, self.decoding = model, prompts, decoding
        self.cache = KVCache([len(prompt) + decoding.max_tokens + spare for prompt in prompts])
        self.replies: list[list[int]] = [[] for _ in prompts]

    def write(self, stop: Container[int], on_token: Callable[[int], None] | None = None) -> list[list[int]]:
        pending = list(self.prompts)
        while any(map(len, pending)):
            final = self.advance(pending)
            open_ = [at for at in final if len(self.replies[at]) < self.decoding.max_tokens]
            pending = list[Tokens](() for _ in pending)
            for at, logits in zip(open_, self.model.logits(np.stack([final[at] for at in open_])) if open_ else ()):
                token = choose(logits, self.decoding, len(self.replies[at]))
                if token not in stop:
                    self.replies[at].append(token)
                    pending[at] = (token,)
                    self.chose(at, token, logits)
                    if on_token:
                        on_token(token)
        return self.replies

    def advance(self, pending: Sequence[Tokens]) -> dict[int, Floats]:
        """Run the pending tokens, and return the last row of each sequence that had any."""
        active = [at for at, tokens in enumerate(pending) if len(tokens)]
        ends = np.cumsum([len(tokens) for tokens in pending]).tolist()
        for layer, x in enumerate(self.stream(pending)):
            rows = self.model.kernels.download(x)
            for at in active:
                self.observe(at, layer, rows[ends[at] - len(pending[at]) : ends[at]])
        return {at: rows[ends[at] - 1] for at in active}

    def stream(self, pending: Sequence[Tokens]) -> Iterator[Array]:
        return self.model.run(pending, self.cache)

    def chose(self, sequence: int, token: int, logits: Floats) -> None:
        """Called with each token that joins a reply."""

    def observe(self, sequence: int, layer: int, rows: Floats) -> None:
        """Called with each sequence's new rows at each layer."""
