"""What a run reports when it ends: its report.html, and its final result in the terminal."""

from pathlib import Path

from ...core.formatting import fixed
from ...core.terminal import stdout
from ...experiment.run import Run
from ...experiment.traits import describe
from ...probes import EmbeddingProbe
from ...probes.results import LOGGED, head_key, metric_key
from ...probes.table import MIN_ROWS
from ...reports.output import write_page
from ...reports.page import Page
from ...reports.sheets import Column, Sheet, decimals, print_sheet, print_warnings, print_words
from ...sources.loading import run_source
from .measuring import FinalMetrics, probe_source, run_warnings
from .report import held_out_scores, history, probe_page
from .verdicts import RULE, VERDICT, verdict_notes

TOO_FEW_NUMBERS = f"Fewer than {MIN_ROWS} numbers are single tokens, which is too few to probe."
FINAL_COLUMNS = [
    Column("T", "period"),
    Column("κ %", "kappa", fixed),
    Column("trained κ", "kappa_trained", fixed, optional=True),
    Column("head κ", "kappa_head", fixed, optional=True),
    Column("spike", "spike", fixed),
    Column("prominence", "prominence", decimals(2)),
    VERDICT,
]


def write_run_report(run: Run, last_probe: EmbeddingProbe | None = None) -> Path:
    """Write the run's report.html from its files. The last embeddings are probed unless `last_probe` is given."""
    return write_page(run_page(run, last_probe), run.report)


def run_page(run: Run, last_probe: EmbeddingProbe | None = None) -> Page:
    run = Run.read(run)
    if not run.periods or run.has_too_few_numbers:
        warnings = [*run_warnings(run), *([TOO_FEW_NUMBERS] if run.periods else [])]
        return Page(run.name, describe(run.traits), {}, warnings, list(history(run)))
    return probe_page([probe_source(run_source(run), known=last_probe)])


def print_final_result(run: Run) -> None:
    """Print the held-out scores, and κ, spike and verdict at the headline periods, as the run last logged them."""
    final = FinalMetrics.of(run := Run.read(run))
    step = "" if run.step is None or run.is_baseline else f", step {run.step:,}"
    print_words(run.name + step, "bold")
    if scores := held_out_scores(run):
        print_words(", ".join(f"{name} {score}" for name, score in scores.items()))
    rows = [
        {"period": period, "shown": shown, **{name: final.metrics.get(metric_key(name, period)) for name in LOGGED}}
        | {"kappa_head": final.metrics.get(head_key(metric_key("kappa", period)))}
        for period, shown in final.shown.items()
        if metric_key("prominence", period) in final.metrics
    ]
    if rows:
        stdout.print()
        print_sheet(Sheet.of(rows, FINAL_COLUMNS, [RULE, *verdict_notes(final.shown.values()), *final.notes]))
    elif not run.periods:
        print_words("Modular addition has no κ. `numscope probe --analysis manifold` measures its shapes.")
    elif run.steps and run.has_too_few_numbers:
        print_words(f"{TOO_FEW_NUMBERS} `numscope probe --analysis layers` reads the hidden states.")
    print_warnings(run_warnings(run, undecided=final.shown[run.period].undecided))
