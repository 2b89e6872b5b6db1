"""Sweeps and requeueing on a real SLURM."""

import json
import os
import re
import sys
from pathlib import Path

import pytest

import numscope
from numscope.experiment.environment import freeze
from numscope.experiment.run import Run
from numscope.slurm.cluster import EXAMPLE
from numscope.sweeps.status import START_MARK
from support.plugin_files import CONTROL, MIXER, sha256
from support.private_slurm import private_slurm
from support.stores import sample_texts, write_jsonl
from support.sweeps import HOSTILE, NUMSCOPE, TINY, UNPROBED, finish, wait_for, write_yaml

pytestmark = pytest.mark.slow

SMALL_JOBS = {"gpus": 0, "cpus": 1, "time": "1:00:00", "memory": "500M"}
SIGNAL_ITSELF = "import os, signal, time; os.kill(os.getpid(), signal.SIGUSR1); time.sleep(600)\n"


@pytest.fixture(scope="module")
def cluster():
    with private_slurm() as started:
        yield started


@pytest.fixture
def slurm(cluster):
    yield cluster
    cluster.run("scancel", "--partition=main")
    cluster.drain()


def sweep_command(out):
    return (*NUMSCOPE, "sweep", "sweep.yaml", "--out", out, "--slurm")


def modules(folder, **sources):
    """A folder for PYTHONPATH, whose modules are found before the real ones."""
    folder.mkdir()
    for name, source in sources.items():
        (folder / f"{name}.py").write_text(source)
    return folder


def submit_single_run(slurm, folder, python_path, config="laptop/text", flags=()):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = ("sbatch", "--parsable", "--output=job.log", *flags, EXAMPLE.with_name("train.sbatch"), "run", config)
    return slurm.run(*command, cwd=folder, PYTHONPATH=python_path, PATH=path).strip()


def test_a_sweep_goes_from_text_to_report_across_two_nodes_on_frozen_code(slurm, tmp_path):
    checkout, out = tmp_path / freeze(tmp_path), tmp_path / f"out: {HOSTILE}"
    (checkout / "numscope" / "COMMIT").write_text("0123abc\n")
    write_jsonl(tmp_path / "text $(touch pwned).jsonl", sample_texts(300))
    write_yaml(
        tmp_path / "sweep.yaml",
        name=HOSTILE,
        prepare={"inputs": "text $(touch pwned).jsonl", "vocab": 1200},
        set=TINY | {"train.steps": 4, "train.accelerator": "cpu"},  # the cluster's GPUs are dummies
        axes={"variant": {f"{HOSTILE}\\": {}}},
    )
    setup = ["export MASTER_ADDR=127.0.0.1 GLOO_SOCKET_IFNAME=lo", "until [ -e edited ]; do sleep 0.2; done"]
    write_yaml(tmp_path / "cluster.yaml", **SMALL_JOBS | {"gpus": 1, "nodes": 2, "setup": setup})

    together = [slurm.start(*sweep_command(out), cwd=tmp_path, PYTHONPATH=checkout) for _ in range(2)]
    said = [finish(process)[0] for process in together]
    assert sorted(words.count("Submitted job") for words in said) == [0, 3]
    name = f"{HOSTILE}\\_seed0"
    waiting = slurm.status(out)[name]
    assert (waiting["state"], waiting["step"]) == ("queued", 0)

    (checkout / "numscope" / "__init__.py").write_text("raise SystemExit('the checkout was imported')")
    (tmp_path / "sweep.yaml").write_text("edited: too")
    (tmp_path / "edited").touch()
    assert wait_for(lambda: slurm.run("squeue", "-h", "-t", "R", "-j", waiting["job"], "-o", "%N")) == "n[1-2]\n"
    slurm.drain()

    statuses = slurm.status(out)
    states = {name: status["state"] for name, status in statuses.items()}
    assert states == {name: "finished", "prepare": "finished", "report": "finished"}, statuses
    info = Run(out / "runs" / name).info
    assert info["hardware"]["ranks"] == 2
    assert info["commit"] == "0123abc"
    assert statuses[name]["kappa"]["10"] == Run(out / "runs" / name).rows[-1]["probe/kappa/mod10"]
    assert "1 of 1 runs finished" in (out / "report" / "report.html").read_text()
    assert not list(tmp_path.rglob("pwned"))


