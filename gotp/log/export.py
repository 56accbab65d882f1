"""What an operator opens: a bundle for an auditor, or a checkpoint and a summary for a peer."""

import itertools
from collections.abc import Iterable, Iterator

from gotp_verifier import Rejected
from gotp_verifier.audit import bundle
from gotp_verifier.audit.auditor import statement_kind
from gotp_verifier.audit.ledger import latest_summary_place
from gotp_verifier.wire.exchange import LogEvidence
from gotp_verifier.wire.note import read_note
from gotp_verifier.wire.statements import BundleHeader, Extension, Opening, Sample

from .view import LogView


class Export:
    """With no sample, every entry is opened. `earlier` are the sizes of checkpoints that the auditor holds."""

    def __init__(
        self, log: LogView, sample: Sample | None, checkpoint: str | None = None, earlier: Iterable[int] = ()
    ) -> None:
        self._log, checkpoint = log, checkpoint or log.checkpoint()
        self.head = head = read_note(checkpoint.encode()).head
        if not log.continues(head):
            raise Rejected(
                "history-rewritten", f"the checkpoint is not one of {log.database.path}, or that log was changed"
            )
        sizes = sorted({size for size in earlier if 0 < size < head.size})
        extensions = tuple(Extension(size, log.tree.consistency(size, head.size)) for size in sizes)
        rotations = tuple(log.opening(index, head.size) for index in log.statement_places(head.size, "rotation"))
        self.header = BundleHeader(1, checkpoint, extensions, rotations, sample)

    def openings(self) -> Iterator[Opening]:
        log, size, sample = self._log, self.head.size, self.header.sample
        if sample is None:
            yield from log.openings(size)
            return
        wanted = sample.size
        for index in bundle.draws(self.head, sample.seed):
            yield (opening := log.opening(index, size))
            if not (wanted := wanted - (statement_kind(opening) is None)):
                break
        yield from (log.opening(index, size) for index in log.statement_places(size))

    def frames(self) -> Iterator[bytes]:
        return itertools.chain([bundle.MAGIC, bundle.frame(self.header)], map(bundle.frame, self.openings()))


def evidence_for_peer(log: LogView, known_size: int) -> LogEvidence:
    checkpoint = log.checkpoint()
    size = read_note(checkpoint.encode()).head.size
    proof = log.tree.consistency(known_size, size) if 0 < known_size < size else ()
    latest = latest_summary_place(size)
    return LogEvidence(checkpoint, proof, log.opening(latest, size) if latest else None)
