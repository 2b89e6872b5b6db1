import pytest
import torch
import torch.nn.functional as F

from numscope.models import lstm
from numscope.models.gated_deltanet import delta_rule
from numscope.models.layers import Decay, ShortConvolution
from numscope.models.lstm import LSTM
from numscope.models.mamba2 import scan
from numscope.models.segments import Segments
from support.references import (
    PAIRS,
    assert_agree,
    by_segment,
    compare_with_peer,
    naive_delta_rule,
    naive_lstm,
    naive_scan,
    random_segments,
)

CPU = torch.device("cpu")
LAYOUTS = {
    "whole rows": torch.zeros(2, 100, dtype=torch.long),
    "segments": random_segments(2, 100),
    "less than a chunk": random_segments(2, 9),
    "pairs": torch.arange(40).expand(2, 40) // 2,
}
layouts = pytest.mark.parametrize("ids", LAYOUTS.values(), ids=LAYOUTS.keys())


def leaves(**tensors):
    return {name: tensor.double().requires_grad_() for name, tensor in tensors.items()}


@layouts
@pytest.mark.parametrize("arch", PAIRS)
def test_outputs_and_gradients_match_the_peer_run_on_each_segment_alone(arch, ids):
    compare_with_peer(arch, ids, tolerance=2e-4)


@pytest.mark.parametrize("arch", PAIRS)
def test_bfloat16_stays_close_to_the_peer(arch):
    compare_with_peer(arch, LAYOUTS["segments"], tolerance=0.05, dtype=torch.bfloat16)


@layouts
@pytest.mark.parametrize("rate", [0.05, 300], ids=["long memory", "instant forgetting"])
def test_the_chunked_scan_is_the_recurrence(ids, rate):
    torch.manual_seed(0)
    shape = ids.shape
    inputs = leaves(
        x=torch.randn(*shape, 3, 4),
        dt=torch.rand(*shape, 3),
        A=-rate * torch.rand(3),
        B=torch.randn(*shape, 5),
        C=torch.randn(*shape, 5),
        D=torch.randn(3),
    )
    x, dt, A, B, C, D = inputs.values()
    expected = by_segment(lambda *pieces: naive_scan(*pieces, A, D), ids, x, dt, B, C)
    assert_agree(scan(x, dt, A, B, C, D, Segments(ids, CPU)), expected, inputs, 1e-9)


@layouts
def test_the_chunked_delta_rule_is_the_recurrence(ids):
    torch.manual_seed(0)
    q, k, v = torch.randn(3, *ids.shape, 3, 8)
    inputs = leaves(q=q, k=k, v=v, g=-0.05 * torch.rand(*ids.shape, 3), beta=torch.rand(*ids.shape, 3))
    expected = by_segment(naive_delta_rule, ids, *inputs.values())
    assert_agree(delta_rule(*inputs.values(), Segments(ids, CPU)), expected, inputs, 1e-5)


def test_decays_start_in_the_papers_ranges():
    step, A = Decay(2000, slowest_rate=1.0)(torch.zeros(2000))
    assert step.log10().quantile(torch.tensor([0, 0.5, 1])).tolist() == pytest.approx([-3, -2, -1], abs=0.1)
    assert A.quantile(torch.tensor([0, 0.5, 1])).tolist() == pytest.approx([-16, -8.5, -1], abs=0.6)


@layouts
@pytest.mark.parametrize("bias", [False, True])
def test_the_short_convolution_is_torchs(ids, bias):
    torch.manual_seed(0)
    ours, x = ShortConvolution(6, bias).double(), leaves(x=torch.randn(*ids.shape, 6))["x"]

    def torchs(piece):
        return F.silu(F.conv1d(F.pad(piece.mT, (3, 0)), ours.weight[:, None], ours.bias, groups=6)).mT

    assert_agree(
        ours(x, Segments(ids, CPU)), by_segment(torchs, ids, x), {"x": x, **dict(ours.named_parameters())}, 1e-12
    )


def test_an_lstm_in_a_bfloat16_run_keeps_a_long_memory_that_a_rounded_cell_state_would_spoil():
    torch.manual_seed(0)
    layer, (x, upstream) = LSTM(128, 128), torch.randn(2, 4, 1024, 128)
    with torch.no_grad():
        layer.b[128:256] = 7  # a memory of about a thousand steps
        layer.U *= 0.1  # or it would be chaotic, and any rounding would grow

    def gradient(h):
        return torch.cat([part.flatten() for part in torch.autograd.grad((h * upstream).sum(), [*layer.parameters()])])

    with torch.autocast("cpu", torch.bfloat16):
        ours = layer(x, Segments(torch.zeros(4, 1024, dtype=torch.long), CPU))
    exact, rounded = (gradient(naive_lstm(layer, x, cell)) for cell in (torch.float32, torch.bfloat16))
    assert (gradient(ours) - exact).norm() < 0.001 * exact.norm()
    assert (rounded - exact).norm() > 0.1 * exact.norm()


@layouts
def test_recomputing_an_lstms_gates_changes_nothing(ids, monkeypatch):
    monkeypatch.setattr(lstm, "RECOMPUTE_ABOVE", 0)
    compare_with_peer("lstm", ids, tolerance=2e-4)


def test_a_repeated_id_does_not_join_two_segments():
    segments = Segments(torch.tensor([[5, 5, 2, 5], [5, 1, 1, 1]]), CPU)
    assert segments.positions.tolist() == [[0, 1, 0, 0], [0, 0, 1, 2]]
    assert segments.host_bounds.tolist() == [0, 2, 3, 4, 5, 8]
    assert segments.mask[0, 0, 3].tolist() == [False, False, False, True]
