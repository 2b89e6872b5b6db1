"""Validated number embeddings, with a bound on their rounding error so that no measure mistakes it for structure."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import UserError

Floats = NDArray[np.float64]

MIN_ROWS = 20
# Squares, and sums of them, must stay finite.
LARGEST_VALUE = 1e100
# The error of float64 arithmetic, relative to the widest column: sin(πn) is 1e-13, not 0.
ARITHMETIC_ERROR = 1e-10


# Rows of a table that are copies of one another.
#
# A probe that is fitted to one copy and tested on another only has to memorise it: noise that is written twice would
# get a high κ. So copies are held out together, and the permutation tests count each distinct row once.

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


@dataclass(frozen=True, eq=False)
class Table:
    """The embeddings of the numbers 0..N-1, centred and in float64."""

    rows: Floats
    """[N, d], with each column's mean subtracted."""
    rounding: Floats
    """[d]: a bound on each column's root-mean-square rounding error."""

    @classmethod
    def of(cls, embeddings: ArrayLike, fewest_rows: int = MIN_ROWS) -> Self:
        """Validate and centre an [N, d] array. Raise UserError if it cannot be probed."""
        array = _checked(embeddings, fewest_rows)
        values = np.ascontiguousarray(array, dtype=np.float64)
        rows = values - values[0]  # makes a constant column exactly 0, as subtracting the mean may not
        rows -= rows.mean(axis=0)
        stored = _unit_roundoff(array) * np.sqrt(np.mean(values**2, axis=0))
        return cls(rows, np.maximum(stored, ARITHMETIC_ERROR * rows.std(axis=0).max()))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def row_rounding(self) -> float:
        """A bound on the root-mean-square norm of a row's rounding error."""
        return float(np.linalg.norm(self.rounding))

    @cached_property
    def copies(self) -> Copies:
        return Copies.among(self.rows)

    def whole_cycles(self, period: int) -> Self:
        """Return the table cut to the largest multiple of `period` rows, and centred again."""
        return self.subset(slice(len(self) - len(self) % period))

    def subset(self, numbers: Indices | slice) -> Self:
        """Return the table of these rows, centred again."""
        rows = self.rows[numbers]
        return type(self)(rows - rows.mean(axis=0), self.rounding)

    def standardised(self) -> Floats:
        """Return the rows with each column scaled to variance 1. A column that varies only by rounding becomes 0."""
        spread = self.rows.std(axis=0)
        return self.rows / np.where(spread > self.rounding, spread, np.inf)


def _checked(embeddings: ArrayLike, fewest_rows: int) -> NDArray[np.floating]:
    try:
        array = np.asarray(embeddings)
    except ValueError:
        raise UserError("The embeddings' rows differ in length. Give an [N, d] array.") from None
    if array.dtype.kind in "biu" or array.dtype.name == "bfloat16":
        array = array.astype(np.float64)
    if array.dtype.kind != "f":
        raise UserError(f"The embeddings have the type {array.dtype}. Give an array of real numbers.")
    if array.ndim != 2 or array.shape[1] == 0:
        raise UserError(
            f"The embeddings have the shape {array.shape}. Give an [N, d] array whose row n is the number n."
        )
    if len(array) < fewest_rows:
        raise UserError(f"The embeddings have too few rows: {len(array)}. Give at least {fewest_rows} numbers.")
    for problem, found in (("NaN", np.isnan(array)), ("an infinite value", np.isinf(array))):
        if (bad := np.flatnonzero(found.any(axis=1))).size:
            raise UserError(
                f"The embeddings hold {problem} in {bad.size} of {len(array)} rows, first in row {bad[0]}. "
                "If training diverged, probe an earlier step."
            )
    if float(np.abs(array).max()) > LARGEST_VALUE:
        raise UserError(f"The embeddings hold values above {LARGEST_VALUE:g}. Scale them down.")
    return array


def _unit_roundoff(array: NDArray[np.floating]) -> float:
    """Return the relative rounding error of the values. float64 values that all fit float32 count as float32."""
    if array.dtype.itemsize <= 4:
        return float(np.finfo(array.dtype).eps) / 2
    with np.errstate(over="ignore"):
        was_single = np.array_equal(array, array.astype(np.float32))
    return float(np.finfo(np.float32 if was_single else np.float64).eps) / 2
