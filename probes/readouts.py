"""Other papers' probes, scored on held-out numbers: the helix, the sinusoidal decoder and the digit circles."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from .estimates import Estimate, resamples, share
from .linear import FOLDS
from .table import Floats, Indices, Table

# For rows whose mean squared norm is 1.
# Cross-validation over the numbers, for probes that are scored on numbers that they were not fitted to.

RIDGE_PENALTIES = np.logspace(-5, 3, 9)


@dataclass(frozen=True, eq=False)
class Split:
    """A table, the fold of each of its rows, and the labels of the control."""

    table: Table
    fold: Indices
    shuffled: Indices
    """The numbers in a random order. A probe that is given these as the rows' numbers has nothing to find."""

    @classmethod
    def of(cls, table: Table, seed: int) -> Self:
        """Deal the rows at random into ten folds. Copies of a row share one, so that remembering a row is no use."""
        random, groups = np.random.default_rng(seed), table.copies.held_together(10)
        groups = np.arange(len(table)) if groups is None else groups
        return cls(table, random.permutation(groups.max() + 1)[groups] % FOLDS, random.permutation(len(table)))

    def folds(self) -> Iterator[tuple[Indices, Indices]]:
        """Yield each fold's training rows and held-out rows."""
        for fold in np.unique(self.fold):
            yield np.flatnonzero(self.fold != fold), np.flatnonzero(self.fold == fold)

    def features(self, train: Indices) -> Floats:
        """Return all rows, with the columns standardised as the training rows need, to a mean squared norm of 1."""
        rows = self.table.rows - self.table.rows[train].mean(axis=0)
        spread = rows[train].std(axis=0)
        varies = spread > self.table.rounding
        return rows / np.where(varies, spread * np.sqrt(varies.sum()), np.inf)

    def ridge(self, targets: Floats) -> Floats:
        """Predict [N, k] targets from each held-out row. Leave-one-out on the training rows chooses the penalties."""
        from sklearn.linear_model import RidgeCV

        predicted = np.empty_like(targets)
        for train, test in self.folds():
            x = self.features(train)
            probe = RidgeCV(RIDGE_PENALTIES, alpha_per_target=True).fit(x[train], targets[train])
            predicted[test] = probe.predict(x[test])
        return predicted


def accuracy(is_right: NDArray[np.bool_]) -> Estimate:
    """Return the share of the numbers that are right, from 0 to 1, with Wilson's interval."""
    found = share(int(is_right.sum()), len(is_right))
    assert found is not None
    return found


# The helix of Kantamneni and Tegmark (arXiv 2502.00873): the state of n as a linear function of
#
#     B(n) = [n, cos(2πn/T), sin(2πn/T)]    for each of k periods T
#
# They fit the top 100 principal components, map the fit back, and test it by patching it into the model. Our score is
# R² = 1 - Σ ‖state - fit‖² / Σ ‖state - mean‖² on held-out numbers. The mean and the components are those of the
# training numbers, and the whole state counts, so what the components miss is unexplained. Noise scores a little below
# 0.

PERIODS = (2, 5, 10, 100)
COMPONENTS = 100


@dataclass(frozen=True)
class HelixFit:
    """The held-out R² of the helix and of its controls. All are None if the states do not vary."""

    periods: tuple[int, ...]
    helix: Estimate | None = None
    circles: Estimate | None = None
    """The helix without n."""
    line: Estimate | None = None
    """n alone."""
    polynomial: Estimate | None = None
    """The powers of n up to 2k + 1."""
    pca: Estimate | None = None
    """The top 2k + 1 principal components. Unlike the others, this fit sees the held-out state and not its number."""
    shuffled: Estimate | None = None
    """The helix, with the numbers in a random order."""


