"""A self-contained HTML page of text, tables and figures. All text is escaped."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2

import hcol
from hcol.files import write_text

__all__ = ["Figure", "Listing", "Section", "Table", "write_page"]


@dataclass(frozen=True)
class Table:
    """A table on a page.

    Attributes:
        rows: The cells, already formatted. The first row is the header.
        caption: The text that goes with it.
    """

    rows: Sequence[Sequence[str]]
    caption: str = ""


@dataclass(frozen=True)
class Figure:
    """An image on a page, as `hcol.report.plots.figure` makes it.

    Attributes:
        png_base64: The PNG file, encoded as text.
        caption: The text that goes with it.
    """

    png_base64: str = field(repr=False)
    caption: str


@dataclass(frozen=True)
class Listing:
    """Preformatted text, folded under a title.

    Attributes:
        title: What is seen while it is folded.
        text: What unfolding shows.
    """

    title: str
    text: str


@dataclass(frozen=True)
class Section:
    """A part of a page.

    Attributes:
        title: Its heading.
        blocks: Its content. A string is a paragraph, and figures that follow each other stand side
            by side.
    """

    title: str
    blocks: Sequence[str | Table | Figure | Listing]


def write_page(path: Path, title: str, subtitle: str, sections: Sequence[Section]) -> None:
    """Write one HTML file that needs no other. All text is escaped.

    Args:
        path: The file to write.
        title: The page's heading.
        subtitle: A line under it.
        sections: The page's content.

    >>> import tempfile
    >>> yields = Section("Yields", [Table([["Sample", "Events"], ["Z → μμ", "1,024"]])])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_page(path := Path(folder, "report.html"), "Z peak", "A first look.", [yields])
    ...     "1,024" in path.read_text("utf-8")
    True
    """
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
