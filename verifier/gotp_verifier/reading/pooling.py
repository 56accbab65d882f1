"""Running conversations through the model in batches, and pooling what the probes will read."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple, TypeVar

import numpy as np

from ..model.arithmetic import Floats, f32
from ..model.graph import Model
from ..model.kernels import Array
from ..model.sequences import Ending, Preamble, Resumed, shared_start

T = TypeVar("T")

# Enough to keep the kernels busy; more would only hold memory and delay the first result.
BATCH_TOKENS = 2048
_PREAMBLE_TOKENS = range(8, 257)


class Job(NamedTuple):
    """Tokens to run, the spans to pool, each span's cue if any has one, and the rows to keep from some layers."""

    tokens: Sequence[int]
    spans: Sequence[tuple[int, int]]
    cues: Sequence[tuple[int, ...]] = ()
    keep: range = range(0)
    keep_layers: frozenset[int] = frozenset()
    # How many of the first tokens are the template's own. They are nobody's text, so their work may be kept and shared.
    preamble: int = 0

    @property
    def endings(self) -> list[tuple[int, ...]]:
        """Each different cue. All of them follow the tokens directly."""
        return [cue for cue in dict.fromkeys(self.cues) if cue]

    @property
    def size(self) -> int:
        return len(self.tokens) + sum(map(len, self.endings))


class Pooled(NamedTuple):
    vectors: Floats  # [span, layer, mean | last, width]
    kept: dict[int, Floats]


def batches(items: Iterable[T], size: Callable[[T], int], budget: int) -> Iterator[list[T]]:
    batch: list[T] = []
    total = 0
    for item in items:
        if batch and total + size(item) > budget:
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size(item)
    if batch:
        yield batch


def pool_all(model: Model, jobs: Iterable[Job]) -> Iterator[Pooled]:
    """Any number of jobs, a batch at a time."""
    for batch in batches(jobs, lambda job: job.size, BATCH_TOKENS):
        yield from pool(model, batch)


def _skippable(job: Job) -> int:
    needed = [start for start, _ in job.spans] + ([job.keep.start] if job.keep_layers else [])
    return min(job.preamble, *needed, _PREAMBLE_TOKENS[-1])


def _plan(known: Preamble | None, jobs: Sequence[Job]) -> tuple[list[int], int | None]:
    """How many tokens each job takes from the known preamble, and any job whose own is to be kept in its place."""
    wanted = [_skippable(job) for job in jobs]
    if known is None or max(wanted) not in _PREAMBLE_TOKENS:
        return [0] * len(jobs), None
    skips = [shared_start(tuple(job.tokens[:most]), known.tokens) for job, most in zip(jobs, wanted)]
    longest = int(np.argmax(wanted))
    if skips[longest] == wanted[longest]:
        return skips, None
    return [0 if at == longest else skip for at, skip in enumerate(skips)], longest


def pool(model: Model, jobs: Sequence[Job], stream: Iterable[Array] | None = None) -> list[Pooled]:
    """One pass over all jobs, unless its `stream` is given. `last` is the cue's last token, or else the span's."""
    known, cues = None if stream else model.preamble, [job.endings for job in jobs]
    skips, recorded = _plan(known, jobs)
    sequences = [[*job.tokens[skip:], *(own[0] if own else ())] for job, own, skip in zip(jobs, cues, skips)]
    endings = [
        Ending(at, len(jobs[at].tokens), own[rank])
        for rank in range(1, max(map(len, cues)))
        for at, own in enumerate(cues)
        if rank < len(own)
    ]
    starts = np.cumsum([0, *map(len, sequences), *(len(ending.tokens) for ending in endings)]).tolist()
    # The row that each job's first token has, or would have.
    offsets = [start - skip for start, skip in zip(starts, skips)]
    cue_ends = {(at, own[0]): starts[at + 1] for at, own in enumerate(cues) if own}
    cue_ends |= {(at, tuple(cue)): end for (at, _, cue), end in zip(endings, starts[len(jobs) + 1 :])}
    spans = []
    for at, (job, offset) in enumerate(zip(jobs, offsets)):
        for (start, end), cue in zip_longest(job.spans, job.cues):
            last = cue_ends[at, cue] if cue else offset + end
            spans += [(offset + start, offset + end), (last - 1, last)]
    ranges = np.array(spans, np.int64)

    a, kept, qkv = model.architecture, [dict[int, Floats]() for _ in jobs], []
    vectors = np.empty((len(spans) // 2, a.layers + 1, 2, a.width), f32)
    keeping = [(job, at, rows) for job, at, rows in zip(jobs, offsets, kept) if job.keep_layers]
    for layer, x in enumerate(stream or model.run(sequences, endings=endings, resumed=known and Resumed(known, skips))):
        vectors[:, layer] = model.kernels.pool(x, ranges).reshape(-1, 2, a.width)
        for job, at, rows in keeping:
            if layer in job.keep_layers:
                rows[layer] = model.kernels.download(x[at + job.keep.start : at + job.keep.stop]).copy()
        if recorded is not None and layer < a.layers:
            qkv.append(model.qkv(x[offsets[recorded] :][: _skippable(jobs[recorded])], model.layer(layer)))
    if recorded is not None:
        model.preamble = Preamble(tuple(jobs[recorded].tokens[: len(qkv[0])]), qkv)
    by_job = np.split(vectors, np.cumsum([len(job.spans) for job in jobs])[:-1])
    return [Pooled(*pair) for pair in zip(by_job, kept)]
