"""The look that all figures share, and how they are saved. Only matplotlib's object API is used, never pyplot.

A figure has the size at which a paper prints it, so a font size here is the size on the printed page.
"""

import io
import itertools
import re
import textwrap
import warnings
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from ..core.formatting import printable

COLUMN_WIDTH, PAGE_WIDTH = 3.25, 6.75  # inches, in a paper of two columns
FONT_SIZE, TITLE_SIZE = 7, 8  # points
DPI = 200  # Text and axes stay vectors. Thousands of points are drawn as an image, at this resolution.

INK, QUIET, RULE = "#1d2733", "#4d5966", "#dfe4ea"
# Okabe and Ito's colours, and then three of Paul Tol's. Both sets were made for colour-blind readers.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#332288", "#999933", "#882255")
ARCHITECTURE_COLOURS = {
    "Transformer": COLOURS[0],
    "LSTM": COLOURS[1],
    "Mamba-2": COLOURS[2],
    "Gated DeltaNet": COLOURS[3],
    "LSTM in blocks": COLOURS[4],
    "uniform attention": COLOURS[5],
    "learned attention": COLOURS[6],
    "summing MLP": COLOURS[7],
    "concatenating MLP": COLOURS[8],
    "PPMI": "#000000",
    "word2vec": "#666666",
    "counts by position": "#444444",
    "token frequency": "#a0a0a0",
}
# For a plugin's mixer: those that no language model of ours has.
SPARE_COLOURS = COLOURS[5:]
# For residues and phases: from dark through blue and orange back to dark, with no green.
CYCLIC_COLOURS = LinearSegmentedColormap.from_list("cyclic", [COLOURS[index] for index in (6, 0, 5, 4, 1, 8, 6)])
DASHES = ("-", "--", ":", "-.")
MARKERS = ("", "o", "s", "^", "x")

# Text is saved as text, in embedded TrueType fonts, which journals accept. The salt makes an SVG's ids repeatable.
SAVING: dict[Any, Any] = {"svg.fonttype": "none", "svg.hashsalt": "numscope", "pdf.fonttype": 42, "text.usetex": False}
NO_DATES = {"svg": {"Date": None, "Creator": None}, "pdf": {"CreationDate": None}}


class PaperFigure(Figure):
    """A figure that saves with real fonts, and that a notebook shows even if pyplot was never imported."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with matplotlib.rc_context(SAVING):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        return to_bytes(self, "png")


@dataclass(frozen=True)
class LineStyle:
    colour: str = COLOURS[0]
    dashes: str = "-"
    marker: str = ""


def new_figure(
    height: float, width: float = PAGE_WIDTH, layout: Literal["constrained"] | None = "constrained"
) -> Figure:
    return PaperFigure(figsize=(width, height), dpi=DPI, layout=layout, facecolor="white")


def panel_grid(count: int, most_columns: int, row_height: float, extra_height: float = 0) -> tuple[Figure, list[Axes]]:
    """Return a figure and its `count` panels, in rows that are as even as possible. A lone panel is one column wide."""
    rows = -(-count // most_columns)
    columns = -(-count // rows)
    figure = new_figure(rows * row_height + extra_height, COLUMN_WIDTH if count == 1 else PAGE_WIDTH)
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def line_styles(architectures: Sequence[str]) -> list[LineStyle]:
    """Return a style for each line, given the name of its architecture, or "" for a line that has none.

    An architecture has the same colour in every figure, and its lines differ by dashes and then by markers. Only
    where all lines are of one architecture, and too many for the dashes, does the colour tell them apart.
    """
    if len(set(architectures)) == 1 and len(architectures) > len(DASHES):
        architectures = [architectures[0], *[""] * (len(architectures) - 1)]
    fixed = {name: _architecture_colour(name) for name in architectures if name}
    free = itertools.cycle([each for each in COLOURS if each not in fixed.values()] or COLOURS)
    styles, uses = [], Counter[str]()
    for name in architectures:
        own = fixed[name] if name else next(free)
        marker, dashes = divmod(uses[own], len(DASHES))
        styles.append(LineStyle(own, DASHES[dashes], MARKERS[marker % len(MARKERS)]))
        uses[own] += 1
    return styles


def _architecture_colour(name: str) -> str:
    return ARCHITECTURE_COLOURS.get(name) or SPARE_COLOURS[zlib.crc32(name.encode()) % len(SPARE_COLOURS)]


def text_width(text: str, size: float = FONT_SIZE) -> float:
    """Return the width of the text's longest line, in inches."""
    font = FontProperties(size=size)
    with _without_glyph_warnings():
        return max(text_to_path.get_text_width_height_descent(line, font, False)[0] for line in text.split("\n")) / 72


