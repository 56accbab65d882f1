"""Which pack is meant when none is named."""

from gotp_verifier import InputError, Pack
from gotp_verifier.model.graph import Model
from gotp_verifier.model.model_files import ModelFiles
from gotp_verifier.reading.pack import as_pack
from gotp_verifier.sources.models import open_model
from gotp_verifier.sources.packs import shipped_packs
from gotp_verifier.support.files import StrPath

from ..engine.loading import DEFAULT_MODEL


def default_pack(files: ModelFiles) -> Pack:
    for pack in shipped_packs():
        if pack.header.model == files.digest:
            return pack
    raise InputError(f"no pack is shipped for {files.name}; give one as `pack`, or build one with `gotp pack build`")


def find_pack(pack: Pack | StrPath | None, model: Model | StrPath | None) -> Pack:
    """The pack that is given, or else the model's. A shipped one is found without fetching its model."""
    if pack is not None:
        return as_pack(pack)
    if isinstance(model, Model):
        return default_pack(model.files)
    named = (shipped for shipped in shipped_packs() if shipped.header.hub_id == (model or DEFAULT_MODEL))
    return next(named, None) or default_pack(open_model(model or DEFAULT_MODEL))


def matching_pack(pack: Pack | StrPath | None, model: Model | StrPath | None) -> Pack:
    """As `find_pack`, for work that will not run the model, and so would not notice that it is another."""
    found = find_pack(pack, model)
    unchecked = model is not None and pack is not None and model != found.header.hub_id
    if unchecked and (model if isinstance(model, Model) else open_model(model or "")).digest != found.header.model:
        raise InputError(f"the pack was made for {found.header.model_name}; give the matching `model` or `pack`")
    return found
