"""Runs from before a fix that changed what they compute."""

import json
import shlex
import shutil

import pytest

from numscope.__main__ import main
from numscope.experiment.run import Run

SUBTRACTION = shlex.split(
    "train laptop/addition-3digit --data.addition.operation subtraction --data.addition.token_digits 2 "
    "--model.width 16 --model.depth 1 --train.batch 2 --train.steps 4 --train.threads 1 --checkpoint.every_steps 2 "
    "--log.held_out_rows 2 --wandb.mode disabled"
)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A run of today, and one with another seed as an earlier release recorded it."""
    folder = tmp_path_factory.mktemp("runs")
    for seed, name in enumerate(("old", "new")):
        assert main([*SUBTRACTION, "--seed", str(seed), "--out", str(folder / name)]) == 0
    info = json.loads((file := folder / "old/run.json").read_text())
    info.pop("fixes", None)
    file.write_text(json.dumps(info))
    return folder


def test_a_report_keeps_runs_with_and_without_a_fix_apart(runs, tmp_path):
    assert main(["report", str(runs / "old"), str(runs / "new"), "--out", str(tmp_path / "report")]) == 0
    table = (tmp_path / "report/table.md").read_text(encoding="utf-8")
    assert "2 seeds" not in table and "subtraction fix: missing (old); applied (new)" in table


def test_an_old_run_stays_finished_but_is_neither_resumed_nor_branched(runs, tmp_path, capsys):
    old = Run(shutil.copytree(runs / "old", tmp_path / "old"))
    assert main([*SUBTRACTION, "--out", str(old.path)]) == 0
    old.checkpoint_at(4).unlink()
    old.status_file.unlink()
    branch = ["--init.run", str(old.path), "--init.step", "2", "--out", str(tmp_path / "branch")]
    for flags in (["--out", str(old.path)], branch):
        capsys.readouterr()
        assert main([*SUBTRACTION, *flags]) == 2
        assert "subtraction held out other problems than addition" in " ".join(capsys.readouterr().err.split())


@pytest.mark.parametrize("analysis", ["value", "ablation"])
def test_an_old_subtraction_run_is_not_scored_on_todays_held_out_problems(runs, analysis, capsys):
    assert main(["probe", str(runs / "old"), "--analysis", analysis]) == 2
    assert "has trained on most" in " ".join(capsys.readouterr().err.split())
