from collections import Counter

import numpy as np
import pytest

from numscope.data.batch import IGNORE
from numscope.data.config import ModularConfig
from numscope.data.modular import ModularTask
from numscope.errors import UserError
from numscope.experiment.config_files import load_config


def task_of(n=13, held_out=0.2, rows=10, context=2, seed=0):
    return ModularTask(ModularConfig(n, held_out), rows=rows, context=context, seed=seed)


def pairs_in(batch, n=13):
    """Those with a label, each checked to be a segment of its own with its sum at the second token."""
    assert (batch.segments == np.arange(batch.tokens.shape[1]) // 2).all()
    problems = zip(batch.tokens.reshape(-1, 2).tolist(), batch.labels.reshape(-1, 2).tolist(), strict=True)
    labelled = {place: problem for place, problem in enumerate(problems) if problem[1] != [IGNORE, IGNORE]}
    assert all(labels == [IGNORE, (a + b) % n] for (a, b), labels in labelled.values())
    return [tuple(pair) for pair, _ in labelled.values()]


@pytest.mark.parametrize(("n", "share", "unordered"), [(59, 0.2, 354), (12, 0.5, 39), (2, 0.01, 1), (2, 0.99, 2)])
def test_the_splits_part_the_unordered_pairs_alike_for_every_seed(n, share, unordered):
    task = task_of(n, share)
    held_out, trained = pairs_in(task.held_out(1)["held_out"], n), pairs_in(task.trained_on(1), n)
    every = [(a, b) for a in range(n) for b in range(n)]
    assert sorted(held_out + trained) == every == pairs_in(task.all_inputs(), n)
    assert {(b, a) for a, b in held_out} == set(held_out)
    assert sum(a <= b for a, b in held_out) == unordered
    assert pairs_in(task_of(n, share, seed=5).held_out(1)["held_out"], n) == held_out


def test_with_nothing_held_out_there_is_no_such_split():
    assert task_of(held_out=0).held_out(1) == {}
    assert len(task_of(held_out=0).trained_on(1)) == 13**2


def test_each_epoch_visits_every_training_pair_once_in_an_order_of_its_own():
    task = task_of(rows=5, context=6)
    trained = pairs_in(task.trained_on(1))
    stream = [pair for step in range(30) for pair in pairs_in(task.batch(step))]
    first, second = stream[: len(trained)], stream[len(trained) : 2 * len(trained)]
    assert Counter(first) == Counter(second) == Counter(trained)
    assert first != second


def test_a_batch_depends_on_the_seed_and_the_step_alone():
    walked = [pairs_in(task_of().batch(step)) for step in range(40)]
    assert pairs_in(task_of().batch(13)) == pairs_in(task_of(rows=5, context=4).batch(13)) == walked[13]
    assert pairs_in(task_of(seed=1).batch(13)) != walked[13]


@pytest.mark.parametrize("spare", [0, 7])
def test_a_batch_with_room_for_all_training_pairs_holds_each_once(spare):
    trained = pairs_in(task_of().trained_on(1))
    batch = task_of(rows=len(trained) + spare).batch(3)
    assert len(batch) == len(trained) + spare
    assert pairs_in(batch) == trained


@pytest.mark.parametrize(
    ("key", "value", "complaint"),
    [("modular.n", 1, "data.modular.n"), ("modular.held_out", 1.0, "data.modular.held_out"), ("context", 3, "even")],
)
def test_a_mistake_is_named(key, value, complaint):
    with pytest.raises(UserError, match=complaint):
        load_config([], {"data.task": "modular", f"data.{key}": value})
