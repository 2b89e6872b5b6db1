"""The report on a comparison of families: its tables for the terminal, its page, and the files for a paper."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...core.formatting import MISSING, fixed, listed
from ...experiment.config import flatten
from ...experiment.saved_analyses import check_is_no_run
from ...experiment.traits import in_common
from ...probes.estimates import Estimate
from ...probes.manifolds import BETTI, MOST_PLANES, TERMS
from ...probes.two_sample import FEWEST_NETWORKS, LEVEL
from ...reports.output import PAGE, Report
from ...reports.page import Page, Section
from ...reports.sheets import Line, Sheet, to_csv, to_latex, to_markdown, with_notes
from ...reports.style import INK, RULE, TITLE_SIZE, add_colourbar, line_styles, new_figure, style_axes, wrapped
from ..comparison.conditions import in_plain_words, swept_values
from ..manifold import draw_diagram, draw_phases, square_grid
from .analysis import GENERALISES, Contrast, Distances, Document, Family, FamilyComparison, FamilyLayer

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


def families_report(compared: FamilyComparison, out: Path, optional: bool = False) -> Report:
    """Return the report whose files go into the folder `out`. If they are `optional`, failing to write only warns."""
    tables = sheets(compared)
    summary = [Section(title, sheet=sheet) for title, sheet in tables.items()]
    document, page, warnings = compared.to_dict(), partial(_page, compared, tables, out), compared.warnings
    return Report("comparison", document, summary, page, out / PAGE, optional, warnings)


def _page(compared: FamilyComparison, tables: Mapping[str, Sheet], out: Path) -> Page:
    check_is_no_run(out)
    # Tables that are pasted into a paper take their caveats along.
    first = next(iter(tables))
    portable = {**tables, first: with_notes(tables[first], compared.warnings)}
    texts = {"table.csv": to_csv(list(_family_records(compared))), "runs.csv": to_csv(list(_network_records(compared)))}
    if compared.contrasts:
        texts["pairs.csv"] = to_csv([_flat(contrast.to_dict()) for contrast in compared.contrasts])
    texts["table.md"] = "\n".join(f"## {title}\n\n{to_markdown(sheet)}" for title, sheet in portable.items())
    texts["table.tex"] = "\n".join(f"% {title}\n{to_latex(sheet)}" for title, sheet in portable.items())

    runs = [network.run for family in compared.families for network in family.trained]
    generalised = sum(len(family.networks) for family in compared.families)
    counts = f"{generalised} of {len(runs) + len(compared.absent)} networks finished and generalised"
    drawn = figures(compared)
    sections = [
        *(Section(title, sheet=sheet) for title, sheet in tables.items()),
        *(Section(*CAPTIONS[name], picture=figure) for name, figure in drawn.items()),
    ]
    subtitle = " · ".join(filter(None, (in_common([run.traits for run in runs]), counts)))
    return Page(compared.title, subtitle, {}, compared.warnings, sections, {**texts, **drawn})


def _family_records(compared: FamilyComparison) -> Iterator[dict[str, Any]]:
    """Yield a row for each layer of each family, and one for a family of which no network generalised."""
    for family in compared.families:
        document = family.to_dict()
        head = {key: document[key] for key in ("label", "trained", "generalised", "unfinished")}
        head |= swept_values([network.run for network in family.trained], compared.swept_keys)
        for layer in document["places"] or [{}]:
            yield _flat({**head, "layer": layer.pop("name", None), **layer})


def _network_records(compared: FamilyComparison) -> Iterator[dict[str, Any]]:
    """Yield a row for each layer of each network, also of those that did not generalise."""
    for family in compared.families:
        for network in family.trained:
            head = {"label": family.label, **swept_values([network.run], compared.swept_keys), **network.to_dict()}
            for layer, (own, clouds) in network.layers.items():
                largest = {key: clouds[0][key] for key in ("shape", "doubt", "rank", "betti")} if clouds else {}
                yield _flat({**head, "layer": layer, **own, "largest": largest})


def _flat(document: dict[str, Any]) -> dict[str, Any]:
    """Return the document by dotted key, with a column for each item of a list."""
    cells: dict[str, Any] = {}
    for key, value in flatten(document).items():
        is_list = isinstance(value, list | tuple)
        cells |= {f"{key}.{index}": item for index, item in enumerate(value)} if is_list else {key: value}
    return cells


MOST_PAIRS = 21
PUBLISHED_NOTE = "Published: Moisescu-Pareja and others, arXiv 2512.25060, at n = 59, width 128 and one layer."


def sheets(compared: FamilyComparison) -> dict[str, Sheet]:
    """Return the tables that have something to show, by title."""
    found = {
        "Networks": _networks(compared),
        "Neurons": _neurons(compared),
        "CKA with the ideal shapes": _cka(compared),
        "Shapes and Betti numbers": _shapes(compared),
        "Bottleneck distances": _bottlenecks(compared),
        "MMD² of the phase pairs": _mmds(compared),
        "Do the families differ?": _tests(compared),
    }
    return {title: sheet for title, sheet in found.items() if sheet.lines}


def _networks(compared: FamilyComparison) -> Sheet:
    def line(family: Family) -> Line:
        counts = len(family.trained), len(family.networks), len(family.trained) - len(family.networks)
        worst = min(network.accuracy for network in family.trained)
        return Line([family.label, *map(str, counts), str(family.unfinished), fixed(100 * worst)])

    note = (
        f"A network generalised if it gets {GENERALISES:.0%} of the held-out pairs right at its last step. "
        "The other tables are of those alone."
    )
    header = ["family", "trained", "generalised", "did not", "unfinished", "worst held out %"]
    return Sheet(header, [line(family) for family in compared.families], [note])


def _neurons(compared: FamilyComparison) -> Sheet:
    def cells(layer: FamilyLayer) -> list[str]:
        def mean(key: str, scale: float = 100) -> str:
            return fixed(scale * layer.means[key].value) if key in layer.means else ""

        return [mean("dead"), mean("unclear"), mean("keys", 1), *map(mean, TERMS)]

    note = (
        f"Means over networks. An unclear neuron has no key frequency. In the logits, at most {MOST_PLANES} keys are "
        "counted. The last columns are the variance that depends on that term alone."
    )
    header = ["family", "layer", "dead %", "unclear %", "keys", *(f"{term} %" for term in TERMS)]
    return Sheet(header, list(_by_layer(compared, cells)), [note], frozenset({"layer"}))


def _cka(compared: FamilyComparison) -> Sheet:
    def cells(layer: FamilyLayer) -> list[str]:
        return [str(layer.networks), *(_plus_minus(layer.means.get(key)) for key in (*BETTI, "alignment"))]

    def published(figures: Document) -> list[str]:
        return ["", fixed(figures["disc"], 3), fixed(figures["torus"], 3), "", ""]

    notes = [
        "Mean ± half the 95% interval, over the n networks with a group in that layer. A network's CKA is the mean "
        "over its groups, weighted by variance; an ideal disc and an ideal torus have 0.707 with each other. "
        "phase: the mean of cos(phase in a - phase in b).",
        *([PUBLISHED_NOTE] if any(family.published for family in compared.families) else []),
    ]
    lines = list(_by_layer(compared, cells, published))
    return Sheet(["family", "layer", "n", *BETTI, "phase"], lines, notes, frozenset({"layer"}))


def _shapes(compared: FamilyComparison) -> Sheet:
    def cells(layer: FamilyLayer) -> list[str]:
        counts = listed((f"({betti}) {count}" for betti, count in layer.betti.items()), most=2)
        return [*map(str, layer.shapes.values()), counts or MISSING]

    def published(figures: Document) -> list[str]:
        return [*[""] * (len(BETTI) + 1), "({} {} {})".format(*BETTI[figures["shape"]])]

    note = (
        "Networks are counted by the name of their largest group, and in the logits of their strongest frequency. "
        "The Betti numbers count all groups and frequencies: a disc has (1 0 0), a torus (1 2 1), a circle (1 1 0). "
        "A name follows the holes, not the ideal: a ring whose hole is small is a disc, and a loop in a alone a circle."
    )
    lines = list(_by_layer(compared, cells, published))
    return Sheet(["family", "layer", *BETTI, "none", "Betti"], lines, [note], frozenset({"layer", "Betti"}))


def _by_layer(
    compared: FamilyComparison,
    cells: Callable[[FamilyLayer], list[str]],
    published: Callable[[Document], list[str]] | None = None,
) -> Iterator[Line]:
    for family in compared.families:
        for index, layer in enumerate(family.layers):
            yield Line(["" if index else family.label, layer.name, *cells(layer)])
            if index == 0 and published and family.published:
                yield Line(["published", layer.name, *published(family.published)], aside=True)


def _bottlenecks(compared: FamilyComparison) -> Sheet:
    shown, notes = _shown_pairs(compared)
    lines = [
        Line([shown[c], *(fixed(mean, 3) for mean in (*gap.within, gap.between)), _interval(gap.excess, 3)])
        for c in shown
        if (gap := c.diagrams)
    ]
    note = (
        "Mean distances between the H1 and H2 diagrams of two networks' largest first-layer groups, in cloud radii. "
        "The excess is between less the mean within, with its 95% interval. Networks of one seed are not compared."
    )
    return Sheet(["pair", "in first", "in second", "between", "excess"], lines, [note, *notes])


def _mmds(compared: FamilyComparison) -> Sheet:
    shown, notes = _shown_pairs(compared)
    lines = [
        Line([shown[c], "{} / {}".format(*gap.networks), _interval(gap.excess, 4)]) for c in shown if (gap := c.phases)
    ]
    note = "Of the first layer's neurons, with its 95% interval. The estimate is unbiased, so it can be negative."
    return Sheet(["pair", "networks", "MMD²"], lines, [note, *notes])


def _tests(compared: FamilyComparison) -> Sheet:
    def line(contrast: Contrast) -> Line:
        p = {name: fixed(test.corrected, 4) for name, test in contrast.tests.items()}
        ks = fixed(contrast.diagrams.ks, 2) if contrast.diagrams else MISSING
        figures = [p.get("bottleneck", MISSING), ks, p.get("ks", MISSING), p.get("mmd", MISSING)]
        return Line([shown[contrast], *figures, contrast.verdict])

    shown, notes = _shown_pairs(compared)
    count = sum(len(contrast.tests) for contrast in compared.contrasts)
    if count:
        notes += [
            f"Each p comes from permuting networks, and is corrected by Holm's method for all {count} tests; families "
            f"differ if one is at most {LEVEL}. KS is Kolmogorov and Smirnov's D of the bottleneck distances between "
            "the families against those within.",
            "A test that does not reject shows no sameness, and one that rejects may have found a trifle: "
            "the intervals, which are not corrected, say how large a difference can be.",
        ]
    if any(contrast.verdict == "too few networks" for contrast in shown):
        notes.append(
            "Too few networks: no test could reject, however far apart the families were. Three against three never "
            f"get under p = 0.1, and an interval needs {FEWEST_NETWORKS} a side. Train more seeds."
        )
    header = ["pair", "p excess", "KS", "p KS", "p MMD", "verdict"]
    return Sheet(header, [line(contrast) for contrast in shown], [*notes, compared.control])


def _shown_pairs(compared: FamilyComparison) -> tuple[dict[Contrast, str], list[str]]:
    """Return the pairs to show, with their names, and notes. Of too many, only those with one family are shown."""
    every = compared.contrasts
    if len(every) <= MOST_PAIRS:
        return {c: f"{c.first.label} / {c.second.label}" for c in every}, []
    anchor = next((c.first for c in every if c.diagrams or c.phases), every[0].first)
    shown = {c: f"{c.first.label} / *" for c in every if c.second is anchor}
    shown |= {c: f"* / {c.second.label}" for c in every if c.first is anchor}
    return shown, [f"Only the pairs with * are shown, which is {anchor.label}. All {len(every)} are in pairs.csv."]


def _plus_minus(estimate: Estimate | None) -> str:
    if estimate is None:
        return MISSING
    reach = "" if estimate.high is None else f" ± {fixed(estimate.high - estimate.value, 3)}"
    return fixed(estimate.value, 3) + reach


def _interval(estimate: Estimate, decimals: int) -> str:
    return "{} [{}, {}]".format(*(fixed(end, decimals) for end in (estimate.value, estimate.low, estimate.high)))


MOST_NEURONS = 5000
MOST_FAMILIES_SIDE_BY_SIDE = 8


def figures(compared: FamilyComparison) -> dict[str, Figure]:
    """Return the figures that have something to show, by the name of their file."""
    families = [family for family in compared.families if family.networks]
    if not families:
        return {}
    colours = [style.colour for style in line_styles([family.kind for family in families])]
    found = {
        "cka": _cka_figure(families, colours),
        "phases": _phases(families, colours),
        "diagrams": _diagrams(families),
    }
    if len(compared.diagrams.networks) > 1 or len(compared.phases.networks) > 1:
        found["distances"] = _distances(compared)
    return found


def _cka_figure(families: Sequence[Family], colours: Sequence[str]) -> Figure:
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
