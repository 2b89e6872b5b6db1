"""Permutation tests of whether chance could have given a linear probe's score or a Fourier peak.

Each p-value compares the embeddings with shuffles of their rows. The probes and the peaks are two families of tests,
and each is corrected for its own multiple comparisons. Of rows that are copies, only one takes part: they are no
independent evidence.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from . import fourier, linear
from .estimates import SHUFFLES, Orders, corrected, draw_orders, in_batches
from .table import Floats, Indices, Table

# A neighbour says nothing of the noise at a peak if its ‖F‖ is over LOUD times the neighbours' median, and its
# frequency is off by over FAR of the peak's. From 40 cycles on, none is that far.
LOUD, FAR = 2, 0.25


@dataclass(frozen=True)
class Significance:
    """The p-values at one period T."""

    kappa_p: float | None
    """For n mod T being linearly readable. None if the classes are too small for a probe."""
    spike_p: float
    """For the prominence at the frequency 1/T itself."""
    prominence_p: float
    """For the prominence of the most significant harmonic l/T."""


def significance(
    table: Table, periods: Sequence[int], shuffles: int = SHUFFLES, seed: int = 0
) -> dict[int, Significance]:
    """Return the p-values for each period. A period of which the numbers span under two cycles is left out."""
    measured = [period for period in periods if len(table) // period >= fourier.MIN_CYCLES]
    found: dict[int, Significance] = {}
    for numbers, own in _tested_numbers(table, measured, seed):
        probed = [t for t in measured if linear.has_kappa(len(table), t)]
        kappas = _ridge_p_values(table, numbers, probed, draw_orders(len(numbers), shuffles, seed))
        peaks = _peak_p_values(_with_only(table, numbers), measured, draw_orders(len(table), shuffles, seed))
        found |= {t: Significance(kappas.get(t), peaks[t][0], min(peaks[t])) for t in own}
    return {t: found[t] for t in measured}


def logistic_p_values(
    table: Table, periods: Sequence[int], shuffles: int, seed: int, on_shuffle: Callable[[], object] | None
) -> dict[int, float]:
    """Return each period's p-value for κ, by refitting the logistic probe on every shuffle. This is slow."""
    probed = [period for period in periods if linear.has_kappa(len(table), period)]
    if not shuffles or not probed:
        return {}
    features = linear.features(table)
    found: dict[int, float] = {}

    def kappa(rows: Floats, numbers: Indices, period: int) -> float:
        if len(numbers) == len(table):
            return linear.kappa(rows, period, seed) or 0
        return linear.kappa_among(rows, numbers, period, seed) or 0

    for numbers, own in _tested_numbers(table, probed, seed):
        kappas = []
        for index, permutation in enumerate(draw_orders(len(numbers), shuffles, seed)):
            kappas.append([kappa(features[numbers[permutation]], numbers, period) for period in probed])
            if index and on_shuffle:
                on_shuffle()
        p_values = dict(zip(probed, corrected(np.array(kappas, dtype=np.float64)).tolist(), strict=True))
        found |= {period: p_values[period] for period in own}
    return found


def _tested_numbers(table: Table, periods: Sequence[int], seed: int) -> Iterator[tuple[Indices, list[int]]]:
    """Yield the numbers to test, with the periods at which to test them: all, or one for each distinct row."""
    whole = [period for period in periods if table.copies.held_together(period) is None]
    if whole:
        yield np.arange(len(table)), whole
    if rest := [period for period in periods if period not in whole]:
        yield np.sort(table.copies.representatives(seed)), rest


def _with_only(table: Table, numbers: Indices) -> Table:
    """Return the table with every other row at the mean, so that a pattern of copies makes no peak."""
    if len(numbers) == len(table):
        return table
    rows = np.zeros_like(table.rows)
    rows[numbers] = table.subset(numbers).rows
    return Table(rows, table.rounding)


def _ridge_p_values(table: Table, numbers: Indices, periods: Sequence[int], permutations: Orders) -> dict[int, float]:
    """Return each period's p-value for a ridge probe, which stands in for the logistic one because it needs no refit.

    Two penalties are tried and corrected for: a light one finds a faint direction, and a heavy one copes with d ≈ N.
    """
    if not periods:
        return {}
    tested = table if len(numbers) == len(table) else table.subset(numbers)
    axes, singular, _ = np.linalg.svd(tested.standardised(), full_matrices=False)
    shrinkages = np.array([singular**2 / (singular**2 + penalty) for penalty in (1, len(tested))])
    wins = np.hstack([ridge_wins(axes, shrinkages, period, numbers[permutations]) for period in periods])
    return dict(zip(periods, corrected(wins).reshape(len(periods), -1).min(axis=1).tolist(), strict=True))


