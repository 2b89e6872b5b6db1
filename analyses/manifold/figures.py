"""The figures of `--analysis manifold`: point clouds, phase plots and persistence diagrams."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...probes.manifolds import LATEST_BIRTH, SHORTEST_LIFE, LayerManifolds, Logits, Shape
from ...probes.projections import PeriodPlane, neighbour_layout
from ...probes.table import Floats
from ...reports import style
from ...reports.page import Section
from ...reports.style import FONT_SIZE, INK, QUIET, RULE, colour, style_axes
from .tables import caption

LAYOUT_POINTS = 700
ROW_HEIGHT = 1.65
LONGEST_DEATH = 2.1
PANELS_IN_A_ROW = 4


@dataclass(frozen=True, eq=False)
class CloudRow:
    """A cloud of points, for one row of the figure."""

    label: str
    shape: Shape
    points: Floats
    turns: Floats
    """Each point's position on the circle of colours, from 0 to 1."""


def network_pictures(modulus: int, layers: Sequence[LayerManifolds], logits: Logits) -> list[Section]:
    sums = np.indices((modulus, modulus)).sum(axis=0).ravel()

    def view(label: str, shape: Shape, frequency: int) -> CloudRow:
        return CloudRow(label, shape, shape.cloud.points, sums * frequency % modulus / modulus)

    views = []
    for layer in layers:
        leading = [(group.frequency, group.shape) for group in layer.groups if group.shape][:1]
        views += [view(f"{layer.name}, f = {f}", shape, f) for f, shape in leading]
    if logits.whole:
        strongest = logits.planes[0]
        views.append(view(f"logits, f = {strongest.frequency}", strongest.shape, strongest.frequency))
        views.append(view("all logits", logits.whole, strongest.frequency))
    clouds = (
        "Each layer's largest group, and the logits. The colour is the sum as that frequency sees it, f(a + b) mod n. "
        f"The neighbour layout shows at most {LAYOUT_POINTS} pairs. It tears and bends them, and is only a picture."
    )
    phases = "A point is a neuron, and a colour a key frequency. The diagonal makes a disc, and a full square a torus."
    return [
        *([Section("The clouds", clouds, picture=_clouds_figure(views))] if views else []),
        Section("Phase pairs", phases, picture=_phase_figure(layers)),
    ]


def plane_pictures(plane: PeriodPlane, control: PeriodPlane) -> list[Section]:
    turns = np.arange(len(plane.points)) % plane.period / plane.period
    views = [
        CloudRow(label, own.shape, own.points, turns) for label, own in (("numbers", plane), ("shuffled", control))
    ]
    text = f"The colour is n mod {plane.period}. Each number lies in a plane that was fitted without it."
    return [Section("The numbers in that plane", text, picture=_clouds_figure(views, is_plane=True))]


def _clouds_figure(views: Sequence[CloudRow], is_plane: bool = False) -> Figure:
    figure = style.new_figure(0.1 + ROW_HEIGHT * len(views))
    for view, row in zip(views, figure.subplots(len(views), 3 if is_plane else 4, squeeze=False), strict=True):
        points, reach = view.points, float(np.abs(view.points).max())
        _draw_points(row[0], points[:, :2], view.turns, "the plane" if is_plane else "components 1 and 2", reach)
        if not is_plane:
            _draw_points(row[1], points[:, 2:4], view.turns, "components 3 and 4", reach)
        some = np.random.default_rng(0).permutation(len(points))[:LAYOUT_POINTS]
        layout = neighbour_layout(points[some])
        layout -= (layout.max(axis=0) + layout.min(axis=0)) / 2
        _draw_points(row[-2], layout, view.turns[some], "neighbour layout", float(np.abs(layout).max()))
        draw_diagram(row[-1], view.shape.homology.diagrams, "persistence")
        style.label_row(row[0], f"{view.label}\n{caption(view.shape)}", ROW_HEIGHT - 0.1)
    return figure


def _draw_points(axes: Axes, points: Floats, turns: Floats, title: str, reach: float) -> None:
    if points.shape[1] == 2:
        order = np.random.default_rng(0).permutation(len(points))  # so that no colour always lies on top
        x, y = points[order].T
        axes.scatter(
            x, y, c=turns[order], cmap=style.CYCLIC_COLOURS, vmin=0, vmax=1, s=3, linewidths=0, rasterized=True
        )
    else:
        style.write_in_middle(axes, "a plane has none")
    limits = (-1.05 * reach, 1.05 * reach)
    axes.set(xlim=limits, ylim=limits, xticks=[], yticks=[], aspect="equal", frame_on=False)
    axes.set_title(title, fontsize=style.TITLE_SIZE, color=INK, pad=4)


def _phase_figure(layers: Sequence[LayerManifolds]) -> Figure:
    figure, grid = square_grid(len(layers))
    for axes, layer in zip(grid, layers, strict=True):
        draw_phases(axes, [(group.phases, colour(index)) for index, group in enumerate(layer.groups)], layer.name)
    return figure


def square_grid(count: int) -> tuple[Figure, list[Axes]]:
    """Return a figure with room for `count` square panels."""
    return style.panel_grid(count, PANELS_IN_A_ROW, row_height=2.6 if count < 3 else 1.95)


def draw_phases(axes: Axes, groups: Sequence[tuple[Floats, str]], title: str, size: float = 5) -> None:
    """Plot each neuron's phase in a against its phase in b. A group is its phases, [neurons, 2], and a colour."""
    for phases, ink in groups:
        axes.scatter(phases[:, 0], phases[:, 1], s=size, color=ink, linewidths=0, rasterized=True)
    if not any(len(phases) for phases, _ in groups):
        style.write_in_middle(axes, "no neuron has\nboth waves")
    style_axes(axes, title, "phase in a", "phase in b", grid=False)
    axes.set(xlim=(-np.pi, np.pi), ylim=(-np.pi, np.pi), aspect="equal")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks([-np.pi, 0, np.pi], ["−π", "0", "π"])


def draw_diagram(axes: Axes, diagrams: Sequence[Floats], title: str, size: float = 9) -> None:
    """Plot the persistence diagrams of H₀, H₁ and H₂. Loops and voids count where the background is shaded."""
    high = max([LONGEST_DEATH, *(1.05 * bars.max() for bars in diagrams if len(bars))])
    axes.fill_between([0, LATEST_BIRTH], [SHORTEST_LIFE, LATEST_BIRTH + SHORTEST_LIFE], high, color=RULE, linewidth=0)
    axes.plot([0, high], [0, high], color=QUIET, linewidth=0.6)
    for dimension, (bars, marker) in enumerate(zip(diagrams, "so^", strict=True)):
        if len(bars):
            look = {"color": colour(dimension), "marker": marker, "linewidths": 0, "rasterized": len(bars) > 200}
            axes.scatter(bars[:, 0], bars[:, 1], s=size, label=f"H{dimension}", **look)  # type: ignore[arg-type]
    style_axes(axes, title, "birth", "death", grid=False)
    axes.set(xlim=(-0.06, high), ylim=(-0.06, high), aspect="equal")
    if any(map(len, diagrams)):
        axes.legend(
            loc="lower right", fontsize=FONT_SIZE, frameon=False, handletextpad=0, borderpad=0, labelspacing=0.2
        )
