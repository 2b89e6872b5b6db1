"""A run's own report.html."""

from pathlib import Path

from ...experiment.run import SavedRun, describe
from ...experiment.run_folder import RunFolder
from ...probes import EmbeddingProbe
from ...probes.table import MIN_ROWS
from ...reports.page import Page
from ...sources.loading import run_source
from .analysis import probe_source
from .page import probe_page
from .training_history import history


def write_run_report(folder: RunFolder, last_probe: EmbeddingProbe | None = None) -> Path:
    """Write the run's report.html from its files. The last embeddings are probed unless `last_probe` is given."""
    run = SavedRun.read(folder)
    if not run.periods or run.has_too_few_numbers:
        warnings = [f"Fewer than {MIN_ROWS} numbers are single tokens, which is too few to probe."] * bool(run.periods)
        page = Page("probe", run.name, describe(run.traits), {}, warnings, list(history(run)))
        return page.write(folder.report_file)
    return probe_page([probe_source(run_source(run), known=last_probe)]).write(folder.report_file)
