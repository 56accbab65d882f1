"""Finding packs. Attestations name a pack by its digest, so one that has been shipped is never replaced."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

from ..reading.pack import Pack, Source
from ..support.arguments import several
from ..support.files import StrPath, as_path

SHIPPED = Path(__file__).with_name("shipped")
# In place of a file: for a producer the model's default pack, and for a verifier all that are shipped.
DEFAULT = "default"

# A pack of version 1 does not say which copy of its model it was made with. For these models, that is known.
_SOURCES = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": "12fd25f77366fa6b3b4b768ec3050bf629380bac",
    "HuggingFaceTB/SmolLM2-360M-Instruct": "a10cc1512eabd3dde888204e902eca88bddb4951",
}
_THEIR_TEMPLATE = bytes.fromhex("65cafa3e804bd746860e6336fec3db5c6266b5ebae02043213b5edbec193af9d")


@cache
def shipped_packs() -> list[Pack]:
    """The highest version first, and within a version by the name of the file. A model's default is its first."""
    return sorted(map(Pack.load, sorted(SHIPPED.glob("*.gotpack"))), key=lambda pack: -pack.header.version)


def source_of(pack: Pack) -> Source | None:
    if pack.header.source or not any(pack.header.model == shipped.header.model for shipped in shipped_packs()):
        return pack.header.source
    return Source(_SOURCES.get(pack.header.hub_id or ""), _THEIR_TEMPLATE)


def is_default(pack: Pack | StrPath) -> bool:
    return isinstance(pack, str | Path) and str(pack) == DEFAULT


def as_pack(pack: Pack | StrPath) -> Pack:
    return pack if isinstance(pack, Pack) else Pack.load(as_path(pack, "a pack"))


def accepted_packs(given: Pack | StrPath | Iterable[Pack | StrPath]) -> list[Pack]:
    return [pack for one in several(given) for pack in (shipped_packs() if is_default(one) else [as_pack(one)])]


def made_with_another_template(packs: Iterable[Pack], template: bytes | None) -> bool:
    """So far as any of the packs records one."""
    return any(source.template != template for source in filter(None, map(source_of, packs)))
