"""Project the number embeddings onto the plane that best separates the classes n mod T."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .fisher import principal_components
from .linear import has_kappa
from .table import Floats, Table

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

    Return None if the classes are too small for a linear probe, or the embeddings are constant.
    """
    if not has_kappa(len(table), period):
        return None
    components = principal_components(table.whole_cycles(period))
    if components.shape[1] == 0:
        return None
    classes = np.random.default_rng(seed).permuted(np.arange(len(components)).reshape(-1, period), axis=0)
    held_out, fitted = np.split(classes, [len(classes) // HELD_OUT_ONE_IN])

    # Whitening by the total scatter gives the directions that S_W would, and also works where S_W is singular.
    centred = components - components[fitted.ravel()].mean(axis=0)
    _, stds, axes = np.linalg.svd(centred[fitted.ravel()] / math.sqrt(fitted.size), full_matrices=False)
    whitened = centred @ axes.T / np.where(stds > table.row_rounding, stds, np.inf)
    directions = np.linalg.svd(whitened[fitted].mean(axis=0), full_matrices=False).Vh
    numbers = np.sort(held_out.ravel())
    return ClassPlane(period, numbers, whitened[numbers] @ directions[: min(2, period - 1, components.shape[1])].T)
