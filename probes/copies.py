"""Rows of a table that are copies of one another.

A probe that is fitted to one copy and tested on another only has to memorise it: noise that is written twice would get
a high κ. So copies are held out together, and the permutation tests count each distinct row once.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.intp]

# Rows are compared in a random projection, which keeps distances and makes a wide table no slower.
SKETCH_WIDTH = 16
# As shares of a typical row's distance from the centre. In few directions, rows lie that near each other by chance.
EQUAL, NEARLY_EQUAL, FEWEST_DIRECTIONS = 1e-9, 1e-3, 4
# A rounded copy lies farther off. It is known by the gap around it: the next row is GAP times as far.
ROUNDED, GAP, MOST_ROUNDED = 0.03, 10, 4
# A code has as few rows as a base has digits, and uses each several times.
CODE_ROWS, CODE_USES = 16, 4


@dataclass(frozen=True, eq=False)
class Copies:
    groups: Indices
    """[N]: which distinct row each number has. They are counted in the order of their first numbers."""

    @classmethod
    def among(cls, rows: NDArray[np.float64]) -> Self:
        """Find the copies among [N, d] rows. Equal values in a single column are ties, and not copies."""
        if rows.shape[1] == 1:
            return cls(np.arange(len(rows)))
        labels = _labels(rows @ np.random.default_rng(0).normal(size=(rows.shape[1], SKETCH_WIDTH)))
        _, firsts, inverse = np.unique(labels, return_index=True, return_inverse=True)
        return cls(np.unique(firsts[inverse], return_inverse=True)[1])

    @property
    def distinct(self) -> int:
        return int(self.groups.max()) + 1

    @property
    def originals(self) -> Indices:
        """[N]: the first number that has each number's row."""
        return np.unique(self.groups, return_index=True)[1][self.groups]

    def is_code(self, period: int) -> bool:
        """Return True for a table such as the one-hot last digit, where holding out a row holds out a whole class."""
        return CODE_USES * self.distinct <= len(self.groups) and self.distinct <= max(CODE_ROWS, 2 * period - 1)

    def held_together(self, period: int) -> Indices | None:
        """Return the groups that no fold may split, or None if there are no copies, or if the table is a code."""
        return None if self.distinct == len(self.groups) or self.is_code(period) else self.groups

    def representatives(self, seed: int) -> Indices:
        """Return [distinct]: one number of each group. It is drawn, since the first ones could all be in one class."""
        order = np.random.default_rng(seed).permutation(len(self.groups))
        return order[np.unique(self.groups[order], return_index=True)[1]]


def _labels(points: NDArray[np.float64]) -> Indices:
    """Return a label for each point, which it shares with those that equal it or nearly do."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    points, inverse = np.unique(points, axis=0, return_inverse=True)
    points = points - np.median(points, axis=0)
    norms = np.linalg.norm(points, axis=1, keepdims=True)
    if not (typical := np.median(norms)):
        return inverse
    variances = np.linalg.svd(points / np.maximum(norms, typical), compute_uv=False) ** 2
    directions = variances.sum() ** 2 / np.sum(variances**2)
    radius = typical * (NEARLY_EQUAL if directions >= FEWEST_DIRECTIONS else EQUAL)
    # Along two axes the search is quick, and leaves few pairs to check in full.
    pairs = KDTree(points[:, :2]).query_pairs(radius, output_type="ndarray")
    pairs = pairs[np.linalg.norm(points[pairs[:, 0]] - points[pairs[:, 1]], axis=1) <= radius]
    if directions >= FEWEST_DIRECTIONS:
        pairs = np.concatenate([pairs, _isolated_pairs(points, ROUNDED * typical)])
    links = coo_array((np.ones(len(pairs)), pairs.T), shape=(len(points), len(points)))
    return connected_components(links, directed=False)[1][inverse]


def _isolated_pairs(points: NDArray[np.float64], radius: float) -> Indices:
    """Return [pairs, 2]: the points within `radius` that a gap parts from all others. A smooth curve has no gaps."""
    from scipy.spatial import KDTree

    tree = KDTree(points)
    close = np.flatnonzero(np.isfinite(tree.query(points, k=2, distance_upper_bound=radius)[0][:, 1]))
    distances, neighbours = tree.query(points[close], k=range(2, MOST_ROUNDED + 3))
    before_gap = (distances[:, :-1] <= radius) & (distances[:, 1:] > GAP * distances[:, :-1])
    rows, ranks = np.nonzero(np.logical_or.accumulate(before_gap[:, ::-1], axis=1)[:, ::-1])
    return np.column_stack([close[rows], neighbours[rows, ranks]])
