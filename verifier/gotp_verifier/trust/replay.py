"""Recomputing what an attestation claims, and naming the first thing that differs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..errors import InputError, Rejected, VerificationError, attempt
from ..model.arithmetic import Floats
from ..model.reference import pieces
from ..model.sampling import choose
from ..reading.chat import Chat
from ..reading.library import Library
from ..reading.pooling import Job, pool
from ..reading.reader import Measured, Reader
from ..wire.attestation import UNIT, Attestation, Disclosure, Reply, Turn

_LOGITS_AT_ONCE = 2**23


class Claim(NamedTuple):
    attestation: Attestation
    disclosure: Disclosure
    reader: Reader
    chat: Chat


def _check_tokens(reader: Reader, reply: Reply | None, disclosure: Disclosure) -> Chat:
    """Prompts must encode to their tokens, and generated tokens must decode to their text."""
    turns, tokens = disclosure.turns, disclosure.tokens
    try:
        if reply is None:
            chat = reader.lay_out(turns)
        else:
            chat = reader.lay_out([*turns[:-1], Turn("assistant", "")], reserve=reply.decoding.max_tokens)
            chat = chat.with_reply(reader.model.checkpoint.tokenizer, tokens[len(chat.tokens) :])
    except InputError as error:
        raise Rejected("tokens-mismatch", f"the disclosed text could not have been attested: {error}") from None
    if (chat.turns, chat.tokens) != (turns, tokens) or max(tokens) >= reader.model.architecture.vocabulary:
        raise Rejected("tokens-mismatch", "the disclosed tokens are not those of the disclosed text")
    if reply is not None:
        written, most = len(tokens) - chat.texts[-1][0], reply.decoding.max_tokens
        if written > most or (written == most) != (reply.stop == "limit"):
            raise Rejected("reply-mismatch", f"{written} tokens of at most {most} cannot stop for '{reply.stop}'")
    return chat


def replay_all(library: Library, disclosed: Sequence[tuple[Attestation, Disclosure]]) -> list[VerificationError | None]:
    """One pass for each pack. An attestation that holds gets None."""

    def claim_of(pair: tuple[Attestation, Disclosure]) -> Claim:
        reader = library.reader(library.pack(pair[0].measurement.pack))
        return Claim(*pair, reader, _check_tokens(reader, pair[0].reply, pair[1]))

    claims = list(attempt(claim_of, disclosed))
    faults = [None if isinstance(claim, Claim) else claim for claim in claims]
    runnable = [(at, claim) for at, claim in enumerate(claims) if isinstance(claim, Claim)]
    for reader in {claim.reader for _, claim in runnable}:
        indices, group = zip(*(it for it in runnable if it[1].reader is reader))
        pooled = pool(reader.model, [_job(claim) for claim in group])
        measured = reader.read([claim.chat for claim in group], [it.vectors[0] for it in pooled])
        for index, claim, found, (_, kept) in zip(indices, group, measured, pooled):
            try:
                _check_measurement(claim, found)
                if reply := claim.attestation.reply:
                    _check_reply(claim, reply, kept)
            except Rejected as fault:
                faults[index] = fault
    return faults


def _job(claim: Claim) -> Job:
    reader, reply, job = claim.reader, claim.attestation.reply, claim.reader.job(claim.chat)
    if reply is None:
        return job
    start, end = claim.chat.texts[-1]
    layers = reader.view("assistant").layers if reply.token_readings is not None else ()
    return job._replace(keep=range(start - 1, end), keep_layers=frozenset([reader.model.architecture.layers, *layers]))


def _difference(signed: bytes, replayed: bytes, terms: list[str], row_name: str) -> str:
    if len(signed) != len(replayed):
        return f"{len(signed)} bytes of readings were signed, but the replay gives {len(replayed)}"
    said, found = np.frombuffer(signed, "<i2"), np.frombuffer(replayed, "<i2")
    at = int(np.argmax(said != found))
    row, term = divmod(at, len(terms))
    return f"at {row_name} {row}, {terms[term]} was signed as {said[at] / UNIT} but replays as {found[at] / UNIT}"


def _check_measurement(claim: Claim, measured: Measured) -> None:
    attestation = claim.attestation
    said, found = attestation.measurement, measured.measurement
    if (said.role, said.span) != (found.role, found.span):
        raise Rejected("span-mismatch", f"the pack reads the {found.span}, and the last turn is the {found.role}'s")
    if said.readings != found.readings:
        raise Rejected("reading-mismatch", _difference(said.readings, found.readings, claim.reader.pack.terms, "layer"))
    if (said.position, said.bounds) != (found.position, found.bounds):
        raise Rejected("position-mismatch", f"the position replays as {found.position} ± {found.bounds}")
    if (said.coverage, said.distance) != (found.coverage, found.distance):
        raise Rejected(
            "coverage-mismatch",
            f"it was signed as {said.coverage} ({said.distance}) but replays as {found.coverage} ({found.distance})",
        )
    if attestation.trace != claim.disclosure.trace(measured.activations):
        raise Rejected("trace-mismatch", "the readings agree, but the activations behind them differ")


def _check_reply(claim: Claim, reply: Reply, kept: dict[int, Floats]) -> None:
    reader, model = claim.reader, claim.reader.model
    written = claim.chat.tokens[claim.chat.texts[-1][0] :]
    # None stands for any token that ends the reply.
    expected = [*written, None] if reply.stop == "end" else [*written]
    final = kept[model.architecture.layers]
    for piece in pieces(len(expected), model.architecture.vocabulary, _LOGITS_AT_ONCE):
        for index, logits in enumerate(model.logits(final[piece]), piece.start):
            token = choose(logits, reply.decoding, index)
            if (None if token in reader.stop_tokens else token) != expected[index]:
                said = "its end" if expected[index] is None else f"token {expected[index]}"
                raise Rejected("reply-mismatch", f"at place {index} the reply has {said}, but the model picks {token}")
    if reply.token_readings is not None:
        found = reader.read_tokens({layer: rows[1:] for layer, rows in kept.items()}).tobytes()
        if reply.token_readings != found:
            raise Rejected(
                "token-reading-mismatch", _difference(reply.token_readings, found, reader.pack.terms, "token")
            )
