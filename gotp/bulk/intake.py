"""Rows from a file or a pipe, attested into a log as they come."""

import json
from pathlib import Path
from typing import Any

from gotp_verifier import InputError, Pack
from gotp_verifier.reading.reader import Measured
from gotp_verifier.wire import cbor

from ..log.writer import LogWriter
from .records import Row


class Intake:
    """A file's row is logged once, however often the file is read. A pipe's rows are always new."""

    def __init__(self, log: LogWriter, pack: Pack, inputs: Path | None) -> None:
        self._log, self._pack = log, pack
        self._file = bytes(inputs.resolve()) if inputs and str(inputs) != "-" and inputs.is_file() else None

    def _source(self, row: Row) -> bytes | None:
        if self._file is None or isinstance(row.record, InputError):
            return None
        line = cbor.digest("gotp/line/1", self._file, row.line)[:16]
        return line + cbor.digest("gotp/source/1", line, json.dumps(row.record), self._pack.digest)[:16]

    def has(self, row: Row) -> bool:
        source = self._source(row)
        return source is not None and self._log.place_of(source) is not None

    def add(self, batch: list[tuple[Row, Measured]]) -> list[dict[str, Any] | InputError]:
        results: list[dict[str, Any] | InputError] = []
        with self._log.writing():
            for row, measured in batch:
                source = self._source(row)
                # Another process may be reading the same file.
                if source and (index := self._log.place_of(source)) is not None:
                    results.append({"index": index})
                elif source and self._log.was_erased(source):
                    results.append(
                        InputError("this line's entry was erased; if it is a new text, log it from another file")
                    )
                else:
                    results.append({"index": self._log.add(self._pack, measured, source=source)[0]})
        return results
