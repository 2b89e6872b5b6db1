"""Each control keeps and removes what docs/data.md says it does."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from numscope.data.batch import IGNORE
from numscope.data.controls import Perturbation
from numscope.errors import UserError
from support.corpora import first_word, store_of, task_of, vocabulary_of

REPLACEMENTS = ["unigram", "swap-numbers"]
RULES = ["isolate-1", "isolate-3", "context-2", "context-5", "context-32", "context-100"]
CONTROLS = [*REPLACEMENTS, *RULES, "swap-numbers+isolate-1", "unigram+context-4"]


@pytest.fixture(scope="module")
def skewed(tmp_path_factory):
    """A third of the tokens are numbers, some adjacent, of very unequal frequency. `7` is held out."""
    vocabulary, random = vocabulary_of(numbers=8, words=20), np.random.default_rng(0)
    numbers = random.choice(10, 40_000, p=[0.4, 0.2, 0.1, 0.1, 0.05, 0.05, 0.02, 0, 0.04, 0.04])
    words = first_word(vocabulary) + random.integers(20, size=40_000)
    train = np.where(random.random(40_000) < 1 / 3, numbers, words)
    held_out = np.where(train < 10, 7, train)[:2000]
    return store_of(tmp_path_factory.mktemp("skewed") / "store", vocabulary, train, held_out)


@pytest.fixture(scope="module")
def counting(tmp_path_factory):
    """The numbers 0 to 99 stand once each, in order, so a number tells where it came from."""
    vocabulary = vocabulary_of(numbers=100, words=1)
    tokens = np.full(321, first_word(vocabulary))
    tokens[np.sort(np.random.default_rng(0).choice(321, 100, replace=False))] = np.arange(100)
    return store_of(tmp_path_factory.mktemp("counting") / "store", vocabulary, tokens, tokens[:30])


def whole(batch):
    """The windows behind a batch with no cuts: its tokens and its last labels."""
    return np.column_stack([batch.tokens, batch.labels[:, -1]])


def cut(rule, is_number):
    windows = np.arange(len(is_number))[None]
    return Perturbation.parse(rule).cut(windows, np.array([is_number]))


@pytest.mark.parametrize(
    ("written", "canonical"),
    [
        ("none", "none"),
        ("Unigram", "unigram"),
        ("context-064", "context-64"),
        ("isolate-1 + swap-numbers", "swap-numbers+isolate-1"),
    ],
)
def test_a_perturbation_has_one_spelling(written, canonical):
    perturbation = Perturbation.parse(written)
    assert str(perturbation) == canonical
    assert Perturbation.parse(canonical) == perturbation
    assert bool(perturbation) == (canonical != "none")


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("swap_numbers", "Did you mean swap-numbers"),
        ("isolate2", "Did you mean isolate-2"),
        ("context-L", "whole number"),
        ("context-2.5", "whole number"),
        ("unigram+", "no perturbation"),
        ("context-1", "no label"),
        ("isolate-0", "isolate-1 or more"),
        ("unigram+swap-numbers", "two replacements"),
        ("isolate-1+context-4", "two segment rules"),
        ("none+unigram", "Leave none out"),
    ],
)
def test_a_bad_perturbation_is_refused_with_its_cause(written, message):
    with pytest.raises(UserError, match=message):
        Perturbation.parse(written)


@pytest.mark.parametrize("control", CONTROLS)
def test_text_tokens_never_change_and_numbers_stay_numbers(skewed, control):
    task = task_of(skewed, control)
    before, after = task_of(skewed).batch(3).tokens, task.batch(3).tokens
    is_number = skewed.vocabulary.is_digits[before]
    assert (task.original(3).tokens == before).all()
    assert (skewed.vocabulary.is_digits[after] == is_number).all()
    assert (after == before)[~is_number].all()
    assert (after == before).all() == (control in RULES)


@pytest.mark.parametrize("control", CONTROLS)
def test_a_label_is_the_next_token_unless_a_cut_lies_between(skewed, control):
    batch = task_of(skewed, control, rows=200).batch(0)
    same_segment = batch.segments[:, :-1] == batch.segments[:, 1:]
    assert (batch.labels[:, :-1] == np.where(same_segment, batch.tokens[:, 1:], IGNORE)).all()
    assert (batch.segments[:, 0] == 0).all()
    assert np.isin(np.diff(batch.segments), [0, 1]).all()


@pytest.mark.parametrize("control", REPLACEMENTS)
def test_replacements_keep_the_frequencies(skewed, control):
    tokens = task_of(skewed, control, rows=4000).batch(0).tokens
    seen, counts = np.bincount(tokens[tokens < 10], minlength=10), skewed.train.counts[:10]
    assert seen[7] == 0
    assert stats.chisquare(seen[counts > 0], counts[counts > 0] * seen.sum() / counts.sum()).pvalue > 1e-3


@pytest.mark.parametrize("control", REPLACEMENTS)
@pytest.mark.parametrize("columns", [slice(None), slice(-1, None)], ids=["anywhere", "last label"])
def test_replacements_are_independent_of_the_originals(skewed, control, columns):
    task = task_of(skewed, control, rows=9000, context=4)
    before, after = whole(task.original(0))[:, columns], whole(task.batch(0))[:, columns]
    table = stats.contingency.crosstab(np.minimum(before, 4)[before < 10], np.minimum(after, 4)[before < 10])
    assert stats.chi2_contingency(table.count).pvalue > 1e-3


def test_unigram_draws_are_independent_of_one_another(counting):
    windows = whole(task_of(counting, "unigram", rows=1000).batch(0))
    numbers = windows[windows < 100] // 20
    assert stats.chi2_contingency(stats.contingency.crosstab(numbers[:-1], numbers[1:]).count).pvalue > 1e-3


@pytest.mark.parametrize("control", REPLACEMENTS)
def test_replacements_come_from_the_same_split(skewed, control):
    windows = whole(task_of(skewed, control).held_out(50)["held_out"])
    assert set(windows[windows < 10]) == {7}


@pytest.mark.parametrize("control", REPLACEMENTS)
def test_a_window_gets_new_numbers_each_epoch(counting, control):
    task = task_of(counting, control, rows=200)
    originals, replaced = task.original(0).tokens, task.batch(0).tokens
    one_window = replaced[(originals == originals[0]).all(axis=1)]
    assert len(one_window) == 20
    assert len(np.unique(one_window, axis=0)) > 10


def test_a_swap_takes_any_unbroken_run_that_is_clear_of_the_rows_own_numbers(counting):
    task = task_of(counting, "swap-numbers", rows=20_000)
    starts = {}
    for before, after in zip(whole(task.original(0)), whole(task.batch(0)), strict=True):
        run = after[before < 100]
        assert (np.diff(run) == 1).all()
        starts.setdefault(tuple(before[before < 100]), set()).add(run[0])
    for own, seen in starts.items():
        assert seen == {s for s in range(101 - len(own)) if set(own).isdisjoint(range(s, s + len(own)))}


def test_a_swaps_run_is_unbroken_in_a_split_too_long_to_scan(counting, monkeypatch):
    monkeypatch.setattr("numscope.data.store.SMALL_SPLIT", 0)
    windows = whole(task_of(counting, "swap-numbers", rows=5000).batch(0))
    assert all((np.diff(row[row < 100]) == 1).all() for row in windows)
    assert set(windows[windows < 100]) == set(range(100))


def test_a_swap_moves_every_number_of_a_split_with_no_room_elsewhere(counting):
    before, after = (
        whole(task_of(counting, "swap-numbers").held_out(8)[name]) for name in ("held_out_original", "held_out")
    )
    assert (after != before)[before < 100].all()
    assert sorted(after.ravel()) == sorted(before.ravel())


def test_a_replacement_is_the_same_under_any_segment_rule(skewed):
    alone, joined = (task_of(skewed, name).batch(1) for name in ("swap-numbers", "swap-numbers+isolate-1"))
    assert (alone.tokens == joined.tokens).all()
    assert (joined.segments == task_of(skewed, "isolate-1").batch(1).segments).all()


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.lists(st.booleans(), min_size=2, max_size=40), st.integers(1, 4))
def test_isolate_cuts_midway_only_where_it_must_and_no_segment_meets_more_than_k_numbers(is_number, k):
    batch = cut(f"isolate-{k}", is_number)
    segments, labels = batch.segments[0], batch.labels[0]
    places = [place for place in range(len(segments)) if is_number[place]]

    assert segments[-1] + 1 == max(1, -(-len(places) // k))
    for segment in set(segments):
        met = {*batch.tokens[0, segments == segment], *labels[segments == segment]} - {IGNORE}
        assert sum(is_number[place] for place in met) <= k
    for earlier, later in pairwise(places):
        if segments[earlier] != segments[later]:
            between = segments[earlier + 1 : later].tolist()
            assert between.count(segments[later]) - between.count(segments[earlier]) in (0, 1)
    last_is_full = sum(segments[place] == segments[-1] for place in places) == k
    assert (labels[-1] == IGNORE) == (last_is_full and is_number[-1])


def test_isolate_parts_the_groups_of_one_long_number():
    batch = cut("isolate-1", [False, True, True, True, False, False])
    assert batch.segments.tolist() == [[0, 0, 1, 2, 2]]
    assert batch.labels.tolist() == [[1, IGNORE, IGNORE, 4, 5]]


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(1, 40), st.integers(2, 50))
def test_context_makes_segments_of_l_tokens_the_last_label_included(time, length):
    batch = cut(f"context-{length}", [False] * (time + 1))
    assert batch.segments[0].tolist() == [place // length for place in range(time)]
    assert batch.label_count == time - time // length


@pytest.mark.parametrize("control", CONTROLS)
def test_text_without_numbers_is_only_ever_cut(tmp_path, control):
    vocabulary = vocabulary_of(numbers=10, words=50)
    task = task_of(store_of(tmp_path / "store", vocabulary, first_word(vocabulary) + np.arange(50)), control)
    assert (task.batch(0).tokens == task.original(0).tokens).all()
