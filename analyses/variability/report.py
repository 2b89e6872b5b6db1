"""The tables and figure of `--analysis variability`."""

from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ...core.formatting import MISSING, count, fixed, printable
from ...probes.variability import GEOMETRIES, MEASURES, OUTLIER_FACTOR, SCALAR_RANGE, Variability, VariabilityStats
from ...reports.page import Section
from ...reports.sheets import Line, Sheet
from ...reports.style import QUIET, RULE, add_legend, colour, new_figure, plain_log_ticks, style_axes
from ..intervals import draw_band, value_of, with_interval

NAMES = {"eucl": "V_eucl", "residual": "V_residual", "proj": "V_proj", "off_axis": "V_off_axis"}
LEGEND = {"eucl": "Euclidean V", "residual": "residual V", "proj": "on-axis V", "off_axis": "off-axis V"}
DISTANCES = {"linear": "|Δn|", "log": "|Δ log n|", "sqrt": "|Δ √n|"}


@dataclass(frozen=True)
class VariabilitySetup:
    """The sentences and numbers that were read, and their counts in the corpus."""

    sentences: list[str]
    magnitudes: list[int]
    corpus: str | None
    corpus_tokens: int | None
    counts: list[int] | None
    notes: list[str]


def metrics(found: Variability) -> dict[str, float | None]:
    top = found.upper_half
    alphas = {f"alpha/{name}": value_of(scaling.alpha) for name, scaling in top.scaling.items()}
    return alphas | {f"geometry/{name}": test.r if test else None for name, test in top.geometry.items()}


def rows(found: Variability) -> list[dict[str, float | None]]:
    """Return a row of the frame for each layer: α of each measure, and r of each geometry."""
    return [
        {"layer": number}
        | {f"alpha_{name}": value_of(scaling.alpha) for name, scaling in layer.scaling.items()}
        | {f"r_{name}": test.r if test else None for name, test in layer.geometry.items()}
        for number, layer in enumerate(found.layers)
    ]


def tables(setup: VariabilitySetup, found: Variability) -> list[Section]:
    first, last = found.upper_layers[0], found.upper_layers[-1]
    where = f"mean of layers {first} to {last}" if last > first else f"layer {last}"
    return [
        Section(f"α in V ∝ n^α, {where}", sheet=_alpha_sheet(setup, found)),
        _frequency(setup, found.upper_half, f"V and corpus frequency, {where}"),
        Section(f"Geometry of the centroids, {where}", sheet=_geometry_sheet(found.upper_half)),
        Section("α and geometry by layer", sheet=_layer_sheet(found)),
    ]


def pictures(setup: VariabilitySetup, found: Variability) -> list[Section]:
    return [Section("Spread, α and geometry", picture=variability_figure(setup, found))]


def _alpha_sheet(setup: VariabilitySetup, found: Variability) -> Sheet:
    lines, upper = [], [found.layers[layer] for layer in found.upper_layers]
    for name, scaling in found.upper_half.scaling.items():
        slopes = with_interval(scaling.alpha, 3), with_interval(scaling.alpha_theil_sen, 3)
        lines.append(Line([NAMES[name], *slopes, fixed(found.depth_rho[name], 2)]))
    alphas = {NAMES[name]: at.alpha.value for name, at in found.upper_half.scaling.items() if at.alpha}
    scalar = ", ".join(name for name, alpha in alphas.items() if SCALAR_RANGE[0] <= alpha <= SCALAR_RANGE[1])
    notes = [
        f"Scalar variability is α from {SCALAR_RANGE[0]} to {SCALAR_RANGE[1]}: here, {scalar or 'no measure'}. "
        f"On-axis α (V_proj) less off-axis α is {with_interval(found.upper_half.on_minus_off_axis, 3)}.",
        f"The 95% intervals resample the {len(setup.magnitudes)} magnitudes. Other sentences than these can give "
        f"another α: {' | '.join(map(printable, setup.sentences[:5]))}{' | ...' * (len(setup.sentences) > 5)}",
    ]
    for name in MEASURES:
        fitted = [layer for layer in upper if layer.scaling[name].alpha]
        if len(fitted) < len(upper):
            notes.append(f"{NAMES[name]} is 0 in {len(upper) - len(fitted)} of these layers, which have no α.")
        if dropped := sorted({n for layer in fitted for n in layer.dropped[name]}):
            notes.append(
                f"{NAMES[name]} leaves out n = {', '.join(map(str, dropped))} in some of these layers, "
                f"for being 0 or over {OUTLIER_FACTOR} times the median."
            )
    return Sheet(["measure", "least squares", "Theil-Sen", "ρ with depth"], lines, [*notes, *setup.notes])


