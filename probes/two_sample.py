"""Two-sample tests of whether two families of networks differ, given the distance between each two networks.

Distances that share a network are not independent. So the tests permute whole networks, and the confidence interval
comes from leaving out whole networks.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.special import ive

from .estimates import Estimate
from .table import Floats

LEVEL = 0.05
# The jackknife leaves one network out, and a within-family distance needs two.
FEWEST_NETWORKS = 3
BATCH_VALUES = 2**21

Splits = NDArray[np.bool_]
"""[splits, networks]: ways to divide the networks into two families. True marks the first family."""


@dataclass(frozen=True, eq=False)
class TwoFamilies:
    """The distances among the networks of two families, with statistics that compare between and within."""

    distances: Floats
    """[networks, networks], with NaN for each pair to ignore, such as a network and itself."""
    size: int
    """The number of networks in the first family, which come first in `distances`."""

    @property
    def sizes(self) -> tuple[int, int]:
        return self.size, len(self.distances) - self.size

    @property
    def smallest_p(self) -> float:
        """The smallest exact p-value at these sizes: 1 / splits, or twice that if swapping the families ties."""
        return (1 + (self.sizes[0] == self.sizes[1])) / math.comb(len(self.distances), self.size)

    def means(self) -> list[float]:
        """Return the mean distance within the first family, within the second, and between the two."""
        return self._means(self._true_split, ~self._true_split)[:, 0].tolist()

    def excess(self) -> Estimate:
        """Return between - (within first + within second) / 2 of the mean distances, in the distances' unit.

        Its expectation is 0 if both families come from one distribution. For the distances ‖μᵢ - μⱼ‖², it is the
        unbiased estimate of MMD². The 95% interval is the jackknife's, with Welch's degrees of freedom.
        """
        split, kept = self._true_split, ~np.eye(len(self.distances), dtype=bool)
        value, jackknife = float(self._excess(split)[0]), self._excess(split & kept, ~split & kept)
        variances = np.array([(len(family) - 1) * family.var() for family in np.split(jackknife, [self.size])])
        if not variances.any():
            return Estimate(value, value, value)
        degrees_of_freedom = variances.sum() ** 2 / np.sum(variances**2 / (np.array(self.sizes) - 1))
        return _with_interval(value, math.sqrt(variances.sum()), degrees_of_freedom)

    def ks(self) -> float:
        """Return the Kolmogorov-Smirnov statistic of the between- against the within-family distances, from 0 to 1."""
        return float(self._ks(self._true_split)[0])

    def excess_p(self, permutations: int) -> float:
        return self._p(self._excess, permutations)

    def ks_p(self, permutations: int) -> float:
        return self._p(self._ks, permutations)

    @property
    def _true_split(self) -> Splits:
        return np.arange(len(self.distances))[None] < self.size

    def _p(self, statistic: Callable[[Splits], Floats], permutations: int) -> float:
        """Return the fraction of the splits whose statistic is at least that of the true split.

        All splits are tried if there are at most `permutations`. Otherwise that many are drawn at random.
        """
        count = len(self.distances)
        if math.comb(count, self.size) <= permutations:
            splits = np.array([np.isin(range(count), first) for first in combinations(range(count), self.size)])
        else:
            drawn = np.random.default_rng(0).permuted(self._true_split.repeat(permutations, axis=0), axis=1)
            splits = np.vstack([self._true_split, drawn])
        scores = statistic(splits)  # either way the true split is first
        return float(np.mean(scores >= scores[0] - 1e-12))

    def _means(self, first: Splits, second: Splits) -> Floats:
        values, counts = np.nan_to_num(self.distances), np.isfinite(self.distances).astype(float)
        blocks = (first, first), (second, second), (first, second)
        return np.array([((a @ values) * b).sum(axis=1) / ((a @ counts) * b).sum(axis=1) for a, b in blocks])

    def _excess(self, first: Splits, second: Splits | None = None) -> Floats:
        in_first, in_second, between = self._means(first, ~first if second is None else second)
        return between - (in_first + in_second) / 2

    def _ks(self, splits: Splits) -> Floats:
        rows, columns = np.nonzero(np.triu(np.isfinite(self.distances)))
        order = self.distances[rows, columns].argsort()
        rows, columns = rows[order], columns[order]
        ends = np.flatnonzero(np.diff(self.distances[rows, columns], append=np.inf))  # the end of each run of ties

        def largest_gap(chunk: Splits) -> Floats:
            between = np.cumsum(chunk[:, rows] != chunk[:, columns], axis=1, dtype=np.int32)[:, ends]
            total = between[:, -1:].astype(float)
            gaps = np.abs(between * float(len(rows)) - total * (ends + 1)).max(axis=1, keepdims=True)
            return (gaps / (total * (len(rows) - total)))[:, 0]

        chunks = np.array_split(splits, min(len(splits), 1 + len(splits) * len(rows) // BATCH_VALUES))
        return np.concatenate([largest_gap(chunk) for chunk in chunks])


def mean_over_networks(values: Sequence[float]) -> Estimate:
    """Return the mean with Student's 95% interval. A single value has no interval."""
    if len(values) < 2:
        return Estimate(values[0])
    return _with_interval(float(np.mean(values)), float(np.std(values, ddof=1) / len(values) ** 0.5), len(values) - 1)


