"""Tables whose answer is known."""

import numpy as np
import pytest

from numscope.probes import probe_embeddings
from numscope.probes.fourier import counterexample
from numscope.probes.results import verdict
from support.planted_runs import planted

N = np.arange(1000)


def noise(dim, scale=1.0):
    return scale * np.random.default_rng(0).normal(size=(1000, dim))


def at(period, embeddings, **options):
    return probe_embeddings(embeddings, periods=[period], **options).periods[period]


def verdicts(embeddings):
    return {period: figures.verdict for period, figures in probe_embeddings(embeddings).periods.items()}


def test_the_theorems_counterexample_is_spectral_and_not_geometric():
    apart, interleaved = at(10, counterexample(b=0)), at(10, counterexample())
    assert counterexample()[437] == 7 + 43
    assert interleaved.phi == pytest.approx(apart.phi)
    assert (apart.verdict, interleaved.verdict) == ("both", "spectral")
    assert abs(interleaved.kappa) < 5


def test_noise_is_neither_at_every_period():
    assert set(verdicts(noise(64)).values()) == {"neither"}


def test_a_ramp_is_neither_although_it_has_a_spike():
    assert set(verdicts(N[:, None]).values()) == {"neither"}
    assert at(10, N[:, None]).spike == pytest.approx(2.3, abs=0.05)


def test_a_faint_direction_among_loud_noise_is_geometric_only():
    assert at(2, np.column_stack([N % 2 + noise(1, 0.1)[:, 0], noise(30, 100)])).verdict == "geometric"


def test_periods_2_and_5_give_mod_10_without_a_spike_there():
    figures = at(10, np.hstack([np.eye(2)[N % 2], np.eye(5)[N % 5]]) + noise(7, 0.05))
    assert (figures.verdict, figures.kappa) == ("both", 100)
    assert figures.spike < 2
    assert figures.notes == ("The prominence comes from period 2 and 5.",)


def test_parity_alone_gives_kappa_11_at_period_10_and_a_note_says_so():
    figures = at(10, (N % 2)[:, None])
    assert figures.kappa == pytest.approx(100 / 9)
    assert "n mod 2 explains κ; alone it would give 11." in figures.notes


def test_a_geometric_verdict_that_a_divisor_explains_says_so():
    figures = at(10, np.eye(5)[N % 5] + noise(5, 0.05))
    assert figures.verdict == "both"
    assert "n mod 5 explains κ; alone it would give 44." in figures.notes
    assert at(10, planted(3, n=300)).notes == ()


def test_frequency_alone_is_the_probe_of_the_log_counts():
    counts = np.where(N % 10 == 0, 500, 10) + np.random.default_rng(0).poisson(3, 1000)
    figures, alone = at(10, noise(4), counts=counts), at(10, np.log1p(counts)[:, None])
    assert (figures.frequency_kappa, figures.frequency_prominence) == (alone.kappa, alone.prominence)
    assert figures.frequency_kappa > 8
    assert at(10, noise(4)).frequency_kappa is None


@pytest.mark.parametrize("stored_as", [[np.float64], [np.float32], [np.float16], [np.float32, np.float64]])
def test_rounding_in_an_exactly_periodic_table_earns_no_verdict(stored_as):
    angles = 2 * np.pi * N / 8 + 0.3
    circle = np.column_stack([np.cos(angles), np.sin(angles) + 0.1])
    for dtype in stored_as:
        circle = circle.astype(dtype)
    result = probe_embeddings(circle, periods=[2, 4, 5, 8]).periods
    assert [figures.verdict for figures in result.values()] == ["neither", "neither", "neither", "both"]
    assert (result[8].fisher_max, result[8].cond_sw) == (None, None)


def test_a_column_of_rounding_error_is_not_magnified_into_a_feature():
    dust = np.sin(np.pi * N)  # 0 in exact arithmetic; in float64 its sign follows the parity of n
    assert at(2, dust[:, None] * 1e13).kappa > 50
    assert at(2, np.column_stack([dust, noise(3)])).verdict == "neither"


def test_a_constant_table_is_neither_and_says_why():
    result = probe_embeddings(np.full((100, 3), 0.1), periods=[2, 5])
    assert [(figures.verdict, figures.phi) for figures in result.periods.values()] == [("neither", 0)] * 2
    assert result.notes == ("Every number has the same embedding.",)


def test_a_class_of_under_four_numbers_gives_no_kappa_and_no_verdict():
    result = probe_embeddings(planted(3, n=39), periods=[9, 10, 30]).periods
    assert result[9].kappa is not None
    assert (result[10].kappa, result[10].verdict) == (None, None)
    assert result[10].phi > 0
    assert result[30].phi is None


def test_a_verdicts_thresholds_are_inclusive():
    cases = [(1.5, 20), (1.5, 19.9), (1.49, 20), (1.49, 19.9)]
    assert [verdict(*case, 0.025, 0.025) for case in cases] == ["both", "spectral", "geometric", "neither"]


def test_a_verdict_needs_each_p_value_as_well():
    cases = [(0.03, 0.01), (0.01, 0.03), (0.03, 0.03), (None, 0.01)]
    assert [verdict(9, 99, *case) for case in cases] == ["geometric", "spectral", "neither", None]
    assert verdict(1, 0, None, None) == "neither"


def test_a_peak_that_chance_raised_in_one_column_is_neither_and_says_why():
    figures = probe_embeddings(noise(1)[:200]).periods.values()
    tall = [at for at in figures if at.prominence >= 1.5]
    assert {(at.verdict, *at.notes) for at in tall} == {
        ("neither", "The prominence reaches 1.5, but is not significant.")
    }


@pytest.mark.parametrize("period", [4, 12, 100])
def test_any_period_is_found(period):
    random = np.random.default_rng(0)
    table = random.normal(size=(400, 8)) + 3 * random.normal(size=(period, 8))[np.arange(400) % period]
    result = probe_embeddings(table, periods=[7, period], shuffles=39).periods
    assert (result[period].verdict, result[7].verdict) == ("both", "neither")


def test_the_mlp_reads_what_no_line_separates():
    signs = np.random.default_rng(0).choice([-1, 1], size=(120, 1))
    figures = at(2, signs * np.eye(2)[np.arange(120) % 2] + noise(2, 0.05)[:120], mlp=True)
    assert figures.kappa < 60
    assert figures.kappa_mlp == 100


def test_blocks_expose_a_code_that_holds_only_among_neighbours():
    n = np.arange(200)
    local = np.eye(10)[n // 20] * (-1) ** n[:, None]  # parity, along another direction in each twenty
    figures = at(2, local + noise(10, 0.05)[:200], blocks=True)
    assert figures.kappa == 100
    assert abs(figures.kappa_blocks) < 40
    assert at(7, np.eye(7)[n % 7], blocks=True).kappa_blocks == 100
