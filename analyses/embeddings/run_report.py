"""What a run reports when it ends: its report.html, and its final result in the terminal."""

from pathlib import Path

from ...experiment.run import SavedRun, describe, first_word
from ...experiment.run_folder import RunFolder
from ...formatting import fixed
from ...probes import EmbeddingProbe
from ...probes.results import metric_key
from ...probes.table import MIN_ROWS, Table
from ...reports.output import write_page
from ...reports.page import Page
from ...reports.sheets import Line, Sheet, print_sheet, print_warnings, print_words
from ...sources.loading import read_array, run_source
from ...terminal import stdout
from .analysis import probe_source
from .page import held_out_scores, probe_page, run_warnings
from .training_history import history
from .verdicts import ExplainedVerdict, verdict_notes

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
    periods = [period for period in run.headline_periods if metric_key("prominence", period) in run.logged]
    embeddings = Table.of(read_array(run.embeddings_file())) if periods and run.embeddings else None
    verdicts = {period: ExplainedVerdict.from_metrics(run.logged, period, embeddings) for period in periods}

    step = "" if run.step is None or run.is_baseline else f", step {run.step:,}"
    print_words(run.name + step, "bold")
    if scores := held_out_scores(run):
        print_words(", ".join(f"{name} {score}" for name, score in scores.items()))
    if verdicts:
        stdout.print()
        print_sheet(_final_sheet(run, verdicts))
    elif not run.periods:
        print_words("Modular addition has no κ. `numscope probe --analysis manifold` measures its shapes.")
    elif run.embeddings and run.has_too_few_numbers:
        print_words(f"{TOO_FEW_NUMBERS} `numscope probe --analysis layers` reads the hidden states.")
    print_warnings(run_warnings(run, verdicts[run.period].verdict if run.period in verdicts else None))


def _final_sheet(run: SavedRun, verdicts: dict[int, ExplainedVerdict]) -> Sheet:
    lines = []
    for period, verdict in verdicts.items():
        kappa, spike, peak = (run.logged.get(metric_key(name, period)) for name in ("kappa", "spike", "prominence"))
        lines.append(
            Line([str(period), fixed(kappa), fixed(spike), fixed(peak, 2), first_word(run.flaw) or str(verdict)])
        )
    return Sheet(["T", "κ %", "spike", "prominence", "verdict"], lines, verdict_notes(line.cells[-1] for line in lines))
