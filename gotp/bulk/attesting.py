"""Reading and attesting a file of inputs. A bad row costs only itself, and the key never leaves this process.

Rows come from `records`, are measured by `workers`, and are signed into a `Folder` or a log's `Intake`.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from gotp_verifier import InputError, Pack
from gotp_verifier.model.graph import Model
from gotp_verifier.model.kernels import KernelsName
from gotp_verifier.reading.chat import Chat
from gotp_verifier.reading.pack import as_pack
from gotp_verifier.reading.reader import Measured
from gotp_verifier.reading.values import Reading
from gotp_verifier.support.files import StrPath
from gotp_verifier.support.progress import Track, silent

from ..attest.attester import Attester
from ..attest.keys import Key, as_signing_key
from ..engine.loading import DEFAULT_MODEL, as_model
from ..log.store import Log
from .folder import Folder
from .intake import Intake
from .records import Row, read_rows
from .workers import Workers, check_portable, ready_batches

_COMMIT_ROWS = 256


@dataclass(frozen=True)
class RowResult:
    """What became of one row.

    Attributes:
        line: Where the row starts in its file.
        reading: What the probes read, or None if the row was refused.
        error: Why it was refused, or None.
        place: Where it was stored: its `index` in a log, or its `attestation` and `disclosure` files.
    """

    line: int
    reading: Reading | None = None
    error: InputError | None = None
    place: dict[str, Any] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        """Give the result as plain values.

        Returns:
            An object that fits reading.schema.json or refused-row.schema.json, in spec/schemas.
        """
        found = self.reading.to_json() if self.reading else {"error": str(self.error)}
        return {"line": self.line, **self.place, **found}


@dataclass
class RowCounts:
    """What became of a file's rows.

    Attributes:
        attested: How many were attested in this run.
        already_there: How many an earlier run had attested.
        refused: How many could not be read or stored.
    """

    attested: int = 0
    already_there: int = 0
    refused: int = 0


def _load(model: Model | StrPath, pack: Pack | None, kernels: KernelsName) -> Attester:
    return Attester(as_model(model, kernels), pack)


def _pack_of(attester: Attester) -> Pack:
    return attester.pack


def _measure(attester: Attester, rows: list[Row]) -> list[Measured | InputError]:
    chats: list[Chat | InputError] = []
    for row in rows:
        try:
            chats.append(attester.lay_out(row.get()))
        except InputError as error:
            chats.append(error)
    measured = attester.reader.measure(chat for chat in chats if isinstance(chat, Chat))
    return [next(measured) if isinstance(chat, Chat) else chat for chat in chats]


def _workers(
    model: Model | StrPath, pack: Pack | StrPath | None, kernels: KernelsName, cluster: str | None
) -> closing[Workers[Attester]]:
    check_portable(model, cluster)
    return closing(Workers(partial(_load, model, None if pack is None else as_pack(pack), kernels), cluster))


def read_file(
    inputs: StrPath,
    model: Model | StrPath = DEFAULT_MODEL,
    pack: Pack | StrPath | None = None,
    *,
    kernels: KernelsName = "fast",
    cluster: str | None = None,
    track: Track = silent,
) -> Iterator[RowResult]:
    """Read the probes on each row of a file, and sign nothing.

    Args:
        inputs: A file of texts or chats, or "-" for standard input.
        model: A loaded model, a Hugging Face id or a folder.
        pack: The probes, or their file. By default, the pack that is shipped for the model.
        kernels: What computes a model that is not loaded yet.
        cluster: The address of a Dask scheduler whose workers run the model.
        track: Shows progress.

    Returns:
        A result for each row, in order, worked out as you iterate. A refused row is yielded, and not raised.

    Raises:
        InputError: The file, the model or the pack cannot be read.
        Unavailable: The model or the cluster cannot be reached.
    """
    rows = read_rows(Path(inputs))
    with _workers(model, pack, kernels, cluster) as workers:
        probes = workers.call(_pack_of)
        for row, measured in track(workers.map(_measure, rows), "Reading"):
            if isinstance(measured, InputError):
                yield RowResult(row.line, error=measured)
            else:
                yield RowResult(row.line, Reading(probes, measured.measurement))


def attest_file(
    inputs: StrPath,
    model: Model | StrPath = DEFAULT_MODEL,
    pack: Pack | StrPath | None = None,
    key: Key | None = None,
    *,
    out: StrPath | None = None,
    log: Log | StrPath | None = None,
    kernels: KernelsName = "fast",
    cluster: str | None = None,
    on_row: Callable[[RowResult], object] = lambda result: None,
    track: Track = silent,
) -> RowCounts:
    """Attest each row of a file into a folder or a log. Called again, it does only the rows that are missing.

    Args:
        inputs: A file of texts or chats, or "-" for standard input.
        model: A loaded model, a Hugging Face id or a folder.
        pack: The probes, or their file. By default, the pack that is shipped for the model.
        key: Who signs. By default the key of an open `log`, or else the one in the user's configuration folder.
        out: A folder to fill.
        log: A log or its file, in place of `out`.
        kernels: What computes a model that is not loaded yet.
        cluster: The address of a Dask scheduler whose workers run the model. They see the texts, and never the key.
        on_row: Is called with each row that was refused, and with each new one once it is on disk.
        track: Shows progress.

    Returns:
        The counts. Look at `refused`: a bad row raises nothing.

    Raises:
        InputError: The file, the model, the pack, the key or the log cannot be used.
        Unavailable: The model or the cluster cannot be reached.
    """
    if (out is None) == (log is None):
        raise InputError("give either a folder or a log to attest into")
    if isinstance(log, Log) and key is not None:
        raise InputError("an open log signs with its own key; leave out `key`")
    rows = read_rows(Path(inputs))
    signer = log.writer.key if isinstance(log, Log) else as_signing_key(key)
    with ExitStack() as stack:
        workers = stack.enter_context(_workers(model, pack, kernels, cluster))
        probes = workers.call(_pack_of)
        sink: Folder | Intake
        if log is None:
            sink = Folder(Path(out or ""), signer, probes)
        else:
            opened = log if isinstance(log, Log) else stack.enter_context(Log(log, signer))
            sink = Intake(opened.writer, probes, Path(inputs))
        return _attest_rows(workers, probes, sink, rows, on_row, track)


def _attest_rows(
    workers: Workers[Attester],
    pack: Pack,
    sink: Folder | Intake,
    rows: Iterator[Row],
    on_row: Callable[[RowResult], object],
    track: Track,
) -> RowCounts:
    counts = RowCounts()

    def is_missing(row: Row) -> bool:
        counts.already_there += (done := sink.has(row))
        return not done

    for batch in ready_batches(track(workers.map(_measure, filter(is_missing, rows)), "Attesting"), _COMMIT_ROWS):
        stored = iter(sink.add([(row, measured) for row, measured in batch if isinstance(measured, Measured)]))
        for row, measured in batch:
            place = next(stored) if isinstance(measured, Measured) else measured
            if isinstance(place, InputError):
                counts.refused += 1
                on_row(RowResult(row.line, error=place))
            elif isinstance(measured, Measured):
                counts.attested += 1
                on_row(RowResult(row.line, Reading(pack, measured.measurement), place=place))
    return counts
