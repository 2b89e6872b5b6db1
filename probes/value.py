"""Value probes: how well ridge regression reads log₂ of a number from a hidden state.

A number's length in digits already gives most of its logarithm, so the probes are also scored within a length.
"""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from .estimates import Estimate, correlation, or_none, resamples, share
from .table import Floats

TRAIN, VALIDATION, TEST = range(3)
FEWEST_IN_A_SPLIT = 5
CLOSE = 0.01
MLP_UNITS = 256
# Ridge penalties relative to the mean eigenvalue of the states' scatter, so that they suit states of any scale.
RELATIVE_PENALTIES = 10.0 ** np.arange(-8, 4)

Ints = NDArray[np.int64]
States = NDArray[np.floating]


@dataclass(frozen=True)
class Labels:
    """The regression targets, with one entry per prompt in each array."""

    log2: Floats
    """log₂ of the number to read. It is not finite where the prompt has no such value."""
    control: Floats
    """The control target: the same value for a random problem of the same length, unrelated to the prompt."""
    length: Ints
    """The operands' length in digits."""
    split: Ints
    """TRAIN, VALIDATION or TEST."""

    def __getitem__(self, rows: NDArray[np.bool_] | Ints) -> Self:
        return type(self)(self.log2[rows], self.control[rows], self.length[rows], self.split[rows])

    @property
    def sizes(self) -> list[int]:
        """The number of prompts in the training, validation and test splits."""
        return np.bincount(self.split, minlength=3).tolist()

    @property
    def usable(self) -> NDArray[np.bool_]:
        """True for each prompt that has a value, and a length that occurs in the training split."""
        known = np.isfinite(self.log2)
        return known & np.isin(self.length, self.length[known & (self.split == TRAIN)])

    @property
    def unseen(self) -> NDArray[np.bool_]:
        """True for each prompt whose value is not in the training split. A probe can memorise the others."""
        return ~np.isin(self.log2, self.log2[self.split == TRAIN])


@dataclass(frozen=True)
class Scores:
    """The scores of predictions p of y = log₂ x. ρ and R² are None where they would divide by 0."""

    rho: float | None
    """Pearson's correlation of p and y."""
    r2: float | None
    """1 - mse / var(y), which can be negative."""
    mse: float
    """The mean of (p - y)², in log₂ units squared."""
    aacc: float
    """Approximate accuracy: the fraction of predictions within 1% of the number, |2^p - x| ≤ 0.01 x."""

    @classmethod
    def of(cls, predicted: Floats, y: Floats) -> Self:
        error = predicted - y
        mse = float(np.mean(error**2))
        close = (error >= np.log2(1 - CLOSE)) & (error <= np.log2(1 + CLOSE))
        r2 = 1 - mse / float(y.var()) if np.ptp(y) else None
        return cls(or_none(correlation(predicted, y)), r2, mse, float(close.mean()))


@dataclass(frozen=True)
class ValueProbe:
    """The scores of one layer's probes on the test prompts."""

    ridge: Scores
    control: Scores
    """The same probe fitted to the control targets, which shows what the length alone scores."""
    within_length: Estimate | None
    """R² within a length: 1 - (squared error of a probe that is told the length) / (that of the length alone)."""
    within_length_unseen: Estimate | None
    """The same, on the test prompts whose value is not in the training split."""
    within_length_validation: float | None
    """The same, on the validation prompts. The best layer is chosen by this."""
    mlp: Scores | None


class Ridge:
    """Ridge regression with an intercept for each group. One eigendecomposition serves every target and penalty."""

    def __init__(self, x: States, groups: Ints) -> None:
        self.groups, self.rows = groups, x.astype(np.float64)
        self.means = group_means(self.rows, groups)
        self.rows -= self.means[groups]
        self.wide = x.shape[1] > len(x)
        values, self.vectors = np.linalg.eigh(self.rows @ self.rows.T if self.wide else self.rows.T @ self.rows)
        self.values = np.maximum(values, 0)

    def weights(self, y: Floats, penalty: float) -> Floats:
        """Return the w that minimises ‖y - Xw - intercepts‖² + penalty ‖w‖²."""
        y = y - group_means(y, self.groups)[self.groups]
        solved = self.vectors @ (self.vectors.T @ (y if self.wide else y @ self.rows) / (self.values + penalty))
        return solved @ self.rows if self.wide else solved

    def predict(self, y: Floats, penalty: float, x: States, groups: Ints) -> Floats:
        """Fit the training targets `y`, and return the predictions for the new states `x`."""
        return (x - self.means[groups]) @ self.weights(y, penalty) + group_means(y, self.groups)[groups]


