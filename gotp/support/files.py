"""Writing files whole or not at all, and never over something that exists."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from gotp_verifier import InputError
from gotp_verifier.support.files import read_head

PRIVATE, PUBLIC = 0o600, 0o644
# Reports of one kind begin with the same bytes, for at least this many.
_KIND_BYTES = 64


def refuse_existing(*paths: Path) -> None:
    for path in paths:
        if os.path.lexists(path):
            raise InputError(f"{path} already exists and is never overwritten; choose another name")


def write_report(path: Path, data: bytes, mode: int) -> None:
    """A report replaces only an earlier one of its kind, never a key or a disclosure named by mistake."""
    if path.exists() and not read_head(path, _KIND_BYTES).startswith(data[:_KIND_BYTES]):
        raise InputError(f"{path} exists and is another kind of file, so it is not replaced; choose another name")
    write_new(path, data, mode, replace=True)


def write_new(path: Path, data: bytes | Iterable[bytes], mode: int = PRIVATE, replace: bool = False) -> None:
    """`replace` is for files that can be made again, such as reports and caches."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".gotp-", suffix=".tmp")
        draft = Path(name)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.writelines([data] if isinstance(data, bytes) else data)
                file.flush()
                os.fsync(descriptor)
            draft.chmod(mode)
            if replace:
                draft.replace(path)
            else:
                # Unlike a rename, a link fails if the name was taken in the meantime.
                path.hardlink_to(draft)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        if not replace:
            refuse_existing(path)
        raise InputError(f"cannot write {path}: {error.strerror}") from None
