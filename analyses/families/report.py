"""The result of a comparison of families: its tables, its figures, its page, and its files for a paper."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...core.formatting import fixed, listed
from ...experiment.traits import in_common
from ...probes.manifolds import BETTI, MOST_PLANES, TERMS
from ...probes.two_sample import FEWEST_NETWORKS, LEVEL
from ...reports.page import Page, Section, latex_of, markdown_of
from ...reports.sheets import Column, Row, Sheet, decimals, to_csv, with_interval, with_notes
from ...reports.style import INK, RULE, TITLE_SIZE, add_colourbar, line_styles, new_figure, style_axes, wrapped
from ..manifold import draw_diagram, draw_phases, square_grid
from ..result import Result
from .analysis import CONTROL, GENERALISES, ContrastVerdict, Distances, Family, FamilyComparison

MOST_PAIRS = 21
MOST_NEURONS = 5000
MOST_FAMILIES_SIDE_BY_SIDE = 8
LAYER_COLUMNS = Column("family", "family"), Column("layer", "layer", wordy=True)
PUBLISHED_NOTE = "Published: Moisescu-Pareja and others, arXiv 2512.25060, at n = 59, width 128 and one layer."
CAPTIONS = {
    "cka": ("CKA of the first layer", "A point is a network, and a black line the published figure."),
    "phases": (
        "Phase pairs",
        "A point is a neuron of the first layer, of any network. The diagonal makes a disc, and a full square a torus.",
    ),
    "diagrams": (
        "Persistence diagrams",
        "Of every network's largest group in the first layer. Loops and voids count where the ground is shaded.",
    ),
    "distances": ("Each network against each other one", "Networks of one seed are not compared, and are grey."),
}


def families_result(compared: FamilyComparison) -> Result:
    sheets = {
        "Networks": _networks(compared),
        "Neurons": _neurons(compared),
        "CKA with the ideal shapes": _cka(compared),
        "Shapes and Betti numbers": _shapes(compared),
        "Bottleneck distances": _bottlenecks(compared),
        "MMD² of the phase pairs": _mmds(compared),
        "Do the families differ?": _tests(compared),
    }
    tables = [Section(title, sheet=sheet) for title, sheet in sheets.items() if sheet.lines]
    return Result(
        figures=compared.to_dict(),
        tables=tables,
        rows=compared.family_rows(),
        index=("label", "layer"),
        warnings=compared.warnings,
        page=lambda: _page(compared, tables),
    )


def _page(compared: FamilyComparison, tables: Sequence[Section]) -> Page:
    first, *others = tables  # tables that are pasted into a paper take their caveats along
    portable = [replace(first, sheet=first.sheet and with_notes(first.sheet, compared.warnings)), *others]
    rows = {"table.csv": compared.family_rows(), "runs.csv": compared.network_rows()}
    rows["pairs.csv"] = [contrast.to_dict() for contrast in compared.contrasts]
    texts = {name: to_csv(map(_numbered, own)) for name, own in rows.items() if own}
    texts |= {"table.md": markdown_of(portable), "table.tex": latex_of(portable)}

    runs = [network.run for family in compared.families for network in family.trained]
    generalised = sum(len(family.networks) for family in compared.families)
    counts = f"{generalised} of {len(runs) + len(compared.absent)} networks finished and generalised"
    subtitle = " · ".join(filter(None, (in_common([run.traits for run in runs]), counts)))
    drawn = _figures(compared)
    sections = [*tables, *(Section(*CAPTIONS[name], picture=figure) for name, figure in drawn.items())]
    return Page(compared.title, subtitle, {}, compared.warnings, sections, {**texts, **drawn})


def _numbered(value: Any) -> Any:
    """Return the value with each list as a mapping by position, so that a CSV has a column for each item."""
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return {key: _numbered(item) for key, item in value.items()} if isinstance(value, dict) else value


def _networks(compared: FamilyComparison) -> Sheet:
    rows = [family.to_dict() | {"worst": min(n.accuracy for n in family.trained)} for family in compared.families]
    columns = [
        Column("family", "label"),
        Column("trained", "trained"),
        Column("generalised", "generalised"),
        Column("did not", lambda row: row["trained"] - row["generalised"]),
        Column("unfinished", "unfinished"),
        Column("worst held out %", "worst", decimals(1, scale=100)),
    ]
    note = (
        f"A network generalised if it gets {GENERALISES:.0%} of the held-out pairs right at its last step. "
        "The other tables are of those alone."
    )
    return Sheet.of(rows, columns, [note])


def _neurons(compared: FamilyComparison) -> Sheet:
    dead, unclear, *terms = (
        Column(f"{key} %", f"{key}.value", decimals(1, scale=100)) for key in ("dead", "unclear", *TERMS)
    )
    note = (
        f"Means over networks. An unclear neuron has no key frequency. In the logits, at most {MOST_PLANES} keys are "
        "counted. The last columns are the variance that depends on that term alone."
    )
    rows = (row for row in _layer_rows(compared) if not row.get("aside"))
    return Sheet.of(rows, [*LAYER_COLUMNS, dead, unclear, Column("keys", "keys.value", fixed), *terms], [note])


def _cka(compared: FamilyComparison) -> Sheet:
    def plus_minus(estimate: Row) -> str:
        reach = "" if estimate.get("high") is None else f" ± {fixed(estimate['high'] - estimate['value'], 3)}"
        return fixed(estimate["value"], 3) + reach

    columns = [*LAYER_COLUMNS, Column("n", "networks"), *(Column(shape, shape, plus_minus) for shape in BETTI)]
    notes = [
        "Mean ± half the 95% interval, over the n networks with a group in that layer. A network's CKA is the mean "
        "over its groups, weighted by variance; an ideal disc and an ideal torus have 0.707 with each other. "
        "phase: the mean of cos(phase in a - phase in b).",
        *([PUBLISHED_NOTE] if any(family.published for family in compared.families) else []),
    ]
    return Sheet.of(_layer_rows(compared), [*columns, Column("phase", "alignment", plus_minus)], notes)


def _shapes(compared: FamilyComparison) -> Sheet:
    counts = (Column(shape, f"shapes.{shape}") for shape in (*BETTI, "none"))
    note = (
        "Networks are counted by the name of their largest group, and in the logits of their strongest frequency. "
        "The Betti numbers count all groups and frequencies: a disc has (1 0 0), a torus (1 2 1), a circle (1 1 0). "
        "A name follows the holes, not the ideal: a ring whose hole is small is a disc, and a loop in a alone a circle."
    )
    return Sheet.of(_layer_rows(compared), [*LAYER_COLUMNS, *counts, Column("Betti", "betti", wordy=True)], [note])


def _layer_rows(compared: FamilyComparison) -> Iterator[Row]:
    """Yield a row for each layer of each family, and under the first layer one with the published figures."""
    for family in compared.families:
        for index, layer in enumerate(family.layers):
            row = asdict(layer)
            betti = listed((f"({numbers}) {count}" for numbers, count in layer.betti.items()), most=2) or None
            yield {**row, **row["means"], "family": "" if index else family.label, "layer": layer.name, "betti": betti}
            if index == 0 and (paper := family.published):
                ckas = {ideal: {"value": paper[ideal]} for ideal in ("disc", "torus")}
                betti = "({} {} {})".format(*BETTI[paper["shape"]])
                yield {"family": "published", "layer": layer.name, "aside": True, "betti": betti, **ckas}


def _bottlenecks(compared: FamilyComparison) -> Sheet:
    rows, notes = _pair_rows(compared)
    columns = [
        Column("pair", "pair"),
        Column("in first", lambda row: row["bottleneck"]["within"][0], decimals(3)),
        Column("in second", lambda row: row["bottleneck"]["within"][1], decimals(3)),
        Column("between", "bottleneck.between", decimals(3)),
        Column("excess", "bottleneck.excess", with_interval(3)),
    ]
    note = (
        "Mean distances between the H1 and H2 diagrams of two networks' largest first-layer groups, in cloud radii. "
        "The excess is between less the mean within, with its 95% interval. Networks of one seed are not compared."
    )
    return Sheet.of((row for row in rows if row["bottleneck"]), columns, [note, *notes])


def _mmds(compared: FamilyComparison) -> Sheet:
    rows, notes = _pair_rows(compared)
    networks = Column("networks", "mmd2.networks", lambda sizes: "{} / {}".format(*sizes))
    columns = [Column("pair", "pair"), networks, Column("MMD²", "mmd2", with_interval(4))]
    note = "Of the first layer's neurons, with its 95% interval. The estimate is unbiased, so it can be negative."
    return Sheet.of((row for row in rows if row["mmd2"]), columns, [note, *notes])


def _tests(compared: FamilyComparison) -> Sheet:
    rows, notes = _pair_rows(compared)
    if count := sum(len(contrast.tests) for contrast in compared.contrasts):
        notes += [
            f"Each p comes from permuting networks, and is corrected by Holm's method for all {count} tests; families "
            f"differ if one is at most {LEVEL}. KS is Kolmogorov and Smirnov's D of the bottleneck distances between "
            "the families against those within.",
            "A test that does not reject shows no sameness, and one that rejects may have found a trifle: "
            "the intervals, which are not corrected, say how large a difference can be.",
        ]
    if any(row["verdict"] == ContrastVerdict.TOO_FEW for row in rows):
        notes.append(
            "Too few networks: no test could reject, however far apart the families were. Three against three never "
            f"get under p = 0.1, and an interval needs {FEWEST_NETWORKS} a side. Train more seeds."
        )
    if controls := compared.controls:
        found = sum(contrast.verdict is ContrastVerdict.DIFFER for contrast in controls)
        notes.append(f"As a control, the tests tell the {CONTROL} apart in {found} of {len(controls)} pairs tested.")
    else:
        notes.append(f"No {CONTROL} could be tested, so nothing shows that the tests can find a difference.")
    columns = [
        Column("pair", "pair"),
        Column("p excess", "tests.bottleneck.corrected", decimals(4)),
        Column("KS", "bottleneck.ks", decimals(2)),
        Column("p KS", "tests.ks.corrected", decimals(4)),
        Column("p MMD", "tests.mmd.corrected", decimals(4)),
        Column("verdict", "verdict"),
    ]
    return Sheet.of(rows, columns, notes)


def _pair_rows(compared: FamilyComparison) -> tuple[list[Row], list[str]]:
    """Return the rows of the pairs to show, and notes. Of too many pairs, only those with one family are shown."""
    every = compared.contrasts
    if len(every) <= MOST_PAIRS:
        return [c.to_dict() | {"pair": f"{c.first.label} / {c.second.label}"} for c in every], []
    anchor = next((c.first for c in every if c.diagrams or c.phases), every[0].first)
    rows: list[Row] = [c.to_dict() | {"pair": f"{c.first.label} / *"} for c in every if c.second is anchor]
    rows += [c.to_dict() | {"pair": f"* / {c.second.label}"} for c in every if c.first is anchor]
    return rows, [f"Only the pairs with * are shown, which is {anchor.label}. All {len(every)} are in pairs.csv."]


def _figures(compared: FamilyComparison) -> dict[str, Figure]:
    """Return the figures that have something to show, by the name of their file."""
    families = [family for family in compared.families if family.networks]
    if not families:
        return {}
    colours = [style.colour for style in line_styles([family.kind for family in families])]
    found = {
        "cka": _cka_figure(families, colours),
        "phases": _phases_figure(families, colours),
        "diagrams": _diagrams_figure(families),
    }
    if len(compared.diagrams.networks) > 1 or len(compared.phases.networks) > 1:
        found["distances"] = _distances_figure(compared)
    return found


def _cka_figure(families: Sequence[Family], colours: Sequence[str]) -> Figure:
    labels = [wrapped(family.name.caption, 2.2) for family in families]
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


def _phases_figure(families: Sequence[Family], colours: Sequence[str]) -> Figure:
    figure, panels = _titled_panels(families)
    for (axes, title), family, ink in zip(panels, families, colours, strict=True):
        pooled = np.concatenate([network.phases for network in family.networks])
        draw_phases(axes, [(np.random.default_rng(0).permutation(pooled)[:MOST_NEURONS], ink)], title, size=2)
    return figure


def _diagrams_figure(families: Sequence[Family]) -> Figure:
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
    titles = [wrapped(family.name.caption, width, TITLE_SIZE) for family in families]
    figure.set_figheight(figure.get_figheight() + 0.13 * rows * max(title.count("\n") for title in titles))
    return figure, list(zip(grid, titles, strict=True))


def _distances_figure(compared: FamilyComparison) -> Figure:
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
    blocks = {family.name: rows for family in families if (rows := distances.rows_of(family))}
    labels = [wrapped(name.caption, label_width) for name in blocks]
    axes.set_yticks([np.mean(rows) for rows in blocks.values()], labels)
    for rows in list(blocks.values())[1:]:
        axes.axhline(rows[0] - 0.5, color="white", linewidth=0.6)
        axes.axvline(rows[0] - 0.5, color="white", linewidth=0.6)
