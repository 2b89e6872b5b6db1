"""The rows, tables and figures of `value`."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import groupby

import numpy as np
from matplotlib.figure import Figure

from ...core.formatting import fixed, significant
from ...probes.value import FEWEST_IN_A_SPLIT
from ...reports.page import Section
from ...reports.sheets import Column, Row, Sheet, decimals, value_at, with_interval
from ...reports.style import (
    QUIET,
    add_colourbar,
    add_legend,
    colour,
    draw_band,
    new_figure,
    plain_log_ticks,
    style_axes,
)
from ..result import Result
from .experiments import DIRECTIONS, Patching, Steering, TargetProbes, ValueProbes

NAMES = {"first": "first operand", "second": "second operand", "result": "true result", "answer": "model's answer"}
LAYERS_IN_BRIEF = 4
HOW_TO_READ = (
    "Read R² beside its control: the same probe, with the values of random problems of the same length. "
    "Within length is the share of the error left by length that a probe removes: 0 is nothing, 1 is all. "
    "The best layer has the most of it on the validation prompts. Scores are on the test prompts, with 95% intervals."
)
DIRECTION_NAMES = {"probe": "along the probe", "random": "a random direction", "state": "along the state"}

BEST_LAYER_COLUMNS = (
    Column("layer", "layer"),
    Column("tested", "tested"),
    Column("R²", "ridge.r2", decimals(3)),
    Column("control R²", "control.r2", decimals(3)),
    Column("AAcc %", "ridge.aacc", decimals(1, scale=100)),
    Column("within length", "within_length", with_interval(2)),
)
EVERY_LAYER_COLUMNS = (
    Column("layer", "layer"),
    Column("ρ", "ridge.rho", decimals(4)),
    Column("R²", "ridge.r2", decimals(4)),
    Column("MSE", "ridge.mse", significant),
    Column("AAcc %", "ridge.aacc", decimals(1, scale=100)),
    Column("within length", "within_length", with_interval(2)),
    Column("on new values", "within_length_unseen", with_interval(2)),
)
PATCH_COLUMNS = (
    Column("token", "token"),
    Column("layer", "layer"),
    Column("prompts", "effect.prompts"),
    Column("no number", "effect.no_number"),
    Column("mean effect", "effect.mean", with_interval(2)),
    Column("median effect", "effect.median", with_interval(2)),
)
STEER_COLUMNS = (
    Column("layers", "name"),
    Column("with δ %", "effect.moved_with", with_interval(0, scale=100)),
    Column("against", "effect.moved_against"),
    Column("same", "effect.unchanged"),
    Column("no number", "effect.no_number"),
    Column("shift of log₂", "effect.log2_shift", with_interval(2)),
    Column("n", "effect.shifts"),
)


@dataclass
class ValueResults:
    """All that was measured. A part that was left out is None, or empty."""

    digits: list[int]
    pairs: int
    ridge: float
    probes: ValueProbes
    subtraction: ValueProbes | None = None
    prefix_digits: int | None = None
    prefixes: dict[int, TargetProbes] = field(default_factory=dict)
    patching: Patching | None = None
    steering: Steering | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def operations(self) -> list[ValueProbes]:
        return [self.probes, self.subtraction] if self.subtraction else [self.probes]


def value_result(results: ValueResults) -> Result:
    """Return the result, with a row for each operation, target and layer."""
    rows = [
        {"operation": probed.operation, "target": name, "layer": layer, **asdict(at)}
        for probed in results.operations
        for name, target in probed.targets.items()
        if target
        for layer, at in enumerate(target.layers)
    ]
    answers, targets = results.probes.answers, results.probes.targets
    metrics = {"exact": answers.exact / answers.asked} | {
        f"within_length/{name}": value_at(_best_row(target), "within_length.value") for name, target in targets.items()
    }
    index = ("operation", "target", "layer")
    return Result(asdict(results), _tables(results, rows), partial(_pictures, results, rows), metrics, rows, index)


def _best_row(target: TargetProbes | None) -> Row:
    """Return the scores of a target's best layer, which are all undefined if it could not be probed."""
    if target is None:
        return dict.fromkeys(("layer", "tested", "ridge", "control", "within_length"))
    return {"layer": target.best_layer, "tested": target.prompts[-1], **asdict(target.layers[target.best_layer])}


