"""The p-values: their statistics against naive versions, and how often noise passes."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d
from sklearn.linear_model import Ridge

from numscope.probes import fourier, linear, probe_embeddings
from numscope.probes.estimates import corrected, draw_orders
from numscope.probes.significance import ridge_wins, shuffled_prominences, significance
from numscope.probes.table import Table
from support.planted_runs import planted

pytestmark = pytest.mark.filterwarnings("error")

NOISES = [
    lambda random, n: random.normal(size=(n, 32)),
    lambda random, n: random.normal(size=(n, 1)),
    lambda random, n: random.normal(size=(n, 3)) @ random.normal(size=(3, 32)),
    lambda random, n: random.standard_cauchy(size=(n, 8)),
    lambda random, n: random.normal(size=(n, 32)).cumsum(axis=0),
]


def test_the_closed_form_is_a_ridge_probe_refitted_without_each_number():
    rows, orders = Table.of(planted(0.5, n=32, dim=5)).standardised(), draw_orders(32, 1, seed=0)

    def wins(residues):
        for left_out in range(32):
            rest = np.arange(32) != left_out
            targets = np.eye(5)[residues[rest]] / np.bincount(residues[rest])
            (scores,) = Ridge(alpha=3, fit_intercept=False).fit(rows[rest], targets).predict(rows[[left_out]])
            yield np.sum(scores < scores[residues[left_out]])

    axes, singular, _ = np.linalg.svd(rows, full_matrices=False)
    found = ridge_wins(axes, (singular**2 / (singular**2 + 3))[None], 5, orders)
    assert found[:, 0].tolist() == [sum(wins(order % 5)) for order in orders]


@pytest.mark.parametrize("k", [20, 40, 50])
def test_a_shuffled_prominence_is_that_of_the_filtered_rows_in_that_order(k):
    table, orders = Table.of(planted(0.5, n=100, dim=60)), draw_orders(100, 2, seed=0)
    band = sorted(range(1, 51), key=lambda other: abs(other - k))[:21]
    filtered = np.fft.irfft(np.fft.rfft(table.rows, axis=0) * np.isin(range(51), band)[:, None], axis=0)
    expected = [fourier.power(Table.of(filtered[order]), 10).prominences[k // 10] for order in orders]
    assert shuffled_prominences(fourier.transform(table), k, orders) == pytest.approx(expected, rel=1e-4)
    assert expected[0] == pytest.approx(fourier.power(table, 10).prominences[k // 10])


def test_the_correction_is_sidaks_for_independent_tests_and_none_for_copies():
    statistics = np.random.default_rng(0).normal(size=(20_000, 5))
    statistics[0] = [2.326, 0, 0, 0, 0]  # alone, p = 0.01
    assert corrected(statistics * [1, 10, 100, 1, 1])[0] == pytest.approx(1 - 0.99**5, rel=0.15)
    assert corrected(statistics[:, [0] * 5])[0] == pytest.approx(0.01, rel=0.25)
    assert corrected(np.full((40, 2), 0.1)).tolist() == [1, 1]


def test_trying_more_periods_raises_both_p_values():
    table = Table.of(planted(0.25, n=100, dim=4))
    alone, among = (significance(table, periods)[5] for periods in ([5], [3, 5, 7, 9, 11]))
    assert alone.kappa_p < among.kappa_p
    assert alone.prominence_p < among.prominence_p


def test_a_strong_trend_does_not_hide_a_peak():
    random, n = np.random.default_rng(0), np.arange(200)
    trend, wave = (np.outer(np.cos(2 * np.pi * n / period), random.normal(size=32)) for period in (200, 5))
    tests = significance(Table.of(random.normal(size=(200, 32)) + 30 * trend + 0.3 * wave), [3, 5])
    assert tests[5].spike_p <= 0.025 < tests[3].prominence_p


@pytest.mark.parametrize("n", [40, 200])
def test_many_smooth_columns_do_not_let_one_noisy_column_pass(n):
    def is_significant(random):
        smooth = gaussian_filter1d(random.normal(size=(n, 32)), 4, axis=0, mode="wrap")
        table = Table.of(np.hstack([3 * smooth, random.normal(size=(n, 1))]))
        return significance(table, [10], shuffles=39)[10].prominence_p <= 0.025

    assert sum(is_significant(np.random.default_rng(seed)) for seed in range(40)) <= 3


def test_the_slope_of_a_random_walks_spectrum_is_no_peak_even_over_few_cycles():
    walk = Table.of(np.random.default_rng(0).normal(size=(40, 200)).cumsum(axis=0))
    assert fourier.power(walk, 10).prominences[1] > 2
    assert significance(walk, [10])[10].prominence_p > 0.1


def test_the_logistic_probe_is_shuffled_on_request():
    result = probe_embeddings(
        planted(0, n=20, dim=2) + 9 * (np.arange(20) % 2)[:, None], periods=[2, 3, 10], logistic_shuffles=9
    ).periods
    assert result[2].kappa_p_logistic == 0.1
    assert result[3].kappa_p_logistic > 0.3
    assert result[10].kappa_p_logistic is None


@pytest.mark.slow
def test_of_100_noise_matrices_at_most_5_get_a_verdict_though_most_reach_a_threshold():
    results = [
        probe_embeddings(noise(np.random.default_rng(seed), 40), periods=[2, 5, 7, 10]).periods.values()
        for noise in NOISES
        for seed in range(20)
    ]
    assert sum(any(at.verdict != "neither" for at in result) for result in results) <= 5
    assert sum(any(at.prominence >= 1.5 or at.kappa >= 20 for at in result) for result in results) > 50


@pytest.mark.slow
def test_the_interval_covers_the_kappa_of_noise():
    tables = (Table.of(np.random.default_rng(seed).normal(size=(60, 8))) for seed in range(100))
    intervals = [linear.interval(linear.kappa(linear.features(table), 2, 0), 60, 2) for table in tables]
    assert sum(low <= 0 <= high for low, high in intervals) >= 92
