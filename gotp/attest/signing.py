"""Signing a measurement, and storing the result."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gotp_verifier import Pack
from gotp_verifier.reading.reader import Measured
from gotp_verifier.reading.values import Reading
from gotp_verifier.support.files import StrPath, as_path
from gotp_verifier.wire import cbor
from gotp_verifier.wire.attestation import Attestation, LogPlace, MessagePlace, Reply
from gotp_verifier.wire.cose import Context
from gotp_verifier.wire.disclosure import Disclosure

from ..support.files import refuse_existing, write_new
from .keys import SigningKey
from .tokens import TokenReadings


def file_pair(path: StrPath) -> tuple[Path, Path]:
    """Where an attestation and its disclosure go."""
    attestation = as_path(path, "an attestation")
    if attestation.suffix != ".gotp":
        attestation = Path(f"{attestation}.gotp")
    return attestation, attestation.with_suffix(".disclosure")


def save_pair(path: StrPath, attestation: bytes, disclosure: bytes) -> tuple[Path, Path]:
    paths = file_pair(path)
    refuse_existing(*paths)
    # In this order, an attestation on disk can always be opened.
    write_new(paths[1], disclosure)
    write_new(paths[0], attestation)
    return paths


@dataclass(frozen=True)
class Attested:
    """A signed reading. Both byte strings are as private as the text.

    Attributes:
        attestation: The signed readings.
        disclosure: The conversation, which a verifier needs to replay them.
        reading: What the probes read.
        text: The last message: after generating, the reply.
        tokens: With `per_token`, the text of each token as `pieces`, and each probe's `values` on them.
    """

    attestation: bytes = field(repr=False)
    disclosure: bytes = field(repr=False)
    reading: Reading
    text: str = field(repr=False)
    tokens: TokenReadings | None = field(default=None, repr=False)

    def save(self, path: StrPath) -> tuple[Path, Path]:
        """Write X.gotp and X.disclosure, for their owner alone.

        Args:
            path: X or X.gotp.

        Returns:
            The two files.

        Raises:
            InputError: One of them exists, or cannot be written.
        """
        return save_pair(path, self.attestation, self.disclosure)


def sign(
    key: SigningKey,
    packs: Sequence[Pack],
    measured: Measured,
    reply: Reply | None = None,
    context: Context | None = None,
    log: LogPlace | None = None,
    message: MessagePlace | None = None,
    salt: bytes | None = None,
) -> Attested:
    chat, (first, *others) = measured.chat, measured.measurements
    disclosure = Disclosure(
        version=2,
        salt=salt or secrets.token_bytes(32),
        turns=chat.turns,
        tokens=chat.tokens,
        spans=chat.ranges,
        setting=chat.conversation.setting,
        unseen=chat.unseen,
        unshown=chat.unshown,
    )
    bound = disclosure.commitment(), disclosure.trace(measured.activations)
    payload = Attestation(first, packs[0].header.model_name, *bound, reply, log, message, chat.template, tuple(others))
    reading = Reading.of(packs, measured.measurements)
    return Attested(key.seal(payload, context), cbor.encode(disclosure), reading, chat.turns[-1].text)
