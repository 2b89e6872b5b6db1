"""The helix, the sinusoidal decoder and the digit circles, on planted codes and on noise."""

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression

from numscope.probes import readouts
from numscope.probes.readouts import HelixFit, Split, decode, digit_circles, fit_helix
from numscope.probes.table import Table
from support.codes import circles, embedded

N = np.arange(100)
WIDE_NOISE = Table.of(np.random.default_rng(0).normal(size=(60, 120)))


def values(scores):
    return {name: estimate.value for name, estimate in vars(scores).items() if name != "periods"}


def test_a_planted_helix_beats_its_parts_and_the_polynomial():
    found = values(fit_helix(Table.of(embedded(np.c_[N / 30, circles(N, 2, 5, 10, 100)], noise=0.1))))
    assert found["helix"] > 0.98 > 0.95 > found["circles"]
    assert found["line"] < found["polynomial"] < 0.45 and found["shuffled"] < 0


def test_a_smooth_curve_is_no_more_a_helix_than_a_polynomial():
    found = values(fit_helix(Table.of(embedded(np.c_[N / 30, (N / 50) ** 2], noise=0.1))))
    assert found["polynomial"] > found["helix"] > 0.9


def test_the_helix_and_pca_score_as_scikit_learn_does_when_each_fold_has_its_own_components():
    n = np.arange(150)
    basis = np.c_[n, circles(n, 5, 10)]
    rows = embedded(basis / basis.std(axis=0), noise=2, width=130)
    errors = np.zeros(3)
    for train, test in Split.of(table := Table.of(rows), seed=0).folds():
        pca, few = (PCA(count, svd_solver="full").fit(rows[train]) for count in (100, 5))
        helix = pca.inverse_transform(LinearRegression().fit(basis[train], pca.transform(rows[train])).predict(basis))
        fits = helix[test], few.inverse_transform(few.transform(rows[test])), pca.mean_
        errors += [np.sum((rows[test] - fit) ** 2) for fit in fits]
    found = fit_helix(table, (5, 10))
    assert [found.helix.value, found.pca.value] == pytest.approx(1 - errors[:2] / errors[2])


def test_a_held_out_row_has_no_say_in_the_features_of_the_others():
    rows = WIDE_NOISE.rows.copy()
    train, test = next(Split.of(WIDE_NOISE, seed=0).folds())
    rows[test] = 50 * rows[test] + 9
    before, after = (Split.of(table, seed=0).features(train)[train] for table in (WIDE_NOISE, Table.of(rows)))
    np.testing.assert_allclose(before, after, atol=1e-12)


def test_the_decoder_reads_sinusoids_that_no_linear_probe_can():
    found = values(decode(Table.of(embedded(circles(N, 10, 100), noise=0.05))))
    assert found.pop("sinusoidal") > 0.95
    assert found["linear"] < 0.2 and found["log_linear"] < 0.2 and found["shuffled"] < 0.05


@pytest.mark.parametrize(
    ("probe", "code"),
    [("linear", N[:48, None]), ("log_linear", np.log1p(N[:48, None])), ("binary", N[:48, None] >> np.arange(6) & 1)],
)
def test_each_control_of_the_decoder_reads_its_own_code(probe, code):
    found = values(decode(Table.of(embedded(code, noise=0.001, width=8))))
    assert found[probe] > 0.95 and found["sinusoidal"] < 0.5


def test_the_decoder_minimises_the_papers_loss():
    """At the minimum, the cross-entropy's gradient in W_in W_outᵀ has the weight decay as its spectral norm."""
    random = np.random.default_rng(0)
    x, code = (random.normal(size=(20, 3)).astype(np.float32) for _ in range(2))
    w_in, w_out = readouts._fit(x, code)
    odds = np.exp(x @ w_in @ (code @ w_out).T)
    gradient = x.T @ (odds / odds.sum(axis=1, keepdims=True) - np.eye(20)) @ code / 20
    assert np.linalg.norm(gradient, 2) == pytest.approx(readouts.WEIGHT_DECAY, rel=0.3)


@pytest.mark.parametrize("base", [10, 7])
def test_digit_circles_are_found_in_their_own_base_and_in_no_other(base):
    n = np.arange(2 * base**2)
    code = np.hstack([circles(n // base**place, base) for place in range(3)])
    found = digit_circles(Table.of(embedded(code, noise=0.05)))
    accuracies = {each: own.all_digits.value for each, own in found.bases.items()}
    assert accuracies.pop(base) == 1 and max(accuracies.values()) < 0.3
    assert len(found.bases[base].places) == 3 and found.shuffled.all_digits.value < 0.05
    assert base == 10 or found.best_other_base == base


def test_noise_that_is_wide_enough_to_memorise_scores_nothing():
    helix = values(fit_helix(WIDE_NOISE))
    assert helix.pop("pca") < 0.12 and max(helix.values()) < 0  # nine of 120 directions hold 0.075
    assert max(values(decode(WIDE_NOISE)).values()) <= 0.05
    assert digit_circles(WIDE_NOISE).bases[10].all_digits.value <= 0.05


def test_noise_that_is_written_twice_gives_no_digit_away():
    twice = Table.of(np.tile(WIDE_NOISE.rows, (2, 1)))
    assert digit_circles(twice).bases[10].places[0].value < 0.25


def test_a_table_that_does_not_vary_has_no_helix_and_is_decoded_at_chance():
    table = Table.of(np.ones((30, 4)))
    assert fit_helix(table, [10]) == HelixFit((10,))
    assert decode(table).sinusoidal.value <= 1 / 30