def wrapped(text: str, inches: float, size: float = FONT_SIZE) -> str:
    """Break a user's text into lines of at most this width, and keep matplotlib from reading `$x$` as mathematics."""
    text = re.sub(r"(?<=\w) (?=\d)", "\N{NO-BREAK SPACE}", printable(text))  # "depth 12" stays together
    characters = max(1, round(len(text) * inches / (text_width(text, size) or 1)))
    while characters > 1 and text_width(textwrap.fill(text, characters), size) > inches:
        characters -= 1
    return textwrap.fill(text, characters).replace("\N{NO-BREAK SPACE}", " ").replace("$", r"\$")


def style_axes(axes: Axes, title: str = "", xlabel: str = "", ylabel: str = "", grid: bool = True) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set(color=QUIET, linewidth=0.6)
    axes.tick_params(which="both", colors=QUIET, labelsize=FONT_SIZE, length=2, width=0.6, pad=2)
    axes.tick_params(which="minor", length=0)
    if grid:
        axes.grid(axis="y", color=RULE, linewidth=0.5)
    axes.set_axisbelow(True)
    axes.set_title(title, loc="left", fontsize=TITLE_SIZE, color=INK, pad=4)
    axes.set_xlabel(xlabel, fontsize=FONT_SIZE, color=QUIET, labelpad=2)
    axes.set_ylabel(ylabel, fontsize=FONT_SIZE, color=QUIET, labelpad=2)


def draw_band(
    axes: Axes, x: Sequence[float], estimates: Sequence[Mapping[str, Any] | None], colour: str, label: str
) -> None:
    """Plot each estimate's `value` as a curve, and its `low` and `high` as a band. An undefined one leaves a gap."""
    value, low, high = (np.array([each and each[key] for each in estimates], float) for key in ("value", "low", "high"))
    axes.plot(x, value, "o-", color=colour, label=label, linewidth=1.1, markersize=2.5)
    if len(x) > 1:
        axes.fill_between(x, low, high, color=colour, alpha=0.13, linewidth=0)
    else:
        axes.vlines(x, low, high, color=colour, alpha=0.4)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))


def label_row(axes: Axes, label: str, inches: float) -> None:
    """Name a row of panels, at the left of its first. `inches` is the panel's height."""
    lines = (wrapped(line, inches, FONT_SIZE + 1) for line in label.split("\n"))  # bold type is wider
    axes.set_ylabel("\n".join(lines), fontsize=FONT_SIZE, color=INK, fontweight="bold")


def write_in_middle(axes: Axes, text: str) -> None:
    """Say why a panel is empty."""
    axes.text(0.5, 0.5, text, transform=axes.transAxes, ha="center", va="center", fontsize=FONT_SIZE, color=QUIET)


def add_legend(figure: Figure, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    """Add a legend below the panels, in as many columns as fit, and make the figure taller by its height."""
    room, handle_width = figure.get_figwidth() - 0.1, 0.48
    texts = [wrapped(label, room - handle_width) for label in labels]
    rows = -(-len(texts) // max(1, int(room / (handle_width + max(map(text_width, texts))))))
    legend = figure.legend(
        handles,
        ["?"] * len(texts),
        loc="outside lower center",
        ncols=-(-len(texts) // rows),
        frameon=False,
        fontsize=FONT_SIZE,
        handlelength=2.6,
        columnspacing=1.4,
    )
    for shown, text in zip(legend.get_texts(), texts, strict=True):
        shown.set_text(text)  # only now, since a legend drops a label that begins with "_"
    figure.set_figheight(figure.get_figheight() + 0.1 + 0.15 * rows + 0.12 * "".join(texts).count("\n"))


def add_colourbar(image: ScalarMappable, axes: Sequence[Axes], **options: Any) -> Colorbar:
    bar = axes[0].figure.colorbar(image, ax=axes, **{"pad": 0.02, **options})
    bar.ax.tick_params(which="both", colors=QUIET, labelsize=FONT_SIZE, length=0)
    bar.ax.set_frame_on(False)
    return bar


def plain_log_ticks(axis: Axis) -> None:
    """Label a logarithmic axis 0.1, 1, 10, with steps between them where it spans few decades."""
    low, high = axis.get_view_interval()
    steps = (1,) if high > 100 * low else (1, 2, 5) if high > 5 * low else range(1, 10)
    axis.set_major_locator(LogLocator(subs=tuple(steps), numticks=8))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.3g}" if value < 1000 else f"{value:g}"))
    axis.set_minor_locator(NullLocator())


def svg(figure: Figure) -> str:
    return to_bytes(figure, "svg").decode()


def to_bytes(figure: Figure, file_format: str) -> bytes:
    """Return the figure as a PDF, SVG or PNG file. The same figure always gives the same bytes."""
    buffer = io.BytesIO()
    with matplotlib.rc_context(SAVING), _without_glyph_warnings():
        figure.savefig(buffer, format=file_format, metadata=NO_DATES.get(file_format))
    return buffer.getvalue()


@contextmanager
def _without_glyph_warnings() -> Iterator[None]:
    """A name in a script that matplotlib's font lacks is still right in the SVG, which a browser draws."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Glyph .* missing from")
        yield
