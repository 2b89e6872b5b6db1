"""The caveats that are printed under a probe's table. Each function yields the sentences that apply, if any."""

import math
from collections.abc import Iterator, Mapping

from .fourier import NEIGHBOURS
from .linear import MIN_CLASS_SIZE, kappa_from_divisor
from .results import GEOMETRIC_KAPPA, SIGNIFICANT_P, SPECTRAL_PROMINENCE, PeriodProbe

# Three standard errors of κ mod 10 near 50, at N = 1000. Two values of κ this close count as equal.
KAPPA_MARGIN = 5
# Below this rank, ‖F‖ averages over so few columns that noise often has a prominence of 1.5, and the p-value decides.
STEADY_RANK = 10


def divisor_of_kappa(period: int, kappas: Mapping[int, float | None], name: str = "κ") -> Iterator[str]:
    """Say if reading n mod D alone, for a divisor D, would give about this κ. `kappas` covers T and its divisors."""
    measured = kappas[period]
    implied = {
        divisor: kappa_from_divisor(kappa, divisor, period)
        for divisor, kappa in kappas.items()
        if divisor < period and kappa is not None
    }
    if measured is None or not implied:
        return
    best = max(implied, key=implied.__getitem__)
    if min(measured, implied[best]) > KAPPA_MARGIN and measured <= implied[best] + KAPPA_MARGIN:
        yield f"n mod {best} explains {name}; alone it would give {implied[best]:.0f}."


def divisor_of_peak(period: int, prominences: Mapping[int, float]) -> Iterator[str]:
    """Say if every prominent harmonic l/T belongs to a shorter period, T / gcd(l, T), as 5/10 does to 2."""
    source_periods = {
        period // math.gcd(harmonic, period)
        for harmonic, prominence in prominences.items()
        if prominence >= SPECTRAL_PROMINENCE
    }
    if source_periods and period not in source_periods:
        *others, last = map(str, sorted(source_periods))
        yield f"The prominence comes from period {', '.join(others)}{' and ' * bool(others)}{last}."


def chance(result: PeriodProbe) -> Iterator[str]:
    """Say if κ or the prominence reached its threshold but is not significant, and so gave no verdict."""
    for name, value, threshold, p in (
        ("κ", result.kappa, GEOMETRIC_KAPPA, result.kappa_p),
        ("The prominence", result.prominence, SPECTRAL_PROMINENCE, result.prominence_p),
    ):
        if value is not None and p is not None and value >= threshold and p > SIGNIFICANT_P:
            yield f"{name} reaches {threshold}, but is not significant."


def limits(period: int, n: int, result: PeriodProbe) -> Iterator[str]:
    """Say why a measure is missing or unreliable at this period."""
    if result.kappa is None:
        yield f"No κ and no verdict: a class has under {MIN_CLASS_SIZE} numbers."
    if n // period <= NEIGHBOURS // 2 and result.is_spectral:
        yield "With so few cycles, a smooth trend raises the prominence."
    if result.fisher_max is None and result.components:
        yield "No Fisher ratio: along some direction, the classes have no spread at all."


def low_rank(rank: int) -> Iterator[str]:
    """Say if the embeddings are constant, or have so few dimensions that only a tall peak can be significant."""
    if rank == 0:
        yield "Every number has the same embedding."
    elif rank < STEADY_RANK:
        yield f"The embeddings have rank {rank}. In so few dimensions, only a tall peak is significant."
