"""The planted corpus holds what its recipe says, and nothing else."""

import json

import numpy as np
import pytest
from scipy import stats

from numscope.__main__ import main
from numscope.data import planted
from numscope.data.planted import CHANNELS, CUES, WORDS, plant
from numscope.data.store import Store


def fields(store):
    """The cue, the first word, A, the second word and B of each document, read from its text."""
    text = "".join(store.vocabulary.pieces[token] for token in store.train.tokens.tolist())
    documents = [document.split() for document in text.split(".")[:-1]]
    assert all(len(set(words[:4])) == 1 and set(words[4:10] + words[14:]) == {"and"} for words in documents)
    return np.array(
        [
            (CUES.index(words[3]), WORDS.index(words[10]), int(words[11]), WORDS.index(words[13]), int(words[12]))
            for words in documents
        ]
    ).T


def independent(x, y):
    return stats.chi2_contingency(stats.contingency.crosstab(x, y).count).pvalue > 1e-4


@pytest.mark.parametrize("frequencies", ["flat", "peaked"])
@pytest.mark.parametrize("channels", [(), ("word",), ("number",), ("far",), CHANNELS])
def test_a_channel_gives_the_last_digit_when_on_and_nothing_when_off(tmp_path, channels, frequencies):
    store = plant(tmp_path, channels=channels, frequencies=frequencies, documents=5000)
    cue, word_of_a, a, word_of_b, b = fields(store)
    carriers = [("word", word_of_a, a), ("word", word_of_b, b), ("number", b % 10, a), ("far", cue, a)]
    for channel, carrier, number in carriers:
        assert (carrier == number % 10).all() if channel in channels else independent(carrier, number % 10)
        assert frequencies == "peaked" or independent(carrier, number // 50)


@pytest.mark.parametrize("channels", [(), CHANNELS])
def test_flat_frequencies_are_flat(tmp_path, channels):
    counts = plant(tmp_path, channels=channels, documents=20_000).train.counts
    assert stats.chisquare(counts[:500]).pvalue > 1e-3


@pytest.mark.parametrize("channels", [(), CHANNELS])
def test_peaked_frequencies_fall_with_size_and_rise_with_roundness(tmp_path, channels):
    counts = plant(tmp_path, channels=channels, frequencies="peaked", numbers=200, documents=20_000).train.counts
    peaks = [8 if n % 100 == 0 else 4 if n % 10 == 0 else 2 if n % 5 == 0 else 1 for n in range(200)]
    expected = peaks / np.sqrt(np.arange(200) + 10)
    assert stats.chisquare(counts[:200], expected * counts[:200].sum() / expected.sum()).pvalue > 1e-3


def test_the_seed_alone_decides_the_text(tmp_path, monkeypatch):
    first, reseeded = (plant(tmp_path / str(seed), documents=500, seed=seed) for seed in (0, 1))
    monkeypatch.setattr(planted, "DOCUMENTS_IN_A_BLOCK", 33)
    assert plant(tmp_path / "again", documents=500).fingerprint == first.fingerprint != reseeded.fingerprint


def test_the_command_reports_what_it_wrote(tmp_path, capsys):
    assert main(["plant", "--out", str(tmp_path), "--channels", "none", "--documents", "100", "--json"]) == 0
    report, store = json.loads(capsys.readouterr().out), Store.open(tmp_path)
    assert (report["channels"], report["documents"], report["number_tokens"]) == ([], 100, 200)
    assert report["tokens"] + 100 == len(store.train.tokens) + len(store.held_out.tokens)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--channels", "words"], "Did you mean word"),
        (["--numbers", "55"], "multiple of 10"),
        (["--documents", "0"], "at least 50"),
        (["--seed", "-1"], "from 0"),
        ([], "never overwritten"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(tmp_path, capsys, flags, message):
    (tmp_path / "notes.txt").write_text("mine")
    assert main(["plant", "--out", str(tmp_path), *flags]) == 2
    assert message in capsys.readouterr().err
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]
