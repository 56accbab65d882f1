"""Optional dependencies: a feature whose extra is missing names the command that installs it."""

from importlib.util import find_spec

from gotp_verifier import InputError

_MODULES = {
    "torch": ("torch", "transformers"),
    "cluster": ("distributed",),
    "serve": ("fastapi", "uvicorn", "a2a"),
    "train": ("sklearn", "scipy", "matplotlib"),
}


def is_installed(extra: str) -> bool:
    return all(map(find_spec, _MODULES[extra]))


def require(extra: str) -> None:
    if not is_installed(extra):
        raise InputError(
            f"this needs the {extra} extra; install GoTP with it: pip install '.[{extra}]' or 'X.whl[{extra}]'"
        )
