"""Sweeps that really train, on this machine."""

import json
import signal

import pytest

from numscope.experiment.run import Run, State
from numscope.experiment.sweep_folder import Sweep
from numscope.sweeps.estimate import disk_bytes
from numscope.sweeps.planning import LaunchPlan, measured
from numscope.sweeps.sweep import SweepSpec
from support.sweeps import ADDITION, HOSTILE, NUMSCOPE, TINY, UNPROBED, finish, start, wait_for, write_yaml

pytestmark = pytest.mark.slow

COMMAND = (*NUMSCOPE, "sweep", "sweep.yaml", "--out", "out")


def states(folder):
    document = json.loads(finish(start(*NUMSCOPE, "status", "out", "--json", cwd=folder))[0])
    return [run["state"] for run in document["runs"]]


def test_a_local_sweep_goes_on_past_a_failure_and_ends_on_the_report(tmp_path):
    settings = TINY | ADDITION | {"train.steps": 9, "checkpoint.every_steps": 1, "model.width": 32}
    variants = {"diverges": {"optim.lr": 1e30}, HOSTILE: {}}
    file, out = write_yaml(tmp_path / "sweep.yaml", set=settings, axes={"v": variants}), tmp_path / "out"
    sweep = SweepSpec.read(file, out)
    estimated = disk_bytes(LaunchPlan.of(measured(sweep, dry=True), Sweep(out)).todo[1])

    table, notes = finish(start(*COMMAND, "--jobs", "1", cwd=tmp_path), status=1)
    assert "stopped being finite" in notes
    assert "1 of 2 runs are unfinished" in notes
    assert table.rstrip().endswith("report.html")
    assert states(tmp_path) == ["diverged", "finished"]
    arrays = [*(out / "runs" / f"{HOSTILE}_seed0").glob("*/step-*")]
    assert 0.5 * estimated < sum(file.stat().st_size for file in arrays) < estimated


@pytest.mark.slow
def test_ctrl_c_saves_the_running_starts_no_more_and_the_same_command_resumes(tmp_path):
    variants = {"long": {"train.steps": 400}, "short": {"train.steps": 1}}
    write_yaml(tmp_path / "sweep.yaml", set=TINY | UNPROBED, axes={"v": variants})
    run = Run(tmp_path / "out" / "runs" / "long_seed0")
    process = start(*COMMAND, "--jobs", "1", cwd=tmp_path)
    wait_for(lambda: run.status_file.exists() or process.poll() is not None)
    process.send_signal(signal.SIGINT)
    finish(process, status=130)
    assert states(tmp_path) == ["stopped", "not started"]

    finish(start(*COMMAND, "--jobs", "2", cwd=tmp_path))
    assert run.recorded_state is State.FINISHED
    assert 0 < run.info["resumes"][0]["step"] < 400
    assert states(tmp_path) == ["finished", "finished"]
