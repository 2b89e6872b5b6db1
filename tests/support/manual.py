"""Reading the manual's pages."""

import re
from pathlib import Path
from urllib.parse import unquote

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RESULT_SWEEPS = sorted(ROOT.glob("docs/results/*/*.yaml"))
NOTEBOOK = ROOT / "docs" / "tour.ipynb"


def tokens(text):
    return MarkdownIt().enable("table").parse(text)


def code_blocks(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return [token.content for token in tokens(text) if token.type == "fence" and token.info == language]


def links(text):
    inline = (child for token in tokens(text) for child in token.children or ())
    return [unquote(target) for child in inline if (target := child.attrs.get("href") or child.attrs.get("src"))]


def anchors(page):
    """Return the ids that GitHub gives the page's headings."""
    parsed = tokens(page.read_text(encoding="utf-8"))
    titles = (parsed[index + 1].content for index, token in enumerate(parsed) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
