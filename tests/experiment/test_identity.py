"""Which runs are the same run."""

import shutil
from pathlib import Path

import pytest

from numscope.__main__ import main
from numscope.core import plugins
from numscope.errors import UserError
from numscope.experiment import environment
from numscope.experiment.branching import Parent
from numscope.experiment.identity import Identity
from numscope.experiment.run import Run
from numscope.experiment.run_writer import RunWriter
from support.planted_sweeps import planned, plant
from support.plugin_files import CONTROL, unload_plugin_files
from support.training import command, tiny_store

RELEASED = Path(__file__).parents[1] / "formats/second-release"


def test_a_budget_is_the_same_in_steps_and_in_tokens():
    shape = {"train.batch": 4, "data.context": 8}
    in_tokens = Identity.planned(shape | {"train.steps": None, "train.tokens": 65})
    assert not in_tokens.changes(Identity.planned(shape | {"train.steps": 3}))
    assert [change.key for change in in_tokens.changes(Identity.planned(shape | {"train.steps": 2}))] == ["train.steps"]


def test_a_parent_has_the_lineage_that_the_release_gave_it():
    branch = Run.read(RELEASED / "stopped/branch").branch
    parent = Parent.open(RELEASED / "finished", branch.step)
    assert (parent.lineage, parent.checksum) == (branch.lineage, branch.checksum)


def test_each_start_records_the_code_that_trains_and_other_code_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr("numscope.analyses.embeddings.run_report.write_run_report", lambda *_: None)
    arguments, run = command(tiny_store(tmp_path / "store"), tmp_path / "run"), Run(tmp_path / "run")
    assert main(arguments) == 0
    run.checkpoint_at(12).unlink()
    run.status_file.unlink()

    for folder in ("models", "data", "training", "experiment"):
        shutil.copytree(environment.PACKAGE / folder, tmp_path / "code" / folder)
    monkeypatch.setattr(environment, "PACKAGE", tmp_path / "code")
    monkeypatch.setattr(environment, "training_code", environment.training_code.__wrapped__)
    assert environment.training_code() == run.info["code"]
    with (tmp_path / "code/data/controls.py").open("a") as file:
        file.write("EDITED = True\n")
    assert main(arguments) == 0
    first, second = (start["code"] for start in run.starts)
    assert first != second and Identity.of(run).code == first


def test_a_sweep_refuses_to_go_on_with_an_edited_plugin(tmp_path, request):
    request.addfinalizer(unload_plugin_files)
    (file := tmp_path / "mine.py").write_text(CONTROL)
    plugins.load_plugin(file)
    keys = {"set": {"data.perturbation": "mirror"}}
    run = RunWriter(plant(planned(tmp_path / "out", **keys))["seed0"].path)
    run.describe(run.nested_config, run.info | {"plugins": [vars(plugins.CONTROLS.record("mirror"))]})
    assert not planned(tmp_path / "out", **keys).todo

    file.write_text(CONTROL.replace("[::-1]", ""))
    plugins.load_plugin(file)
    with pytest.raises(UserError, match="plugin mirror has changed"):
        planned(tmp_path / "out", **keys)
