"""Statistics that the probes share: 95% confidence intervals, bootstrap resamples and permutation tests."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from .table import Floats

RESAMPLES = 2000
# A smaller sample gets no interval: its resamples are too alike.
FEWEST_FOR_AN_INTERVAL = 5


@dataclass(frozen=True)
class Estimate:
    """A value and the ends of its 95% confidence interval, which are None if the sample is too small."""

    value: float
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, draws: Floats) -> Self | None:
        """Return the percentile interval, given a statistic of each row of `resamples`.

        `draws[0]` is the statistic of the original sample. If that is NaN, return None.
        """
        if np.isnan(draws[0]):
            return None
        others = draws[1:][~np.isnan(draws[1:])]
        return cls(float(draws[0]), *(np.percentile(others, [2.5, 97.5]).tolist() if len(others) else ()))


def resamples(size: int, seed: int) -> NDArray[np.int64]:
    """Return [1 + RESAMPLES, size] bootstrap indices. Row 0 is the original sample, and a tiny sample has no others."""
    count = RESAMPLES if size >= FEWEST_FOR_AN_INTERVAL else 0
    return np.vstack([np.arange(size), np.random.default_rng(seed).integers(max(size, 1), size=(count, size))])


def share(hits: int, total: int) -> Estimate | None:
    """Return hits / total with Wilson's interval, which unlike a bootstrap does not collapse at 0 or 1."""
    from scipy.stats import binomtest

    if not total:
        return None
    interval = binomtest(hits, total).proportion_ci(method="wilson")
    return Estimate(hits / total, float(interval.low), float(interval.high))


def correlation(x: Floats, y: Floats) -> Floats:
    """Return Pearson's correlation along the last axis, or NaN where either input is constant."""
    varies = (np.ptp(x, axis=-1) > 0) & (np.ptp(y, axis=-1) > 0)
    x, y = x - x.mean(axis=-1, keepdims=True), y - y.mean(axis=-1, keepdims=True)
    scale = np.sqrt((x * x).sum(axis=-1) * (y * y).sum(axis=-1))
    return (x * y).sum(axis=-1) / np.where(varies, scale, np.nan)


def mean_of_defined(draws: list[Floats]) -> Floats:
    """Average several statistics in each resample, skipping any that is NaN on the original sample."""
    defined = [row for row in draws if not np.isnan(row[0])]
    return np.mean(defined, axis=0) if defined else np.full(1, np.nan)


def or_none(value: float | Floats) -> float | None:
    return None if np.isnan(value) else float(value)


# Permutation tests: p-values against shuffled numbers, corrected for multiple comparisons.

Orders = NDArray[np.intp]

SHUFFLES = 199
# Shuffles are processed in batches of about this many array elements, which fit a core's cache.
BATCH_VALUES = 2**18


def draw_orders(n: int, shuffles: int, seed: int) -> Orders:
    """Return [1 + shuffles, n] permutations of the numbers: the identity first, and then random ones."""
    permutations = np.tile(np.arange(n), (1 + shuffles, 1))
    permutations[1:] = np.random.default_rng(seed).permuted(permutations[1:], axis=1)
    return permutations


def in_batches(permutations: Orders, values_each: int) -> Iterator[Orders]:
    """Yield the permutations in batches that fit a core's cache, if each needs `values_each` array elements."""
    size = max(1, BATCH_VALUES // values_each)
    return (permutations[start : start + size] for start in range(0, len(permutations), size))


def corrected(statistics: Floats) -> Floats:
    """Return each test's p-value, corrected for all the tests by Westfall and Young's maximum statistic.

    `statistics` is [1 + shuffles, tests], and its first row is the observed one. p is the fraction of the rows,
    counting the first, in which *any* test scores at least as high. Scores are z-scores, so that no test dominates.
    """
    spread = statistics.std(axis=0)
    varies = np.ptp(statistics, axis=0) > 0
    scores = (statistics - statistics.mean(axis=0)) / np.where(varies, spread, np.inf)
    return np.where(varies, np.mean(scores.max(axis=1)[:, None] >= scores[0], axis=0), 1)
