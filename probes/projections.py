"""Two-dimensional views of the number embeddings: the plane of the classes, that of a period, and a layout."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..errors import UserError
from .fisher import principal_components
from .linear import has_kappa
from .manifolds import LANDMARKS, SAME_POINT, Cloud, Shape, cka, homology, wave
from .table import Floats, Table

# Project the number embeddings onto the plane that best separates the classes n mod T.

HELD_OUT_ONE_IN = 3


@dataclass(frozen=True, eq=False)
class ClassPlane:
    """Held-out numbers, projected onto the plane that best separates the classes n mod T."""

    period: int
    numbers: NDArray[np.intp]
    """The numbers whose labels were not used to fit the plane. On the others, even noise forms tidy clusters."""
    points: Floats
    """[numbers, 2] in standard deviations, or [numbers, 1] for two classes or embeddings of rank 1."""


def best_plane(table: Table, period: int, seed: int = 0) -> ClassPlane | None:
    """Fit the first two discriminant directions on two thirds of each class, and project the other third.

    Return None if the classes are too small for a linear probe, if the embeddings are constant, or if holding copies
    out together leaves a class on one side only.
    """
    if not has_kappa(len(table), period):
        return None
    components = principal_components(table.whole_cycles(period))
    if components.shape[1] == 0:
        return None
    classes = np.random.default_rng(seed).permuted(np.arange(len(components)).reshape(-1, period), axis=0)
    is_held_out = np.isin(np.arange(len(table)), classes[: len(classes) // HELD_OUT_ONE_IN])
    if (groups := table.copies.held_together(period)) is not None:
        is_held_out = is_held_out[table.copies.representatives(seed)[groups]]
    numbers, fitted = np.flatnonzero(is_held_out[: classes.size]), np.flatnonzero(~is_held_out[: classes.size])
    if any(len(np.unique(side % period)) < period for side in (numbers, fitted)):
        return None

    # Whitening by the total scatter gives the directions that S_W would, and also works where S_W is singular.
    centred = components - components[fitted].mean(axis=0)
    _, stds, axes = np.linalg.svd(centred[fitted] / math.sqrt(fitted.size), full_matrices=False)
    whitened = centred @ axes.T / np.where(stds > table.row_rounding, stds, np.inf)
    means = [whitened[fitted[fitted % period == residue]].mean(axis=0) for residue in range(period)]
    directions = np.linalg.svd(np.array(means), full_matrices=False).Vh
    return ClassPlane(period, numbers, whitened[numbers] @ directions[: min(2, period - 1, components.shape[1])].T)


# Do the number embeddings form a circle in the plane of a period T? The cosine and sine parts of F(1/T) span it.
#
# In enough dimensions, even noise looks like a circle in a plane that was fitted to it. So each number is projected
# onto a plane that was fitted without it.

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


# A force-directed 2-D layout of a nearest-neighbour graph, for a picture of up to about a thousand points.
#
# The graph and the forces come from UMAP (McInnes, Healy and Melville, arXiv 1802.03426), but this is not UMAP, and its
# pictures should not be called that. It starts from two principal components instead of a spectral embedding, and moves
# all points at once in each epoch instead of one edge at a time. umap-learn is not used because it compiles for over a
# minute on first use, far longer than a whole analysis takes.

# UMAP's defaults, 15 neighbours and min_dist = 0.1, break a surface up into threads.
GRAPH_NEIGHBOURS = 40
EPOCHS = 300
NEGATIVES = 5
# The similarity of two points at distance d in the layout is 1 / (1 + A d^2B). These fit min_dist = 0.5 and spread = 1.
A, B = 0.583, 1.334
MAX_STEP = 4.0
EXTENT = 10.0


def fuzzy_graph(points: Floats) -> Floats:
    """Return the symmetric [points, points] edge weights of the nearest-neighbour graph, from 0 to 1.

    A neighbour at distance d has the weight exp(-(d - ρ) / σ), where ρ is the distance to the nearest one and σ makes
    the weights sum to log₂ of the number of neighbours. An edge's two directions combine as w + w' - w·w'.
    """
    from scipy.spatial import KDTree

    count = min(GRAPH_NEIGHBOURS, len(points))
    distances, nearest = (found[:, 1:] for found in KDTree(points).query(points, k=count))
    beyond = distances - distances[:, :1]
    low, high = np.zeros((len(points), 1)), np.full((len(points), 1), 10 * distances.max() or 1.0)
    for _ in range(40):
        sigma = (low + high) / 2
        weights = np.exp(-beyond / sigma)
        too_wide = weights.sum(axis=1, keepdims=True) > np.log2(count)
        low, high = np.where(too_wide, low, sigma), np.where(too_wide, sigma, high)
    graph = np.zeros((len(points), len(points)))
    np.put_along_axis(graph, nearest, weights, axis=1)
    return graph + graph.T - graph * graph.T


def neighbour_layout(points: Floats) -> Floats:
    """Return [points, 2] positions that keep neighbours close. The columns of `points` must be principal components."""
    graph, rng = fuzzy_graph(points), np.random.default_rng(0)
    heads, tails = np.nonzero(graph)
    weights = graph[heads, tails]
    # A position in the plane is stored as a complex number.
    positions = points[:, :2] @ np.array([1, 1j])[: points.shape[1]]
    positions = EXTENT / 2 * positions / np.abs(positions).max() + 1e-3 * np.exp(
        2j * np.pi * rng.random(len(positions))
    )
    for rate in np.linspace(1, 0, EPOCHS, endpoint=False):
        drawn = rng.random(len(weights)) < weights
        pulled, pushed = heads[drawn], heads[drawn].repeat(NEGATIVES)
        near = positions[pulled] - positions[tails[drawn]]
        far = positions[pushed] - positions[rng.integers(len(positions), size=len(pushed))]
        near2, far2 = np.abs(near) ** 2 + 1e-9, np.abs(far) ** 2
        pull = -2 * A * B * near2 ** (B - 1) / (1 + A * near2**B) * near
        push = 2 * B / ((0.001 + far2) * (1 + A * far2**B)) * far
        for moved, force, ends in ((pulled, pull, 2), (pushed, push, 1)):  # an edge moves both of its ends
            x, y = (np.bincount(moved, f.clip(-MAX_STEP, MAX_STEP), len(positions)) for f in (force.real, force.imag))
            # Simultaneous steps add up, and at the full rate they would overshoot.
            positions += rate / NEGATIVES * ends * (x + 1j * y)
    return np.column_stack([positions.real, positions.imag])