def test_a_signalled_run_is_requeued_while_a_cancelled_and_a_failed_one_wait_for_the_user(slurm, tmp_path):
    out, steps = tmp_path / "out", 400
    # The signalled run is last, since that element's own id is also the whole array's.
    variants = {"cancelled": {"optim.lr": 0.001}, "failed": {"optim.lr": 0.002}, "signalled": {"optim.lr": 0.003}}
    write_yaml(tmp_path / "sweep.yaml", set=TINY | UNPROBED | {"train.steps": steps}, axes={"fate": variants})
    broken = modules(tmp_path / "broken", torch="raise ImportError('libcuda.so.1 is not on this node')")
    bad_node = f'if [ "$SLURM_ARRAY_TASK_ID" = 1 ]; then export PYTHONPATH={broken}; fi'
    write_yaml(tmp_path / "cluster.yaml", **SMALL_JOBS, setup=[bad_node])
    runs = {fate: Run(out / "runs" / f"{fate}_seed0") for fate in variants}

    slurm.run(*sweep_command(out), cwd=tmp_path)
    array = json.loads((out / "sweep.json").read_text())["jobs"][0]["slurm_id"]
    blows = {"cancelled": [f"{array}_0"], "signalled": ["--signal=USR1", f"{array}_2"]}
    while blows:
        fate = wait_for(lambda: next((fate for fate in blows if runs[fate].status_file.exists()), None))
        slurm.run("scancel", *blows.pop(fate))
    slurm.drain()

    statuses = {name.removesuffix("_seed0"): status for name, status in slurm.status(out).items()}
    states = {name: status["state"] for name, status in statuses.items()}
    assert states == {"cancelled": "cancelled", "failed": "failed", "signalled": "finished", "report": "finished"}
    assert statuses["failed"]["cause"] == "ImportError: libcuda.so.1 is not on this node"
    assert [Path(statuses[fate]["log"]).read_text().count(START_MARK) for fate in variants] == [1, 1, 2]
    assert "Stopped by SIGTERM" in Path(statuses["cancelled"]["log"]).read_text()  # so it lived to decide
    assert 0 < runs["signalled"].info["resumes"][0]["step"] < steps
    assert [row["step"] for row in runs["signalled"].rows] == list(range(0, steps + 1, 10))

    # The other two go into one element, which is signalled in its second run.
    write_yaml(tmp_path / "cluster.yaml", **SMALL_JOBS, pack=5)
    assert "to train 2 run(s)" in slurm.run(*sweep_command(out), cwd=tmp_path)
    pack = json.loads((out / "sweep.json").read_text())["jobs"][2]
    wait_for(runs["failed"].status_file.exists)
    slurm.run("scancel", "--signal=USR1", f"{pack['slurm_id']}_0")
    slurm.drain()
    logs = {log.stem: log.read_text().count(START_MARK) for log in (out / pack["folder"]).glob("*.log")}
    assert logs == {"pack-0": 2, "0": 1, "1": 2}
    assert 0 < runs["failed"].info["resumes"][0]["step"] < steps
    assert {status["state"] for status in slurm.status(out).values()} == {"finished"}
    assert len(runs["signalled"].info["resumes"]) == 1
    assert "3 of 3 runs finished" in (out / "report" / "report.html").read_text()
    assert "Nothing to submit" in slurm.run(*sweep_command(out), cwd=tmp_path)


def test_frozen_plugins_reach_every_job_rank_and_pack_and_survive_a_requeue(slurm, tmp_path):
    out, steps = tmp_path / "out", 300
    (mixer := tmp_path / "my $(touch pwned) mixer.py").write_text(MIXER)
    (control := tmp_path / "control.py").write_text(CONTROL)
    write_jsonl(tmp_path / "text.jsonl", sample_texts(300))
    write_yaml(
        tmp_path / "sweep.yaml",
        plugins=mixer.name,
        prepare={"inputs": "text.jsonl", "vocab": 1200},
        set=TINY | {"model.arch": "pooling", "data.perturbation": "mirror"},
        axes={"job": {"packed": {"train.steps": steps}, "ranks": {"train.steps": 2, "train.devices": 2}}},
    )
    setup = ["export MASTER_ADDR=127.0.0.1 GLOO_SOCKET_IFNAME=lo", "until [ -e edited ]; do sleep 0.2; done"]
    write_yaml(tmp_path / "cluster.yaml", **SMALL_JOBS, pack=2, setup=setup)
    slurm.run(*sweep_command(out), "--plugin", control, cwd=tmp_path)
    for file in (mixer, control, tmp_path / "edited"):
        file.write_text("raise SystemExit('the original was loaded')")

    packed, ranks = (Run(out / "runs" / f"{name}_seed0") for name in ("packed", "ranks"))
    pack = json.loads((out / "sweep.json").read_text())["jobs"][1]["slurm_id"]
    wait_for(lambda: packed.status_file.exists() or not slurm.run("squeue", "--noheader"))
    slurm.run("scancel", "--signal=USR1", f"{pack}_0")
    slurm.drain()

    statuses = slurm.status(out)
    assert [status["state"] for status in statuses.values()] == ["finished"] * 4, statuses
    assert 0 < packed.info["resumes"][0]["step"] < steps and ranks.info["hardware"]["ranks"] == 2
    for run in (packed, ranks):
        assert [record.sha256 for record in run.plugins()] == [sha256(MIXER), sha256(CONTROL)]
    assert not list(tmp_path.rglob("pwned"))


