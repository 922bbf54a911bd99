"""A self-contained HTML page of text, tables and figures. All text is escaped."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

import hcol
from hcol.files import write_text

__all__ = ["Figure", "Listing", "Section", "Table", "write_page"]


@dataclass(frozen=True)
class Table:
    """Cells are already formatted; the first row is the header."""

    rows: Sequence[Sequence[str]]
    caption: str = ""


@dataclass(frozen=True)
class Figure:
    png_base64: str
    caption: str


@dataclass(frozen=True)
class Listing:
    """Preformatted text, folded under a title."""

    title: str
    text: str


@dataclass(frozen=True)
class Section:
    title: str
    #: A string is a paragraph. Figures that follow each other stand side by side.
    blocks: Sequence[str | Table | Figure | Listing]


def write_page(path: Path, title: str, subtitle: str, sections: Sequence[Section]) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hcol.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    page = environment.get_template("page.html")
    write_text(
        path, page.render(title=title, subtitle=subtitle, sections=sections, hcol=hcol.__version__)
    )
