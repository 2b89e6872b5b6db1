"""The shape of the activations: a disc, a torus, a circle, or none.

A network of modular addition runs on all pairs (a, b). Its neurons are grouped by key frequency, and each group and
the logits get a rank, CKA with the ideal shapes, Betti numbers and a name. Of any other source, the number embeddings
are measured in the plane of one period. Needs ripser, the extra `topology`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike, NDArray

from ..core.plugins import analysis
from ..core.terminal import tracked
from ..data.modular import ModularTask
from ..errors import UserError, check_range
from ..probes.embeddings import LONGEST_PERIOD
from ..probes.manifolds import (
    BETTI,
    DEAD,
    FEWEST_NEURONS,
    FEWEST_STEPS,
    KEY_SHARE,
    LANDMARKS,
    LATEST_BIRTH,
    RANK_SHARE,
    SHORTEST_LIFE,
    TERMS,
    LayerManifolds,
    Logits,
    Shape,
    alignment,
    layer_manifolds,
    logit_manifolds,
)
from ..probes.projections import OUTLIERS, PeriodPlane, neighbour_layout, period_plane
from ..probes.table import Floats, Table
from ..reports import style
from ..reports.page import Section
from ..reports.sheets import Column, Row, Sheet, decimals
from ..reports.style import FONT_SIZE, INK, QUIET, RULE, colour, style_axes
from ..sources.subjects.subject import Subject
from .result import Result

MOST_LANDMARKS = 400  # more take gigabytes, and fewer than the default miss the void of a torus
PAIRS_AT_ONCE = 512
# The logits of all pairs are n³ numbers, and their copies here take some 50 bytes for each.
LARGEST_MODULUS = 600
LAYOUT_POINTS = 700
ROW_HEIGHT = 1.65
LONGEST_DEATH = 2.1
PANELS_IN_A_ROW = 4

BETTI_NOTE = (
    f"Betti numbers count the components, and the loops and voids that outlive {SHORTEST_LIFE} of the cloud's radius."
)
PERCENT = decimals(1, scale=100)
NEURON_COLUMNS = (
    *(Column(name, name) for name in ("layer", "neurons", "dead", "unclear", "keyed", "keys")),
    *(Column(f"{term} %", term, PERCENT) for term in TERMS),
)
SHAPE_COLUMNS = (
    Column("Betti", lambda row: " ".join(str(row[key]) for key in row if key.startswith("betti_"))),
    Column("shape", lambda row: _caption(row.get("shape"), row["doubt"]), wordy=True),
)
CLOUD_COLUMNS = (
    Column("cloud", "name"),
    Column("size", "neurons"),
    Column("var %", "share", PERCENT),
    Column("phase", "alignment", decimals(2)),
    Column("rank", "rank"),
    *(Column(name, f"cka_{name}", decimals(3)) for name in BETTI),
    *SHAPE_COLUMNS,
)
PLANE_COLUMNS = (
    Column("embeddings", "name"),
    Column("periodic %", "periodic", PERCENT),
    Column("rank", "rank"),
    Column("CKA circle", "cka_circle", decimals(3)),
    *SHAPE_COLUMNS,
)


@dataclass(frozen=True)
class Options:
    """Which period is measured, and how finely.

    Args:
        period: The period in whose plane number embeddings are measured. By default 10, or a run's own base. Modular
            addition finds its own frequencies.
        landmarks: The points of a cloud on which homology is computed. The time grows with about their cube.
    """

    period: int | None = None
    landmarks: int = LANDMARKS

    def __post_init__(self) -> None:
        check_range("--period", self.period, 2, LONGEST_PERIOD)
        check_range("--landmarks", self.landmarks, LANDMARKS, MOST_LANDMARKS)


def check_ready() -> None:
    if find_spec("ripser") is None:
        raise UserError("--analysis manifold needs ripser. Install it with: pip install ripser")


@analysis("manifold")
def analyse(subject: Subject, options: Options) -> Result:
    if not isinstance(subject.task, ModularTask):
        return analyse_embeddings(subject.number_embeddings, options, subject.base)
    if options.period:
        raise UserError("--period is for number embeddings. In modular addition every key frequency is measured.")
    if subject.task.config.n > LARGEST_MODULUS:
        raise UserError(f"--analysis manifold holds all n³ logits in memory, so n must be at most {LARGEST_MODULUS}.")
    values, scores = _run_all_pairs(subject, subject.task)
    layers = [layer_manifolds(name, values[name], options.landmarks) for name in tracked("Measuring shapes", values)]
    logits = logit_manifolds(scores, options.landmarks)
    accuracy, rows = _accuracy(scores, subject.task.is_held_out), _cloud_rows(layers, logits)
    splits = {"accuracy in training": accuracy["train"], "accuracy held out": accuracy["held_out"]}
    facts = {name: f"{PERCENT(share)}%" for name, share in splits.items() if share is not None}
    return Result(
        figures={
            "modulus": len(scores),
            "accuracy": accuracy,
            "layers": [layer.to_dict() for layer in layers],
            "logits": logits.to_dict(),
        },
        tables=[
            Section("Neurons", sheet=_neuron_sheet(layers, logits), facts=facts),
            Section("Manifolds", sheet=_cloud_sheet(rows, logits)),
        ],
        draw=lambda: _network_pictures(len(scores), layers, logits),
        metrics=_metrics(layers[0]),
        rows=rows,
        index=("layer", "frequency"),
    )


def analyse_embeddings(embeddings: ArrayLike, options: Options, base: int = 10) -> Result:
    """Measure the shape of [N, d] embeddings, whose row n is the number n, in the plane of one period."""
    table, period = Table.of(embeddings), options.period or base
    plane = period_plane(table, period, options.landmarks)
    shuffled = Table(np.random.default_rng(0).permutation(table.rows), table.rounding)
    control = period_plane(shuffled, period, options.landmarks)
    rows = [{"cloud": "numbers", **_shape_row(plane.shape)}, {"cloud": "shuffled", **_shape_row(control.shape)}]
    return Result(
        figures={
            "period": period,
            "n": len(plane.points),
            "outliers": np.flatnonzero(plane.is_outlier).tolist(),
            "cloud": plane.shape.to_dict(),
            "shuffled": control.shape.to_dict(),
        },
        tables=[Section(f"The plane of period {period}", sheet=_plane_sheet(rows[0], rows[1], len(table)))],
        draw=lambda: _plane_pictures(plane, control),
        metrics={name: rows[0][name] for name in ("cka_circle", "periodic")},
        rows=rows,
        index=("cloud",),
    )


def _run_all_pairs(subject: Subject, task: ModularTask) -> tuple[dict[str, NDArray], NDArray]:
    """Return each layer's pre-activations and the logits, all as [n, n, width]."""
    import torch

    from ..models.neurons import pre_activations

    n, model, network = task.config.n, subject.model, subject.network
    batches = torch.from_numpy(task.all_inputs().tokens).split(PAIRS_AT_ONCE)
    with network.running():
        neurons = [pre_activations(model, tokens) for tokens in batches]
        logits = [network.logits(network.hidden(tokens)[:, -1]) for tokens in batches]

    def joined(parts: list[torch.Tensor]) -> NDArray:
        values = torch.cat(parts).float().cpu().numpy().reshape(n, n, -1)
        if not np.isfinite(values).all():
            raise UserError(f"The activations of {subject.name} are not finite. Its training may have diverged.")
        return values

    return {name: joined([batch[name] for batch in neurons]) for name in neurons[0]}, joined(logits)


