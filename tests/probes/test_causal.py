import numpy as np
import pytest
from scipy import stats

from numscope.probes.value import patch_effect, steering_effect

NAN = np.nan


def test_an_effect_is_undefined_without_a_change_or_without_a_number():
    clean, changed, patched = np.array([[10, 10, 10, 10, NAN, 10], [20, 6, 10, NAN, 5, 30], [15, 6, 99, 4, 4, NAN]])
    effect = patch_effect(clean, changed, patched, seed=0)
    assert (effect.prompts, effect.no_number, effect.mean.value) == (2, 1, 0.75)
    assert effect.mean.low is None  # two prompts make no interval
    assert patch_effect(clean, clean, patched, seed=0).mean is None


def test_the_interval_of_the_mean_effect_is_scipys():
    effects = np.random.default_rng(0).exponential(size=80)
    mean = patch_effect(np.zeros(80), np.ones(80), effects, seed=0).mean
    expected = stats.bootstrap([effects], np.mean, method="percentile", random_state=0).confidence_interval
    assert (mean.low, mean.high) == pytest.approx(tuple(expected), abs=0.03)


def test_a_steered_answer_that_is_no_number_counts_as_a_failure():
    clean, steered = np.array([[8, 8, 8, 8, 8, NAN], [2, 0, 16, 8, NAN, 3]])
    effect = steering_effect(clean, steered, -2, seed=0)
    assert (effect.prompts, effect.moved_against, effect.unchanged, effect.no_number) == (5, 1, 1, 1)
    assert effect.moved_with.value == 0.4
    assert (effect.shifts, effect.log2_shift.value) == (3, pytest.approx(-1 / 3))
