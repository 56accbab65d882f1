"""Recomputing what an attestation claims, and naming the first thing that differs: steps 19 to 27."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..model.arithmetic import Floats
from ..model.reference import pieces
from ..model.sampling import choose
from ..reading.chat import Chat
from ..reading.pack import Pack
from ..reading.pooling import Job, pool
from ..reading.reader import Measured, Reader
from ..reading.values import term_names
from ..support.errors import InputError, Rejected, TemplateFault, Unchecked, VerificationError, attempt
from ..wire.attestation import UNIT, Attestation, Measurement, Reply
from ..wire.conversation import Conversation
from ..wire.disclosure import Disclosure
from .claims import Claim

_LOGITS_AT_ONCE = 2**23


class _Prepared(NamedTuple):
    attestation: Attestation
    disclosure: Disclosure
    reader: Reader
    chat: Chat


def _check_tokens(reader: Reader, reply: Reply | None, disclosure: Disclosure) -> Chat:
    """The conversation must lay out as the tokens, and generated tokens must decode to their text."""
    conversation, tokens = disclosure.conversation, disclosure.tokens
    try:
        if reply is None:
            chat = reader.lay_out(conversation)
        else:
            chat = reader.open_reply(
                Conversation(conversation.turns[:-1], conversation.setting), reply.decoding.max_tokens
            )
            chat = chat.with_reply(reader.model.files.tokenizer, tokens[len(chat.tokens) :])
    except TemplateFault as fault:
        raise Unchecked("model-unavailable", f"the layout was not checked, since {fault}") from None
    except InputError as error:
        raise Rejected("tokens-mismatch", f"the disclosed text could not have been attested: {error}") from None
    if (chat.conversation, chat.tokens) != (conversation, tokens) or max(
        tokens
    ) >= reader.model.architecture.vocabulary:
        raise Rejected("tokens-mismatch", "the disclosed tokens are not those of the disclosed conversation")
    if any(turn.in_thought for turn in (conversation.turns if reply is None else conversation.turns[:-1])):
        raise Rejected("tokens-mismatch", "only a reply that the model wrote can start inside a thought")
    if disclosure.version == 2 and chat.ranges != disclosure.spans:
        raise Rejected("tokens-mismatch", "the disclosed spans are not where the texts lie")
    if (chat.unseen, chat.unshown) != (disclosure.unseen, disclosure.unshown):
        raise Rejected("tokens-mismatch", "it misstates which parts of the conversation the model never saw")
    if reply is not None:
        written, most = len(chat.last_tokens), reply.decoding.max_tokens
        if written > most or (written == most) != (reply.stop == "limit"):
            raise Rejected("reply-mismatch", f"{written} tokens of at most {most} cannot stop for '{reply.stop}'")
    return chat


def replay(reader: Reader, claims: Sequence[Claim]) -> list[VerificationError | None]:
    """One pass over claims that share their packs. A claim that holds gets None."""

    def prepare(claim: Claim) -> _Prepared:
        attestation, disclosure = claim
        return _Prepared(attestation, disclosure, reader, _check_tokens(reader, attestation.reply, disclosure))

    prepared = list(attempt(prepare, claims))
    faults = [None if isinstance(claim, _Prepared) else claim for claim in prepared]
    if not (runnable := {index: claim for index, claim in enumerate(prepared) if isinstance(claim, _Prepared)}):
        return faults
    pooled = pool(reader.model, [_job(claim) for claim in runnable.values()])
    measured = reader.read([claim.chat for claim in runnable.values()], [result.vectors for result in pooled])
    for (index, claim), found, (_, kept) in zip(runnable.items(), measured, pooled):
        try:
            _check_measurements(claim, found)
            if reply := claim.attestation.reply:
                _check_reply(claim, reply, kept)
        except Rejected as fault:
            faults[index] = fault
    return faults


def _job(claim: _Prepared) -> Job:
    reader, reply, job = claim.reader, claim.attestation.reply, claim.reader.job(claim.chat)
    if reply is None:
        return job
    start, end = claim.chat.last
    layers = reader.token_layers if reply.token_readings is not None else ()
    return job._replace(keep=range(start - 1, end), keep_layers=frozenset([reader.model.architecture.layers, *layers]))


def _difference(signed: bytes, replayed: bytes, terms: list[str], row_name: str) -> str:
    if len(signed) != len(replayed):
        return f"{len(signed)} bytes of readings were signed, but the replay gives {len(replayed)}"
    said, found = np.frombuffer(signed, "<i2"), np.frombuffer(replayed, "<i2")
    at = int(np.argmax(said != found))
    row, term = divmod(at, len(terms))
    return f"at {row_name} {row}, {terms[term]} was signed as {said[at] / UNIT} but replays as {found[at] / UNIT}"


def _check_measurements(claim: _Prepared, measured: Measured) -> None:
    for said, found, pack in zip(claim.attestation.measurements, measured.measurements, claim.reader.packs):
        _check_measurement(said, found, pack)
    if claim.attestation.trace != claim.disclosure.trace(measured.activations):
        raise Rejected("trace-mismatch", "the readings agree, but the activations behind them differ")


def _check_measurement(said: Measurement, found: Measurement, pack: Pack) -> None:
    if (said.role, said.span) != (found.role, found.span):
        raise Rejected("span-mismatch", f"the pack reads the {found.span}, and the last turn is the {found.role}'s")
    if said.readings != found.readings:
        raise Rejected("reading-mismatch", _difference(said.readings, found.readings, pack.terms, "layer"))
    if (said.position, said.bounds) != (found.position, found.bounds):
        raise Rejected("position-mismatch", f"the position replays as {found.position} ± {found.bounds}")
    if (said.coverage, said.distance) != (found.coverage, found.distance):
        raise Rejected(
            "coverage-mismatch",
            f"it was signed as {said.coverage} ({said.distance}) but replays as {found.coverage} ({found.distance})",
        )


def _check_reply(claim: _Prepared, reply: Reply, kept: dict[int, Floats]) -> None:
    reader, model = claim.reader, claim.reader.model
    written = claim.chat.last_tokens
    # None stands for any token that ends the reply.
    expected = [*written, None] if reply.stop == "end" else [*written]
    final = kept[model.architecture.layers]
    for piece in pieces(len(expected), model.architecture.vocabulary, _LOGITS_AT_ONCE):
        for index, logits in enumerate(model.logits(final[piece]), piece.start):
            token = choose(logits, reply.decoding, index)
            if (None if token in reader.layout.stop_tokens else token) != expected[index]:
                said = "its end" if expected[index] is None else f"token {expected[index]}"
                raise Rejected("reply-mismatch", f"at place {index} the reply has {said}, but the model picks {token}")
    if reply.token_readings is not None:
        found = reader.read_tokens({layer: rows[1:] for layer, rows in kept.items()}).tobytes()
        if reply.token_readings != found:
            raise Rejected(
                "token-reading-mismatch", _difference(reply.token_readings, found, term_names(reader.packs), "token")
            )
