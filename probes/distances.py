"""Distances between two networks: bottleneck distance of their persistence diagrams, and MMD of their phases.

A diagram is a [bars, 2] array of (birth, death); see homology.py. Phases are [neurons, 2]; see neurons.py.
"""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.special import ive

from .table import Floats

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
