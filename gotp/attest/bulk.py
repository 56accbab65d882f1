"""Many inputs at once. A bad row costs only itself, and the signing key never leaves this process."""

import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from gotp_verifier import InputError, Pack, Rejected, Verifier, limits
from gotp_verifier.files import read_head
from gotp_verifier.reading.chat import Chat
from gotp_verifier.reading.reader import Measured
from gotp_verifier.wire.attestation import Disclosure

from ..files import write_new
from ..kernels import DEFAULT_MODEL, KernelsName, load_model
from ..records import Row
from ..workers import Workers
from .attester import Attester, file_pair, sign
from .keys import SigningKey
from .messages import to_turns

# A worker's threads must not each load the model.
_LOADING = threading.Lock()


@dataclass(frozen=True)
class Setup:
    """All that a worker is told. With no pack, it takes the one shipped for the model."""

    model: str = DEFAULT_MODEL
    pack: bytes | None = None
    kernels: KernelsName = "fast"

    def attester(self) -> Attester:
        with _LOADING:
            return _load(self)

    def pack_data(self) -> bytes:
        return self.attester().pack.data

    def measure(self, rows: list[Row]) -> list[Measured | InputError]:
        attester, chats = self.attester(), list[Chat | InputError]()
        for row in rows:
            try:
                chats.append(attester.lay_out(row.get()))
            except InputError as error:
                chats.append(error)
        measured = attester.measure(chat for chat in chats if isinstance(chat, Chat))
        return [next(measured) if isinstance(chat, Chat) else chat for chat in chats]


@lru_cache(maxsize=1)
def _load(setup: Setup) -> Attester:
    return Attester(load_model(setup.model, setup.kernels), Pack(setup.pack) if setup.pack else None)


class Bulk:
    def __init__(self, setup: Setup, workers: Workers) -> None:
        self._setup, self._workers = setup, workers
        self.pack = Pack(workers.call(Setup.pack_data, setup))

    def measure(self, rows: Iterable[Row]) -> Iterator[tuple[Row, Measured | InputError]]:
        return self._workers.map(Setup.measure, self._setup, rows)


class Folder:
    """Attestations named after their input's line, so that a second run finishes what the first began."""

    def __init__(self, path: Path, key: SigningKey, pack: Pack) -> None:
        self._path, self._key, self._pack = path, key, pack
        self._verifier = Verifier([key.public])

    def paths(self, row: Row) -> tuple[Path, Path]:
        return file_pair(self._path / f"{row.line:07d}.gotp")

    def _earlier_disclosure(self, row: Row) -> Disclosure | None:
        path = self.paths(row)[1]
        if not path.exists():
            return None
        earlier = Disclosure.decode(read_head(path, limits.MAX_DISCLOSURE_BYTES))
        if earlier.turns != to_turns(row.get()):
            raise InputError(f"{path} holds another input and is never overwritten; choose another folder")
        return earlier

    def has(self, row: Row) -> bool:
        """Whether this key has attested this row here with this pack."""
        try:
            earlier = self._earlier_disclosure(row)
            if earlier is None:
                return False
            payload = self._verifier.verify_signature(read_head(self.paths(row)[0], limits.MAX_SIGNED_BYTES)).payload
        except (InputError, Rejected):
            return False
        return (payload.input, payload.measurement.pack) == (earlier.commitment(), self._pack.digest)

    def add(self, batch: list[tuple[Row, Measured]]) -> list[dict[str, str] | InputError]:
        results: list[dict[str, str] | InputError] = []
        for row, measured in batch:
            attestation, disclosure = self.paths(row)
            try:
                # An interrupted run may have left a disclosure alone. It is used, since it cannot be replaced.
                earlier = self._earlier_disclosure(row)
                attested = sign(self._key, self._pack, measured, salt=earlier.salt if earlier else None)
                if earlier and earlier.tokens == measured.chat.tokens:
                    write_new(attestation, attested.attestation)
                else:
                    attested.save(attestation)
                results.append({"attestation": str(attestation), "disclosure": str(disclosure)})
            except (InputError, Rejected) as error:
                results.append(InputError(str(error)))
        return results
