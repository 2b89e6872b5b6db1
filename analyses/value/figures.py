"""The figures of `--analysis value`."""

import numpy as np
from matplotlib.figure import Figure

from ...reports.page import Section
from ...reports.style import QUIET, add_colourbar, add_legend, colour, new_figure, plain_log_ticks, style_axes
from ..intervals import draw_band, value_of
from .interventions import DIRECTIONS, Patching, Steering
from .probes import ValueProbes
from .tables import NAMES, ValueResults, full_tables

DIRECTION_NAMES = {"probe": "along the probe", "random": "a random direction", "state": "along the state"}


def pictures(results: ValueResults) -> list[Section]:
    figures = {f"Probes of {probed.operation}, by layer": probes_figure(probed) for probed in results.operations}
    if results.patching and results.patching.patches:
        figures["Where the first operand acts"] = patching_figure(results.patching)
    if results.steering and results.steering.steers:
        figures["Steering, by window"] = steering_figure(results.steering)
    return [*(Section(title, picture=figure) for title, figure in figures.items()), *full_tables(results)]


def probes_figure(probed: ValueProbes) -> Figure:
    """Draw a column for each target: the probes' errors above, and R² within a length below."""
    targets = {name: target for name, target in probed.targets.items() if target}
    figure = new_figure(3)
    grid = figure.subplots(2, len(targets), squeeze=False, sharex=True, sharey="row")
    for (name, target), (above, below) in zip(targets.items(), grid.T, strict=True):
        probes, layers = target.layers, range(len(target.layers))
        above.plot(
            layers, [at.ridge.mse for at in probes], "o-", color=colour(0), markersize=2.5, lw=1.1, label="ridge"
        )
        above.plot(layers, [at.control.mse for at in probes], color=colour(1), lw=1.1, label="same-length control")
        if mlp := {layer: at.mlp.mse for layer, at in enumerate(probes) if at.mlp}:
            above.plot(list(mlp), list(mlp.values()), "s", color=colour(2), markersize=2.5, label="MLP")
        above.axhline(target.length_alone.mse, color=QUIET, linestyle="--", linewidth=1, label="length alone")
        above.set_yscale("log")
        style_axes(above, NAMES[name], ylabel="MSE of log₂" if above is grid[0, 0] else "")
        draw_band(below, layers, [at.within_length for at in probes], colour(3), "all values")
        draw_band(below, layers, [at.within_length_unseen for at in probes], colour(4), "new values")
        below.set_ylim(-0.3, 1.05)
        style_axes(below, xlabel="layer", ylabel="R² within a length" if below is grid[1, 0] else "")
    plain_log_ticks(grid[0, 0].yaxis)
    handles = [handle for axes in grid[:, 0] for handle in axes.get_legend_handles_labels()[0]]
    add_legend(figure, handles, [str(handle.get_label()) for handle in handles])
    return figure


def patching_figure(patching: Patching) -> Figure:
    tokens = list(dict.fromkeys(patch.token for patch in patching.patches))
    layers = sorted({patch.layer for patch in patching.patches})
    figure = new_figure(0.7 + 0.18 * len(tokens))
    panels = figure.subplots(1, 2, sharey=True)
    for axes, statistic in zip(panels, ("mean", "median"), strict=True):
        effects = np.array([value_of(getattr(patch.effect, statistic)) for patch in patching.patches], dtype=float)
        axes.set_facecolor("0.7")
        cells = axes.pcolormesh(effects.reshape(len(tokens), len(layers)), cmap="RdBu", vmin=-1, vmax=1)
        step = -(-len(layers) // 16)
        axes.set_xticks(np.arange(len(layers))[::step] + 0.5, map(str, layers[::step]))
        axes.set_yticks(np.arange(len(tokens)) + 0.5, tokens)
        style_axes(axes, f"{statistic} effect of a patch (grey: undefined)", "layer", grid=False)
    panels[0].invert_yaxis()
    add_colourbar(cells, list(panels), extend="both", aspect=12)
    return figure


def steering_figure(steering: Steering) -> Figure:
    figure = new_figure(1.8)
    deltas = dict.fromkeys(steer.delta for steer in steering.steers)
    for axes, delta in zip(figure.subplots(1, 2, sharey=True), deltas, strict=True):
        for index, direction in enumerate(DIRECTIONS):
            steers = [steer for steer in steering.steers if (steer.delta, steer.direction) == (delta, direction)]
            starts, shares = [steer.first_layer for steer in steers], [steer.effect.moved_with for steer in steers]
            aside = 0.1 * (index - 1) * (len(starts) == 1)  # or the intervals of a lone window would hide one another
            draw_band(axes, [start + aside for start in starts], shares, colour(index), DIRECTION_NAMES[direction])
        axes.set_ylim(-0.02, 1.02)
        title = f"δ = {delta:+g}: share of answers that {'rise' if delta > 0 else 'fall'}"
        style_axes(axes, title, "window's first layer")
    add_legend(figure, *axes.get_legend_handles_labels())
    return figure
