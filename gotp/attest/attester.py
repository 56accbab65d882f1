"""Reading a model on a text, and signing what was read.

An input becomes a conversation (`messages`), then tokens and readings (the core's `Reader`), which `signing` signs.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Protocol, runtime_checkable

from gotp_verifier import InputError, Pack
from gotp_verifier.model.graph import Model
from gotp_verifier.model.kernels import KernelsName
from gotp_verifier.reading.chat import Chat
from gotp_verifier.reading.reader import Measured, Reader
from gotp_verifier.reading.values import Reading
from gotp_verifier.support.arguments import many
from gotp_verifier.support.files import StrPath
from gotp_verifier.wire.attestation import MessagePlace, Reply
from gotp_verifier.wire.cose import Context
from gotp_verifier.wire.disclosure import Disclosure

from ..engine.decoding import DEFAULT_MAX_TOKENS, make_decoding
from ..engine.loading import DEFAULT_MODEL, as_model
from ..engine.streaming import TextStream
from .default_pack import Packs, check_template, default_pack, named_packs
from .generation import generate, open_reply
from .keys import Key, SigningKey, as_signing_key
from .messages import Input, tell_never_seen, to_conversation
from .signing import Attested, sign
from .tokens import TokenReadings

_logger = logging.getLogger(__name__)


@runtime_checkable
class Recorder(Protocol):
    """A log, which signs with its own key."""

    def record(
        self,
        packs: Sequence[Pack],
        measured: Measured,
        reply: Reply | None,
        context: Context | None,
        message: MessagePlace | None,
    ) -> tuple[int, Attested]: ...


class Attester:
    """Reads probes on texts and signs the readings. It can also have the model write, and attest that it did.

    An input is a text, a list of OpenAI-style messages, or a record with `text` or `messages`. A record may have
    `tools`, and variables for the model's chat template as `chat_template_kwargs`.

    Args:
        model: A loaded model, a Hugging Face id or a folder.
        pack: The probes or their file, or a list of several. By default, or as "default", the model's shipped pack.
        key: A signing key, its `.key` file, or a `Signer`. By default the key in the user's configuration folder,
            which is made when it is first needed.

    Raises:
        InputError: A file cannot be read, or the pack is for another model.
        Unavailable: The model could not be downloaded.
    """

    def __init__(
        self, model: Model | StrPath = DEFAULT_MODEL, pack: Packs | None = None, key: Key | None = None
    ) -> None:
        if key is not None:
            self.key = as_signing_key(key)
        named = named_packs(pack)
        self.model = as_model(model, packs=named)
        self.packs = tuple(given if isinstance(given, Pack) else default_pack(self.model.files) for given in named)
        self.pack, self.reader = self.packs[0], Reader(self.model, self.packs)
        self._told: set[str] = set()
        check_template(self.model.files, self.packs)

    def __repr__(self) -> str:
        return f"<Attester of {self.model.files.name}, with the pack {self.pack.digest.hex()[:12]}>"

    @cached_property
    def key(self) -> SigningKey:
        """The key that signs."""
        return SigningKey.load()

    def lay_out(self, given: Input) -> Chat:
        """Internal. An input as the tokens that the model is given."""
        return self._telling(self.reader.lay_out(self.reader.layout.dated(to_conversation(given))))

    def _telling(self, chat: Chat) -> Chat:
        tell_never_seen(chat, self._told)
        return chat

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
        return (Reading.of(self.packs, measured.measurements) for measured in self.measure(inputs))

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
        return sign(self.key, self.packs, next(self.measure([given])), context=context, message=message)

    def attest_many(self, inputs: Iterable[Input]) -> Iterator[Attested]:
        """Attest many inputs in batches, which is faster and changes no bit.

        Args:
            inputs: The inputs.

        Returns:
            An attestation for each, in order, made as you iterate.

        Raises:
            InputError: An input cannot be read.
        """
        return (sign(self.key, self.packs, measured) for measured in self.measure(inputs))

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
        chat, tokenizer = open_reply(self.reader, to_conversation(given), decoding), self.model.files.tokenizer
        stream = TextStream(tokenizer)

        def on_token(token: int) -> None:
            if on_text and (piece := stream.add(token)):
                on_text(piece)

        ((measured, reply),) = generate(self.reader, [self._telling(chat)], decoding, per_token, on_token)
        if on_text and (rest := stream.rest()):
            on_text(rest)
        if log is None:
            attested = sign(self.key, self.packs, measured, reply, context, message=message)
        else:
            _, attested = log.record(self.packs, measured, reply, context, message)
        if reply.token_readings is None:
            return attested
        opened = Disclosure.decode(attested.disclosure)
        return replace(attested, tokens=TokenReadings.of(tokenizer, self.packs, opened, reply.token_readings))


def load_attester(
    model: Model | StrPath, kernels: KernelsName | None, packs: Packs | None, key: Key | None = None
) -> Attester:
    named = named_packs(packs)
    return Attester(as_model(model, kernels, named), named, key)
