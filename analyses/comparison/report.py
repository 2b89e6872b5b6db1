"""The result of a comparison of runs: its tables for the terminal, its page, and its files for a paper."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ...experiment.traits import in_common
from ...reports.output import PICTURE
from ...reports.page import Page, Section, markdown_of
from ...reports.sheets import Sheet, to_csv, to_latex, to_markdown, with_notes
from ...reports.style import line_styles
from ..embeddings.report import ACCURACY_TITLES, DASHED, SUMMARY, VERDICTS
from ..result import Result
from . import figures, tables
from .analysis import Comparison
from .planted import planted_notes

# With more conditions, a figure is taller than a page and its curves cannot be told apart. They share an overview.
MOST_DRAWN = 16

BANDS = "Where there are several seeds, a line is their mean and a band their range."
RING = "A branch begins at a ring."
CAPTIONS = {
    "scaling": (
        "κ against tokens and parameters",
        "κ at the end of training: the seeds' mean, and a whisker of one standard deviation. A line joins the sizes of "
        "one recipe. Hollow marks are the paper's, on its own data. "
        "The dashed line marks the κ of a geometric verdict.",
    ),
    "overview": (
        "κ over training",
        "The seeds' mean κ at the nearest probe. "
        f"For panels and curves, report on at most {MOST_DRAWN} conditions: numscope report RUN RUN ...",
    ),
    "course": (
        "Prominence and κ over training",
        f"A peak can grow while κ stays at chance. {BANDS} {RING}",
    ),
    "accuracy": ("Addition", f"Training well above held out is memorising. {BANDS} {RING}"),
    "loss": ("Loss", f"In nats a token, with a panel for each set of rows. Held-out text has no control. {BANDS}"),
    "structure": (
        "Spectrum and geometry, line by line",
        f"{DASHED} Over several seeds, each panel shows the mean, and a whisker one standard deviation.",
    ),
}


def comparison_result(comparison: Comparison) -> Result:
    main = tables.kappa_sheet(comparison)
    survival = _sections({"How long κ lasts in a branch": tables.survival_sheet(comparison)})
    return Result(
        figures=comparison.to_dict(),
        tables=[Section("", sheet=main), *survival],
        rows=comparison.condition_rows(),
        index=("label",),
        warnings=comparison.warnings,
        page=lambda: _page(comparison, main, survival),
    )


def _page(comparison: Comparison, main: Sheet, survival: Sequence[Section]) -> Page:
    drawn = {PICTURE: figures.summary_picture(comparison)}
    if is_drawn := len(comparison.conditions) <= MOST_DRAWN:
        styles = line_styles([condition.first.traits["model"] for condition in comparison.conditions])
        drawn["structure"] = figures.mean_structure_figure(comparison, styles)
        drawn |= figures.curve_figures(comparison, styles)
    else:
        drawn["overview"] = figures.overview_figure(comparison)
    if scaling := figures.scaling_figure(comparison):
        drawn["scaling"] = scaling

    accuracies = {title: tables.accuracy_sheet(comparison, kind) for kind, title in ACCURACY_TITLES.items()}
    details = [
        *_sections({"When κ emerges": tables.emergence_sheet(comparison)}),
        *survival,
        *_sections({"Tokens to reach an accuracy": tables.learning_speed_sheet(comparison), **accuracies}),
    ]
    portable = with_notes(main, comparison.warnings)  # a table that is pasted into a paper takes its caveats along
    texts = {
        "table.csv": to_csv(comparison.condition_rows()),
        "runs.csv": to_csv(comparison.run_rows()),
        "table.md": to_markdown(portable),
        "table.tex": to_latex(portable),
        **({"details.md": markdown_of(details)} if details else {}),
    }
    details.append(Section(f"Scatter at {comparison.base}", sheet=tables.scatter_sheet(comparison)))
    details.append(Section("The runs", sheet=tables.runs_sheet(comparison)))

    planted = list(planted_notes(comparison.runs))  # the page says these first, and not again under its table
    table = replace(main, notes=[note for note in main.notes if note not in planted])
    sections = [
        Section("Spikes and geometry", " ".join([*planted, SUMMARY]), picture=drawn[PICTURE]),
        Section("The table", VERDICTS, table),
    ]
    for name, caption in CAPTIONS.items():
        sections += [Section(*caption, picture=drawn[name], folded=name == "structure")] if name in drawn else []
    sections += [replace(section, folded=not is_drawn) for section in details]
    return Page(comparison.title, _subtitle(comparison), {}, comparison.warnings, sections, {**texts, **drawn})


def _sections(sheets: Mapping[str, Sheet | None]) -> list[Section]:
    return [Section(title, sheet=sheet) for title, sheet in sheets.items() if sheet]


def _subtitle(comparison: Comparison) -> str:
    runs = comparison.runs
    counts = [f"{sum(run.finished for run in runs)} of {len(runs) + len(comparison.absent)} runs finished"]
    counts += [f"{n} {state}" for state, n in Counter(run.state for run in runs if run.state.is_faulty).items()]
    return " · ".join(filter(None, (in_common([run.traits for run in runs]), ", ".join(counts))))
