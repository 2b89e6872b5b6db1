"""The figures of a comparison of families."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...reports.style import INK, RULE, TITLE_SIZE, add_colourbar, line_styles, new_figure, style_axes, wrapped
from ..comparison.conditions import in_plain_words
from ..manifold.figures import draw_diagram, draw_phases, square_grid
from .comparison import FamilyComparison
from .contrasts import Distances
from .networks import Family

MOST_NEURONS = 5000
MOST_FAMILIES_SIDE_BY_SIDE = 8


def figures(compared: FamilyComparison) -> dict[str, Figure]:
    """Return the figures that have something to show, by the name of their file."""
    families = [family for family in compared.families if family.networks]
    if not families:
        return {}
    colours = [style.colour for style in line_styles([family.kind for family in families])]
    found = {"cka": _cka(families, colours), "phases": _phases(families, colours), "diagrams": _diagrams(families)}
    if len(compared.diagrams.networks) > 1 or len(compared.phases.networks) > 1:
        found["distances"] = _distances(compared)
    return found


def _cka(families: Sequence[Family], colours: Sequence[str]) -> Figure:
    labels = [wrapped(in_plain_words(family.label), 2.2) for family in families]
    figure = new_figure(0.5 + len(families) * (0.25 + 0.1 * max(label.count("\n") for label in labels)))
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, ideal in zip(panels, ("disc", "torus"), strict=True):
        for row, family in enumerate(families):
            values = [cka[ideal] for network in family.networks if (cka := network.figures["layers"][0]["cka"])]
            heights = row + np.linspace(-0.25, 0.25, len(values) + 2)[1:-1]
            axes.scatter(values, heights, s=10, color=colours[row], alpha=0.8, linewidths=0)
            if family.published:
                axes.vlines(family.published[ideal], row - 0.4, row + 0.4, color=INK, linewidth=0.8)
        style_axes(axes, f"CKA with an ideal {ideal}")
    panels[0].set_yticks(range(len(families)), labels)
    panels[0].set_ylim(len(families) - 0.5, -0.5)
    return figure


def _phases(families: Sequence[Family], colours: Sequence[str]) -> Figure:
    figure, panels = _titled_panels(families)
    for (axes, title), family, ink in zip(panels, families, colours, strict=True):
        pooled = np.concatenate([network.phases for network in family.networks])
        draw_phases(axes, [(np.random.default_rng(0).permutation(pooled)[:MOST_NEURONS], ink)], title, size=2)
    return figure


def _diagrams(families: Sequence[Family]) -> Figure:
    (figure, panels), nothing = _titled_panels(families), np.empty((0, 2))
    for (axes, title), family in zip(panels, families, strict=True):
        every = [network.diagrams for network in family.networks if network.diagrams]
        pooled = [np.concatenate([nothing, *(own[index] for own in every)]) for index in range(2)]
        draw_diagram(axes, [nothing, *pooled], title, size=6)
    return figure


def _titled_panels(families: Sequence[Family]) -> tuple[Figure, list[tuple[Axes, str]]]:
    """Return a figure, and a square panel and a title for each family."""
    figure, grid = square_grid(len(families))
    rows, columns = grid[0].get_gridspec().get_geometry()  # type: ignore[union-attr]
    width = figure.get_figwidth() / columns - 0.45
    titles = [wrapped(in_plain_words(family.label), width, TITLE_SIZE) for family in families]
    figure.set_figheight(figure.get_figheight() + 0.13 * rows * max(title.count("\n") for title in titles))
    return figure, list(zip(grid, titles, strict=True))


def _distances(compared: FamilyComparison) -> Figure:
    """Draw the two distance matrices: side by side, or one above the other if the families' names need the room."""
    families = compared.families
    many = len(families) > MOST_FAMILIES_SIDE_BY_SIDE
    figure = new_figure(max(8, 0.3 * len(families)) if many else max(2.3, 0.4 * len(families)))
    first, second = figure.subplots(2, 1) if many else figure.subplots(1, 2)
    _draw_matrix(first, compared.diagrams, families, "Bottleneck distance", 2.8 if many else 1)
    _draw_matrix(second, compared.phases, families, "MMD² of the phases", 2.8 if many else 1)
    return figure


def _draw_matrix(axes: Axes, distances: Distances, families: Sequence[Family], title: str, label_width: float) -> None:
    style_axes(axes, title, grid=False)
    axes.set(xticks=[], yticks=[], facecolor=RULE)
    if not np.isfinite(distances.matrix).any():
        return
    image = axes.imshow(distances.matrix, vmin=0, interpolation="none", aspect="auto")  # a fixed one cuts names off
    add_colourbar(image, [axes], shrink=0.7)
    blocks = {family.label: rows for family in families if (rows := distances.rows_of(family))}
    labels = [wrapped(in_plain_words(label), label_width) for label in blocks]
    axes.set_yticks([np.mean(rows) for rows in blocks.values()], labels)
    for rows in list(blocks.values())[1:]:
        axes.axhline(rows[0] - 0.5, color="white", linewidth=0.6)
        axes.axvline(rows[0] - 0.5, color="white", linewidth=0.6)
