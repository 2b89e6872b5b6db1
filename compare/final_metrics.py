"""A run's metrics at its latest step. What it logged is read, and only the rest is computed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..analyses.embeddings.figures import over_median
from ..analyses.embeddings.verdicts import ExplainedVerdict
from ..experiment.run import SavedRun
from ..probes import fourier, probe_embeddings
from ..probes.embeddings import one_blas_thread
from ..probes.fisher import fisher, principal_components, shuffled_fisher
from ..probes.results import Verdict, metric_key
from ..probes.significance import significance
from ..probes.table import Table
from ..sources.loading import read_array

SCORES = ("held_out/", "held_out_original/", "train/exact_match", "probe/")


@dataclass(frozen=True)
class FinalMetrics:
    run: SavedRun
    metrics: dict[str, float]
    """Held-out scores and probes, by their keys in metrics.jsonl."""
    verdict_at_base: ExplainedVerdict
    n: int = 0
    spectrum: tuple[float, ...] = ()
    """‖F(k/n)‖ over its median. It and the Fisher measures below are empty if no embeddings were saved."""
    eigenvalues: tuple[float, ...] = ()
    shuffled: float | None = None
    rank: int | None = None
    """The embeddings' rank, counted up to n / 5."""

    @classmethod
    def of(cls, run: SavedRun, period: int | None = None) -> Self:
        """Read a run. The Fisher measures are taken at `period`, by default the run's base."""
        metrics = {
            key: value
            for key, value in run.logged.items()
            if key.startswith(SCORES) and isinstance(value, int | float) and np.isfinite(value)
        }
        if "held_out/loss" in metrics and run.config.get("data.perturbation", "none") == "none":
            metrics["held_out_original/loss"] = metrics["held_out/loss"]
        latest = run.embeddings[max(run.embeddings)] if run.embeddings else None
        if latest is None or run.has_too_few_numbers:
            return cls(run, metrics, ExplainedVerdict.from_metrics(metrics, run.period, None))
        embeddings, period = read_array(latest), period or run.period
        if run.periods and not any(key.startswith("probe/") for key in metrics):
            metrics |= probe_embeddings(embeddings, periods=run.periods).metrics()
        table = Table.of(embeddings)
        with one_blas_thread():
            metrics |= _unlogged_p_values(table, run, metrics)
            is_measured = len(table) // period >= fourier.MIN_CYCLES
            components = principal_components(table.whole_cycles(period) if is_measured else table)
            real = fisher(components, period, table.row_rounding) if is_measured else None
            shuffled = shuffled_fisher(components, period, table.row_rounding, seed=0) if is_measured else None
        spectrum = tuple(over_median(fourier.spectrum(table)).tolist())
        verdict, eigenvalues = (
            ExplainedVerdict.from_metrics(metrics, run.period, table),
            real.eigenvalues if real else (),
        )
        return cls(run, metrics, verdict, len(table), spectrum, eigenvalues, shuffled, components.shape[1])

    def verdict(self, period: int) -> Verdict | None:
        return None if self.run.flaw else ExplainedVerdict.from_metrics(self.metrics, period, None).verdict


def _unlogged_p_values(table: Table, run: SavedRun, metrics: Mapping[str, float]) -> dict[str, float]:
    """Compute the p-values for an older run that logged none, as training would have."""
    if not run.periods or any(metric_key("prominence_p", period) in metrics for period in run.periods):
        return {}
    return {
        metric_key(name, period): p
        for period, tests in significance(table, run.periods).items()
        for name, p in (("kappa_p", tests.kappa_p), ("prominence_p", tests.prominence_p))
        if p is not None
    }
