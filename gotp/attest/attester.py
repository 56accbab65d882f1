"""Reading a model on a text, and signing what was read."""

import secrets
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol

from tokenizers.decoders import DecodeStream

from gotp_verifier import InputError, Pack
from gotp_verifier.files import StrPath
from gotp_verifier.model.checkpoint import Checkpoint
from gotp_verifier.model.graph import Model
from gotp_verifier.reading.chat import Chat
from gotp_verifier.reading.library import as_pack, shipped_packs
from gotp_verifier.reading.pooling import BATCH_TOKENS, batches
from gotp_verifier.reading.reader import Measured, Reader
from gotp_verifier.reading.values import Reading
from gotp_verifier.wire import cbor
from gotp_verifier.wire.attestation import Attestation, Disclosure, LogPlace, MessagePlace, Reply
from gotp_verifier.wire.cose import Context

from ..files import refuse_existing, write_new
from .generation import DEFAULT_MAX_TOKENS, generate, make_decoding, open_reply
from .keys import SigningKey
from .messages import Input, to_turns
from .tokens import TokenReadings


def default_pack(checkpoint: Checkpoint) -> Pack:
    for pack in shipped_packs():
        if pack.header.model == checkpoint.digest:
            return pack
    raise InputError(
        f"no pack is shipped for {checkpoint.name}; give one with --pack,"
        " or build the reference pack for it with `gotp pack build`"
    )


def file_pair(path: StrPath) -> tuple[Path, Path]:
    """Where an attestation and its disclosure go."""
    attestation = Path(path)
    if attestation.suffix != ".gotp":
        attestation = Path(f"{attestation}.gotp")
    return attestation, attestation.with_suffix(".disclosure")


@dataclass(frozen=True)
class Attested:
    """Both byte strings are as private as the input. `text` is the last turn's: for generation, the reply."""

    attestation: bytes
    disclosure: bytes
    reading: Reading
    text: str
    tokens: TokenReadings | None = None

    def save(self, path: StrPath) -> tuple[Path, Path]:
        paths = file_pair(path)
        refuse_existing(*paths)
        # In this order, an attestation on disk can always be opened.
        write_new(paths[1], self.disclosure)
        write_new(paths[0], self.attestation)
        return paths


class Recorder(Protocol):
    """A log, which signs with its own key."""

    def add(self, pack: Pack, measured: Measured, reply: Reply | None) -> tuple[int, Attested]: ...


def sign(
    key: SigningKey,
    pack: Pack,
    measured: Measured,
    reply: Reply | None = None,
    context: Context | None = None,
    log: LogPlace | None = None,
    message: MessagePlace | None = None,
    salt: bytes | None = None,
) -> Attested:
    chat = measured.chat
    disclosure = Disclosure(1, salt or secrets.token_bytes(32), chat.turns, chat.tokens)
    trace = disclosure.trace(measured.activations)
    payload = Attestation(
        measured.measurement, pack.header.model_name, disclosure.commitment(), trace, reply, log, message
    )
    reading = Reading(pack, measured.measurement)
    return Attested(key.seal(payload, context), cbor.encode(disclosure), reading, chat.turns[-1].text)


class Attester:
    """With no pack, the one shipped for the model. With no key, the one in the user's configuration folder."""

    def __init__(
        self, model: Model, pack: Pack | StrPath | None = None, key: SigningKey | StrPath | None = None
    ) -> None:
        self.model = model
        self.pack = default_pack(model.checkpoint) if pack is None else as_pack(pack)
        self.reader = Reader(model, self.pack)
        self._key = key

    @cached_property
    def key(self) -> SigningKey:
        return self._key if isinstance(self._key, SigningKey) else SigningKey.load(self._key)

    def lay_out(self, given: Input) -> Chat:
        return self.reader.lay_out(to_turns(given))

    def measure(self, chats: Iterable[Chat]) -> Iterator[Measured]:
        for batch in batches(chats, lambda chat: len(chat.tokens) + 8, BATCH_TOKENS):
            yield from self.reader.measure(batch)

    def read(self, given: Input) -> Reading:
        """Readings, unsigned, of a text or of a list of OpenAI-style messages."""
        return next(self.read_many([given]))

    def read_many(self, inputs: Iterable[Input]) -> Iterator[Reading]:
        return (Reading(self.pack, measured.measurement) for measured in self.measure(map(self.lay_out, inputs)))

    def attest(self, given: Input, context: Context | None = None, message: MessagePlace | None = None) -> Attested:
        """A chat that ends with a reply is read on that reply, with no claim about who wrote it."""
        return sign(self.key, self.pack, next(self.measure([self.lay_out(given)])), context=context, message=message)

    def attest_many(self, inputs: Iterable[Input]) -> Iterator[Attested]:
        return (sign(self.key, self.pack, measured) for measured in self.measure(map(self.lay_out, inputs)))

    def generate(
        self,
        given: Input,
        max_tokens: int = DEFAULT_MAX_TOKENS,
        *,
        temperature: float = 0,
        top_k: int = 0,
        top_p: float = 1,
        seed: int = 0,
        per_token: bool = False,
        on_text: Callable[[str], None] | None = None,
        context: Context | None = None,
        message: MessagePlace | None = None,
        log: Recorder | None = None,
    ) -> Attested:
        """Write a reply, greedily unless given a temperature, and attest that these weights wrote it."""
        key, decoding = self.key, make_decoding(max_tokens, temperature, top_k, top_p, seed)
        chat, decoder = open_reply(self.reader, to_turns(given), decoding), DecodeStream(skip_special_tokens=False)
        tokenizer, shown = self.model.checkpoint.tokenizer, list[str]()

        def on_token(token: int) -> None:
            if on_text and (piece := decoder.step(tokenizer.inner, token)):
                shown.append(piece)
                on_text(piece)

        ((measured, reply),) = generate(self.reader, [chat], decoding, per_token, on_token)
        # The decoder holds back a character that the token limit cut in half.
        if on_text and (rest := measured.chat.turns[-1].text.removeprefix("".join(shown))):
            on_text(rest)
        attested = (
            log.add(self.pack, measured, reply)[1]
            if log
            else sign(key, self.pack, measured, reply, context, message=message)
        )
        if reply.token_readings is None:
            return attested
        opened = Disclosure.decode(attested.disclosure)
        return replace(attested, tokens=TokenReadings.of(tokenizer, self.pack, opened, reply.token_readings))
