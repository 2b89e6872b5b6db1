"""What a machine without a GPU can show of the checks on one. tests/null_gpu has the rest."""

import sysconfig

import pytest
import torch

from numscope.cli import main
from numscope.errors import UserError
from numscope.training import gpu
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
    monkeypatch.setattr(gpu, "driver_cuda_version", lambda: driver)
    with pytest.raises(UserError, match=cause):
        gpu.require_gpus(1)


def test_a_missing_compiler_and_missing_headers_are_told_apart(monkeypatch, tmp_path):
    monkeypatch.delenv("CC", raising=False)
    assert gpu.require_compiler().endswith(("gcc", "clang"))
    monkeypatch.setattr(sysconfig, "get_path", lambda _: str(tmp_path))
    with pytest.raises(UserError, match=r"fails on Python\.h.*python3-dev"):
        gpu.require_compiler()
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UserError, match="neither gcc nor clang"):
        gpu.require_compiler()
