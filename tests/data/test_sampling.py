import pickle
from collections import Counter

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import mutual_info_score

from numscope.data import baselines, store, text
from numscope.data.audit import audit
from numscope.data.sampling import index_file
from numscope.errors import UserError
from support.corpora import first_word, store_of, task_of, vocabulary_of

NUMBERS, CONTEXT = 20, 6
VOCABULARY = vocabulary_of(NUMBERS, words=5000)
WORD = first_word(VOCABULARY)
COUNTS = [0 if n == 7 else 1000 // (n + 1) ** 2 + 1 for n in range(NUMBERS)]
ANCHORED = pytest.mark.parametrize("sampling", ["numbers", "balanced"])


@pytest.fixture(autouse=True)
def _small_pool_and_own_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(text, "POOL_TOKENS", 2**18)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def lone(tmp_path):
    """Each number stands alone, among words that say which occurrence it is."""
    numbers = np.random.default_rng(0).permutation(np.repeat(np.arange(NUMBERS), COUNTS))
    tokens = np.repeat(WORD + np.arange(len(numbers))[:, None], 2 * CONTEXT + 1, axis=1)
    tokens[:, CONTEXT] = numbers
    return store_of(tmp_path / "lone", VOCABULARY, tokens.ravel(), tokens[:200].ravel())


def windows_of(batch):
    return np.column_stack([batch.tokens, batch.labels[:, -1]])


def anchors(task, step=0):
    """Each row's number, its place in the row, and its occurrence."""
    windows = windows_of(task.batch(step))
    rows, places = np.nonzero(windows < NUMBERS)
    assert rows.tolist() == list(range(len(windows)))
    return windows[rows, places], places, windows.max(axis=1) - WORD


def test_an_epoch_of_numbers_anchors_every_occurrence_once_at_a_uniform_place(lone):
    task = task_of(lone, rows=sum(COUNTS), context=CONTEXT, sampling="numbers")
    (_, places, first), (_, _, second) = anchors(task), anchors(task, 1)
    assert sorted(first) == sorted(second) == list(range(sum(COUNTS))) and (first != second).any()
    assert stats.chisquare(np.bincount(places, minlength=CONTEXT + 1)).pvalue > 0.001


def test_balanced_anchors_each_number_equally_often_and_goes_through_its_occurrences(lone):
    numbers, _, occurrences = anchors(task_of(lone, rows=19 * 60, context=CONTEXT, sampling="balanced"))
    assert Counter(numbers.tolist()) == {n: 60 for n in range(NUMBERS) if n != 7}
    for n in set(numbers):
        uses = Counter(occurrences[numbers == n].tolist())
        assert len(uses) == min(60, COUNTS[n]) and max(uses.values()) - min(uses.values()) <= 1


@ANCHORED
@pytest.mark.parametrize("control", ["none", "unigram", "swap-numbers", "isolate-1", "context-2"])
def test_a_row_depends_on_its_index_and_the_seed_alone(lone, sampling, control):
    whole, halves, other = (
        task_of(lone, control, rows=rows, context=CONTEXT, seed=seed, sampling=sampling)
        for rows, seed in ((16, 0), (8, 0), (16, 1))
    )
    batch, original = whole.batch(500), whole.original(500)
    assert np.array_equal(batch.tokens[8:], pickle.loads(pickle.dumps(halves)).batch(1001).tokens)
    assert not np.array_equal(batch.tokens, other.batch(500).tokens)
    assert np.array_equal(np.maximum(batch.tokens, NUMBERS), np.maximum(original.tokens, NUMBERS))
    assert np.array_equal(whole.held_out(9)["held_out"].tokens, other.held_out(9)["held_out"].tokens)


@pytest.mark.parametrize("control", ["unigram", "swap-numbers"])
def test_a_replacement_keeps_the_flat_frequencies_of_balanced_rows(lone, control):
    task = task_of(lone, control, rows=4000, context=CONTEXT, sampling="balanced")
    counts = np.bincount(anchors(task)[0], minlength=NUMBERS)
    assert counts[7] == 0 and stats.chisquare(np.delete(counts, 7)).pvalue > 0.001
    found = audit(task)
    assert found.numbers_changed == pytest.approx(18 / 19, abs=0.03)
    assert max(found.before.frequency_distance, found.after.frequency_distance) < 2 * found.frequency_noise


def test_swapped_numbers_keep_their_order_in_short_rows(tmp_path):
    """The text's numbers count round and round, which a run of numbers from two places would break."""
    tokens = np.full((900, 12), WORD)
    tokens[:, :3] = np.arange(2700).reshape(900, 3) % NUMBERS
    task = task_of(store_of(tmp_path / "s", VOCABULARY, tokens.ravel()), "swap-numbers", context=4, sampling="numbers")
    swapped, original = (task.read(0, 500, control) for control in (task.perturbation, type(task.perturbation)()))
    assert all((np.diff(row[row < NUMBERS]) % NUMBERS == 1).all() for row in windows_of(swapped))
    assert (swapped.tokens != original.tokens).any(axis=1).mean() > 0.7


def phrases(path, permuted=False):
    """Text like `a 15 a a` and `b 1 2 b`: a number has words of its kind, and the commonest ones come in pairs."""
    random = np.random.default_rng(0)
    is_pair = random.random(40_000) < 0.5
    tokens = np.repeat(WORD + is_pair[:, None], 4, axis=1)
    tokens[:, 1] = np.where(is_pair, random.integers(2, size=len(is_pair)), random.integers(NUMBERS, size=len(is_pair)))
    tokens[is_pair, 2] = random.integers(2, 4, size=is_pair.sum())
    if permuted:
        tokens[tokens < NUMBERS] = random.permutation(tokens[tokens < NUMBERS])
    return store_of(path, VOCABULARY, tokens.ravel())


@ANCHORED
@pytest.mark.parametrize("context", [2, 8])
def test_swapped_numbers_tell_nothing_of_their_words_and_keep_the_sampled_frequencies(tmp_path, sampling, context):
    task = task_of(phrases(tmp_path / "s"), "swap-numbers", rows=30_000, context=context, sampling=sampling)
    before, after = windows_of(task.original(0)), windows_of(task.batch(0))
    for number, word in ((np.s_[:, 1:], np.s_[:, :-1]), (np.s_[:, :-1], np.s_[:, 1:])):
        beside = (before[number] < NUMBERS) & (before[word] >= WORD)
        had, left = (mutual_info_score(rows[number][beside], rows[word][beside]) for rows in (before, after))
        assert left < 0.02 * had
    shares = [np.bincount(rows[rows < NUMBERS]) / (rows < NUMBERS).sum() for rows in (before, after)]
    assert np.abs(np.subtract(*shares)).sum() / 2 < 0.03


@ANCHORED
def test_the_audit_finds_text_with_permuted_numbers_at_its_chance_level(tmp_path, sampling):
    found = audit(task_of(phrases(tmp_path / "s", permuted=True), context=2, sampling=sampling)).before
    for measure in (found.words[-1], found.words[1], found.words[2], found.next_number):
        assert measure.bits == pytest.approx(measure.shuffled, abs=0.003)


@pytest.mark.parametrize("sampling", ["sequential", "numbers", "balanced"])
def test_the_audit_takes_no_recopied_stretch_for_a_link_between_numbers(tmp_path, sampling):
    """The numbers are independent, and so few that `swap-numbers` copies most of their pairs more than once."""
    vocabulary = vocabulary_of(numbers=100, words=1)
    tokens = np.random.default_rng(0).integers(100, size=5000)
    task = task_of(store_of(tmp_path / "s", vocabulary, tokens), "swap-numbers", context=2, sampling=sampling)
    found = audit(task).after.next_number
    assert found.pairs > 1500 and found.bits == pytest.approx(found.shuffled, abs=0.04)


@ANCHORED
@pytest.mark.parametrize("control", ["none", "isolate-1"])
def test_the_audit_finds_unchanged_frequencies_at_their_chance_level(tmp_path, sampling, control):
    found = audit(task_of(phrases(tmp_path / "s"), control, context=2, sampling=sampling))
    assert max(found.before.frequency_distance, found.after.frequency_distance) < 2 * found.frequency_noise


def test_the_audit_counts_a_repeated_occurrence_once(lone):
    task = task_of(lone, context=CONTEXT, sampling="balanced")
    _, _, occurrences = anchors(task_of(lone, rows=task.windows, context=CONTEXT, sampling="balanced"))
    assert 0 < audit(task).before.words[1].pairs <= len(set(occurrences)) < task.windows / 2


@ANCHORED
def test_a_large_split_gives_the_same_rows_from_an_index_in_the_cache(lone, sampling, monkeypatch):
    def rows():
        return task_of(lone, rows=300, context=CONTEXT, sampling=sampling).batch(3).tokens

    in_memory, file = rows(), index_file(lone, lone.train)
    assert not file.exists()
    monkeypatch.setattr(store, "SMALL_SPLIT", 0)
    monkeypatch.setattr("numscope.data.sampling.CHUNK_TOKENS", 1000)
    assert np.array_equal(rows(), in_memory)
    written = file.stat().st_mtime_ns
    assert np.array_equal(rows(), in_memory) and file.stat().st_mtime_ns == written

    file.write_bytes(bytes(file.stat().st_size))
    with pytest.raises(UserError, match=r"int64 is damaged\. Remove it"):
        rows()


@ANCHORED
def test_rows_stay_inside_the_text_and_text_without_numbers_is_refused(tmp_path, sampling):
    edges = store_of(tmp_path / "edges", VOCABULARY, [1, *[WORD] * 20, 2], held_out=[WORD] * 9)
    task = task_of(edges, rows=50, context=CONTEXT, sampling=sampling)
    assert set(anchors(task)[0]) == {1, 2} and task.held_out(4) == {}
    with pytest.raises(UserError, match="no number token to place a row around"):
        task_of(store_of(tmp_path / "words", VOCABULARY, [WORD] * 99), sampling=sampling)


def test_counts_by_position_are_the_singular_vectors_of_a_naive_count(tmp_path):
    tokens = np.random.default_rng(0).choice([*range(NUMBERS), *range(WORD, WORD + 9)], size=4001)
    task = task_of(store_of(tmp_path / "s", VOCABULARY, tokens), "context-8", context=20)
    counts = np.zeros((NUMBERS, 5, WORD + 9))
    for start in range(0, 4000, 20):
        for segment in np.split(tokens[start : start + 21], [8, 16]):
            for i, j in np.ndindex(len(segment), len(segment)):
                if segment[i] < NUMBERS and 0 < abs(j - i) <= 2:
                    counts[segment[i], j - i, segment[j]] += 1
    counts = counts.reshape(NUMBERS, -1)
    expected = np.linalg.svd(np.sqrt(counts / counts.sum(axis=1, keepdims=True)))[0][:, :6]
    found = baselines.positions(task, 4000, width=6, vocabulary=100)
    np.testing.assert_allclose(np.abs(found.T @ expected), np.eye(6), atol=1e-4)
