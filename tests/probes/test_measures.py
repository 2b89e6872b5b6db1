"""Each measure against its definition, written out naively."""

import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.preprocessing import StandardScaler

from numscope.probes import probe_embeddings
from numscope.probes.fisher import scatter_factors
from numscope.probes.fourier import key_frequency_metrics
from numscope.probes.linear import interval
from numscope.probes.projections import best_plane
from numscope.probes.table import Table
from support.planted_runs import planted


def skewed(seed, n, dim):
    """Structure, a trend, an offset and correlated columns of unequal scales."""
    random = np.random.default_rng(seed)
    mixing = random.normal(size=(dim, dim)) * random.uniform(0.2, 3, size=dim)
    return planted(0.5, seed, n, dim) @ mixing + np.arange(n)[:, None] / n + 7


def norm_of_f(rows, frequency):
    waves = np.exp(-2j * np.pi * frequency * np.arange(len(rows)))
    return np.linalg.norm(waves @ rows) / np.sqrt(len(rows))


def scatters(rows, period):
    classes = [rows[residue::period] for residue in range(period)]
    between = sum(np.outer(*[members.mean(0) - rows.mean(0)] * 2) for members in classes) / period
    within = sum((members - members.mean(0)).T @ (members - members.mean(0)) for members in classes)
    return between, within / len(rows)


