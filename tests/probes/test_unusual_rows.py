"""Tables with repeated, zero or huge rows, and with numbers that were never trained."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.preprocessing import scale

from numscope.probes import linear, probe_embeddings
from numscope.probes.notes import unusual_rows
from numscope.probes.projections import best_plane, period_plane
from numscope.probes.table import Table
from support.planted_runs import planted

pytestmark = pytest.mark.filterwarnings("error")

N = np.arange(200)
NOISE = np.random.default_rng(0).normal(size=(200, 96))
TWICE = NOISE[N % 100]


def with_rows(table, rows, values):
    table = table.copy()
    table[rows] = values
    return table


@pytest.mark.parametrize(
    "table",
    [TWICE, TWICE + 1e-5 * NOISE[::-1], with_rows(TWICE, N >= 100, NOISE[:100].round(2)), NOISE[N % 40]],
    ids=["twice", "nearly", "rounded", "5 times"],
)
def test_noise_that_is_repeated_earns_no_verdict(table):
    result = probe_embeddings(table, periods=[5], blocks=True)
    at = result.periods[5]
    assert linear.kappa(linear.features(Table.of(table)), 5, 0) > 70  # what memorising gives
    assert at.verdict == "neither"
    assert max(at.kappa, at.kappa_blocks) < 15 and min(at.kappa_p, at.prominence_p) > 0.05
    assert "rows are repeated" in result.notes[0]


def test_the_other_probes_hold_copies_out_too():
    table = NOISE[N[:100] % 50, :64]
    at = probe_embeddings(table, periods=[2], mlp=True, logistic_shuffles=4).periods[2]
    assert at.kappa_mlp < 40 and at.kappa_p_logistic > 0.2
    held_out = best_plane(Table.of(TWICE), 5).numbers
    assert set((held_out + 100) % 200) == set(held_out)
    assert period_plane(Table.of(NOISE[N % 30]), 5, landmarks=10).shape.cka["circle"] < 0.2


def test_real_structure_is_found_among_copies():
    assert probe_embeddings(planted(3, n=100)[N % 100], periods=[10]).periods[10].verdict == "both"


@pytest.mark.parametrize("period", [10, 40])
def test_a_code_is_probed_as_it_is_and_says_so(period):
    at = probe_embeddings(np.eye(period)[N % period], periods=[period]).periods[period]
    assert (at.kappa, at.verdict) == (100, "both")
    assert at.notes[-1].startswith("Too few distinct rows")


@pytest.mark.parametrize(
    ("table", "note"),
    [
        (with_rows(NOISE, [3, 7, 8, 9], 0), "4 rows are zero (3, 7 to 9)."),
        (with_rows(NOISE, 3, 0), "1 row is zero (3)."),
        (with_rows(NOISE, N % 2 == 0, 0), "100 rows are zero (0, 2, 4, 6, 8 and 95 more)."),
        (with_rows(NOISE, 150, NOISE[4]), "1 row is repeated (150 = 4), which leaves 199 distinct rows."),
        (with_rows(NOISE, 7, 100 * NOISE[7]), "1 row is huge (7)"),
        (with_rows(NOISE, slice(20), 10 * NOISE[:20]), "20 rows are huge (0 to 19)"),
        (with_rows(NOISE, slice(80), 100 * NOISE[:80]), "80 rows are far from the rest (0 to 79)"),
        (with_rows(NOISE + 50, 7, 2 * (NOISE[7] + 50)), "1 row is far from the rest (7)"),
        (with_rows(NOISE, 7, 1e-9 * NOISE[7]), "1 row is nearly zero (7)."),
    ],
)
def test_a_note_names_the_unusual_rows(table, note):
    assert probe_embeddings(table[:, :12], periods=[2]).notes[0].startswith(note)


@pytest.mark.parametrize("rank", [1, 2, 3, 5, 64])
def test_rows_that_lie_near_each_other_by_chance_are_no_copies(rank):
    random = np.random.default_rng(rank)
    assert Table.of(random.normal(size=(1000, rank)) @ random.normal(size=(rank, 64))).copies.distinct == 1000


def test_a_smooth_curve_and_tight_classes_have_no_unusual_rows():
    angles = np.outer(np.arange(1000), [1, 2, 3]) * 2 * np.pi / 1000
    for rows in (np.hstack([np.sin(angles), np.cos(angles)]), planted(100, n=200), np.outer(N + 1, NOISE[0])):
        assert list(unusual_rows(rows, Table.of(rows).copies)) == []


def test_kappa_on_the_trained_numbers_stands_beside_the_usual_one():
    occurs = (N < 60) | (N % 10 == 0)
    table = np.where(occurs[:, None], planted(1.5, n=200), NOISE[:, :12])
    usual, result = (probe_embeddings(table, periods=[5], counts=counts) for counts in (None, occurs))
    assert result.periods[5].kappa == usual.periods[5].kappa
    assert result.notes[0].startswith("126 of the 200 numbers never occur")

    folds, labels = StratifiedKFold(10, shuffle=True, random_state=0), N[occurs] % 5
    guesses = cross_val_predict(LogisticRegression(class_weight="balanced"), scale(table[occurs]), labels, cv=folds)
    assert result.periods[5].kappa_trained == pytest.approx(
        100 * balanced_accuracy_score(labels, guesses, adjusted=True)
    )
    assert result.periods[5].kappa_trained > usual.periods[5].kappa + 30
    assert probe_embeddings(table, periods=[5], counts=N + 1).periods[5].kappa_trained is None


def test_a_corpus_of_round_numbers_does_not_raise_the_trained_kappa():
    occurs = (N < 20) | (N % 2 == 0)  # guessing "even" is right for 10 in 11
    assert abs(probe_embeddings(NOISE[:, :4], periods=[2], counts=occurs).periods[2].kappa_trained) < 40
    assert probe_embeddings(NOISE[:, :4], periods=[2], counts=N % 2 == 0).periods[2].kappa_trained is None
