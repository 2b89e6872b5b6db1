"""The picture of the residue classes in their best plane."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from numpy.typing import NDArray

from ...probes.plane import ClassPlane
from ...probes.table import Floats
from ...reports.style import FONT_SIZE, INK, QUIET, WIDTH, new_figure, tidy
from .figures import MOST_TICKS, wrapped

COLUMNS = 4
MOST_LABELS = 24
MOST_IN_A_LABEL = 4
# Of the picture's extent: classes that lie nearer would hide each other's labels.
LABEL_ROOM = 0.06


def plane_figure(planes: Sequence[tuple[str, ClassPlane]]) -> Figure:
    """A panel for each titled plane."""
    columns = min(max(len(planes), 2), COLUMNS)
    rows = -(-len(planes) // columns)
    figure = new_figure(rows * min(WIDTH / columns + 0.8, 5))
    for place, (title, plane) in enumerate(planes, start=1):
        axes = figure.add_subplot(rows, columns, place)
        _draw(axes, plane)
        tidy(axes, wrapped(title, 104 // columns, most_lines=3), axes.get_xlabel())
        axes.grid(visible=False)
    return figure


def _draw(axes: Axes, plane: ClassPlane) -> None:
    period, residues = plane.period, plane.numbers % plane.period
    inks = ListedColormap(0.82 * colormaps["hsv"](np.arange(period) / period)[:, :3])  # a wheel, as residues are
    is_line = plane.points.shape[1] == 1
    points = np.column_stack([plane.points, plane.numbers]) if is_line else plane.points
    across, up = points.T
    dots = axes.scatter(across, up, s=11, c=residues, cmap=inks, vmin=-0.5, vmax=period - 0.5, linewidths=0)

    key = axes.figure.colorbar(dots, ax=axes, location="bottom", pad=0.02, aspect=30)
    key.set_ticks(range(0, period, -(-period // MOST_TICKS)))
    key.set_label(f"n mod {period}", fontsize=FONT_SIZE, color=QUIET)
    key.ax.tick_params(labelsize=FONT_SIZE - 1, colors=QUIET, length=0)
    key.ax.set_frame_on(False)

    if is_line:
        axes.set_xlabel("the one best direction")
        axes.set_ylabel("n", fontsize=FONT_SIZE, color=QUIET)
        return
    axes.set_aspect("equal", adjustable="datalim")
    for group in _groups(points, residues, period) if period <= MOST_LABELS else ():
        x, y = np.median(points[np.isin(residues, group)], axis=0)
        edge = inks(group[0]) if len(group) == 1 else QUIET
        box = {"boxstyle": "round,pad=0.22", "facecolor": "white", "edgecolor": edge, "alpha": 0.9}
        words = " ".join(map(str, group))
        axes.text(x, y, words, ha="center", va="center", fontsize=FONT_SIZE - 1, color=INK, bbox=box)


def _groups(points: Floats, residues: NDArray[np.intp], period: int) -> list[list[int]]:
    """The residues, with those together whose medians lie too near for a label each. A crowd gets none."""
    from scipy.cluster.hierarchy import fclusterdata

    medians = [np.median(points[residues == residue], axis=0) for residue in range(period)]
    room = LABEL_ROOM * np.ptp(points, axis=0).max()
    clusters = fclusterdata(medians, room, criterion="distance")
    groups = (np.flatnonzero(clusters == cluster).tolist() for cluster in np.unique(clusters))
    return [group for group in groups if len(group) <= MOST_IN_A_LABEL]
