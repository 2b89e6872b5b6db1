"""A run's metrics at its latest step. What it logged is read, and only the rest is computed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from ...experiment.restoring import matches_log
from ...experiment.run import SavedRun
from ...probes import fourier, notes, probe_embeddings
from ...probes.copies import Indices
from ...probes.embeddings import kappa_trained, one_blas_thread, table_notes
from ...probes.fisher import fisher, principal_components, shuffled_fisher
from ...probes.results import Verdict, metric_key
from ...probes.significance import significance
from ...probes.table import Table
from ...sources.loading import read_array
from .figures import over_median
from .verdicts import ExplainedVerdict

SCORES = ("held_out/", "held_out_original/", "train/exact_match", "probe/")
CHANGED = "The saved embeddings are not those that were probed. The figures are the logged ones."


@dataclass(frozen=True)
class FinalMetrics:
    run: SavedRun
    metrics: dict[str, float]
    """Held-out scores and probes, by their keys in metrics.jsonl."""
    verdict_at_base: ExplainedVerdict
    n: int = 0
    spectrum: tuple[float, ...] = ()
    """‖F(k/n)‖ over its median. It is empty if no embeddings were saved."""
    notes: tuple[str, ...] = ()
    """Caveats about the embeddings, as sentences."""

    @classmethod
    def of(cls, run: SavedRun) -> Self:
        metrics = {key: value for key, value in run.logged.items() if key.startswith(SCORES)}
        if "held_out/loss" in metrics and run.config.get("data.perturbation", "none") == "none":
            metrics["held_out_original/loss"] = metrics["held_out/loss"]
        if not (run.periods and run.embeddings) or run.has_too_few_numbers:
            return cls(run, metrics, ExplainedVerdict.from_metrics(metrics, run.period, None))
        table = Table.of(embeddings := read_array(run.embeddings_file()))
        with one_blas_thread():
            caveats = [*table_notes(embeddings, table)]
            if not matches_log(table, run.logged, run.period):
                return cls(
                    run, metrics, ExplainedVerdict.from_metrics(metrics, run.period, None), notes=(CHANGED, *caveats)
                )
            # The first release let copies stand on both sides of a fold, so what a run logged of them may be too high.
            if table.copies.held_together(run.period) is not None or not any(k.startswith("probe/") for k in metrics):
                metrics |= probe_embeddings(embeddings, periods=run.periods).metrics()
            metrics |= _unlogged_p_values(table, run.periods, metrics)
            if (trained := run.trained_numbers(len(table))) is not None:
                metrics |= _unlogged_kappa_trained(table, trained, run.period, metrics)
                caveats.append(notes.untrained(len(trained), len(table)))
        verdict, spectrum = ExplainedVerdict.from_metrics(metrics, run.period, table), fourier.spectrum(table)
        return cls(run, metrics, verdict, len(table), tuple(over_median(spectrum).tolist()), tuple(caveats))

    def verdict(self, period: int) -> Verdict | None:
        return None if self.run.flaw else ExplainedVerdict.from_metrics(self.metrics, period, None).verdict

    def fisher(self) -> tuple[tuple[float, ...], float | None]:
        """Compute the Fisher eigenvalues at the run's base, and the ratio under shuffled labels. No run logs them."""
        period = self.run.period
        if self.n // period < fourier.MIN_CYCLES:
            return (), None
        table = Table.of(read_array(self.run.embeddings_file()))
        with one_blas_thread():
            components = principal_components(table.whole_cycles(period))
            real = fisher(components, period, table.row_rounding)
            return real.eigenvalues if real else (), shuffled_fisher(components, period, table.row_rounding, seed=0)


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
