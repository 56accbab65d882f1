"""A pack's page, for callers who may lack the library that draws it."""

from pathlib import Path

from gotp_verifier import InputError, Pack
from gotp_verifier.model.graph import Model
from gotp_verifier.support.files import StrPath, as_path

from ..attest.default_pack import matching_pack
from ..support.extras import require


def report_pack(out: StrPath, pack: Pack | StrPath | None = None, model: Model | StrPath | None = None) -> None:
    """Write a pack's evidence as one offline HTML page. It needs the `train` extra.

    Args:
        out: The page's file. An earlier page is replaced.
        pack: The pack or its file. By default, the one that is shipped for the model.
        model: The model that the pack is for.

    Raises:
        InputError: The pack cannot be read, or `out` is another kind of file.
    """
    if as_path(out, "out").suffix == ".gotpack":
        raise InputError("`out` is the page to write, and the pack comes after it")
    require("train")
    from .pack_page import write_pack_page

    write_pack_page(Path(out), matching_pack(pack, model))
