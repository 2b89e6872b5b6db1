"""Do the number embeddings form a circle in the plane of a period T? The cosine and sine parts of F(1/T) span it.

In enough dimensions, even noise looks like a circle in a plane that was fitted to it. So each number is projected onto
a plane that was fitted without it.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..errors import UserError
from .homology import LANDMARKS, SAME_POINT, homology
from .neurons import cka, wave
from .shapes import Cloud, Shape
from .table import Floats, Table

FOLDS = 10
FEWEST_CYCLES = 3
# A few outliers at the centre would fill in any ring, so homology leaves out this share of the most isolated points.
OUTLIERS = 0.1
NEIGHBOURS = 5


@dataclass(frozen=True, eq=False)
class PeriodPlane:
    """The numbers' coordinates in the plane of one period, and the shape that they form."""

    period: int
    points: Floats
    """[numbers, 2], where row n is the number n. The numbers are cut to a multiple of the period."""
    is_outlier: NDArray[np.bool_]
    """True for the most isolated points, which the rank and the homology leave out."""
    shape: Shape


def period_plane(table: Table, period: int, landmarks: int = LANDMARKS) -> PeriodPlane:
    """Project the embeddings onto the period's plane by cross-validation, and measure how like a circle they are."""
    if len(table) < FEWEST_CYCLES * period:
        raise UserError(
            f"{len(table)} numbers hold under {FEWEST_CYCLES} cycles of {period}. "
            f"Give a --period of at most {len(table) // FEWEST_CYCLES}."
        )
    rows = table.whole_cycles(period).rows
    ideal = wave(2 * np.pi * np.arange(len(rows)) / period)[:, : min(period - 1, 2)]  # sin(πn) is 0
    points = np.zeros((len(rows), 2))
    folds = np.arange(len(table)) // period % FOLDS
    if (groups := table.copies.held_together(period)) is not None:
        folds = folds[table.copies.representatives(seed=0)[groups]]
    points[:, : ideal.shape[1]] = _held_out_coordinates(rows, ideal, folds[: len(rows)])
    if np.sqrt(np.mean(points**2)) <= table.rounding.max():
        raise UserError(f"The embeddings do not vary at all at period {period}. Give another --period.")
    outlier = _most_isolated(points)
    cloud = Cloud.of(points[~outlier])
    circular, residuals = _regress_on_circle(points[:, : ideal.shape[1]], ideal)
    shape = Shape(
        cloud,
        periodic=float(circular.var(axis=0).sum() / points.var(axis=0).sum()),
        steps=period,
        cka={"circle": cka(circular + residuals, ideal)},  # no "disc": a blurred ring is not one
        homology=homology(cloud.whitened(), landmarks),
    )
    return PeriodPlane(period, points, outlier, shape)


def _held_out_coordinates(rows: Floats, ideal: Floats, folds: NDArray[np.intp]) -> Floats:
    """Project each fold of cycles onto a plane fitted to the other folds.

    A plane's axes are the orthonormal ones nearest to the cosine and sine directions, so that the folds line up.
    """
    points = np.empty_like(ideal)
    for fold in np.unique(folds):
        held_out = folds == fold
        left, _, right = np.linalg.svd(rows[~held_out].T @ ideal[~held_out], full_matrices=False)
        points[held_out] = (rows[held_out] - rows[~held_out].mean(axis=0)) @ left @ right
    return points


def _regress_on_circle(points: Floats, ideal: Floats) -> tuple[Floats, Floats]:
    """Regress the points on the ideal circle. Return the positively correlated part of the fit, and the residuals.

    The negatively correlated part is an artefact, and is dropped. If the embeddings have another period, the fitted
    plane reflects only the gap that the held-out cycles leave, and projects them onto an inverted ring.
    """
    slopes = np.linalg.lstsq(ideal, points, rcond=None)[0]
    stretches, axes = np.linalg.eigh((slopes + slopes.T) / 2)
    return ideal @ (axes * stretches.clip(0)) @ axes.T, points - ideal @ slopes


def _most_isolated(points: Floats) -> NDArray[np.bool_]:
    """Return True for the tenth of the points that are farthest from their fifth nearest neighbour."""
    from scipy.spatial import KDTree

    distances = KDTree(points).query(points, k=1 + NEIGHBOURS)[0][:, -1]
    # The floor keeps tight clusters whole, where the distances are only rounding error.
    return distances > max(float(np.quantile(distances, 1 - OUTLIERS)), SAME_POINT * points.std())
