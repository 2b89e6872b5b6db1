"""The embedding probe: run every measure on the number embeddings, for each period."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cache, lru_cache
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..errors import UserError
from . import fourier, linear, notes
from .estimates import SHUFFLES
from .fisher import ROWS_PER_COMPONENT, fisher, principal_components, shuffled_fisher
from .results import SIGNIFICANT_P, EmbeddingProbe, PeriodProbe, verdict
from .significance import Significance, logistic_p_values, significance
from .table import Floats, Indices, Table

PERIODS = range(2, 11)
LONGEST_PERIOD = 10**6  # no table has more numbers
# The smallest p-value is 1 / (1 + shuffles). With fewer, nothing could be significant.
MIN_SHUFFLES = round(1 / SIGNIFICANT_P) - 1
MAX_SHUFFLES = 100_000
# A smaller share of numbers that never occur moves κ by under a point.
UNTRAINED_SHARE = 0.01

_thread_limit_lock = threading.RLock()


def probe_embeddings(
    embeddings: ArrayLike,
    *,
    periods: Iterable[int] = PERIODS,
    counts: ArrayLike | None = None,
    seed: int = 0,
    shuffles: int = SHUFFLES,
    logistic_shuffles: int = 0,
    blocks: bool = False,
    mlp: bool = False,
    on_period: Callable[[], object] | None = None,
    on_shuffle: Callable[[], object] | None = None,
) -> EmbeddingProbe:
    """Measure how periodic the number embeddings are, and how well a linear probe reads n mod T from them.

    Args:
        embeddings: [N, d], where row n is the embedding of the number n.
        periods: The periods T to test. The p-values are corrected for testing all of them.
        counts: How often each number occurs in the corpus. Adds a baseline that uses only these counts, and if some
            never occur, κ on the others.
        seed: Seeds the cross-validation folds and the shuffles.
        shuffles: How many permutations of the numbers the p-values use.
        logistic_shuffles: Also test κ by refitting the logistic probe on this many permutations.
        blocks: Also compute κ with blocks of neighbouring numbers held out.
        mlp: Also compute the κ of a probe with one hidden layer.
        on_period: Called after each period, for a progress bar.
        on_shuffle: Called after each logistic shuffle.

    Returns:
        The Fourier spectrum, and the measures at each period. `PeriodProbe` defines them.
    """
    table = Table.of(embeddings)
    wanted = checked_periods(periods)
    check_draws(seed, shuffles, logistic_shuffles)
    known_counts = None if counts is None else _checked_counts(counts, len(table))

    with one_blas_thread():
        measurer, p_values = _PeriodMeasurer(table, seed), significance(table, wanted, shuffles, seed)
        logistic = logistic_p_values(table, wanted, logistic_shuffles, seed, on_shuffle)
        by_period = {}
        for period in wanted:
            groups = table.copies.held_together(period)
            by_period[period] = replace(
                measurer.measure(period, p_values[period], known_counts) if period in p_values else _TOO_FEW_CYCLES,
                kappa_blocks=linear.kappa_by_blocks(measurer.features, period, groups) if blocks else None,
                kappa_mlp=linear.mlp_kappa(measurer.features, period, seed, groups) if mlp else None,
                kappa_p_logistic=logistic.get(period),
            )
            if on_period:
                on_period()
        caveats = tuple(table_notes(embeddings, table))
    result = EmbeddingProbe(
        n=len(table),
        dim=table.rows.shape[1],
        seed=int(seed),
        periods=by_period,
        spectrum=tuple(fourier.spectrum(table).tolist()),
        notes=caveats,
        strongest=fourier.strongest(table),
        shuffles=int(shuffles),
        logistic_shuffles=int(logistic_shuffles),
    )
    return with_trained_kappa(result, table, trained_numbers(known_counts))


_TOO_FEW_CYCLES = PeriodProbe(notes=(f"Not measured: the numbers span under {fourier.MIN_CYCLES} cycles.",))


class _PeriodMeasurer:
    """Measures one period at a time, and caches what periods share: features, κ and principal components."""

    def __init__(self, table: Table, seed: int) -> None:
        self.table, self.seed = table, seed
        self.features = linear.features(table)
        self._kappas: dict[int, float | None] = {}
        self._components: dict[int, Floats] = {}

    def measure(self, period: int, p_values: Significance, counts: tuple[float, ...] | None) -> PeriodProbe:
        power, kappa = fourier.power(self.table, period), self.kappa(period)
        prominence = max(power.prominences.values())
        copies = self.table.copies
        independent = len(self.table) if copies.held_together(period) is None else copies.distinct
        low, high = (None, None) if kappa is None else linear.interval(kappa, independent, period)
        result = PeriodProbe(
            kappa=kappa,
            kappa_low=low,
            kappa_high=high,
            spike=power.spike,
            phi=power.phi,
            prominence=prominence,
            verdict=verdict(prominence, kappa, p_values.prominence_p, p_values.kappa_p),
            **asdict(p_values),
            **self._fisher_fields(period),
            **(frequency_alone(counts, period, self.seed) if counts else {}),
        )
        kappas = {d: self.kappa(d) if kappa else None for d in range(2, period + 1) if period % d == 0}
        of_peak = notes.peak_divisors(period, power.prominences) if result.is_spectral else ()
        result = replace(result, kappa_divisors=notes.kappa_divisors(period, kappas), peak_divisors=of_peak)
        caveats = (
            *notes.divisor_of_kappa(period, kappas),
            *notes.divisor_of_peak(result),
            *notes.chance(result),
            *notes.limits(result),
            *(notes.code(copies, period) if kappa is not None else ()),
        )
        return replace(result, notes=caveats)

    def kappa(self, period: int) -> float | None:
        if period not in self._kappas:
            self._kappas[period] = linear.kappa(
                self.features, period, self.seed, self.table.copies.held_together(period)
            )
        return self._kappas[period]

    def components(self, period: int) -> Floats:
        whole = self.table.whole_cycles(period)
        if len(whole) not in self._components:
            self._components[len(whole)] = principal_components(whole)
        return self._components[len(whole)]

    def _fisher_fields(self, period: int) -> dict[str, Any]:
        components, rounding = self.components(period), self.table.row_rounding
        real = fisher(components, period, rounding)
        if real is None:
            return {"components": components.shape[1]}
        return {
            "components": components.shape[1],
            "fisher_max": real.eigenvalues[0],
            "fisher_eigenvalues": real.eigenvalues,
            "cond_sw": real.cond_sw,
            "fisher_lower": real.lower,
            "fisher_upper": real.upper,
            "fisher_shuffled": shuffled_fisher(components, period, rounding, self.seed),
        }


def table_notes(embeddings: ArrayLike, table: Table) -> Iterator[str]:
    """Yield the caveats about the embeddings as a whole: a low rank, and unusual rows. `table` is made of them."""
    # A few columns mostly show that the rank is not low, and spare the SVD of a wide table.
    narrow = Table(table.rows[:, : 2 * notes.STEADY_RANK], table.rounding)
    if principal_components(narrow).shape[1] < notes.STEADY_RANK:
        rank = principal_components(table).shape[1]
        yield from notes.low_rank(rank) if rank < len(table) // ROWS_PER_COMPONENT else ()
    yield from notes.unusual_rows(embeddings, table.copies)


def trained_numbers(counts: Sequence[float] | None) -> Indices | None:
    """Return the numbers that occur in the corpus, or None if nearly all do, or if the counts are unknown."""
    if not counts:
        return None
    trained = np.flatnonzero(counts)
    return trained if len(counts) - len(trained) >= UNTRAINED_SHARE * len(counts) else None


def with_trained_kappa(result: EmbeddingProbe, table: Table, trained: Indices | None) -> EmbeddingProbe:
    """Return the result with κ on the `trained` numbers at each period, and a note on the others."""
    if trained is None:
        return result
    with one_blas_thread():
        periods = {
            t: replace(at, kappa_trained=kappa_trained(table, trained, t, result.seed))
            for t, at in result.periods.items()
        }
    return replace(result, periods=periods, notes=(*result.notes, notes.untrained(len(trained), len(table))))


def kappa_trained(table: Table, trained: Indices, period: int, seed: int) -> float | None:
    """Return κ on the trained numbers alone, or None if a class has too few of them."""
    if not linear.has_kappa(len(trained), period):
        return None
    own = table.subset(trained)
    return linear.kappa_among(linear.features(own), trained, period, seed, own.copies.held_together(period))


@lru_cache(maxsize=64)  # a run asks again at every probe step
def frequency_alone(counts: tuple[float, ...], period: int, seed: int) -> dict[str, Any]:
    """Return the κ and prominence that token frequency alone gives, by probing the single feature log(1 + count)."""
    table = Table.of(np.log1p(counts)[:, None])
    return {
        "frequency_kappa": linear.kappa(linear.features(table), period, seed),
        "frequency_prominence": max(fourier.power(table, period).prominences.values()),
    }


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread, which makes results the same on any number of cores and leaves the rest to training.

    The limit is process-wide, so a lock serialises the callers. Otherwise the first to finish would lift it.
    """
    with _thread_limit_lock, _blas_libraries().limit(limits=1):
        yield