def _by_target(rows: Sequence[Row], operation: str) -> dict[str, list[Row]]:
    """Return the rows of each target that was probed, in the order of the layers."""
    own = (row for row in rows if row["operation"] == operation)
    return {target: list(layers) for target, layers in groupby(own, key=lambda row: row["target"])}


def _tables(results: ValueResults, rows: Sequence[Row]) -> list[Section]:
    sections = [
        _best_layers(results.probes, [HOW_TO_READ, *results.notes]),
        _by_layer(_by_target(rows, results.probes.operation)),
    ]
    if results.subtraction:
        sections.append(_best_layers(results.subtraction, []))
    if results.prefixes:
        sheet = _target_sheet("digits read", ((str(digits), target) for digits, target in results.prefixes.items()), [])
        sections.append(Section(f"Prefixes of a first operand of {results.prefix_digits} digits", sheet=sheet))
    if patching := results.patching:
        sections.append(_patching(patching, _a_few(patch.layer for patch in patching.patches)))
    if steering := results.steering:
        sections.append(_steering(steering, _a_few(steer.first_layer for steer in steering.steers)))
    return sections


def _pictures(results: ValueResults, rows: Sequence[Row]) -> list[Section]:
    """Return the figures, and the tables of every layer and window, which are too long for the terminal."""
    figures, tables = {}, []
    for probed in results.operations:
        targets = _by_target(rows, probed.operation)
        figures[f"Probes of {probed.operation}, by layer"] = _probes_figure(probed, targets)
        for name, own in targets.items():
            title = f"{probed.operation.capitalize()}, {NAMES[name]}: every layer"
            tables.append(Section(title, sheet=_every_layer(own), folded=True))
    if results.patching and results.patching.patches:
        figures["Where the first operand acts"] = _patching_figure([*map(asdict, results.patching.patches)])
        tables.append(_patching(results.patching))
    if results.steering and results.steering.steers:
        figures["Steering, by window"] = _steering_figure([*map(asdict, results.steering.steers)])
        tables.append(_steering(results.steering))
    return [*(Section(title, picture=figure) for title, figure in figures.items()), *tables]


def _best_layers(probed: ValueProbes, notes: list[str]) -> Section:
    answers = probed.answers
    counted = (
        f'Of {answers.asked:,} answers to "{probed.template}", {answers.exact:,} are exact and '
        f"{answers.an_operand:,} repeat an operand. {answers.no_number:,} are no number and {answers.not_positive:,} "
        "are not above 0: the probe of the answer leaves those out."
    )
    if (first := probed.targets["first"]) and (first.length_alone.r2 or 0) > 0.5:
        notes = [f"Length alone, with no model, gives the first operand R² {first.length_alone.r2:.3f}.", *notes]
    if not probed.targets["answer"]:
        counted += f" It was not fitted, since some split has under {FEWEST_IN_A_SPLIT} left."
    targets = ((NAMES[name], target) for name, target in probed.targets.items())
    return Section(
        f"Value in {probed.operation}, at the best layer", sheet=_target_sheet("log₂ of", targets, [*notes, counted])
    )


def _target_sheet(title: str, targets: Iterable[tuple[str, TargetProbes | None]], notes: list[str]) -> Sheet:
    rows: list[Row] = []
    for name, target in targets:
        rows.append(best := {"name": name, **_best_row(target)})
        if target and target.unseen < best["tested"]:
            unseen = {"tested": target.unseen, "within_length": best["within_length_unseen"]}
            rows.append({"name": "new values", "aside": True, **unseen})
    if notes and any("aside" in row for row in rows):
        notes = [*notes, "New values are those that no training prompt has, so that a probe cannot look them up."]
    return Sheet.of(rows, [Column(title, "name"), *BEST_LAYER_COLUMNS], notes)


