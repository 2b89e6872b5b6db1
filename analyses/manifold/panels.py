"""The phase plot and the persistence diagram, of one network or of many."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from ...probes.homology import LATEST_BIRTH, SHORTEST_LIFE
from ...probes.table import Floats
from ...reports.style import FONT_SIZE, QUIET, RULE, colour, tidy

LONGEST_DEATH = 2.1
# Text and axes stay vectors. Thousands of points are drawn as an image, at this resolution.
DPI = 150


def draw_phases(axes: Axes, groups: Sequence[Floats], title: str, size: float = 7) -> None:
    """Each group of phase pairs has its colour."""
    for index, phases in enumerate(groups):
        axes.scatter(phases[:, 0], phases[:, 1], s=size, color=colour(index), linewidths=0, rasterized=True)
    if not any(map(len, groups)):
        axes.text(0, 0, "no neuron has both waves", ha="center", fontsize=FONT_SIZE - 1, color=QUIET)
    _square(axes, title, "phase in a", "phase in b", -np.pi, np.pi)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks([-np.pi, 0, np.pi], ["-π", "0", "π"])


def draw_diagram(axes: Axes, diagrams: Sequence[Floats], title: str, size: float = 14) -> None:
    """The bars of H₀, H₁ and H₂. Loops and voids count where the ground is shaded."""
    high = max([LONGEST_DEATH, *(1.05 * bars.max() for bars in diagrams if len(bars))])
    axes.fill_between([0, LATEST_BIRTH], [SHORTEST_LIFE, LATEST_BIRTH + SHORTEST_LIFE], high, color=RULE, linewidth=0)
    axes.plot([0, high], [0, high], color=QUIET, linewidth=0.6)
    for dimension, (bars, marker) in enumerate(zip(diagrams, "so^", strict=True)):
        if len(bars):
            style = {"color": colour(dimension), "marker": marker, "linewidths": 0, "rasterized": len(bars) > 200}
            axes.scatter(bars[:, 0], bars[:, 1], s=size, label=f"H{dimension}", **style)  # type: ignore[arg-type]
    _square(axes, title, "birth", "death", -0.06, high)
    if any(map(len, diagrams)):
        axes.legend(loc="lower right", fontsize=FONT_SIZE - 1, frameon=False, handletextpad=0, borderpad=0)


def _square(axes: Axes, title: str, xlabel: str, ylabel: str, low: float, high: float) -> None:
    tidy(axes, title, xlabel)
    axes.grid(False)
    axes.set(xlim=(low, high), ylim=(low, high), aspect="equal")
    axes.set_ylabel(ylabel, fontsize=FONT_SIZE, color=QUIET)
