"""`numscope report` on modular addition: the families in the terminal, on a page, and in files."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ...experiment.config import flatten
from ...experiment.run import in_common
from ...reports.page import Page, Section
from ...reports.sheets import Sheet, print_sheet, print_warnings, print_words, to_csv, to_latex, to_markdown
from ...terminal import stdout
from ..bundle import Bundle, write_somewhere
from .comparison import Families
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
BUNDLE = Bundle(("table.csv", "runs.csv", "pairs.csv", "table.md", "table.tex"), tuple(CAPTIONS))


def print_families(compared: Families) -> None:
    for index, (title, sheet) in enumerate(sheets(compared).items()):
        if index:
            stdout.print()
        print_words(title, "bold")
        print_sheet(sheet)
    print_warnings(compared.warnings)


def write_families(compared: Families, folders: Sequence[Path], out: Path | None) -> list[Path]:
    return write_somewhere(partial(_write, compared), folders, out)


def _write(compared: Families, out: Path) -> list[Path]:
    found = sheets(compared)
    # Tables that are pasted into a paper take their caveats along.
    title, first = next(iter(found.items()))
    portable = found | {title: replace(first, notes=[*first.notes, *compared.warnings])}
    tables = {
        "table.csv": to_csv(list(_family_records(compared))),
        "runs.csv": to_csv(list(_network_records(compared))),
        "table.md": "\n".join(f"## {title}\n\n{to_markdown(sheet)}" for title, sheet in portable.items()),
        "table.tex": "\n".join(f"% {title}\n{to_latex(sheet)}" for title, sheet in portable.items()),
    }
    if compared.contrasts:
        tables["pairs.csv"] = to_csv([_flat(contrast.to_dict()) for contrast in compared.contrasts])
    return BUNDLE.write(out, tables, figures(compared), partial(_page, compared, found))


def _page(compared: Families, found: Mapping[str, Sheet], pictures: Mapping[str, str]) -> Page:
    runs = [network.run for family in compared.families for network in family.trained]
    generalised = sum(len(family.networks) for family in compared.families)
    counts = f"{generalised} of {len(runs) + len(compared.absent)} networks finished and generalised"
    sections = [
        *(Section(title, sheet=sheet) for title, sheet in found.items()),
        *(Section(*CAPTIONS[name], picture=picture) for name, picture in pictures.items()),
    ]
    subtitle = " · ".join(filter(None, (in_common(runs), counts)))
    return Page("comparison", compared.title, subtitle, {}, compared.warnings, sections)


def _family_records(compared: Families) -> Iterator[dict[str, Any]]:
    """A row for each layer of each family, and one for a family of which no network generalised."""
    for family in compared.families:
        document = family.to_dict()
        head = {key: document[key] for key in ("label", "trained", "generalised", "unfinished")}
        for place in document["places"] or [{}]:
            yield _flat({**head, "layer": place.pop("name", None), **place})


def _network_records(compared: Families) -> Iterator[dict[str, Any]]:
    """A row for each layer of each network, also of those that did not generalise."""
    for family in compared.families:
        for network in family.trained:
            for layer, (own, clouds) in network.places.items():
                largest = {key: clouds[0][key] for key in ("shape", "doubt", "rank", "betti")} if clouds else {}
                yield _flat({"label": family.label, **network.to_dict(), "layer": layer, **own, "largest": largest})


def _flat(document: dict[str, Any]) -> dict[str, Any]:
    """By dotted key, with a column for each item of a list."""
    cells: dict[str, Any] = {}
    for key, value in flatten(document).items():
        is_list = isinstance(value, list | tuple)
        cells |= {f"{key}.{index}": item for index, item in enumerate(value)} if is_list else {key: value}
    return cells