def _accuracy(logits: NDArray, is_held_out: NDArray[np.bool_]) -> dict[str, float | None]:
    is_right = logits.argmax(axis=2) == np.indices(is_held_out.shape).sum(axis=0) % len(logits)
    splits = {"train": ~is_held_out, "held_out": is_held_out}
    return {name: float(is_right[pairs].mean()) if pairs.any() else None for name, pairs in splits.items()}


def _metrics(first: LayerManifolds) -> dict[str, float | None]:
    return {
        **{f"cka_{name}": (first.cka or {}).get(name) for name in ("disc", "torus")},
        "alignment": alignment(first.phases),
        "grouped": 1 - (first.dead + first.unclear) / first.neurons,
    }


def _cloud_rows(layers: Sequence[LayerManifolds], logits: Logits) -> list[Row]:
    """Return a row for each group of neurons, and for each key frequency of the logits."""
    groups = [
        {"layer": layer.name, "frequency": group.frequency, "neurons": group.neurons, "share": group.share}
        | ({"alignment": alignment(group.phases), **_shape_row(group.shape)} if group.shape else {})
        for layer in layers
        for group in layer.groups
    ]
    planes = [
        {"layer": "logits", "frequency": plane.frequency, "share": plane.share, **_shape_row(plane.shape)}
        for plane in logits.planes
    ]
    return [*groups, *planes]


