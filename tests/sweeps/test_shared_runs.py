"""Sweeps in one parent folder train a run that they share once."""

import shutil

import pytest

from numscope.experiment.run import Run, State
from numscope.experiment.sweep_folder import Sweep
from numscope.sweeps import planning
from numscope.sweeps.planning import LaunchPlan
from numscope.sweeps.sweep import SweepSpec
from support.planted_sweeps import planned, plant, saved

MODELS = {"axes": {"model.arch": ["transformer", "gdn"]}}
CONTROLS = {"axes": {"data.perturbation": ["none", "unigram"]}}


@pytest.fixture(autouse=True)
def _known_code(monkeypatch):
    monkeypatch.setattr(planning, "code_folder", lambda: "code/today")


def begun(plan, code="code/today"):
    return saved(plan).add_job("local", code, plan.todo)


def finished(out, code="code/today"):
    begun(plan := planned(out, **MODELS), code)
    return plant(plan)["transformer_seed0"]


def to_start(plan):
    return [run.name for run in plan.todo]


def test_a_finished_run_is_taken_and_outlives_the_sweep_that_trained_it(tmp_path):
    first = finished(tmp_path / "models")
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken" / "sweep.json").write_text("{")
    plan = planned(tmp_path / "controls", **CONTROLS)
    assert plan.summary() == "controls: 2 runs; 1 finished by another sweep, 1 to start."
    assert not plan.folder.path.exists()

    taken, rows = saved(plan).folder.run(plan.record.runs[0]), first.rows
    assert taken.embeddings_at(100).samefile(first.embeddings_at(100))
    first.rewind(0)
    shutil.rmtree(tmp_path / "models")
    assert Run.read(taken).state is State.FINISHED and taken.rows == rows
    assert planned(tmp_path / "controls", **CONTROLS).summary() == "controls: 2 runs; 1 finished, 1 to start."


@pytest.mark.parametrize(
    "other",
    [
        {"seeds": [1]},
        {"set": {"optim.lr": 0.5}},
        {"set": {"log.probe_every_steps": 7}},
        {"set": {"train.kernels": "plain"}},
        {"fingerprint": "store-b"},
        {"fingerprint": None},
        {"name": "models"},
    ],
)
def test_a_run_that_differs_or_is_repeated_on_purpose_is_trained(tmp_path, other):
    finished(tmp_path / "models")
    assert len(planned(tmp_path / "controls", **CONTROLS, **other).todo) == 2


@pytest.mark.parametrize(
    ("code", "spoil"),
    [
        ("code/yesterday", lambda run: None),
        ("code/today", lambda run: run.set_state(State.STOPPED)),
        ("code/today", lambda run: run.metrics_file.write_text("")),
        ("code/today", lambda run: run.info_file.write_text("{")),
        ("code/today", lambda run: run.describe(run.nested_config, run.info | {"code": "begun by hand"})),
    ],
)
def test_a_run_of_other_code_or_an_unsound_one_is_not_taken(tmp_path, code, spoil):
    spoil(finished(tmp_path / "models", code))
    assert len(planned(tmp_path / "controls", **CONTROLS).todo) == 2


def test_the_papers_two_sweeps_leave_their_shared_run_to_the_one_that_has_queued_it(tmp_path, caplog):
    def plan(name):
        sweep = SweepSpec.read(f"sweeps/{name}", tmp_path / name)
        return LaunchPlan.of(sweep, Sweep(tmp_path / name))

    job = begun(first := plan("architectures"))
    with first.folder.job_lock(job).held():
        assert "none_seed0" not in to_start(second := saved(plan("data-controls"))) and len(second.todo) == 9
    assert "none_seed0 is under way as" in caplog.text and "transformer_muon_seed0" in caplog.text
    assert "none_seed0" in to_start(plan("data-controls"))
