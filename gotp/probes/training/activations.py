"""Pooled activations from the exact engine, kept on disk in chunks so that an interruption loses little."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import platformdirs

from gotp_verifier.model.arithmetic import Floats
from gotp_verifier.model.graph import Model
from gotp_verifier.reading.pooling import BATCH_TOKENS, Job, batches, pool
from gotp_verifier.support.progress import Track
from gotp_verifier.wire import cbor

from ...support.files import write_new


def default_cache() -> Path:
    return platformdirs.user_cache_path("gotp") / "activations"


class Activations:
    """Every job must pool the same number of spans. Only one layer is in memory at a time."""

    def __init__(self, model: Model, jobs: Sequence[Job], folder: Path, track: Track) -> None:
        self._files = []
        chunks = list(batches(jobs, lambda job: job.size, 2 * BATCH_TOKENS))
        for chunk in track(chunks, "Running the model"):
            key = cbor.digest(
                "gotp/activations/1", model.arithmetic.name, model.digest, [list(job[:3]) for job in chunk]
            )
            self._files.append(path := folder / f"{key.hex()}.npy")
            if not path.exists():
                content = io.BytesIO()
                np.save(
                    content,
                    np.ascontiguousarray(
                        np.moveaxis(np.stack([pooled.vectors for pooled in pool(model, chunk)]), 2, 0)
                    ),
                )
                write_new(path, content.getvalue(), replace=True)

    def layer(self, index: int) -> Floats:
        """[row, span, mean | last, width]."""
        return np.concatenate([np.array(np.load(path, mmap_mode="r")[index]) for path in self._files])

    def discard(self) -> None:
        for path in self._files:
            path.unlink(missing_ok=True)
