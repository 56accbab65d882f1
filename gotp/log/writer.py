"""Appending to a log. An entry is acknowledged only once it is on disk, under a signed checkpoint."""

import logging
import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from gotp_verifier import InputError, Pack
from gotp_verifier.audit.ledger import is_summary_place
from gotp_verifier.audit.merkle import Frontier
from gotp_verifier.audit.tally import observation_of, tally
from gotp_verifier.reading.reader import Measured
from gotp_verifier.reading.values import Reading
from gotp_verifier.support import limits
from gotp_verifier.support.files import StrPath
from gotp_verifier.wire import cbor, cose
from gotp_verifier.wire.attestation import LogPlace, MessagePlace, Reply
from gotp_verifier.wire.cose import Context, Payload
from gotp_verifier.wire.note import ORIGIN, write_note
from gotp_verifier.wire.statements import Summary, TreeHead

from ..attest.keys import Signer, SigningKey
from ..attest.signing import Attested, sign
from .view import LogView

_logger = logging.getLogger(__name__)


class LogWriter(LogView):
    """Made on first use. Any number of threads and processes may write, all with the same key."""

    def __init__(self, path: StrPath, key: SigningKey, origin: str | None = None) -> None:
        if origin is not None and not re.fullmatch(ORIGIN, origin):
            raise InputError("a log's origin is 1 to 256 printable ASCII characters, with no space or plus sign")
        super().__init__(path, create=True)
        self.key = key
        self._frontier: Frontier | None = None
        with self.database.transaction():
            if not self.database.value("SELECT count(*) FROM state"):
                self._origin = origin or f"gotp/{key.identity.hex()[:12]}/{secrets.token_hex(4)}"
                self.database.rows("INSERT INTO state VALUES (?, ?)", key.public.id, self._note(Frontier()))
            self._origin = self.head().origin
            if origin not in (None, self._origin):
                raise InputError(f"{path} is the log {self._origin}, and its origin cannot change")
            self._take_over()

    @contextmanager
    def writing(self) -> Iterator[Frontier]:
        """Everything appended inside is committed together, or not at all."""
        with self.database.transaction():
            if self._frontier is not None:
                yield self._frontier
                return
            if self.database.value("SELECT key_id FROM state") != self.key.public.id:
                raise InputError(f"{self.database.path} is kept under another key; give its current one as `key`")
            head = self.head()
            frontier = self.tree.frontier(head.size)
            # Signing on top of a damaged tree would put two conflicting checkpoints into the world.
            if frontier.root() != head.root:
                raise InputError(f"{self.database.path} is damaged: its tree is not that of its checkpoint")
            self._frontier = frontier
            try:
                yield frontier
                self.database.rows(
                    "UPDATE state SET key_id = ?, checkpoint = ?", self.key.public.id, self._note(frontier)
                )
                _logger.debug("%s: committing at %d entries", self.database.path, frontier.size)
            finally:
                self._frontier = None

    def add(
        self,
        packs: Sequence[Pack],
        measured: Measured,
        reply: Reply | None = None,
        context: Context | None = None,
        message: MessagePlace | None = None,
    ) -> tuple[int, Attested]:
        with self.writing() as frontier:
            if self.database.version < 2:
                self.sources()  # or 0.1.0 would still open the file, and take the new entries for damage
            index = frontier.size
            attested = sign(self.key, packs, measured, reply, context, LogPlace(self._origin, index), message)
            self._append(frontier, attested.attestation, "attestation", packs[0].header.model)
            first, *further = map(_observation_row, attested.reading.by_pack)
            private = index, attested.attestation, attested.disclosure, *first
            self.database.rows("INSERT INTO private VALUES (?, ?, ?, ?, ?, ?, ?, NULL)", *private)
            for row in further:
                self.database.rows("INSERT INTO beside VALUES (?, ?, ?, ?, ?)", index, *row)
            for pack in packs:
                if not self.database.value("SELECT 1 FROM packs WHERE digest = ?", pack.digest):
                    self.database.rows("INSERT INTO packs VALUES (?, ?)", pack.digest, cbor.encode(pack.header.terms))
            self._close_block(frontier)
        return index, attested

    def add_statement(self, statement: Callable[[LogPlace], Payload]) -> int:
        """Sign a statement that names its own place."""
        with self.writing() as frontier:
            index, payload = frontier.size, statement(LogPlace(self._origin, frontier.size))
            self._append(frontier, self.key.seal(payload), type(payload).__name__.lower())
            self._close_block(frontier)
        return index

    def rotate(self, name: StrPath, signer: Signer | None) -> SigningKey:
        """Make and save the next key, while no writer can slip in under the old one."""
        with self.writing():
            successor = self.key.rotate(name, signer)
            self._record_rotations(successor, successor.rotations[-1:])
        return successor

    def _take_over(self) -> None:
        """Record the rotations that lead from the log's key to this one, if there are any."""
        current, line = self.database.value("SELECT key_id FROM state"), self.key.rotations
        signers = [cose.unseal(rotation).key_id for rotation in line]
        if current in signers:
            rotated = cose.unseal(line[signers.index(current)]).context.time
            query = "SELECT count(*) FROM entries WHERE signer = ? AND time > ?"
            if late := self.database.value(query, current, rotated):
                raise InputError(
                    f"the old key signed {late:,} entries of {self.database.path} after it was rotated, and every audit"
                    " would reject them under this key. Discard this key and any .retired file beside the old one,"
                    " and rotate the old key again with `log`"
                )
            self.database.rows("UPDATE state SET key_id = ?", self.key.public.id)
        self._record_rotations(self.key, line[signers.index(current) :] if current in signers else ())

    def _record_rotations(self, key: SigningKey, rotations: tuple[bytes, ...]) -> None:
        with self.writing() as frontier:
            self.key = key
            for rotation in rotations:
                self._append(frontier, rotation, "rotation")
                self._close_block(frontier)

    def _append(self, frontier: Frontier, entry: bytes, kind: str, model: bytes | None = None) -> None:
        envelope, digest = cose.unseal(entry), cbor.sha256(entry)
        facts = (digest, kind, envelope.context.time, envelope.key_id, model, None if model else entry)
        self.database.rows("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?)", frontier.size, *facts)
        self.tree.append(frontier, digest)

    def _close_block(self, frontier: Frontier) -> None:
        if is_summary_place(size := frontier.size):
            block = (observation for _, observation in self.observations(size - limits.SUMMARY_BLOCK, size))
            self.add_statement(lambda place: Summary(place, tally(block)))

    def _note(self, frontier: Frontier) -> str:
        return write_note(TreeHead(self._origin, frontier.size, frontier.root()), self.key.public, self.key.sign)


def _observation_row(reading: Reading) -> tuple[bytes, str, str, bytes]:
    seen = observation_of(reading)
    return *seen[:3], np.array(seen.values, "<i2").tobytes()