def _shape_row(shape: Shape) -> dict[str, Any]:
    return {
        "shape": shape.name,
        "doubt": shape.doubt,
        "rank": shape.cloud.rank,
        "periodic": shape.periodic,
        **{f"cka_{name}": cka for name, cka in shape.cka.items()},
        **{f"betti_{dimension}": count for dimension, count in enumerate(shape.homology.betti)},
    }


def _caption(shape: str | None, doubt: str | None) -> str:
    return shape or f"none: {doubt}"


def _neuron_sheet(layers: Sequence[LayerManifolds], logits: Logits) -> Sheet:
    rows = [
        {"layer": layer.name, "neurons": layer.neurons, "dead": layer.dead, "unclear": layer.unclear}
        | {"keyed": layer.neurons - layer.dead - layer.unclear, "keys": len(layer.groups), **layer.terms}
        for layer in layers
    ]
    note = (
        f"A dead neuron varies under {DEAD:.0%} as much as its layer's liveliest. An unclear one has no frequency "
        f"with {KEY_SHARE:.0%} of its variance. The last columns are the variance that depends on that term alone."
    )
    return Sheet.of([*rows, {"layer": "logits", **logits.terms}], NEURON_COLUMNS, [note])


def _cloud_sheet(rows: Sequence[Row], logits: Logits) -> Sheet:
    """Return the table of the clouds. A layer's groups that are too small for a shape share one line."""
    lines: list[Row] = []
    for layer in dict.fromkeys(row["layer"] for row in rows if row["layer"] != "logits"):
        groups = [row for row in rows if row["layer"] == layer]
        lines += [{**row, "name": f"{layer}, f={row['frequency']}"} for row in groups if "shape" in row]
        if small := [row for row in groups if "shape" not in row]:
            sums = {key: sum(row[key] for row in small) for key in ("neurons", "share")}
            lines.append({"name": f"{layer}, {len(small)} small", **sums, "doubt": "too few"})
    if logits.whole:
        lines.append({"name": "logits", "share": 1, **_shape_row(logits.whole)})
    lines += [{**row, "name": f"f={row['frequency']}", "aside": True} for row in rows if row["layer"] == "logits"]
    notes = [
        "size: neurons. var %: of the layer's variance. phase: the mean of cos(phase in a - phase in b), 1 if they "
        f"are equal and 0 if independent. rank: components with {RANK_SHARE:.0%} of the first one's variance. "
        "disc, torus, circle: linear CKA with that ideal.",
        f"{BETTI_NOTE} A disc has 1 0 0, a torus 1 2 1 and a circle 1 1 0. "
        f"A group of under {FEWEST_NEURONS} neurons is too small to show its shape. Several frequencies wind the whole "
        "logits about too fast for n answers to trace, so read their shape frequency by frequency.",
    ]
    return Sheet.of(lines, CLOUD_COLUMNS, notes)


def _plane_sheet(numbers: Row, shuffled: Row, n: int) -> Sheet:
    notes = [
        "Each number is placed in a plane fitted without it. Periodic is the share of the variance there that the "
        f"period's cosine and sine explain. Homology leaves out the most isolated {OUTLIERS:.0%}.",
        f"{BETTI_NOTE} A circle has 1 1 0, and needs a period of at least {FEWEST_STEPS}: fewer clusters are no ring.",
    ]
    lines = [{**numbers, "name": f"0 to {n - 1}"}, {**shuffled, "name": "shuffled", "aside": True}]
    return Sheet.of(lines, PLANE_COLUMNS, notes)


@dataclass(frozen=True, eq=False)
class CloudRow:
    """A cloud of points, for one row of the figure."""

    label: str
    shape: Shape
    points: Floats
    turns: Floats
    """Each point's position on the circle of colours, from 0 to 1."""


def _network_pictures(modulus: int, layers: Sequence[LayerManifolds], logits: Logits) -> list[Section]:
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


def _plane_pictures(plane: PeriodPlane, control: PeriodPlane) -> list[Section]:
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
        style.label_row(row[0], f"{view.label}\n{_caption(view.shape.name, view.shape.doubt)}", ROW_HEIGHT - 0.1)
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
