"""What an earlier release wrote, which every later one must open. Never write these files again: add a folder."""

import json
import shutil
from pathlib import Path

import pytest

from numscope.cli import main
from numscope.data.config import DataConfig
from numscope.data.tasks import open_task
from numscope.experiment.model_state import load_model
from numscope.experiment.run_folder import RunFolder, Status
from numscope.training.evaluation import evaluate

pytestmark = pytest.mark.slow

RELEASES = sorted(Path(__file__).parent.glob("[0-9]*"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path):
    return Path(shutil.copytree(request.param, tmp_path / "release"))


def test_each_architectures_checkpoint_gives_the_loss_that_was_logged_on_the_store(release):
    task = open_task(DataConfig(store=str(release / "store"), context=16), rows=4, seed=0)
    for arch, logged in json.loads((release / "checkpoints/held-out-losses.json").read_text()).items():
        model = load_model(release / f"checkpoints/{arch}.safetensors")
        total, count = evaluate(model, task, rows=2, micro_batch=2)["held_out/loss"]
        assert total / count == pytest.approx(logged, rel=1e-5), arch


def test_a_run_resumes_to_the_figures_that_it_logged(release):
    run = RunFolder(release / "run")
    logged = run.metrics()[-1]
    (run.checkpoints / "step-4.safetensors").unlink()
    run.set_status(Status("stopped"))
    assert main(["train", str(run.config_file), "--data.store", str(release / "store"), "--out", str(run.path)]) == 0
    assert run.info()["resumes"][-1]["step"] == 2
    for key in ("train/loss", "train/grad_norm", "held_out/loss", "probe/phi/T10", "probe/spike/T2"):
        assert run.metrics()[-1][key] == pytest.approx(logged[key], rel=1e-4), key


def test_a_run_is_reported_with_the_figures_that_it_logged(release, capsys):
    assert main(["report", str(release / "run"), "--json"]) == 0
    (condition,) = json.loads(capsys.readouterr().out)["conditions"]
    logged = RunFolder(release / "run").metrics()[-1]
    assert condition["finished"] and condition["verdicts"]["10"] == "neither"
    assert condition["metrics"]["probe/kappa/mod10"]["mean"] == logged["probe/kappa/mod10"]


def test_a_finished_run_gets_its_page_back_even_without_checkpoints(release):
    run = RunFolder(release / "run")
    shutil.rmtree(run.checkpoints)
    assert main(["train", str(run.config_file), "--data.store", str(release / "store"), "--out", str(run.path)]) == 0
    assert "Verdicts" in run.report_file.read_text(encoding="utf-8") and not run.info()["resumes"]
