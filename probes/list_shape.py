"""Does an ordered list, such as the months, lie on a circle, on a line, or on neither? The test is ours.

The squared distances between the items are fitted by those of evenly spaced points on a closed ring, and on an open
line. Each item has a term of its own, since one such as "May" can be far from all others, and a fit is the R² of what
those terms leave. The better fit is tested against shuffles of the order. So that no line passes for a circle:

- The line may bend, into any arc that lacks at least one item and about 30° of a ring.
- Distances may level off, on both shapes. Along a line, that gives the horseshoe of a PCA plot.
- A circle's ends must meet: they are as near as items that are 45° apart, or one and a half steps if that is more.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from .estimates import draw_orders
from .table import Floats

# Fewer items have so few orders round a ring that none could be significant.
FEWEST_ITEMS, MOST_ITEMS = 7, 300
SHUFFLES = 1999
SIGNIFICANT_P = 0.01
# A line that is folded back on itself has half of a ring's distances.
LEAST_FIT = 0.6
LEAST_EVIDENCE = 2.0
ARCS, REACHES = 12, 16

Verdict = Literal["circle", "line", "undecided", "neither"]


@dataclass(frozen=True)
class ListShape:
    circle: float
    """The R² of the ring."""
    line: float
    """The R² of the best open line."""
    bend: float
    """The angle by which that line turns from the first item to the last, in degrees."""
    shuffled: float
    """The 95th percentile of the better R² when the order is shuffled."""
    p: float
    verdict: Verdict
    """`undecided` if the two shapes fit about equally, or if the ring fits better though the ends do not meet."""


def list_shape(rows: Floats, seed: int = 0) -> ListShape:
    """Measure the shape of [items, width] vectors, which are in the list's order."""
    from scipy.spatial.distance import pdist, squareform

    n = len(rows)
    lags = abs(np.arange(n)[:, None] - np.arange(n))
    steps = 2 * np.pi * np.append(1 / n, np.linspace(0, 1 / (n + max(1, n / 12)), ARCS))  # the ring's angle is first
    models = np.array([_models(step, n) for step in steps])  # [steps, reaches, lags]
    models /= np.array([[np.linalg.norm(_pair_part(model[lags])) for model in alike] for alike in models])[..., None]

    distances = squareform(pdist(rows, "sqeuclidean"))
    observed = _pair_part(distances)
    if (size := np.linalg.norm(observed)) <= 1e-9 * np.linalg.norm(distances):  # as for orthogonal items
        return ListShape(0.0, 0.0, 0.0, 0.0, 1.0, "neither")
    # A model depends only on the lag, so its correlation needs only the sum at each lag.
    orders = draw_orders(n, SHUFFLES, seed)
    sums = np.array([np.bincount(abs(order[:, None] - order).ravel(), observed.ravel()) for order in orders])
    fits = (models @ sums.T / size).clip(0, 1).max(axis=1) ** 2  # [steps, orders]

    best, arc = fits.max(axis=0), 1 + fits[1:, 0].argmax()
    circle, line, p = float(fits[0, 0]), float(fits[arc, 0]), float(np.mean(best >= best[0] - 1e-9))
    bend, shuffled = float(np.degrees(steps[arc]) * (n - 1)), float(np.quantile(best[1:], 0.95))
    return ListShape(circle, line, bend, shuffled, p, _verdict(circle, line, p, distances))


def _models(step: float, n: int) -> Floats:
    """Return [models, lags]: squared distances on an arc that turns by `step` at each item, levelling off or not."""
    lags = np.arange(n)
    chords = lags * np.sinc(lags * step / (2 * np.pi))
    scaled = chords / np.geomspace(0.5, 2 * n, REACHES)[:, None]
    return np.vstack([chords**2, -np.expm1(-scaled), -np.expm1(-(scaled**2))])


def _pair_part(distances: Floats) -> Floats:
    """Return what is left of a symmetric matrix, off its diagonal, after the best fit a_i + a_j (U-centring)."""
    n, sums = len(distances), distances.sum(axis=0)
    left = distances - (sums[:, None] + sums) / (n - 2) + sums.sum() / ((n - 1) * (n - 2))
    np.fill_diagonal(left, 0)
    return left


def _verdict(circle: float, line: float, p: float, distances: Floats) -> Verdict:
    if p > SIGNIFICANT_P or max(circle, line) < LEAST_FIT:
        return "neither"
    n = len(distances)
    # The log-likelihood ratio of the two fits, if the n(n - 3)/2 free distances had independent normal errors.
    evidence = n * (n - 3) / 4 * np.log(max(1 - line, 1e-12) / max(1 - circle, 1e-12))
    by_lag = [distances.diagonal(lag).mean() for lag in range(n)]
    if evidence >= LEAST_EVIDENCE and by_lag[-1] <= np.interp(max(1.5, n / 8), range(n), by_lag):
        return "circle"
    return "line" if evidence <= -LEAST_EVIDENCE else "undecided"
