"""Permutation tests: p-values against shuffled numbers, corrected for multiple comparisons."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from .table import Floats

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
