"""Finding a model's files: a folder, the Hugging Face cache, or a download."""

import logging
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..model import template_files
from ..model.architecture import describe
from ..model.model_files import ModelFiles
from ..reading.pack import Pack, Source
from ..support.errors import InputError, Unavailable
from ..support.files import StrPath, as_path, read_json
from .packs import shipped_packs, source_of

_logger = logging.getLogger(__name__)

# Data only: no code and no pickles are ever fetched.
_FILES = [
    "config.json",
    "adapter_config.json",
    "generation_config.json",
    "tokenizer.json",
    *template_files.NAMES,
    "model.safetensors",
    "model.safetensors.index.json",
    "model-*.safetensors",
]


def open_model(name: StrPath, packs: Iterable[Pack] = ()) -> ModelFiles:
    """For a name that the user chose: a folder if there is one, else a Hugging Face id, perhaps as ID@REVISION.

    With no revision, it is the commit that one of these packs or a shipped one was made with, or else the latest.
    """
    path = as_path(name, "a model's id or folder")
    if path.is_dir():
        return ModelFiles(path)
    if not isinstance(name, str) or path.exists() or path.is_absolute() or name.startswith("."):
        raise InputError(f"{name} is not a model folder; give the folder that holds config.json")
    hub_id, at, revision = name.partition("@")
    if not at:
        return _fetch_for(hub_id, (*packs, *shipped_packs()))
    if not re.fullmatch(r"\w[\w./-]*", revision) or ".." in revision:
        raise InputError(f"{name} has no commit, branch or tag after the @")
    return _fetch(hub_id, revision)


def _fetch_for(hub_id: str, packs: Iterable[Pack]) -> ModelFiles:
    sources = ((pack, source_of(pack)) for pack in packs if pack.header.hub_id == hub_id)
    pack, source = next(((pack, source) for pack, source in sources if source and source.commit), (None, Source()))
    try:
        return _fetch(hub_id, source.commit, source.template)
    except Unavailable:
        # With no network, a copy of another commit will do if it is the same model.
        if pack and (cached := _cached(hub_id, None)) and cached.digest == pack.header.model:
            return cached
        raise


def _fetch(hub_id: str, revision: str | None, template: bytes | None = None) -> ModelFiles:
    """The id is never read as a path. A complete cached copy is used without asking the network."""
    cached = _cached(hub_id, revision)
    complete = cached is not None and ((template and cached.template_digest == template) or _is_complete(cached))
    if cached and complete:
        return cached
    try:
        return ModelFiles(_download(hub_id, revision), hub_id)
    except Unavailable:
        if not cached or complete is False:
            raise
    _logger.warning("Hugging Face cannot be reached, so %s is taken to have no chat template.", hub_id)
    return cached


def _cached(hub_id: str, revision: str | None) -> ModelFiles | None:
    import huggingface_hub as hub

    try:
        found = hub.try_to_load_from_cache(hub_id, "tokenizer.json", revision=revision)
    except ValueError:
        raise InputError(f"{hub_id!r} is neither a folder nor a Hugging Face id") from None
    try:
        return ModelFiles(Path(found).parent, hub_id) if isinstance(found, str) else None
    except InputError:
        return None  # an interrupted download is completed; any other fault is raised again after it


def _is_complete(files: ModelFiles) -> bool | None:
    """Whether it has its files about chats. None, if it has no template and the cache does not say that it should."""
    import huggingface_hub as hub

    try:
        listed = {file.path for file in hub.get_cached_repo_tree(files.name, revision=files.commit)}
    except hub.errors.CachedRepoTreeNotFoundError:
        if not (files.folder / "tokenizer_config.json").exists():
            return False
        return True if template_files.find_sources(files.folder) else None
    return all((files.folder / name).exists() for name in listed & {*template_files.NAMES, "generation_config.json"})


def _download(hub_id: str, revision: str | None = None) -> Path:
    import huggingface_hub as hub
    from huggingface_hub.utils.tqdm import tqdm

    class _NoBar(tqdm):
        def __init__(self, *arguments: Any, **settings: Any) -> None:
            super().__init__(*arguments, **settings | {"disable": True})  # type: ignore[no-untyped-call]

    try:
        # The settings come first, so that an unsupported model is refused before gigabytes arrive.
        describe(read_json(Path(hub.hf_hub_download(hub_id, "config.json", revision=revision))))
        wanted = hub.snapshot_download(
            hub_id, revision=revision, allow_patterns=_FILES, dry_run=True, tqdm_class=_NoBar
        )
        if size := sum(file.file_size or 0 for file in wanted if file.will_download):
            _logger.info("Fetching %s from Hugging Face (%.0f MB).", hub_id, size / 1e6)
        folder = hub.snapshot_download(
            hub_id, revision=revision, allow_patterns=_FILES, tqdm_class=None if size else _NoBar
        )
    except InputError:
        raise
    except hub.errors.GatedRepoError:
        raise Unavailable(
            f"{hub_id} is gated. Accept its terms at https://huggingface.co/{hub_id},"
            " and log in with 'hf auth login' or set HF_TOKEN"
        ) from None
    except hub.errors.RevisionNotFoundError:
        raise Unavailable(f"Hugging Face shows no revision {revision} of {hub_id}") from None
    except hub.errors.RepositoryNotFoundError:
        raise Unavailable(
            f"Hugging Face shows no model {hub_id}. Check the name; if it is private, log in with 'hf auth login'"
        ) from None
    except Exception as error:  # the hub client lets its transport's many error types through
        cause = str(error).strip().partition("\n")[0]
        name = f"{hub_id}@{revision}" if revision else hub_id
        raise Unavailable(
            f"cannot fetch {name} from Hugging Face ({cause}). Check the name and the network,"
            " or give its folder as `model`"
        ) from None
    return Path(folder)


def model_of_pack(pack: Pack, name: StrPath | None = None) -> ModelFiles:
    """The model that the user named, or else the one that the pack does."""
    if name is not None:
        return open_model(name, [pack])
    if pack.header.hub_id is None:
        raise InputError(f"the pack names no Hugging Face id; give the folder of {pack.header.model_name} as `model`")
    return _fetch_for(pack.header.hub_id, [pack])
