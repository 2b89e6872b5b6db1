"""Which runs are the same run."""

import shutil
from pathlib import Path

import pytest

from numscope.__main__ import main
from numscope.analyses.comparison.analysis import compare_runs
from numscope.core import plugins
from numscope.errors import UserError
from numscope.experiment import environment
from numscope.experiment.branching import Parent
from numscope.experiment.discovery import find_runs
from numscope.experiment.identity import Identity
from numscope.experiment.run import Run
from numscope.experiment.run_writer import RunWriter
from support.planted_runs import write_run
from support.planted_sweeps import planned, plant
from support.plugin_files import CONTROL, unload_plugin_files
from support.training import command, tiny_store

RELEASED = Path(__file__).parents[1] / "formats/second-release"


def test_a_budget_is_the_same_in_steps_and_in_tokens():
    shape = {"train.batch": 4, "data.context": 8}
    in_tokens = Identity.planned(shape | {"train.steps": None, "train.tokens": 65})
    assert not in_tokens.changes(Identity.planned(shape | {"train.steps": 3}))
    assert [change.key for change in in_tokens.changes(Identity.planned(shape | {"train.steps": 2}))] == ["train.steps"]


def test_a_run_from_before_a_key_had_its_default():
    old = Identity.of(run := Run.read(RELEASED / "finished"))
    assert "model.lstm.residual" not in run.config
    for residual, changed in {False: [], True: ["model.lstm.residual"]}.items():
        new = Identity.of(run, run.config | {"model.lstm.init": "scaled", "model.lstm.residual": residual})
        assert [change.key for change in old.changes(new)] == changed


def test_a_parent_has_the_checksum_that_the_release_gave_it():
    branch = Run.read(RELEASED / "stopped/branch").branch
    assert Parent.open(RELEASED / "finished", branch.step).checksum == branch.checksum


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


def test_runs_that_began_under_other_code_are_other_lines_and_one_that_went_on_under_it_is_named(tmp_path):
    infos = [{"code": "a"}, {"code": "a", "resumes": [{"step": 50, "code": "b"}]}, {"code": "b"}]
    for seed, info in enumerate(infos):
        write_run(tmp_path / f"run{seed}", {"seed": seed}, info=info | {"commit": "0123-dirty"})
    comparison = compare_runs(find_runs([tmp_path]))
    assert {each.label: len(each.runs) for each in comparison.conditions} == {"code=a": 2, "code=b": 1}
    assert [w for w in comparison.warnings if "went on" in w] == ["run1 began under the code a, and went on under b."]


CELL = """
import functools, numpy as np, numscope
SHIFT, TABLE = 1, np.zeros(5000)
class Steps:
    @staticmethod
    def back(): return -1
@functools.cache
def step(): return Steps.back()
@numscope.control("typed")
def typed(rows):
    return [np.roll(row.numbers[::step()], SHIFT + int(TABLE.sum())) for row in rows]
"""


@pytest.mark.parametrize(
    ("cell", "is_the_same"),
    [
        ("# moved down\n" + CELL + "numbers = rows = 7", True),
        (CELL.replace("np.roll", "np.repeat"), False),
        (CELL.replace("return -1", "return 1"), False),
        (CELL + "SHIFT = 2", False),
        (CELL + "TABLE[2500] = 1", False),
    ],
    ids=["other cells", "the function", "a helper", "a constant", "an array"],
)
def test_a_notebooks_control_is_known_by_all_that_it_uses(request, cell, is_the_same):
    request.addfinalizer(lambda: plugins.unload("notebook"))

    def identity(source):
        exec(source, {"__name__": "notebook"})
        return Identity.planned({}, plugins=[plugins.CONTROLS.record("typed")])

    assert (not identity(CELL).changes(identity(cell))) == is_the_same
