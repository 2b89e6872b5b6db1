"""A report's page: one HTML file with no script, which fetches nothing."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from .. import atomic
from ..errors import UserError
from ..version import __version__
from .sheets import VERDICT_STYLES, Sheet

Kind = Literal["probe", "comparison"]


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    sheet: Sheet | None = None
    picture: str = ""
    """An SVG."""
    facts: Mapping[str, str] = field(default_factory=dict)
    folded: bool = False


@dataclass(frozen=True)
class Page:
    kind: Kind
    title: str
    subtitle: str
    facts: Mapping[str, str]
    warnings: Sequence[str]
    sections: Sequence[Section]

    def write(self, target: Path) -> Path:
        if not may_replace(target, self.kind):
            raise UserError(f"{target} is not a numscope {self.kind} report, so it stays. Choose another --out.")
        templates = Environment(
            loader=FileSystemLoader(Path(__file__).with_name("templates")),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        templates.filters["data_url"] = _data_url
        html = templates.get_template("page.html").render(page=self, version=__version__, verdicts=VERDICT_STYLES)
        target.parent.mkdir(parents=True, exist_ok=True)
        atomic.write_text(target, html)
        return target


def is_report(file: Path, kind: Kind) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as opened:
        return f'<meta name="numscope-report" content="{kind}">'.encode() in opened.read(512)


def may_replace(file: Path, kind: Kind) -> bool:
    return not file.exists() or is_report(file, kind)


def _data_url(svg: str) -> str:
    """As an image, an SVG keeps its ids and styles to itself."""
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
