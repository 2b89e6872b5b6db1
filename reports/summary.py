"""The summary picture: a row for each line of a table, with its spectrum as a strip of colour and κ as coloured cells.

Every row has the same two colour scales, in every report, so spikes line up as stripes and pictures can be compared.
The layout is by hand and in inches, from the top left corner.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ..core.formatting import fixed
from .style import FONT_SIZE, INK, PAGE_WIDTH, QUIET, TITLE_SIZE, new_figure, text_width, wrapped

# Both scales darken steadily, so they survive colour blindness and printing in grey.
SPECTRUM_COLOURS = LinearSegmentedColormap.from_list(
    "spectrum", ["#fcf7ef", "#faebd3", "#f3ad5f", "#dd5a2a", "#b0263c", "#771547", "#3d0f3f"]
)
KAPPA_COLOURS = LinearSegmentedColormap.from_list("kappa", ["#eff3f8", "#b3d3ea", "#6fb0d9", "#1f72b0", "#0b4579"])
WHITE_TEXT_FROM = 62  # the κ at which white text has more contrast than dark
TALLEST_SPIKE = 8  # the top of the spectrum's scale, which is logarithmic and begins at the background
REACH = 10  # of the background, in frequencies to each side
NEGLIGIBLE = 1e-6  # of the tallest spike: between the spikes of an exactly periodic table there is only rounding
STRIPES = 100  # across a strip: one frequency in 500 would be too thin to see

BOLD = 1.2  # how much wider bold type is
MARGIN, GAP, SEAM = 0.06, 0.13, 0.022
HEADER, HEADING, ROW, TEXT_LINE, KEY = 0.5, 0.25, 0.185, 0.12, 0.3
NARROWEST_LABEL, NARROWEST_COLUMN, KAPPA_CELL, REFERENCE = 1.2, 1.6, 0.55, 1.26


@dataclass(frozen=True)
class Cell:
    """A cell in the colour of a κ. It shows that κ and its spread, unless it has words."""

    kappa: float | None
    spread: float | None = None
    words: str = ""


@dataclass(frozen=True)
class Reference:
    """The header of the cells at the right, which hold what our κ is read against."""

    title: str
    subtitle: str
    columns: Sequence[str] = ()


@dataclass(frozen=True)
class SummaryRow:
    label: str
    n: int
    spectrum: Sequence[float]
    """‖F(k/n)‖ for k = 1..n/2, in any unit."""
    kappas: Mapping[int, Cell]
    references: Sequence[Cell] = ()
    """These share the width of the reference's columns."""


@dataclass(frozen=True)
class SummaryGroup:
    rows: Sequence[SummaryRow]
    title: str = ""
    about: str = ""
    """What all its rows have in common."""
    reference: Reference | None = None


def summary_figure(groups: Sequence[SummaryGroup], base: int, spread: str) -> Figure:
    """Draw the groups. The spectrum's ticks are the harmonics of `base`, and `spread` says what ± stands for."""
    rows = [row for group in groups for row in group.rows]
    periods = sorted({period for row in rows for period in row.kappas})
    reference = next((group.reference for group in groups if group.reference), None)
    kappa_width = max(NARROWEST_COLUMN, KAPPA_CELL * len(periods))
    taken = 2 * MARGIN + 2 * GAP + kappa_width + (GAP + REFERENCE if reference else 0)
    width = max(PAGE_WIDTH, taken + NARROWEST_LABEL + NARROWEST_COLUMN)  # wider only if the columns cannot fit
    labels = {row.label: wrapped(row.label, width - taken - NARROWEST_COLUMN) for row in rows}
    label_width = max(*map(text_width, labels.values()), *(BOLD * text_width(group.title) for group in groups))
    strips = Span(MARGIN + label_width + GAP, width - taken - label_width)
    kappas = Span(strips.end + GAP, kappa_width)
    references = Span(kappas.end + GAP, REFERENCE)
    abouts = {group.about: wrapped(group.about, kappas.end - strips.start) for group in groups}
    body = sum(_height(abouts[group.about], HEADING) for group in groups if group.title)
    body += sum(_height(labels[row.label], ROW) for row in rows)
    canvas = Canvas(width, HEADER + body + KEY)

    canvas.header(strips, "Does the spectrum spike?", "in the number embeddings")
    canvas.ticks(strips, base)
    canvas.header(kappas, "Can a probe read n mod T?", f"κ in %, {spread}", [f"mod {period}" for period in periods])
    if reference:
        canvas.header(references, reference.title, reference.subtitle, reference.columns)
    top = HEADER
    for group in groups:
        if group.title:
            top += _height(abouts[group.about], HEADING)
            canvas.write(MARGIN, top - 0.06, group.title, va="baseline", fontweight="bold")
            canvas.write(strips.start, top - 0.06, abouts[group.about], va="baseline", color=QUIET)
        if group.reference and group.reference != reference:
            reference = group.reference
            canvas.write(references.start, top - 0.06, reference.title, va="baseline", fontweight="bold")
        for row in group.rows:
            down = Span(top, _height(labels[row.label], ROW) - SEAM)
            canvas.write(MARGIN, down.middle, labels[row.label])
            if row.spectrum:
                canvas.strip(strips, down, np.log(np.maximum(stripes(row.spectrum, row.n), 1)) / np.log(TALLEST_SPIKE))
            canvas.cells(kappas, down, [row.kappas.get(period, Cell(None)) for period in periods])
            canvas.cells(references, down, row.references)
            top = down.end + SEAM
    canvas.key(strips, top + 0.13)
    return canvas.figure


