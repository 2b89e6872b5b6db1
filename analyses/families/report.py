"""The report on a comparison of families: its tables for the terminal, its page, and the files for a paper."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ...experiment.config import flatten
from ...experiment.run import in_common
from ...experiment.saved_analyses import check_is_no_run
from ...reports.output import PAGE, Report
from ...reports.page import Page, Section
from ...reports.sheets import Sheet, to_csv, to_latex, to_markdown, with_notes
from ..comparison.conditions import swept_values
from .comparison import FamilyComparison
from .figures import figures
from .tables import sheets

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
    subtitle = " · ".join(filter(None, (in_common(runs), counts)))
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
