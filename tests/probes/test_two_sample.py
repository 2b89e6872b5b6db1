from itertools import combinations

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import pdist, squareform

from numscope.probes.two_sample import (
    CONCENTRATION,
    TwoFamilies,
    bottleneck,
    diagram_distance,
    holm,
    mean_over_networks,
    squared_mmds,
)


@pytest.fixture
def rng():
    return np.random.default_rng(2)


def families(points, size, metric="euclidean"):
    distances = squareform(pdist(points, metric))
    np.fill_diagonal(distances, np.nan)
    return TwoFamilies(distances, size)


def split(distances, first):
    """The distances within either family, and those between."""
    pairs = list(combinations(range(len(distances)), 2))
    return [[distances[i, j] for i, j in pairs if (i in first) + (j in first) == ends] for ends in (2, 0, 1)]


def test_the_bottleneck_distance_is_persims(rng):
    import persim

    for _ in range(150):
        # Rounding makes ties, and bars that compete for a partner.
        one, two = (np.cumsum(rng.uniform(0.06, [0.3, 1], (rng.integers(1, 8), 2)).round(1), axis=1) for _ in range(2))
        assert bottleneck(one, two) == pytest.approx(persim.bottleneck(one, two))


def test_an_empty_diagram_is_half_a_bar_away_and_the_farthest_dimension_counts():
    empty, short, long = np.empty((0, 2)), np.array([[1, 1.2]]), np.array([[0.0, 3]])
    assert [bottleneck(empty, empty), bottleneck(empty, long), bottleneck(long, empty)] == [0, 1.5, 1.5]
    assert diagram_distance([long, short], [empty, empty]) == diagram_distance([short, long], [empty, empty]) == 1.5


def test_mmd_is_that_of_the_kernel_summed_over_neurons(rng):
    def kernel(x, y):
        return np.exp(CONCENTRATION * (np.cos(x[:, None] - y).sum(axis=2) - 2)).mean()

    x, y = rng.uniform(-np.pi, np.pi, (30, 2)), rng.uniform(-np.pi, np.pi, (20, 1)).repeat(2, axis=1)
    assert squared_mmds([x, y])[0, 1] == pytest.approx(kernel(x, x) + kernel(y, y) - 2 * kernel(x, y), abs=1e-7)


def test_statistics_and_exact_p_values_are_those_of_a_plain_enumeration(rng):
    two = families(rng.integers(0, 4, (8, 2)), 3)
    excess, ks = [], []
    for first in combinations(range(8), 3):
        ours, theirs, between = split(two.distances, first)
        excess.append(np.mean(between) - (np.mean(ours) + np.mean(theirs)) / 2)
        ks.append(stats.ks_2samp(ours + theirs, between, method="asymp").statistic)
    assert [two.excess().value, two.ks()] == pytest.approx([excess[0], ks[0]])
    expected = [np.mean(np.array(scores) >= scores[0] - 1e-9) for scores in (excess, ks)]
    assert [two.excess_p(99), two.ks_p(99)] == pytest.approx(expected)


@pytest.mark.parametrize(("size", "smallest"), [(3, 0.1), (2, 1 / 15)])
def test_families_far_apart_get_the_smallest_p_that_their_sizes_allow(rng, size, smallest):
    two = families(rng.normal(size=(6, 2)) + 100 * (np.arange(6) < size)[:, None], size)
    assert [two.smallest_p, two.excess_p(99)] == pytest.approx([smallest] * 2)


@pytest.mark.parametrize("twins", [False, True])
def test_one_family_is_told_from_itself_no_more_often_than_the_level(rng, twins):
    p = []
    for _ in range(300):
        points = rng.normal(size=(20, 3)) * rng.lognormal(0, 0.7, (20, 1))  # some networks are far from all others
        if twins:
            points[10:] = 0.8 * points[:10] + 0.6 * points[10:]
        two = families(points, 10)
        if twins:
            two.distances[np.arange(20), (np.arange(20) + 10) % 20] = np.nan
        p.append([two.excess_p(99), two.ks_p(99)])
    rates = np.mean(np.array(p) <= 0.05, axis=0)
    assert rates.max() < 0.08
    assert twins or rates.min() > 0.02


@pytest.mark.parametrize(("size", "shift"), [(20, 0.0), (20, 2.0), (3, 2.0)])
def test_the_interval_covers_the_true_excess(rng, size, shift):
    covered = []
    for _ in range(300):
        points = rng.normal(size=(2 * size, 3))
        points[:size, 0] += shift
        excess = families(points, size, "sqeuclidean").excess()
        covered.append(excess.low <= shift**2 <= excess.high)
    assert np.mean(covered) > 0.9
    assert size == 3 or not shift or np.mean(covered) < 0.99


def test_holm_and_the_mean_have_their_textbook_values():
    assert holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])
    mean = mean_over_networks([1.0, 2.0, 6.0])
    assert (mean.low, mean.high) == pytest.approx(tuple(stats.ttest_1samp([1, 2, 6], 0).confidence_interval()))
