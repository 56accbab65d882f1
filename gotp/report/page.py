"""One self-contained page: escaped text, pictures inside it, no scripts and no requests."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from gotp_verifier.support.text import printable, revealed

from ..support.files import write_report

HIGH, LOW, GREY = "#d95f02", "#2b6cb0", "#8a8f98"
_STYLE: Any = {
    # Terms are users' text, so a dollar sign must not start a formula.
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9,
}
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("gotp.report"), autoescape=True, undefined=jinja2.StrictUndefined
)
_TEMPLATES.filters["figure"] = lambda value, form=".3f": "–" if value is None else format(value, form)
_TEMPLATES.filters["revealed"] = lambda text: revealed(text, keep="\n\t")
_TEMPLATES.filters["printable"] = lambda text: printable(text, keep="\n\t")


@contextmanager
def drawing() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the tables still show a name that the font lacks
        yield


def figure(width: float, height: float) -> Figure:
    return Figure((width, height), layout="constrained")


def label(term: str, grade: str = "") -> str:
    return printable(term)[:24] + (" (failed)" if grade == "failed" else "")


def picture(drawn: Figure) -> str:
    content = io.BytesIO()
    drawn.savefig(content, format="png", dpi=130)
    return f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"


def write_page(path: Path, template: str, mode: int, **values: Any) -> None:
    write_report(path, _TEMPLATES.get_template(template).render(values).encode(), mode)
