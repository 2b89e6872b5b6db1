"""The comparisons of tests/models, with the fused kernels, in bfloat16."""

import importlib.util

import pytest
import torch
import torch.nn.functional as F

from numscope.data.batch import Batch
from numscope.experiment.config import OptimConfig
from numscope.models import head, kernels
from numscope.models.architectures import ARCHITECTURES
from numscope.models.config import ModelConfig
from numscope.models.language_model import LanguageModel
from numscope.models.segments import Segments
from numscope.training.loop import accumulate, clip_and_step
from numscope.training.optimizers import build_optimizers
from numscope.training.set_up import as_tensors
from support.muon import distance_from_torchs_muon
from support.references import (
    PAIRS,
    assert_agree,
    by_segment,
    compare_with_peer,
    naive_delta_rule,
    naive_scan,
    random_segments,
)

CUDA = torch.device("cuda")
TOLERANCE = 0.05
layouts = pytest.mark.parametrize(
    "ids", [torch.zeros(2, 300, dtype=torch.long), random_segments(2, 300)], ids=["whole rows", "segments"]
)


@pytest.fixture(autouse=True)
def _fused():
    with kernels.fused(kernels.KERNELS, CUDA):
        yield


def leaves(**tensors):
    """Values that bfloat16 holds exactly, so that only the arithmetic differs."""
    return {name: tensor.bfloat16().float().cuda().requires_grad_() for name, tensor in tensors.items()}


@layouts
@pytest.mark.parametrize("arch", PAIRS)
def test_outputs_and_gradients_match_the_peer(arch, ids):
    compare_with_peer(arch, ids, TOLERANCE, "cuda", torch.bfloat16)


@layouts
@pytest.mark.parametrize("package", [package for package in kernels.SCANS if importlib.util.find_spec(package)])
def test_the_fused_scan_is_the_recurrence(ids, package):
    torch.manual_seed(0)
    B, C = torch.randn(2, *ids.shape, 128)
    x, dt = torch.randn(*ids.shape, 3, 64), torch.rand(*ids.shape, 3)
    inputs = leaves(x=x, dt=dt, A=-0.1 * torch.rand(3), B=B, C=C, D=torch.randn(3))
    x, dt, A, B, C, D = inputs.values()
    found = kernels.SCANS[package].run(x.bfloat16(), dt, A, B.bfloat16(), C.bfloat16(), D, Segments(ids, CUDA))
    assert_agree(found, by_segment(lambda *pieces: naive_scan(*pieces, A, D), ids, x, dt, B, C), inputs, TOLERANCE)


@layouts
def test_the_fused_delta_rule_is_the_recurrence(ids):
    torch.manual_seed(0)
    q, k, v = torch.randn(3, *ids.shape, 2, 128)
    inputs = leaves(q=q, k=k, v=v, g=-0.05 * torch.rand(*ids.shape, 2), beta=torch.rand(*ids.shape, 2))
    arguments = [tensor if name == "g" else tensor.bfloat16() for name, tensor in inputs.items()]
    found = kernels.KERNELS["delta_rule"].run(*arguments, Segments(ids, CUDA))
    assert_agree(found, by_segment(naive_delta_rule, ids, *inputs.values()), inputs, TOLERANCE)


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_no_gradient_flows_from_the_future_or_across_a_segment(arch):
    torch.manual_seed(0)
    model = LanguageModel(ModelConfig(arch=arch, width=256, state=64), 600, 300).cuda()
    model.compute_dtype = torch.bfloat16
    ids = random_segments(2, 300)
    for row, time in [(0, 32), (0, 200), (1, 130)]:
        state = model(torch.arange(600).view(2, 300), ids)[row, time, 0]
        sizes = torch.autograd.grad(state, model.embedding.weight)[0].norm(dim=1).view(2, 300).cpu()
        allowed = torch.zeros(2, 300, dtype=torch.bool)
        allowed[row, : time + 1] = ids[row, : time + 1] == ids[row, time]
        # The scan sums its decays' gradients over a whole chunk, where those of other segments cancel to rounding.
        assert sizes[~allowed].max() <= (1e-3 * sizes.max() if arch in ("mamba2", "gdn") else 0) < sizes[row, time]


def test_the_chunked_loss_is_the_cross_entropy():
    torch.manual_seed(0)
    inputs = leaves(hidden=torch.randn(5000, 64), weight=0.1 * torch.randn(128_256, 64))
    hidden, weight, labels = *inputs.values(), torch.randint(128_256, (5000,), device=CUDA)
    expected = F.cross_entropy(hidden @ weight.T, labels, reduction="sum")
    assert_agree(head.summed_loss(hidden.bfloat16(), weight, labels, compiled=True), expected, inputs, 0.01)


def test_muon_matches_torchs():
    assert distance_from_torchs_muon("cuda", torch.bfloat16) < 0.03


@layouts
@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_compiled_blocks_give_the_same_loss_and_the_host_never_waits_in_an_update(arch, ids):
    torch.manual_seed(0)
    model = LanguageModel(ModelConfig(arch=arch, width=256, state=64), 600, 300).cuda()
    model.compute_dtype = torch.bfloat16
    tokens, labels = torch.randint(600, (2, *ids.shape))
    expected = model.loss(tokens, labels, ids)
    model.compile_blocks()
    assert_agree(model.loss(tokens, labels, ids), expected, dict(model.named_parameters()), TOLERANCE)

    optimizers, batch = build_optimizers(model, OptimConfig()), Batch(tokens.numpy(), labels.numpy(), ids.numpy())
    try:
        for mode in ("default", "error"):  # the first update may still tune kernels
            torch.cuda.set_sync_debug_mode(mode)
            accumulate(lambda part: model.loss(*as_tensors(part)), batch, rows=2, labels=600)
            clip_and_step(optimizers, clip=1.0)
    finally:
        torch.cuda.set_sync_debug_mode("default")