def fit_helix(table: Table, periods: Sequence[int] = PERIODS, seed: int = 0) -> HelixFit:
    if not table.standardised().any():
        return HelixFit(tuple(periods))
    split, terms = Split.of(table, seed), 2 * len(periods) + 1
    angles = 2 * np.pi * (np.arange(len(table))[:, None] % periods) / periods
    circles = np.hstack([np.cos(angles), np.sin(angles)])
    # Legendre's polynomials span the same functions as the powers do, and are well conditioned.
    polynomial = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(table)), terms)[:, 1:]
    line = polynomial[:, :1]
    helix = np.hstack([line, circles])
    bases = {"helix": helix, "circles": circles, "line": line, "polynomial": polynomial}
    bases["shuffled"] = helix[split.shuffled]

    errors = {name: np.empty(len(table)) for name in (*bases, "pca", "mean")}
    for train, test in split.folds():
        rows = table.rows - table.rows[train].mean(axis=0)
        axes = np.linalg.svd(rows[train], full_matrices=False)[2][:COMPONENTS]
        components = rows[train] @ axes.T
        fits = {"mean": np.zeros(1), "pca": rows[test] @ axes[:terms].T @ axes[:terms]}
        for name, basis in bases.items():
            basis = basis - basis[train].mean(axis=0)
            fits[name] = basis[test] @ np.linalg.lstsq(basis[train], components, rcond=1e-10)[0] @ axes
        for name, fit in fits.items():
            errors[name][test] = np.sum((rows[test] - fit) ** 2, axis=1)

    draws = resamples(len(table), seed)
    total = errors.pop("mean")[draws].sum(axis=1)
    scores = {name: _r_squared(own[draws].sum(axis=1), total) for name, own in errors.items()}
    return HelixFit(tuple(periods), **scores)


def _r_squared(errors: Floats, total: Floats) -> Estimate | None:
    return Estimate.of(1 - errors / np.where(total > 0, total, np.nan))


# The sinusoidal decoder of Kadlčík and others (arXiv 2506.08966): can a number's exact value be read from its state?
#
#     logit of the value n, given the state x = (W_out s(n))ᵀ (W_in x)
#
# s(n) is a fixed code of sines and cosines, and the inner width is 100. In training the decoder chooses among the
# training numbers, and on a held-out number among all. So it is right only if the states follow the code between
# numbers.
#
# The fit is ours. The authors take up to 50,000 steps of Adam on raw states; we standardise the states and minimise the
# same penalised cross-entropy by L-BFGS. Their code has as many columns as the model is wide, which would leave a
# narrow model few frequencies; ours has 2N.

INNER_WIDTH = 100
WEIGHT_DECAY = 1e-3
ITERATIONS = 50
# Directions of a code that are this much weaker than its strongest would be lost to the weight decay anyway.
NEGLIGIBLE = 1e-2


@dataclass(frozen=True)
class Decoded:
    """The share of held-out numbers whose value each probe gets exactly right."""

    sinusoidal: Estimate
    binary: Estimate
    """The same decoder, with the bits of n as its code."""
    linear: Estimate
    """Ridge regression to n, rounded."""
    log_linear: Estimate
    """Ridge regression to log(1 + n), inverted and rounded."""
    shuffled: Estimate
    """The sinusoidal decoder, with the numbers in a random order."""


def decode(table: Table, seed: int = 0) -> Decoded:
    split, n = Split.of(table, seed), np.arange(len(table))
    sines, bits = (
        _compressed(sinusoidal_code(len(n))),
        _compressed(n[:, None] >> np.arange(int(n[-1]).bit_length()) & 1),
    )
    value, logarithm = split.ridge(np.column_stack([n, np.log1p(n)])).T
    return Decoded(
        sinusoidal=accuracy(_classify(split, sines) == n),
        binary=accuracy(_classify(split, bits) == n),
        linear=accuracy(np.rint(value) == n),
        log_linear=accuracy(np.rint(np.expm1(logarithm.clip(max=np.log1p(len(n))))) == n),
        shuffled=accuracy(_classify(split, sines[split.shuffled]) == n),
    )


def sinusoidal_code(count: int) -> Floats:
    """Return [N, 2N]: sin ωn and cos ωn, for N frequencies ω that fall geometrically from 1 towards 1/N."""
    n = np.arange(count)
    angles = np.outer(n, float(count) ** (-n / count))
    return np.hstack([np.sin(angles), np.cos(angles)])


def _compressed(code: NDArray[np.number]) -> Floats:
    """Return a code's principal components, scaled to a mean squared norm of 1. They fit alike, and are fewer."""
    centred = code - code.mean(axis=0)
    variances, vectors = np.linalg.eigh(centred @ centred.T)
    kept = variances > NEGLIGIBLE**2 * variances[-1]
    return vectors[:, kept] * np.sqrt(variances[kept] * len(code) / variances[kept].sum())