def test_a_failed_preparation_leaves_nothing_waiting_and_says_why(slurm, tmp_path):
    (tmp_path / "text.jsonl").write_text('{"text": "1 2 3"}\n{not JSON\n')
    write_yaml(tmp_path / "sweep.yaml", prepare={"inputs": "text.jsonl"}, set=TINY)
    write_yaml(tmp_path / "cluster.yaml", **SMALL_JOBS)
    slurm.run(*sweep_command("out"), cwd=tmp_path)
    slurm.drain()
    statuses = slurm.status(tmp_path / "out")
    assert statuses["prepare"]["state"] == "failed"
    assert "text.jsonl" in statuses["prepare"]["cause"]
    assert statuses["seed0"]["cause"] == "The store was not prepared."


def test_a_signal_during_start_up_requeues_the_job_but_not_for_ever(slurm, tmp_path):
    # The first signal comes before any of our code has run, and the others while torch is imported.
    is_first_task = "'SLURM_STEP_ID' in os.environ and 'SLURM_RESTART_COUNT' not in os.environ"
    early = f"import os\nif {is_first_task}:\n    {SIGNAL_ITSELF}"
    submit_single_run(slurm, tmp_path, modules(tmp_path / "path", sitecustomize=early, torch=SIGNAL_ITSELF))
    slurm.drain()
    log = (tmp_path / "job.log").read_text()
    assert log.count("Stopped by SIGUSR1 before the training began") == 2, log
    assert log.count("is back in the queue") == 2
    assert "3 times in a row without progress" in log


def test_a_job_that_missed_its_warning_is_requeued_at_the_time_limit(slurm, tmp_path):
    hanging = (
        "import os, pathlib, time; pathlib.Path(os.environ.get('SLURM_RESTART_COUNT', '0')).touch(); time.sleep(900)"
    )
    job = submit_single_run(
        slurm, tmp_path, modules(tmp_path / "path", torch=hanging), flags=["--signal=CONT@300"]
    )  # a warning that does nothing
    wait_for((tmp_path / "0").exists)
    slurm.run("scontrol", "update", f"JobId={job}", "EndTime=now+2")
    wait_for(lambda: (tmp_path / "1").exists() or not slurm.run("squeue", "--noheader"))
    assert "DUE TO TIME LIMIT" in (tmp_path / "job.log").read_text()
    assert (tmp_path / "1").exists()


def test_a_job_whose_gpu_is_of_no_use_ends_with_the_cause_and_never_trains(slurm, tmp_path):
    config = write_yaml(tmp_path / "config.yaml", **TINY | UNPROBED | {"train.accelerator": "cpu", "train.steps": 1})
    submit_single_run(slurm, tmp_path, "", config)  # the cluster's GPUs are dummies
    slurm.drain()
    assert "numscope: No GPU can be used" in (tmp_path / "job.log").read_text()
    assert not (tmp_path / "run").exists()


def submit_without_training(slurm, folder, keys, **environment):
    """Submit a sweep whose jobs start, in place of Python, a script that notes the GPUs that each task sees."""
    (python := folder / "python").write_text(
        '#!/bin/bash\necho "${SLURM_STEP_ID:+task of }$SLURMD_NODENAME: $CUDA_VISIBLE_DEVICES" >>../seen'
    )
    python.chmod(0o755)
    write_yaml(folder / "sweep.yaml", set=TINY | UNPROBED | {"train.batch": 4})
    write_yaml(folder / "cluster.yaml", **SMALL_JOBS | keys, python=str(python))
    slurm.run(*sweep_command("out"), cwd=folder, **environment)
    slurm.drain()
    *tasks, report = (folder / "seen").read_text().splitlines()
    assert report.endswith(": "), "the report held a GPU"
    return sorted(tasks)


@pytest.mark.parametrize(
    "keys",
    [
        {"options": ["--gres=gpu:dummy:2"]},
        {"options": ["--gpus-per-node=2"]},
        {"options": ["--gpus=dummy:4"]},
        {"options": ["--gpus-per-task=1"], "gpus": 2, "gpu_type": "dummy"},
    ],
    ids=lambda keys: keys["options"][0],
)
def test_in_every_spelling_each_gpu_gets_a_task_that_sees_the_gpus_of_its_node(slurm, tmp_path, keys):
    tasks = submit_without_training(slurm, tmp_path, keys | {"nodes": 2})
    assert tasks == ["task of n1: 0,1"] * 2 + ["task of n2: 0,1"] * 2


