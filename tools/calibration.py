"""Simulate how often the embedding probe gives noise a verdict, and how often κ's 95% interval covers the true κ.

python -m numscope.tools.calibration
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator, default_rng
from scipy.ndimage import gaussian_filter1d

from ..core.terminal import progress
from ..probes import fourier, linear
from ..probes.embeddings import PERIODS, one_blas_thread
from ..probes.results import GEOMETRIC_KAPPA, SIGNIFICANT_P, SPECTRAL_PROMINENCE
from ..probes.significance import significance
from ..probes.table import Floats, Table
from ..reports.sheets import Line, Sheet, print_sheet

SIZES = (40, 200)
NOISE_TABLES = 100
NOISES: dict[str, Callable[[Generator, int], Floats]] = {
    "Gaussian, 32 columns": lambda random, n: random.normal(size=(n, 32)),
    "Gaussian, 1 column": lambda random, n: random.normal(size=(n, 1)),
    "rank 3": lambda random, n: random.normal(size=(n, 3)) @ random.normal(size=(3, 32)),
    "Cauchy, 8 columns": lambda random, n: random.standard_cauchy(size=(n, 8)),
    "random walk, 32 columns": lambda random, n: random.normal(size=(n, 32)).cumsum(axis=0),
    "random walk, 1 column": lambda random, n: random.normal(size=(n, 1)).cumsum(axis=0),
    "32 smooth columns and 1 noisy": lambda random, n: np.hstack(
        [3 * gaussian_filter1d(random.normal(size=(n, 32)), 4, axis=0, mode="wrap"), random.normal(size=(n, 1))]
    ),
}

INTERVAL_TABLES = 300
INTERVAL_ROWS = 200
# The period, the columns, and how far each class lies from the origin, in standard deviations of the noise.
PLANTED = ((2, 16, 0), (2, 16, 1), (2, 300, 2), (5, 16, 0), (5, 16, 2))


def has_peak_and_verdict(table: Table) -> tuple[bool, bool]:
    """Return whether any period has a prominent peak, and whether any gets a verdict other than "neither".

    To save time, κ is fitted only at the periods where its p-value is significant.
    """
    p_values = significance(table, PERIODS)
    prominent = [t for t in PERIODS if max(fourier.power(table, t).prominences.values()) >= SPECTRAL_PROMINENCE]
    readable = (t for t in PERIODS if (p_values[t].kappa_p or 1) <= SIGNIFICANT_P)
    is_spectral = any(p_values[t].prominence_p <= SIGNIFICANT_P for t in prominent)
    is_geometric = any((linear.kappa(linear.features(table), t, 0) or 0) >= GEOMETRIC_KAPPA for t in readable)
    return bool(prominent), is_spectral or is_geometric


def false_positive_row(name: str) -> Line:
    """Return the row that counts, for one kind of noise at each size, the tables with a peak and with a verdict."""
    counts = [
        np.sum([has_peak_and_verdict(Table.of(NOISES[name](default_rng(s), n))) for s in range(NOISE_TABLES)], 0)
        for n in SIZES
    ]
    return Line([name, *map(str, np.ravel(counts))])


def coverage_row(period: int, dim: int, distance: float) -> Line:
    """Return the row that gives the coverage of κ's interval, counting N and N/2 independent predictions.

    The tables share their class means and differ in their noise. Their mean κ is taken as the true one.
    """
    means = distance * np.eye(period, dim)[np.arange(INTERVAL_ROWS) % period]
    tables = (Table.of(means + default_rng(seed).normal(size=means.shape)) for seed in range(INTERVAL_TABLES))
    kappas = [linear.kappa(linear.features(table), period, 0) or 0 for table in tables]
    truth = math.fsum(kappas) / len(kappas)

    def coverage(n: int) -> str:
        intervals = (linear.interval(kappa, n, period) for kappa in kappas)
        return f"{np.mean([low <= truth <= high for low, high in intervals]):.1%}"

    return Line([str(period), str(dim), f"{truth:.0f}", coverage(2 * INTERVAL_ROWS), coverage(INTERVAL_ROWS)])


def main() -> None:
    noise, intervals = [], []
    with one_blas_thread(), progress("Simulating", len(NOISES) + len(PLANTED)) as advance:
        for name in NOISES:
            noise.append(false_positive_row(name))
            advance()
        for planted in PLANTED:
            intervals.append(coverage_row(*planted))
            advance()
    titles = (f"{title}, N = {n}" for n in SIZES for title in ("prominent", "a verdict"))
    print_sheet(Sheet([f"of {NOISE_TABLES} tables", *titles], noise))
    print_sheet(Sheet(["T", "columns", "mean κ", "covered with N answers", "with N/2"], intervals))


if __name__ == "__main__":
    main()
