"""Choosing a set of kernels, and loading a model on it. Every set gives the same bits."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from gotp_verifier import InputError, Pack
from gotp_verifier.files import StrPath
from gotp_verifier.model import selftest
from gotp_verifier.model.checkpoint import Checkpoint
from gotp_verifier.model.graph import Model
from gotp_verifier.model.kernels import Kernels
from gotp_verifier.model.kernels import KernelsName as KernelsName
from gotp_verifier.model.locate import open_checkpoint
from gotp_verifier.model.reference import ReferenceKernels
from gotp_verifier.reading.library import Library

from ..extras import require

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def make_kernels(name: str, device: str | None = None) -> Kernels:
    if device and name != "torch":
        raise InputError("only the torch kernels take a device")
    if name == "fast":
        from .tuned.kernels import FastKernels

        return FastKernels()
    if name == "torch":
        require("torch")
        from .torch_kernels import TorchKernels

        return TorchKernels(device)
    if name == "reference":
        return ReferenceKernels()
    raise InputError(f"there are no kernels called {name!r}; choose fast, reference or torch")


def load_model(name: StrPath = DEFAULT_MODEL, kernels: KernelsName = "fast", device: str | None = None) -> Model:
    """`name` is a Hugging Face id or a folder. Torch kernels use CUDA when it is there, or else `device`."""
    return model_on(open_checkpoint(name), kernels, device)


def model_on(checkpoint: Checkpoint, kernels: KernelsName, device: str | None = None) -> Model:
    # Hashing the weights takes about as long as importing the compiler, and needs no interpreter lock.
    with ThreadPoolExecutor(1) as pool:
        hashing = pool.submit(checkpoint.hash_tensors)
        model = Model(checkpoint, make_kernels(kernels, device))
        selftest.check(model.kernels)
        hashing.result()
    return model


class TunedLibrary(Library):
    """Hands the verifier the producer's kernels."""

    def __init__(
        self, model: Model | StrPath | None = None, packs: Iterable[Pack | StrPath] = (), kernels: str = "fast"
    ) -> None:
        super().__init__(model, packs)
        self.own_kernels = kernels

    def kernels(self) -> Kernels:
        return make_kernels(self.own_kernels)
