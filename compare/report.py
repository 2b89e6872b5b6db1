"""`numscope report`: a comparison in the terminal, on a page, and in the files that a paper needs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ..analyses.embeddings.figures import PlotData, strip_figures, structure_figure, table_figure
from ..analyses.embeddings.page import DASHED, VERDICTS
from ..analyses.embeddings.training_history import KINDS
from ..experiment.run import in_common
from ..probes.results import metric_key
from ..reports.curves import Curve, Panel, curves_figure
from ..reports.page import Page, Section
from ..reports.sheets import Sheet, print_sheet, print_warnings, to_csv, to_latex, to_markdown
from ..reports.style import svg
from ..terminal import stdout
from . import tables as tables
from .bundle import Bundle, write_somewhere
from .comparison import Comparison, Condition

BUNDLE = Bundle(
    tables=("table.csv", "runs.csv", "table.md", "table.tex", "details.md"),
    figures=("table", "structure", "course", "accuracy", "loss"),
)

BANDS = "Where there are several seeds, a line is their mean and a band their range."
CAPTIONS = {
    "structure": (
        "Spectrum and geometry",
        f"{DASHED} Over several seeds, each panel shows the mean, and a whisker one standard deviation.",
    ),
    "course": ("Φ and κ over training", f"Power at a period can grow while κ stays at chance. {BANDS}"),
    "accuracy": ("Addition", f"Training well above held out is memorising. {BANDS}"),
    "loss": ("Loss", f"In nats a token. Losses compare only within one task and one control. {BANDS}"),
}


def print_comparison(comparison: Comparison) -> None:
    print_sheet(tables.kappa_sheet(comparison))
    if emergence := tables.emergence_sheet(comparison):
        stdout.print()
        print_sheet(emergence)
    print_warnings(comparison.warnings)


def write_comparison(comparison: Comparison, folders: Sequence[Path], out: Path | None) -> list[Path]:
    return write_somewhere(partial(_write, comparison), folders, out)


def _write(comparison: Comparison, out: Path) -> list[Path]:
    portraits = [_portrait(condition) for condition in comparison.conditions]
    sheet = tables.kappa_sheet(comparison)
    # A table that is pasted into a paper takes its caveats along.
    portable = replace(sheet, notes=[*sheet.notes, *comparison.warnings])
    figures = {"table": table_figure(portable, portraits), "structure": structure_figure(portraits)}
    figures |= dict(_curve_figures(comparison))
    texts = {
        "table.csv": to_csv(tables.condition_records(comparison)),
        "runs.csv": to_csv(tables.run_records(comparison)),
        "table.md": to_markdown(portable),
        "table.tex": to_latex(portable),
    }
    if further := _further_sheets(comparison):
        texts["details.md"] = "\n".join(f"## {title}\n\n{to_markdown(sheet)}" for title, sheet in further.items())
    return BUNDLE.write(out, texts, figures, partial(_page, comparison, _with_strips(sheet, portraits)))


def _page(comparison: Comparison, sheet: Sheet, pictures: dict[str, str]) -> Page:
    runs = [outcome.run for condition in comparison.conditions for outcome in condition.outcomes]
    finished, total = sum(run.finished for run in runs), len(runs) + len(comparison.absent)
    subtitle = " · ".join(filter(None, (in_common(runs), f"{finished} of {total} runs finished")))
    strips = "Each strip is the spectrum from ν = 0 to 1/2, over its median; all share one logarithmic scale."
    sections = [
        Section("Can a linear probe read n mod T?", f"{VERDICTS} {strips}", sheet),
        *(Section(*caption, picture=pictures[name]) for name, caption in CAPTIONS.items() if name in pictures),
        *(Section(title, sheet=further) for title, further in _further_sheets(comparison).items()),
        Section(f"Scatter at {comparison.base}", sheet=tables.scatter_sheet(comparison)),
        Section("The runs", sheet=tables.runs_sheet(comparison)),
    ]
    return Page("comparison", comparison.title, subtitle, {}, comparison.warnings, sections)


def _further_sheets(comparison: Comparison) -> dict[str, Sheet]:
    """By title, those that have something to show."""
    sheets = {"When κ emerges": tables.emergence_sheet(comparison)}
    sheets |= {title: tables.accuracy_sheet(comparison, kind) for kind, title in KINDS.items()}
    return {title: sheet for title, sheet in sheets.items() if sheet}


def _with_strips(sheet: Sheet, portraits: Sequence[PlotData]) -> Sheet:
    strips = map(svg, strip_figures(portraits))
    return replace(sheet, lines=[line if line.aside else replace(line, picture=next(strips)) for line in sheet.lines])


def _portrait(condition: Condition) -> PlotData:
    estimates = condition.estimates
    kappas = {t: estimates[key] for t in condition.first.periods if (key := metric_key("kappa", t)) in estimates}
    shuffled = _mean([() if o.shuffled is None else (o.shuffled,) for o in condition.outcomes])
    return PlotData(
        label=condition.caption,
        n=condition.outcomes[0].n,
        spectrum=_mean([outcome.spectrum for outcome in condition.outcomes]),
        kappas={period: estimate.mean for period, estimate in kappas.items()},
        kappa_spreads={period: e.sd for period, e in kappas.items() if e.sd is not None},
        eigenvalues=_mean([outcome.eigenvalues for outcome in condition.outcomes]),
        shuffled=shuffled[0] if shuffled else None,
        period=condition.period,
    )


def _mean(by_seed: Sequence[Sequence[float]]) -> list[float]:
    """Empty unless every seed has the same figures."""
    return np.mean(by_seed, axis=0).tolist() if len({len(values) for values in by_seed}) == 1 else []


def _curve_figures(comparison: Comparison) -> Iterator[tuple[str, Figure]]:
    def curves(key: str) -> list[Curve]:
        return [
            Curve(condition.caption, index, key, [outcome.run.rows for outcome in condition.outcomes])
            for index, condition in enumerate(comparison.conditions)
            if not condition.first.is_baseline
        ]

    panels = {
        "course": [
            *(Panel(f"Φ at T = {t}", curves(metric_key("phi", t)), log=True) for t in comparison.periods),
            *(Panel(f"κ mod {t}, %", curves(metric_key("kappa", t)), percent_of=100) for t in comparison.periods),
        ],
        "accuracy": [
            Panel("Exact match in training, %", curves("train/exact_match"), percent_of=1),
            Panel("Exact match held out, %", curves("held_out/exact_match"), percent_of=1),
        ],
        "loss": [
            Panel("Training", curves("train/loss"), log=True),
            Panel("Held out", curves("held_out/loss"), log=True),
            Panel("Held out, on numbers", curves("held_out/loss_numbers"), log=True),
        ],
    }
    for name, own in panels.items():
        if figure := curves_figure(own):
            yield name, figure
