"""The tables of `--analysis manifold`."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...core.formatting import MISSING, fixed
from ...probes.manifolds import (
    BETTI,
    DEAD,
    FEWEST_NEURONS,
    FEWEST_STEPS,
    KEY_SHARE,
    RANK_SHARE,
    SHORTEST_LIFE,
    TERMS,
    LayerManifolds,
    Logits,
    Shape,
    alignment,
)
from ...probes.projections import OUTLIERS, PeriodPlane
from ...reports.page import Section
from ...reports.sheets import Line, Sheet

BETTI_NOTE = (
    f"Betti numbers count the components, and the loops and voids that outlive {SHORTEST_LIFE} of the cloud's radius."
)


def network_tables(
    layers: Sequence[LayerManifolds], logits: Logits, accuracy: Mapping[str, float | None]
) -> list[Section]:
    facts = {
        f"accuracy {split}": f"{_percent(share)}%"
        for split, share in zip(("in training", "held out"), accuracy.values(), strict=True)
        if share is not None
    }
    return [
        Section("Neurons", sheet=_neuron_sheet(layers, logits), facts=facts),
        Section("Manifolds", sheet=_manifold_sheet(layers, logits)),
    ]


def plane_tables(plane: PeriodPlane, control: PeriodPlane) -> list[Section]:
    def line(name: str, shape: Shape, aside: bool = False) -> Line:
        figures = [_percent(shape.periodic), str(shape.cloud.rank), fixed(shape.cka["circle"], 3)]
        return Line([name, *figures, _betti(shape), caption(shape)], aside)

    notes = [
        "Each number is placed in a plane fitted without it. Periodic is the share of the variance there that the "
        f"period's cosine and sine explain. Homology leaves out the most isolated {OUTLIERS:.0%}.",
        f"{BETTI_NOTE} A circle has 1 1 0, and needs a period of at least {FEWEST_STEPS}: fewer clusters are no ring.",
    ]
    sheet = Sheet(
        ["embeddings", "periodic %", "rank", "CKA circle", "Betti", "shape"],
        [line(f"0 to {len(plane.points) - 1}", plane.shape), line("shuffled", control.shape, aside=True)],
        notes,
        wordy=frozenset({"shape"}),
    )
    return [Section(f"The plane of period {plane.period}", sheet=sheet)]


def network_rows(layers: Sequence[LayerManifolds], logits: Logits) -> list[dict[str, Any]]:
    """Return a row of the frame for each group of neurons, and for each key frequency of the logits."""
    rows = [
        {"layer": layer.name, "frequency": group.frequency, "neurons": group.neurons, "share": group.share}
        | shape_columns(group.shape)
        for layer in layers
        for group in layer.groups
    ]
    return rows + [
        {"layer": "logits", "frequency": plane.frequency, "share": plane.share} | shape_columns(plane.shape)
        for plane in logits.planes
    ]


def shape_columns(shape: Shape | None) -> dict[str, Any]:
    if shape is None:
        return {}
    ckas = {f"cka_{name}": cka for name, cka in shape.cka.items()}
    bettis = {f"betti_{dimension}": count for dimension, count in enumerate(shape.homology.betti)}
    return {"shape": shape.name, "rank": shape.cloud.rank, "periodic": shape.periodic, **ckas, **bettis}


def caption(shape: Shape) -> str:
    return shape.name or f"none: {shape.doubt}"


def _neuron_sheet(layers: Sequence[LayerManifolds], logits: Logits) -> Sheet:
    def terms(shares: Mapping[str, float]) -> list[str]:
        return [_percent(shares[term]) for term in TERMS]

    lines = []
    for layer in layers:
        counts = layer.neurons, layer.dead, layer.unclear, layer.neurons - layer.dead - layer.unclear, len(layer.groups)
        lines.append(Line([layer.name, *map(str, counts), *terms(layer.terms)]))
    lines.append(Line(["logits", *[""] * 5, *terms(logits.terms)]))
    note = (
        f"A dead neuron varies under {DEAD:.0%} as much as its layer's liveliest. An unclear one has no frequency "
        f"with {KEY_SHARE:.0%} of its variance. The last columns are the variance that depends on that term alone."
    )
    return Sheet(["layer", "neurons", "dead", "unclear", "keyed", "keys", *(f"{t} %" for t in TERMS)], lines, [note])


def _manifold_sheet(layers: Sequence[LayerManifolds], logits: Logits) -> Sheet:
    def figures(shape: Shape | None) -> list[str]:
        if shape is None:
            return [*[MISSING] * 5, "too few"]
        return [str(shape.cloud.rank), *(fixed(shape.cka[name], 3) for name in BETTI), _betti(shape), caption(shape)]

    lines = []
    for layer in layers:
        for group in layer.groups:
            if group.shape:
                sizes = [str(group.neurons), _percent(group.share), fixed(alignment(group.phases), 2)]
                lines.append(Line([f"{layer.name}, f={group.frequency}", *sizes, *figures(group.shape)]))
        if small := [group for group in layer.groups if group.shape is None]:
            sizes = [str(sum(g.neurons for g in small)), _percent(sum(g.share for g in small)), MISSING]
            lines.append(Line([f"{layer.name}, {len(small)} small", *sizes, *figures(None)]))
    if logits.whole:
        lines.append(Line(["logits", "", _percent(1), "", *figures(logits.whole)]))
    for plane in logits.planes:
        lines.append(Line([f"f={plane.frequency}", "", _percent(plane.share), "", *figures(plane.shape)], aside=True))
    notes = [
        "size: neurons. var %: of the layer's variance. phase: the mean of cos(phase in a - phase in b), 1 if they "
        f"are equal and 0 if independent. rank: components with {RANK_SHARE:.0%} of the first one's variance. "
        "disc, torus, circle: linear CKA with that ideal.",
        f"{BETTI_NOTE} A disc has 1 0 0, a torus 1 2 1 and a circle 1 1 0. "
        f"A group of under {FEWEST_NEURONS} neurons is too small to show its shape. Several frequencies wind the whole "
        "logits about too fast for n answers to trace, so read their shape frequency by frequency.",
    ]
    header = ["cloud", "size", "var %", "phase", "rank", *BETTI, "Betti", "shape"]
    return Sheet(header, lines, notes, wordy=frozenset({"shape"}))


def _betti(shape: Shape) -> str:
    return " ".join(map(str, shape.homology.betti))


def _percent(share: float) -> str:
    return fixed(100 * share)
