import re
from collections import Counter

import numpy as np
import pytest
from llama_models.llama3.tokenizer import Tokenizer
from scipy.stats import chisquare

from numscope.data.addition import AdditionTask, is_held_out
from numscope.data.batch import IGNORE
from numscope.data.config import AdditionConfig
from numscope.errors import UserError

NINE, THREE = AdditionConfig(9, "by-length"), AdditionConfig(3, "bounded-sum")


def problems(task, batch):
    """Each segment's a, b and c, with its tokens and labels, without the row's padding."""
    for tokens, labels, segments in zip(batch.tokens, batch.labels, batch.segments, strict=True):
        for segment in np.unique(segments):
            own = (segments == segment) & (tokens != task.vocabulary.separator_id)
            text = "".join(task.vocabulary.pieces[token] for token in tokens[own])
            a, b, c = map(int, re.fullmatch(r"(\d+)\+(\d+)=(\d+)", text).groups())
            yield a, b, c, tokens[own].tolist(), labels[own].tolist()


def pairs(task, batch):
    return [(a, b) for a, b, *_ in problems(task, batch)]


@pytest.mark.parametrize("digits", [1, 3, 4, 9, 17])
@pytest.mark.parametrize("sampling", ["by-length", "bounded-sum"])
def test_problems_are_true_and_split_as_llama_3_splits_them(digits, sampling):
    task = AdditionTask(AdditionConfig(digits, sampling, "llama3"), rows=40, context=50, seed=0)
    tokenizer = Tokenizer.get_instance()
    for batch in (task.batch(0), task.held_out(10)["held_out"]):
        labelled = 0
        for a, b, _, tokens, labels in problems(task, batch):
            assert tokens == tokenizer.encode(f"{a}+{b}={a + b}", bos=False, eos=False)
            answer = tokenizer.encode(str(a + b), bos=False, eos=True)
            assert labels == [IGNORE] * (len(tokens) - len(answer)) + answer
            labelled += len(answer)
        assert labelled == batch.label_count > 0


def test_the_compact_vocabulary_spells_the_same_problems():
    compact, full = (
        AdditionTask(AdditionConfig(vocabulary=v), rows=30, context=40, seed=1) for v in ("compact", "llama3")
    )
    spelt = [np.array(task.vocabulary.pieces, dtype=object)[task.batch(3).tokens] for task in (compact, full)]
    assert np.array_equal(*spelt)
    assert [compact.vocabulary.pieces[i] for i in compact.vocabulary.number_ids] == [str(n) for n in range(1000)]
    assert {compact.vocabulary.pieces[i] for i in compact.vocabulary.digit_ids} == {
        full.vocabulary.pieces[i] for i in full.vocabulary.digit_ids
    }


@pytest.mark.parametrize("config", [NINE, THREE])
def test_training_never_draws_a_held_out_pair_in_either_order(config):
    task = AdditionTask(config, rows=1500, context=64, seed=5)
    trained = {frozenset(pair) for pair in pairs(task, task.batch(0)) + pairs(task, task.trained_on(300))}
    held_out = {frozenset(pair) for pair in pairs(task, task.held_out(500)["held_out"])}
    assert len(held_out) > 2000 and not trained & held_out


def test_a_tenth_of_the_pairs_are_held_out():
    assert is_held_out(*np.indices((1000, 1000))).mean() == pytest.approx(0.1, abs=0.002)


@pytest.mark.parametrize("context", [12, 20])
def test_packing_leaves_the_operands_lengths_uniform(context):
    task = AdditionTask(NINE, rows=8000, context=context, seed=0)
    lengths = Counter((len(str(a)), len(str(b))) for a, b in pairs(task, task.batch(0)))
    assert len(lengths) == 81 and chisquare(list(lengths.values())).pvalue > 0.001


def test_three_digit_pairs_are_uniform_over_the_sums_up_to_999():
    task = AdditionTask(THREE, rows=2000, context=40, seed=0)
    sums = np.sum(pairs(task, task.batch(0)), axis=1)
    expected = np.arange(1, 1001).reshape(10, 100).sum(1) / 500_500 * len(sums)  # a sum s has s + 1 pairs
    assert sums.max() == 999 and chisquare(np.bincount(sums // 100), expected).pvalue > 0.001


def test_a_batch_depends_on_its_seed_and_step_alone():
    def tokens(seed, *steps):
        task = AdditionTask(NINE, rows=4, context=32, seed=seed)
        return [task.batch(step).tokens.tolist() for step in steps][-1]

    assert tokens(1, 7) == tokens(1, 0, 99, 7)
    assert tokens(1, 7) not in (tokens(2, 7), tokens(1, 8), tokens(7, 1))


def test_a_context_too_short_for_a_problem_is_refused():
    with pytest.raises(UserError, match="up to 12 tokens"):
        AdditionTask(NINE, rows=1, context=11, seed=0)
