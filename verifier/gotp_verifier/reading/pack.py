"""A probe pack: data only, and tied to one model (spec/packs.md)."""

import hashlib
import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from msgspec import Meta

from ..model.arithmetic import LARGEST, Floats, f32, fit
from ..support import limits
from ..support.errors import InputError, Rejected
from ..support.files import StrPath, as_path, read_head
from ..wire import cbor
from ..wire.cbor import Count, Digest, Name, Record
from ..wire.disclosure import Span
from ..wire.statements import Side as Side
from .markers import ChatFormat, Marker

MAGIC = b"GOTPPACK"
_HEADER_START = len(MAGIC) + 4

Pooling = Literal["mean", "last", "both"]
Voice = Literal["narration", "prompt", "reply"]
Grade = Literal["strong", "fair", "failed", "untested"]
_HUB_NAME = "[A-Za-z0-9][A-Za-z0-9_.-]{0,95}"
_Size = Annotated[int, Meta(ge=1, le=limits.MAX_WIDTH)]


class Term(Record, frozen=True):
    name: Name
    grades: Annotated[dict[Voice, Grade], Meta(min_length=3)]


class View(Record, frozen=True):
    """The probes for one side of a conversation. The cue's tokens follow the text, and `last` reads their end."""

    span: Span
    pooling: Pooling
    cue: Marker
    layers: tuple[Count, ...]

    @property
    def parts(self) -> int:
        return 2 if self.pooling == "both" else 1


class Manifold(Record, frozen=True):
    layer: Count
    bounds: Annotated[tuple[Count, ...], Meta(min_length=1, max_length=64)]
    features: _Size
    landmarks: _Size
    short: Annotated[int, Meta(ge=0, le=limits.MAX_TOKENS)]
    dense: Count
    sparse: Count


class Source(Record, frozen=True):
    """The copy of the model that a pack was made with: its commit on Hugging Face, and its chat template."""

    commit: Annotated[str, Meta(pattern=r"^[0-9a-f]{40}\Z")] | None = None
    template: Digest | None = None


class PackHeader(Record, frozen=True):
    version: Literal[1, 2]
    name: Name
    arithmetic: Name
    model: Digest
    model_name: Name
    gram: Digest
    width: _Size
    depth: Annotated[int, Meta(ge=2, le=limits.MAX_LAYERS + 1)]
    chat: ChatFormat
    terms: Annotated[tuple[Term, ...], Meta(min_length=1, max_length=limits.MAX_TERMS)]
    views: Annotated[dict[Side, View], Meta(min_length=1)]
    manifold: Manifold
    evidence: str  # JSON, for people and reports: no verdict depends on it
    hub_id: Annotated[str, Meta(pattern=rf"^{_HUB_NAME}(/{_HUB_NAME})?\Z")] | None = None
    source: Source | None = None

    def arrays(self) -> dict[str, tuple[str, tuple[int, ...]]]:
        """The type and shape of each array, in the order of the file."""
        m, probes = self.manifold, (self.depth, len(self.terms))
        readouts: dict[str, tuple[int, ...]] = {
            **{side: (*probes, self.views[side].parts * self.width) for side in sorted(self.views)},
            "position": (len(m.bounds), self.width),
            "metric": (m.features, self.width),
        }
        arrays: dict[str, tuple[str, tuple[int, ...]]] = {}
        for name, shape in readouts.items():
            arrays |= {f"{name}.rows": ("<i2", shape), f"{name}.gain": ("<f4", shape[:-1])}
            arrays |= {f"{name}.bias": ("<f4", shape[:-1])}
        arrays["landmarks"] = ("<i2", (m.landmarks, m.features))
        return arrays | {f"{side}.unfolded": ("<i2", readouts[side]) for side in sorted(self.views)}

    def is_consistent(self) -> bool:
        views, names = self.views.values(), {term.name for term in self.terms}
        return (
            len(names) == len(self.terms)
            and (self.version == 2) == (self.source is not None)
            and all(len(view.layers) == len(self.terms) and max(view.layers) < self.depth for view in views)
            and not any(view.cue and view.pooling == "mean" for view in views)
            and all(self.chat.start or markers.open for markers in self.chat.roles.values())
            and self.manifold.layer < self.depth
            and self.manifold.dense <= self.manifold.sparse
        )


