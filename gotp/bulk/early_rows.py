"""Finding, in a file, the rows that release 0.1.0 logged. It knew a row by its file's absolute path and its line."""

import itertools
import json
from typing import NamedTuple

from gotp_verifier import InputError, Pack
from gotp_verifier.wire import cbor

from ..log.sources import KnownRow, digest_of_turns
from ..log.view import LogView
from .inputs import Item
from .matching import only_once, pair_up

# So many rows in a row, in the order logged, are no coincidence.
_CONVINCING_RUN = 16


class EarlyRow(NamedTuple):
    """One row of the file: its turns, the entry that 0.1.0 made of it here, and whether it erased this line's."""

    turns: bytes | None
    place: int | None
    line_erased: bool


def early_row(log: LogView, item: Item, path: bytes, pack: Pack, origin: str) -> EarlyRow:
    if isinstance(item.turns, InputError):
        return EarlyRow(None, None, False)
    line = cbor.digest("gotp/line/1", path, item.row.line)[:16]
    source = line + cbor.digest("gotp/source/1", line, json.dumps(item.row.record, default=str), pack.digest)[:16]
    place = log.database.value("SELECT place FROM private WHERE source = ?", source)
    erased = log.database.value("SELECT 1 FROM erased WHERE line = ?", line)
    return EarlyRow(digest_of_turns(origin, item.turns), place, bool(erased))


def find_early(known: list[KnownRow], file: dict[int, EarlyRow], declared: bool) -> tuple[dict[int, KnownRow], bool]:
    """The rows that are found, and whether others may be. `declared` is the user's word that they are in this file."""
    by_place = {row.place: row for row in known}
    pairs = {at: by_place[row.place] for at, row in file.items() if row.place in by_place}
    readable = [(at, row.turns) for at, row in file.items() if row.turns]
    pairs = pairs or _moved(known, readable)
    paired = {row.id for row in pairs.values()}
    rest, left = (
        [row for row in known if row.id not in paired],
        [(turns, at) for at, turns in readable if at not in pairs],
    )
    if declared:
        pairs |= pair_up(((row.digest, row) for row in rest), left)
    shared = len(only_once(row.digest for row in rest) & only_once(turns for turns, _ in left))
    unclear = not declared and shared > 0 and (bool(pairs) or 2 * shared > min(len(rest), len(left)))

    # Nothing of an erased row was kept, so it is the one in its place: beside its neighbour, or on its line.
    positions = [at for at, _ in readable]
    for rows, order in ((known, positions), (known[::-1], positions[::-1])) if declared else ():
        after = {row.id: later for row, later in itertools.pairwise(rows) if not later.digest}
        for at, following in itertools.pairwise(order):
            if at in pairs and following not in pairs and (erased := after.get(pairs[at].id)):
                pairs[following] = erased
    on_its_line = {at: KnownRow(-1, None, b"", None) for at, row in file.items() if row.line_erased and not declared}
    return on_its_line | pairs, unclear


def _moved(known: list[KnownRow], file: list[tuple[int, bytes]]) -> dict[int, KnownRow]:
    """The file's first rows, if they were logged in a run."""
    for start in range(len(known)):
        pairs = {}
        for (at, turns), index in zip(file, range(start, len(known))):
            if known[index].digest not in (turns, b""):
                break
            pairs[at] = known[index]
        seen = [row.digest for row in pairs.values() if row.digest]
        whole = len(pairs) in (len(file), len(known) - start)
        if len(set(seen)) >= 2 and (whole or len(seen) >= _CONVINCING_RUN):
            return pairs
    return {}
