"""Reading a model on a text, and signing what was read.

An input becomes turns (`messages`), then tokens and readings (the core's `Reader`), and is then signed (`signing`).
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Protocol, runtime_checkable

from tokenizers.decoders import DecodeStream

from gotp_verifier import InputError, Pack
from gotp_verifier.model.graph import Model
from gotp_verifier.reading.chat import Chat
from gotp_verifier.reading.pack import as_pack
from gotp_verifier.reading.reader import Measured, Reader
from gotp_verifier.reading.values import Reading
from gotp_verifier.support.arguments import many
from gotp_verifier.support.files import StrPath
from gotp_verifier.support.text import code_points
from gotp_verifier.wire.attestation import Disclosure, MessagePlace, Reply
from gotp_verifier.wire.cose import Context

from ..engine.decoding import DEFAULT_MAX_TOKENS, make_decoding
from ..engine.loading import DEFAULT_MODEL, as_model
from .default_pack import default_pack
from .generation import generate, open_reply
from .keys import Key, SigningKey, as_signing_key
from .messages import Input, to_turns
from .signing import Attested, sign
from .tokens import TokenReadings

_logger = logging.getLogger(__name__)


def _telling_unseen(chat: Chat) -> Chat:
    if chat.unseen:
        _logger.warning("The model has no token for %s, and never sees that.", ", ".join(code_points(chat.unseen)))
    return chat


@runtime_checkable
class Recorder(Protocol):
    """A log, which signs with its own key."""

    def record(
        self, pack: Pack, measured: Measured, reply: Reply | None, context: Context | None, message: MessagePlace | None
    ) -> tuple[int, Attested]: ...


class Attester:
    """Reads probes on texts and signs the readings. It can also have the model write, and attest that it did.

    An input is a text, a list of OpenAI-style messages, or a record with `text` or `messages`.

    Args:
        model: A loaded model, a Hugging Face id or a folder.
        pack: The probes, or their file. By default, the pack that is shipped for the model.
        key: A signing key, its `.key` file, or a `Signer`. By default the key in the user's configuration folder,
            which is made when it is first needed.

    Raises:
        InputError: A file cannot be read, or the pack is for another model.
        Unavailable: The model could not be downloaded.
    """

    def __init__(
        self, model: Model | StrPath = DEFAULT_MODEL, pack: Pack | StrPath | None = None, key: Key | None = None
    ) -> None:
        if key is not None:
            self.key = as_signing_key(key)
        given = None if pack is None else as_pack(pack)
        self.model = as_model(model)
        self.pack = given or default_pack(self.model.files)
        self.reader = Reader(self.model, self.pack)

    def __repr__(self) -> str:
        return f"<Attester of {self.model.files.name}, with the pack {self.pack.digest.hex()[:12]}>"

    @cached_property
    def key(self) -> SigningKey:
        """The key that signs."""
        return SigningKey.load()

    def lay_out(self, given: Input) -> Chat:
        """Internal. An input as the tokens that the model is given."""
        return _telling_unseen(self.reader.lay_out(to_turns(given)))

    def read(self, given: Input) -> Reading:
        """Read the probes on the last message, and sign nothing.

        Args:
            given: An input.

        Returns:
            The reading.

        Raises:
            InputError: The input is empty, is not text, or does not fit the model's context.
        """
        return next(self.read_many([given]))

    def read_many(self, inputs: Iterable[Input]) -> Iterator[Reading]:
        """Read many inputs in batches, which is faster and changes no bit.

        Args:
            inputs: The inputs.

        Returns:
            A reading for each, in order, worked out as you iterate.

        Raises:
            InputError: An input cannot be read.
        """
        return (Reading(self.pack, measured.measurement) for measured in self.measure(inputs))

    def measure(self, inputs: Iterable[Input]) -> Iterator[Measured]:
        """Internal. All that an attestation of each input needs, unsigned."""
        return self.reader.measure(map(self.lay_out, many(inputs, "inputs")))

    def attest(self, given: Input, context: Context | None = None, message: MessagePlace | None = None) -> Attested:
        """Read the probes on the last message, and sign the readings. This makes no claim about who wrote it.

        Args:
            given: An input.
            context: The time, audience and nonce to sign. By default only the time, which is now.
            message: Its place in a conversation with a peer. A session sets this.

        Returns:
            The attestation, with its disclosure.

        Raises:
            InputError: The input is empty, is not text, or does not fit the model's context.
        """
        return sign(self.key, self.pack, next(self.measure([given])), context=context, message=message)

    def attest_many(self, inputs: Iterable[Input]) -> Iterator[Attested]:
        """Attest many inputs in batches, which is faster and changes no bit.

        Args:
            inputs: The inputs.

        Returns:
            An attestation for each, in order, made as you iterate.

        Raises:
            InputError: An input cannot be read.
        """
        return (sign(self.key, self.pack, measured) for measured in self.measure(inputs))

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
        """Have the model write a reply, and attest that these weights wrote it.

        Args:
            given: The input to answer.
            max_tokens: The longest reply.
            temperature: 0 always takes the likeliest token.
            top_k: Sample from this many tokens; 0 is all.
            top_p: Sample from this share of the probability.
            seed: The same seed gives the same reply, on any machine.
            per_token: Whether to attest each token's readings too.
            on_text: Is called with each piece of the reply as it is written.
            context: The time, audience and nonce to sign. By default only the time, which is now.
            message: Its place in a conversation with a peer. A session sets this.
            log: A `Log` to append it to. The log's key then signs.

        Returns:
            The attestation, with the reply as `text`.

        Raises:
            InputError: A setting is out of range, or the input and the reply do not fit the model's context.
        """
        if not (log is None or isinstance(log, Recorder)):
            raise InputError("`log` must be an open log, as in gotp.Log(path, key), since its key signs")
        decoding = make_decoding(max_tokens, temperature, top_k, top_p, seed)
        if not temperature and (top_k, top_p, seed) != (0, 1, 0):
            _logger.warning(
                "With a `temperature` of 0 nothing is sampled, so `top_k`, `top_p` and `seed` change nothing."
            )
        chat, decoder = (
            _telling_unseen(open_reply(self.reader, to_turns(given), decoding)),
            DecodeStream(skip_special_tokens=False),
        )
        tokenizer, shown = self.model.files.tokenizer, list[str]()

        def on_token(token: int) -> None:
            if on_text and (piece := decoder.step(tokenizer.inner, token)):
                shown.append(piece)
                on_text(piece)

        ((measured, reply),) = generate(self.reader, [chat], decoding, per_token, on_token)
        # The decoder holds back a character that the token limit cut in half.
        if on_text and (rest := measured.chat.turns[-1].text.removeprefix("".join(shown))):
            on_text(rest)
        if log is None:
            attested = sign(self.key, self.pack, measured, reply, context, message=message)
        else:
            _, attested = log.record(self.pack, measured, reply, context, message)
        if reply.token_readings is None:
            return attested
        opened = Disclosure.decode(attested.disclosure)
        return replace(attested, tokens=TokenReadings.of(tokenizer, self.pack, opened, reply.token_readings))
