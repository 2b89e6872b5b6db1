"""What the mixers are compared with: step-by-step recurrences, and `transformers`' layers with our weights."""

import itertools

import torch
import torch.nn.functional as F
from einops import rearrange

from numscope.models.attention import Attention
from numscope.models.config import ModelConfig
from numscope.models.gated_deltanet import GatedDeltaNet
from numscope.models.layers import NORM_EPSILON, Block
from numscope.models.lstm import LSTM
from numscope.models.mamba2 import Mamba2
from numscope.models.segments import Segments

SHAPE = ModelConfig(width=64, heads=4, kv_heads=2, state=16, init_std=0.15)


def random_segments(rows, time, seed=0):
    """Segments of one token, cuts on the chunks' edges, and a segment that spans whole chunks."""
    cuts = torch.rand(rows, time, generator=torch.Generator().manual_seed(seed)) < 0.15
    cuts[0] = torch.isin(torch.arange(time), torch.tensor([1, 2, 32, 33]))
    return cuts.cumsum(1)


def unsettle(module):
    """Move every parameter off its initial value, so that a gain of 1 or a bias of 0 hides nothing."""
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter) if parameter.ndim == 1 else 0)
    return module


def by_segment(function, ids, *tensors):
    """Run `function` on each segment alone, as a batch of one row."""
    rows = []
    for row, row_ids in enumerate(ids):
        edges = [0, *row_ids.unique_consecutive(return_counts=True)[1].cumsum(0).tolist()]
        pieces = [function(*(t[row : row + 1, a:b] for t in tensors)) for a, b in itertools.pairwise(edges)]
        rows.append(torch.cat(pieces, dim=1))
    return torch.cat(rows)


def assert_agree(found, expected, inputs, tolerance):
    """In value, and in the gradient by each of the named inputs."""
    upstream = torch.randn_like(expected)
    results = [(y, *torch.autograd.grad((y * upstream).sum(), list(inputs.values()))) for y in (found, expected)]
    for name, ours, theirs in zip(["output", *inputs], *results, strict=True):
        error = (ours - theirs).norm() / theirs.norm()
        assert error < tolerance, f"{name} is off by {error:.2g}"


def naive_scan(x, dt, B, C, A, D):
    S, ys = 0, []
    for t in range(x.shape[1]):
        step = dt[:, t, :, None, None]
        S = (step * A[:, None, None]).exp() * S + step * torch.einsum("bn,bhp->bhnp", B[:, t], x[:, t])
        ys.append(torch.einsum("bhnp,bn->bhp", S, C[:, t]) + D[:, None] * x[:, t])
    return torch.stack(ys, dim=1)


def naive_delta_rule(q, k, v, g, beta):
    """In the paper's form: S_t = α (I - β k kᵀ) S_{t-1} + β k vᵀ."""
    d = q.shape[-1]
    q, k = F.normalize(q, dim=-1), F.normalize(k, dim=-1)
    S, ys = q.new_zeros(len(q), q.shape[2], d, v.shape[-1]), []
    for t in range(q.shape[1]):
        key, b = k[:, t, :, :, None], beta[:, t, :, None, None]
        erase = torch.eye(d, device=q.device) - b * key @ key.mT
        S = g[:, t, :, None, None].exp() * erase @ S + b * key @ v[:, t, :, None]
        ys.append(torch.einsum("bhk,bhkv->bhv", q[:, t], S) / d**0.5)
    return torch.stack(ys, dim=1)


