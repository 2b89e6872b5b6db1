"""An update at the paper's full size: what it may cost, and how it is set up."""

import json

import pytest
import torch
from triton.runtime.autotuner import Autotuner

from numscope.__main__ import main
from numscope.experiment.config_files import load_config
from numscope.models import kernels
from numscope.models.attention import attend
from numscope.models.segments import Segments
from numscope.tools import doctor, health_checks
from numscope.tools.counting import CARDS, count
from numscope.tools.timing import ours
from support import null_gpu

CUDA, VOCABULARY, GIB = torch.device("cuda"), 128_256, 2**30

# Rows at a time, launches, GB moved and GiB: docs/results/speed.md's figures, and about 3% more.
BUDGETS = {
    "transformer": (32, 1560, 400, 27),
    "gdn": (32, 3330, 575, 30),
    "mamba2": (32, 5620, 785, 35),
    "lstm": (256, 370, 1000, 43),
}
MAMBA2_ON_FLA = (32, 5430, 1210, 53)


def by_architecture(*names):
    return pytest.mark.parametrize("arch", [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in names])


def ready(store, arch, config="paper/text", **keys):
    settings = {"model.arch": arch, "optim.name": "adamw", "train.batch": 64, "train.kernels": "fused"}
    settings |= {"data.store": store} if config == "paper/text" else {}
    settings |= {key.replace("__", "."): value for key, value in keys.items()}
    return ours(load_config([config], settings), VOCABULARY, CUDA, compiled=True)


@by_architecture(*BUDGETS)
def test_an_update_stays_within_its_budget(store, arch):
    assert_within_budget(store, arch, *BUDGETS[arch])


@pytest.mark.xdist_group("mamba2")
def test_mamba2_has_a_budget_of_its_own_without_mamba_ssm(store, monkeypatch):
    monkeypatch.setitem(kernels.KERNELS, "scan", kernels.SCANS["fla"])
    assert_within_budget(store, "mamba2", *MAMBA2_ON_FLA)


def assert_within_budget(store, arch, rows, launches, gigabytes, memory):
    contender = ready(store, arch, train__batch=max(64, rows))
    contender.step()
    with null_gpu.counting() as driver:
        contender.step()
    counts = count(contender.step, CARDS["H100"])
    print(contender.selection.in_use, counts, f"{driver.peak_allocated / GIB:.1f} GiB")  # pytest -s shows the figures

    assert contender.micro_batch == rows
    assert counts.launches <= launches and counts.bytes_moved <= gigabytes * 1e9
    assert counts.synchronisations == driver.waits_at.total() == 0
    assert driver.peak_allocated <= memory * GIB
    if arch == "lstm":
        assert counts.estimated_seconds is None
    else:  # the driver also sees memsets, and the several kernels of some operators
        assert counts.launches == pytest.approx(driver.launches.total(), rel=0.07)
        assert counts.flops == pytest.approx(64 * 1024 * contender.model.flops_per_token(1024), rel=0.06)


@by_architecture(*BUDGETS)
def test_under_no_control_is_anything_compiled_or_waited_for_after_the_first_update(store, arch):
    controls = [{"data__perturbation": name} for name in ("unigram", "isolate-1", "context-2", "context-64")]
    for keys in [*controls, {"config": "paper/addition-3digit"}]:
        contender = ready(store, arch, model__depth=2, **keys)
        contender.step()
        with null_gpu.counting() as counts:
            for _ in range(3):
                contender.step()
        assert (counts.graphs, counts.waits_at, counts.refusals) == (0, {}, {}), keys


@pytest.mark.xdist_group("transformer")
def test_the_counts_of_a_product_and_a_wait_are_their_closed_forms():
    a, b = torch.empty(2, 8192, 8192, dtype=torch.bfloat16, device=CUDA)
    counts = count(lambda: (a @ b).add_(1)[0, 0].item(), CARDS["H100"])
    assert (counts.synchronisations, counts.flops) == (1, 2 * 8192**3)
    assert (counts.bytes_by_kernel["mm"], counts.bytes_by_kernel["add_"]) == (3 * a.nbytes, 2 * a.nbytes)
    assert counts.estimated_seconds == pytest.approx(2 * 8192**3 / 989e12 + 2 * a.nbytes / 3.35e12)


