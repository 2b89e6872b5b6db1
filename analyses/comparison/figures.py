"""The figures of a comparison of runs: its summary picture, its spectra and curves, and κ against scale."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator, PercentFormatter
from numpy.typing import NDArray

from ...core import formatting
from ...experiment.identity import STEPS, condition_of
from ...experiment.rates import RATE_KEYS
from ...experiment.traits import describe
from ...probes.results import GEOMETRIC_KAPPA, metric_key
from ...reports import style
from ...reports.curves import Curve, Panel, curves_figure
from ...reports.summary import KAPPA_COLOURS, Cell, Reference, SummaryGroup, SummaryRow, summary_figure
from ..embeddings.figures import PlotData, measure_panel, over_median, structure_figure
from .analysis import Comparison, Condition, by_rows
from .conditions import SIZE_KEYS
from .published import PARAMETERS, PUBLISHED_PERIODS, published_tokens
from .tables import shared_by

MARKERS = "osD^v<>PXph*dH8."
ROW, MARGINS, WIDEST_LABEL = 0.125, 1.0, 3.4  # of the overview, in inches
COLUMNS = 100  # of the overview

LOSSES = {"Training loss": None, "Held-out loss": "loss", "Held-out loss on numbers": "loss_numbers"}
MOST_PANELS = 4  # of one loss

# The settings in which the sizes of one recipe may differ.
SCALE_KEYS = {*SIZE_KEYS, "model.heads", "model.kv_heads", "model.state", STEPS, "train.batch", "log.held_out_rows"}
# These are the same at every size, or else all go with this power of the width, by the rule in docs/sizes.md.
POWERS_OF_WIDTH = dict.fromkeys(RATE_KEYS, -1) | {"data.context": 1}

PAPER = Reference("The paper's κ", "at 300M parameters", [f"mod {period}" for period in PUBLISHED_PERIODS])
PLANTED = Reference("What was planted", "a hint of n mod 10")


def summary_picture(comparison: Comparison) -> Figure:
    """Draw the picture that opens a report. On synthetic text, what was planted takes the place of the paper's κ."""
    groups = []
    for group, conditions in comparison.groups.items():
        rows = [_summary_row(condition, comparison.periods) for condition in conditions]
        reference = (PLANTED if group.is_planted else PAPER) if any(row.references for row in rows) else None
        groups.append(SummaryGroup(rows, group.title, shared_by(conditions), reference))
    counts = sorted({len(condition.seeds) for condition in comparison.conditions})
    seeds = " to ".join(map(str, dict.fromkeys([counts[0], counts[-1]])))
    base = statistics.mode(condition.period for condition in comparison.conditions)
    return summary_figure(groups, base, f"mean ± sd of {seeds} seeds" if counts[-1] > 1 else "one seed")


def _summary_row(condition: Condition, periods: Sequence[int]) -> SummaryRow:
    means = {period: condition.means.get(metric_key("kappa", period)) for period in periods}
    kappas = {period: Cell(kappa.mean, kappa.sd) if kappa else Cell(None) for period, kappa in means.items()}
    references: list[Cell] = []
    if hints := condition.hints:
        references = [Cell(100 if hints.kept else 0, words=str(hints))]
    elif (paper := condition.published) and paper.kappa_range:
        references = [Cell(statistics.fmean(paper.kappa_range), words=paper.kappas_in_words)]
    elif paper:
        references = [*map(Cell, paper.kappa.values())]
    # The caption of a run that is in no mean already says why.
    caveat = condition.shown_verdict.caveat if condition.is_finished or condition.first.by_construction else ""
    label = condition.caption + (f" ({caveat})" if caveat else "")
    return SummaryRow(label, *_spectrum(condition), kappas, references)


def _spectrum(condition: Condition) -> tuple[int, list[float]]:
    """Return how many numbers were probed, and the seeds' mean spectrum, each over its own median."""
    spectra = [_mean([over_median(f.spectrum).tolist() for f in seed if f.spectrum]) for seed in condition.seeds]
    return max(final.n for final in condition.finals), _mean(spectra)


