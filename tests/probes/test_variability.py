import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA

from numscope.probes.estimates import resamples
from numscope.probes.variability import MEASURES, Mantel, VariabilityStats, measure_variability

N = [*range(1, 11), 15, *range(20, 101, 10), 150, 200, 300, 500, 700, 1000]
n = np.array(N, dtype=float)


def measure(*layers, counts=None):
    return measure_variability(np.array(layers), N, counts, precision=1e-5, seed=0)


def noise(seed, width=12):
    return np.random.default_rng(seed).normal(size=(len(N), 5, width))


def test_the_measures_are_those_of_their_definitions():
    h = noise(0) + 3 * noise(1)[:, :1] + noise(2)[:1]
    axis = PCA(1).fit(h.mean(axis=1)).components_[0]
    v = measure(h, h).layers[1].v
    for m, (rows, adjusted) in enumerate(zip(h, h - h.mean(axis=0), strict=True)):
        assert v["eucl"][m] == pytest.approx(np.mean([np.linalg.norm(row - rows.mean(0)) for row in rows]))
        assert v["residual"][m] == pytest.approx(np.mean([np.linalg.norm(row - adjusted.mean(0)) for row in adjusted]))
        assert v["proj"][m] == pytest.approx(np.std(rows @ axis, ddof=1))
        assert v["proj"][m] ** 2 + v["off_axis"][m] ** 2 == pytest.approx(np.trace(np.cov(rows.T)))


def test_slopes_and_their_intervals_agree_with_scipy_once_outliers_are_dropped():
    h = noise(3) * n[:, None, None] ** 0.1
    h[4] *= 10
    layer = measure(h, h).layers[1]
    assert (layer.dropped["eucl"], layer.dropped["residual"], layer.dropped["proj"]) == ([5], [5], [])
    x, y = np.log(n), np.log(layer.v["eucl"])
    samples = [rows[rows != 4] for rows in resamples(len(N), 0)]
    for estimate, slope in (
        (layer.scaling["eucl"].alpha, lambda rows: np.polyfit(x[rows], y[rows], 1)[0]),
        (layer.scaling["eucl"].alpha_theil_sen, lambda rows: stats.theilslopes(y[rows], x[rows]).slope),
    ):
        slopes = [slope(rows) for rows in samples]
        expected = (slopes[0], *np.percentile(slopes[1:], [2.5, 97.5]))
        assert (estimate.value, estimate.low, estimate.high) == pytest.approx(expected)


def test_correlations_agree_with_scipy():
    h = noise(4) * n[:, None, None] ** -0.05 + np.log(n)[:, None, None] * 0.1
    counts = np.random.default_rng(0).poisson(200 / n).tolist()
    layer = measure(h, h, counts=counts).layers[1]
    scaling, v = layer.scaling["eucl"], layer.v["eucl"]
    assert scaling.frequency_rho.value == pytest.approx(stats.spearmanr(v, np.log1p(counts)).statistic)
    ranks = [stats.rankdata(values) for values in (v, counts)]
    rest = [rank - np.polyval(np.polyfit(range(26), rank, 1), range(26)) for rank in ranks]
    assert scaling.frequency_rho_given_magnitude.value == pytest.approx(stats.pearsonr(*rest).statistic)
    expected = stats.pearsonr(pdist(h.mean(axis=1)), pdist(np.sqrt(n)[:, None])).statistic
    assert layer.geometry["sqrt"].r == pytest.approx(expected)


def test_the_headline_is_the_mean_over_the_upper_half_and_the_trend_follows_depth():
    result = measure(*(noise(5)[:1] * n[:, None, None] ** alpha for alpha in (0.3, 0.0, -0.1, -0.2, -0.3)))
    assert result.upper_layers == [3, 4]
    assert result.upper_half.scaling["eucl"].alpha.value == pytest.approx(-0.25)
    assert result.depth_rho["eucl"] == pytest.approx(-1)


def test_nothing_is_fitted_to_rounding_error():
    tokens, positions = noise(6)[:, :1], noise(7)[:1]
    same = (tokens + 1e-7 * noise(8)).astype(np.float32)
    without, added = measure(same, (tokens + positions).astype(np.float32), counts=N[::-1]).layers
    assert all(without.scaling[name].alpha is without.scaling[name].frequency_rho is None for name in MEASURES)
    assert added.scaling["residual"].alpha is None
    assert added.scaling["eucl"].alpha.value == pytest.approx(0, abs=1e-6)
    assert added.scaling["eucl"].frequency_rho is None


def test_centroids_that_coincide_have_no_axis_and_no_geometry():
    h = np.broadcast_to(noise(9)[:1], (26, 5, 12))
    layer = measure(h, h).layers[1]
    assert layer.scaling["proj"].alpha is layer.geometry["log"] is layer.best_geometry is None


def test_a_poorer_geometry_is_not_called_the_best_for_its_smaller_p():
    assert VariabilityStats({}, None, {"linear": Mantel(0.56, 0.02), "sqrt": Mantel(0.52, 0.002)}).best_geometry is None


def test_noise_has_no_slope_and_no_geometry():
    layers = measure(*map(noise, range(20))).layers
    alphas = [layer.scaling["eucl"].alpha for layer in layers]
    assert sum(not alpha.low < 0 < alpha.high for alpha in alphas) <= 3
    assert sum(layer.best_geometry is not None for layer in layers) <= 2
