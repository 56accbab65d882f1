"""How the kernels are compiled, and when Numba's cache of them may be used."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import caching

from gotp_verifier.model import arithmetic

# Numba checks only the file that a kernel stands in, but steps and constants are compiled into it from all of these.
_SOURCES = [*sorted(Path(__file__).parent.glob("*.py")), Path(arithmetic.__file__)]
_STAMP = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).digest()


def _locator(place: type, writable: bool) -> type:
    unchecked = {} if writable else {"ensure_cache_path": lambda _: None}
    return type(place.__name__, (place,), {"get_source_stamp": lambda _: _STAMP, **unchecked})


class _Places(caching.CompileResultCacheImpl):
    """Where Numba looks. If none of those can be written, what was compiled into an image is still read."""

    _chosen, _beside = caching.UserProvidedCacheLocator, caching.InTreeCacheLocator
    _locator_classes = (
        _locator(_chosen, writable=True),
        _locator(_beside, writable=True),
        _locator(caching.UserWideCacheLocator, writable=True),
        _locator(_chosen, writable=False),
        _locator(_beside, writable=False),
    )


class _Cache(caching.FunctionCache):
    """It only saves time, so a disk that is full or read-only stops nothing."""

    _impl_class = _Places

    def load_overload(self, *arguments: Any) -> Any:
        with suppress(OSError):
            return super().load_overload(*arguments)
        return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(OSError):
            super().save_overload(*arguments)


def kernel(function: Callable[..., None]) -> Any:
    compiled = numba.njit(error_model="numpy", nogil=True)(function)
    compiled._cache = _Cache(function)
    return compiled


# A step is compiled into the kernels that call it; only the kernels are cached.
step = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)
