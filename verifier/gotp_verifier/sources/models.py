"""Finding a model's files: a folder, the Hugging Face cache, or a download."""

import logging
from pathlib import Path

from ..model.architecture import describe
from ..model.model_files import ModelFiles, read_json
from ..reading.pack import Pack
from ..support.errors import InputError, Unavailable
from ..support.files import StrPath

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
    path = Path(name)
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
    try:
        # The settings come first, so that an unsupported model is refused before gigabytes arrive.
        describe(read_json(Path(hub.hf_hub_download(hub_id, "config.json"))))
        _logger.info("fetching %s from Hugging Face", hub_id)
        folder = hub.snapshot_download(hub_id, allow_patterns=_FILES)
    except InputError:
        raise
    except Exception as error:  # the hub client lets its transport's many error types through
        cause = str(error).strip().partition("\n")[0]
        raise Unavailable(
            f"cannot fetch {hub_id} from Hugging Face ({cause}). Check the name and the network,"
            " or give the model's folder"
        ) from None
    return ModelFiles(Path(folder), hub_id)


def model_of_pack(pack: Pack, name: StrPath | None = None) -> ModelFiles:
    """The model that the user named, or else the one that the pack does."""
    if name is not None:
        return open_model(name)
    if pack.header.hub_id is None:
        raise InputError(f"the pack names no Hugging Face id; give the folder of the model {pack.header.model_name}")
    return fetch_model(pack.header.hub_id)