def _classify(split: Split, code: Floats) -> Indices:
    """Return, for each held-out row, which row of the code has the highest logit."""
    chosen = np.empty(len(code), np.intp)
    for train, test in split.folds():
        x = split.features(train)
        w_in, w_out = _fit(x[train].astype(np.float32), code[train].astype(np.float32))
        chosen[test] = (x[test] @ w_in @ (code @ w_out).T).argmax(axis=1)
    return chosen


def _fit(x: NDArray[np.float32], code: NDArray[np.float32]) -> list[Floats]:
    """Return W_in and W_out such that row i of `x` picks row i of `code`. They start at the two's covariance."""
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    left, _, right = np.linalg.svd(x.T @ code, full_matrices=False)
    start = np.vstack([left, right.T])[:, :INNER_WIDTH]

    def unpack(weights: NDArray[np.floating]) -> list[Floats]:
        return np.split(weights.reshape(start.shape), [x.shape[1]])

    def loss_and_gradient(weights: Floats) -> tuple[float, Floats]:
        w_in, w_out = unpack(weights.astype(np.float32))
        queries, keys = x @ w_in, code @ w_out
        log_p = log_softmax(queries @ keys.T, axis=1)
        d_logits = (np.exp(log_p) - np.eye(len(x), dtype=np.float32)) / len(x)
        gradient = np.vstack([x.T @ (d_logits @ keys), code.T @ (d_logits.T @ queries)]).ravel()
        return WEIGHT_DECAY / 2 * weights @ weights - log_p.trace() / len(x), WEIGHT_DECAY * weights + gradient

    options = {"maxiter": ITERATIONS, "maxcor": 5}
    return unpack(
        minimize(loss_and_gradient, start.ravel().astype(float), jac=True, method="L-BFGS-B", options=options).x
    )


# The circular probes of Levy and Geva (arXiv 2410.11781): does each digit of a number lie on a circle of its own?
#
# For each place, a linear map takes the state to (cos, sin) of 2π digit / base, and the digit is read from the angle.
# A number is right if all its digits are, leading zeros too. That the map is a ridge regression is our choice.

OTHER_BASES = range(2, 17)


@dataclass(frozen=True)
class DigitAccuracy:
    """The shares of held-out numbers that are read right in one base."""

    all_digits: Estimate
    places: tuple[Estimate, ...]
    """From the units up."""


@dataclass(frozen=True)
class DigitCircles:
    base: int
    bases: dict[int, DigitAccuracy]
    """In `base`, and in the others, which are its control."""
    shuffled: DigitAccuracy
    """In `base`, with the numbers in a random order."""

    @property
    def best_other_base(self) -> int:
        return max(sorted(self.bases.keys() - {self.base}), key=lambda base: self.bases[base].all_digits.value)


def digit_circles(table: Table, base: int = 10, seed: int = 0) -> DigitCircles:
    split, bases = Split.of(table, seed), sorted({base, *OTHER_BASES})
    labels = [*(_digits(len(table), each) for each in bases), _digits(len(table), base)[split.shuffled]]
    # Every place of every base is a column, so that one regression serves them all.
    places = [own.shape[1] for own in labels]
    digits, radix = np.hstack(labels), np.repeat([*bases, base], places)
    angles = 2 * np.pi * digits / radix
    cos, sin = np.hsplit(split.ridge(np.hstack([np.cos(angles), np.sin(angles)])), 2)
    is_right = np.rint(np.arctan2(sin, cos) * radix / (2 * np.pi)) % radix == digits
    *found, shuffled = (
        DigitAccuracy(accuracy(np.all(own, axis=1)), tuple(map(accuracy, own.T)))
        for own in np.hsplit(is_right, np.cumsum(places)[:-1])
    )
    return DigitCircles(base, dict(zip(bases, found, strict=True)), shuffled)


def _digits(count: int, base: int) -> Indices:
    """Return [count, places]: the digits of 0, 1, 2, ..., with the units first."""
    powers = [base**place for place in range(count.bit_length()) if base**place < count]
    return np.arange(count)[:, None] // powers % base
