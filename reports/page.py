"""A report's page: one HTML file with no script, which fetches nothing."""

from __future__ import annotations

import base64
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ..core.formatting import printable
from ..core.version import __version__
from .sheets import Sheet, markdown_text, to_latex, to_markdown

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PageKind = Literal["probe", "comparison"]
# A page shows a figure half as large again as a paper does, so that text of 7 points has 14 pixels.
PIXELS_PER_POINT = 2


@dataclass(frozen=True)
class Section:
    """A part of a page, or of what a command prints. The terminal leaves out the picture."""

    title: str
    text: str = ""
    sheet: Sheet | None = None
    picture: str | Figure = ""
    """A matplotlib figure, or the text of an SVG."""
    facts: Mapping[str, str] = field(default_factory=dict)
    folded: bool = False
    """Whether the page shows only the title, until it is clicked."""

    def rendered(self, svg: Callable[[Figure], str] | None = None) -> Self:
        """Return the section with its picture as the text of an SVG."""
        if isinstance(self.picture, str):
            return self
        from . import style  # tables alone need no matplotlib

        return replace(self, picture=(svg or style.svg)(self.picture))


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str = ""
    facts: Mapping[str, str] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    sections: Sequence[Section] = ()
    files: Mapping[str, str | Figure] = field(default_factory=dict)
    """The files to write beside the page, by name. A figure's name has no suffix: it becomes a PDF and an SVG."""

    def to_html(self, kind: PageKind, digests: Mapping[str, str] | None, svg: Callable[[Figure], str]) -> str:
        """Return the page. Its head records its kind and the digests of its files, for the report that replaces it."""
        templates = Environment(
            loader=FileSystemLoader(Path(__file__).with_name("templates")),
            autoescape=True,
            finalize=lambda value: value if hasattr(value, "__html__") else printable(value),  # a macro gives HTML
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        templates.filters |= {"data_url": _data_url, "pixels": _pixels}
        sections = [section.rendered(svg) for section in self.sections]
        return templates.get_template("page.html").render(
            page=self, sections=sections, kind=kind, digests=digests, version=__version__
        )


def markdown_of(sections: Sequence[Section]) -> str:
    """Return the sections' tables as Markdown, each under its title and text."""
    parts = []
    for section in sections:
        parts += [f"## {markdown_text(section.title)}\n"] if section.title else []
        parts += [f"{markdown_text(section.text)}\n"] if section.text else []
        parts += [to_markdown(section.sheet)] if section.sheet else []
    return "\n".join(parts)


def latex_of(sections: Sequence[Section]) -> str:
    """Return the sections' tables as LaTeX, each after a comment with its title."""
    return "\n".join(f"% {printable(each.title)}\n{to_latex(each.sheet)}" for each in sections if each.sheet)


def _data_url(svg: str) -> str:
    """Embed an SVG as an image, so that its ids and styles cannot touch the page's."""
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"


def _pixels(svg: str) -> int:
    """Return the width at which to show an SVG. One that gives none in points fills the page."""
    width = re.search(r'<svg[^>]*\swidth="([\d.]+)pt"', svg)
    return round(PIXELS_PER_POINT * float(width[1])) if width else 2000
