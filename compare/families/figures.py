"""The pictures of a comparison of families."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...analyses.embeddings.figures import wrapped
from ...analyses.manifold.panels import DPI, draw_diagram, draw_phases
from ...reports.style import FONT_SIZE, INK, QUIET, RULE, colour, new_figure, tidy
from .comparison import Families
from .contrasts import Distances
from .networks import Family

PANELS_IN_A_ROW = 4
MOST_NEURONS = 5000
MOST_LINES = 20  # of a label, which may differ from the next only at its end


def figures(compared: Families) -> dict[str, Figure]:
    families = [family for family in compared.families if family.networks]
    if not families:
        return {}
    found = {"cka": _cka(families), "phases": _phases(families), "diagrams": _diagrams(families)}
    if len(compared.diagrams.networks) > 1 or len(compared.phases.networks) > 1:
        found["distances"] = _distances(compared)
    return found


def _cka(families: Sequence[Family]) -> Figure:
    figure = new_figure(0.9 + 0.36 * len(families))
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, ideal in zip(panels, ("disc", "torus"), strict=True):
        for row, family in enumerate(families):
            values = [cka[ideal] for network in family.networks if (cka := network.figures["layers"][0]["cka"])]
            heights = row + np.linspace(-0.25, 0.25, len(values) + 2)[1:-1]
            axes.scatter(values, heights, s=14, color=colour(row), alpha=0.7, linewidths=0)
            if family.published:
                axes.vlines(family.published[ideal], row - 0.4, row + 0.4, color=INK, linewidth=1)
        tidy(axes, f"CKA with an ideal {ideal}")
    panels[0].set_yticks(range(len(families)), [wrapped(family.label, 45, MOST_LINES) for family in families])
    panels[0].set_ylim(len(families) - 0.5, -0.5)
    return figure


def _phases(families: Sequence[Family]) -> Figure:
    figure = _grid(len(families))
    for axes, family, title in _panels(figure, families):
        pooled = np.concatenate([network.phases for network in family.networks])
        draw_phases(axes, [np.random.default_rng(0).permutation(pooled)[:MOST_NEURONS]], title, size=2)
    return figure


def _diagrams(families: Sequence[Family]) -> Figure:
    figure, nothing = _grid(len(families)), np.empty((0, 2))
    for axes, family, title in _panels(figure, families):
        every = [network.diagrams for network in family.networks if network.diagrams]
        pooled = [np.concatenate([nothing, *(own[index] for own in every)]) for index in range(2)]
        draw_diagram(axes, [nothing, *pooled], title, size=8)
    return figure


def _grid(panels: int) -> Figure:
    figure = new_figure(2.7 * math.ceil(panels / PANELS_IN_A_ROW))
    figure.set_dpi(DPI)
    return figure


def _panels(figure: Figure, families: Sequence[Family]) -> Iterator[tuple[Axes, Family, str]]:
    rows, columns = math.ceil(len(families) / PANELS_IN_A_ROW), min(len(families), PANELS_IN_A_ROW)
    for place, family in enumerate(families, start=1):
        yield figure.add_subplot(rows, columns, place), family, wrapped(family.label, 28, MOST_LINES)


def _distances(compared: Families) -> Figure:
    """One above the other once the names need the room."""
    many = len(compared.families) > 8
    figure = new_figure(12 if many else 3.9)
    panels = figure.subplots(2, 1) if many else figure.subplots(1, 2)
    _draw_matrix(panels[0], compared.diagrams, compared.families, "Bottleneck distance", 60 if many else 20)
    _draw_matrix(panels[1], compared.phases, compared.families, "MMD² of the phases", 60 if many else 20)
    return figure


def _draw_matrix(axes: Axes, distances: Distances, families: Sequence[Family], title: str, width: int) -> None:
    tidy(axes, title)
    axes.grid(False)
    axes.set(xticks=[], yticks=[], facecolor=RULE)
    if not np.isfinite(distances.matrix).any():
        return
    image = axes.imshow(distances.matrix, vmin=0, interpolation="none", aspect="auto")  # a fixed one cuts names off
    bar = axes.figure.colorbar(image, ax=axes, shrink=0.7)
    bar.ax.tick_params(labelsize=FONT_SIZE - 1, colors=QUIET)
    blocks = {family.label: rows for family in families if (rows := distances.rows_of(family))}
    axes.set_yticks(
        [np.mean(rows) for rows in blocks.values()], [wrapped(label, width, MOST_LINES) for label in blocks]
    )
    for rows in list(blocks.values())[1:]:
        axes.axhline(rows[0] - 0.5, color="white", linewidth=0.6)
        axes.axvline(rows[0] - 0.5, color="white", linewidth=0.6)
