"""The baselines, against naive versions and against the planted channels."""

from collections import Counter

import numpy as np
import pytest

from numscope.data import baselines
from numscope.data.baselines import BaselineConfig, embed
from numscope.data.batch import IGNORE
from numscope.data.planted import plant
from numscope.errors import UserError
from numscope.probes import probe_embeddings
from support.corpora import first_word, store_of, task_of, vocabulary_of


def embedded(task, method, **options):
    return embed(task, BaselineConfig(method, **options).resolved(task, model_width=16))


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Word n is rarer than word n - 1. The number 9 never occurs."""
    vocabulary, random = vocabulary_of(numbers=10, words=12), np.random.default_rng(0)
    words = np.repeat(first_word(vocabulary) + np.arange(12), np.arange(70, 10, -5))
    tokens = random.permutation(np.concatenate([words, random.integers(9, size=200)]))
    return store_of(tmp_path_factory.mktemp("small"), vocabulary, tokens)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return {
        channel: plant(tmp_path_factory.mktemp(channel), channels=[channel], numbers=200, documents=10_000)
        for channel in ("word", "number")
    }


def naive_segments(batch):
    for tokens, labels, segments in zip(batch.tokens, batch.labels, batch.segments, strict=True):
        for segment in np.unique(segments):
            last_label = labels[segments == segment][-1]
            yield tokens[segments == segment].tolist() + ([] if last_label == IGNORE else [last_label])


@pytest.mark.parametrize("control", ["none", "unigram"])
def test_frequency_is_the_log_count_of_what_training_reads(small, control):
    task = task_of(small, control, rows=10)
    counts = Counter(task.batch(0).tokens.ravel().tolist())
    expected = [[np.log(1 + counts[number])] for number in range(10)]
    np.testing.assert_allclose(embedded(task, "frequency", tokens=320), expected, rtol=1e-6)


@pytest.mark.parametrize("control", ["none", "context-3", "swap-numbers+isolate-1"])
def test_ppmi_matches_a_naive_count_and_an_exact_svd(small, control, monkeypatch):
    monkeypatch.setattr(baselines, "CHUNK_TOKENS", 100)
    task = task_of(small, control, rows=20)
    kept = [*range(12), *range(first_word(small.vocabulary), first_word(small.vocabulary) + 8)]
    counts = np.zeros((len(kept), len(kept)))
    for segment in naive_segments(task.batch(0)):
        for i, one in enumerate(segment):
            for j, other in enumerate(segment):
                if 0 < abs(i - j) <= 4 and one in kept and other in kept:
                    counts[kept.index(one), kept.index(other)] += 1
    with np.errstate(divide="ignore", invalid="ignore"):
        pmi = np.log(counts * counts.sum() / np.outer(counts.sum(0), counts.sum(1)))
    u, s, _ = np.linalg.svd(np.where(pmi > 0, pmi, 0))
    expected = u[:10, :6] * np.sqrt(s[:6])

    found = embedded(task, "ppmi", tokens=640, width=6, window=4, vocabulary=8)
    np.testing.assert_allclose(found @ found.T, expected @ expected.T, atol=1e-4)


@pytest.mark.parametrize("control", ["none", "context-3", "isolate-1"])
def test_word2vecs_sentences_are_the_segments(small, control):
    batch = task_of(small, control).batch(0)
    assert baselines._sentences(batch) == [segment for segment in naive_segments(batch) if len(segment) > 1]


def test_a_segment_too_long_for_gensim_is_passed_in_pieces(small, monkeypatch):
    monkeypatch.setattr(baselines, "LONGEST_SENTENCE", 20)
    assert [len(sentence) for sentence in baselines._sentences(task_of(small, rows=1).batch(0))] == [20, 13]


@pytest.mark.parametrize("method", ["ppmi", "word2vec"])
@pytest.mark.parametrize(
    ("channel", "keeps", "removes"),
    [("word", "isolate-1", "swap-numbers"), ("number", "swap-numbers", "isolate-1")],
)
def test_a_baseline_finds_a_planted_channel_unless_a_control_removes_it(planted, method, channel, keeps, removes):
    kept, removed = (
        probe_embeddings(embedded(task_of(planted[channel], control), method), periods=[10]).periods[10].kappa
        for control in (keeps, removes)
    )
    assert kept > 50
    assert abs(removed) < 10


@pytest.mark.parametrize("method", ["frequency", "ppmi", "word2vec"])
def test_a_baseline_depends_on_the_seed_and_not_on_the_batch_size(small, method):
    first, again, reseeded = (
        embedded(task_of(small, "unigram", rows=rows, seed=seed), method) for rows, seed in [(4, 0), (9, 0), (4, 1)]
    )
    assert np.isfinite(first).all()
    assert (first == again).all()
    assert (first != reseeded).any()


def test_a_ppmi_matrix_larger_than_any_memory_is_refused(tmp_path):
    vocabulary = vocabulary_of(numbers=10, words=1_000_000)
    task = task_of(store_of(tmp_path, vocabulary, np.arange(len(vocabulary))))
    with pytest.raises(UserError, match=r"Lower baseline\.vocabulary"):
        BaselineConfig("ppmi", vocabulary=10**6).resolved(task, model_width=16)