def _by_layer(targets: dict[str, list[Row]]) -> Section:
    def both_scores(row: Row) -> str:
        return f"{fixed(row['ridge']['r2'], 3)} / {fixed(value_at(row, 'within_length.value'), 2):>5}"

    layers = enumerate(zip(*targets.values(), strict=True))
    lines = [{"layer": layer, **{row["target"]: row for row in own}} for layer, own in layers]
    notes = ["Layer 0 is the embedding. The page and the JSON have ρ, MSE, AAcc and the controls at every layer."]
    for name, rows in targets.items():
        if errors := [(row["ridge"]["mse"], row["mlp"]["mse"]) for row in rows if row["mlp"]]:
            ridge, mlp = map(significant, np.median(errors, axis=0))
            notes.append(
                f"{NAMES[name].capitalize()}: the median MSE of {len(errors)} layers is {ridge}; of an MLP, {mlp}."
            )
    columns = [Column("layer", "layer"), *(Column(NAMES[name], name, both_scores) for name in targets)]
    return Section("R² / within length, by layer", sheet=Sheet.of(lines, columns, notes))


def _every_layer(rows: Sequence[Row]) -> Sheet:
    """Return the table of one target, with the scores of the control and the MLP under each layer's."""
    lines = []
    for row in rows:
        others = {"control": row["control"], "MLP": row["mlp"]}
        lines += [row, *({"layer": name, "ridge": scores, "aside": True} for name, scores in others.items() if scores)]
    return Sheet.of(lines, EVERY_LAYER_COLUMNS)


def _patching(patching: Patching, layers: Collection[int] | None = None) -> Section:
    title = "Patching" if layers is not None else "Patching: every layer"
    counted = (
        f"Of {patching.pairs} pairs of held-out problems with {patching.digits} digits, {patching.no_number} have an "
        f"answer that is no number, and in {patching.unchanged} another first operand leaves the answer as it was. "
        "For those the effect is undefined."
    )
    rows = [asdict(patch) for patch in patching.patches if layers is None or patch.layer in layers]
    if not rows:
        return Section(title, f"{counted} Nothing was left to patch.")
    meaning = (
        "The effect is (patched - clean) / (changed - clean), over the prompts whose patched answer is a number. "
        "a1, a2, ... are the first operand's tokens, and b is the second's last."
    )
    return Section(title, sheet=Sheet.of(rows, PATCH_COLUMNS, [counted, meaning]), folded=layers is None)


def _steering(steering: Steering, first_layers: Collection[int] | None = None) -> Section:
    title = "Steering" if first_layers is not None else "Steering: every window"
    counted = (
        f"Of {steering.prompts} held-out problems with {steering.digits} digits, "
        f"{steering.prompts - steering.no_number} have a number for an answer, and are steered."
    )
    rows = []
    for steer in steering.steers:
        if first_layers is None or steer.first_layer in first_layers:
            is_control = steer.direction != "probe"
            name = steer.direction if is_control else f"{steer.first_layer}-{steer.last_layer}, δ {steer.delta:+g}"
            rows.append({**asdict(steer), "name": name, "aside": is_control})
    if not rows:
        return Section(title, counted)
    norms = steering.state_norms[1:]
    meaning = (
        f"The step is along the probe of the {NAMES[steering.target]}; below it, along a random direction and along "
        f"the state itself, whose length is {significant(min(norms))} to {significant(max(norms))}. With δ is the "
        "share of answers that moved as δ points; the others are counted. The shift is the mean over n answers above 0."
    )
    return Section(title, sheet=Sheet.of(rows, STEER_COLUMNS, [counted, meaning]), folded=first_layers is None)


def _a_few(layers: Iterable[int]) -> list[int]:
    """Return a few evenly spaced layers. They are never chosen by their results."""
    every = sorted(set(layers))
    return [every[round(at)] for at in np.linspace(0, len(every) - 1, min(len(every), LAYERS_IN_BRIEF))]


