"""Scalar variability: does the spread V of a number's hidden state across sentences grow with the number, as n^α?

In people and animals the noise is proportional to the magnitude, so α is about 1. `spreads` defines four kinds of V. A
magnitude's centroid is its mean state over the sentences.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .estimates import RESAMPLES, Estimate, correlation, mean_of_defined, or_none, resamples
from .table import Floats

MEASURES = ("eucl", "residual", "proj", "off_axis")
TRIMMED = ("eucl", "residual")
OUTLIER_FACTOR = 3
SCALAR_RANGE = (0.8, 1.2)
GEOMETRIES = {"linear": np.positive, "log": np.log, "sqrt": np.sqrt}
LEVEL = 0.05


@dataclass(frozen=True)
class Scaling:
    """How one measure of spread V depends on the magnitude n. Each interval resamples the magnitudes."""

    alpha: Estimate | None
    """α, the least-squares slope of log V on log n."""
    alpha_theil_sen: Estimate | None
    """The same slope by Theil-Sen: the median of the slopes between pairs of points."""
    frequency_rho: Estimate | None
    """Spearman's ρ of V with log(1 + count in the corpus)."""
    frequency_rho_given_magnitude: Estimate | None
    """The same ρ, controlling for n. Small numbers are frequent, so any V that falls with n correlates with counts."""


@dataclass(frozen=True)
class Mantel:
    """A Mantel test of whether the centroids are spaced like n, log n or √n."""

    r: float
    """Pearson's correlation of the distances between centroids with |g(n) - g(m)|, for the geometry g."""
    p: float
    """The one-sided p-value against shuffled magnitudes."""


@dataclass(frozen=True)
class VariabilityStats:
    """The statistics of one layer, or their mean over several layers. None means undefined."""

    scaling: dict[str, Scaling]
    on_minus_off_axis: Estimate | None
    """α of the spread along the centroids' first principal component, minus α of the spread orthogonal to it."""
    geometry: dict[str, Mantel | None]

    @property
    def best_geometry(self) -> str | None:
        """The geometry with the highest r, or None if it is not significant after Bonferroni's correction."""
        tests = {name: test for name, test in self.geometry.items() if test}
        best = max(tests, key=lambda name: tests[name].r, default=None)
        return best if best and tests[best].p <= LEVEL / len(GEOMETRIES) else None


@dataclass(frozen=True)
class LayerVariability(VariabilityStats):
    """One layer's statistics, with the values of V that they were fitted to."""

    v: dict[str, list[float]]
    """For each measure, V at each magnitude, in the unit of the states."""
    dropped: dict[str, list[int]]
    """For each measure, the magnitudes that the fit of α leaves out: outliers, and those whose V is 0."""


@dataclass(frozen=True)
class Variability:
    """The statistics of every layer, and the headline result: their mean over the upper half of the layers."""

    layers: list[LayerVariability]
    upper_layers: list[int]
    upper_half: VariabilityStats
    depth_rho: dict[str, float | None]
    """For each measure, Spearman's ρ of α with the layer's depth, leaving out the embedding layer."""


