"""Finding a model's files: a folder, the Hugging Face cache, or a download."""

import logging
from pathlib import Path
from typing import Any

from ..model.architecture import describe
from ..model.model_files import ModelFiles, read_json
from ..reading.pack import Pack
from ..support.errors import InputError, Unavailable
from ..support.files import StrPath, as_path

_logger = logging.getLogger(__name__)

# Data only: no code and no pickles are ever fetched.
_FILES = [
    "config.json",
    "adapter_config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "model.safetensors",
    "model.safetensors.index.json",
    "model-*.safetensors",
]


def open_model(name: StrPath) -> ModelFiles:
    """For a name that the user chose: a folder if there is one, else a Hugging Face id."""
    path = as_path(name, "a model's id or folder")
    if path.is_dir():
        return ModelFiles(path)
    if not isinstance(name, str) or path.exists() or path.is_absolute() or name.startswith("."):
        raise InputError(f"{name} is not a model folder; give the folder that holds config.json")
    return fetch_model(name)


def fetch_model(hub_id: str) -> ModelFiles:
    """The id is never read as a path. A complete cached copy is used without asking the network."""
    import huggingface_hub as hub

    try:
        cached = hub.try_to_load_from_cache(hub_id, "tokenizer.json")
    except ValueError:
        raise InputError(f"{hub_id!r} is neither a folder nor a Hugging Face id") from None
    if isinstance(cached, str):
        try:
            return ModelFiles(Path(cached).parent, hub_id)
        except InputError:
            pass  # an interrupted download is completed below; any other fault is raised again there
    return ModelFiles(_download(hub_id), hub_id)


def _download(hub_id: str) -> Path:
    import huggingface_hub as hub
    from huggingface_hub.utils.tqdm import tqdm

    class _NoBar(tqdm):
        def __init__(self, *arguments: Any, **settings: Any) -> None:
            super().__init__(*arguments, **settings | {"disable": True})  # type: ignore[no-untyped-call]

    try:
        # The settings come first, so that an unsupported model is refused before gigabytes arrive.
        describe(read_json(Path(hub.hf_hub_download(hub_id, "config.json"))))
        wanted = hub.snapshot_download(hub_id, allow_patterns=_FILES, dry_run=True, tqdm_class=_NoBar)
        if size := sum(file.file_size or 0 for file in wanted if file.will_download):
            _logger.info("Fetching %s from Hugging Face (%.0f MB).", hub_id, size / 1e6)
        folder = hub.snapshot_download(hub_id, allow_patterns=_FILES, tqdm_class=None if size else _NoBar)
    except InputError:
        raise
    except hub.errors.GatedRepoError:
        raise Unavailable(
            f"{hub_id} is gated. Accept its terms at https://huggingface.co/{hub_id},"
            " and log in with 'hf auth login' or set HF_TOKEN"
        ) from None
    except hub.errors.RepositoryNotFoundError:
        raise Unavailable(
            f"Hugging Face shows no model {hub_id}. Check the name; if it is private, log in with 'hf auth login'"
        ) from None
    except Exception as error:  # the hub client lets its transport's many error types through
        cause = str(error).strip().partition("\n")[0]
        raise Unavailable(
            f"cannot fetch {hub_id} from Hugging Face ({cause}). Check the name and the network,"
            " or give its folder as `model`"
        ) from None
    return Path(folder)


def model_of_pack(pack: Pack, name: StrPath | None = None) -> ModelFiles:
    """The model that the user named, or else the one that the pack does."""
    if name is not None:
        return open_model(name)
    if pack.header.hub_id is None:
        raise InputError(f"the pack names no Hugging Face id; give the folder of {pack.header.model_name} as `model`")
    return fetch_model(pack.header.hub_id)
