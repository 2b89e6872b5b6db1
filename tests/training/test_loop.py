import contextlib
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import numscope
from numscope.__main__ import main
from numscope.data.addition import AdditionTask
from numscope.data.config import AdditionConfig
from numscope.data.text import TextTask
from numscope.errors import NumscopeError
from numscope.models.config import ModelConfig
from numscope.models.language_model import LanguageModel
from numscope.probes import probe_embeddings
from numscope.training import loop, probe_worker
from numscope.training.loop import accumulate, clip_and_step
from numscope.training.optimizers import Muon
from numscope.training.ranks import Ranks
from numscope.training.set_up import as_tensors, halve_until_it_fits
from support.training import assert_identical, command

BATCH = AdditionTask(AdditionConfig(), rows=5, context=70, seed=0).batch(0)


@pytest.mark.parametrize("arch", ["transformer", "mamba2", "gdn"])
def test_the_host_reads_nothing_from_the_device_during_an_update(arch, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: contextlib.nullcontext())  # it knows no meta device
    with torch.device("meta"):  # where tensors have no values, so that any read raises
        model = LanguageModel(ModelConfig(arch=arch, depth=1), 1113, 70)
    muon = Muon(model.hidden_matrices(), lr=0.1, momentum=0.9, weight_decay=0.1, dtype=torch.bfloat16)
    loss = accumulate(lambda part: model.loss(*as_tensors(part)), BATCH, rows=3, labels=BATCH.label_count)
    assert clip_and_step([muon], clip=1.0).is_meta
    with pytest.raises(RuntimeError, match="meta"):
        loss.item()


def two_ranks(backward, no_backward_sync=lambda *_: contextlib.nullcontext()):
    return Ranks(torch.device("cpu"), 0, 2, SimpleNamespace(backward=backward, no_backward_sync=no_backward_sync))


def rows_of(part):
    return torch.tensor(float(len(part)))


def test_gradients_are_exchanged_after_the_last_micro_batch_alone():
    events = []

    @contextlib.contextmanager
    def no_backward_sync(_, enabled):
        events.append("held" if enabled else "sent")
        yield

    loss = accumulate(rows_of, BATCH, rows=2, labels=2, ranks=two_ranks(events.append, no_backward_sync))
    assert events == ["held", 2, "held", 2, "sent", 1] and loss == 2.5  # doubled, since DDP takes the mean


@pytest.mark.parametrize(("rows", "raised"), [(2, torch.OutOfMemoryError), (5, NumscopeError)])
def test_a_rank_that_runs_out_of_memory_may_try_again_only_before_the_exchange(rows, raised):
    def backward(_):
        raise torch.OutOfMemoryError

    with pytest.raises(raised):
        accumulate(rows_of, BATCH, rows=rows, labels=2, ranks=two_ranks(backward))


@pytest.mark.parametrize(("clip", "moved"), [(1.0, [-0.6, -0.8]), (10.0, [-3, -4]), (None, [-3, -4])])
def test_the_gradient_is_clipped_as_a_whole(clip, moved):
    a, b = torch.nn.Parameter(torch.zeros(())), torch.nn.Parameter(torch.zeros(()))
    (3 * a + 4 * b).backward()
    assert clip_and_step([torch.optim.SGD([a], 1), torch.optim.SGD([b], 1)], clip) == 5
    assert [a.item(), b.item()] == pytest.approx(moved, rel=1e-5) and a.grad is None


@pytest.mark.parametrize(("most", "tried"), [(40, [29]), (10, [29, 15, 8]), (0, [29, 15, 8, 4, 2, 1])])
def test_the_micro_batch_is_halved_while_memory_runs_out(most, tried):
    calls = []

    def attempt(rows):
        calls.append(rows)
        if rows > most:
            raise torch.OutOfMemoryError
        return "done"

    with contextlib.nullcontext() if most else pytest.raises(torch.OutOfMemoryError):
        assert halve_until_it_fits(attempt, 29) == ("done", tried[-1])
    assert calls == tried


@pytest.mark.parametrize("dies", [False, True])
def test_a_probe_in_another_process_gives_the_same_figures_even_if_that_dies(tmp_path, monkeypatch, dies):
    processes, popen = [], subprocess.Popen

    def watched(command, **options):
        processes.append(popen(["false"] if dies else command, **options))
        return processes[-1]

    monkeypatch.setattr(probe_worker, "SUBPROCESS_MIN_VALUES", 1)
    monkeypatch.setattr(probe_worker.subprocess, "Popen", watched)
    np.save(tmp_path / "e.npy", embeddings := np.random.default_rng(0).normal(size=(20, 4)))
    assert probe_worker.probe_file(tmp_path / "e.npy", range(2, 13, 10)) == probe_embeddings(
        embeddings, periods=(2, 12)
    )
    assert [process.returncode for process in processes] == ([1, 1] if dies else [0])


@contextlib.contextmanager
def set_by(setter, value, usual):
    setter(value)
    try:
        yield
    finally:
        setter(usual)


@pytest.fixture(scope="module")
def usual_run(store, tmp_path_factory):
    out = tmp_path_factory.mktemp("usual") / "run"
    assert main(command(store, out, train__steps=3)) == 0
    return out


@pytest.mark.parametrize(
    "setting",
    [
        lambda: set_by(torch.set_default_dtype, torch.bfloat16, torch.float32),
        lambda: set_by(torch.set_default_dtype, torch.float64, torch.float32),
        lambda: set_by(torch.set_default_device, "meta", None),
        lambda: set_by(torch.set_float32_matmul_precision, "medium", "highest"),
        lambda: torch.autocast("cpu", torch.bfloat16),
        torch.no_grad,
        torch.inference_mode,
    ],
    ids=["bfloat16", "float64", "device", "products", "autocast", "no_grad", "inference"],
)
def test_what_the_caller_has_set_in_torch_changes_no_run_and_is_left_as_it_was(store, usual_run, out, setting):
    def state():
        defaults = torch.get_default_dtype(), torch.get_default_device(), torch.get_float32_matmul_precision()
        return *defaults, torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")

    with setting():
        before = state()
        assert main(command(store, out, train__steps=3)) == 0
        weight = numscope.open_run(out).model().head_weight
        assert state() == before
    assert_identical(out, usual_run)
    assert (weight.dtype, weight.device.type) == (torch.float32, "cpu")


def test_data_wait_is_the_share_of_the_time_since_the_last_row_that_went_to_reading(store, out, monkeypatch):
    now, batch, update = [0.0], TextTask.batch, loop.Loop.update

    def taking(seconds, function):
        return lambda *given, **named: now.append(now[-1] + seconds) or function(*given, **named)

    monkeypatch.setattr(loop, "time", SimpleNamespace(perf_counter=lambda: now[-1]))
    monkeypatch.setattr(TextTask, "batch", taking(1, batch))
    monkeypatch.setattr(loop.Loop, "update", taking(3, update))
    assert main(command(store, out, train__steps=4, log__every_steps=2)) == 0
    rows = numscope.open_run(out).metrics()[1:]
    assert [*rows["speed/data_wait"]] == [0.25] * 2 and [*rows["speed/tokens_per_second"]] == [6 * 16 / 4] * 2
