"""A receipt: a disclosure that opens only some of a conversation."""

import logging
import re
from collections.abc import Iterable
from typing import get_args

from gotp_verifier import InputError, Rejected
from gotp_verifier.sources.given import Pair, Stored, stored_bytes, with_disclosure
from gotp_verifier.support import limits
from gotp_verifier.support.arguments import several
from gotp_verifier.support.files import StrPath
from gotp_verifier.support.text import quoted_name
from gotp_verifier.trust.claims import open_input
from gotp_verifier.wire import cbor, cose
from gotp_verifier.wire.attestation import Attestation
from gotp_verifier.wire.conversation import Role
from gotp_verifier.wire.disclosure import Disclosure

from .signing import save_pair

CUSTOMERS = ("user", "assistant")
# Many models and programs write calls, results and reasoning into a message's text, between such tags.
_KINDS = "tool|function|think|thought|reason|analysis|reflection|scratchpad|invoke"
_MACHINERY = re.compile(rf"<[|｜]|<<SYS>>|[<\[◁]/?(\w{{1,20}}[:_])?({_KINDS})\w*[ =:>\]▷]", re.IGNORECASE)

_logger = logging.getLogger(__name__)


def make_receipt(
    attestation: Stored | Pair,
    disclosure: Stored | None = None,
    *,
    show: str | int | Iterable[str | int] = CUSTOMERS,
    details: bool = False,
    out: StrPath | None = None,
) -> bytes:
    """Open only some messages of an attestation, so that a customer can check their reply and see no more.

    A receipt shows how many messages there are, and each one's role. Whoever has the model can still test a guess at
    the withheld ones against the readings.

    Args:
        attestation: Its bytes, its `.gotp` file, or an `Attested`.
        disclosure: Its bytes or its file. By default, the one that comes with the attestation or lies beside it.
        show: The messages whose words to open: by role, by number from 1, or as "last". "tools" opens the tools and
            the template's variables. A message whose text has tags for tools or reasoning is not opened by its role.
        details: Whether to open those messages' reasoning, tool calls, call ids and names too.
        out: Where to write the attestation as X.gotp, with the receipt beside it as X.disclosure.

    Returns:
        The receipt, which goes to `Verifier.verify_receipt` with the attestation.

    Raises:
        InputError: The disclosure is missing or not the attestation's, it is of version 1, or `out` exists.
    """
    attestation, disclosure = with_disclosure(attestation, disclosure)
    if disclosure is None:
        raise InputError("a receipt is made from the whole disclosure, and none lies beside this attestation")
    signed = stored_bytes(attestation, limits.MAX_SIGNED_BYTES)
    try:
        claimed = cose.claimed_payload(cose.unseal(signed), Attestation)
        whole = open_input(claimed, stored_bytes(disclosure, limits.MAX_DISCLOSURE_BYTES))
    except Rejected as error:
        raise InputError(str(error)) from None
    if not isinstance(whole, Disclosure):
        raise InputError("this is a receipt already; make another from the whole disclosure")
    if whole.version == 1:
        raise InputError("an attestation of version 1 can only be opened whole; attest the conversation again")

    wanted, count = {str(name) for name in several(show)}, len(whole.turns)
    names = [{turn.role, str(at + 1), *(["last"] if at == count - 1 else [])} for at, turn in enumerate(whole.turns)]
    if unknown := wanted.difference(*names, get_args(Role), ["tools"]):
        raise InputError(
            f"`show` takes a role, last, tools or a number from 1 to {count}, not {quoted_name(min(unknown))}"
        )
    opened = {at for at, own in enumerate(names) if own & wanted}
    for at in sorted(opened):
        if not wanted & (names[at] - {whole.turns[at].role}) and _MACHINERY.search(whole.turns[at].split_thought()[1]):
            _logger.warning(
                "Message %d has tags for a tool or for reasoning, so it is withheld unless `show` numbers it.", at + 1
            )
            opened.remove(at)
    receipt = cbor.encode(whole.receipt(opened, opened if details else (), "tools" in wanted))
    if out is not None:
        save_pair(out, signed, receipt)
    return receipt
