"""Which packs are meant, and which copy of the model."""

import logging
from collections.abc import Iterable

from gotp_verifier import InputError, Pack
from gotp_verifier.model.graph import Model
from gotp_verifier.model.model_files import ModelFiles
from gotp_verifier.sources.models import open_model
from gotp_verifier.sources.packs import (
    DEFAULT,
    as_pack,
    is_default,
    made_with_another_template,
    shipped_packs,
)
from gotp_verifier.support.arguments import several
from gotp_verifier.support.files import StrPath

from ..engine.loading import DEFAULT_MODEL

_logger = logging.getLogger(__name__)

Packs = Pack | StrPath | Iterable[Pack | StrPath]


def default_pack(files: ModelFiles) -> Pack:
    """Of the shipped packs for this model, the one of the highest version."""
    for pack in shipped_packs():
        if pack.header.model == files.digest:
            return pack
    raise InputError(f"no pack is shipped for {files.name}; give one as `pack`, or build one with `gotp pack build`")


def named_packs(packs: Packs | None) -> list[Pack | str]:
    """Each file loaded. The model's default pack is left as a name, since the model is not yet known."""
    return [DEFAULT if is_default(pack) else as_pack(pack) for pack in several(packs or DEFAULT)]


def find_pack(pack: Pack | StrPath | None, model: Model | StrPath | None) -> Pack:
    """The pack that is given, or else the model's. A shipped one is found without fetching its model."""
    if pack is not None and not is_default(pack):
        return as_pack(pack)
    if isinstance(model, Model):
        return default_pack(model.files)
    named = (shipped for shipped in shipped_packs() if shipped.header.hub_id == (model or DEFAULT_MODEL))
    return next(named, None) or default_pack(open_model(model or DEFAULT_MODEL))


def matching_pack(pack: Pack | StrPath | None, model: Model | StrPath | None) -> Pack:
    """As `find_pack`, for work that will not run the model, and so would not notice that it is another."""
    found = find_pack(pack, model)
    unchecked = model is not None and pack is not None and model != found.header.hub_id
    if (
        unchecked
        and (model if isinstance(model, Model) else open_model(model or "", [found])).digest != found.header.model
    ):
        raise InputError(f"the pack was made for {found.header.model_name}; give the matching `model` or `pack`")
    return found


def check_template(files: ModelFiles, packs: Iterable[Pack]) -> None:
    """A template of one's own is a choice. A missing one is a copy that lacks a file."""
    if not made_with_another_template(packs, files.template_digest):
        return
    if files.template is None:
        raise InputError(
            f"{files.folder} has no chat template, but the pack was made with one;"
            " add the model's tokenizer_config.json, and its chat_template.jinja if it has one"
        )
    _logger.warning(
        "This copy of the model does not have the chat template that the pack was made with."
        " Readings may move, and a verifier needs this same copy as `model`."
    )