def ridge_wins(axes: Floats, shrinkages: Floats, period: int, permutations: Orders) -> Floats:
    """Count the pairs (number, wrong class) in which a leave-one-out ridge probe scores the true class higher.

    Return [permutations, penalties] counts. `axes` holds the features' left singular vectors, and `shrinkages` holds s²
    / (s² + penalty) for each penalty and singular value s. With the hat matrix H = axes · diag(shrinkage) · axesᵀ, a
    probe fitted without row i scores class c in proportion to the mean of H[i, j] over the other rows j of c.
    """
    n = len(axes)
    basis, weights = axes.astype(np.float32), shrinkages.astype(np.float32)
    leverages = weights @ (basis**2).T
    # Without its copies, a class may have one row or none. Any size then gives a valid test.
    sizes = np.bincount(permutations[0] % period, minlength=period).clip(2).astype(np.float32)
    wins = []
    for batch in in_batches(permutations, period * n):
        residues = (batch % period)[:, None, :]  # [batch, 1, n]
        targets = (residues == np.arange(period)[:, None]) / sizes[:, None]  # [batch, period, n]
        means = targets.reshape(-1, n) @ basis
        class_sizes, by_penalty = sizes[residues], []
        for weight, leverage in zip(weights, leverages, strict=True):
            scores = ((means * weight) @ basis.T).reshape(targets.shape)
            true_score = (np.take_along_axis(scores, residues, axis=1) * class_sizes - leverage) / (class_sizes - 1)
            np.put_along_axis(scores, residues, true_score, axis=1)
            by_penalty.append([np.count_nonzero(beaten) for beaten in scores < true_score])
        wins.append(np.transpose(by_penalty))
    return np.vstack(wins).astype(np.float64)


def _peak_p_values(table: Table, periods: Sequence[int], permutations: Orders) -> dict[int, list[float]]:
    """Return, for each period T, the p-values of the prominences at its harmonics 1/T, 2/T, and so on."""
    prominences: dict[tuple[int, int], Floats] = {}  # by (N, k): periods share harmonics, as 2 and 10 do 1/2
    harmonics: dict[int, list[tuple[int, int]]] = {}
    for period in periods:
        whole = table.whole_cycles(period)
        n, coefficients = len(whole), fourier.transform(whole)
        cut_permutations = permutations[permutations < n].reshape(-1, n)
        harmonics[period] = []
        for harmonic, prominence in fourier.power(table, period).prominences.items():
            k = harmonic * n // period
            harmonics[period].append((n, k))
            if (n, k) not in prominences:
                prominences[n, k] = tested = shuffled_prominences(coefficients, k, cut_permutations)
                tested[0] = min(tested[0], prominence)  # `fourier.power` discounts a peak of rounding error
    if not prominences:
        return {}
    p_values = dict(zip(prominences, corrected(np.column_stack([*prominences.values()])).tolist(), strict=True))
    return {period: [p_values[key] for key in keys] for period, keys in harmonics.items()}


def shuffled_prominences(coefficients: fourier.Complexes, k: int, permutations: Orders) -> Floats:
    """Return the prominence at the frequency k/N for each permutation of the band-pass filtered embeddings.

    The band is k and the neighbours that its prominence is compared with. How high chance can raise a peak depends on
    how many directions carry noise *near that frequency*. Shuffling unfiltered rows would spread a smooth trend's
    directions over the whole spectrum: one strong trend would hide real peaks, and many would let noise pass.
    Over few cycles the band reaches down to the trends, so its loud and far frequencies are not shuffled either.
    The first permutation is the identity, whose prominence is that of the whole band.
    """
    n = permutations.shape[1]
    band = np.append(k - 1, fourier.nearest_others(len(coefficients), k - 1))
    angles = 2 * math.pi * np.outer(band + 1, np.arange(n)) / n
    waves = np.vstack([np.cos(angles), -np.sin(angles)])  # [2·band, n]
    multiplicity = np.where(2 * (band + 1) == n, 1, 2)[:, None]  # all frequencies but 1/2 have a mirror
    observed = np.linalg.norm(coefficients[band], axis=1)
    is_shuffled = (observed <= LOUD * np.median(observed[1:])) | (np.abs(band + 1 - k) <= FAR * k)
    parts = coefficients[band] * multiplicity * is_shuffled[:, None]
    amplitudes = np.linalg.qr(np.vstack([parts.real, parts.imag]).T).R.T  # the same norms, in few columns
    rows = (waves.T @ amplitudes / (np.abs(amplitudes).max() or 1)).astype(np.float32)
    dft = waves.astype(np.float32)
    squares = np.vstack([np.sum((dft @ rows[batch]) ** 2, axis=2) for batch in in_batches(permutations, rows.size)])
    norms = np.sqrt(squares[:, : len(band)] + squares[:, len(band) :], dtype=np.float64)
    norms[0] = observed / (observed.max() or 1)
    # Most neighbours of a low frequency lie above it, where a falling spectrum is lower. So a peak must also
    # stand out from a window that is symmetric about it.
    background = np.maximum(np.median(norms[:, 1:], axis=1), np.median(norms[:, 1 : 2 * k - 1], axis=1))
    return norms[:, 0] / np.maximum(background, np.finfo(np.float32).tiny)