@pytest.mark.xdist_group("transformer")
def test_attentions_plain_form_shares_no_kernel_with_the_fused_one():
    q, k, v = torch.empty(3, 2, 16, 1024, 64, dtype=torch.bfloat16, device=CUDA)
    segments = Segments(torch.zeros(2, 1024, dtype=torch.long), CUDA)
    launched = []
    for form in (kernels.KERNELS["attention"].run, attend):
        with null_gpu.counting() as counts:
            form(q, k, v, segments)
        launched.append(set(counts.launches))
    assert "cudnnBackendExecute" in launched[0] - launched[1]


@pytest.mark.xdist_group("transformer")
def test_flex_attention_is_compiled_once_for_the_check_the_training_and_the_scoring(store):
    with null_gpu.counting() as counts:
        contender = ready(store, "transformer", model__depth=2, data__perturbation="isolate-8")
        contender.step()
        tokens = torch.zeros(3, 1024, dtype=torch.long)
        with kernels.fused(contender.selection.fused, CUDA):
            contender.model.scores(tokens, tokens, torch.arange(1024).expand(3, -1) // 100)
    assert counts.graphs == 4  # it, a block's two halves, and the softmax


@by_architecture("gdn")
def test_triton_tunes_on_the_rows_that_train_even_after_a_halving(store, arch, monkeypatch):
    bench, tuned_on = Autotuner._bench, {}

    def watched(tuner, *arguments, **options):
        if "k" in options and options["k"].ndim == 4:
            tuned_on[tuner] = tuple(options["k"].shape[:2])
        return bench(tuner, *arguments, **options)

    monkeypatch.setattr(Autotuner, "_bench", watched)
    torch.cuda.set_per_process_memory_fraction(0.4)
    contender = ready(store, arch)
    assert contender.micro_batch == 16 and set(tuned_on.values()) == {(16, 1024)}


@pytest.mark.xdist_group("lstm")
def test_the_benchmark_counts_each_side_at_the_micro_batch_that_it_can_take(capsys):
    assert main(["bench", "--only", "step/lstm", "--no-compile", "--rounds=2", "--json"]) == 0
    (row,) = json.loads(capsys.readouterr().out)["results"]
    mine, theirs = row["counted"]
    assert (mine["label"], theirs["label"]) == ("numscope", "nn.LSTM")
    assert 8 < theirs["micro_batch"] < mine["micro_batch"] == mine["rows"] == 256
    assert mine["counts"]["launches"] > 0 and mine["estimated_tokens_per_second"] is None


@by_architecture(*BUDGETS)
def test_the_doctor_checks_the_kernels_on_whole_rows_and_on_segments(arch):
    _, details = health_checks.kernels(arch)
    assert [len(selection["checks"]) for selection in details.values()] == [1, 1]


@pytest.mark.xdist_group("lstm")
def test_the_doctor_reports_the_card_and_a_models_speed(tmp_path, capsys):
    assert main(["doctor", "--only", "speed/lstm", "--json", "--out", str(tmp_path / "d.json")]) == 0
    report = json.loads(capsys.readouterr().out)
    node, speed = (stage["details"] for stage in report["stages"])
    assert (node["device"], node["driver_cuda"], speed["micro_batch"]) == ("Null H100", "13.0", 256)
    assert report == json.loads((tmp_path / "d.json").read_text())


@pytest.mark.xdist_group("lstm")
def test_the_doctor_does_not_take_a_node_with_an_old_driver_for_one_without_a_gpu(monkeypatch):
    monkeypatch.setenv("NULL_GPU_DRIVER", "12040")
    (stage,) = doctor.run_stages(doctor.STAGES)
    assert not stage.ok and "driver 580 or later" in stage.summary
