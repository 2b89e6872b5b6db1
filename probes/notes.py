"""The caveats that are printed under a probe's table. Each function gives the sentences that apply, if any."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.formatting import fixed, listed
from .linear import MIN_CLASS_SIZE, kappa_from_divisor
from .results import GEOMETRIC_KAPPA, SIGNIFICANT_P, SPECTRAL_PROMINENCE, PeriodProbe
from .table import Copies, Floats, Indices

# Three standard errors of κ mod 10 near 50, at N = 1000. Two values of κ this close count as equal.
KAPPA_MARGIN = 5
# Below this rank, ‖F‖ averages over so few columns that noise often has a prominence of 1.5, and the p-value decides.
STEADY_RANK = 10
# As a multiple of the upper quartile of the distinct rows' lengths. Gaussian noise stays below it, even in one column.
HUGE = 5
# A row is nearly zero if all the usual rows are this many times as long.
TINY = 25
MOST_NAMED = 5


def kappa_divisors(period: int, kappas: Mapping[int, float | None]) -> tuple[int, ...]:
    """Return the divisor D, if any, for which reading n mod D alone gives about this κ. `kappas` covers T and all D."""
    measured, implied = kappas[period], _implied_kappas(period, kappas)
    if measured is None or not implied:
        return ()
    best = max(implied, key=implied.__getitem__)
    return (best,) if min(measured, implied[best]) > KAPPA_MARGIN and measured <= implied[best] + KAPPA_MARGIN else ()


def _implied_kappas(period: int, kappas: Mapping[int, float | None]) -> dict[int, float]:
    known = {divisor: kappa for divisor, kappa in kappas.items() if divisor < period and kappa is not None}
    return {divisor: kappa_from_divisor(kappa, divisor, period) for divisor, kappa in known.items()}


def peak_divisors(period: int, prominences: Mapping[int, float]) -> tuple[int, ...]:
    """Return the periods T / gcd(l, T) of the prominent harmonics l/T, if all are shorter, as that of 5/10 is 2."""
    prominent = (harmonic for harmonic, prominence in prominences.items() if prominence >= SPECTRAL_PROMINENCE)
    periods = {period // math.gcd(harmonic, period) for harmonic in prominent}
    return () if period in periods else tuple(sorted(periods))


def divisor_of_kappa(period: int, kappas: Mapping[int, float | None], name: str = "κ") -> Iterator[str]:
    for divisor in kappa_divisors(period, kappas):
        yield f"n mod {divisor} explains {name}; alone it would give {_implied_kappas(period, kappas)[divisor]:.0f}."


def divisor_of_peak(result: PeriodProbe) -> Iterator[str]:
    if result.peak_divisors:
        *others, last = map(str, result.peak_divisors)
        periods = f"{', '.join(others)} and {last}" if others else last
        yield f"The prominence comes from period {periods}."


def chance(result: PeriodProbe) -> Iterator[str]:
    """Say if κ or the prominence reached its threshold but is not significant, and so gave no verdict."""
    for name, value, threshold, p in (
        ("κ", result.kappa, GEOMETRIC_KAPPA, result.kappa_p),
        ("The prominence", result.prominence, SPECTRAL_PROMINENCE, result.prominence_p),
    ):
        if value is not None and p is not None and value >= threshold and p > SIGNIFICANT_P:
            yield f"{name} reaches {threshold}, but is not significant."


def limits(result: PeriodProbe) -> Iterator[str]:
    """Say why a measure is missing at this period."""
    if result.kappa is None:
        yield f"No κ and no verdict: a class has under {MIN_CLASS_SIZE} numbers."
    if result.fisher_max is None and result.components:
        yield "No Fisher ratio: along some direction, the classes have no spread at all."


def low_rank(rank: int) -> Iterator[str]:
    """Say if the embeddings are constant, or have so few dimensions that only a tall peak can be significant."""
    if rank == 0:
        yield "Every number has the same embedding."
    elif rank < STEADY_RANK:
        yield f"The embeddings have rank {rank}. In so few dimensions, only a tall peak is significant."


def unusual_rows(embeddings: ArrayLike, copies: Copies) -> Iterator[str]:
    """Name the rows that are zero, that repeat another, or whose size sets them apart from the rest."""
    if copies.distinct == 1:  # `low_rank` says so
        return
    rows = np.asarray(embeddings, dtype=np.float64)
    lengths, originals = np.linalg.norm(rows, axis=1), copies.originals
    is_original = originals == np.arange(len(rows))
    if rows.shape[1] > 1 and (zero := np.flatnonzero(lengths == 0)).size:
        yield f"{_rows_are(zero)} zero ({_named(zero)})."
    if (repeats := np.flatnonzero(~is_original & (lengths > 0))).size:
        pairs = listed((f"{row} = {originals[row]}" for row in repeats), MOST_NAMED)
        yield f"{_rows_are(repeats)} repeated ({pairs}), which leaves {copies.distinct:,} distinct rows."
    if copies.held_together(period=2) is not None:
        yield "Copies are held out together, and count once in p. The spectrum and the Fisher ratio count them all."
    usual = np.quantile(lengths[is_original & (lengths > 0)], 0.75, method="lower") if lengths.any() else 0
    if (huge := np.flatnonzero(lengths > HUGE * usual)).size:
        yield (
            f"{_rows_are(huge)} huge ({_named(huge)}): up to {fixed(lengths.max() / usual, 0)} times as long as most. "
            "Huge rows can hide a peak and change κ, so the verdicts may be theirs."
        )
    if rows.shape[1] > 1:
        yield from _rows_apart(rows, named=huge)


def _rows_apart(rows: Floats, named: Indices) -> Iterator[str]:
    """Name the rows that a gap parts from most others, however many they are and whatever offset all rows share."""
    lengths = np.linalg.norm(rows, axis=1)
    kept = np.flatnonzero(lengths)
    if (tiny := kept[_above_a_gap(1 / lengths[kept], TINY)]).size:
        yield f"{_rows_are(tiny)} nearly zero ({_named(tiny)})."
    kept = np.setdiff1d(kept, tiny)
    distances = np.linalg.norm(rows[kept] - np.median(rows[kept], axis=0), axis=1)
    if (far := np.setdiff1d(kept[_above_a_gap(distances, HUGE)], named)).size:
        yield f"{_rows_are(far)} far from the rest ({_named(far)}), which can hide a peak and change κ."


def _above_a_gap(sizes: Floats, factor: float) -> NDArray[np.bool_]:
    """Mark the sizes above the first jump by `factor` in the upper half of the distinct ones."""
    upper = (distinct := np.unique(sizes[sizes > 0]))[(len(distinct) - 1) // 2 :]
    return sizes > min(upper[:-1][upper[1:] > factor * upper[:-1]], default=np.inf)


def code(copies: Copies, period: int) -> Iterator[str]:
    """Say if copies stand on both sides of a fold, because the table is a code."""
    if copies.distinct > 1 and copies.is_code(period):
        yield "Too few distinct rows to hold copies out: κ only shows whether those rows tell the classes apart."


def untrained(trained: int, n: int) -> str:
    """Say that only `trained` of the `n` numbers occur in the data."""
    return (
        f"{n - trained:,} of the {n:,} numbers never occur in the training data. κ and the verdict include "
        f"them. Trained κ is that of the other {trained:,}, and needs {MIN_CLASS_SIZE} in each class."
    )


def _rows_are(rows: Indices) -> str:
    return "1 row is" if len(rows) == 1 else f"{len(rows):,} rows are"


def _named(rows: Indices) -> str:
    """Name the rows, with neighbours as a range: "3, 7 to 9"."""
    spans = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
    return listed((f"{span[0]} to {span[-1]}" if len(span) > 1 else str(span[0]) for span in spans), MOST_NAMED)
