"""The check that every figure must pass."""

from itertools import combinations
from unittest.mock import patch

from matplotlib.text import Text

from numscope.reports.style import to_bytes


def assert_ready_for_a_paper(figure):
    """It is one or two columns wide, and its text has at least 7 points, is not cut off and covers no other text."""
    drawn = {}

    def record(text, renderer, draw=Text.draw):
        if text.get_visible() and text.get_text().strip():
            drawn[text] = text.get_window_extent(renderer)
        draw(text, renderer)

    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    with patch.object(Text, "draw", record):
        figure.draw_without_rendering()
    assert figure.get_figwidth() in (3.25, 6.75)
    assert min(text.get_fontsize() for text in drawn) >= 7
    page = figure.bbox.padded(1)
    assert [text for text, box in drawn.items() if not (page.contains(*box.min) and page.contains(*box.max))] == []
    assert [(a, b) for a, b in combinations(drawn, 2) if drawn[a].padded(-2).overlaps(drawn[b].padded(-2))] == []


def assert_pictures_ready_for_a_paper(sections, count):
    figures = [section.picture for section in sections if section.picture]
    assert len(figures) == count
    for figure in figures:
        assert_ready_for_a_paper(figure)


def skip_rendering(patch):
    """Make a report's pictures blank. Figures are still built, but rendering them is most of a tiny run's time."""

    def blank_unless_png(figure, file_format):
        return to_bytes(figure, "png") if file_format == "png" else b"<svg></svg>"

    patch.setattr("numscope.reports.style.to_bytes", blank_unless_png)