class Pack:
    """A set of probes for one model, with their grades and evidence.

    Args:
        data: The bytes of a `.gotpack` file.

    Attributes:
        data: Those bytes.
        digest: Their SHA-256, which attestations name the pack by.
        terms: The probes' names, in order.
        header: Its name, its model, and each probe's layer and grades.

    Raises:
        Rejected: The bytes are not a pack.
        InputError: They are not bytes.
    """

    def __init__(self, data: bytes) -> None:
        if not isinstance(data, bytes):
            raise InputError("a Pack is made from bytes; for a file, use Pack.load")
        if len(data) > limits.MAX_PACK_BYTES:
            raise Rejected("too-large", f"the pack is larger than the limit of {limits.MAX_PACK_BYTES:,} bytes")
        if not data.startswith(MAGIC):
            raise Rejected("malformed", "this is not a GoTP probe pack")
        at = _HEADER_START + int.from_bytes(data[len(MAGIC) : _HEADER_START], "little")
        self.header = cbor.decode(data[_HEADER_START:at], PackHeader, "pack", limits.MAX_PACK_HEADER_BYTES)
        layout = self.header.arrays()
        size = at + sum(np.dtype(kind).itemsize * math.prod(shape) for kind, shape in layout.values())
        if size != len(data) or not self.header.is_consistent():
            raise Rejected("malformed", "the pack is cut short, too long, or disagrees with its own header")
        self.arrays: dict[str, Any] = {}
        for name, (kind, shape) in layout.items():
            array = self.arrays[name] = np.frombuffer(data, kind, math.prod(shape), at).reshape(shape)
            at += array.nbytes
            if kind == "<f4" and not (np.abs(array) <= LARGEST).all():
                raise Rejected("malformed", f"the pack's {name} holds a number that is NaN or past 2^40")
        self.data = data
        self.digest = hashlib.sha256(data).digest()
        self.terms = [term.name for term in self.header.terms]

    def __reduce__(self) -> tuple[type[Self], tuple[bytes]]:
        return type(self), (self.data,)

    def __repr__(self) -> str:
        return f"<Pack {self.header.name} {self.digest.hex()[:12]}, for {self.header.model_name}>"

    @classmethod
    def build(cls, header: PackHeader, arrays: Mapping[str, Any]) -> Self:
        """Internal. A pack from its header and its arrays."""
        encoded = cbor.encode(header)
        body = [np.asarray(arrays[name], kind).tobytes() for name, (kind, _) in header.arrays().items()]
        return cls(b"".join([MAGIC, len(encoded).to_bytes(4, "little"), encoded, *body]))

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read a pack from a file.

        Args:
            path: A `.gotpack` file.

        Returns:
            The pack.

        Raises:
            InputError: The file cannot be read, or is not a pack.
        """
        try:
            return cls(read_head(path, limits.MAX_PACK_BYTES))
        except Rejected as error:
            raise InputError(f"{path}: {error}") from None

    def save(self, path: StrPath) -> None:
        """Write the pack to a new file.

        Args:
            path: A `.gotpack` file that does not exist yet.

        Raises:
            InputError: It exists, or cannot be written.
        """
        try:
            with as_path(path).open("xb") as file:
                file.write(self.data)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None

    @property
    def grades(self) -> dict[str, dict[Voice, Grade]]:
        """Each probe's grade on narration, on prompts and on replies."""
        return {term.name: dict(term.grades) for term in self.header.terms}

    def side(self, last_role: str) -> Side:
        """Internal. Which view reads a conversation. A pack with one view reads everything with it."""
        wanted: Side = "reply" if last_role == "assistant" else "prompt"
        return wanted if wanted in self.header.views else next(iter(self.header.views))

    def index(self, term: str) -> int:
        """Internal. A term's place among the terms."""
        if term not in self.terms:
            raise InputError(f"the pack has no probe called {term}; it has {', '.join(self.terms)}")
        return self.terms.index(term)

    def readout(self, name: str) -> tuple[Floats, Floats]:
        """Internal. The weights and bias of a linear layer."""
        rows, gain, bias = (self.arrays[f"{name}.{part}"] for part in ("rows", "gain", "bias"))
        return fit(rows.astype(f32) * fit(gain)[..., None]), fit(bias)
