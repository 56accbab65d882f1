"""Finding a model's files: a folder, the Hugging Face cache, or a download."""

from pathlib import Path

from ..errors import InputError, Unavailable
from ..files import StrPath
from .architecture import describe
from .checkpoint import Checkpoint, read_json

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


def open_checkpoint(name: StrPath) -> Checkpoint:
    """For a name that the user chose: a folder if there is one, else a Hugging Face id."""
    path = Path(name)
    if path.is_dir():
        return Checkpoint(path)
    if not isinstance(name, str) or path.exists() or path.is_absolute() or name.startswith("."):
        raise InputError(f"{name} is not a model folder; give the folder that holds config.json")
    return fetch_checkpoint(name)


def fetch_checkpoint(hub_id: str) -> Checkpoint:
    """The id is never read as a path. A complete cached copy is used without asking the network."""
    import huggingface_hub as hub

    try:
        cached = hub.try_to_load_from_cache(hub_id, "tokenizer.json")
    except ValueError:
        raise InputError(f"{hub_id!r} is neither a folder nor a Hugging Face id") from None
    if isinstance(cached, str):
        try:
            return Checkpoint(Path(cached).parent, hub_id)
        except InputError:
            pass  # an interrupted download is completed below; any other fault is raised again there
    try:
        # The settings come first, so that an unsupported model is refused before gigabytes arrive.
        describe(read_json(Path(hub.hf_hub_download(hub_id, "config.json"))))
        folder = hub.snapshot_download(hub_id, allow_patterns=_FILES)
    except InputError:
        raise
    except Exception as error:  # the hub client lets its transport's many error types through
        cause = str(error).strip().partition("\n")[0]
        raise Unavailable(
            f"cannot fetch {hub_id} from Hugging Face ({cause}). Check the name and the network,"
            " or give a model folder with --model"
        ) from None
    return Checkpoint(Path(folder), hub_id)
