"""Choosing a set of kernels, and loading a model on it. Every set gives the same bits."""

import logging
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import get_args

from gotp_verifier import InputError, Pack
from gotp_verifier.model import selftest
from gotp_verifier.model.arithmetic import EXACT_1, Arithmetic
from gotp_verifier.model.graph import Model
from gotp_verifier.model.kernels import Kernels, KernelsName
from gotp_verifier.model.model_files import ModelFiles
from gotp_verifier.model.reference import ReferenceKernels
from gotp_verifier.sources.library import Library
from gotp_verifier.sources.models import open_model
from gotp_verifier.support.files import StrPath

from ..support.extras import require

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

_logger = logging.getLogger(__name__)


def make_kernels(name: str, arithmetic: Arithmetic = EXACT_1, device: str | None = None) -> Kernels:
    check_kernels_name(name)
    if device and name != "torch":
        raise InputError("only the torch kernels take a device")
    if name == "fast":
        from .tuned.kernels import FastKernels

        return FastKernels(arithmetic)
    if name == "torch":
        require("torch")
        from .torch_kernels import TorchKernels

        return TorchKernels(arithmetic, device)
    return ReferenceKernels(arithmetic)


def check_kernels_name(name: str) -> None:
    if name not in get_args(KernelsName):
        raise InputError(f"there are no kernels called {name!r}; choose fast, reference or torch")


def load_model(name: StrPath = DEFAULT_MODEL, kernels: KernelsName = "fast", device: str | None = None) -> Model:
    """Load a model to run in exact arithmetic. It is downloaded once, if it is not on this machine.

    Args:
        name: A folder, or a Hugging Face id, perhaps as ID@REVISION. A model that has a shipped pack is by default
            taken at the commit that the pack was made with.
        kernels: "fast" (Numba), "reference" (NumPy) or "torch". All give the same bits.
        device: Where the torch kernels run. By default CUDA, if it is there.

    Returns:
        The model.

    Raises:
        InputError: The model is damaged or not supported.
        Unavailable: It could not be downloaded.
        Unchecked: The kernels give wrong bits on this machine.
    """
    return model_on(open_model(name), kernels, device)


def model_on(files: ModelFiles, kernels: KernelsName, device: str | None = None) -> Model:
    _logger.debug("loading %s on the %s kernels", files.name, kernels)
    # Hashing the weights takes about as long as importing the compiler, and needs no interpreter lock.
    with ThreadPoolExecutor(1) as pool:
        hashing = pool.submit(files.hash_tensors)
        model = Model(files, make_kernels(kernels, device=device))
        selftest.check(model.kernels)
        hashing.result()
    return model


def kernels_for(model: object, kernels: KernelsName | None) -> KernelsName:
    if isinstance(model, Model) and kernels not in (None, model.kernels.name):
        raise InputError(
            f"the model is loaded on the {model.kernels.name} kernels; load it again, or leave out `kernels`"
        )
    return kernels or "fast"


def as_model(model: Model | StrPath, kernels: KernelsName | None = None, packs: Iterable[Pack | str] = ()) -> Model:
    """An id with no revision means the commit that one of the packs was made with."""
    chosen = kernels_for(model, kernels)
    if isinstance(model, Model):
        return model
    return model_on(open_model(model, [pack for pack in packs if isinstance(pack, Pack)]), chosen)


def library_on(
    kernels: str, model: Model | StrPath | None, packs: Iterable[Pack], also: Iterable[Pack] = ()
) -> Library:
    """What a verifier holds, with the producer's kernels."""
    check_kernels_name(kernels)
    return Library(model, packs, (kernels, partial(make_kernels, kernels)), also)
