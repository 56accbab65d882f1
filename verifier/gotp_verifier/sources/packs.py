"""The packs that GoTP ships. Attestations name a pack by its digest, so one is never replaced."""

from functools import cache
from pathlib import Path

from ..reading.pack import Pack

SHIPPED = Path(__file__).with_name("shipped")


@cache
def shipped_packs() -> list[Pack]:
    return [Pack.load(path) for path in sorted(SHIPPED.glob("*.gotpack"))]
