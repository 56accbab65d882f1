"""Which of the files that were named, or lie in a named folder, can be verified, and as what."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..audit import bundle, transcript
from ..support import limits
from ..support.errors import InputError, attempt
from ..support.files import read_head
from ..wire import cose
from ..wire.statements import STANDING_ALONE

_SUFFIXES = {".bundle": "bundle", ".transcript": "transcript", ".audit": "statement"}
# GoTP's other files, which are given beside what is verified.
GIVEN_AS = {
    ".checkpoint": "checkpoint",
    ".pub": "trust",
    ".key": "key",
    ".rotations": "rotations",
    ".gotpack": "packs",
    ".toml": "policy",
    ".disclosure": "disclosure",
}
_NAMES_SHOWN = 5

_logger = logging.getLogger(__name__)


def kind_of(file: Path) -> str | None:
    """A file named `.gotp` is held to be an attestation, so that nothing else can pass for one."""
    if file.suffix == ".gotp":
        return "attestation"
    head = read_head(file, len(bundle.MAGIC))[: len(bundle.MAGIC)]
    if kind := {bundle.MAGIC: "bundle", transcript.MAGIC: "transcript", b"SQLite f": "log"}.get(head):
        return kind
    (envelope,) = attempt(cose.unseal, [read_head(file, limits.MAX_SIGNED_BYTES)])
    if isinstance(envelope, cose.Envelope):
        return "statement" if envelope.kind in STANDING_ALONE else "attestation"
    return _SUFFIXES.get(file.suffix)


def find_files(paths: Iterable[Path]) -> list[tuple[Path, str]]:
    found, paths = [], list(paths)
    # A pattern such as x.* names the disclosure too.
    beside = {path.with_suffix(".disclosure") for path in paths if path.suffix == ".gotp"}
    for path in (path for path in paths if path not in beside):
        if path.is_dir():
            found += _in_folder(path)
        elif not path.is_file():
            raise InputError(f"{path} does not exist, or is not a plain file")
        elif (kind := kind_of(path) or ("other" if path.suffix in GIVEN_AS else "attestation")) == "log":
            raise InputError(f"{path} is a log; audit it, or export a bundle from it")
        else:
            found.append((path, kind))
    return found


def _in_folder(folder: Path) -> list[tuple[Path, str]]:
    found, passed_over = [], []
    for path in _walk(folder):
        if path.suffix == ".disclosure" and path.with_suffix(".gotp").is_file():
            continue
        # A revocation list is there to be given as an option.
        if path.is_file() and path.suffix != ".revocations" and (kind := kind_of(path)):
            found.append((path, kind))
        elif path.is_dir() or path.suffix in (".gotp", ".disclosure", *_SUFFIXES):
            found.append((path, "other"))
        else:
            passed_over.append(str(path.relative_to(folder)))
    if not found:
        raise InputError(f"{folder} holds no attestation, bundle or transcript")
    if passed_over:
        more = f" and {len(passed_over) - _NAMES_SHOWN:,} more" if len(passed_over) > _NAMES_SHOWN else ""
        _logger.warning(
            "%s: not signed objects, so not checked: %s%s", folder, ", ".join(passed_over[:_NAMES_SHOWN]), more
        )
    return found


def _walk(folder: Path) -> Iterator[Path]:
    """A link to a folder is listed and not followed. A folder that cannot be read raises."""
    for path in sorted(folder.iterdir()):
        yield from _walk(path) if path.is_dir() and not path.is_symlink() else [path]
