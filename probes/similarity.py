"""How alike two tables of number embeddings are, whatever their widths: CKA, its periodic part, retrieval, and a test.

A *kernel* here is a table's Gram matrix as a unit vector, with an entry for each pair of different numbers. The CKA of
two tables is the dot product of their kernels.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self, TypeVar

import numpy as np
from scipy.fft import dct, idct
from scipy.ndimage import median_filter
from scipy.spatial.distance import squareform

from .estimates import SHUFFLES
from .fisher import principal_components
from .table import ARITHMETIC_ERROR, Floats, Indices, Table

SHORTEST_SLOW_PERIOD = 20
COMPONENTS, CANDIDATES, FEWEST_FOLDS = 48, 50, 5
RIDGE = 0.01  # for each number, on components of variance 1

T = TypeVar("T")
Pairs = Sequence[tuple[int, int]]
"""Pairs of tables, by their indices."""


@dataclass(frozen=True)
class Likeness:
    """The measures of one pair of tables, or their means over several pairs."""

    cka: float
    """Debiased linear CKA: 1 for a rotated and scaled copy, and about 0 for independent noise."""
    cka_periodic: float
    """The same without a ramp and the periods of 20 or more. It is 0 for a table that holds nothing else."""
    retrieval: float
    """The share of held-out numbers that a linear map finds among `candidates(N)`, averaged over both directions."""
    p: float
    """How often tables that share only their smoothness have this much in common at the periods below 20."""


def compare(tables: Sequence[Table], cells: Sequence[Pairs], advance: Callable[[], object]) -> list[Likeness]:
    """Measure each cell's pairs of tables, which have the same numbers. `advance` is called 4 times for each table."""

    def measure(prepare: Callable[[Table], T], score: Callable[[list[tuple[T, T]]], float]) -> list[float]:
        prepared = []  # one measure at a time, since a kernel of 1,000 numbers takes 4 MB
        for table in tables:
            prepared.append(prepare(table))
            advance()
        return [score([(prepared[a], prepared[b]) for a, b in pairs]) for pairs in cells]

    columns = (
        measure(plain_kernel, mean_cka),
        measure(periodic_kernel, mean_cka),
        measure(Retriever.of, lambda pairs: float(np.mean([(a.finds(b), b.finds(a)) for a, b in pairs]))),
        measure(flattened_kernel, p_value),
    )
    return [*map(Likeness, *columns)]


def mean_cka(kernels: Iterable[tuple[Floats, Floats]]) -> float:
    return float(np.mean([first @ second for first, second in kernels]).clip(-1, 1))


def plain_kernel(table: Table) -> Floats:
    return _Filter.of(len(table), periodic=False).kernel(table.rows, table.row_rounding)


def periodic_kernel(table: Table) -> Floats:
    return _Filter.of(len(table), periodic=True).kernel(table.rows, table.row_rounding)


def flattened_kernel(table: Table) -> Floats:
    """Return the periodic kernel, after dividing each frequency by the median amplitude around it.

    Any two smooth tables are alike, since in both a number resembles its neighbours. This leaves each with a flat
    spectrum, apart from its peaks. The table is tapered first, since its two ends would ring at every frequency.
    """
    n, periodic = len(table), _Filter.of(len(table), periodic=True)
    if periodic.size(table.rows) <= table.row_rounding:
        return np.zeros(math.comb(n, 2))
    ramp = np.arange(n) - (n - 1) / 2
    detrended = table.rows - np.outer(ramp, ramp @ table.rows / (ramp @ ramp))
    spectrum = dct(np.hanning(n + 2)[1:-1, None] * detrended, axis=0, norm="ortho")
    envelope = median_filter(np.linalg.norm(spectrum, axis=1), 2 * _slow_cosines(n) - 1, mode="mirror")
    spectrum /= np.maximum(envelope, table.row_rounding)[:, None]
    return periodic.kernel(idct(spectrum, axis=0, norm="ortho"), 0)


def p_value(kernels: Sequence[tuple[Floats, Floats]]) -> float:
    """Test the mean CKA of pairs of flattened kernels, against random signs for the rows of one side.

    Unlike a shuffle, a change of sign leaves each number its length, which follows its frequency in any model.
    The other kernel is filtered already, so filtering the changed one would only shorten it, by a known factor.
    """
    products = squareform(sum(first * second for first, second in kernels))
    n = len(products)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], size=(SHUFFLES, n))
    kept = (math.comb(n - _Filter.of(n, periodic=True).basis.shape[1] + 1, 2) - n) / math.comb(
        n, 2
    )  # the share of a kernel's dimensions
    null = np.sum((signs @ products) * signs, axis=1) / math.sqrt(kept)
    return float(1 + np.sum(null >= products.sum())) / (1 + SHUFFLES)