@pytest.mark.parametrize("period", [2, 3, 7, 10])
def test_phi_spike_and_prominence_follow_their_definitions_on_whole_cycles(period):
    embeddings = skewed(1, 205, 6)
    rows = embeddings[: 205 // period * period]
    n = len(rows)
    norms = {k: norm_of_f(rows, k / n) for k in range(1, n // 2 + 1)}

    def prominence(k):
        nearest = sorted(norms.keys() - {k}, key=lambda other: abs(other - k))[:20]
        return norms[k] / np.median([norms[other] for other in nearest])

    figures = probe_embeddings(embeddings, periods=[period]).periods[period]
    assert figures.phi == pytest.approx(sum(norm_of_f(rows, h / period) ** 2 for h in range(1, period)))
    assert figures.spike == pytest.approx(norms[n // period] / np.median(list(norms.values())))
    assert figures.prominence == pytest.approx(max(prominence(k) for k in norms if k * period % n == 0))


def test_the_spectrum_covers_every_row():
    embeddings = skewed(2, 45, 3)
    expected = [norm_of_f(embeddings, k / 45) for k in range(1, 23)]
    assert probe_embeddings(embeddings, periods=[2]).spectrum == pytest.approx(expected)


@pytest.mark.parametrize(("n", "dim", "period", "folds"), [(203, 8, 5, 10), (65, 8, 10, 6), (40, 200, 2, 10)])
def test_kappa_is_that_of_scikit_learns_own_cross_validation(n, dim, period, folds):
    embeddings, residues = skewed(3, n, dim), np.arange(n) % period
    predicted = cross_val_predict(
        LogisticRegression(C=1, max_iter=10_000),
        StandardScaler().fit_transform(embeddings),
        residues,
        cv=StratifiedKFold(folds, shuffle=True, random_state=4),
    )
    expected = 100 * (np.mean(predicted == residues) - 1 / period) / (1 - 1 / period)
    assert probe_embeddings(embeddings, periods=[period], seed=4).periods[period].kappa == pytest.approx(expected)


@pytest.mark.parametrize("period", [2, 3, 10])
def test_the_trace_of_the_between_class_scatter_is_phi_over_n(period):
    rows = skewed(5, 120, 7)
    phi = probe_embeddings(rows, periods=[period]).periods[period].phi
    between, _ = scatter_factors(rows, period)
    assert np.trace(scatters(rows, period)[0]) == pytest.approx(phi / 120)
    assert np.trace(between.T @ between) == pytest.approx(phi / 120)


@pytest.mark.parametrize("seed", range(12))
def test_the_fisher_ratio_is_the_top_eigenvalue_and_lies_within_both_bounds(seed):
    random = np.random.default_rng(seed)
    period, dim = int(random.choice([2, 3, 5, 7])), int(random.integers(2, 40))
    embeddings = skewed(seed, 100, dim)
    rows = embeddings[: 100 // period * period]
    components = PCA(min(dim, len(rows) // 5), svd_solver="full").fit_transform(rows)
    between, within = scatters(components, period)
    eigenvalues = scipy.linalg.eigvalsh(between, within)[::-1]
    phi = sum(norm_of_f(components, h / period) ** 2 for h in range(1, period))
    upper = phi / (len(rows) * np.linalg.eigvalsh(within)[0])

    figures = probe_embeddings(embeddings, periods=[period]).periods[period]
    assert figures.components == components.shape[1]
    assert figures.fisher_eigenvalues == pytest.approx(eigenvalues[: period - 1])
    assert figures.cond_sw == pytest.approx(np.linalg.cond(within))
    assert figures.fisher_upper == pytest.approx(upper)
    assert figures.fisher_lower == pytest.approx(upper / ((period - 1) * np.linalg.cond(within)))
    assert figures.fisher_lower <= figures.fisher_max <= figures.fisher_upper


def test_shuffled_labels_give_the_fisher_ratio_of_noise():
    structured, noise = (probe_embeddings(planted(s, n=400), periods=[5]).periods[5] for s in (3, 0))
    assert structured.fisher_max > 50 * structured.fisher_shuffled
    assert structured.fisher_shuffled == pytest.approx(noise.fisher_max, rel=0.6)


def test_copies_of_a_column_add_no_principal_component():
    columns = planted(1, n=100, dim=3)
    repeated = np.hstack([columns, columns @ np.float32([[0.3], [0.7], [1.1]]), np.full((100, 1), np.float32(0.1))])
    figures = probe_embeddings(repeated, periods=[5]).periods[5]
    assert figures.components == 3
    assert figures.fisher_max == pytest.approx(probe_embeddings(columns, periods=[5]).periods[5].fisher_max, rel=1e-4)


@pytest.mark.parametrize("correct", [0, 13, 50])
def test_the_interval_is_wilsons_for_half_as_many_answers(correct):
    expected = scipy.stats.binomtest(correct, 50).proportion_ci(method="wilson")
    low, high = interval(100 * (correct / 50 - 0.2) / 0.8, n=100, period=5)
    assert (0.2 + 0.008 * low, 0.2 + 0.008 * high) == pytest.approx(tuple(expected), abs=1e-9)


def test_the_strongest_frequencies_are_the_planted_ones_with_their_shares_of_the_variance():
    n = np.arange(100)
    waves = np.column_stack([2 * np.cos(2 * np.pi * 37 * n / 100), np.sin(2 * np.pi * 3 * n / 100), 0.5 * (-1) ** n])
    strongest = probe_embeddings(waves, periods=[2]).strongest
    shares = {frequency.k: frequency.share for frequency in strongest}
    assert shares == pytest.approx(dict(zip((37, 3, 50), 100 * waves.var(0) / waves.var(0).sum(), strict=True)))
    assert strongest[0].period == pytest.approx(100 / 37)


def test_the_best_plane_is_that_of_a_discriminant_analysis_of_the_other_numbers():
    rows = skewed(1, 150, 6)
    plane = best_plane(Table.of(rows), 5)
    others = np.setdiff1d(np.arange(150), plane.numbers)
    expected = LinearDiscriminantAnalysis().fit(rows[others], others % 5).transform(rows[plane.numbers])
    assert np.bincount(plane.numbers % 5).tolist() == [10] * 5
    assert [abs(np.corrcoef(plane.points[:, axis], expected[:, axis])[0, 1]) for axis in (0, 1)] == pytest.approx(
        [1, 1]
    )


def test_each_frequency_has_its_share_of_the_variance_also_the_highest_of_an_even_modulus():
    n = np.arange(12)
    table = np.column_stack([4 * np.cos(2 * np.pi * 5 * n / 12), 2 * (-1.0) ** n, np.sin(2 * np.pi * n / 12) + 7])
    metrics = key_frequency_metrics(table)
    assert [metrics[f"probe/key_frequency/{rank}"] for rank in (1, 2, 3)] == [5, 6, 1]
    assert [metrics[f"probe/key_share/{rank}"] for rank in (1, 2, 3)] == pytest.approx(
        table.var(0) / table.var(0).sum()
    )
    assert metrics["probe/key_frequencies"] == 2
    assert key_frequency_metrics(np.ones((12, 3))) == {}
