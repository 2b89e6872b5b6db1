"""Linear probes: how well a classifier reads n mod T from the embedding of n.

The score is Cohen's κ = (accuracy - 1/T) / (1 - 1/T) on held-out numbers, in percent. It is 100 for a perfect probe and
0 at chance, and it can be negative.
"""

import math
import warnings
from collections.abc import Iterator
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .table import Floats, Indices, Table

Folds = Iterator[tuple[Indices, Indices]]

FOLDS = 10
MIN_CLASS_SIZE = 4
# Far more than the solver needs. With its default of 100 it can stop before converging, which changes κ.
MAX_ITERATIONS = 10_000
MLP_WIDTH = 64
MLP_STEPS = 300


def features(table: Table) -> Floats:
    """Return the probe's inputs: the embeddings with each dimension standardised.

    If d > 2N they are rotated into N columns. That is faster, and does not change an L2-penalised probe.
    """
    rows = table.standardised()
    if rows.shape[1] <= 2 * len(rows):
        return rows
    return np.ascontiguousarray(np.linalg.qr(rows.T).R.T)


def has_kappa(n: int, period: int) -> bool:
    """Return True if `n` numbers give every residue class enough members for cross-validation."""
    return n // period >= MIN_CLASS_SIZE


def kappa(features: Floats, period: int, seed: int, groups: Indices | None = None) -> float | None:
    """Return κ, in percent, of logistic regression under stratified 10-fold cross-validation.

    Classes with under 10 members get fewer folds. With under 4, return None. No fold splits one of the `groups`.
    """
    return _held_out_kappa(_logistic(), features, period, _random_folds(_residues(features, period), seed, groups))


def kappa_among(
    features: Floats, numbers: Indices, period: int, seed: int, groups: Indices | None = None
) -> float | None:
    """Return κ for some of the numbers, whose features and groups are given, or None if a class has under 4 of them.

    Each class weighs the same, in the fit and in the accuracy. Otherwise guessing the largest would beat chance.
    """
    residues = numbers % period
    if (sizes := np.bincount(residues, minlength=period)).min() < MIN_CLASS_SIZE:
        return None
    right = _held_out_hits(_logistic("balanced"), features, residues, _random_folds(residues, seed, groups))
    accuracy = float(np.mean(np.bincount(residues, weights=right) / sizes))
    return 100 * (accuracy * period - 1) / (period - 1)


def kappa_by_blocks(features: Floats, period: int, groups: Indices | None = None) -> float | None:
    """Return κ with each fold a contiguous block of cycles, so that a number's neighbours are held out with it."""
    return _held_out_kappa(_logistic(), features, period, _block_folds(len(features), period, groups))


def mlp_kappa(features: Floats, period: int, seed: int, groups: Indices | None = None) -> float | None:
    """Return the κ of a probe with one hidden layer, on the same folds as the linear probe."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier

    probe = MLPClassifier(
        (MLP_WIDTH,),
        alpha=1,
        batch_size=len(features),
        learning_rate_init=0.01,
        max_iter=MLP_STEPS,
        tol=1e-3,
        random_state=seed,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the number of steps is part of this probe's definition
        warnings.filterwarnings("ignore", "Got `batch_size`")  # it is clipped to the fold, for a full batch
        folds = _random_folds(_residues(features, period), seed, groups)
        return _held_out_kappa(probe, features.astype(np.float32), period, folds)


def interval(kappa: float, n: int, period: int) -> tuple[float, float]:
    """Return a 95% confidence interval for κ, in percent: Wilson's interval for the accuracy, converted to κ.

    The N held-out predictions count as N/2 independent ones. Each number is also training data for the other folds,
    which can double the variance.
    """
    chance = 1 / period
    accuracy, z2_over_n = chance + kappa / 100 * (1 - chance), NormalDist().inv_cdf(0.975) ** 2 / (n / 2)
    centre = (accuracy + z2_over_n / 2) / (1 + z2_over_n)
    half_width = math.sqrt(z2_over_n * accuracy * (1 - accuracy) + z2_over_n**2 / 4) / (1 + z2_over_n)
    low, high = (100 * (end - chance) / (1 - chance) for end in (centre - half_width, centre + half_width))
    return min(low, kappa), min(max(high, kappa), 100)  # rounding must not put κ outside its interval


def kappa_from_divisor(divisor_kappa: float, divisor: int, period: int) -> float:
    """Return κ_D (D - 1) / (T - 1): the κ at period T of a probe that reads only n mod D and guesses the rest."""
    return divisor_kappa * (divisor - 1) / (period - 1)


def _logistic(class_weight: str | None = None) -> Any:
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(C=1, max_iter=MAX_ITERATIONS, class_weight=class_weight)


def _residues(features: Floats, period: int) -> Indices:
    return np.arange(len(features)) % period


def _random_folds(residues: Indices, seed: int, groups: Indices | None) -> Folds:
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    splitter = StratifiedKFold if groups is None else StratifiedGroupKFold
    count = min(FOLDS, int(np.bincount(residues).min()))
    yield from splitter(count, shuffle=True, random_state=seed).split(residues, residues, groups)


def _block_folds(n: int, period: int, groups: Indices | None) -> Folds:
    cycles = n // period
    count = min(FOLDS, cycles)
    blocks = np.minimum(np.arange(n) // period, cycles - 1) * count // cycles  # a partial cycle joins the last block
    if groups is not None:  # a copy joins its original, and the blocks divide the originals
        blocks = groups * count // (groups.max() + 1)
    for block in range(count):
        yield np.flatnonzero(blocks != block), np.flatnonzero(blocks == block)


def _held_out_kappa(probe: Any, features: NDArray[np.floating], period: int, folds: Folds) -> float | None:
    n = len(features)
    if not has_kappa(n, period):
        return None
    correct = int(_held_out_hits(probe, features, np.arange(n) % period, folds).sum())
    return 100 * (correct * period - n) / (n * (period - 1))


def _held_out_hits(probe: Any, features: NDArray[np.floating], residues: Indices, folds: Folds) -> NDArray[np.bool_]:
    """Return for each row whether the probe reads its class when it is held out."""
    from sklearn import config_context

    right = np.zeros(len(features), dtype=bool)
    with config_context(assume_finite=True, skip_parameter_validation=True):
        for train, test in folds:
            # Large groups can leave a fold empty, or only one class to learn from.
            if len(classes := np.unique(residues[train])) < 2:
                right[test] = np.isin(residues[test], classes)
            elif len(test):
                right[test] = probe.fit(features[train], residues[train]).predict(features[test]) == residues[test]
    return right