def _slow_cosines(n: int) -> int:
    """Count the cosines cos(πk(n + ½)/N) whose period 2N/k is at least 20, with the constant at k = 0."""
    return 2 * n // SHORTEST_SLOW_PERIOD + 1


@dataclass(frozen=True, eq=False)
class _Filter:
    """The projection P = I - CCᵀ, which takes some functions of n out of each column of a table."""

    basis: Floats
    """C, [N, functions], with orthonormal columns."""
    to_diagonal: Floats
    """[N, N]: takes the diagonal of PDP to that of a diagonal matrix D."""

    @classmethod
    @lru_cache(maxsize=2)
    def of(cls, n: int, *, periodic: bool) -> Self:
        """Return the filter of the constant alone, or if `periodic` of the slow cosines, n and log(1 + n).

        A Fourier filter would make a ramp ring. The cosines leave only a trace, but without noise that would count.
        """
        cosines = idct(np.eye(n, _slow_cosines(n) if periodic else 1), axis=0, norm="ortho")
        magnitudes = [np.arange(n), np.log1p(np.arange(n))] if periodic else []
        basis = np.linalg.qr(np.column_stack([cosines, *magnitudes])).Q
        return cls(basis, np.linalg.inv((np.eye(n) - basis @ basis.T) ** 2))

    def apply(self, rows: Floats) -> Floats:
        return rows - self.basis @ (self.basis.T @ rows)

    def size(self, rows: Floats) -> float:
        return float(np.linalg.norm(self.apply(rows))) / math.sqrt(len(rows))

    def kernel(self, rows: Floats, rounding: float) -> Floats:
        """Return P(XXᵀ - D)P as a unit vector, or zeros if no more than rounding error is left.

        D is the diagonal matrix that leaves a diagonal of zeros, so that what a number shares with no other drops out.
        With the constant alone, this is the debiased CKA of Song and others (2012). Their formula after a wider P would
        be biased: two tables of noise, 1,000 by 1,024, would score 0.1.
        """
        basis = self.basis
        if (size := self.size(rows)) <= rounding:
            return np.zeros(math.comb(len(rows), 2))
        rows = self.apply(rows) / size
        gram = rows @ rows.T
        weighted = basis * (self.to_diagonal @ gram.diagonal())[:, None]  # DC
        half = weighted - basis @ (basis.T @ weighted) / 2  # PDP = D - C halfᵀ - half Cᵀ
        kernel = squareform(gram + np.hstack([basis, half]) @ np.hstack([half, basis]).T, checks=False)
        length = np.linalg.norm(kernel)
        return kernel / length if length > ARITHMETIC_ERROR * len(rows) else np.zeros_like(kernel)


def candidates(n: int) -> int:
    """Return how many numbers are held out at a time. Retrieval by chance is one in so many."""
    return min(CANDIDATES, n // FEWEST_FOLDS)


@dataclass(frozen=True, eq=False)
class Retriever:
    """A table's side of a cross-validated ridge regression onto any other table."""

    components: Floats
    """[N, k]: the top principal components, each of variance 1."""
    folds: Indices
    """[folds, candidates]: the numbers that are held out together."""
    solved: Floats
    """[folds, candidates, k]: the held-out rows times (XᵀX + λI)⁻¹, where X is the other rows."""

    @classmethod
    def of(cls, table: Table) -> Self:
        n, x = len(table), principal_components(table)[:, :COMPONENTS]
        x, size = x / x.std(axis=0), candidates(n)
        folds = np.random.default_rng(0).permutation(n)[: n - n % size].reshape(-1, size)
        scatter = x.T @ x - x[folds].transpose(0, 2, 1) @ x[folds] + RIDGE * n * np.eye(x.shape[1])
        return cls(x, folds, x[folds] @ np.linalg.inv(scatter))

    def finds(self, other: Self) -> float:
        """Return the share of held-out numbers whose own row of `other` is the nearest to its prediction."""
        x, y = self.components, other.components
        truth = y[self.folds]
        predicted = self.solved @ (x.T @ y - x[self.folds].transpose(0, 2, 1) @ truth)
        directions = truth / np.linalg.norm(truth, axis=2, keepdims=True).clip(min=ARITHMETIC_ERROR)
        scores = predicted @ directions.transpose(0, 2, 1)  # [folds, predictions, candidates]
        nearest = scores >= scores.max(axis=2, keepdims=True) - ARITHMETIC_ERROR
        return float(np.mean(nearest.diagonal(axis1=1, axis2=2) / nearest.sum(axis=2)))  # ties share the credit