def measure_variability(
    states: NDArray[np.floating], magnitudes: list[int], counts: list[int] | None, precision: float, seed: int
) -> Variability:
    """Fit α and test the geometry in every layer.

    All layers share the same resamples and shuffles of the magnitudes. So a mean over layers has a valid interval and
    p-value, however correlated the layers are.

    Args:
        states: [layers, magnitudes, sentences, d]. Layer 0 is the embedding.
        magnitudes: The numbers whose states these are.
        counts: How often each magnitude occurs in the corpus, if known.
        precision: The relative rounding error of the states.
        seed: Seeds the resamples and the shuffles.
    """
    n, rng = np.array(magnitudes, dtype=np.float64), np.random.default_rng(seed)
    resampled = resamples(len(n), seed)
    shuffles = np.vstack([resampled[0], rng.permuted(np.tile(resampled[0], (RESAMPLES, 1)), axis=1)])
    layers, draws = [], []
    for layer in states:
        h = layer.astype(np.float64)
        rounding = precision * np.sqrt(np.mean(h**2, axis=(0, 1)))
        spread = spreads(h, rounding)
        kept = {name: kept_points(v, trim=name in TRIMMED) for name, v in spread.items()}
        stats = {(name, "r"): r for name, r in _mantel(h.mean(axis=1), n, rounding, shuffles).items()}
        for name, v in spread.items():
            stats[name, "alpha"], stats[name, "theil_sen"] = _slopes(n, v, kept[name], resampled)
            tied = _ranks_with_ties(v, float(np.sqrt(np.mean(rounding**2))))
            stats[name, "rho"], stats[name, "partial"] = _frequency_rhos(tied, counts, n, resampled)
        draws.append(stats)
        values = {name: v.tolist() for name, v in spread.items()}
        dropped = {name: n[~keep].astype(int).tolist() for name, keep in kept.items()}
        layers.append(LayerVariability(**vars(_summarise([stats])), v=values, dropped=dropped))
    upper = list(range((len(states) - 1) // 2 + 1, len(states)))
    trends = {name: _depth_rho(np.array([stats[name, "alpha"][0] for stats in draws[1:]])) for name in MEASURES}
    return Variability(layers, upper, _summarise([draws[layer] for layer in upper]), trends)


def spreads(h: Floats, rounding: Floats) -> dict[str, Floats]:
    """Return each measure of spread at each magnitude, in the unit of the states `h`, [magnitudes, sentences, d].

    With e = h - (its magnitude's centroid), and u the first principal component of the centroids:

        eucl     = mean ‖e‖
        residual = mean ‖e - (its sentence's mean e)‖
        proj     = std(e·u)
        off_axis = √(Σ over the d columns of var(e - (e·u)u))

    std and var have ddof 1. A value that `rounding`, each column's rounding error, could explain is set to 0.
    """
    centroids, floor = h.mean(axis=1), float(np.linalg.norm(rounding))
    e, centred = h - centroids[:, None], centroids - centroids.mean(axis=0)
    u = np.linalg.svd(centred, full_matrices=False).Vh[0]
    has_axis = np.linalg.norm(centred, axis=1).max() > floor
    off = e - (e @ u)[..., None] * u
    measured = {
        "eucl": (np.linalg.norm(e, axis=2).mean(axis=1), floor),
        "residual": (np.linalg.norm(e - e.mean(axis=0), axis=2).mean(axis=1), floor),
        "proj": (has_axis * (e @ u).std(axis=1, ddof=1), float(np.linalg.norm(u * rounding))),
        "off_axis": (has_axis * np.sqrt(off.var(axis=1, ddof=1).sum(axis=1)), floor),
    }
    return {name: np.where(v > minimum, v, 0.0) for name, (v, minimum) in measured.items()}


def kept_points(v: Floats, trim: bool) -> NDArray[np.bool_]:
    """Return True for each magnitude to fit α to: V > 0, and with `trim` at most 3 times the median.

    If V is 0 for half of the magnitudes or more, none is kept.
    """
    if np.mean(v > 0) <= 0.5:
        return np.zeros(len(v), dtype=bool)
    return (v > 0) & ((v <= OUTLIER_FACTOR * np.median(v)) | (not trim))


def _slopes(n: Floats, v: Floats, kept: NDArray[np.bool_], resampled: NDArray[np.int64]) -> tuple[Floats, Floats]:
    """Return the least-squares and Theil-Sen slopes in each resample, both from the slopes between pairs of points."""
    if kept.sum() < 3:
        return np.full(len(resampled), np.nan), np.full(len(resampled), np.nan)
    x, y = np.log(n[kept]), np.log(v[kept])
    i, j = np.triu_indices(len(x), 1)
    order = np.argsort((y[j] - y[i]) / (x[j] - x[i]))
    i, j = i[order], j[order]
    slopes = (y[j] - y[i]) / (x[j] - x[i])
    times_drawn = np.apply_along_axis(np.bincount, 1, resampled, minlength=len(n))[:, kept]
    pairs = times_drawn[:, i] * times_drawn[:, j]
    below = pairs.cumsum(axis=1)
    total = below[:, -1:]
    defined = np.where(total[:, 0] > 0, 1, np.nan)
    median = (slopes[np.argmax(2 * below >= total, axis=1)] + slopes[np.argmax(2 * below > total, axis=1)]) / 2
    weights = (x[j] - x[i]) ** 2
    return pairs @ (weights * slopes) / (pairs @ weights * defined), median * defined


def _ranks_with_ties(v: Floats, tolerance: float) -> Floats:
    """Return the ranks of the values, with ties between those that differ by at most `tolerance`."""
    order, ranks = np.argsort(v), np.empty(len(v))
    ranks[order] = np.cumsum(np.diff(v[order], prepend=v.min()) > tolerance)
    return ranks


def _frequency_rhos(
    v: Floats, counts: list[int] | None, n: Floats, resampled: NDArray[np.int64]
) -> tuple[Floats, Floats]:
    """Return Spearman's ρ of V with the counts in each resample, and the partial ρ that controls for n."""
    from scipy.stats import rankdata

    if counts is None:
        return np.full(1, np.nan), np.full(1, np.nan)
    v, count, n = (rankdata(values[resampled], axis=1) for values in (v, np.array(counts), n))
    rho, v_n, count_n = correlation(v, count), correlation(v, n), correlation(count, n)
    unexplained = (1 - v_n**2) * (1 - count_n**2)
    return rho, (rho - v_n * count_n) / np.sqrt(np.where(unexplained > 1e-12, unexplained, np.nan))


def _mantel(centroids: Floats, n: Floats, rounding: Floats, shuffles: NDArray[np.int64]) -> dict[str, Floats]:
    """Return each geometry's Mantel r for each permutation of the magnitudes."""
    from scipy.spatial.distance import pdist

    distances = pdist(centroids)
    if np.ptp(distances) <= np.linalg.norm(rounding):
        return dict.fromkeys(GEOMETRIES, np.full(1, np.nan))
    i, j = np.triu_indices(len(n), 1)
    positions = {name: scale(n)[shuffles] for name, scale in GEOMETRIES.items()}
    return {name: correlation(np.abs(at[:, i] - at[:, j]), distances) for name, at in positions.items()}


def _summarise(layers: list[dict[tuple[str, str], Floats]]) -> VariabilityStats:
    """Average the layers' statistics in each resample or permutation, and return their intervals and p-values."""

    def mean(*key: str) -> Floats:
        return mean_of_defined([layer[key[0], key[1]] for layer in layers])

    def mantel(r: Floats) -> Mantel | None:
        return None if np.isnan(r[0]) else Mantel(float(r[0]), float(np.mean(r >= r[0])))

    statistics = ("alpha", "theil_sen", "rho", "partial")
    return VariabilityStats(
        {name: Scaling(*(Estimate.of(mean(name, statistic)) for statistic in statistics)) for name in MEASURES},
        Estimate.of(mean_of_defined([layer["proj", "alpha"] - layer["off_axis", "alpha"] for layer in layers])),
        {name: mantel(mean(name, "r")) for name in GEOMETRIES},
    )


def _depth_rho(alphas: Floats) -> float | None:
    from scipy.stats import rankdata

    defined = alphas[~np.isnan(alphas)]
    if len(defined) < 3:
        return None
    return or_none(correlation(np.arange(len(defined), dtype=np.float64), rankdata(defined.round(6))))
