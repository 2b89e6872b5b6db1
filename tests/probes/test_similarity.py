"""The measures of similarity, on tables whose answers are known."""

import numpy as np
import pytest
from scipy.stats import kstest, ortho_group

import numscope
from numscope.probes.similarity import flattened_kernel, p_value
from numscope.probes.table import Table

N = np.arange(200)


@pytest.fixture
def random():
    return np.random.default_rng(0)


def table(random, *features, width=24, noise=1.0):
    """Noise, and each function of n along a random direction."""
    return sum(np.outer(each, random.normal(size=width)) for each in features) + noise * random.normal(
        size=(200, width)
    )


def circle(period):
    return 2 * np.cos(2 * np.pi * N / period), 2 * np.sin(2 * np.pi * N / period)


def pair(first, second):
    return numscope.similarity([first, second]).to_frame().iloc[0]


def test_a_rotated_scaled_and_shifted_copy_of_another_width_scores_one(random):
    first = table(random, N / 50, *circle(10))
    found = pair(first, 1e4 * first @ ortho_group.rvs(40, random_state=random)[:24] + 3)
    assert [found.cka, found.cka_periodic, found.retrieval, found.p] == pytest.approx([1, 1, 1, 0.005])


def test_cka_is_the_ratio_of_songs_unbiased_estimates(random):
    def hsic(x, y):
        k, m, n = x @ x.T, y @ y.T, len(x)
        k, m = k - np.diag(k.diagonal()), m - np.diag(m.diagonal())
        return np.trace(k @ m) + k.sum() * m.sum() / (n - 1) / (n - 2) - 2 * (k @ m).sum() / (n - 2)

    x, y = table(random, N / 90) + 1, table(random, N / 90, *circle(5), width=300)
    assert pair(x, y).cka == pytest.approx(hsic(x, y) / np.sqrt(hsic(x, x) * hsic(y, y)))


@pytest.mark.parametrize("noise", [0, 0.05, 1])
@pytest.mark.parametrize("magnitude", [N / 20, 3 * np.log1p(N)], ids=["ramp", "logarithm"])
def test_a_shared_magnitude_is_no_periodic_code(random, magnitude, noise):
    found = pair(*(table(random, magnitude, width=width, noise=noise).astype(np.float32) for width in (24, 300)))
    assert found.cka > 0.9 and abs(found.cka_periodic) < 0.03 and found.p > 0.01


def test_under_a_shared_drift_only_the_same_period_is_alike(random):
    drift = N / 10, 8 * np.sin(N / 25)
    found = numscope.similarity([table(random, *drift, *circle(period)) for period in (10, 10, 7)])
    assert found.cka.min() > 0.8
    assert found.cka_periodic[0, 1] > 0.8 and found.p[0, 1] == 0.005
    assert abs(found.cka_periodic[0, 2]) < 0.03 and found.p[0, 2] > 0.05


def test_wide_noise_scores_chance_even_if_the_same_numbers_are_long(random):
    lengths = random.uniform(0.5, 2, size=(200, 1))
    found = pair(*(lengths * table(random, width=2000) for _ in range(2)))
    assert max(abs(found.cka), abs(found.cka_periodic)) < 0.04  # Song's formula after the filter gives 0.5
    assert found.retrieval < 3 / 40


def test_retrieval_finds_only_the_class_if_that_is_all_that_is_shared():
    last_digit = np.eye(10)[np.arange(500) % 10]
    assert pair(last_digit, last_digit).retrieval == pytest.approx(10 / 50, abs=0.005)


@pytest.mark.parametrize("empty", [np.ones((200, 3)), np.eye(200)], ids=["constant", "one-hot"])
def test_a_table_in_which_no_numbers_are_alike_shares_nothing(random, empty):
    found = pair(empty, table(random, *circle(10)))
    assert (found.cka, found.cka_periodic) == (0, 0) and found.p > 0.05 and found.retrieval < 3 / 40


NULLS = {
    "white": lambda noise: noise,
    "red": lambda noise: noise.cumsum(axis=0),
    "smooth": lambda noise: noise.cumsum(axis=0).cumsum(axis=0),
    "ramp": lambda noise: noise + np.arange(80)[:, None],
    "logarithm": lambda noise: noise + 3 * np.log1p(np.arange(80))[:, None],
    "lengths": lambda noise: noise * (1 + 2 * (np.arange(80)[:, None] % 10 == 0)),
}


@pytest.mark.parametrize("shape", NULLS.values(), ids=NULLS)
def test_p_is_uniform_for_independent_noise(random, shape):
    def kernel():
        return flattened_kernel(Table.of(shape(random.normal(size=(80, 32)))))

    p = np.array([p_value([(kernel(), kernel())]) for _ in range(200)])
    assert kstest(p, "uniform").pvalue > 0.001 and 0.01 <= np.mean(p <= 0.05) <= 0.1
