"""A tamper-evident log of attestations, as its operator uses it.

`view` reads the file, `writer` appends to it, `export` opens it to auditors, and `drift` watches it.
"""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, date, datetime
from numbers import Integral
from pathlib import Path
from typing import Any, Self, get_args

from gotp_verifier import InputError, Pack, PublicKey
from gotp_verifier.audit.tally import describe, merge
from gotp_verifier.model.graph import Model
from gotp_verifier.reading.reader import Measured
from gotp_verifier.sources.given import Stored, as_checkpoint, as_sample
from gotp_verifier.sources.models import open_model
from gotp_verifier.support.arguments import expect, several
from gotp_verifier.support.files import StrPath
from gotp_verifier.support.progress import Track, silent
from gotp_verifier.wire.attestation import Coverage, MessagePlace, Reply
from gotp_verifier.wire.cose import Context
from gotp_verifier.wire.keys import as_public_key
from gotp_verifier.wire.statements import Baseline, Side, Summary, Tally

from ..attest.attester import Attester
from ..attest.keys import Key, Signer, SigningKey, as_signing_key
from ..attest.messages import Input
from ..attest.signing import Attested
from ..support.files import PUBLIC, refuse_existing, write_new
from . import drift
from .export import Export
from .view import LogView
from .writer import LogWriter

Moment = date | str | float


