"""One run's figures at its latest state. What it logged is read, and only the rest is computed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..analyses.embeddings.figures import over_median
from ..experiment.run import SavedRun
from ..probes import fourier, probe_embeddings
from ..probes.embeddings import one_blas_thread
from ..probes.fisher import fisher, principal_components, shuffled_fisher
from ..probes.results import Verdict, metric_key, verdict
from ..probes.significance import significance
from ..probes.table import Table
from ..sources.loading import read_array

SCORES = ("held_out/", "held_out_original/", "train/exact_match", "probe/")
VERDICT_FIGURES = ("prominence", "kappa", "prominence_p", "kappa_p")


@dataclass(frozen=True)
class FinalMetrics:
    run: SavedRun
    metrics: dict[str, float]
    """Held-out scores and probes, by their keys in metrics.jsonl."""
    n: int = 0
    spectrum: tuple[float, ...] = ()
    """‖F(k/n)‖ over its median. It and the Fisher figures below are empty without saved embeddings."""
    eigenvalues: tuple[float, ...] = ()
    shuffled: float | None = None
    rank: int | None = None
    """Of the embeddings, up to a fifth of their rows."""

    @classmethod
    def of(cls, run: SavedRun, period: int | None = None) -> Self:
        """`period` is that of the Fisher figures, by default the run's base."""
        metrics = {
            key: value
            for key, value in run.logged.items()
            if key.startswith(SCORES) and isinstance(value, int | float) and np.isfinite(value)
        }
        if "held_out/loss" in metrics and run.config.get("data.perturbation", "none") == "none":
            metrics["held_out_original/loss"] = metrics["held_out/loss"]
        latest = run.embeddings[max(run.embeddings)] if run.embeddings else None
        if latest is None or run.has_too_few_numbers:
            return cls(run, metrics)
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
        return cls(run, metrics, len(table), spectrum, real.eigenvalues if real else (), shuffled, components.shape[1])

    def verdict(self, period: int) -> Verdict | None:
        return verdict(*(self.metrics.get(metric_key(name, period)) for name in VERDICT_FIGURES))


def _unlogged_p_values(table: Table, run: SavedRun, metrics: Mapping[str, float]) -> dict[str, float]:
    """Older runs logged none. They are corrected for the run's periods, as they would have been in training."""
    if not run.periods or any(metric_key("prominence_p", period) in metrics for period in run.periods):
        return {}
    return {
        metric_key(name, period): p
        for period, tests in significance(table, run.periods).items()
        for name, p in (("kappa_p", tests.kappa_p), ("prominence_p", tests.prominence_p))
        if p is not None
    }
