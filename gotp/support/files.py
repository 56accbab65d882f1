"""Writing files whole or not at all, and never over something that exists."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import IO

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


def is_same_file(path: Path, before: os.stat_result) -> bool:
    try:
        return os.path.samestat(path.stat(), before)
    except OSError:
        return False


def set_mode(path: Path, mode: int) -> None:
    with suppress(PermissionError, NotImplementedError):  # FAT has no modes
        path.chmod(mode)


def check_writable(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write in {folder}: {error.strerror}") from None


def write_new(path: Path, data: bytes | Iterable[bytes], mode: int = PRIVATE, replace: bool = False) -> None:
    """`replace` is for files that can be made again, such as reports and caches."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # While the slow part lasts the file has no name, so even a killed process leaves nothing behind.
        with _nameless(path.parent) as whole:
            whole.writelines([data] if isinstance(data, bytes) else data)
            whole.seek(0)
            if replace or not _name(whole, path, mode):
                _publish(whole, path, mode, replace)
    except OSError as error:
        if not replace:
            refuse_existing(path)
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _nameless(folder: Path) -> IO[bytes]:
    """`tempfile` would forbid it a name later."""
    try:
        return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_RDWR, PRIVATE), "w+b")
    except (AttributeError, OSError):
        return tempfile.TemporaryFile(dir=folder)


def _name(file: IO[bytes], path: Path, mode: int) -> bool:
    """Only Linux can, and then there is never a draft for a kill to leave."""
    with suppress(OSError), ExitStack() as stack:
        stack.callback(os.close, open_files := os.open("/proc/self/fd", os.O_RDONLY))
        os.fchmod(file.fileno(), mode)
        os.fsync(file.fileno())
        os.link(str(file.fileno()), path, src_dir_fd=open_files)
        return True
    return False


def _publish(content: IO[bytes], path: Path, mode: int, replace: bool) -> None:
    draft = path.with_name(f".gotp-{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "xb", opener=partial(os.open, mode=PRIVATE)) as file:
            shutil.copyfileobj(content, file)
            file.flush()
            os.fsync(file.fileno())
        set_mode(draft, mode)
        if not replace:
            try:
                # Unlike a rename, a link fails if the name was taken in the meantime. FAT has no links.
                path.hardlink_to(draft)
                return
            except OSError:
                refuse_existing(path)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
