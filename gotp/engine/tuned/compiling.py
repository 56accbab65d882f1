"""How the kernels are compiled, and when Numba's cache of them may be used."""

import hashlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numba
from numba.core import caching

from gotp_verifier.model import arithmetic

# Numba checks only the file that a kernel stands in, but steps and constants are compiled into it from all of these.
_SOURCES = [*sorted(Path(__file__).parent.glob("*.py")), Path(arithmetic.__file__)]
_STAMP = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).digest()


class _StampedWithEverySource:
    def get_source_stamp(self) -> bytes:
        return _STAMP


class ChosenFolder(_StampedWithEverySource, caching.UserProvidedCacheLocator):
    """NUMBA_CACHE_DIR."""


class BesideTheSource(_StampedWithEverySource, caching.InTreeCacheLocator):
    """`__pycache__`."""


class UsersFolder(_StampedWithEverySource, caching.UserWideCacheLocator):
    """The user's cache folder."""


def _cached(function: Callable[..., None], **options: Any) -> Any:
    # The setting is read as a function is decorated, and other users of Numba must not meet ours.
    before = numba.config.CACHE_LOCATOR_CLASSES
    locators = (ChosenFolder, BesideTheSource, UsersFolder)
    numba.config.CACHE_LOCATOR_CLASSES = ",".join(f"{__name__}.{locator.__name__}" for locator in locators)
    try:
        return numba.njit(error_model="numpy", cache=True, nogil=True, **options)(function)
    finally:
        numba.config.CACHE_LOCATOR_CLASSES = before


# A step is compiled into the kernels that call it; only the kernels are cached.
step = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)
kernel = _cached
threaded_kernel = partial(_cached, parallel=True)
