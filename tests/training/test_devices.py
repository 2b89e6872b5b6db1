"""What a machine without a GPU can show of the checks on one. tests/null_gpu has the rest."""

import os
import platform
import subprocess
import sys
import sysconfig

import pytest
import torch

from numscope.__main__ import main
from numscope.errors import UserError
from numscope.experiment.config import TrainConfig
from numscope.training import devices, ranks
from support.sweeps import ADDITION, TINY, write_yaml
from support.training import command

without_cuda = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")


@without_cuda
@pytest.mark.parametrize("variable", ["SLURM_JOB_GPUS", "SLURM_STEP_GPUS"])
def test_a_job_that_holds_a_gpu_trains_on_its_cpus_only_if_told_to(store, out, monkeypatch, capsys, variable):
    monkeypatch.setenv(variable, "0")
    assert main(command(store, out, train__accelerator="auto")) == 2
    assert "No GPU can be used" in capsys.readouterr().err and not out.exists()
    assert main(command(store, out, train__accelerator="cpu", train__steps=1)) == 0


@without_cuda
def test_nor_does_a_local_sweep_or_a_benchmark_in_such_a_job(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SLURM_JOB_GPUS", "0,1")
    sweep = write_yaml(tmp_path / "sweep.yaml", set=TINY | ADDITION | {"train.steps": 1})
    assert main(["sweep", str(sweep), "--out", str(tmp_path / "out")]) == main(["bench"]) == 2
    assert capsys.readouterr().err.count("No GPU can be used") == 2


@pytest.mark.parametrize(
    ("is_built", "driver", "cause"),
    [
        (False, (13, 0), "a wheel for CPUs alone"),
        (True, None, "no NVIDIA driver"),
        (True, (12, 8), r"supports CUDA 12\.8.*driver 580 or later"),
        (True, (13, 0), "the card fell off the bus"),
    ],
)
def test_only_the_true_cause_is_named(monkeypatch, is_built, driver, cause):
    def init():
        raise RuntimeError("the card fell off the bus")

    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: is_built)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "init", init)
    monkeypatch.setattr(devices, "driver_cuda_version", lambda: driver)
    with pytest.raises(UserError, match=cause):
        devices.require_gpus(1)


def test_a_missing_compiler_and_missing_headers_are_told_apart(monkeypatch, tmp_path):
    monkeypatch.delenv("CC", raising=False)
    assert devices.require_compiler().endswith(("gcc", "clang"))
    monkeypatch.setattr(sysconfig, "get_path", lambda _: str(tmp_path))
    with pytest.raises(UserError, match=r"fails on Python\.h.*python3-dev"):
        devices.require_compiler()
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UserError, match="neither gcc nor clang"):
        devices.require_compiler()


@pytest.mark.parametrize(("visible", "index"), [(1, 0), (2, 1)], ids=["--gpus-per-task", "--gpus-per-node"])
def test_the_second_task_of_srun_finds_its_gpu(monkeypatch, visible, index):
    task = {"STEP_NUM_TASKS": 2, "NTASKS_PER_NODE": 2, "PROCID": 1, "LOCALID": 1}
    for name, value in task.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    asked = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: visible)
    monkeypatch.setattr(ranks, "open_gpu", lambda index, of=1: asked.append((index, of)))
    monkeypatch.setattr(ranks, "_fabric", lambda *_: None)
    assert ranks.Ranks.of(TrainConfig(steps=1, devices=2, accelerator="cuda")).rank == 1
    assert asked == [(index, visible)]


@pytest.mark.slow
@pytest.mark.parametrize("named", [{}, {"TRITON_CACHE_DIR": "/mine/t", "TORCHINDUCTOR_CACHE_DIR": "/mine/i"}])
def test_compiled_kernels_are_kept_on_the_node_unless_the_user_names_a_folder(tmp_path, named):
    code = """import torch._dynamo, triton
from torch._inductor.runtime.cache_dir_utils import cache_dir
from numscope.training.devices import cache_kernels_on_the_node
cache_kernels_on_the_node()
print(triton.knobs.cache.dir, cache_dir())"""
    named = {name: f"{tmp_path}{folder}" for name, folder in named.items()}
    others = {name: value for name, value in os.environ.items() if not name.startswith(("TRITON", "TORCHINDUCTOR"))}
    environment = others | named | {"TMPDIR": str(tmp_path)}
    found = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).split()
    if named:
        assert found == list(named.values())
    else:
        assert all(folder.startswith(str(tmp_path)) and platform.node() in folder for folder in found)
