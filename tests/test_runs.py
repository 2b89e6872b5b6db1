"""`numscope.train`, `open_run` and `open_sweep`."""

import json
import logging
import sys

import numpy as np
import pytest

import numscope
from numscope.errors import UserError
from numscope.experiment.run_writer import RunWriter
from numscope.experiment.sweep_folder import Sweep
from numscope.sweeps.planning import LaunchPlan
from numscope.sweeps.sweep import SweepSpec
from support.sweeps import write_yaml
from support.training import NUMBERS, TINY, tiny_store


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return TINY | {"data.store": tiny_store(tmp_path_factory.mktemp("stores") / "chain")}


@pytest.fixture(scope="module")
def run(settings, tmp_path_factory):
    return numscope.train("laptop/text", settings | {"seed": 3}, out=tmp_path_factory.mktemp("api") / "run")


@pytest.fixture
def unconfigured_logger(monkeypatch):
    logger = logging.getLogger("numscope")
    monkeypatch.setattr(logger, "handlers", [])
    logger.setLevel(logging.NOTSET)
    yield logger
    logger.setLevel(logging.INFO)


def test_train_returns_the_run_that_open_run_opens(run):
    assert run == numscope.open_run(str(run.path))
    assert run.finished and run.config["seed"] == 3 and run.steps == [0, 6, 12] and run.report.is_file()


def test_metrics_has_a_row_for_each_logged_step_and_the_columns_of_the_file(run):
    rows, frame = [json.loads(line) for line in (run.path / "metrics.jsonl").read_text().splitlines()], run.metrics()
    assert list(frame["step"]) == list(range(13)) and set(frame) == {key for row in rows for key in row}
    assert frame.iloc[-1].to_dict() == rows[-1]


@pytest.mark.parametrize("step", [None, 0])
def test_the_embeddings_and_the_model_of_a_step_agree(run, step):
    assert np.array_equal(run.embeddings(step), run.model(step).embedding.weight[:NUMBERS].detach())
    assert np.array_equal(run.embeddings(step), run.embeddings(12)) == (step is None)


def test_a_step_that_was_not_saved_is_refused_with_those_that_were(run):
    with pytest.raises(UserError, match=r"\[0, 6, 12\]"):
        run.embeddings(5)
    with pytest.raises(UserError, match=r"\[0, 4, 8, 12\]"):
        run.model(5)


def test_a_folder_of_the_wrong_kind_is_refused(run, tmp_path):
    with pytest.raises(UserError, match=r"no run\.json"):
        numscope.open_run(tmp_path)
    with pytest.raises(UserError, match="misspelt does not exist"):
        numscope.open_run(tmp_path / "misspelt")
    with pytest.raises(UserError, match="not a sweep"):
        numscope.open_sweep(run)


def test_train_shows_its_progress_and_warnings(settings, unconfigured_logger, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("numscope.core.terminal.SECONDS_BETWEEN_LINES", -1)
    numscope.train("laptop/text", settings | {"train.steps": 2}, out=tmp_path / "run")
    shown = capsys.readouterr().err
    assert "parameters" in shown and "run: 50%" in shown and "WARNING: Only 8 numbers" in shown


def test_train_leaves_logging_as_the_user_has_set_it(run, settings, unconfigured_logger, capsys):
    unconfigured_logger.setLevel(logging.ERROR)
    numscope.train("laptop/text", settings | {"seed": 3}, out=run.path)
    assert not capsys.readouterr().err and not unconfigured_logger.handlers


def test_several_devices_in_a_notebook_are_refused(settings, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "ps1", "In : ", raising=False)
    with pytest.raises(UserError, match="notebook cannot start"):
        numscope.train("laptop/text", settings | {"train.devices": 2}, out=tmp_path / "run")


def started_sweep(folder, **keys):
    """Plan a sweep, and give each of its runs one logged row."""
    spec = SweepSpec.read(write_yaml(folder / "grid.yaml", **keys), out := folder / "out")
    plan = LaunchPlan.of(spec, Sweep(out))
    out.mkdir(exist_ok=True)
    plan.folder.write(plan.record)
    for entry in plan.record.runs:
        if not (run := RunWriter(plan.folder.run(entry).path)).exists():
            run.path.mkdir(parents=True)
            run.describe(entry.config, {})
            run.append_metrics({"step": 1, "tokens": 5, "train/loss": entry.config["optim"]["lr"]})
    return numscope.open_sweep(out)


def test_a_sweeps_frame_has_a_column_for_each_axis_and_each_key_that_a_variant_sets(tmp_path):
    variants = {"slow": {"optim.lr": 0.001}, "fast": {"optim.lr": 0.1, "model.depth": 3}}
    axes = {"model.arch": ["gdn"], "rate": variants, "train.devices": [1, 2]}
    frame = started_sweep(tmp_path, axes=axes, seeds=[7]).metrics()
    assert len(frame) == 4 and list(frame["optim.lr"]) == list(frame["train/loss"])
    assert frame.iloc[-1].to_dict() == {
        "run": "gdn_fast_devices2_seed7",
        "model.arch": "gdn",
        "rate": "fast",
        "train.devices": 2,
        "model.depth": 3,
        "optim.lr": 0.1,
        "seed": 7,
        "step": 1,
        "tokens": 5,
        "train/loss": 0.1,
    }


def test_an_axis_named_like_a_metric_gets_a_column_of_its_own(tmp_path):
    frame = started_sweep(tmp_path, axes={"tokens": {"few": {"train.tokens": 10}, "many": {}}}).metrics()
    assert list(frame["tokens_variant"]) == ["few", "many"] and list(frame["tokens"]) == [5, 5]


def test_runs_that_left_the_sweep_or_began_before_an_axis_have_their_own_values(tmp_path):
    started_sweep(tmp_path, axes={"model.depth": [2, 3]})
    frame = started_sweep(tmp_path, axes={"optim.name": ["muon", "adamw"]}).metrics()
    assert frame[["run", "optim.name", "model.depth"]].to_numpy().tolist() == [
        ["depth2_seed0", "muon", 2],
        ["adamw_seed0", "adamw", 2],
        ["depth3_seed0", "muon", 3],
    ]


def test_a_sweep_of_the_first_release_has_a_column_for_each_key_that_differs(tmp_path):
    sweep = started_sweep(tmp_path, axes={"model.arch": ["gdn", "lstm"], "data.workers": [0, 1]})
    document = json.loads((file := sweep.path / "sweep.json").read_text())
    file.write_text(json.dumps({key: value for key, value in document.items() if key != "choices"}))
    assert list(sweep.metrics())[:4] == ["run", "model.arch", "data.workers", "seed"]
