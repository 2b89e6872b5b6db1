"""Fisher's linear discriminant: how far apart the classes n mod T lie, relative to the spread within them.

With μ_r the mean embedding of class r and μ the overall mean, the between- and within-class scatter matrices are

    S_B = (1/T) Σ (μ_r - μ)(μ_r - μ)ᵀ        S_W = (1/N) Σ (e(n) - μ_r)(e(n) - μ_r)ᵀ

The Fisher ratio λmax(S_W⁻¹ S_B) is between-class over within-class variance along the best direction, and has no unit.
The Fourier power Φ_T = N tr S_B fixes only the numerator, so a peak does not imply separable classes.
"""

import math
from dataclasses import dataclass

import numpy as np

from .table import Floats, Table

ROWS_PER_COMPONENT = 5


@dataclass(frozen=True)
class Fisher:
    """The Fisher ratio at one period, and its bounds in terms of the Fourier power Φ_T."""

    eigenvalues: tuple[float, ...]
    """The top eigenvalues of S_W⁻¹ S_B, at most T - 1, largest first. The first is the Fisher ratio."""
    cond_sw: float
    """The condition number λmax(S_W) / λmin(S_W)."""
    lower: float
    """The lower bound on the Fisher ratio, Φ_T / ((T-1) N λmin(S_W) cond(S_W))."""
    upper: float
    """The upper bound, Φ_T / (N λmin(S_W))."""


def principal_components(table: Table) -> Floats:
    """Return the embeddings' top principal components, at most N/5 of them, since with all S_W can be singular."""
    left, singular, _ = np.linalg.svd(table.rows, full_matrices=False)
    rank = int(np.sum(singular > math.sqrt(len(table)) * table.row_rounding))
    kept = min(rank, len(table) // ROWS_PER_COMPONENT)
    return left[:, :kept] * singular[:kept]


def scatter_factors(rows: Floats, period: int) -> tuple[Floats, Floats]:
    """Return B and W with S_B = BᵀB and S_W = WᵀW. The number of rows must be a multiple of the period.

    Working with the factors avoids squaring the condition number.
    """
    cycles = rows.reshape(len(rows) // period, period, -1)
    means = cycles.mean(axis=0)
    between = (means - means.mean(axis=0)) / math.sqrt(period)
    return between, (cycles - means).reshape(rows.shape) / math.sqrt(len(rows))


def fisher(components: Floats, period: int, rounding: float) -> Fisher | None:
    """Return the Fisher ratio and its bounds, or None if S_W is singular.

    S_W counts as singular if the within-class standard deviation in some direction is at most `rounding`.
    """
    if components.shape[1] == 0:
        return None
    between, within = scatter_factors(components, period)
    _, stds, axes = np.linalg.svd(within, full_matrices=False)
    if stds[-1] <= rounding:
        return None
    eigenvalues = np.linalg.svd(between @ axes.T / stds, compute_uv=False)[: period - 1] ** 2
    trace = np.sum(between**2)  # tr S_B = Φ_T / N
    return Fisher(
        eigenvalues=tuple(eigenvalues.tolist()),
        cond_sw=float((stds[0] / stds[-1]) ** 2),
        lower=float(trace / ((period - 1) * stds[0] ** 2)),
        upper=float(trace / stds[-1] ** 2),
    )


def shuffled_fisher(components: Floats, period: int, rounding: float, seed: int) -> float | None:
    """Return the Fisher ratio after shuffling the rows, which is its chance level for embeddings of this size."""
    shuffled = fisher(np.random.default_rng(seed).permutation(components), period, rounding)
    return shuffled.eigenvalues[0] if shuffled else None
