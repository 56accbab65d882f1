"""Which rows a pass runs, and where each one's keys and values go.

A segment is (its sequence's first slot in the store, its first row's position, its number of rows).
"""

import bisect
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .arithmetic import Ints
from .kernels import SLOT_ALIGNMENT, Array

Tokens = Sequence[int] | Ints


class KVCache:
    """The keys and values of some sequences so far, each with room for a stated number of tokens."""

    def __init__(self, capacities: Sequence[int]) -> None:
        self.capacities = np.array(capacities, np.int64)
        rooms = -(-self.capacities // SLOT_ALIGNMENT) * SLOT_ALIGNMENT
        self.slots = int(rooms.sum())
        self.origins = np.cumsum(rooms) - rooms
        self.lengths = np.zeros_like(rooms)
        self.stores: dict[int, Any] = {}


class Ending(NamedTuple):
    """Other tokens for one of the sequences, from some position on."""

    sequence: int
    position: int
    tokens: Tokens


class Preamble(NamedTuple):
    """Tokens that many sequences start with, and for each layer their queries, keys and values."""

    tokens: Sequence[int] = ()
    qkv: Sequence[Array] = ()


class Resumed(NamedTuple):
    """Each sequence follows so many tokens of a preamble, which are not run again."""

    preamble: Preamble
    counts: Sequence[int]


def segments_of(cache: KVCache, firsts: Ints, counts: Ints) -> Ints:
    segments: Ints = np.stack([cache.origins, firsts, counts], axis=1)[counts > 0]
    return segments


def ending_groups(cache: KVCache, endings: Sequence[Ending]) -> list[Ints]:
    """An ending overwrites keys that its sequence's earlier rows need, so no group has two of one sequence."""
    groups: list[dict[int, list[int]]] = []
    for at, position, tokens in endings:
        if not groups or at in groups[-1]:
            groups.append({})
        groups[-1][at] = [cache.origins[at], position, len(tokens)]
    return [np.array([*group.values()], np.int64) for group in groups]


def positions_of(segments: Ints) -> Ints:
    return np.concatenate([np.arange(first, first + count) for _, first, count in segments])


def chunks_of(groups: Sequence[Ints], most: int) -> Iterator[tuple[slice, Ints]]:
    """Split each group's rows evenly into runs of at most `most`, each with the segments that it covers."""
    done = 0
    for segments in groups:
        origins, firsts, counts = segments.T
        ends = done + np.cumsum(counts)
        total = int(ends[-1]) - done
        size = -(-total // -(-total // most))
        for start in range(done, done + total, size):
            end = min(start + size, done + total)
            low, high = np.maximum(ends - counts, start), np.minimum(ends, end)
            parts = np.stack([origins, firsts + low - (ends - counts), high - low], axis=1)
            yield slice(start, end), parts[high > low]
        done += total


def shared_start(first: Sequence[Any], second: Sequence[Any]) -> int:
    """How long a start they have in common."""
    return bisect.bisect(range(1, min(len(first), len(second)) + 1), False, key=lambda end: first[:end] != second[:end])