@cache
def _blas_libraries() -> Any:
    import scipy.linalg  # noqa: F401  (SciPy has a BLAS of its own, which must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def checked_periods(periods: Iterable[int]) -> list[int]:
    """Return the periods sorted and without duplicates. Raise UserError unless all are integers within range."""
    wanted = list(periods)
    if not wanted or not all(isinstance(period, Integral) and 2 <= period <= LONGEST_PERIOD for period in wanted):
        raise UserError(f"The periods are {wanted}. Give whole numbers of at least 2, and at most {LONGEST_PERIOD:,}.")
    return sorted({int(period) for period in wanted})


def check_draws(seed: int, shuffles: int, logistic_shuffles: int) -> None:
    """Raise UserError if the seed or a number of shuffles is out of range."""
    for name, value, minimum, maximum in (
        ("seed", seed, 0, 2**32 - 1),
        ("number of shuffles", shuffles, MIN_SHUFFLES, MAX_SHUFFLES),
        ("number of logistic shuffles", logistic_shuffles, 0, MAX_SHUFFLES),
    ):
        if not isinstance(value, Integral) or not minimum <= value <= maximum:
            raise UserError(f"The {name} is {value!r}. Give a whole number from {minimum} to {maximum:,}.")


def _checked_counts(counts: ArrayLike, n: int) -> tuple[float, ...]:
    values = np.asarray(counts, dtype=np.float64)
    if values.shape != (n,):
        raise UserError(f"The counts have the shape {values.shape}. Give one for each of the {n} numbers.")
    if not np.all(np.isfinite(values) & (values >= 0)):
        raise UserError("A count is negative or not finite. Give how often each number occurs.")
    return tuple(values.tolist())


