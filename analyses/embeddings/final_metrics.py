"""A run's metrics at its latest step. What it logged is read, and only the rest is computed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from ...experiment.run import SavedRun
from ...probes import fourier, notes, probe_embeddings
from ...probes.embeddings import kappa_trained, one_blas_thread, table_notes, trained_numbers
from ...probes.fisher import fisher, principal_components, shuffled_fisher
from ...probes.results import Verdict, metric_key
from ...probes.significance import significance
from ...probes.table import Table
from ...sources.loading import read_array
from .figures import over_median
from .verdicts import ExplainedVerdict

SCORES = ("held_out/", "held_out_original/", "train/exact_match", "probe/")


@dataclass(frozen=True)
class FinalMetrics:
    run: SavedRun
    metrics: dict[str, float]
    """Held-out scores and probes, by their keys in metrics.jsonl."""
    verdicts: dict[int, ExplainedVerdict]
    """At each of the run's headline periods."""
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
            return cls(run, metrics, _verdicts(run, metrics, None))
        table = Table.of(embeddings := read_array(run.embeddings_file()))
        trained = trained_numbers(counts if len(counts := run.info.get("number_counts") or ()) == len(table) else None)
        with one_blas_thread():
            # The first release let copies stand on both sides of a fold, so what a run logged of them may be too high.
            if table.copies.held_together(run.period) is not None or not any(k.startswith("probe/") for k in metrics):
                metrics |= probe_embeddings(embeddings, periods=run.periods).metrics()
            metrics |= _unlogged_p_values(table, run.periods, metrics)
            if trained is not None and (key := metric_key("kappa_trained", run.period)) not in metrics:
                kappa = kappa_trained(table, trained, run.period, seed=0)
                metrics |= {} if kappa is None else {key: kappa}
            caveats = (*table_notes(embeddings, table), *notes.untrained(trained, len(table)))
        spectrum = tuple(over_median(fourier.spectrum(table)).tolist())
        return cls(run, metrics, _verdicts(run, metrics, table), len(table), spectrum, caveats)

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


def _verdicts(run: SavedRun, metrics: Mapping[str, float], table: Table | None) -> dict[int, ExplainedVerdict]:
    return {period: ExplainedVerdict.from_metrics(metrics, period, table) for period in run.headline_periods}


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
