"""Where a verifier's packs and models come from. All of verification's I/O is here."""

import math
import threading
import time
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from ..errors import InputError, Rejected, Unavailable, Unchecked
from ..files import StrPath
from ..model.checkpoint import Checkpoint
from ..model.graph import Model
from ..model.kernels import Kernels
from ..model.locate import fetch_checkpoint, open_checkpoint
from ..model.reference import ReferenceKernels
from .pack import Pack, PackHeader
from .reader import Reader

SHIPPED = Path(__file__).with_name("shipped")
# A larger model is streamed through memory a layer at a time.
_RESIDENT_WEIGHTS = 10**9
# A model that could not be had is not sought again for each of a thousand attestations.
_RETRY_SECONDS = 60


@cache
def shipped_packs() -> list[Pack]:
    return [Pack.load(path) for path in sorted(SHIPPED.glob("*.gotpack"))]


def as_pack(pack: Pack | StrPath) -> Pack:
    return pack if isinstance(pack, Pack) else Pack.load(pack)


class Library:
    """A model or packs that are given are the only ones accepted. Otherwise the shipped packs are, and
    the model is fetched by the id in the pack: nothing that a signer wrote is used to find anything."""

    own_kernels = "reference"

    def __init__(self, model: Model | StrPath | None = None, packs: Iterable[Pack | StrPath] = ()) -> None:
        self._model = model
        self._packs = [as_pack(pack) for pack in packs]
        self._models: dict[bytes, Model] = {}
        self._missing: dict[bytes, tuple[str, float]] = {}
        self._readers: dict[bytes, Reader] = {}
        self._lock = threading.Lock()

    @property
    def kernels_name(self) -> str:
        return self._model.kernels.name if isinstance(self._model, Model) else self.own_kernels

    def kernels(self) -> Kernels:
        return ReferenceKernels()

    def offer(self, model: Model) -> None:
        """Spare a second copy of a model that is loaded already. It pins nothing."""
        self._models[model.digest] = model

    def pack(self, digest: bytes) -> Pack:
        for pack in self._packs or shipped_packs():
            if pack.digest == digest:
                return pack
        name = digest.hex()[:12]
        if self._packs:
            raise Rejected("pack-mismatch", f"it was read with the pack {name}, which is not the one given")
        raise Unchecked("pack-unavailable", f"it was read with the pack {name}; give that pack with --pack")

    def reader(self, pack: Pack) -> Reader:
        with self._lock:
            if pack.digest not in self._readers:
                self._readers[pack.digest] = Reader(self._find_model(pack), pack)
            return self._readers[pack.digest]

    def _find_model(self, pack: Pack) -> Model:
        header = pack.header
        wanted = f"{header.model_name} ({header.model.hex()[:12]})"
        if self._model is not None:
            if not isinstance(self._model, Model):
                self._model = self._open(open_checkpoint(self._model))
            if self._model.digest != header.model:
                given = f"{self._model.checkpoint.name} ({self._model.digest.hex()[:12]})"
                raise Rejected("model-mismatch", f"it was made with the model {wanted}, not with {given}")
            return self._model
        cause, since = self._missing.get(header.model, ("", -math.inf))
        if header.model not in self._models and time.monotonic() - since > _RETRY_SECONDS:
            try:
                self._models[header.model] = self._fetch(header)
            except (Unavailable, InputError) as error:
                self._missing[header.model] = (cause := str(error)), time.monotonic()
        if header.model not in self._models:
            raise Unchecked("model-unavailable", f"the model {wanted} is needed, but {cause}")
        return self._models[header.model]

    def _fetch(self, header: PackHeader) -> Model:
        if header.hub_id is None:
            raise Unavailable("its pack gives no Hugging Face id; give its folder with --model")
        if (model := self._open(fetch_checkpoint(header.hub_id))).digest != header.model:
            raise Unavailable("the copy from Hugging Face differs; give the original with --model")
        return model

    def _open(self, checkpoint: Checkpoint) -> Model:
        return Model(checkpoint, self.kernels(), resident=checkpoint.weights <= _RESIDENT_WEIGHTS)
