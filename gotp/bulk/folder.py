"""Rows attested into a folder, each as a pair of files."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from gotp_verifier import InputError, Pack, Rejected, Verifier
from gotp_verifier.reading.reader import Measured
from gotp_verifier.support import limits
from gotp_verifier.support.files import read_head
from gotp_verifier.wire.conversation import Conversation
from gotp_verifier.wire.disclosure import Disclosure

from ..attest.keys import SigningKey
from ..attest.signing import file_pair, sign
from ..support.files import write_new
from .inputs import Item
from .intake import Status

_logger = logging.getLogger(__name__)


class Folder:
    """Attestations named after their input's line, so that a second run finishes what the first began."""

    def __init__(self, path: Path, key: SigningKey, packs: Sequence[Pack]) -> None:
        self._path, self._key, self._packs = path, key, packs
        self._verifier = Verifier([key.public])

    def paths(self, item: Item) -> tuple[Path, Path]:
        return file_pair(self._path / f"{item.row.line:07d}{f'-{item.choice}' if item.choice else ''}.gotp")

    def _earlier_disclosure(self, item: Item) -> Disclosure | None:
        path = self.paths(item)[1]
        if not path.exists():
            return None
        earlier = Disclosure.decode(read_head(path, limits.MAX_DISCLOSURE_BYTES))
        if Conversation(earlier.turns, replace(earlier.setting, date="")) != item.conversation:
            raise InputError(f"{path} holds another input and is never overwritten; choose another folder")
        return earlier

    def statuses(self, items: Iterable[Item]) -> Iterator[tuple[Item, Status]]:
        return ((item, "done" if self._has(item) else "new") for item in items)

    def _has(self, item: Item) -> bool:
        """Whether this key has attested this row here with these packs."""
        try:
            earlier = self._earlier_disclosure(item)
            if earlier is None:
                return False
            payload = self._verifier.verify_signature(read_head(self.paths(item)[0], limits.MAX_SIGNED_BYTES)).payload
        except (InputError, Rejected):
            return False
        return (payload.input, payload.packs) == (earlier.commitment(), tuple(pack.digest for pack in self._packs))

    def add(self, batch: list[tuple[Item, Measured]]) -> list[dict[str, Any] | InputError | None]:
        results: list[dict[str, Any] | InputError | None] = []
        for item, measured in batch:
            attestation, disclosure = self.paths(item)
            try:
                self._store(item, measured)
                results.append({"attestation": str(attestation), "disclosure": str(disclosure)})
            except (InputError, Rejected) as error:
                results.append(InputError(str(error)))
        return results

    def _store(self, item: Item, measured: Measured) -> None:
        """A disclosure that lies alone is never lost: its attestation may only have been moved away."""
        (attestation, disclosure), earlier = self.paths(item), self._earlier_disclosure(item)
        attested = sign(self._key, self._packs, measured, salt=earlier.salt if earlier else None)
        if earlier and earlier == Disclosure.decode(attested.disclosure):
            write_new(attestation, attested.attestation)
            return
        if earlier and not attestation.exists():
            aside = disclosure.with_suffix(f".{earlier.commitment().hex()[:12]}.earlier")
            disclosure.rename(aside)
            _logger.warning(
                "%s was laid out otherwise and has no attestation here; it is kept as %s.", disclosure, aside
            )
            attested = sign(self._key, self._packs, measured)
        attested.save(attestation)
