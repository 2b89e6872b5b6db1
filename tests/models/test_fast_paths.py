"""The optimisations leave the mathematics as it is, and do what they are for."""

from dataclasses import replace

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from numscope.models import lstm
from numscope.models.architectures import ARCHITECTURES
from numscope.models.config import ModelConfig
from numscope.models.language_model import LanguageModel
from numscope.models.segments import CHUNK, Segments
from support.references import assert_agree, by_segment, lstm_pair, random_segments

SMALL = ModelConfig(width=32, heads=2, state=16, init_std=0.1)
CPU = torch.device("cpu")


def build(arch, **shape):
    torch.manual_seed(0)
    return LanguageModel(replace(SMALL, arch=arch, **shape), 200, 96)


def compiling_changes_nothing(arch, backend, layouts):
    torch.compiler.reset()
    model, compiled, tokens = build(arch), build(arch), torch.randint(200, (2, 96))
    compiled.compile_blocks(backend)
    assert compiled.state_dict().keys() == model.state_dict().keys()
    for ids in layouts:
        losses = [each.loss(tokens, tokens.flip(1), ids) for each in (compiled, model)]
        gradients = [
            torch.autograd.grad(loss, [*m.parameters()]) for loss, m in zip(losses, (compiled, model), strict=True)
        ]
        torch.testing.assert_close(*losses)
        assert max((a - b).norm() / b.norm() for a, b in zip(*gradients, strict=True)) < 1e-3
        compiled.scores(tokens[:1], tokens[:1], ids[:1])


@pytest.mark.parametrize("arch", ["transformer", "lstm-block", "mamba2", "gdn"])
def test_all_blocks_share_two_unbroken_graphs_however_the_segments_vary(arch):
    counter = CompileCounterWithBackend("eager")
    layouts = [torch.zeros(2, 96, dtype=torch.long), *(random_segments(2, 96, seed) for seed in range(3))]
    compiling_changes_nothing(arch, counter, layouts)
    assert counter.frame_count == 2


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["transformer", "mamba2"])
@pytest.mark.slow
def test_the_real_compiler_leaves_the_loss_and_the_gradients_as_they_are(arch):
    compiling_changes_nothing(arch, "inductor", [random_segments(2, 96)])


@pytest.mark.parametrize(("length", "rows"), [(2, 32), (3, 24), (48, 48), (5, 96), (96, 96)])
@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_folding_short_contexts_into_the_batch_changes_nothing(arch, length, rows):
    model, tokens, ids = build(arch), torch.randint(200, (2, 96)), torch.arange(96).expand(2, 96) // length
    assert Segments(ids, CPU).folded().time == rows
    x = model.embedding(tokens)
    for layer in model.layers:
        x = layer(x, Segments(ids, CPU))
    assert_agree(model(tokens, ids), model.norm(x), dict(model.named_parameters()), 1e-3)


def test_the_packed_sequence_that_cudnn_gets_is_the_recurrence():
    torch.manual_seed(0)
    (layer, naive), ids, x = lstm_pair(), random_segments(3, 50), torch.randn(3, 50, 64, requires_grad=True)
    found = lstm._packed(x.flatten(0, 1), layer._flat_weights(), Segments(ids, CPU)).view(3, 50, -1)
    assert_agree(found, by_segment(naive, ids, x), {"x": x, **dict(layer.named_parameters())}, 1e-5)


def counted_flops(model, time):
    tokens = torch.randint(200, (1, time))
    with (
        torch.backends.mkldnn.flags(enabled=False),
        sdpa_kernel(SDPBackend.MATH),
        FlopCounterMode(display=False) as counter,
    ):
        counter.flop_registry[torch.ops.aten.addmm_] = counter.flop_registry[torch.ops.aten.addmm]
        model.loss(tokens, tokens, tokens * 0).backward()
    return counter.get_total_flops() / time


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_the_stated_flops_are_what_torch_counts(arch):
    model = build(arch, width=256, depth=1, state=128)
    # The chunked forms spend a little more than their recurrences, and the first token has no state to read.
    assert model.flops_per_token(16 * CHUNK) == pytest.approx(
        counted_flops(model, 16 * CHUNK), rel=0.04 if arch in ("mamba2", "gdn") else 0.001
    )


@pytest.mark.parametrize("arch", ["mamba2", "gdn"])
def test_the_work_for_a_token_does_not_grow_with_the_length(arch):
    assert counted_flops(build(arch), 1280) == pytest.approx(counted_flops(build(arch), 128), rel=0.03)
