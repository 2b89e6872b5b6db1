"""Effect sizes of activation patching and steering on a model's numeric answers.

Each array holds one answer per prompt. An answer that is not a number is NaN, and is counted separately.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .estimates import Estimate, resamples, share
from .table import Floats


@dataclass(frozen=True)
class PatchEffect:
    """The effect of patching activations from a changed prompt into the clean one.

    effect = (patched - clean) / (changed - clean): 0 if the answer stayed, 1 if it became the changed prompt's.
    """

    prompts: int
    """How many prompts have a defined effect. The mean and the median are over these."""
    no_number: int
    """How many prompts were left out because the patched answer is not a number."""
    mean: Estimate | None
    median: Estimate | None
    """Unlike the mean, it is robust to a small denominator or one wild answer."""


@dataclass(frozen=True)
class SteeringEffect:
    """How the answers moved when δ times a direction was added to the activations."""

    prompts: int
    moved_with: Estimate | None
    """The fraction of the prompts whose answer moved in the direction of δ: up if δ > 0, down if δ < 0."""
    moved_against: int
    unchanged: int
    no_number: int
    log2_shift: Estimate | None
    """The mean of log₂(steered / clean), over the prompts where both answers are positive."""
    shifts: int
    """How many such prompts there are."""


def can_show_an_effect(clean: Floats, changed: Floats) -> NDArray[np.bool_]:
    """Return True for each prompt whose clean and changed answers are two different numbers."""
    return np.isfinite(clean) & np.isfinite(changed) & (changed != clean)


def patch_effect(clean: Floats, changed: Floats, patched: Floats, seed: int) -> PatchEffect:
    """Return the mean and median of (patched - clean) / (changed - clean), with bootstrap intervals."""
    differ = can_show_an_effect(clean, changed)
    defined = differ & np.isfinite(patched)
    effects = (patched - clean)[defined] / (changed - clean)[defined]
    no_number = int(differ.sum()) - len(effects)
    if not len(effects):
        return PatchEffect(0, no_number, None, None)
    draws = effects[resamples(len(effects), seed)]
    return PatchEffect(len(effects), no_number, Estimate.of(draws.mean(axis=1)), Estimate.of(np.median(draws, axis=1)))


def steering_effect(clean: Floats, steered: Floats, delta: float, seed: int) -> SteeringEffect:
    """Compare the steered answers with the clean ones. Prompts whose clean answer is not a number are ignored."""
    clean, steered = clean[np.isfinite(clean)], steered[np.isfinite(clean)]
    moves = np.sign(steered - clean) * np.sign(delta)
    positive = (clean > 0) & (steered > 0)
    shifts = np.log2(steered[positive] / clean[positive])
    return SteeringEffect(
        prompts=len(clean),
        moved_with=share(int(np.sum(moves > 0)), len(clean)),
        moved_against=int(np.sum(moves < 0)),
        unchanged=int(np.sum(moves == 0)),
        no_number=int(np.isnan(steered).sum()),
        log2_shift=Estimate.of(shifts[resamples(len(shifts), seed)].mean(axis=1)) if len(shifts) else None,
        shifts=len(shifts),
    )
