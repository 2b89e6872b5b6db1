"""Fourier components of number embeddings, random controls for them, and a test of whether removing one hurts.

A component of the [N, d] embeddings E is C = B Bᵀ E, where the columns of the basis B are orthonormal and periodic in
n. For a period T they span the frequencies l/T, so row n of C is the mean of the class n mod T minus the overall mean,
and ‖C‖² is the Fourier power Φ_T. Both kinds of random control have the norm and the rank of C.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from .estimates import SHUFFLES, Estimate, corrected, draw_orders, resamples
from .table import Floats

SIGNIFICANT_P = 0.05
FEWEST_DRAWS = round(1 / SIGNIFICANT_P) - 1

Verdict = Literal["used", "no spike", "like random", "no harm"]


def period_waves(n: int, period: int) -> Floats:
    """Return an orthonormal [n, T - 1] basis of the zero-mean functions with period T."""
    return _orthonormal(np.arange(n)[:, None] % period == np.arange(1, period))


def frequency_waves(n: int, frequency: float) -> Floats:
    """Return an orthonormal [n, 2] basis of one frequency's cosine and sine. At 1/2 there is no sine: [n, 1]."""
    angles = 2 * np.pi * frequency * np.arange(n)
    return _orthonormal(np.column_stack([np.cos(angles), np.sin(angles)][: 1 if frequency == 0.5 else 2]))


def component(table: Floats, basis: Floats) -> Floats:
    """Return C = B Bᵀ E, the [N, d] part of the embeddings that lies in the basis."""
    return basis @ (basis.T @ table)


def rotated(table: Floats, basis: Floats, random: np.random.Generator) -> Floats:
    """Return the component rotated into random directions: a control for a model that any perturbation hurts."""
    left, lengths, _ = np.linalg.svd(basis.T @ table, full_matrices=False)
    directions, upper = np.linalg.qr(random.normal(size=(table.shape[1], len(lengths))))
    return basis @ (left * lengths) @ (directions * np.sign(upper.diagonal())).T  # QR alone favours some signs


def shuffled(table: Floats, basis: Floats, random: np.random.Generator) -> Floats:
    """Return the component that shuffled numbers have, rescaled to the norm of the real one.

    It lies in directions that the embeddings really use, so it is the stricter of the two controls.
    """
    shuffled_basis = random.permutation(basis)
    real, drawn = basis.T @ table, shuffled_basis.T @ table
    return shuffled_basis @ drawn * (np.linalg.norm(real) / (np.linalg.norm(drawn) or 1))


def spike_p_values(tables_and_bases: Sequence[tuple[Floats, Floats]], seed: int) -> list[float]:
    """Return each component's p-value for a larger norm than with shuffled numbers, corrected for all of them."""
    permutations = draw_orders(len(tables_and_bases[0][0]), SHUFFLES, seed)
    lengths = [
        [np.linalg.norm(basis[permutation].T @ table) for table, basis in tables_and_bases]
        for permutation in permutations
    ]
    return corrected(np.array(lengths)).tolist()


def variance_share(table: Floats, basis: Floats) -> float:
    """Return the component's share of the embeddings' variance, ‖C‖² / ‖E - mean‖², in percent."""
    return float(100 * np.sum((basis.T @ table) ** 2) / (np.sum((table - table.mean(axis=0)) ** 2) or 1))


@dataclass(frozen=True)
class Effect:
    """How much a score changes when one component is removed, beside the changes for the random controls."""

    change: Estimate
    """The mean change, in the score's unit, with a bootstrap interval over the evaluation rows."""
    random: tuple[float, ...]
    """The mean change for each random control."""
    p: float
    """The fraction of the components, counting the real one, that do at least as much harm as the real one."""
    p_corrected: float
    """The p-value corrected for every test that was made."""
    verdict: Verdict


def effects(
    changes: Floats, counts: Floats, spike_ps: Sequence[float], *, harm: Literal[1, -1], seed: int
) -> list[Effect]:
    """Return the effect of each removal, with its p-values and verdict.

    Args:
        changes: [tests, 1 + draws, rows], the change in each row's summed score. The real component is first.
        counts: [rows], how many scores each row sums.
        spike_ps: Each test's p-value from `spike_p_values`.
        harm: The sign of a change for the worse: 1 for a loss, -1 for an accuracy.
        seed: Seeds the bootstrap.
    """
    changes, counts = changes[..., counts > 0], counts[counts > 0]
    means, samples = changes.sum(axis=2) / counts.sum(), resamples(len(counts), seed)
    results = []
    for by_row, mean, p_corrected, spike_p in zip(
        changes[:, 0], means, corrected(harm * means.T), spike_ps, strict=True
    ):
        change = Estimate.of(by_row[samples].sum(axis=1) / counts[samples].sum(axis=1))
        assert change is not None
        hurts = all(harm * end > 0 for end in (change.value, change.low, change.high) if end is not None)
        verdict = _verdict(hurts, p_corrected, spike_p)
        p = float(np.mean(harm * mean >= harm * mean[0]))
        results.append(Effect(change, tuple(mean[1:].tolist()), p, float(p_corrected), verdict))
    return results


def _verdict(hurts: bool, p: float, spike_p: float) -> Verdict:
    """Return "used" only if there is a spike too, since a model can depend on any part of random embeddings."""
    if not hurts:
        return "no harm"
    if p > SIGNIFICANT_P:
        return "like random"
    return "used" if spike_p <= SIGNIFICANT_P else "no spike"


def _orthonormal(columns: np.ndarray) -> Floats:
    """Centre and orthonormalise the columns. Centring means that removing a component keeps the mean embedding."""
    return np.linalg.qr(columns - columns.mean(axis=0)).Q
