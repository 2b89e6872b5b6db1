"""The report on a comparison of runs: its tables for the terminal, its page, and the files for a paper."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ...core.terminal import progress
from ...experiment.saved_analyses import check_is_no_run
from ...experiment.traits import in_common
from ...probes.results import metric_key
from ...reports.curves import Curve, Panel, curves_figure
from ...reports.output import PAGE, Report
from ...reports.page import Page, Section
from ...reports.sheets import Sheet, to_csv, to_latex, to_markdown, with_notes
from ...reports.style import LineStyle, line_styles, svg
from ..embeddings.figures import PlotData, strip_figures, structure_figure, table_figure
from ..embeddings.report import ACCURACY_TITLES, DASHED, VERDICTS
from . import tables
from .analysis import Comparison, Condition, rank_correlations
from .figures import overview_figure, scaling_figure
from .tables import learning_speed_sheet, survival_sheet

# With more conditions, a figure is taller than a page and its curves cannot be told apart. They share an overview.
MOST_DRAWN = 16

BANDS = "Where there are several seeds, a line is their mean and a band their range. A branch begins at a ring."
CAPTIONS = {
    "scaling": (
        "κ against tokens and parameters",
        "κ at the end of training: the seeds' mean, and a whisker of one standard deviation. A line joins the sizes of "
        "one model, whose other settings may differ too. Hollow marks are the paper's, on its own data. "
        "The dashed line marks the κ of a geometric verdict.",
    ),
    "overview": (
        "Every condition",
        "Left: the seeds' mean κ at the nearest probe. Right: the dashed line marks the κ of a geometric verdict. "
        f"For panels and curves, report on at most {MOST_DRAWN} conditions: numscope report RUN RUN ...",
    ),
    "structure": (
        "Spectrum and geometry",
        f"{DASHED} Over several seeds, each panel shows the mean, and a whisker one standard deviation.",
    ),
    "course": ("Φ and κ over training", f"Power at a period can grow while κ stays at chance. {BANDS}"),
    "accuracy": ("Addition", f"Training well above held out is memorising. {BANDS}"),
    "loss": ("Loss", f"In nats a token. Losses compare only within one task, control and tokenizer. {BANDS}"),
}


def comparison_report(comparison: Comparison, out: Path, optional: bool = False) -> Report:
    """Return the report whose files go into the folder `out`. If they are `optional`, failing to write only warns."""
    makers = (tables.kappa_sheet, tables.emergence_sheet, survival_sheet, learning_speed_sheet)
    sheets = [make(comparison) for make in makers]
    summary, page = [Section("", sheet=sheet) for sheet in sheets if sheet], partial(_page, comparison, out)
    document = comparison.to_dict() | {"rank_correlations": list(map(asdict, rank_correlations(comparison)))}
    return Report("comparison", document, summary, page, out / PAGE, optional, comparison.warnings)


def _page(comparison: Comparison, out: Path) -> Page:
    check_is_no_run(out)
    styles = line_styles([condition.first.traits["model"] for condition in comparison.conditions])
    plots = list(map(_plot_data, comparison.conditions, styles))
    sheet, further = tables.kappa_sheet(comparison), _further_sheets(comparison)
    # A table that is pasted into a paper takes its caveats along.
    portable = with_notes(sheet, comparison.warnings)
    if is_drawn := len(plots) <= MOST_DRAWN:
        structure = structure_figure(list(map(_with_fisher, plots, comparison.conditions)))
        figures = {"table": table_figure(portable, plots), "structure": structure, **_curve_figures(comparison, styles)}
    else:
        figures = {"overview": overview_figure(comparison, styles)}
    if scaling := scaling_figure(comparison):
        figures["scaling"] = scaling
    texts = {
        "table.csv": to_csv(tables.condition_records(comparison)),
        "runs.csv": to_csv(tables.run_records(comparison)),
        "table.md": to_markdown(portable),
        "table.tex": to_latex(portable),
    }
    if further:
        texts["details.md"] = "\n".join(f"## {title}\n\n{to_markdown(each)}" for title, each in further.items())

    runs = [final.run for condition in comparison.conditions for final in condition.finals]
    finished, total = sum(run.finished for run in runs), len(runs) + len(comparison.absent)
    flaws = Counter(run.state for run in runs if run.state.is_faulty)
    counts = ", ".join([f"{finished} of {total} runs finished", *(f"{count} {flaw}" for flaw, count in flaws.items())])
    subtitle = " · ".join(filter(None, (in_common([run.traits for run in runs]), counts)))
    strips = "Each strip is the spectrum from ν = 0 to 1/2, over its median; all share one logarithmic scale."
    table = Section("Can a linear probe read n mod T?", f"{VERDICTS} {strips}", _with_strips(sheet, plots))
    pictures = [Section(*caption, picture=figures[name]) for name, caption in CAPTIONS.items() if name in figures]
    details = further | {
        f"Scatter at {comparison.base}": tables.scatter_sheet(comparison),
        "The runs": tables.runs_sheet(comparison),
    }
    sections = [
        *([table, *pictures] if is_drawn else [*pictures, table]),
        *(Section(title, sheet=each, folded=not is_drawn) for title, each in details.items()),
    ]
    return Page(comparison.title, subtitle, {}, comparison.warnings, sections, {**texts, **figures})


def _further_sheets(comparison: Comparison) -> dict[str, Sheet]:
    """Return the tables of emergence and accuracy that have something to show, by title."""
    sheets = {
        "When κ emerges": tables.emergence_sheet(comparison),
        "How long κ lasts in a branch": survival_sheet(comparison),
        "Tokens to reach an accuracy": learning_speed_sheet(comparison),
    }
    sheets |= {title: tables.accuracy_sheet(comparison, kind) for kind, title in ACCURACY_TITLES.items()}
    return {title: sheet for title, sheet in sheets.items() if sheet}


def _with_strips(sheet: Sheet, plots: Sequence[PlotData]) -> Sheet:
    lines, strips = [], iter(strip_figures(plots))
    with progress("Drawing spectra", len(plots)) as advance:
        for line in sheet.lines:
            lines.append(line if line.aside else replace(line, picture=svg(next(strips))))
            advance(not line.aside)
    return replace(sheet, lines=lines)


def _plot_data(condition: Condition, style: LineStyle) -> PlotData:
    means = condition.means
    kappas = {t: means[key] for t in condition.first.periods if (key := metric_key("kappa", t)) in means}
    return PlotData(
        label=condition.caption,
        n=max(final.n for final in condition.finals),
        spectrum=_mean([final.spectrum for final in condition.finals]),
        kappas={period: kappa.mean for period, kappa in kappas.items()},
        kappa_intervals={t: (k.mean - k.sd, k.mean + k.sd) for t, k in kappas.items() if k.sd is not None},
        period=condition.period,
        colour=style.colour,
    )


def _with_fisher(plot: PlotData, condition: Condition) -> PlotData:
    eigenvalues, ratios = zip(*(final.fisher() for final in condition.finals), strict=True)
    shuffled = _mean([[ratio] for ratio in ratios if ratio is not None])
    return replace(plot, eigenvalues=_mean(eigenvalues), shuffled=shuffled[0] if shuffled else None)


def _mean(by_seed: Sequence[Sequence[float]]) -> list[float]:
    """Return the mean of each value over the seeds that have any, or [] if they have different numbers of them."""
    by_seed = [values for values in by_seed if values]
    return np.mean(by_seed, axis=0).tolist() if len({len(values) for values in by_seed}) == 1 else []


def _curve_figures(comparison: Comparison, styles: Sequence[LineStyle]) -> dict[str, Figure]:
    def curves(key: str) -> list[Curve]:
        return [
            Curve(condition.caption, style, key, [final.run.rows for final in condition.finals], condition.first.fork)
            for condition, style in zip(comparison.conditions, styles, strict=True)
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
            Panel("Training loss", curves("train/loss"), log=True),
            Panel("Held-out loss", curves("held_out/loss"), log=True),
            Panel("Held-out loss on numbers", curves("held_out/loss_numbers"), log=True),
        ],
    }
    return {name: figure for name, own in panels.items() if (figure := curves_figure(own))}
