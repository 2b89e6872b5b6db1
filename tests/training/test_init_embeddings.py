import numpy as np
import pytest

from numscope.cli import main
from numscope.experiment.run_folder import RunFolder, Status
from support.training import assert_identical, command, tiny_store, weights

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
    first, last = map(np.load, RunFolder(tmp_path / "run").embeddings().values())
    assert np.array_equal(first, np.load(given)) and (last != first).all()


def test_frozen_embeddings_never_move_even_over_a_resume_without_their_source(tmp_path, given):
    keys, table = {"init__embeddings": given, "init__frozen": True}, np.load(given)
    assert train(tmp_path, "whole", **keys) == train(tmp_path, "resumed", **keys) == 0
    (tmp_path / "resumed/checkpoints/step-12.safetensors").unlink()
    RunFolder(tmp_path / "resumed").set_status(Status("stopped"))
    given.unlink()
    assert train(tmp_path, "resumed", **keys) == 0
    assert_identical(tmp_path / "resumed", tmp_path / "whole")
    assert np.array_equal(weights(tmp_path / "whole")["embedding.weight"][:NUMBERS], table)
    losses = [row["train/loss"] for row in RunFolder(tmp_path / "whole").metrics()[1:]]
    assert losses[-1] < losses[0]


def test_embeddings_that_do_not_fit_are_refused_before_anything_is_written(tmp_path, given, capsys):
    assert train(tmp_path, "run", init__embeddings=given, model__width=16) == 2
    assert "20 numbers of width 32, and this run 20 of width 16" in capsys.readouterr().err
    assert train(tmp_path, "run", init__frozen=True) == 2
    assert not (tmp_path / "run/run.json").exists()


@pytest.mark.parametrize("source", ["first", "first/checkpoints/step-12.safetensors"])
def test_a_run_or_a_checkpoint_gives_its_numbers_however_few(store, tmp_path, source):
    assert main(command(store, tmp_path / "first")) == 0
    assert main(command(store, tmp_path / "second", seed=1, init__embeddings=tmp_path / source)) == 0
    given, taken = (RunFolder(tmp_path / name).embeddings() for name in ("first", "second"))
    assert len(np.load(taken[0])) == 8 and np.array_equal(np.load(taken[0]), np.load(given[12]))
