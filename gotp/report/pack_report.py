"""A pack's page, for callers who may lack the library that draws it."""

from pathlib import Path

from gotp_verifier import Pack
from gotp_verifier.model.graph import Model
from gotp_verifier.support.files import StrPath

from ..attest.default_pack import find_pack
from ..support.extras import require


def report_pack(out: StrPath, pack: Pack | StrPath | None = None, model: Model | StrPath | None = None) -> None:
    """Write a pack's evidence as one offline HTML page. It needs the `train` extra.

    Args:
        out: The page's file. An earlier page is replaced.
        pack: The pack or its file. By default, the one that is shipped for the model.
        model: Whose shipped pack to take, if none is given.

    Raises:
        InputError: The pack cannot be read, or `out` is another kind of file.
    """
    require("train")
    from .pack_page import write_pack_page

    write_pack_page(Path(out), find_pack(pack, model))
