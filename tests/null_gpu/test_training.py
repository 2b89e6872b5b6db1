"""Whole runs of the bundled configs on CUDA, at a depth of 2."""

import gc
import json
import shutil
import signal

import pytest
import torch

from numscope.__main__ import main
from numscope.experiment.run import Run
from numscope.training.loop import Loop
from support import null_gpu
from support.sweeps import NUMSCOPE, finish, start, write_yaml

SHORT = {"model.depth": 2, "train.batch": 64, "train.steps": 3, "log.held_out_rows": 2, "checkpoint.keep": 1}
KERNELS = {
    "lstm": "cuDNN",
    "mamba2": "mamba-ssm's chunk scan",
    "gdn": "flash-linear-attention's chunk_gated_delta_rule",
}


@pytest.fixture
def out(tmp_path):
    yield tmp_path / "run"
    shutil.rmtree(tmp_path)  # a checkpoint has 2 GB


def train(out, config="paper/text", **keys):
    settings = SHORT | {key.replace("__", "."): value for key, value in keys.items()}
    return main(["train", config, *(f"--{key}={value}" for key, value in settings.items()), "--out", str(out)])


@pytest.fixture
def updates(monkeypatch):
    """The counts of each update. The run is signalled in its second."""
    update, counted = Loop.update, []

    def counted_step(loop, *arguments):
        if len(counted) == 1:
            signal.raise_signal(signal.SIGUSR1)
        with null_gpu.counting() as counts:
            result = update(loop, *arguments)
        counted.append(counts)
        return result

    monkeypatch.setattr(Loop, "update", counted_step)
    return counted


def case(arch, optimizer, data, kernel=None):
    group = pytest.mark.xdist_group(arch)  # so that one process compiles each architecture
    return pytest.param(arch, optimizer, data, kernel or KERNELS[arch], marks=group, id=f"{arch}-{optimizer}-{data}")


@pytest.mark.parametrize(
    ("arch", "optimizer", "data", "kernel"),
    [
        case("transformer", "muon", "none", "cuDNN attention"),
        case("transformer", "adamw", "isolate-8", "flex attention"),
        case("lstm", "adamw", "unigram"),
        case("lstm", "muon", "isolate-1"),
        case("mamba2", "muon", "swap-numbers"),
        case("mamba2", "adamw", "context-4"),
        case("gdn", "muon", "none"),
        case("gdn", "adamw", "addition-9digit"),  # in the whole vocabulary
    ],
)
def test_a_run_goes_from_its_checks_through_a_signal_and_a_resume_to_its_report(
    small_store, out, updates, arch, optimizer, data, kernel
):
    text = {"data__store": small_store, "data__perturbation": data}
    keys = {"model__arch": arch, "optim__name": optimizer} | ({"config": f"paper/{data}"} if "digit" in data else text)
    assert train(out, **keys) == 128 + signal.SIGUSR1
    assert train(out, **keys) == 0

    run = Run(out)
    info, (first, last) = run.info, run.rows
    assert list(info["kernels"].values()) == [kernel] and info["hardware"]["precision"] == "bfloat16"
    assert [resume["step"] for resume in info["resumes"]] == [2]
    assert {"probe/kappa/mod10", "held_out/loss"} <= first.keys() & last.keys()
    assert (run.checkpoints / "step-3.safetensors").exists() and "κ" in run.report.read_text()
    assert [(counts.graphs, counts.waits_at.total()) for counts in updates] == [(0, 1)] * 3


@pytest.mark.xdist_group("gdn")
def test_a_hybrid_with_a_window_uses_both_kernels_and_compiles_nothing_in_its_updates(small_store, out, updates):
    keys = {"data__store": small_store, "model__layers": "gdn,transformer", "model__window": 200, "train__batch": 8}
    assert train(out, train__steps=2, **keys) == 0
    assert Run(out).info["kernels"] == {"delta_rule": KERNELS["gdn"], "attention": "flex attention"}
    assert [(counts.graphs, counts.waits_at.total()) for counts in updates] == [(0, 1)] * 2