def mean_structure_figure(comparison: Comparison, styles: Sequence[style.LineStyle]) -> Figure:
    """Draw each condition's spectrum, κ and Fisher eigenvalues."""
    return structure_figure(list(map(_plot_data, comparison.conditions, styles)))


def _plot_data(condition: Condition, line: style.LineStyle) -> PlotData:
    kappas = {t: kappa for t in condition.first.periods if (kappa := condition.means.get(metric_key("kappa", t)))}
    fishers = [[final.fisher() for final in seed] for seed in condition.seeds]
    shuffled = _mean([_mean([[ratio] for _, ratio in seed if ratio is not None]) for seed in fishers])
    return PlotData(
        condition.caption,
        *_spectrum(condition),
        kappas={period: kappa.mean for period, kappa in kappas.items()},
        kappa_intervals={t: (k.mean - k.sd, k.mean + k.sd) for t, k in kappas.items() if k.sd is not None},
        eigenvalues=_mean([_mean([values for values, _ in seed]) for seed in fishers]),
        shuffled=shuffled[0] if shuffled else None,
        period=condition.period,
        colour=line.colour,
    )


def _mean(by_seed: Sequence[Sequence[float]]) -> list[float]:
    """Return the mean of each value over the seeds that have any, or [] if they have different numbers of them."""
    by_seed = [values for values in by_seed if values]
    return np.mean(by_seed, axis=0).tolist() if len({len(values) for values in by_seed}) == 1 else []


def curve_figures(comparison: Comparison, styles: Sequence[style.LineStyle]) -> dict[str, Figure]:
    def curves(key: str) -> list[Curve]:
        return [
            Curve(condition.caption, line, key, condition.logs, condition.first.fork)
            for condition, line in zip(comparison.conditions, styles, strict=True)
            if not condition.first.is_baseline
        ]

    def measure(name: str, period: int, title: str) -> Panel:
        return replace(measure_panel(name, curves(metric_key(name, period))), title=title)

    panels = {
        "course": [
            *(measure("prominence", t, f"Prominence at T = {t}") for t in comparison.periods),
            *(measure("kappa", t, f"κ mod {t}, %") for t in comparison.periods),
        ],
        "accuracy": [
            Panel("Exact match in training, %", curves("train/exact_match"), percent_of=1),
            Panel("Exact match held out, %", curves("held_out/exact_match"), percent_of=1),
        ],
        "loss": list(_loss_panels(comparison, styles)),
    }
    return {name: figure for name, own in panels.items() if (figure := curves_figure(own))}


def _loss_panels(comparison: Comparison, styles: Sequence[style.LineStyle]) -> Iterator[Panel]:
    """Yield a panel for each loss and each set of rows. A loss that would need too many is left out."""
    lines = dict(zip(comparison.conditions, styles, strict=True))

    def curve(condition: Condition, name: str | None) -> Curve:
        has_control = condition.first.config.get("data.perturbation", "none") != "none"
        key = f"{'held_out_original' if has_control else 'held_out'}/{name}" if name else "train/loss"
        # A branch's log begins with its parent's, whose rows may have been others.
        start = branch.step + 1 if (branch := condition.first.branch) else 0
        logs = [[row for row in log if row["step"] >= start] for log in condition.logs]
        return Curve(condition.caption, lines[condition], key, logs)

    for title, name in LOSSES.items():
        sets = by_rows(comparison.conditions, in_training=name is None)
        for rows, group in sets.items() if len(sets) <= MOST_PANELS else ():
            yield Panel(replace(rows, words=(title,)).caption, [curve(each, name) for each in group], log=True)


class Scale(NamedTuple):
    tokens: int
    parameters: int


Ladder = list[Condition]
"""The conditions that one line of the figure joins, from the smallest up."""


