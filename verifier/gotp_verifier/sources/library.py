"""The packs and models that a verifier holds, each found and loaded when it is first needed."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Sequence

from ..model.arithmetic import ARITHMETICS, Arithmetic
from ..model.graph import Model
from ..model.kernels import Kernels
from ..model.model_files import ModelFiles
from ..model.reference import ReferenceKernels
from ..model.tokens import Tokenizer
from ..reading.pack import Pack
from ..reading.reader import Reader
from ..support.errors import InputError, Rejected, Unavailable, Unchecked
from ..support.files import StrPath
from ..wire.attestation import Attestation
from .models import model_of_pack
from .packs import DEFAULT, accepted_packs, shipped_packs, source_of

# A larger model is streamed through memory a layer at a time.
_RESIDENT_WEIGHTS = 10**9
# A model that could not be had is not sought again for each of a thousand attestations.
_RETRY_SECONDS = 60


class Library:
    """A model or packs that are given are the only ones accepted. Otherwise the shipped packs are, and
    the model is fetched by the id in the pack: nothing that a signer wrote is used to find anything."""

    def __init__(
        self,
        model: Model | StrPath | None = None,
        packs: Iterable[Pack | StrPath] = (),
        kernels: tuple[str, Callable[[Arithmetic], Kernels]] = ("reference", ReferenceKernels),
        also: Iterable[Pack] = (),
    ) -> None:
        """`kernels` are a name and a maker, for the models that are not loaded yet. `also` joins the shipped packs."""
        self._also = list(also)
        self._pinned_model: Model | ModelFiles | StrPath | None = model
        self._pinned_packs = accepted_packs(packs)
        self.kernels_name, self._make_kernels = kernels
        self.arithmetics = ARITHMETICS
        self._models: dict[tuple[bytes, str], Model] = {}
        if isinstance(model, Model):
            self.kernels_name, self.arithmetics = model.kernels.name, {model.arithmetic.name: model.arithmetic}
            self.offer(model)
        self._missing: dict[bytes, tuple[str, float]] = {}
        self._readers: dict[tuple[object, ...], Reader] = {}
        self._lock = threading.Lock()

    def offer(self, model: Model) -> None:
        """Spare a second copy of a model that is loaded already. It pins nothing."""
        self._models[model.digest, model.arithmetic.name] = model

    def pack(self, digest: bytes) -> Pack:
        for pack in self._pinned_packs or (*self._also, *shipped_packs()):
            if pack.digest == digest:
                return pack
        name = digest.hex()[:12]
        if self._pinned_packs:
            shipped = any(pack.digest == digest for pack in shipped_packs())
            remedy = f"; to accept the shipped packs too, add `packs` {DEFAULT}" if shipped else ""
            raise Rejected("pack-mismatch", f"it was read with the pack {name}, which is not among those given{remedy}")
        raise Unchecked(
            "pack-unavailable", f"it was read with the pack {name}, which is not at hand; give it as `packs`"
        )

    def reader(self, attestation: Attestation) -> Reader:
        """What replays this attestation, and every other that has its version, its packs and its template."""
        packs, name = [self.pack(digest) for digest in attestation.packs], (attestation.version, *attestation.packs)
        with self._lock:
            model = self._model(packs[0])
            if attestation.version > 1:
                self._check_template(model.files, packs, attestation.template)
            if name not in self._readers:
                self._readers[name] = Reader(model, packs, attestation.version)
            return self._readers[name]

    def tokenizer(self, pack: Pack) -> Tokenizer:
        with self._lock:
            return self._model(pack).files.tokenizer

    def _check_template(self, files: ModelFiles, packs: Sequence[Pack], claimed: bytes | None) -> None:
        """A difference is held against the signer only if this copy of the model is known to be the right one."""
        try:
            if (own := files.template_digest) == claimed:
                return
        except InputError as error:
            raise Unchecked("model-unavailable", f"the chat template of {files.name} is needed, but {error}") from None
        recorded = [source.template for pack in packs if (source := source_of(pack))]
        if own in recorded or (own and self._pinned_model is not None):
            raise Rejected("template-mismatch", f"it was not laid out with the chat template of {files.name}")
        raise Unchecked(
            "model-unavailable",
            f"this copy of {files.name} has {'another' if own else 'no'} chat template;"
            " give the signer's copy as `model`",
        )

    def _model(self, pack: Pack) -> Model:
        header = pack.header
        if (header.model, header.arithmetic) not in self._models:
            files = self._files(pack)
            if files.digest != header.model:
                given = f"{files.name} ({files.digest.hex()[:12]})"
                raise Rejected("model-mismatch", f"it was made with the model {_model_name(pack)}, not with {given}")
            kernels = self._make_kernels(self.arithmetics[header.arithmetic])
            self.offer(Model(files, kernels, resident=files.weights <= _RESIDENT_WEIGHTS))
        return self._models[header.model, header.arithmetic]

    def _files(self, pack: Pack) -> ModelFiles:
        pinned = self._pinned_model
        if isinstance(pinned, Model | ModelFiles):
            return pinned.files if isinstance(pinned, Model) else pinned
        cause, since = self._missing.get(pack.header.model, ("", -math.inf))
        if time.monotonic() - since > _RETRY_SECONDS:
            try:
                files = model_of_pack(pack, pinned)
                if files.digest == pack.header.model or pinned is not None:
                    self._pinned_model = None if pinned is None else files
                    return files
                cause = "the copy from Hugging Face differs"
            except (Unavailable, InputError) as error:
                cause = str(error)
            self._missing[pack.header.model] = cause, time.monotonic()
        raise Unchecked("model-unavailable", f"the model {_model_name(pack)} is needed, but {cause}")


def _model_name(pack: Pack) -> str:
    return f"{pack.header.model_name} ({pack.header.model.hex()[:12]})"
