"""What a run reports when it ends: its report.html, and its final result in the terminal."""

from collections.abc import Sequence
from pathlib import Path

from ...core.formatting import fixed
from ...core.terminal import stdout
from ...experiment.emergence import is_undecided
from ...experiment.run import SavedRun, describe, first_word
from ...experiment.run_folder import RunFolder
from ...probes import EmbeddingProbe
from ...probes.results import metric_key
from ...probes.table import MIN_ROWS, Table
from ...reports.output import write_page
from ...reports.page import Page
from ...reports.sheets import Line, Sheet, print_sheet, print_warnings, print_words
from ...sources.loading import read_array, run_source
from .analysis import probe_source
from .final_metrics import FinalMetrics
from .page import held_out_scores, probe_page, run_warnings
from .training_history import history
from .verdicts import BUILT_IN, ExplainedVerdict, undecided, verdict_notes

TOO_FEW_NUMBERS = f"Fewer than {MIN_ROWS} numbers are single tokens, which is too few to probe."


def write_run_report(folder: RunFolder, last_probe: EmbeddingProbe | None = None) -> Path:
    """Write the run's report.html from its files. The last embeddings are probed unless `last_probe` is given."""
    return write_page(run_page(folder, last_probe), folder.report_file)


def run_page(folder: RunFolder, last_probe: EmbeddingProbe | None = None) -> Page:
    run = SavedRun.read(folder)
    if not run.periods or run.has_too_few_numbers:
        warnings = [*run_warnings(run, None), *([TOO_FEW_NUMBERS] if run.periods else [])]
        return Page(run.name, describe(run.traits), {}, warnings, list(history(run)))
    return probe_page([probe_source(run_source(run), known=last_probe)])


def print_final_result(folder: RunFolder) -> None:
    """Print the held-out scores, and κ, spike and verdict at the headline periods, as the run last logged them."""
    run = SavedRun.read(folder)
    final = FinalMetrics.of(run)
    step = "" if run.step is None or run.is_baseline else f", step {run.step:,}"
    print_words(run.name + step, "bold")
    if scores := held_out_scores(run):
        print_words(", ".join(f"{name} {score}" for name, score in scores.items()))
    if periods := [period for period in run.headline_periods if metric_key("prominence", period) in final.metrics]:
        stdout.print()
        print_sheet(_final_sheet(final, periods))
    elif not run.periods:
        print_words("Modular addition has no κ. `numscope probe --analysis manifold` measures its shapes.")
    elif run.embeddings and run.has_too_few_numbers:
        print_words(f"{TOO_FEW_NUMBERS} `numscope probe --analysis layers` reads the hidden states.")
    print_warnings(run_warnings(run, final.verdict(run.period)))


def _final_sheet(final: FinalMetrics, periods: Sequence[int]) -> Sheet:
    def cell(name: str, period: int) -> str:
        return fixed(final.metrics.get(metric_key(name, period)), 2 if name == "prominence" else 1)

    def verdict(period: int) -> str:
        if final.run.has_number_code and not final.run.flaw:
            return BUILT_IN
        found = ExplainedVerdict.from_metrics(final.metrics, period, table)
        is_open = period == final.run.period and is_undecided(final.run, found.verdict)
        return first_word(final.run.flaw) or (undecided(str(found)) if is_open else str(found))

    columns = {"κ %": "kappa", "trained κ": "kappa_trained", "spike": "spike", "prominence": "prominence"}
    if not any(metric_key("kappa_trained", period) in final.metrics for period in periods):
        del columns["trained κ"]
    table = Table.of(read_array(final.run.embeddings_file())) if final.n else None
    lines = [Line([str(t), *(cell(name, t) for name in columns.values()), verdict(t)]) for t in periods]
    return Sheet(["T", *columns, "verdict"], lines, [*verdict_notes(line.cells[-1] for line in lines), *final.notes])