def scaling_figure(comparison: Comparison) -> Figure | None:
    """Draw κ at each period against tokens, and below against parameters.

    Return None if no model was trained at two scales, or if there are more lines than markers to tell them apart.
    """
    groups = _by_traits(comparison.conditions)
    named = [ladder for group in groups for ladder in _ladders(group)]
    if all(len(set(map(_scale, group))) == 1 for group in groups) or len(named) > len(MARKERS):
        return None
    labels, ladders = [label for label, _ in named], [ladder for _, ladder in named]
    periods = sorted({period for group in groups for period in group[0].first.headline_periods})
    figure, grid = style.panel_grid(2 * len(periods), len(periods), row_height=1.65)
    looks = _looks(ladders)
    published = {next((each for each in group if each.published), None) for group in groups} - {None}
    for index, axes in enumerate(grid):
        measure, period = Scale._fields[index // len(periods)], periods[index % len(periods)]
        for ladder, look in zip(ladders, looks, strict=True):
            _draw_ours(axes, ladder, measure, period, look)
            if rung := next((rung for rung in ladder if rung in published), None):
                _draw_published(axes, rung, measure, period, look)
        _style_panel(axes, measure, period)
    lowest = min(0, *(axes.dataLim.ymin for axes in grid))
    for axes in grid:
        axes.set_ylim(lowest - 5, 105)
    handles = [Line2D([], [], **look) for look in looks]
    if published:
        handles.append(Line2D([], [], **_hollow({"color": style.INK, "marker": "o"})))
        labels.append("hollow: published")
    style.add_legend(figure, handles, labels)
    return figure


def _scale(condition: Condition) -> Scale:
    return Scale(condition.first.info.get("tokens") or 0, condition.first.parameters.get("total") or 0)


def _by_traits(conditions: Sequence[Condition]) -> list[list[Condition]]:
    """Group the sound models that have a κ by task, architecture, optimizer and control, each group by its scale."""
    sound = (c for c in conditions if c.is_finished and metric_key("kappa", c.period) in c.means and all(_scale(c)))
    models = (condition for condition in sound if not (condition.first.is_baseline or condition.first.branch))
    return [sorted(group, key=_scale) for group in _grouped(models, lambda c: tuple(c.first.traits.values()))]


def _ladders(group: list[Condition]) -> list[tuple[str, Ladder]]:
    """Join and name the sizes of each recipe, if each is larger than the last. A line through a grid would mislead."""
    lines: list[list[Condition]] = []
    for rungs in min(_grouped(group, _recipe), _grouped(group, partial(_recipe, follows_width=True)), key=len):
        rises = all(low != high and low.parameters <= high.parameters for low, high in pairwise(map(_scale, rungs)))
        lines += [rungs] if rises else [[rung] for rung in rungs]
    if len(lines) == 1:
        return [(describe(group[0].first.traits), group)]
    return [(" to ".join(dict.fromkeys([rungs[0].caption, rungs[-1].caption])), rungs) for rungs in lines]


def _recipe(condition: Condition, follows_width: bool = False) -> str:
    """Return all that made a condition, other than its size."""
    own = condition_of(condition.first)
    width = own["model.width"] if follows_width else 1
    own |= {key: f"{own[key] / width**power:.4g}" for key, power in POWERS_OF_WIDTH.items() if own.get(key)}
    return repr(sorted(pair for pair in own.items() if pair[0] not in SCALE_KEYS))


def _grouped(conditions: Iterable[Condition], key: Callable[[Condition], Hashable]) -> list[list[Condition]]:
    groups = defaultdict(list)
    for condition in conditions:
        groups[key(condition)].append(condition)
    return list(groups.values())


def _looks(ladders: Sequence[Ladder]) -> list[dict[str, Any]]:
    """Return each line's look. Lines of one colour differ by their markers, since a lone point has no dashes."""
    looks, uses = [], Counter[str]()
    for line in style.line_styles([ladder[0].first.traits["model"] for ladder in ladders]):
        marker = MARKERS[uses[line.colour]]
        looks.append({"color": line.colour, "linestyle": line.dashes, "marker": marker, "ms": 3.5, "lw": 1.1})
        uses[line.colour] += 1
    return looks


def _hollow(look: dict[str, Any]) -> dict[str, Any]:
    return look | {"linestyle": "none", "markerfacecolor": "none", "markeredgewidth": 0.9, "ms": 5.5}


def _draw_ours(axes: Axes, ladder: Ladder, measure: str, period: int, look: dict[str, Any]) -> None:
    key = metric_key("kappa", period)
    points = [(getattr(_scale(rung), measure), rung.means[key]) for rung in ladder if key in rung.means]
    axes.plot([x for x, _ in points], [kappa.mean for _, kappa in points], **look)
    for x, kappa in points:
        if kappa.sd:
            axes.vlines(x, kappa.mean - kappa.sd, kappa.mean + kappa.sd, color=look["color"], linewidth=0.7)


def _draw_published(axes: Axes, condition: Condition, measure: str, period: int, look: dict[str, Any]) -> None:
    """Mark the paper's κ, or both ends of its range where it gives only that."""
    if condition.published and period in PUBLISHED_PERIODS:
        x = getattr(Scale(published_tokens(condition.first), PARAMETERS), measure)
        kappas = condition.published.kappa_range or [condition.published.kappa[period]]
        axes.plot([x] * len(kappas), kappas, **_hollow(look))


def _style_panel(axes: Axes, measure: str, period: int) -> None:
    axes.axhline(GEOMETRIC_KAPPA, color=style.QUIET, linewidth=0.6, linestyle="--", zorder=1)
    axes.set_xscale("log")
    low, high = axes.dataLim.intervalx
    axes.set_xlim(low / 1.6, high * 1.6)
    axes.xaxis.set_major_locator(LogLocator(subs=(1,) if high > 30 * low else (1, 3), numticks=6))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: formatting.count(value)))
    style.style_axes(axes, f"κ mod {period}, %", measure)


