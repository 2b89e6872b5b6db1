"""Sweeps that were begun when the paper's configs had 4 key-value heads and an MLP of 3.375 times the width."""

import pytest

from numscope.cli import main
from numscope.errors import UserError
from numscope.experiment.run_folder import RunFolder
from numscope.experiment.sweep_folder import SweepFolder
from numscope.slurm.planning import LaunchPlan, RunSize
from numscope.slurm.sweep import SweepSpec
from support.sweeps import NUMSCOPE, TINY, UNPROBED, finish, released_config, start, write_yaml

OLD, NEW = (4, 3.375), (8, 4.0)
ARCHITECTURES = {"model.arch": ["transformer", "gdn"]}


@pytest.fixture
def plan(tmp_path):
    def plan(base="paper/text", flags=None, **keys):
        sweep = SweepSpec.read(write_yaml(tmp_path / "grid.yaml", base=str(base), **keys), tmp_path / "out", flags)
        return LaunchPlan.of(
            sweep, {run.name: RunSize(1, 1, None) for run in sweep.runs}, SweepFolder(tmp_path / "out")
        )

    return plan


def begin(launch, runs=1):
    launch.folder.path.mkdir()
    launch.folder.write(launch.record)
    for pending in launch.todo[:runs]:
        (run := launch.folder.run(pending.entry)).path.mkdir(parents=True)
        run.describe(pending.entry.config, {})


def shapes(launch):
    return [(pending.config.model.kv_heads, pending.config.model.mlp_ratio) for pending in launch.todo]


@pytest.mark.parametrize("started", [0, 1])
@pytest.mark.parametrize(
    ("keys", "runs"),
    [
        ({"axes": ARCHITECTURES}, 2),
        ({"axes": ARCHITECTURES, "seeds": 3}, 6),
        ({"axes": ARCHITECTURES | {"optim.name": ["muon", "adamw"]}}, 4),
        ({"axes": ARCHITECTURES, "flags": {"model.arch": "lstm", "seed": 7}}, 1),
    ],
    ids=["the same", "more seeds", "a new axis", "other runs altogether"],
)
def test_every_run_of_an_old_sweep_takes_the_old_shape_with_one_warning(plan, tmp_path, caplog, started, keys, runs):
    begin(plan(released_config(tmp_path), axes=ARCHITECTURES), started)
    assert shapes(plan(**keys)) == [OLD] * runs
    assert caplog.text.count("keeps model.kv_heads 4 (now 8), model.mlp_ratio 3.375 (now 4.0)") == 1


def test_a_shape_that_the_user_asks_for_is_refused_on_an_old_sweep(plan, tmp_path):
    begin(plan(released_config(tmp_path)))
    with pytest.raises(UserError, match=r"model\.kv_heads was 4 and is 8"):
        plan(flags={"model.kv_heads": 8})


@pytest.mark.parametrize("is_old", [True, False])
def test_a_sweep_that_compares_the_two_shapes_keeps_both(plan, tmp_path, is_old):
    bundled, other = (OLD, NEW) if is_old else (NEW, OLD)
    axes = {"shape": {"bundled": {}, "other": {"model.kv_heads": other[0], "model.mlp_ratio": other[1]}}}
    begin(plan(released_config(tmp_path) if is_old else "paper/text", axes=axes), runs=2)
    assert shapes(plan(axes=axes)) == [bundled, other]


def test_a_note_on_the_key_value_heads_is_given_once_for_all_runs(plan, caplog):
    assert shapes(plan(axes=ARCHITECTURES, flags={"model.heads": 4})) == [(4, 4.0)] * 2
    assert caplog.text.count("model.kv_heads is 4") == 1


@pytest.mark.slow
@pytest.mark.thorough
def test_an_old_sweep_passes_a_dry_run_and_is_trained_to_its_end_in_the_old_shape(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    keys = {"set": TINY | UNPROBED | {"model.width": 16, "model.heads": 8, "train.steps": 2}, "seeds": 2}
    command = ["sweep", "grid.yaml", "--out", "out"]
    write_yaml(tmp_path / "grid.yaml", base=str(released_config(tmp_path)), **keys)
    finish(start(*NUMSCOPE, *command, "--only", "seed0", cwd=tmp_path))

    write_yaml(tmp_path / "grid.yaml", base="paper/text", **keys)
    assert main([*command, "--dry-run"]) == 0
    script, notes = capsys.readouterr()
    assert "1 finished, 1 to start" in script and "keeps model.kv_heads 4" in notes
    finish(start(*NUMSCOPE, *command, cwd=tmp_path))
    first, second = (RunFolder(tmp_path / f"out/runs/seed{seed}") for seed in (0, 1))
    assert first.config()["model"] == second.config()["model"]