class Log:
    """An append-only log in one file. Any number of threads and processes may write, all with the same key.

    Args:
        path: The file. It holds the texts, so guard it as you guard them.
        key: A signing key, its `.key` file, or a `Signer`. With one, the log is made if it does not exist. With none,
            it must exist, and can be read, exported and erased from, but not added to.
        origin: The name of a new log, as its checkpoints show it. By default one is made up.

    Raises:
        InputError: The file is not a log, or is kept under another key.
    """

    def __init__(self, path: StrPath, key: Key | None = None, origin: str | None = None) -> None:
        if key is None and origin is not None:
            raise InputError("an origin names a new log, and making one takes a key")
        self.view = LogView(path) if key is None else LogWriter(path, as_signing_key(key), origin)

    def __repr__(self) -> str:
        return f"<Log {self.view.database.path}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Let go of the file. All that was added is on disk already."""
        self.view.database.close()

    @property
    def writer(self) -> LogWriter:
        """Internal. The half that appends."""
        if not isinstance(self.view, LogWriter):
            raise InputError(f"{self.view.database.path} was opened with no key, so nothing can be signed into it")
        return self.view

    @property
    def size(self) -> int:
        """How many entries it has, its own summaries and other statements included."""
        return self.view.head().size

    def attest(self, attester: Attester, given: Input) -> tuple[int, Attested]:
        """Read the probes on an input, and sign the readings into the log with the log's key.

        Args:
            attester: What reads.
            given: A text or a chat.

        Returns:
            The entry's index and its attestation, once that is on disk.

        Raises:
            InputError: The input cannot be read, or the log cannot be written.
        """
        return self.attest_many(attester, [given])[0]

    def attest_many(self, attester: Attester, inputs: Iterable[Input]) -> list[tuple[int, Attested]]:
        """Log several inputs, all or none. For a file or a long stream, use `gotp.attest_file`.

        Args:
            attester: What reads.
            inputs: Texts or chats.

        Returns:
            Each entry's index and attestation, once all are on disk.

        Raises:
            InputError: An input cannot be read, or the log cannot be written.
        """
        expect(attester, Attester, "attester")
        writer, measurements = self.writer, list(attester.measure(inputs))
        with writer.writing():
            return [writer.add(attester.packs, measured) for measured in measurements]

    def record(
        self,
        packs: Sequence[Pack],
        measured: Measured,
        reply: Reply | None,
        context: Context | None,
        message: MessagePlace | None,
    ) -> tuple[int, Attested]:
        """Internal. Sign a measurement into the log."""
        return self.writer.add(packs, measured, reply, context, message)

    def checkpoint(self, out: StrPath | None = None) -> bytes:
        """Give the latest signed checkpoint. It shows only the log's name, size and root, and commits to all of it.

        Args:
            out: A file to write it to as well.

        Returns:
            The checkpoint, which is a short text.

        Raises:
            InputError: `out` exists, or cannot be written.
        """
        note = self.view.checkpoint().encode()
        if out is not None:
            write_new(Path(out), note, PUBLIC)
        return note

    def query(
        self,
        *,
        since: Moment | None = None,
        until: Moment | None = None,
        model: Model | StrPath | None = None,
        signer: PublicKey | StrPath | None = None,
        coverage: Coverage | None = None,
    ) -> Iterator[dict[str, Any]]:
        """List the entries that meet every test that is given. No text or reading is shown.

        Args:
            since: The earliest time: a date, a datetime, ISO 8601 text or seconds since 1970. It is UTC unless it says.
            until: The first time that is too late.
            model: A model, its name, or the first bytes of its digest in hex.
            signer: A public key, its file, or the first bytes of its id in hex.
            coverage: "dense", "sparse" or "outside".

        Returns:
            For each entry, its `index`, `kind`, `time`, `digest`, `signer`, `model`, `coverage` and `erased`.

        Raises:
            InputError: A test cannot be understood.
        """
        if coverage not in (None, *get_args(Coverage)):
            raise InputError(f"coverage is one of {', '.join(get_args(Coverage))}")
        digest = _from_hex(model) or (model and (model if isinstance(model, Model) else open_model(model)).digest)
        key_id = _from_hex(signer) or (signer and as_public_key(signer).id)
        return self.view.query(_seconds(since), _seconds(until), digest or None, key_id or None, coverage)

    def summary(self) -> list[dict[str, Any]]:
        """Merge the summaries that the log signs after each block of 256 entries. Newer entries are not in them.

        Returns:
            For each pack and side, the `count`, the shares of `coverage`, and each term's mean, spread and quantiles.
        """
        merged: dict[tuple[bytes, Side], Tally] = {}
        for block in self.view.statements(Summary):
            for tally in block.tallies:
                group = tally.pack, tally.side
                merged[group] = merge(merged[group], tally) if group in merged else tally
        grades = {group: self.view.grades(*group) for group in merged}
        return [describe(tally, list(grades[group])) | {"grades": grades[group]} for group, tally in merged.items()]

    def export(
        self,
        out: StrPath,
        *,
        checkpoint: Stored | None = None,
        seed: str | None = None,
        sample: int | None = None,
        everything: bool = False,
        earlier: Stored | Iterable[Stored] = (),
        track: Track = silent,
    ) -> int:
        """Write a bundle that an auditor can verify offline. It discloses the texts of the entries that it opens.

        Args:
            out: The `.bundle` file to write.
            checkpoint: The one that the auditor fixed, or its file. By default, the latest.
            seed: The auditor's seed, which draws the sample.
            sample: The size that the auditor chose with the seed. By default 300.
            everything: Open every entry, in place of a sample.
            earlier: Checkpoints that the auditor holds. The bundle proves that the log continues them.
            track: Shows progress.

        Returns:
            The size of the log under the bundle's checkpoint.

        Raises:
            InputError: There is not exactly one of `seed` and `everything`, a checkpoint is not one of this log, or
                `out` exists.
        """
        if everything == (seed is not None):
            raise InputError("give the auditor's `seed` to open a sample, or `everything` to open every entry")
        refuse_existing(Path(out))
        held = [as_checkpoint(note).head for note in several(earlier)]
        fixed = as_checkpoint(self.checkpoint() if checkpoint is None else checkpoint)
        for head in (fixed.head, *held):
            if not self.view.continues(head) or head.size > fixed.head.size:
                raise InputError(
                    f"the checkpoint of {head.origin} at {head.size:,} entries is not one of {self.view.database.path}"
                    f" up to {fixed.head.size:,}"
                )
        bundle = Export(self.view, as_sample(seed, sample), fixed.text, [head.size for head in held])
        write_new(Path(out), track(bundle.frames(), "Exporting"))
        return bundle.head.size

    def entry(self, index: int) -> tuple[bytes, bytes]:
        """Give one entry's attestation and disclosure, to verify or to make a receipt from.

        Args:
            index: Its place.

        Returns:
            The two byte strings, which are as private as the text.

        Raises:
            InputError: There is no attestation at that place, or it was erased.
        """
        opening = self.view.opening(expect(index, int, "index"), self.size)
        if opening.entry is None or opening.disclosure is None:
            raise InputError(f"entry {index} is not an attestation, or was erased")
        return opening.entry, opening.disclosure

    def erase(self, indices: int | Iterable[int], forget: bool = False) -> None:
        """Destroy entries' attestations and texts for good. The log stays whole, but an audit that draws one fails.

        The file is written again, which takes time and free space in proportion to its size.

        Args:
            indices: The entries.
            forget: Also drop the short digests that keep a row of a file from being logged again. Whoever has the
                log could test a guess at the text against them. Remove the row from your files first.

        Raises:
            InputError: One of them is not an attestation. Nothing is erased then.
        """
        given = several(indices)
        if not all(
            isinstance(index, Integral) and not isinstance(index, bool) and abs(int(index)) < 2**62 for index in given
        ):
            raise InputError("entries are named by their indices, which are whole numbers")
        self.view.erase(map(int, given), forget)

    def rotate(self, name: StrPath, signer: Signer | None = None) -> SigningKey:
        """Move to the next key, and record that in the log. Writers that still have the old key are refused.

        Args:
            name: Where to save the next key, as for `SigningKey.save`.
            signer: What holds the next private key. By default, a new key is made.

        Returns:
            The next key, which this log now signs with.

        Raises:
            InputError: The key's files exist, or the log cannot be written.
        """
        return self.writer.rotate(name, signer)

    def freeze_baseline(self, start: int = 0, one_in: int = drift.DEFAULT_ONE_IN) -> list[Baseline]:
        """Sign what typical traffic reads like, from the log's whole blocks of 256 entries.

        Args:
            start: Leave out the entries before this one.
            one_in: At most one unchanged stream in this many will ever raise an alarm.

        Returns:
            A baseline for each pack and side.

        Raises:
            InputError: There is no whole block yet.
        """
        return drift.freeze(self.writer, start, one_in)

    def check_drift(self, side: Side | None = None, track: Track = silent) -> list[drift.Drift]:
        """Test all that was logged after each baseline, and sign any new alarm into the log.

        Args:
            side: Test only the "prompt" or only the "reply" readings.
            track: Shows progress.

        Returns:
            A result for each pack and side that has a baseline, or has newer readings with none. Look at each `status`.

        Raises:
            InputError: No baseline has been frozen, or the log was opened with no key.
        """
        return drift.watch(self.writer, side, track)


def _seconds(moment: Moment | None) -> int | None:
    if moment is None or isinstance(moment, int | float):
        return None if moment is None else math.ceil(moment)
    try:
        time = datetime.fromisoformat(str(moment))
    except ValueError:
        raise InputError(f"{moment} is not a time; write it as 2027-01-31 or 2027-01-31T09:00:00Z") from None
    return int(time.replace(tzinfo=time.tzinfo or UTC).timestamp())


def _from_hex(given: object) -> bytes | None:
    return bytes.fromhex(given) if isinstance(given, str) and re.fullmatch("([0-9a-fA-F]{2})+", given) else None