def group_means(values: Floats, groups: Ints) -> Floats:
    """Return an array whose row g is the mean of group g. Equal values give exactly that value, without rounding."""
    means = np.full((groups.max() + 1, *values.shape[1:]), np.nan)
    for group in np.unique(groups):
        members = values[groups == group]
        means[group] = members[0] + (members - members[0]).mean(axis=0)
    return means


def length_alone(labels: Labels) -> Floats:
    """Predict each log₂ from the length alone, as the mean over the training prompts of that length."""
    train = labels[labels.split == TRAIN]
    return group_means(train.log2, train.length)[labels.length]


def redrawn(values: Floats, lengths: Ints, seed: int) -> Floats:
    """Replace each finite value by a random one of the same length, to make control targets."""
    rng, drawn = np.random.default_rng(seed), values.copy()
    for length in np.unique(lengths):
        rows = np.flatnonzero((lengths == length) & np.isfinite(values))
        drawn[rows] = rng.choice(values[rows], len(rows))
    return drawn


def probe_value(x: States, labels: Labels, penalty: float, mlp: bool, seed: int) -> tuple[ValueProbe, Floats]:
    """Fit the probes to one layer's [prompts, d] states. Return their scores, and the ridge probe's [d] weights."""
    train, validation, test = (labels.split == split for split in (TRAIN, VALIDATION, TEST))
    y, one_group = labels.log2, np.zeros_like(labels.length)
    ridge = Ridge(x[train], one_group[train])

    def scores(target: Floats) -> Scores:
        return Scores.of(ridge.predict(target[train], penalty, x[test], one_group[test]), target[test])

    errors, baseline = np.zeros(len(y)), (length_alone(labels) - y) ** 2
    errors[~train] = (_predict_within_length(x, labels) - y[~train]) ** 2

    def explained(rows: NDArray[np.bool_]) -> Estimate | None:
        if rows.sum() < FEWEST_IN_A_SPLIT:
            return None
        resampled = resamples(int(rows.sum()), seed)
        total = baseline[rows][resampled].sum(axis=1)
        return Estimate.of(1 - errors[rows][resampled].sum(axis=1) / np.where(total > 0, total, np.nan))

    on_validation = explained(validation)
    probe = ValueProbe(
        scores(y),
        scores(labels.control),
        explained(test),
        explained(test & labels.unseen),
        on_validation.value if on_validation else None,
        Scores.of(_predict_by_mlp(x[train], y[train], x[test], seed), y[test]) if mlp else None,
    )
    return probe, ridge.weights(y[train], penalty)


def _predict_within_length(x: States, labels: Labels) -> Floats:
    """Predict the validation and test prompts with an intercept for each length, and the penalty best on validation."""
    train = labels.split == TRAIN
    ridge, held_out, x = Ridge(x[train], labels.length[train]), labels[~train], x[~train]
    penalties = RELATIVE_PENALTIES * (ridge.values.mean() or 1)
    tried = np.array([ridge.predict(labels.log2[train], penalty, x, held_out.length) for penalty in penalties])
    errors = (tried - held_out.log2)[:, held_out.split == VALIDATION] ** 2
    return tried[errors.sum(axis=1).argmin()]


def _predict_by_mlp(x: States, y: Floats, new: States, seed: int) -> Floats:
    """Fit a one-hidden-layer MLP to standardised `x`, and predict `new`. A tenth of `x` decides early stopping."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPRegressor
    from sklearn.preprocessing import StandardScaler

    scaler, spread = StandardScaler().fit(x), y.std() or 1
    # Scale rows to about unit norm. Larger ones make the initial function too large for a few prompts to correct.
    x, new = (scaler.transform(rows) / x.shape[1] ** 0.5 for rows in (x, new))
    mlp = MLPRegressor(
        hidden_layer_sizes=(MLP_UNITS,),
        batch_size=int(np.clip(len(x) // 8, 1, 200)),
        early_stopping=len(x) >= 20,
        tol=1e-5,
        random_state=seed,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the held-out score shows any underfitting
        mlp.fit(x, ((y - y.mean()) / spread).astype(x.dtype))
    return mlp.predict(new).astype(np.float64) * spread + y.mean()


# Effect sizes of activation patching and steering on a model's numeric answers.
#
# Each array holds one answer per prompt. An answer that is not a number is NaN, and is counted separately.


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