# A baseline for probes of hidden states: how well n mod T can be read from a number's token ids alone.


def spelling_kappas(spellings: Sequence[Sequence[int]], periods: Sequence[int], seed: int) -> dict[int, float | None]:
    """Return, for each period, the κ of a linear probe that sees only token ids. `spellings[n]` holds those of n.

    This much needs no learning: if the last token is the last digit, κ mod 10 is 100.
    """
    if not (table := spelling_table(spellings)).size:
        return {period: 0.0 if linear.has_kappa(len(spellings), period) else None for period in periods}
    with one_blas_thread():
        features = linear.features(Table.of(table))
        return {period: linear.kappa(features, period, seed) for period in periods}


def spelling_table(spellings: Sequence[Sequence[int]]) -> Floats:
    """Return [numbers, features], one-hot in (position from the end, token).

    A feature that a single number has says nothing of a held-out number, and is dropped. So there may be none.
    """
    rows_with = defaultdict(list)
    for row, tokens in enumerate(spellings):
        for position_and_token in enumerate(reversed(tokens)):
            rows_with[position_and_token].append(row)
    shared = [rows for rows in rows_with.values() if 1 < len(rows) < len(spellings)]
    table = np.zeros((len(spellings), len(shared)))
    for column, rows in enumerate(shared):
        table[rows, column] = 1
    return table