def holm(p_values: Sequence[float]) -> list[float]:
    """Return the p-values adjusted by Holm's method, which bounds the chance of any false rejection among them."""
    order, corrected = np.argsort(p_values), np.empty(len(p_values))
    corrected[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1)).clip(max=1)
    return corrected.tolist()


def _with_interval(value: float, error: float, degrees_of_freedom: float) -> Estimate:
    half_width = float(stats.t.ppf(1 - LEVEL / 2, degrees_of_freedom)) * error
    return Estimate(value, value - half_width, value + half_width)


# Distances between two networks: bottleneck distance of their persistence diagrams, and MMD of their phases.
#
# A diagram is a [bars, 2] array of (birth, death), and phases are [neurons, 2]. See manifolds.py.

# The kernel on phase pairs is exp(CONCENTRATION (cos Δφ₁ + cos Δφ₂ - 2)), which halves at 49° in one phase.
CONCENTRATION = 2.0
# Beyond this order, the kernel's Fourier coefficients are under 1e-8.
ORDERS = np.arange(-10, 11)


def bottleneck(first: Floats, second: Floats, at_least: float = 0.0) -> float:
    """Return the exact bottleneck distance between two diagrams, or `at_least` if that is larger.

    It is the least ε at which the bars can be paired so that no end moves by more than ε and no unpaired bar is longer
    than 2ε, in the unit of the diagrams. If each diagram's long bars can all be paired, then both diagrams' can at once
    (the Mendelsohn-Dulmage theorem), so the two are solved in turn.
    """
    costs = cdist(first, second, "chebyshev")
    return _least_matching_distance(second, costs.T, _least_matching_distance(first, costs, at_least))


def diagram_distance(first: Sequence[Floats], second: Sequence[Floats]) -> float:
    """Return the largest bottleneck distance over the homology dimensions. Each network has a diagram for each."""
    distance = 0.0
    for ours, theirs in zip(first, second, strict=True):
        distance = bottleneck(ours, theirs, distance)
    return distance


def _least_matching_distance(bars: Floats, costs: Floats, at_least: float) -> float:
    """Return the least ε ≥ `at_least` at which each bar longer than 2ε has its own partner within ε."""
    half_lengths = (bars[:, 1] - bars[:, 0]) / 2

    def suffices(epsilon: float) -> bool:
        too_far = costs[half_lengths > epsilon] > epsilon
        return len(too_far) <= too_far.shape[1] and not too_far[linear_sum_assignment(too_far)].any()

    bound = float(np.minimum(half_lengths, costs.min(axis=1, initial=np.inf)).max(initial=at_least))
    if suffices(bound):  # always, unless bars compete for a partner
        return bound
    candidates = np.append(costs[half_lengths > bound], half_lengths)
    candidates = np.sort(candidates[(candidates > bound) & (candidates <= half_lengths.max())])
    return float(candidates[bisect_left(candidates, True, key=suffices)])


def squared_mmds(networks: Sequence[Floats]) -> Floats:
    """Return the squared maximum mean discrepancy between each two networks' phases, as [networks, networks].

    MMD² = ‖μᵢ - μⱼ‖², from 0 to 2, where μᵢ is the kernel mean embedding of network i's phase pairs. The kernel's
    Fourier series gives each μ a few hundred coordinates, so the cost is linear in the number of neurons.
    """
    scales = np.sqrt(ive(ORDERS, CONCENTRATION))

    def mean_embedding(phases: Floats) -> Floats:
        in_a, in_b = scales * np.exp(1j * phases.T[..., None] * ORDERS)
        return (in_a.T @ in_b / len(phases)).ravel().view(np.float64)

    return squareform(pdist([mean_embedding(phases) for phases in networks], "sqeuclidean"))