def naive_lstm(layer, x, cell=torch.float32):
    """The cell state is rounded to the type `cell` at each step, and its gradient is not."""
    h = c = x.new_zeros(len(x), layer.U.shape[1])
    hs = []
    for from_input in (x @ layer.W.T + layer.b).unbind(1):
        i, f, g, o = (from_input + h @ layer.U.T).chunk(4, dim=-1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        c = c + (c.to(cell) - c).detach()
        h = o.sigmoid() * c.tanh()
        hs.append(h)
    return torch.stack(hs, dim=1)


def lstm_pair():
    ours = LSTM(SHAPE.width, 40)
    return ours, lambda x: naive_lstm(ours, x)


def llama_pair():
    from transformers import LlamaConfig
    from transformers.models.llama.modeling_llama import LlamaDecoderLayer, LlamaRotaryEmbedding

    ours = Block(SHAPE, Attention(SHAPE), 96)
    config = LlamaConfig(
        hidden_size=64,
        intermediate_size=96,
        num_attention_heads=4,
        num_key_value_heads=2,
        rms_norm_eps=NORM_EPSILON,
        attn_implementation="eager",
    )
    theirs, rotary = LlamaDecoderLayer(config, 0), LlamaRotaryEmbedding(config)

    def peer(x):
        weights = {
            "input_layernorm.weight": ours.norm.weight,
            "post_attention_layernorm.weight": ours.mlp[0].weight,
            "self_attn.o_proj.weight": ours.mixer.out.weight,
            **{f"self_attn.{name}_proj.weight": getattr(ours.mixer, name).weight for name in "qkv"},
            **{f"mlp.{name}_proj.weight": getattr(ours.mlp[1], name).weight for name in ("gate", "up", "down")},
        }
        time = x.shape[1]
        mask = x.new_full((1, 1, time, time), -torch.inf).triu(1)
        angles = rotary.to(x.device)(x, torch.arange(time, device=x.device)[None])
        return _call(theirs, weights, x, attention_mask=mask, position_embeddings=angles)

    return ours, peer


def mamba2_pair():
    from transformers import Mamba2Config
    from transformers.models.mamba2.modeling_mamba2 import Mamba2Mixer

    ours = Mamba2(SHAPE, heads=8, state=16)
    config = Mamba2Config(
        hidden_size=64,
        num_heads=8,
        head_dim=16,
        state_size=16,
        n_groups=1,
        chunk_size=16,
        layer_norm_epsilon=NORM_EPSILON,
    )
    theirs = Mamba2Mixer(config, 0)

    def peer(x):
        weights = {
            "in_proj.weight": torch.cat([ours.z.weight, ours.xBC.weight, ours.dt.weight]),
            "conv1d.weight": ours.convolution.weight[:, None],
            "conv1d.bias": ours.convolution.bias,
            "D": ours.D,
        }
        return _call(theirs, weights | _common_weights(ours), x)

    return ours, peer


def gdn_pair():
    from transformers import Qwen3NextConfig
    from transformers.models.qwen3_next.modeling_qwen3_next import Qwen3NextGatedDeltaNet

    ours = GatedDeltaNet(SHAPE)
    config = Qwen3NextConfig(
        hidden_size=64,
        linear_num_key_heads=4,
        linear_num_value_heads=4,
        linear_key_head_dim=16,
        linear_value_head_dim=16,
        rms_norm_eps=NORM_EPSILON,
    )
    theirs = Qwen3NextGatedDeltaNet(config, 0)

    def head_by_head(*layers):
        return rearrange([layer.weight for layer in layers], "part (h d) w -> (h part d) w", h=4)

    def peer(x):
        weights = {
            "in_proj_qkvz.weight": head_by_head(ours.q, ours.k, ours.v, ours.z),
            "in_proj_ba.weight": head_by_head(ours.b, ours.a),
            "conv1d.weight": torch.cat([convolution.weight for convolution in ours.convolutions])[:, None],
        }
        return _call(theirs, weights | _common_weights(ours), x)

    return ours, peer


PAIRS = {"transformer": llama_pair, "lstm": lstm_pair, "mamba2": mamba2_pair, "gdn": gdn_pair}


def compare_with_peer(arch, ids, tolerance, device="cpu", dtype=torch.float32):
    """Our layer on whole rows with segments, against the peer in float32 on each segment alone."""
    torch.manual_seed(0)
    ours, peer = PAIRS[arch]()
    unsettle(ours).to(device)
    x = torch.randn(*ids.shape, SHAPE.width, device=device, requires_grad=True)
    with torch.autocast(device, dtype, enabled=dtype != torch.float32):
        found = ours(x, Segments(ids, x.device))
    assert_agree(found, by_segment(peer, ids, x), {"x": x, **dict(ours.named_parameters())}, tolerance)


def _common_weights(ours):
    return {
        "dt_bias": ours.decay.dt_bias,
        "A_log": ours.decay.A_log,
        "norm.weight": ours.norm.weight,
        "out_proj.weight": ours.out.weight,
    }


def _call(module, weights, x, **options):
    """Their code on our very parameters, so that the gradients can be compared one by one."""
    return torch.func.functional_call(module.eval(), weights, (x,), options, strict=True)
