import importlib.util
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.nn.attention.flex_attention import flex_attention

from numscope.__main__ import main
from numscope.errors import NumscopeError, UserError
from numscope.models import head, kernels
from numscope.models.attention import attend
from numscope.models.checks import _try_kernel, check_head, compile_checked, select
from numscope.models.config import ModelConfig
from numscope.models.language_model import LanguageModel
from numscope.models.mamba2 import scan
from numscope.models.segments import Segments
from support.references import random_segments

CPU = torch.device("cpu")
IDS = random_segments(5, 70)


@pytest.mark.slow
@pytest.mark.parametrize(("operation", "package"), [("delta_rule", "fla"), ("scan", "fla"), ("scan", "mamba_ssm")])
def test_the_real_triton_kernels_match_the_plain_forms_in_float32_and_bfloat16(operation, package):
    if not all(map(importlib.util.find_spec, ["triton", "fla", package])):
        pytest.skip("needs the extras cuda and mamba")
    command = [sys.executable, Path(__file__).parents[1] / "support" / "interpreted_kernels.py", operation, package]
    done = subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout.splitlines()[-1])
    assert found["called_in"] == ["torch.bfloat16", "torch.float32"]
    assert found["leak"] < 1e-6  # of the gradient, into an earlier segment
    assert {where: error for where, (error, _) in found["float32"].items() if error > 1e-3} == {}
    for where, (error, rounding) in found["bfloat16"].items():
        assert error < (0.015 if "the output" in where or "the input" in where else 0.05 + 2 * rounding), where


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
@pytest.mark.parametrize(("installed", "name"), [(False, "chunk_simple_gla"), (True, "mamba-ssm's chunk scan")])
def test_the_scan_is_mamba_ssms_only_where_that_is_installed(tmp_path, monkeypatch, installed, name):
    (tmp_path / "mamba_ssm.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "mamba_ssm", None)  # which makes it impossible to find
    if installed:
        monkeypatch.delitem(sys.modules, "mamba_ssm")
    assert name in runpy.run_module(kernels.__name__)["KERNELS"]["scan"].name


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize(("cut", "window"), [(True, None), (True, 5), (False, 140)])
def test_flex_attention_sees_what_the_plain_mask_allows(monkeypatch, cut, window):
    monkeypatch.setattr(kernels, "_compiled_flex_attention", lambda: flex_attention)
    q, (k, v) = torch.randn(2, 4, 300, 16), torch.randn(2, 2, 2, 300, 16)
    segments = Segments(random_segments(2, 300) * cut, CPU).within(window)
    with kernels.fused(["attention"], CPU):
        fused = kernels.choose("attention", segments, attend)
    assert fused is not attend
    torch.testing.assert_close(fused(q, k, v, segments), attend(q, k, v, segments))


def test_the_softmax_that_a_gpu_compiles_is_one_graph_and_the_cross_entropy():
    logits, labels = torch.randn(7, 50, requires_grad=True), torch.randint(50, (7,))
    expected = torch.nn.functional.cross_entropy(logits, labels, reduction="sum")
    found = torch.compile(head._softmax, backend="eager", fullgraph=True)(logits.detach(), labels, torch.float32)
    torch.testing.assert_close(found, (expected, *torch.autograd.grad(expected, logits)))


@pytest.fixture
def mamba(monkeypatch):
    """A model, and a way to stand something in for its scan kernel."""

    def with_scan(run, dtype=torch.float32):
        monkeypatch.setitem(kernels.KERNELS, "scan", kernels.Kernel("a scan", run))
        torch.manual_seed(0)
        model = LanguageModel(ModelConfig(arch="mamba2", init_std=0.1), 10, 8)
        model.compute_dtype = dtype
        return model

    return with_scan


def test_a_sound_kernel_is_chosen_and_named_and_judged_against_float32(mamba):
    selection = select(mamba(scan, torch.bfloat16), "fused", IDS)
    assert selection.in_use == {"scan": "a scan"}
    assert 0.001 < selection.checks["scan"].error < 0.05
    assert select(mamba(scan), "auto", IDS).in_use == {"scan": "plain PyTorch"}


def test_a_kernel_is_only_ever_called_on_the_shape_that_trains(mamba):
    shapes = set()
    select(mamba(lambda x, *rest: shapes.add(x.shape[:2]) or scan(x, *rest)), "fused", IDS)
    assert shapes == {IDS.shape}


@pytest.mark.parametrize(
    ("wrong", "where"),
    [
        (lambda *tensors: scan(*tensors[:-1], Segments(tensors[-1].ids * 0, CPU)), "on segments"),
        (lambda x, dt, A, *rest: scan(x, dt, A / 2 + A.detach() / 2, *rest), "gradient of decay.A"),
        (lambda *arguments: scan(*arguments) * torch.nan, "inf%"),
        (lambda *arguments: scan(*arguments).index_fill(0, torch.tensor(len(IDS) - 1), 1), "%"),
    ],
    ids=["ignores segments", "halves one gradient", "gives NaN", "fails in the last row"],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_wrong_kernel_is_refused(mamba, wrong, where, dtype):
    with pytest.raises(NumscopeError, match=f"a scan differs from its plain form.*{where}.*pip install"):
        select(mamba(wrong, dtype), "fused", IDS)


def test_a_missing_kernel_is_a_loud_fallback_unless_it_was_insisted_on(mamba, caplog):
    model = mamba(lambda *arguments: importlib.import_module("no_such_kernels"))
    assert _try_kernel("scan", model.layers[0].mixer, IDS, torch.float32, "auto") is None
    assert "FALLING BACK" in caplog.text and "no_such_kernels" in caplog.text
    with pytest.raises(UserError, match=r"pip install '\.\[cuda\]'"):
        select(model, "fused", IDS)


def test_rows_too_short_for_a_kernel_are_not_said_to_use_one(mamba):
    assert select(mamba(scan), "fused", IDS[:, :32]).in_use == {"scan": "plain PyTorch"}


def compiled_by(backend, dtype=torch.float32, **shape):
    torch.compiler.reset()
    torch.manual_seed(0)
    model, tokens = LanguageModel(ModelConfig(**shape), 50, 64), torch.randint(50, (2, 64))
    model.compute_dtype = dtype
    return compile_checked(model, tokens, tokens.flip(1), tokens * 0, backend=backend)


def with_gradients_scaled(factor, shape=None):
    """A compiler whose graphs give the right values, and scale the gradient of their inputs of this shape."""

    def wrong(tensor):
        is_hit = isinstance(tensor, torch.nn.Parameter) and shape in (None, tensor.shape)
        return tensor.detach() + factor * (tensor - tensor.detach()) if is_hit else tensor

    return lambda graph, examples: lambda *inputs: graph(*map(wrong, inputs))


@pytest.mark.parametrize("dtype", [torch.float32, pytest.param(torch.bfloat16, marks=pytest.mark.slow)])
@pytest.mark.parametrize("backend", [with_gradients_scaled(1.5), with_gradients_scaled(0, (2,))], ids=["all", "a few"])
def test_a_compiler_that_changes_the_gradient_is_refused(backend, dtype):
    with pytest.raises(NumscopeError, match=r"changes the gradient.*--train.compile false"):
        compiled_by(backend, dtype, arch="gdn", depth=1)


@pytest.mark.slow  # in bfloat16 the real compiler builds the softmax
def test_a_model_whose_rounding_alone_is_over_a_tenth_passes_with_room():
    def rounding_elsewhere(graph, examples):
        return lambda *inputs: graph(*(x * 1.002 if x.ndim == 3 and x.is_floating_point() else x for x in inputs))

    found = compiled_by(rounding_elsewhere, torch.bfloat16, arch="gdn", depth=8, init_std=0.1)
    assert 0.1 < found.error < 0.7 * found.allowed


def with_a_head(dtype):
    model = LanguageModel(ModelConfig(depth=1), 4096, 8)  # a chunk has 256 positions
    model.compute_dtype = dtype
    return model


@pytest.mark.parametrize("labels", [0, 1, 700])
@pytest.mark.parametrize(("dtype", "most"), [(torch.float32, 1e-5), (torch.bfloat16, 0.03)])
def test_the_head_passes_its_check_and_draws_none_of_the_runs_random_numbers(dtype, most, labels):
    model, state = with_a_head(dtype), torch.get_rng_state()
    assert check_head(model, torch.zeros(1, labels, dtype=torch.long)).error < most
    assert torch.equal(state, torch.get_rng_state())


def spoiled(function, spoil):
    """The function, and then `spoil` on its result and its arguments."""
    return lambda *arguments: spoil(function(*arguments), *arguments)


def forgetting_earlier_chunks(*arguments, chunk=head._chunk):
    arguments[-1].zero_()
    return chunk(*arguments)


WRONG_HEADS = {
    "no gradient": ("_softmax", spoiled(head._softmax, lambda out, *_: (out[0], out[1] * 0)), "gradient"),
    "only the label's": ("_softmax", spoiled(head._softmax, lambda out, *_: (out[0], out[1].clamp(max=0))), "gradient"),
    "a loss 1% high": ("_softmax", spoiled(head._softmax, lambda out, *_: (out[0] * 1.01, out[1])), "the loss"),
    "only the last chunk": ("_chunk", forgetting_earlier_chunks, "the gradient of the weights"),
    "scores in bits": ("scores", spoiled(head.scores, lambda out, *_: (out[0] * 1.44, out[1])), "held-out"),
}


@pytest.mark.parametrize(("name", "wrong", "where"), WRONG_HEADS.values(), ids=WRONG_HEADS)
def test_a_wrong_head_is_refused_in_bfloat16(monkeypatch, name, wrong, where):
    monkeypatch.setattr(head, name, wrong)
    with pytest.raises(NumscopeError, match=f"head differs from torch's cross_entropy.*{where}"):
        check_head(with_a_head(torch.bfloat16), torch.zeros(1, 700, dtype=torch.long))


def test_a_wrong_head_does_not_widen_what_the_compiler_is_allowed(monkeypatch):
    _, without_gradient, _ = WRONG_HEADS["no gradient"]
    monkeypatch.setattr(head, "_softmax", without_gradient)
    monkeypatch.setattr(head, "_compiled_softmax", without_gradient)
    with pytest.raises(NumscopeError, match=r"changes the gradient by 100\.0%"):
        compiled_by("eager", torch.bfloat16, depth=1)


def test_a_run_that_compiles_nothing_stops_at_a_wrong_head(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(head, "_chunk_in_place", spoiled(head._chunk_in_place, lambda loss, *_: loss / 2))
    assert main(["train", "laptop/addition-3digit", "--train.steps=1", "--out", str(tmp_path / "run")]) == 1
    assert "The head differs from torch's cross_entropy by 50.0% in the loss" in capsys.readouterr().err