@pytest.mark.xdist_group("lstm")
@pytest.mark.parametrize("size", ["small", "medium"])
def test_each_size_below_the_papers_trains_to_its_report(small_store, out, size):
    assert train(out, f"{size}/text", data__store=small_store, train__compile=False) == 0
    run = Run(out)
    assert run.info["hardware"]["precision"] == "bfloat16" and run.rows[-1]["step"] == 3
    assert "κ" in run.report.read_text()


@pytest.mark.xdist_group("lstm")
def test_nothing_is_copied_to_the_host_after_the_last_checkpoint(store, out, monkeypatch):
    ends, run = [], Loop.run
    monkeypatch.setattr(Loop, "run", lambda loop: run(loop) or ends.append(counts.reads_at.total()))
    with null_gpu.counting() as counts:
        assert train(out, data__store=store, model__arch="lstm", model__width=64, train__steps=1) == 0
    assert ends == [counts.reads_at.total()] and ends[0] > 0


@pytest.mark.xdist_group("lstm")
def test_a_run_whose_memory_runs_out_halves_its_micro_batch_and_goes_on(store, out, monkeypatch, capsys):
    taken, run = [], Loop.run

    def take_most_of_the_memory(loop):
        gc.collect()  # or an earlier test's tensors would make room later
        torch.cuda.empty_cache()
        taken.append(torch.empty(torch.cuda.mem_get_info()[0] - 5 * 2**30, dtype=torch.uint8, device="cuda"))
        run(loop)

    monkeypatch.setattr(Loop, "run", take_most_of_the_memory)
    assert train(out, data__store=store, model__arch="lstm", model__width=512, log__every_steps=1) == 0
    said = capsys.readouterr().err
    assert "for 64 rows at a time" in said and said.count("ran out of memory, and goes on with") == 1
    assert [row["step"] for row in Run(out).rows] == [0, 1, 2, 3]


@pytest.mark.xdist_group("transformer")
def test_a_local_sweeps_forked_workers_train_on_the_gpu_and_probe_py_analyses_there(store, out, tmp_path, capsys):
    small = {"model.width": 128, "model.heads": 8, "train.compile": False, "train.batch": 4}
    small |= {"data.store": str(store)}  # the analyses need the words of their prompts
    write_yaml(
        tmp_path / "sweep.yaml", base="paper/text", set=SHORT | small, axes={"model.arch": ["transformer", "lstm"]}
    )
    finish(start(*NUMSCOPE, "sweep", "sweep.yaml", "--out", out, cwd=tmp_path))
    runs = [Run(path) for path in sorted((out / "runs").iterdir())]
    assert [run.info["hardware"]["device"] for run in runs] == ["Null H100"] * 2
    assert "2 of 2 runs finished" in (out / "report" / "report.html").read_text()

    for analysis in (["layers"], ["variability"], ["ablation", "--periods=10", "--rows=2"], ["value"]):
        with null_gpu.counting() as counts:
            assert main(["probe", str(runs[1].path), "--analysis", *analysis, "--no-pictures", "--json"]) == 0
        assert json.loads(capsys.readouterr().out) and counts.launches.total() > 0


@pytest.mark.xdist_group("lstm")
@pytest.mark.parametrize(
    ("environment", "cause"),
    [
        ({"NULL_GPU_DRIVER": "12040"}, "supports CUDA 12.4, and torch"),
        ({"CUDA_VISIBLE_DEVICES": ""}, "CUDA_VISIBLE_DEVICES is ''"),
        ({"CC": "no-such-cc"}, "Triton needs a C compiler"),
    ],
    ids=["an old driver", "a hidden card", "no compiler"],
)
def test_a_job_that_cannot_use_its_gpu_stops_with_the_cause(tmp_path, environment, cause):
    command = (*NUMSCOPE, "train", "laptop/addition-3digit", "--out", "run")
    _, said = finish(start(*command, cwd=tmp_path, SLURM_JOB_GPUS=0, **environment), status=2)
    assert cause in said and not (tmp_path / "run").exists()
