"""A run's own report.html."""

from pathlib import Path

from ..probes import EmbeddingProbe
from ..probes.table import MIN_ROWS
from ..training.run_folder import RunFolder
from .history import history
from .page import Page
from .probe_page import probe_page
from .probed import probe_source
from .runs import Run, describe
from .sources import run_source


def write_run_report(folder: RunFolder, last_probe: EmbeddingProbe | None = None) -> Path:
    """Write the run's report.html from the files in its folder. Its last embeddings are probed unless they have been."""
    run = Run.read(folder)
    if not run.periods or run.has_too_few_numbers:
        warnings = [f"Fewer than {MIN_ROWS} numbers are single tokens, which is too few to probe."] * bool(run.periods)
        page = Page("probe", run.name, describe(run.traits), {}, warnings, list(history(run)))
        return page.write(folder.report_file)
    return probe_page([probe_source(run_source(run), known=last_probe)]).write(folder.report_file)
