"""The pictures of `--analysis manifold`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...probes.manifolds import Layer, Logits
from ...probes.period_plane import PeriodPlane
from ...probes.shapes import Shape
from ...probes.table import Floats
from ...probes.umap_layout import umap_layout
from ...reports.page import Section
from ...reports.style import FONT_SIZE, INK, QUIET, new_figure, svg
from .panels import DPI, draw_diagram, draw_phases
from .tables import caption

UMAP_POINTS = 700
ROW_HEIGHT = 2.3
PANELS_IN_A_ROW = 4


@dataclass(frozen=True, eq=False)
class View:
    label: str
    shape: Shape
    points: Floats
    turns: Floats
    """Each point's place on the circle of colours, from 0 to 1."""


def of_network(modulus: int, layers: Sequence[Layer], logits: Logits) -> list[Section]:
    sums = np.indices((modulus, modulus)).sum(axis=0).ravel()

    def view(label: str, shape: Shape, frequency: int) -> View:
        return View(label, shape, shape.cloud.points, sums * frequency % modulus / modulus)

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
        f"UMAP shows {UMAP_POINTS} of the pairs at most; it tears and bends what it shows, and no figure rests on it."
    )
    phases = "A point is a neuron, and a colour a key frequency. The diagonal makes a disc, and a full square a torus."
    return [
        *([Section("The clouds", clouds, picture=svg(_views_figure(views)))] if views else []),
        Section("Phase pairs", phases, picture=svg(_phase_figure(layers))),
    ]


def of_plane(plane: PeriodPlane, control: PeriodPlane) -> list[Section]:
    turns = np.arange(len(plane.points)) % plane.period / plane.period
    views = [View(label, own.shape, own.points, turns) for label, own in (("numbers", plane), ("shuffled", control))]
    text = f"The colour is n mod {plane.period}. Each number lies in a plane that was fitted without it."
    return [Section("The numbers in that plane", text, picture=svg(_views_figure(views, is_plane=True)))]


def _views_figure(views: Sequence[View], is_plane: bool = False) -> Figure:
    figure = new_figure(0.3 + ROW_HEIGHT * len(views))
    figure.set_dpi(DPI)
    for view, row in zip(views, figure.subplots(len(views), 3 if is_plane else 4, squeeze=False), strict=True):
        points, reach = view.points, float(np.abs(view.points).max())
        _draw_points(row[0], points[:, :2], view.turns, "the plane" if is_plane else "components 1 and 2", reach)
        if not is_plane:
            _draw_points(row[1], points[:, 2:4], view.turns, "components 3 and 4", reach)
        some = np.random.default_rng(0).permutation(len(points))[:UMAP_POINTS]
        layout = umap_layout(points[some])
        layout -= (layout.max(axis=0) + layout.min(axis=0)) / 2
        _draw_points(row[-2], layout, view.turns[some], "UMAP", float(np.abs(layout).max()))
        draw_diagram(row[-1], view.shape.homology.diagrams, "persistence")
        row[0].set_ylabel(f"{view.label}\n{caption(view.shape)}", fontsize=FONT_SIZE, color=INK, fontweight="bold")
    return figure


def _draw_points(axes: Axes, points: Floats, turns: Floats, title: str, reach: float) -> None:
    if points.shape[1] == 2:
        order = np.random.default_rng(0).permutation(len(points))  # so that no colour always lies on top
        x, y = points[order].T
        axes.scatter(x, y, c=turns[order], cmap="hsv", vmin=0, vmax=1, s=5, linewidths=0, rasterized=True)
    else:
        axes.text(0, 0, "a plane has none", ha="center", fontsize=FONT_SIZE - 1, color=QUIET)
    limits = (-1.05 * reach, 1.05 * reach)
    axes.set(xlim=limits, ylim=limits, xticks=[], yticks=[], aspect="equal", frame_on=False)
    axes.set_title(title, fontsize=FONT_SIZE + 0.5, color=INK)


def _phase_figure(layers: Sequence[Layer]) -> Figure:
    rows = math.ceil(len(layers) / PANELS_IN_A_ROW)
    figure = new_figure(2.6 * rows)
    figure.set_dpi(DPI)
    for place, layer in enumerate(layers, start=1):
        axes = figure.add_subplot(rows, min(len(layers), PANELS_IN_A_ROW), place)
        draw_phases(axes, [group.phases for group in layer.groups], layer.name)
    return figure