def _frequency(setup: VariabilitySetup, top: VariabilityStats, title: str) -> Section:
    if setup.counts is None:
        return Section(title, "There is no corpus to count the numbers in. Name a store with --corpus.")
    lines = [
        Line([NAMES[name], with_interval(at.frequency_rho), with_interval(at.frequency_rho_given_magnitude)])
        for name, at in top.scaling.items()
    ]
    note = (
        f"The magnitudes stand {min(setup.counts):,} to {max(setup.counts):,} times in "
        f"{count(setup.corpus_tokens or 0)} tokens of {printable(setup.corpus)}. "
        "Small numbers are the frequent ones, so the partial ρ holds n fixed."
    )
    return Section(title, sheet=Sheet(["measure", "Spearman's ρ", "partial ρ"], lines, [note]))


def _geometry_sheet(top: VariabilityStats) -> Sheet:
    lines = [
        Line([DISTANCES[name], *((fixed(test.r, 3), fixed(test.p, 4)) if test else (MISSING, MISSING))])
        for name, test in top.geometry.items()
    ]
    best = top.best_geometry
    note = f"{DISTANCES[best]} fits best." if best else "The highest r could be chance, among three."
    return Sheet(["distance", "r", "Mantel p"], lines, [f"{note} p is against shuffling, not against the other two."])


def _layer_sheet(found: Variability) -> Sheet:
    lines = []
    for number, layer in enumerate(found.layers):
        alphas = (fixed(value_of(scaling.alpha), 3) for scaling in layer.scaling.values())
        fits = (fixed(test.r if test else None, 2) for test in layer.geometry.values())
        lines.append(Line([str(number), *alphas, *fits]))
    header = ["layer", *(f"α {name}" for name in MEASURES), *(f"r {name}" for name in GEOMETRIES)]
    return Sheet(header, lines, ["Layer 0 is the embedding. Where V is 0 up to rounding, α is undefined."])


def variability_figure(setup: VariabilitySetup, found: Variability) -> Figure:
    figure = new_figure(2)
    spread, slopes, geometry = figure.subplots(1, 3)
    layers, shown = range(len(found.layers)), found.upper_layers[len(found.upper_layers) // 2]
    for index, name in enumerate(MEASURES):
        v = np.array(found.layers[shown].v[name])
        spread.plot(np.array(setup.magnitudes)[v > 0], v[v > 0], "o", color=colour(index), markersize=2.5)
        draw_band(slopes, layers, [layer.scaling[name].alpha for layer in found.layers], colour(index), LEGEND[name])
    if any(map(any, found.layers[shown].v.values())):
        spread.set(xscale="log", yscale="log")
        plain_log_ticks(spread.xaxis)
        plain_log_ticks(spread.yaxis)
    for index, (name, label) in enumerate(DISTANCES.items(), start=len(MEASURES)):
        fits = [test.r if (test := layer.geometry[name]) else np.nan for layer in found.layers]
        geometry.plot(layers, fits, "o-", color=colour(index), label=label, linewidth=1.1, markersize=2.5)
    geometry.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    for axes in (slopes, geometry):
        axes.axhline(0, color=QUIET, linewidth=0.8)
        axes.axvspan(found.upper_layers[0] - 0.5, layers[-1] + 0.5, color=RULE, alpha=0.4, linewidth=0, zorder=0)
    style_axes(spread, f"V at layer {shown}", "magnitude n")
    style_axes(slopes, "α, with its 95% interval", "layer (shaded: the upper half)")
    style_axes(geometry, "r of the centroids' distances", "layer")
    handles = [handle for axes in (slopes, geometry) for handle in axes.get_legend_handles_labels()[0]]
    add_legend(figure, handles, [str(handle.get_label()) for handle in handles])
    return figure
