"""The look that all figures share, and saving them. Only matplotlib's object API is used, never pyplot."""

import io
import warnings
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from .. import atomic

INK, QUIET, RULE = "#1d2733", "#5b6877", "#dfe4ea"
# Paul Tol's and Okabe and Ito's colours, which stay apart for the colour-blind.
COLOURS = ("#1f63a8", "#d55e00", "#009e73", "#aa3377", "#e69f00", "#56b4e9", "#332288", "#999933")
DASHES = ("-", "--", ":", "-.")
WIDTH = 10.0
FONT_SIZE = 9

# Text is saved as text, so that it can be searched and edited. The salt makes the ids repeatable.
SAVING = {"svg.fonttype": "none", "svg.hashsalt": "numscope", "pdf.fonttype": 42, "text.usetex": False}


def new_figure(height: float, width: float = WIDTH) -> Figure:
    return Figure(figsize=(width, height), layout="constrained", facecolor="white")


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def dashes(index: int) -> str:
    """Lines differ by colour first, and by dashes once the colours are used up."""
    return DASHES[index // len(COLOURS) % len(DASHES)]


def literal(words: str) -> str:
    """Matplotlib would read `$x$` as mathematics."""
    return words.replace("$", r"\$")


def tidy(axes: Axes, title: str = "", xlabel: str = "") -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(QUIET)
    axes.tick_params(which="both", colors=QUIET, labelsize=FONT_SIZE - 1, length=2.5)
    axes.tick_params(which="minor", length=0)
    axes.grid(axis="y", color=RULE, linewidth=0.6)
    axes.set_axisbelow(True)
    axes.set_title(title, loc="left", fontsize=FONT_SIZE + 0.5, color=INK)
    axes.set_xlabel(xlabel, fontsize=FONT_SIZE, color=QUIET)


def plain_log_ticks(axis: Axis) -> None:
    """Label a logarithmic axis 0.1, 1, 10, with steps between them where it spans few decades."""
    low, high = axis.get_view_interval()
    steps = (1,) if high > 100 * low else (1, 2, 5) if high > 5 * low else range(1, 10)
    axis.set_major_locator(LogLocator(subs=tuple(steps), numticks=8))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.3g}" if value < 1000 else f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def svg(figure: Figure) -> str:
    return _saved(figure, "svg", {"Date": None, "Creator": None}).decode()


def write_pdf(figure: Figure, target: Path) -> None:
    with atomic.replacing(target) as partial:
        partial.write_bytes(_saved(figure, "pdf", {"CreationDate": None}))


def _saved(figure: Figure, kind: str, metadata: dict[str, None]) -> bytes:
    buffer = io.BytesIO()
    with matplotlib.rc_context(SAVING), warnings.catch_warnings():  # type: ignore[arg-type]
        # A name in a script that matplotlib's font lacks is still right in the SVG, which a browser draws.
        warnings.filterwarnings("ignore", message="Glyph .* missing from")
        figure.savefig(buffer, format=kind, metadata=metadata)
    return buffer.getvalue()