def _height(text: str, of_one_line: float) -> float:
    return of_one_line + TEXT_LINE * text.count("\n")


def stripes(spectrum: Sequence[float], n: int) -> NDArray[np.float64]:
    """Return how far the spectrum stands above its background, at STRIPES even steps up to 1/2.

    The background is a running median, so the slope that the numbers' magnitude gives the spectrum is no spike. Each
    stripe has the tallest value in its range, so no spike is lost.
    """
    # The spectrum is symmetric about 1/2. Towards 0 it mostly rises, and a mirror would make a peak of that.
    padded = np.pad(np.pad(spectrum, (0, REACH), "reflect"), (REACH, 0), "edge")
    background = np.median(sliding_window_view(padded, 2 * REACH + 1), axis=1)
    values = np.asarray(spectrum) / np.maximum(background, NEGLIGIBLE * padded.max() or 1)
    places = np.arange(1, len(values) + 1) / n * 2 * STRIPES - 1
    pooled = values[np.abs(np.arange(STRIPES)[:, None] - places).argmin(axis=1)]
    np.maximum.at(pooled, np.rint(places).astype(int).clip(0), values)
    return pooled


@dataclass(frozen=True)
class Span:
    """A stretch across the picture, or down it."""

    start: float
    length: float

    @property
    def end(self) -> float:
        return self.start + self.length

    @property
    def middle(self) -> float:
        return self.start + self.length / 2

    def split(self, parts: int) -> list["Span"]:
        return [Span(self.start + part * self.length / parts, self.length / parts - SEAM) for part in range(parts)]


class Canvas:
    """A figure on which the parts of the picture are placed."""

    def __init__(self, width: float, height: float) -> None:
        self.figure = new_figure(height, width, layout=None)
        self.axes = self.figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0), autoscale_on=False)
        self.axes.set_axis_off()

    def write(self, x: float, y: float, text: str, **look: Any) -> None:
        align = "center" if "\n" in text else "center_baseline"
        self.axes.text(x, y, text, **{"va": align, "fontsize": FONT_SIZE, "color": INK, **look})

    def header(self, across: Span, title: str, subtitle: str, columns: Sequence[str] = ()) -> None:
        self.write(across.start, 0.11, title, fontsize=TITLE_SIZE - 0.5, fontweight="bold")
        self.write(across.start, 0.25, subtitle, color=QUIET)
        for column, text in zip(across.split(len(columns)), columns, strict=True):
            self.write(column.middle, HEADER - 0.08, text, ha="center")

    def ticks(self, across: Span, base: int) -> None:
        self.write(across.start - 0.04, HEADER - 0.08, "frequency", ha="right", color=QUIET)
        parts = base if 5 <= base <= 12 else 10  # else the harmonics are too few or too many
        for frequency in (Fraction(harmonic, parts) for harmonic in range(1, parts // 2 + 1)):
            x = across.start + across.length * (2 * frequency - 0.5 / STRIPES)
            self.write(x, HEADER - 0.08, str(frequency), ha="center")

    def strip(self, across: Span, down: Span, shades: NDArray[np.float64]) -> None:
        # Some viewers blur an image as they enlarge it, so each stripe has several pixels.
        pixels = SPECTRUM_COLOURS(np.repeat(shades, 6)[None].clip(0, 1), bytes=True)
        extent = (across.start, across.end, down.end, down.start)
        self.axes.imshow(pixels, extent=extent, aspect="auto", interpolation="none")

    def cells(self, across: Span, down: Span, cells: Sequence[Cell]) -> None:
        for own, cell in zip(across.split(len(cells)), cells, strict=True):
            shade = max(cell.kappa or 0, 0)
            if cell.kappa is not None:
                colour = KAPPA_COLOURS(shade / 100)
                self.axes.add_artist(Rectangle((own.start, down.start), own.length, down.length, color=colour, lw=0))
            ink, text = "white" if shade >= WHITE_TEXT_FROM else INK, cell.words or fixed(cell.kappa, 0)
            if cell.spread is None:
                self.write(own.middle, down.middle, text, ha="center", color=ink)
            else:
                self.write(own.middle - 0.01, down.middle, text, ha="right", color=ink)
                self.write(own.middle + 0.015, down.middle, f"±{fixed(cell.spread, 0)}", color=ink, alpha=0.7)

    def key(self, across: Span, y: float) -> None:
        """Draw the scale of the spectrum's colours. κ needs none, since its cells have numbers."""
        top = f"{TALLEST_SPIKE} times the background"
        bar = Span(across.start + 0.1, 0.6)
        self.write(across.start, y, "1", color=QUIET)
        self.strip(bar, Span(y - 0.035, 0.07), np.linspace(0, 1, 32))
        self.write(bar.end + 0.05, y, top, color=QUIET)
