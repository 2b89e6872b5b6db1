"""Runs and sweeps whose first command now means other settings. They go on from what their folders record.

In former-readings/, each folder holds the record that the first release wrote for the YAML file of its name. That
release read `010` as eight and `2.000` as two, and let the last of two values for a key win.
"""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
import yaml

import numscope
from numscope.__main__ import main
from numscope.experiment.config import flatten
from support.sweeps import TINY, UNPROBED, write_yaml

HERE = Path(__file__).parent
FORMER_SHAPE = ["--model.kv_heads=4", "--model.mlp_ratio=3.375"]  # what paper/text had in the first release
SMALL = [f"--{key}={value}" for key, value in (TINY | UNPROBED).items()]
SMALL += ["--model.width=16", "--model.heads=8", "--train.steps=2", "--data.workers=0"]


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(HERE / "former-readings", tmp_path / "a copy"))


def refusal(arguments, capsys):
    capsys.readouterr()
    assert main(arguments) == 2
    return capsys.readouterr().err


def offered(message):
    """The arguments of the command that a refusal gives."""
    return shlex.split(re.search(r"use `numscope (.*?)`", message)[1])


def recorded(sweep):
    return {run["name"]: flatten(run["config"]) for run in json.loads(Path(sweep, "sweep.json").read_text())["runs"]}


@pytest.mark.parametrize(("name", "cause"), [("run-octal", "seed is 8 there and 10"), ("run-refused", "given twice")])
def test_a_refused_run_is_offered_the_command_that_resumes_it(name, cause, capsys):
    begun = flatten(yaml.safe_load(Path(name, "config.yaml").read_text()))
    assert main(["train", f"{name}/config.yaml", "--out", "my run"]) == 0
    shutil.copy(f"{name}/config.yaml", "my run")
    Path("my run/status.json").write_text('{"state": "stopped", "cause": ""}')

    message = refusal(["train", "tiny.yaml", f"{name}.yaml", "--out", "my run"], capsys)
    assert cause in message and main(offered(message)) == 0
    run = numscope.open_run("my run")
    assert run.finished and begun.items() <= run.config.items()


def test_a_refused_baseline_is_offered_its_own_command(capsys):
    shutil.copytree(HERE / "second-release/baseline", "baseline")
    store = ["--data.store", str(shutil.copytree(HERE / "second-release/store", "store"))]
    message = refusal(["baseline", "laptop/text", "--method=ppmi", *store, "--out", "baseline"], capsys)
    assert main([*offered(message), *store]) == 0


@pytest.mark.parametrize(("name", "cause"), [("shared-key", "both set optim.lr"), ("refused", "given twice")])
def test_a_sweep_whose_file_is_now_refused_is_offered_its_record(name, cause, capsys):
    message = refusal(["sweep", f"{name}.yaml", "--out", name], capsys)
    assert cause in message and offered(message) == ["sweep", f"{name}/sweep.json", "--out", name]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["octal", "shared-key", "variants", "refused"])
def test_a_sweep_of_the_first_release_is_finished_from_its_record(name):
    begun = recorded(name)
    assert main(["sweep", f"{name}/sweep.json", "--out", name, "--jobs=1"]) == 0
    runs = numscope.open_sweep(name).runs
    assert runs.keys() == begun.keys()
    assert all(run.finished and begun[key].items() <= run.config.items() for key, run in runs.items())


@pytest.mark.slow
def test_a_sweep_in_the_former_paper_shape_is_refused_and_then_finished_in_that_shape(capsys):
    write_yaml(Path("grid.yaml"), base="paper/text", seeds=2)
    command = ["sweep", "grid.yaml", *SMALL, "--out", "out"]
    assert main([*command, *FORMER_SHAPE, "--only=seed0"]) == 0

    message = refusal(command, capsys)
    assert "model.kv_heads is 4 there and 8 here" in message and main(offered(message)) == 0
    runs = numscope.open_sweep("out").runs.values()
    assert [(run.config["model.kv_heads"], run.config["model.mlp_ratio"]) for run in runs] == [(4, 3.375)] * 2


def test_on_a_cluster_a_recorded_run_keeps_its_devices_unless_a_flag_sets_them(capsys):
    write_yaml(Path("cluster.yaml"), gpus=4)
    for flags, tasks in ([], 1), (["--train.devices=2"], 2):
        assert main(["sweep", "octal/sweep.json", "--out", "octal", "--slurm", "--dry-run", *flags]) == 0
        assert f"--ntasks-per-node={tasks}\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--out=sweep"], "There is no store in /tmp/numscope-release/sweep/store"),
        (["--out=sweep", "--data.store=sweep/store", "--optim.lr=1"], "--optim.lr would change the runs"),
        (["--out=sweep", "--data.store=store"], "data.store holds other text"),
        (["--out=elsewhere"], "give --out sweep"),
    ],
)
def test_a_record_is_refused_with_other_settings_or_without_its_store(flags, cause, capsys):
    for name in ("sweep", "store"):
        shutil.copytree(HERE / "second-release" / name, name)
    assert cause in refusal(["sweep", "sweep/sweep.json", *flags], capsys)
