import hashlib

import numpy as np
import pytest

import numscope
from numscope.__main__ import main
from numscope.analyses.comparison.conditions import experiment_of, labels
from numscope.core import atomic
from numscope.experiment.run import Run, State
from numscope.experiment.run_writer import RunWriter
from numscope.training.number_embeddings import given_embeddings
from support.planted_runs import edit_metrics, write_run
from support.training import assert_identical, command, figures, tiny_store, weights

NUMBERS = 20


@pytest.fixture
def given(tmp_path):
    np.save(tmp_path / "given.npy", np.random.default_rng(0).normal(size=(NUMBERS, 32)).astype(np.float32))
    return tmp_path / "given.npy"


@pytest.fixture(autouse=True)
def _without_pages(monkeypatch):
    monkeypatch.setattr("numscope.analyses.embeddings.run_report.write_run_report", lambda *_: None)


def train(tmp_path, name, **keys):
    store = tmp_path / "store"
    store = store if store.exists() else tiny_store(store, numbers=NUMBERS)
    return main(command(store, tmp_path / name, log__probe_every_steps=12, **keys))


def test_a_run_starts_from_the_given_embeddings_and_trains_them(tmp_path, given):
    assert train(tmp_path, "run", init__embeddings=given) == 0
    first, last = map(np.load, RunWriter(tmp_path / "run").embedding_files.values())
    assert np.array_equal(first, np.load(given)) and (last != first).all()


def test_frozen_embeddings_never_move_even_over_a_resume_without_their_source(tmp_path, given):
    keys, table = {"init__embeddings": given, "init__frozen": True}, np.load(given)
    assert train(tmp_path, "whole", **keys) == train(tmp_path, "resumed", **keys) == 0
    (tmp_path / "resumed/checkpoints/step-12.safetensors").unlink()
    RunWriter(tmp_path / "resumed").set_state(State.STOPPED)
    given.unlink()
    assert train(tmp_path, "resumed", **keys) == 0
    assert_identical(tmp_path / "resumed", tmp_path / "whole")
    assert np.array_equal(weights(tmp_path / "whole")["embedding.weight"][:NUMBERS], table)
    losses = [row["train/loss"] for row in RunWriter(tmp_path / "whole").rows[1:]]
    assert losses[-1] < losses[0]


def test_an_analysis_of_the_model_says_that_frozen_embeddings_hold_by_construction(tmp_path, given):
    def is_marked(**options):
        return "number_code" in numscope.probe(tmp_path / "run", "layers", periods=[2], **options).to_dict()

    assert train(tmp_path, "run", init__embeddings=given, init__frozen=True) == 0
    assert is_marked() and not is_marked(untrained=True)  # whose table is drawn afresh


def test_embeddings_that_do_not_fit_are_refused_before_anything_is_written(tmp_path, given, capsys):
    assert train(tmp_path, "run", init__embeddings=given, model__width=16) == 2
    assert "20 numbers of width 32, and this run 20 of width 16" in capsys.readouterr().err
    assert train(tmp_path, "run", init__frozen=True) == 2
    assert not (tmp_path / "run/run.json").exists()


@pytest.mark.parametrize("source", ["first", "first/checkpoints/step-12.safetensors"])
def test_a_run_or_a_checkpoint_gives_its_numbers_however_few(store, tmp_path, source):
    assert main(command(store, tmp_path / "first")) == 0
    assert main(command(store, tmp_path / "second", seed=1, init__embeddings=tmp_path / source)) == 0
    given, taken = (RunWriter(tmp_path / name).embedding_files for name in ("first", "second"))
    assert len(np.load(taken[0])) == 8 and np.array_equal(np.load(taken[0]), np.load(given[12]))


def test_embeddings_from_a_diverged_run_come_with_a_warning(tmp_path, caplog):
    edit_metrics(write_run(tmp_path / "first"), lambda row: row | {"train/loss": 490})
    given_embeddings(str(tmp_path / "first"), RunWriter(tmp_path / "second"))
    assert "first is diverged: its loss rose" in caplog.text


def stop_early(run):
    (run / "checkpoints/step-12.safetensors").unlink()
    RunWriter(run).set_state(State.STOPPED)


def as_the_release_wrote_it(run):
    info = RunWriter(run).info
    del info["inputs"]
    atomic.write_json(run / "run.json", info)


def experiments(tmp_path, *names):
    return len({experiment_of(Run.read(tmp_path / name)) for name in names})


@pytest.mark.slow
def test_seeds_are_one_condition_just_if_their_embeddings_had_the_same_content(tmp_path, given):
    np.save(tmp_path / "copy.npy", np.load(given).astype(np.float64))
    assert train(tmp_path, "a", init__embeddings=given) == 0
    assert train(tmp_path, "copy", init__embeddings=tmp_path / "copy.npy", seed=1) == 0
    np.save(given, -np.load(given))
    assert train(tmp_path, "changed", init__embeddings=given, seed=2) == 0
    recorded = RunWriter(tmp_path / "changed").info["inputs"]["init.embeddings"]
    assert recorded == hashlib.sha256(np.load(given).tobytes()).hexdigest()
    assert (experiments(tmp_path, "a", "copy"), experiments(tmp_path, "a", "changed")) == (1, 2)
    runs = [Run.read(tmp_path / name) for name in ("a", "copy", "changed")]
    assert labels([runs[0], runs[2]])[1].text == f"init.embeddings={given} (table {recorded[:8]})"
    assert labels(runs[1:])[1].text == f"init.embeddings={given}"
    as_the_release_wrote_it(tmp_path / "a")
    assert (experiments(tmp_path, "a", "copy"), experiments(tmp_path, "a", "changed")) == (1, 2)


def test_a_run_resumes_with_the_same_embeddings_at_any_path_and_with_no_others(tmp_path, given, capsys):
    assert train(tmp_path, "run", init__embeddings=given) == 0
    expected = figures(run := tmp_path / "run")
    np.save(given, -np.load(given))
    assert train(tmp_path, "run", init__embeddings=given) == 2
    assert "holds other embeddings" in capsys.readouterr().err
    stop_early(run)
    assert train(tmp_path, "run", init__embeddings=run / "embeddings/step-0.npy") == 0
    assert figures(run) == expected


def test_a_run_of_the_release_resumes_as_it_began_with_a_warning(tmp_path, given, capsys):
    assert train(tmp_path, "run", init__embeddings=given) == 0
    expected = figures(run := tmp_path / "run")
    stop_early(run)
    as_the_release_wrote_it(run)
    np.save(given, -np.load(given))
    assert train(tmp_path, "run", init__embeddings=given) == 0
    assert "keeps its own" in capsys.readouterr().err and figures(run) == expected
