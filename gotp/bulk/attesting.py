"""Reading and attesting a file of inputs. A bad row costs only itself, and the key never leaves this process.

Rows come from `inputs`, are measured by `workers`, and are signed into a `folder` or a log's `intake`.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from gotp_verifier import InputError, Pack
from gotp_verifier.model.graph import Model
from gotp_verifier.model.kernels import KernelsName
from gotp_verifier.reading.chat import Chat
from gotp_verifier.reading.reader import Measured
from gotp_verifier.reading.values import Reading
from gotp_verifier.support.arguments import several
from gotp_verifier.support.files import StrPath, as_path
from gotp_verifier.support.progress import Track, silent
from gotp_verifier.support.text import code_points
from gotp_verifier.wire.conversation import Conversation

from ..attest.attester import Attester, load_attester
from ..attest.default_pack import Packs, named_packs
from ..attest.keys import Key, as_signing_key
from ..attest.messages import tell_never_seen
from ..engine.loading import DEFAULT_MODEL
from ..log.store import Log
from .folder import Folder
from .inputs import Item, read_items, telling_unread
from .intake import FileIntake, PipeIntake, Repeats, Status
from .records import Format
from .workers import Workers, check_portable, ready_batches

_COMMIT_ROWS = 256


@dataclass(frozen=True)
class RowResult:
    """What became of one row.

    Attributes:
        line: Where the row starts in its file. In a JSON array or in Parquet, its place, counted from 1.
        id: Its `id` or `custom_id`, if it has one.
        choice: Which of the row's replies this is, counted from 1, if it has several.
        unread: The fields beside its text that were not read.
        unseen: The characters of its text that the model has no token for.
        unshown: The parts of it that the model's chat template has no place for.
        reading: What the probes read, or None if the row was refused.
        error: Why it was refused, or None.
        place: Where it was stored: its `index` in a log, or its `attestation` and `disclosure` files.
    """

    line: int
    reading: Reading | None = None
    error: InputError | None = None
    place: dict[str, Any] = field(default_factory=dict)
    id: str | int | None = None
    choice: int | None = None
    unread: Sequence[str] = ()
    unseen: str = ""
    unshown: Sequence[str] = ()

    def to_json(self) -> dict[str, Any]:
        """Give the result as plain values.

        Returns:
            An object that fits reading.schema.json or refused-row.schema.json, in spec/schemas.
        """
        found = self.reading.to_json() if self.reading else {"error": str(self.error)}
        notes = {"id": self.id, "choice": self.choice, "unread": list(self.unread), "unseen": code_points(self.unseen)}
        notes["unshown"] = list(self.unshown)
        given = {name: value for name, value in notes.items() if value not in (None, [])}
        return {"line": self.line, **given, **self.place, **found}


@dataclass
class RowCounts:
    """What became of a file's rows.

    Attributes:
        attested: How many were attested in this run.
        already_there: How many an earlier run had attested.
        refused: How many could not be read or stored.
        erased: How many were erased from the log, and so are not logged again.
    """

    attested: int = 0
    already_there: int = 0
    refused: int = 0
    erased: int = 0


def _packs_of(attester: Attester) -> tuple[Pack, ...]:
    return attester.packs


def _measure(attester: Attester, inputs: list[Conversation | InputError]) -> list[Measured | InputError]:
    reader, chats = attester.reader, list[Chat | InputError]()
    for given in inputs:
        try:
            chats.append(given if isinstance(given, InputError) else reader.lay_out(reader.layout.dated(given)))
        except InputError as error:
            chats.append(error)
    measured = reader.measure(chat for chat in chats if isinstance(chat, Chat))
    return [next(measured) if isinstance(chat, Chat) else chat for chat in chats]


def _measured(workers: Workers[Attester], items: Iterable[Item]) -> Iterator[tuple[Item, Measured | InputError]]:
    told: set[str] = set()
    for item, measured in workers.map(_measure, telling_unread(items), lambda item: item.conversation):
        if isinstance(measured, Measured):
            tell_never_seen(measured.chat, told)
        yield item, measured


def _result(item: Item, packs: Sequence[Pack], measured: Measured | InputError, place: dict[str, Any]) -> RowResult:
    if isinstance(measured, InputError):
        return RowResult(item.row.line, error=measured, id=item.id, choice=item.choice)
    reading, notes = (
        Reading.of(packs, measured.measurements),
        (item.unread, measured.chat.unseen, measured.chat.unshown),
    )
    return RowResult(item.row.line, reading, None, place, item.id, item.choice, *notes)


def _workers(
    model: Model | StrPath, pack: Packs | None, kernels: KernelsName | None, cluster: str | None
) -> closing[Workers[Attester]]:
    check_portable(model, cluster)
    return closing(Workers(partial(load_attester, model, kernels, named_packs(pack)), cluster))


def read_file(
    inputs: StrPath,
    model: Model | StrPath = DEFAULT_MODEL,
    pack: Packs | None = None,
    *,
    format: Format | None = None,
    ignore: str | Iterable[str] = (),
    kernels: KernelsName | None = None,
    cluster: str | None = None,
    track: Track = silent,
) -> Iterator[RowResult]:
    """Read the probes on each row of a file, and sign nothing.

    Args:
        inputs: A file of texts or chats, or "-" for standard input.
        model: A loaded model, a Hugging Face id or a folder.
        pack: The probes or their file, or a list of several. By default, or as "default", the model's shipped pack.
        format: "jsonl", "json", "csv", "tsv", "parquet" or "txt". By default, the ending of the name says.
        ignore: Fields that are no part of the conversation. Others that are not known cause a refusal.
        kernels: "fast" (the default), "reference" or "torch", for a model that is not loaded yet.
        cluster: The address of a Dask scheduler whose workers run the model.
        track: Shows progress.

    Returns:
        A result for each row, in order, worked out as you iterate. A refused row is yielded, and not raised.

    Raises:
        InputError: The file, the model or the pack cannot be read.
        Unavailable: The model or the cluster cannot be reached.
    """
    items = read_items(as_path(inputs, "inputs"), format, several(ignore))
    with _workers(model, pack, kernels, cluster) as workers:
        probes = workers.call(_packs_of)
        for item, measured in track(_measured(workers, items), "Reading"):
            yield _result(item, probes, measured, {})


def attest_file(
    inputs: StrPath,
    model: Model | StrPath = DEFAULT_MODEL,
    pack: Packs | None = None,
    key: Key | None = None,
    *,
    out: StrPath | None = None,
    log: Log | StrPath | None = None,
    repeats: Repeats | None = None,
    format: Format | None = None,
    ignore: str | Iterable[str] = (),
    kernels: KernelsName | None = None,
    cluster: str | None = None,
    on_row: Callable[[RowResult], object] | None = None,
    track: Track = silent,
) -> RowCounts:
    """Attest each row of a file into a folder or a log. Called again, it does only the rows that are missing.

    Args:
        inputs: A file of texts or chats, or "-" for standard input.
        model: A loaded model, a Hugging Face id or a folder.
        pack: The probes or their file, or a list of several. By default, or as "default", the model's shipped pack.
        key: Who signs. By default the key of an open `log`, or else the one in the user's configuration folder.
        out: A folder to fill.
        log: A log or its file, in place of `out`.
        repeats: With `log`, whether rows that may be in it already are "old" or "new". By default, they are an error.
        format: "jsonl", "json", "csv", "tsv", "parquet" or "txt". By default, the ending of the name says.
        ignore: Fields that are no part of the conversation. Others that are not known cause a refusal.
        kernels: "fast" (the default), "reference" or "torch", for a model that is not loaded yet.
        cluster: The address of a Dask scheduler whose workers run the model. They see the texts, and never the key.
        on_row: Is called with each row that was refused, and with each new one once it is on disk.
        track: Shows progress.

    Returns:
        The counts. Look at `refused`: a bad row raises nothing.

    Raises:
        InputError: The file, the model, the pack, the key or the log cannot be used, or `repeats` is needed.
        Unavailable: The model or the cluster cannot be reached.
    """
    if (out is None) == (log is None):
        raise InputError("give either `out` or `log`")
    if isinstance(log, Log) and key is not None:
        raise InputError("an open log signs with its own key; leave out `key`")
    path, ignored = as_path(inputs, "inputs"), several(ignore)
    items, is_file = read_items(path, format, ignored), str(path) != "-" and path.is_file()
    if repeats is not None and not (log is not None and is_file and repeats in ("old", "new")):
        raise InputError("`repeats` is old or new. It goes with `log`, and with a file: the rows of a pipe are all new")
    signer = log.writer.key if isinstance(log, Log) else as_signing_key(key)
    with ExitStack() as stack:
        workers = stack.enter_context(_workers(model, pack, kernels, cluster))
        probes = workers.call(_packs_of)
        sink: Folder | FileIntake | PipeIntake
        if log is None:
            sink = Folder(as_path(out, "out"), signer, probes)
        else:
            writer = (log if isinstance(log, Log) else stack.enter_context(Log(log, signer))).writer
            sink = FileIntake(writer, probes, path, items, repeats) if is_file else PipeIntake(writer, probes)
            items = read_items(path, format, ignored) if is_file else items
        return _attest_items(workers, probes, sink, items, on_row or (lambda result: None), track)


def _attest_items(
    workers: Workers[Attester],
    packs: Sequence[Pack],
    sink: Folder | FileIntake | PipeIntake,
    items: Iterator[Item],
    on_row: Callable[[RowResult], object],
    track: Track,
) -> RowCounts:
    # The rows are sifted on another thread, which has counts of its own.
    sifted, counts = Counter[Status](), RowCounts()

    def missing() -> Iterator[Item]:
        for item, status in sink.statuses(items):
            sifted[status] += 1
            if status == "new":
                yield item

    results = _measured(workers, missing())
    for batch in ready_batches(track(results, "Attesting"), _COMMIT_ROWS):
        stored = iter(sink.add([(item, measured) for item, measured in batch if isinstance(measured, Measured)]))
        for item, measured in batch:
            place = next(stored) if isinstance(measured, Measured) else measured
            if place is None:
                counts.already_there += 1
            elif isinstance(place, InputError):
                counts.refused += 1
                on_row(_result(item, packs, place, {}))
            else:
                counts.attested += 1
                on_row(_result(item, packs, measured, place))
    return RowCounts(counts.attested, counts.already_there + sifted["done"], counts.refused, sifted["erased"])