def overview_figure(comparison: Comparison) -> Figure:
    """Draw κ at the base over training, as a row of colour for each condition. It stands in for too many curves."""
    conditions = [condition for group in comparison.groups.values() for condition in group]
    labels = [style.wrapped(condition.caption, WIDEST_LABEL) for condition in conditions]
    edges = np.cumsum([0, *(label.count("\n") + 1 for label in labels)])
    figure = style.new_figure(MARGINS + ROW * edges[-1])
    axes, moments = figure.add_subplot(), np.linspace(0, 1, COLUMNS + 1)
    kappas = np.array([_kappa_over_training(condition) for condition in conditions])
    image = axes.pcolormesh(moments, edges, kappas, cmap=KAPPA_COLOURS, vmin=0, vmax=100, rasterized=True)
    axes.set(ylim=(edges[-1], 0), yticks=(edges[:-1] + edges[1:]) / 2, yticklabels=labels)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    style.style_axes(axes, f"κ at {comparison.base}, %", "share of training", grid=False)
    style.add_colourbar(image, [axes], aspect=8 * figure.get_figheight())
    return figure


def _kappa_over_training(condition: Condition) -> NDArray[np.float64]:
    """Return the seeds' mean κ at the probe nearest to each of COLUMNS moments. It is NaN where the log has ended."""
    key = metric_key("kappa", condition.period)
    tokens, by_seed = Curve("", style.LineStyle(), key, condition.logs).points()
    budget = condition.first.info.get("tokens") or max(tokens, default=0)
    if len(tokens) < 2 or not budget:
        return np.full(COLUMNS, np.nan)
    moments, probed = (np.arange(COLUMNS) + 0.5) / COLUMNS, np.array(tokens) / budget
    nearest = np.abs(moments[:, None] - probed).argmin(axis=1)
    return np.where(moments <= probed[-1], np.mean(by_seed, axis=1)[nearest], np.nan)
