"""The Fourier spectrum of the number embeddings, and the size of its peaks at a period T.

The transform runs over the numbers: F(ν) = N^(-1/2) Σ e(n) exp(-2πiνn), a vector with one entry per embedding
dimension. Embeddings that repeat with period T have peaks of ‖F‖ at the harmonics ν = l/T.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .table import Floats, Table

Complexes = NDArray[np.complex128]

MIN_CYCLES = 2
NEIGHBOURS = 20
STRONGEST = 20


@dataclass(frozen=True)
class Power:
    """The size of the spectrum's peaks at one period T."""

    phi: float
    """The Fourier power Φ_T = Σ ‖F(l/T)‖² over l = 1..T-1, in the embeddings' unit squared."""
    spike: float
    """‖F(1/T)‖ divided by the median of the whole spectrum. It is about 1 for noise."""
    prominences: dict[int, float]
    """For each harmonic l ≤ T/2, ‖F(l/T)‖ divided by the median of the 20 nearest other frequencies."""


@dataclass(frozen=True)
class Frequency:
    """One frequency k/N of the spectrum. Its period N/k need not be an integer."""

    k: int
    period: float
    share: float
    """Its share of the embeddings' variance, in percent."""
    spike: float
    prominence: float


def transform(table: Table) -> Complexes:
    """Return F(k/N) for k = 1..N/2, as [N/2, d]."""
    return np.fft.rfft(table.rows, axis=0, norm="ortho")[1:]


def spectrum(table: Table) -> Floats:
    """Return ‖F(k/N)‖ for k = 1..N/2, in the embeddings' unit."""
    return np.linalg.norm(transform(table), axis=1)


def power(table: Table, period: int) -> Power:
    """Return Φ_T, the spike and the prominences, with N cut to a multiple of the period."""
    table = table.whole_cycles(period)
    norms = spectrum(table)
    cycles = len(table) // period
    index = {harmonic: harmonic * cycles - 1 for harmonic in range(1, period // 2 + 1)}
    # The embeddings are real, so ‖F(l/T)‖ = ‖F((T-l)/T)‖.
    phi = sum(norms[index[min(harmonic, period - harmonic)]] ** 2 for harmonic in range(1, period))
    return Power(
        phi=float(phi),
        spike=_over_median(norms[index[1]], norms, table),
        prominences={harmonic: _prominence(norms, at, table) for harmonic, at in index.items()},
    )


def phi(table: Table, period: int) -> float:
    """Return Φ_T without a transform: it is N times the variance of the classes' means."""
    cycles = table.rows[: len(table) - len(table) % period].reshape(-1, period, table.rows.shape[1])
    return float(len(cycles) * period * cycles.mean(axis=0).var(axis=0).sum())


def strongest(table: Table) -> tuple[Frequency, ...]:
    """Return the frequencies with the largest ‖F‖, largest first, omitting any that rounding error could explain."""
    n, norms = len(table), spectrum(table)
    variances = norms**2 * np.where(2 * np.arange(1, len(norms) + 1) == n, 1, 2)  # all but 1/2 have a mirror at 1 - ν
    return tuple(
        Frequency(
            k=index + 1,
            period=n / (index + 1),
            share=float(100 * variances[index] / variances.sum()),
            spike=_over_median(norms[index], norms, table),
            prominence=_prominence(norms, index, table),
        )
        for index in np.argsort(-norms, kind="stable")[:STRONGEST].tolist()
        if norms[index] > math.sqrt(n) * table.row_rounding
    )


def nearest_others(length: int, index: int) -> NDArray[np.intp]:
    """Return the indices of the 20 frequencies nearest to `index`, which are the background of its prominence."""
    return np.argsort(np.abs(np.arange(length) - index), kind="stable")[1 : NEIGHBOURS + 1]


def _prominence(norms: Floats, index: int, table: Table) -> float:
    return _over_median(norms[index], norms[nearest_others(len(norms), index)], table)


def _over_median(peak: float, background: Floats, table: Table) -> float:
    """Return peak / median(background).

    Exactly periodic embeddings have a median of 0, so the largest peak that rounding could cause replaces it.
    """
    median = float(np.median(background))
    if median <= table.row_rounding:
        median = math.sqrt(len(table)) * table.row_rounding
    return float(peak / median) if median else 0.0


# Embeddings that have a Fourier peak at a period, although no linear probe can read n mod T from them.


def counterexample(n: int = 1000, period: int = 10, a: float = 1, b: float = 1) -> Floats:
    """Return the [n, 1] embeddings e(r + m·T) = a·r + b·m, which show that a peak does not imply separable classes.

    Φ_T depends on `a` alone. With b = 0 each residue class r is one point. With b = a the classes interleave, and a
    linear probe is at chance.
    """
    cycles, residues = np.divmod(np.arange(n, dtype=np.float64), period)
    return (a * residues + b * cycles)[:, None]


# The frequencies that dominate the embeddings of a network that adds mod n.

KEYS_LOGGED = 8
KEY_POWER_SHARE = 0.9


def key_frequency_metrics(embeddings: ArrayLike) -> dict[str, float]:
    """Return the metrics that a modular addition run logs about its [n, d] embeddings; none if they are constant.

    They are the 8 frequencies k with the largest power ‖F(k/n)‖², each one's fraction of the total power, and the
    number of frequencies that it takes to reach 90% of the total.
    """
    rows = np.asarray(embeddings, np.float64)
    k = np.arange(1, len(rows) // 2 + 1)
    # Each k also counts its mirror n - k, except k = n/2.
    powers = np.sum(np.abs(np.fft.rfft(rows - rows[0], axis=0)[k]) ** 2, axis=1) * np.where(2 * k == len(rows), 1, 2)
    if not powers.any():
        return {}
    order = np.argsort(-powers, kind="stable")
    shares = powers[order] / powers.sum()
    metrics: dict[str, float] = {"probe/key_frequencies": int(np.searchsorted(shares.cumsum(), KEY_POWER_SHARE)) + 1}
    for rank, (frequency, share) in enumerate(zip(k[order][:KEYS_LOGGED].tolist(), shares.tolist(), strict=False), 1):
        metrics |= {f"probe/key_frequency/{rank}": frequency, f"probe/key_share/{rank}": share}
    return metrics
