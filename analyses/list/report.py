"""The JSON, table and figure of `--list`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

import numpy as np
from matplotlib.figure import Figure

from ...core.formatting import fixed, printable
from ...probes.list_shape import LEAST_FIT, SIGNIFICANT_P, ListShape
from ...probes.table import Floats
from ...reports.page import Section
from ...reports.sheets import Line, Sheet
from ...reports.style import CYCLIC_COLOURS, FONT_SIZE, RULE, panel_grid, style_axes, wrapped
from ..layer_choice import Layer, layer_key
from ..result import Result

HEADER = ("layer", "circle R²", "line R²", "line's bend", "shuffled R²", "p", "verdict")
NOTES = (
    "R² is the fit of the distances between the items. A line is open at its ends, and may bend into an arc. "
    "`shuffled` is the 95th percentile of the better fit when the order is shuffled.",
    f"A shape needs R² of at least {LEAST_FIT}, and p of at most {SIGNIFICANT_P}.",
)
ONLY_A_PICTURE = "The first two principal components, joined in order. Even a line can bend here, so trust the table."


def list_result(
    words: Sequence[str],
    where: str,
    rows: Mapping[Layer, Floats],
    shapes: Mapping[Layer, ListShape],
    notes: Sequence[str],
) -> Result:
    layers = [{"layer": layer, **asdict(shape)} for layer, shape in shapes.items()]
    text = printable(f'{len(words)} items from "{words[0]}" to "{words[-1]}"{where}.')
    return Result(
        figures={"items": list(words), "layers": layers},
        tables=[Section("The shape of a list", text, _sheet(shapes, notes))],
        draw=lambda: [Section("The list in a plane", ONLY_A_PICTURE, picture=_figure(words, rows, shapes))],
        metrics={f"{layer_key(each['layer'])}/{fit}": each[fit] for each in layers for fit in ("circle", "line")},
        rows=layers,
        index=("layer",),
    )


def _sheet(shapes: Mapping[Layer, ListShape], more: Sequence[str]) -> Sheet:
    lines, notes = [], [*NOTES]
    for layer, shape in shapes.items():
        fits = fixed(shape.circle, 2), fixed(shape.line, 2), f"{shape.bend:.0f}°", fixed(shape.shuffled, 2)
        lines.append(Line([str(layer), *fits, fixed(shape.p, 4), shape.verdict]))
    if any(shape.verdict == "undecided" for shape in shapes.values()):
        notes.append("undecided: the items are in order, but it is unclear whether the ends meet.")
    if any(shape.verdict == "neither" and shape.p <= SIGNIFICANT_P for shape in shapes.values()):
        notes.append("neither, with a small p: the order shows, but most of the distances have other causes.")
    return Sheet(HEADER, lines, [*notes, *more])


def _figure(words: Sequence[str], rows: Mapping[Layer, Floats], shapes: Mapping[Layer, ListShape]) -> Figure:
    figure, grid = panel_grid(len(rows), most_columns=4, row_height=2.4 if len(rows) == 1 else 1.7)
    colours = CYCLIC_COLOURS(np.arange(len(words)) / len(words))
    for axes, (layer, own) in zip(grid, rows.items(), strict=True):
        left, singular, _ = np.linalg.svd(np.pad(own, ((0, 0), (0, 1))), full_matrices=False)  # one column has a plane
        x, y = (left * singular).T[:2]
        axes.plot(x, y, color=RULE, linewidth=1, zorder=1)
        axes.scatter(x, y, s=10, c=colours)
        for end, side in ((0, "bottom"), (-1, "top")):
            axes.text(x[end], y[end], wrapped(printable(words[end][:20]), 1), size=FONT_SIZE, ha="center", va=side)
        name = f"layer {layer}" if isinstance(layer, int) else layer
        style_axes(axes, f"{name}: {shapes[layer].verdict}", grid=False)
        axes.set(xticks=[], yticks=[], xmargin=0.2, ymargin=0.15)
        axes.set_aspect("equal", "datalim")
    return figure