def _probes_figure(probed: ValueProbes, targets: dict[str, list[Row]]) -> Figure:
    """Draw a column for each target: the probes' errors above, and R² within a length below."""
    figure = new_figure(3)
    grid = figure.subplots(2, len(targets), squeeze=False, sharex=True, sharey="row")
    for (name, rows), (above, below) in zip(targets.items(), grid.T, strict=True):
        layers, target = range(len(rows)), probed.targets[name]
        assert target is not None
        ridge, control = ([row[probe]["mse"] for row in rows] for probe in ("ridge", "control"))
        above.plot(layers, ridge, "o-", color=colour(0), markersize=2.5, lw=1.1, label="ridge")
        above.plot(layers, control, color=colour(1), lw=1.1, label="same-length control")
        if mlp := {row["layer"]: row["mlp"]["mse"] for row in rows if row["mlp"]}:
            above.plot(list(mlp), list(mlp.values()), "s", color=colour(2), markersize=2.5, label="MLP")
        above.axhline(target.length_alone.mse, color=QUIET, linestyle="--", linewidth=1, label="length alone")
        above.set_yscale("log")
        style_axes(above, NAMES[name], ylabel="MSE of log₂" if above is grid[0, 0] else "")
        draw_band(below, layers, [row["within_length"] for row in rows], colour(3), "all values")
        draw_band(below, layers, [row["within_length_unseen"] for row in rows], colour(4), "new values")
        below.set_ylim(-0.3, 1.05)
        style_axes(below, xlabel="layer", ylabel="R² within a length" if below is grid[1, 0] else "")
    plain_log_ticks(grid[0, 0].yaxis)
    handles = [handle for axes in grid[:, 0] for handle in axes.get_legend_handles_labels()[0]]
    add_legend(figure, handles, [str(handle.get_label()) for handle in handles])
    return figure


def _patching_figure(rows: Sequence[Row]) -> Figure:
    tokens = list(dict.fromkeys(row["token"] for row in rows))
    layers = sorted({row["layer"] for row in rows})
    figure = new_figure(0.7 + 0.18 * len(tokens))
    panels = figure.subplots(1, 2, sharey=True)
    for axes, statistic in zip(panels, ("mean", "median"), strict=True):
        effects = np.array([value_at(row, f"effect.{statistic}.value") for row in rows], dtype=float)
        axes.set_facecolor("0.7")
        cells = axes.pcolormesh(effects.reshape(len(tokens), len(layers)), cmap="RdBu", vmin=-1, vmax=1)
        step = -(-len(layers) // 16)
        axes.set_xticks(np.arange(len(layers))[::step] + 0.5, map(str, layers[::step]))
        axes.set_yticks(np.arange(len(tokens)) + 0.5, tokens)
        style_axes(axes, f"{statistic} effect of a patch (grey: undefined)", "layer", grid=False)
    panels[0].invert_yaxis()
    add_colourbar(cells, list(panels), extend="both", aspect=12)
    return figure


def _steering_figure(rows: Sequence[Row]) -> Figure:
    figure = new_figure(1.8)
    deltas = dict.fromkeys(row["delta"] for row in rows)
    for axes, delta in zip(figure.subplots(1, 2, sharey=True), deltas, strict=True):
        for index, direction in enumerate(DIRECTIONS):
            steers = [row for row in rows if (row["delta"], row["direction"]) == (delta, direction)]
            starts, shares = [row["first_layer"] for row in steers], [row["effect"]["moved_with"] for row in steers]
            aside = 0.1 * (index - 1) * (len(starts) == 1)  # or the intervals of a lone window would hide one another
            draw_band(axes, [start + aside for start in starts], shares, colour(index), DIRECTION_NAMES[direction])
        axes.set_ylim(-0.02, 1.02)
        title = f"δ = {delta:+g}: share of answers that {'rise' if delta > 0 else 'fall'}"
        style_axes(axes, title, "window's first layer")
    add_legend(figure, *axes.get_legend_handles_labels())
    return figure
