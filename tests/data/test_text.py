"""The order of the data."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

from numscope.data.batch import IGNORE
from numscope.data.randomness import below, hashed, permuted
from numscope.data.store import write_store
from numscope.errors import UserError
from support.corpora import store_of, task_of, vocabulary_of
from support.stores import stretch


@pytest.fixture(scope="module")
def ramp(tmp_path_factory):
    """Each training token is its own offset. Held-out tokens count from 500."""
    folder = tmp_path_factory.mktemp("ramp") / "store"
    return store_of(folder, vocabulary_of(numbers=1000, words=0), np.arange(1000), np.arange(500, 900))


def test_the_order_of_the_data_never_changes(ramp):
    """Old runs resume, and new ones compare with them, only while these figures stand."""
    plain = task_of(ramp, rows=6, context=10, seed=7)
    assert plain.batch(0).tokens[:, 0].tolist() == [190, 720, 560, 70, 750, 510]
    assert plain.batch(10**9).tokens[:, 0].tolist() == [630, 860, 690, 370, 880, 670]
    assert task_of(ramp, "unigram", context=4, seed=7).batch(1).tokens[0].tolist() == [491, 477, 101, 209]
    assert task_of(ramp, "swap-numbers", context=4, seed=7).batch(1).tokens[0].tolist() == [
        303,
        304,
        305,
        306,
    ]


def test_a_row_is_a_window_of_the_text_and_its_labels_are_the_next_tokens(ramp):
    batch = task_of(ramp, context=7).batch(2)
    assert batch.tokens.shape == (16, 7)
    assert {array.dtype for array in (batch.tokens, batch.labels, batch.segments)} == {np.dtype("int64")}
    assert (batch.tokens == batch.tokens[:, :1] + np.arange(7)).all()
    assert (batch.labels == batch.tokens + 1).all()
    assert not batch.segments.any()


@pytest.mark.parametrize("context", [1000, 500, 333, 200, 37, 10, 3])
def test_an_epoch_visits_every_window_once(ramp, context):
    task, windows = task_of(ramp, rows=7, context=context), 1000 // context
    offsets = np.concatenate([task.batch(step).tokens[:, 0] for step in range(3 * windows // 7 + 1)])
    for epoch in offsets[: 3 * windows].reshape(3, windows):
        assert sorted(epoch) == list(range(0, windows * context, context))
    assert task.steps_per_epoch == windows / 7


def test_each_epoch_and_each_seed_has_an_unrelated_order(ramp):
    first, second = (task_of(ramp, rows=500, context=2).batch(step).tokens[:, 0] for step in (0, 1))
    reseeded = task_of(ramp, rows=500, context=2, seed=1).batch(0).tokens[:, 0]
    correlations = np.corrcoef([np.arange(500), first, second, reseeded, np.roll(first, 1)])
    assert np.abs(correlations - np.eye(5)).max() < 4 / np.sqrt(500)


def test_any_window_is_as_likely_in_any_place(ramp):
    orders = task_of(ramp, rows=10 * 2000, context=100).batch(0).tokens[:, 0] // 100
    table = stats.contingency.crosstab(np.arange(len(orders)) % 10, orders).count
    assert stats.chi2_contingency(table).pvalue > 1e-3


@pytest.mark.parametrize("control", ["none", "unigram", "swap-numbers+isolate-2"])
def test_a_batch_depends_on_neither_batch_size_nor_reader(ramp, control):
    small = task_of(ramp, control, rows=4, context=10)
    copy = pickle.loads(pickle.dumps(small))
    with ThreadPoolExecutor(4) as pool:
        backwards = list(pool.map(copy.batch, reversed(range(60))))
    together = task_of(ramp, control, rows=240, context=10).batch(0)
    assert (np.concatenate([batch.tokens for batch in reversed(backwards)]) == together.tokens).all()
    assert (np.concatenate([small.batch(step).labels for step in range(60)]) == together.labels).all()


def test_held_out_rows_are_spread_over_their_split_and_are_the_same_for_every_seed(ramp):
    one, other = (task_of(ramp, "unigram", context=10, seed=seed).held_out(4) for seed in (0, 1))
    assert one["held_out_original"].tokens[:, 0].tolist() == [500, 600, 700, 800]
    assert (one["held_out"].tokens == other["held_out"].tokens).all()
    assert (one["held_out"].tokens != one["held_out_original"].tokens).any()


def test_no_held_out_window_is_used_twice(ramp):
    batches = task_of(ramp, context=10).held_out(1000)
    assert list(batches) == ["held_out"]
    assert batches["held_out"].tokens.ravel().tolist() == list(range(500, 900))


def test_the_original_held_out_text_has_no_cuts(ramp):
    batches = task_of(ramp, "context-2").held_out(4)
    assert batches["held_out"].label_count == 4 * 16
    assert IGNORE not in batches["held_out_original"].labels


def test_a_held_out_split_shorter_than_a_window_is_one_short_row(ramp):
    assert task_of(ramp, context=600).held_out(8)["held_out"].tokens.tolist() == [list(range(500, 900))]


def test_a_store_with_nothing_held_out_has_no_held_out_batch(tmp_path):
    store = write_store(tmp_path, vocabulary_of(numbers=100, words=0), np.arange(100), np.arange(0))
    assert task_of(store).held_out(8) == {}


def test_a_store_shorter_than_one_window_is_refused(ramp):
    with pytest.raises(UserError, match="1,001 training tokens, too few"):
        task_of(ramp, context=1001)


def test_number_counts_are_those_of_the_training_split(tmp_path):
    store = store_of(tmp_path, vocabulary_of(numbers=4, words=0), [0, 0, 3, 4, 5, 0, 2], [1, 1, 1])
    assert task_of(store, context=2).number_counts == [3, 0, 1, 1]


def test_offsets_hold_past_two_to_the_32(tmp_path):
    """The store is a hole, which reads as the number 0, but for the stretches that step 5 should read."""
    small = store_of(tmp_path, vocabulary_of(numbers=1000, words=0), [0])
    store, draws = stretch(small, tokens=10**10, numbers=10**10), 5 * 16 + np.arange(16)
    offsets = 32 * permuted(draws, (10**10 - 1) // 32, hashed("order", 0, 0 * draws))
    starts = below(10**10 - 32, "swap", 0, draws)
    assert min(offsets.max(), starts.max()) > 2**32
    text = 1 + np.arange(16 * 33, dtype="<u2").reshape(16, 33)
    for name, places, rows in (("train.tokens", offsets, text), ("train.numbers", starts, text + 1)):
        with (tmp_path / name).open("r+b") as file:
            for place, row in zip(places, rows, strict=True):
                file.seek(2 * place)
                file.write(row.tobytes())
    assert (task_of(store).batch(5).labels == text[:, 1:]).all()
    assert (task_of(store, "swap-numbers").batch(5).labels == text[:, 1:] + 1).all()
