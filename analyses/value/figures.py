"""The pictures of `value`."""

import numpy as np
from matplotlib.figure import Figure

from ...reports.page import Section
from ...reports.style import FONT_SIZE, QUIET, colour, new_figure, plain_log_ticks, svg, tidy
from ..intervals import draw_band, figure_of
from .interventions import DIRECTIONS, Patching, Steering
from .probes import ValueProbes
from .tables import NAMES, ValueResults, full_tables

DIRECTION_NAMES = {"probe": "along the probe", "random": "a random direction", "state": "along the state"}


def pictures(study: ValueResults) -> list[Section]:
    figures = {f"Probes of {probed.operation}, by layer": probes_figure(probed) for probed in study.operations}
    if study.patching and study.patching.patches:
        figures["Where the first operand acts"] = patching_figure(study.patching)
    if study.steering and study.steering.steers:
        figures["Steering, by window"] = steering_figure(study.steering)
    return [*(Section(title, picture=svg(figure)) for title, figure in figures.items()), *full_tables(study)]


def probes_figure(probed: ValueProbes) -> Figure:
    """A column for each target: the error beside the controls', and what is read within a length."""
    targets = {name: target for name, target in probed.targets.items() if target}
    figure = new_figure(4.6)
    grid = figure.subplots(2, len(targets), squeeze=False, sharex=True, sharey="row")
    for (name, target), (above, below) in zip(targets.items(), grid.T, strict=True):
        probes, layers = target.layers, range(len(target.layers))
        above.plot(layers, [at.ridge.mse for at in probes], "o-", color=colour(0), markersize=3, label="ridge")
        above.plot(layers, [at.control.mse for at in probes], color=colour(1), label="same-length control")
        if mlp := {layer: at.mlp.mse for layer, at in enumerate(probes) if at.mlp}:
            above.plot(list(mlp), list(mlp.values()), "s", color=colour(2), markersize=3, label="MLP")
        above.axhline(target.length_alone.mse, color=QUIET, linestyle="--", linewidth=1, label="length alone")
        above.set_yscale("log")
        tidy(above, f"{NAMES[name]}: MSE of log₂")
        draw_band(below, layers, [at.within_length for at in probes], colour(3), "all values")
        draw_band(below, layers, [at.within_length_unseen for at in probes], colour(4), "new values")
        below.set_ylim(-0.3, 1.05)
        tidy(below, "R² within a length", "layer")
    plain_log_ticks(grid[0, 0].yaxis)
    handles = [handle for axes in grid[:, 0] for handle in axes.get_legend_handles_labels()[0]]
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False, fontsize=FONT_SIZE)
    return figure


def patching_figure(patching: Patching) -> Figure:
    tokens = list(dict.fromkeys(patch.token for patch in patching.patches))
    layers = sorted({patch.layer for patch in patching.patches})
    figure = new_figure(1.1 + 0.28 * len(tokens))
    panels = figure.subplots(1, 2, sharey=True)
    for axes, statistic in zip(panels, ("mean", "median"), strict=True):
        effects = np.array([figure_of(getattr(patch.effect, statistic)) for patch in patching.patches], dtype=float)
        axes.set_facecolor("0.7")
        cells = axes.pcolormesh(effects.reshape(len(tokens), len(layers)), cmap="RdBu", vmin=-1, vmax=1)
        step = -(-len(layers) // 16)
        axes.set_xticks(np.arange(len(layers))[::step] + 0.5, map(str, layers[::step]))
        axes.set_yticks(np.arange(len(tokens)) + 0.5, tokens)
        tidy(axes, f"{statistic} effect of a patch (grey: undefined)", "layer")
        axes.grid(visible=False)
    panels[0].invert_yaxis()
    figure.colorbar(cells, ax=panels, extend="both", aspect=12).ax.tick_params(labelsize=FONT_SIZE - 1, colors=QUIET)
    return figure


def steering_figure(steering: Steering) -> Figure:
    figure = new_figure(2.8)
    deltas = dict.fromkeys(steer.delta for steer in steering.steers)
    for axes, delta in zip(figure.subplots(1, 2, sharey=True), deltas, strict=True):
        for index, direction in enumerate(DIRECTIONS):
            steers = [steer for steer in steering.steers if (steer.delta, steer.direction) == (delta, direction)]
            starts, shares = [steer.first_layer for steer in steers], [steer.effect.moved_with for steer in steers]
            aside = 0.1 * (index - 1) * (len(starts) == 1)  # or the intervals of a lone window would hide one another
            draw_band(axes, [start + aside for start in starts], shares, colour(index), DIRECTION_NAMES[direction])
        axes.set_ylim(-0.02, 1.02)
        tidy(axes, f"δ = {delta:+g}: share of answers that {'rise' if delta > 0 else 'fall'}", "window's first layer")
    handles = axes.get_legend_handles_labels()[0]
    figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False, fontsize=FONT_SIZE)
    return figure
