"""The tables of a comparison of families."""

from collections.abc import Callable, Iterator

from ...core.formatting import MISSING, fixed, listed
from ...probes.estimates import Estimate
from ...probes.manifolds import MOST_PLANES
from ...probes.neurons import TERMS
from ...probes.shapes import BETTI
from ...probes.two_sample import FEWEST_NETWORKS, LEVEL
from ...reports.sheets import Line, Sheet
from .comparison import FamilyComparison
from .contrasts import Contrast
from .networks import GENERALISES, Document, Family, FamilyLayer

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
