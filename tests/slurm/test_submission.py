"""What a sweep's jobs ask of SLURM. Nothing here reaches it: sbatch is a stand-in that accepts every script."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from numscope.__main__ import main
from numscope.data.planted import plant
from numscope.slurm import submission
from support.plugin_files import CONTROL, MIXER, unload_plugin_files
from support.sweeps import ADDITION, TINY, write_yaml

FOUR_GPUS = {"gpus": 4, "gpu_type": "h100"}


@pytest.fixture(autouse=True)
def _without_slurm(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(submission, "sbatch", lambda script, flags: "1")
    monkeypatch.chdir(tmp_path)


def sweep(cluster, *flags, **keys):
    write_yaml(Path("grid.yaml"), **{"set": TINY | ADDITION | {"train.batch": 64}} | keys)
    if cluster:
        write_yaml(Path("cluster.yaml"), **cluster)
    return main(["sweep", "grid.yaml", "--out", "out", *flags])


def asked(script):
    """The nodes, the tasks on each, the GPUs and the CPUs of a task."""
    flags = dict(line.removeprefix("#SBATCH --").partition("=")[::2] for line in script.splitlines())
    assert f"srun --kill-on-bad-exit=1 --cpus-per-task={flags['cpus-per-task']} " in script
    return int(flags["nodes"]), int(flags["ntasks-per-node"]), flags.get("gres"), int(flags["cpus-per-task"])


def test_baselines_get_an_array_of_their_own_without_a_gpu(tmp_path):
    store = plant(tmp_path / "store", channels=["word"], numbers=40, documents=200)
    cluster = FOUR_GPUS | {"partition": "big", "cpu_partition": "small", "options": ["--qos=gpu"]}
    assert (
        sweep(cluster, "--slurm", "--baselines", "ppmi", set=TINY | {"data.store": str(store.path), "train.batch": 4})
        == 0
    )
    models, baselines = (Path(f"out/jobs/{n}-train/job.sbatch").read_text() for n in (1, 2))
    assert (asked(models), asked(baselines)) == ((1, 4, "gpu:h100:4", 8), (1, 1, None, 8))
    assert "--partition=small" in baselines and "--qos" not in baselines
    assert "numscope baseline" in baselines and "numscope train" in models


def test_from_sweep_json_what_is_left_is_submitted_and_branches_wait_for_their_trunks(monkeypatch):
    shutil.copytree(Path(__file__).parents[1] / "formats/second-release/sweep", "out")
    write_yaml(Path("cluster.yaml"), gpus=0)
    calls = []
    monkeypatch.setattr(submission, "sbatch", lambda script, flags: calls.append(flags) or str(len(calls)))
    assert main(["sweep", "out/sweep.json", "--out", "out", "--slurm", "--data.store", "out/store"]) == 0
    trunks, baselines, branches, _ = (job["runs"] for job in json.loads(Path("out/sweep.json").read_text())["jobs"][2:])
    assert (trunks, baselines, len(branches)) == (["lr0.01_seed0", "lr0.03_seed0"], ["ppmi_seed0"], 3)
    assert "--dependency=afterany:1" in calls[2]


def test_a_dry_run_without_a_cluster_file_asks_for_the_devices_given(capsys):
    assert sweep(None, "--dry-run", "--train.devices", "8") == 0
    script, warning = capsys.readouterr()
    assert asked(script) == (1, 8, "gpu:8", 8) and not warning


@pytest.mark.parametrize(
    ("cluster", "flags", "expected"),
    [
        (FOUR_GPUS, "--train.devices 8", (1, 8, "gpu:h100:8", 8)),
        (FOUR_GPUS, "--train.devices 1", (1, 1, "gpu:h100:1", 8)),
        (FOUR_GPUS, "--train.nodes 2", (2, 4, "gpu:h100:4", 8)),
        ({"nodes": 2}, "--train.nodes 1", (1, 1, "gpu:1", 8)),
        (FOUR_GPUS, "--train.accelerator cpu", (1, 4, None, 8)),
        (FOUR_GPUS, "--train.threads 12", (1, 4, "gpu:h100:4", 12)),
        ({"gpus": 0}, "--train.devices 2", (1, 2, None, 8)),
        ({"gpus": 0}, "--train.accelerator cuda", (1, 1, "gpu:1", 8)),
    ],
)
def test_a_job_asks_for_what_its_run_uses_and_warns_that_the_cluster_file_gave_way(capsys, cluster, flags, expected):
    assert sweep(cluster, "--dry-run", *flags.split()) == 0
    dry_run, warning = capsys.readouterr()
    assert sweep(cluster, "--slurm", *flags.split()) == 0
    assert asked(dry_run) == asked(Path("out/jobs/1-train/job.sbatch").read_text()) == expected
    assert "win over the cluster file" in warning and warning in capsys.readouterr().err
    train = yaml.safe_load(Path("out/jobs/1-train/0.yaml").read_text())["train"]
    assert (train["nodes"], train["devices"]) == expected[:2]


def test_a_base_config_that_spells_out_the_defaults_leaves_the_hardware_to_the_cluster_file(capsys):
    write_yaml(Path("config.yaml"), train={"devices": 1, "nodes": 1, "accelerator": "auto", "threads": 1})
    assert sweep(FOUR_GPUS | {"nodes": 2}, "--dry-run", base="config.yaml") == 0
    script, warning = capsys.readouterr()
    assert asked(script) == (2, 4, "gpu:h100:4", 8) and not warning


def test_runs_on_other_hardware_get_their_own_array_and_only_those_on_one_device_are_packed(capsys):
    keys = {"axes": {"train.devices": [1, 2]}, "seeds": 3}
    assert sweep({"pack": 3}, "--dry-run", **keys) == 0
    dry_run = capsys.readouterr().out
    assert "# Another array trains 3 run(s), with 1 node(s), each with 2 GPU(s)" in dry_run
    subprocess.run(["/bin/bash", "-n"], input=dry_run, text=True, check=True)

    assert sweep({"pack": 3}, "--slurm", **keys) == 0
    one, two = (Path(f"out/jobs/{job}-train/job.sbatch").read_text() for job in (1, 2))
    assert (asked(one), asked(two)) == ((1, 1, "gpu:1", 8), (1, 2, "gpu:2", 8))
    assert "--array=0-0" in one and "--array=0-2" in two


@pytest.mark.parametrize(
    ("cluster", "option", "flags", "request_sent", "devices"),
    [
        ({"gpus": 0}, "--gres=gpu:2", "", "--gres=gpu:2", 2),
        ({"gpus": 0}, "--gres=gpu", "", "--gres=gpu:1", 1),
        ({}, "--gres=gpu:2080ti", "", "--gres=gpu:2080ti:1", 1),
        ({}, "--gres=tmp:1G,gpu:1g.10gb:2", "", "--gres=gpu:1g.10gb:2,tmp:1G", 2),
        ({"gpus": 2}, "--gres=tmp:1G", "", "--gres=gpu:2,tmp:1G", 2),
        (FOUR_GPUS, "--gpus-per-node=4", "", "--gpus-per-node=h100:4", 4),
        (FOUR_GPUS, "--gpus-per-node=4", "--train.devices 8", "--gpus-per-node=h100:8", 8),
        ({"gpus": 4}, "--gpus-per-task=a100:1", "", "--gpus-per-task=a100:1", 4),
        ({"nodes": 2}, "--gpus=4", "", "--gpus=4", 2),
        ({"nodes": 2}, "--gpus=4", "--train.nodes 1", "--gpus=2", 2),
    ],
)
def test_gpus_are_asked_for_once_in_the_sites_spelling_and_each_gets_a_rank(
    cluster, option, flags, request_sent, devices
):
    assert sweep(cluster | {"options": [option]}, "--slurm", *flags.split()) == 0
    script = Path("out/jobs/1-train/job.sbatch").read_text()
    assert re.findall("#SBATCH (--g.*)", script) == [request_sent]
    train = yaml.safe_load(Path("out/jobs/1-train/0.yaml").read_text())["train"]
    assert (train["accelerator"], train["devices"], asked(script)[1]) == ("cuda", devices, devices)


def test_a_run_on_the_cpu_leaves_out_the_gpus_that_an_option_asks_for():
    assert sweep({"gpus": 0, "options": ["--gres=gpu:1,tmp:1G"]}, "--slurm", "--train.accelerator", "cpu") == 0
    assert re.findall("#SBATCH (--g.*)", Path("out/jobs/1-train/job.sbatch").read_text()) == ["--gres=tmp:1G"]


def test_every_job_loads_the_frozen_copy_of_each_plugin(request):
    request.addfinalizer(unload_plugin_files)
    Path("mixer.py").write_text(MIXER)
    Path("control.py").write_text(CONTROL)
    Path("text.txt").write_text("1 2 3")
    keys = {"plugins": ["mixer.py"], "prepare": {"inputs": "text.txt"}, "set": TINY | {"model.arch": "pooling"}}
    assert sweep({"pack": 2}, "--slurm", "--plugin", "control.py", axes={"train.devices": [1, 2]}, **keys) == 0
    scripts = sorted(Path("out/jobs").glob("*/job.sbatch"))
    assert [script.parent.name for script in scripts] == ["1-prepare", "2-train", "3-train", "4-report"]
    for text in map(Path.read_text, scripts):
        assert text.startswith("#!/bin/bash\n")
        assert [Path("out", file).read_text() for file in re.findall(r"--plugin=(\S+)", text)] == [CONTROL, MIXER]
