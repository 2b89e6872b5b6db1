"""What a run reports when it ends: its report.html, and its final result in the terminal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from ...core.formatting import fixed
from ...core.terminal import stdout
from ...experiment.emergence import is_undecided
from ...experiment.run import Run, matches_log
from ...experiment.traits import describe
from ...probes import EmbeddingProbe, fourier, notes, probe_embeddings
from ...probes.embeddings import kappa_trained, one_blas_thread, table_notes
from ...probes.fisher import fisher, principal_components, shuffled_fisher
from ...probes.results import Verdict, metric_key
from ...probes.significance import significance
from ...probes.table import MIN_ROWS, Indices, Table
from ...reports.output import write_page
from ...reports.page import Page
from ...reports.sheets import Line, Sheet, print_sheet, print_warnings, print_words
from ...sources.loading import run_source
from .analysis import probe_source
from .figures import over_median
from .report import held_out_scores, history, probe_page, run_warnings
from .verdicts import RULE, ExplainedVerdict, Withheld, verdict_notes

TOO_FEW_NUMBERS = f"Fewer than {MIN_ROWS} numbers are single tokens, which is too few to probe."


def write_run_report(folder: Run, last_probe: EmbeddingProbe | None = None) -> Path:
    """Write the run's report.html from its files. The last embeddings are probed unless `last_probe` is given."""
    return write_page(run_page(folder, last_probe), folder.report)


def run_page(folder: Run, last_probe: EmbeddingProbe | None = None) -> Page:
    run = Run.read(folder)
    if not run.periods or run.has_too_few_numbers:
        warnings = [*run_warnings(run, None), *([TOO_FEW_NUMBERS] if run.periods else [])]
        return Page(run.name, describe(run.traits), {}, warnings, list(history(run)))
    return probe_page([probe_source(run_source(run), known=last_probe)])


def print_final_result(folder: Run) -> None:
    """Print the held-out scores, and κ, spike and verdict at the headline periods, as the run last logged them."""
    run = Run.read(folder)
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
    elif run.steps and run.has_too_few_numbers:
        print_words(f"{TOO_FEW_NUMBERS} `numscope probe --analysis layers` reads the hidden states.")
    print_warnings(run_warnings(run, final.verdict(run.period)))


def _final_sheet(final: "FinalMetrics", periods: Sequence[int]) -> Sheet:
    def cell(name: str, period: int) -> str:
        return fixed(final.metrics.get(metric_key(name, period)), 2 if name == "prominence" else 1)

    columns = {"κ %": "kappa", "trained κ": "kappa_trained", "spike": "spike", "prominence": "prominence"}
    if not any(metric_key("kappa_trained", period) in final.metrics for period in periods):
        del columns["trained κ"]
    lines = [Line([str(t), *(cell(name, t) for name in columns.values()), str(final.shown[t])]) for t in periods]
    return Sheet(["T", *columns, "verdict"], lines, [RULE, *verdict_notes(final.shown.values()), *final.notes])


SCORES = ("held_out/", "held_out_original/", "train/exact_match", "probe/")
CHANGED = "The saved embeddings are not those that were probed. The figures are the logged ones."


@dataclass(frozen=True)
class FinalMetrics:
    run: Run
    metrics: dict[str, float]
    """Held-out scores and probes, by their keys in metrics.jsonl."""
    shown: dict[int, ExplainedVerdict]
    """The verdict at each headline period, as a table shows it."""
    n: int = 0
    spectrum: tuple[float, ...] = ()
    """‖F(k/n)‖ over its median. It is empty if no embeddings were saved."""
    notes: tuple[str, ...] = ()
    """Caveats about the embeddings, as sentences."""

    @classmethod
    def of(cls, run: Run) -> Self:
        metrics = {key: value for key, value in run.logged.items() if key.startswith(SCORES)}
        if "held_out/loss" in metrics and run.config.get("data.perturbation", "none") == "none":
            metrics["held_out_original/loss"] = metrics["held_out/loss"]
        if not (run.periods and run.steps) or run.has_too_few_numbers:
            return cls(run, metrics, _shown_verdicts(run, metrics))
        table = Table.of(embeddings := run.embeddings())
        with one_blas_thread():
            caveats = [*table_notes(embeddings, table)]
            if not matches_log(table, run.logged, run.period):
                return cls(run, metrics, _shown_verdicts(run, metrics), notes=(CHANGED, *caveats))
            # The first release let copies stand on both sides of a fold, so what a run logged of them may be too high.
            if table.copies.held_together(run.period) is not None or not any(k.startswith("probe/") for k in metrics):
                metrics |= probe_embeddings(embeddings, periods=run.periods).metrics()
            metrics |= _unlogged_p_values(table, run.periods, metrics)
            if (trained := run.trained_numbers(len(table))) is not None:
                metrics |= _unlogged_kappa_trained(table, trained, run.period, metrics)
                caveats.append(notes.untrained(len(trained), len(table)))
        spectrum = tuple(over_median(fourier.spectrum(table)).tolist())
        return cls(run, metrics, _shown_verdicts(run, metrics, table), len(table), spectrum, tuple(caveats))

    def verdict(self, period: int) -> Verdict | None:
        return None if self.run.state.is_faulty else ExplainedVerdict.from_metrics(self.metrics, period).verdict

    def fisher(self) -> tuple[tuple[float, ...], float | None]:
        """Compute the Fisher eigenvalues at the run's base, and the ratio under shuffled labels. No run logs them."""
        period = self.run.period
        if self.n // period < fourier.MIN_CYCLES:
            return (), None
        table = Table.of(self.run.embeddings())
        with one_blas_thread():
            components = principal_components(table.whole_cycles(period))
            real = fisher(components, period, table.row_rounding)
            return real.eigenvalues if real else (), shuffled_fisher(components, period, table.row_rounding, seed=0)


def _shown_verdicts(run: Run, metrics: Mapping[str, float], table: Table | None = None) -> dict[int, ExplainedVerdict]:
    withheld = Withheld(run.state) if run.state.is_faulty else Withheld.BY_CONSTRUCTION if run.has_number_code else None
    found = {period: ExplainedVerdict.from_metrics(metrics, period, table) for period in run.headline_periods}
    return {
        period: replace(each, withheld=withheld, undecided=period == run.period and is_undecided(run, each.verdict))
        for period, each in found.items()
    }


def _unlogged_kappa_trained(
    table: Table, trained: Indices, period: int, metrics: Mapping[str, float]
) -> dict[str, float]:
    key = metric_key("kappa_trained", period)
    kappa = None if key in metrics else kappa_trained(table, trained, period, seed=0)
    return {} if kappa is None else {key: kappa}


def _unlogged_p_values(table: Table, periods: Sequence[int], metrics: Mapping[str, float]) -> dict[str, float]:
    """Compute the p-values for an older run that logged none, as training would have."""
    if any(metric_key("prominence_p", period) in metrics for period in periods):
        return {}
    return {
        metric_key(name, period): p
        for period, tests in significance(table, periods).items()
        for name, p in (("kappa_p", tests.kappa_p), ("prominence_p", tests.prominence_p))
        if p is not None
    }
