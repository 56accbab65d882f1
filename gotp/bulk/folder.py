"""Rows attested into a folder, each as a pair of files."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from gotp_verifier import InputError, Pack, Rejected, Verifier
from gotp_verifier.reading.reader import Measured
from gotp_verifier.support import limits
from gotp_verifier.support.files import read_head
from gotp_verifier.wire.attestation import Disclosure

from ..attest.keys import SigningKey
from ..attest.signing import file_pair, sign
from ..support.files import write_new
from .inputs import Item
from .intake import Status


class Folder:
    """Attestations named after their input's line, so that a second run finishes what the first began."""

    def __init__(self, path: Path, key: SigningKey, pack: Pack) -> None:
        self._path, self._key, self._pack = path, key, pack
        self._verifier = Verifier([key.public])

    def paths(self, item: Item) -> tuple[Path, Path]:
        return file_pair(self._path / f"{item.row.line:07d}{f'-{item.choice}' if item.choice else ''}.gotp")

    def _earlier_disclosure(self, item: Item) -> Disclosure | None:
        path = self.paths(item)[1]
        if not path.exists():
            return None
        earlier = Disclosure.decode(read_head(path, limits.MAX_DISCLOSURE_BYTES))
        if earlier.turns != item.turns:
            raise InputError(f"{path} holds another input and is never overwritten; choose another folder")
        return earlier

    def statuses(self, items: Iterable[Item]) -> Iterator[tuple[Item, Status]]:
        return ((item, "done" if self._has(item) else "new") for item in items)

    def _has(self, item: Item) -> bool:
        """Whether this key has attested this row here with this pack."""
        try:
            earlier = self._earlier_disclosure(item)
            if earlier is None:
                return False
            payload = self._verifier.verify_signature(read_head(self.paths(item)[0], limits.MAX_SIGNED_BYTES)).payload
        except (InputError, Rejected):
            return False
        return (payload.input, payload.measurement.pack) == (earlier.commitment(), self._pack.digest)

    def add(self, batch: list[tuple[Item, Measured]]) -> list[dict[str, Any] | InputError | None]:
        results: list[dict[str, Any] | InputError | None] = []
        for item, measured in batch:
            attestation, disclosure = self.paths(item)
            try:
                # An interrupted run may have left a disclosure alone. It is used, since it cannot be replaced.
                earlier = self._earlier_disclosure(item)
                attested = sign(self._key, self._pack, measured, salt=earlier.salt if earlier else None)
                if earlier and earlier.tokens == measured.chat.tokens:
                    write_new(attestation, attested.attestation)
                else:
                    attested.save(attestation)
                results.append({"attestation": str(attestation), "disclosure": str(disclosure)})
            except (InputError, Rejected) as error:
                results.append(InputError(str(error)))
        return results