def test_variables_in_the_shell_give_no_gpus_to_jobs_that_use_none(slurm, tmp_path):
    (task,) = submit_without_training(slurm, tmp_path, {}, SBATCH_GRES="gpu:1", SBATCH_GPUS="1")
    assert task.endswith(": ")


@pytest.mark.parametrize(("gpus", "pack"), [(0, 2), (1, 1)])
def test_a_job_that_is_handed_more_gpus_than_it_uses_stops_at_once(slurm, tmp_path, gpus, pack):
    assert not submit_without_training(slurm, tmp_path, {"gpus": gpus, "pack": pack, "options": ["--exclusive"]})
    status = slurm.status(tmp_path / "out")["seed0"]
    assert status["state"] == "failed"
    assert f"2 GPU(s) on a node, and it would use {gpus}. Set gpus to 2" in status["cause"]


def test_a_single_run_with_fewer_tasks_than_gpus_stops_at_once(slurm, tmp_path):
    submit_single_run(slurm, tmp_path, "", flags=["--gres=gpu:2"])
    slurm.drain()
    assert "Set --ntasks-per-node=2" in (tmp_path / "job.log").read_text()


def test_an_interactive_allocation_is_left_alone(slurm, tmp_path):
    command = ("srun", *NUMSCOPE, "train", "laptop/text", "--out", "run")
    process = slurm.start(*command, cwd=tmp_path, PYTHONPATH=modules(tmp_path / "path", torch=SIGNAL_ITSELF))
    _, said = finish(process, status=138)
    assert "Stopped by SIGUSR1" in said
    assert "queue" not in said


def test_a_study_is_cancelled_as_printed_and_reaches_its_report_when_a_killed_trial_is_submitted_again(slurm, tmp_path):
    out = tmp_path / "out"
    write_yaml(
        tmp_path / "sweep.yaml",
        set=TINY | UNPROBED | {"train.steps": 4, "wandb.mode": "disabled"},
        stages={"search": {"axes": {"optim.lr": [0.003, 1e30]}}, "long": {"rates": "search", "seeds": [1]}},
    )
    hold = f"until [ -e {tmp_path}/go ]; do sleep 0.2; done"
    write_yaml(tmp_path / "cluster.yaml", **SMALL_JOBS, setup=[hold])

    def submitted():
        printed = slurm.run(*sweep_command(out), cwd=tmp_path)
        return re.findall(r"Submitted job (\d+)", printed), re.search(r"scancel .*", printed)[0].split()

    first, cancel = submitted()
    slurm.run(*cancel)
    slurm.drain()
    assert len(first) == 4 and not (out / "runs").exists()

    def queued():
        return slurm.run("squeue", "--noheader", "--array", "--format=%i").split()

    # SLURM itself removes the jobs that wait for a killed trial, so they never get an allocation.
    (trials, beyond, long, _), cancel = submitted()
    slurm.run("scancel", trials)
    wait_for(lambda: {f"{beyond}_0", f"{long}_0"}.isdisjoint(queued()))
    status = slurm.status(out)["long_seed1"]
    assert (status["state"], status["log"]) == ("cancelled", None) and "search_lr0.003_seed0" in status["cause"]
    slurm.run(*cancel)
    slurm.drain()

    # The command is repeated while the later jobs still wait, so they must learn to wait for the new trial too.
    (trials, beyond, long, _), _ = submitted()
    slurm.run("scancel", f"{trials}_1")
    wait_for(lambda: f"{trials}_1" not in queued())
    (again, _), cancel = submitted()
    assert {trials, beyond, long, again} <= set(cancel)
    assert f"afterok:{again}" in slurm.run("squeue", "--noheader", f"--jobs={beyond}", "--format=%E")
    slurm.run("scontrol", "requeue", f"{trials}_0")  # neither that nor the trial that diverges stops the study
    (tmp_path / "go").touch()
    slurm.drain()

    states = {name: status["state"] for name, status in slurm.status(out).items() if status["state"] != "finished"}
    assert states == {"search_lr1e+30_seed0": "diverged"}
    first, _, lower, taker = numscope.open_sweep(out).runs.values()
    assert lower.config["optim.lr"] < 0.003 and first.logged["held_out/loss"] < lower.logged["held_out/loss"]
    assert taker.config["optim.lr"] == 0.003
    assert "1 of 1 runs finished" in (out / "report" / "report.html").read_text()
