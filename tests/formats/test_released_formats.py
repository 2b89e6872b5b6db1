"""What each release wrote, which every later one must open. Never write these files again: add a folder.

second-release/ was written by commit 77ba35e from the YAML files in it. SIGTERM stopped each run in stopped/, and
unbroken/ has the rows that the same release logged for these runs, and for the sweep's, when nothing stopped them.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import numscope
from numscope.__main__ import main
from numscope.data.config import DataConfig
from numscope.data.tasks import open_task
from numscope.experiment.model_state import load_model
from numscope.training.evaluation import evaluate

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
FINISHED = ["first-release/run", "second-release/finished"]
STOPPED = sorted(run.name for run in (HERE / "second-release/stopped").iterdir())
COMPARED = ("step", "tokens", "train/", "held_out", "probe/phi/", "probe/spike/")


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    for release in ("first-release", "second-release"):
        shutil.copytree(HERE / release, tmp_path / release)
    monkeypatch.chdir(tmp_path)


def rows(file):
    return [json.loads(line) for line in Path(file).read_text().splitlines()]


def assert_same_figures(run, logged):
    for row, expected in zip(rows(f"{run}/metrics.jsonl"), logged, strict=True):
        expected = {key: value for key, value in expected.items() if key.startswith(COMPARED)}
        assert {key: row[key] for key in expected} == pytest.approx(expected, rel=1e-4), run


def resumed_steps(run):
    return [start["step"] for start in json.loads(Path(run, "run.json").read_text())["resumes"]]


def from_its_config(command, run, *flags, out=None):
    """Run the command on the run's own config, with the store where it is now."""
    store = ["--data.store", f"{Path(run).parts[0]}/store"] if numscope.open_run(run).config["data.store"] else []
    assert main([command, f"{run}/config.yaml", *store, *flags, "--out", out or run]) == 0


def test_each_checkpoint_of_the_first_release_gives_the_loss_that_was_logged():
    task = open_task(DataConfig(store="first-release/store", context=16), rows=4, seed=0)
    for arch, logged in json.loads(Path("first-release/checkpoints/held-out-losses.json").read_text()).items():
        model = load_model(Path(f"first-release/checkpoints/{arch}.safetensors"))
        total, count = evaluate(model, task, rows=2, micro_batch=2)["held_out/loss"]
        assert total / count == pytest.approx(logged, rel=1e-5), arch


@pytest.mark.parametrize("name", STOPPED)
def test_a_stopped_run_resumes_to_the_figures_of_an_unbroken_one(name):
    run = f"second-release/stopped/{name}"
    from_its_config("train", run)
    assert resumed_steps(run) == [9 if name == "branch" else 4]
    assert_same_figures(run, rows(f"second-release/unbroken/{name}.jsonl"))


@pytest.mark.parametrize("name", [name for name in STOPPED if name != "branch"])
def test_a_new_run_of_a_released_config_logs_the_same_figures(name):
    from_its_config("train", f"second-release/stopped/{name}", out="new")
    assert_same_figures("new", rows(f"second-release/unbroken/{name}.jsonl"))


def test_a_run_of_the_first_release_resumes_to_the_figures_that_it_logged():
    logged = rows("first-release/run/metrics.jsonl")
    Path("first-release/run/checkpoints/step-4.safetensors").unlink()
    Path("first-release/run/status.json").write_text('{"state": "stopped", "cause": ""}')
    from_its_config("train", "first-release/run")
    assert resumed_steps("first-release/run") == [2]
    assert_same_figures("first-release/run", logged)


@pytest.mark.parametrize(("run", "step"), [(FINISHED[0], 2), (FINISHED[1], 6)])
def test_a_branch_that_changes_nothing_logs_its_parents_figures(run, step):
    from_its_config("train", run, "--init.run", run, "--init.step", str(step), out="branch")
    assert json.loads(Path("branch/run.json").read_text())["branch"]["step"] == step
    assert_same_figures("branch", rows(f"{run}/metrics.jsonl"))


@pytest.mark.parametrize("run", [*FINISHED, "second-release/baseline"])
def test_a_run_is_reported_and_probed_with_the_figures_that_it_logged(run, capsys):
    logged = rows(f"{run}/metrics.jsonl")[-1]
    assert main(["report", run, "--json"]) == 0
    (condition,) = json.loads(capsys.readouterr().out)["conditions"]
    assert condition["finished"]
    assert condition["metrics"]["probe/kappa/mod10"]["mean"] == logged["probe/kappa/mod10"]
    assert numscope.probe(run).to_frame()["spike"][10] == pytest.approx(logged["probe/spike/T10"], rel=1e-4)


@pytest.mark.parametrize("run", FINISHED)
def test_a_finished_run_gets_its_page_back_even_without_checkpoints(run):
    shutil.rmtree(f"{run}/checkpoints")
    from_its_config("train", run)
    assert "Verdicts" in numscope.open_run(run).report.read_text(encoding="utf-8") and not resumed_steps(run)


def test_a_baseline_is_made_again_from_its_config():
    from_its_config("baseline", "second-release/baseline", out="new")
    old, new = (numscope.open_run(run).embeddings() for run in ("second-release/baseline", "new"))
    np.testing.assert_allclose(new @ new.T, old @ old.T, atol=1e-4)  # the sign of a singular vector is arbitrary


@pytest.mark.parametrize("source", ["grid.yaml", "sweep/sweep.json"])
def test_a_half_done_sweep_is_finished(source, monkeypatch, capsys):
    monkeypatch.chdir("second-release")
    assert main(["status", "sweep", "--json"]) == 0
    states = [run["state"] for run in json.loads(capsys.readouterr().out)["runs"]]
    assert states == ["finished", "stopped", *["not started"] * 5]

    assert main(["sweep", source, "--data.store", "sweep/store", "--out", "sweep", "--jobs", "1"]) == 0
    runs = numscope.open_sweep("sweep").runs
    assert len(runs) == 7 and Path("sweep/report/report.html").exists()
    assert (resumed_steps(runs["lr0.003_seed0"]), resumed_steps(runs["lr0.01_seed0"])) == ([], [4])
    for name, run in runs.items():
        assert_same_figures(run.path, rows(f"unbroken/{name}.jsonl"))
