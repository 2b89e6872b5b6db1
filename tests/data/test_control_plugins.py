"""A user's own control is read like ours, and a faulty one is refused by name."""

import json

import numpy as np
import pytest

import numscope
from numscope.__main__ import main
from numscope.core import plugins
from numscope.data.audit import audit
from numscope.data.baselines import frequency
from numscope.data.controls import Perturbation
from numscope.data.planted import plant
from numscope.errors import UserError
from support.corpora import first_word, store_of, task_of, vocabulary_of

VOCABULARY = vocabulary_of(numbers=50, words=5)


@pytest.fixture(autouse=True)
def _forget_plugins():
    controls, loaded = set(plugins.CONTROLS), set(plugins.LOADED)
    yield
    for registry, before in ((plugins.CONTROLS, controls), (plugins.LOADED, loaded)):
        for name in set(registry) - before:
            del registry[name]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """A third of the tokens are numbers, but the first 500 are all words."""
    random = np.random.default_rng(0)
    words = first_word(VOCABULARY) + random.integers(5, size=3000)
    is_number = (random.random(3000) < 1 / 3) & (np.arange(3000) >= 500)
    tokens = np.where(is_number, random.integers(50, size=3000), words)
    return store_of(tmp_path_factory.mktemp("plugins") / "store", VOCABULARY, tokens, tokens[-500:])


def windows(batch):
    return np.column_stack([batch.tokens, batch.labels[:, -1]])


def mirrored(batch):
    rows = windows(batch)
    for row in rows:
        row[row < 50] = row[row < 50][::-1]
    return rows


def yielding(rows):
    for row in rows:
        yield row.numbers[::-1]


@pytest.mark.parametrize(
    "mirror",
    [
        lambda rows: [row.numbers[::-1] for row in rows],
        lambda rows: [row.numbers.tolist()[::-1] for row in rows],
        lambda rows: np.concatenate([row.numbers[::-1] for row in rows]),
        yielding,
    ],
    ids=["arrays", "lists", "flat", "generator"],
)
def test_a_control_replaces_the_numbers_of_training_and_held_out_rows(store, mirror):
    numscope.control("mirror")(mirror)
    task = task_of(store, "mirror")
    assert (windows(task.batch(2)) == mirrored(task.original(2))).all()
    held_out = task.held_out(8)
    assert (windows(held_out["held_out"]) == mirrored(held_out["held_out_original"])).all()


def test_a_control_joins_a_segment_rule(store):
    numscope.control("mirror")(yielding)
    joined = task_of(store, "isolate-1+mirror").batch(1)
    assert (joined.tokens == task_of(store, "mirror").batch(1).tokens).all()
    assert (joined.segments == task_of(store, "isolate-1").batch(1).segments).all()


def test_a_rows_generator_depends_on_the_seed_and_the_rows_index_alone(store):
    numscope.control("uniform")(lambda rows: [row.rng.integers(50, size=len(row.numbers)) for row in rows])
    task = task_of(store, "uniform", rows=4)
    together = task_of(store, "uniform", rows=400).batch(0).tokens
    assert (np.concatenate([task.batch(step).tokens for step in range(100)]) == together).all()
    reseeded = task_of(store, "uniform", rows=400, seed=1).batch(0).tokens
    starts = [tuple(row[row < 50][:5]) for row in (*together, *reseeded) if np.sum(row < 50) >= 5]
    assert len(set(starts)) == len(starts) > 500


def test_the_baselines_and_the_audit_measure_what_the_control_does(store):
    numscope.control("sevens")(lambda rows: np.full(rows.lengths.sum(), 7))
    task = task_of(store, "sevens")
    assert np.flatnonzero(frequency(task, 2000)).tolist() == [7]
    result = audit(task)
    assert result.after.frequency_distance == pytest.approx(49 / 50, abs=0.02)
    assert (result.after.next_number.bits, result.other_tokens_changed) == (0, 0)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda rows: None, "None in place of a list"),
        (lambda rows: [row.rng.shuffle(row.numbers) for row in rows], "None for a row of"),
        (lambda rows: [row.numbers for row in rows][1:], "63 items for 64 rows"),
        (lambda rows: [row.numbers[1:] for row in rows], r"shape \(\d+,\) for a row of"),
        (lambda rows: np.array([7]), "1 ids for"),
        (lambda rows: [row.numbers / 1 for row in rows], "float64"),
        (lambda rows: [row.numbers > 3 for row in rows], "bool"),
        (lambda rows: [row.numbers - 1 for row in rows], "-1 is outside the vocabulary"),
        (lambda rows: [row.numbers * 2 for row in rows], "98 is outside the vocabulary"),
        (lambda rows: [row.numbers + 3 for row in rows], "52 is '<end>'"),
        (lambda rows: rows.nothing, r"test_control_plugins.py, line \d+: AttributeError"),
        (lambda numbers, rng: numbers, "missing 1 required"),
        (lambda rows: [np.random.permutation(row.numbers) for row in rows], "row.rng"),
        (lambda rows: rows.tokens[rows.is_number][::-1], "that row alone"),
    ],
)
def test_a_faulty_control_is_refused_with_its_name_and_the_cause(store, function, cause):
    numscope.control("faulty")(function)
    with pytest.raises(UserError, match=f"The control faulty .*{cause}"):
        task_of(store, "faulty")


@pytest.mark.parametrize(
    "array",
    [
        lambda rows: rows.split.tokens,
        lambda rows: rows.split.numbers,
        lambda rows: rows.split.counts,
        lambda rows: rows.split.number_offsets,
        lambda rows: rows.vocabulary.is_digits,
        lambda rows: rows.is_number,
        lambda rows: next(iter(rows)).tokens,
    ],
)
def test_a_control_cannot_write_to_the_store_or_the_text(store, array):
    numscope.control("writer")(lambda rows: array(rows).fill(0))
    with pytest.raises(UserError, match=r"The control writer failed .*read-only"):
        task_of(store, "writer")


@pytest.mark.parametrize("name", ["none", "original", "isolate-1", "context-08"])
def test_a_control_cannot_take_a_reserved_name(name):
    numscope.control(name)(yielding)
    with pytest.raises(UserError, match=f"{name}.*reserved"):
        Perturbation.parse(name)


def test_a_control_is_unknown_until_its_file_is_given(tmp_path, capsys):
    plant(tmp_path / "store", numbers=40, documents=500)
    (file := tmp_path / "mine.py").write_text(
        "import numscope\n"
        "@numscope.control('mine')\n"
        "def mirror(rows):\n"
        "    return [row.numbers[::-1] for row in rows]\n"
    )
    data = ["--data.store", str(tmp_path / "store"), "--data.perturbation", "mine+isolate-1"]
    command = ["inspect", "laptop/planted", *data, "--audit", "--json"]
    assert main(command) == 2
    assert "--plugin FILE" in capsys.readouterr().err
    assert main([*command, "--plugin", str(file)]) == 0
    result = json.loads(capsys.readouterr().out)["audit"]
    assert (result["perturbation"], result["after"]["most_numbers_in_segment"]) == ("mine+isolate-1", 1)
    assert result["numbers_changed"] > 0.8
