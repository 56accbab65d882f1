"""Rows from a file or a pipe, attested into a log as they come."""

import json
from pathlib import Path
from typing import Any

from gotp_verifier import InputError, Pack
from gotp_verifier.reading.reader import Measured
from gotp_verifier.wire import cbor

from ..records import Row
from .store import Log


class Intake:
    """A file's row is logged once, however often the file is read. A pipe's rows are always new."""

    def __init__(self, log: Log, pack: Pack, inputs: Path | None) -> None:
        self._log, self._pack = log, pack
        self._file = bytes(inputs.resolve()) if inputs and str(inputs) != "-" and inputs.is_file() else None

    def _source(self, row: Row) -> bytes | None:
        if self._file is None or isinstance(row.record, InputError):
            return None
        return cbor.digest("gotp/source/1", self._file, row.line, json.dumps(row.record), self._pack.digest)

    def has(self, row: Row) -> bool:
        source = self._source(row)
        return source is not None and self._log.place_of(source) is not None

    def add(self, batch: list[tuple[Row, Measured]]) -> list[dict[str, Any] | InputError]:
        results: list[dict[str, Any] | InputError] = []
        with self._log.writing():
            for row, measured in batch:
                source = self._source(row)
                # Another process may be reading the same file.
                index = self._log.place_of(source) if source else None
                results.append(
                    {"index": self._log.add(self._pack, measured, source=source)[0] if index is None else index}
                )
        return results
