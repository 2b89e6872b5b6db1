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
