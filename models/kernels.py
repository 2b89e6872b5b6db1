"""The one place that chooses between a fused kernel and an operation's plain form.

Both take the same arguments and hold no weights, so a checkpoint does not know which one trained it.
"""

import importlib.util
import os
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, wraps
from typing import Any

import torch
import torch.nn.functional as F
from einops import repeat
from torch import Tensor
from torch.nn.attention.flex_attention import flex_attention

from .segments import CHUNK, Segments

Operation = Callable[..., Tensor]

SCAN_CHUNK = 256  # mamba-ssm's default. The states between chunks are most of the scan's memory traffic.
FORGET_ALL = -128.0  # a log decay whose exponential is exactly 0 in float32


@dataclass(frozen=True)
class Kernel:
    name: str
    run: Operation


_chosen: frozenset[tuple[str, str]] = frozenset()


@contextmanager
def fused(operations: Iterable[str], device: torch.device) -> Iterator[None]:
    """Within this block, these operations run fused on this kind of device. See `checks.select`."""
    global _chosen
    before, _chosen = _chosen, frozenset((operation, device.type) for operation in operations)
    try:
        yield
    finally:
        _chosen = before


def choose(operation: str, segments: Segments, plain: Operation) -> Operation:
    """Return the fused kernel if it was selected, or else `plain`. A kernel would only pad rows of one chunk."""
    is_fused = (operation, segments.device.type) in _chosen and segments.time > CHUNK
    return KERNELS[operation].run if is_fused else plain


def any_fused(device: torch.device) -> bool:
    return any(kind == device.type for _, kind in _chosen)


def in_full_precision(plain: Operation) -> Operation:
    """Run the decorated function in at least float32. Decays and long-lived states need more than bfloat16."""

    @wraps(plain)
    def wrapped(*arguments: Any) -> Tensor:
        first = arguments[0]
        dtype = torch.promote_types(first.dtype, torch.float32)
        with torch.autocast(first.device.type, enabled=False):
            return plain(*(a.to(dtype) if isinstance(a, Tensor) else a for a in arguments)).to(first.dtype)

    return wrapped


def torch_attention(q: Tensor, k: Tensor, v: Tensor, segments: Segments) -> Tensor:
    """Compute attention by whichever kernel torch picks among those that are enabled."""
    mask = segments.mask if segments.needs_mask else None
    return F.scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None, enable_gqa=True)


def _attention(q: Tensor, k: Tensor, v: Tensor, segments: Segments) -> Tensor:
    if not segments.needs_mask or not torch.is_grad_enabled():  # scoring is too rare to pay for graphs of its own
        return torch_attention(q, k, v, segments)
    return _compiled_flex_attention()(q, k, v, block_mask=segments.block_mask, enable_gqa=True)


@cache
def _compiled_flex_attention() -> Callable[..., Any]:
    return torch.compile(flex_attention, dynamic=False)  # uncompiled, it builds the whole matrix of scores


def _delta_rule(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, segments: Segments) -> Tensor:
    return _fla().chunk_gated_delta_rule(q, k, v, _forgetting(g, segments), beta, use_qk_l2norm_in_kernel=True)[0]


def _fla_scan(x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor, segments: Segments) -> Tensor:
    """Run the scan as gated linear attention: C is the query, B the key, Δx the value and ΔA the log decay.

    The kernel needs a copy of B and C for each head. Only the decay stays in float32, since a product of x with a
    float32 factor would be twice as wide in memory.
    """
    to_even = (0, B.shape[-1] % 2)  # it refuses a state of odd size
    q, k = (repeat(F.pad(each, to_even), "b t n -> b t h n", h=len(A)) for each in (C, B))
    y, _ = _fla().chunk_simple_gla(q, k, x * dt.to(x.dtype)[..., None], _forgetting(dt * A, segments), scale=1.0)
    return y.addcmul(x, D.to(x.dtype)[:, None])


def _forgetting(g: Tensor, segments: Segments) -> Tensor:
    """Start each segment with a total decay, since fla's `cu_seqlens` would pad each to 64 positions."""
    return g if segments.whole_rows else g.masked_fill(segments.positions[..., None] == 0, FORGET_ALL)


@cache
def _fla() -> types.ModuleType:
    """Import flash-linear-attention's kernels."""
    # Its cache on disk does not know the batch's shape, so a small run's tuning would be used for a large one.
    os.environ.setdefault("FLA_CACHE_RESULTS", "0")
    # On Hopper it prefers any TileLang that it finds to Triton, and mamba-ssm brings one that is too old for it.
    os.environ.setdefault("FLA_TILELANG", "0")
    return importlib.import_module("fla.ops")


def _mamba_ssm_scan(x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, D: Tensor, segments: Segments) -> Tensor:
    import_mamba_ssm()
    from mamba_ssm.ops.triton.ssd_combined import mamba_chunk_scan_combined

    chunk = min(SCAN_CHUNK, 1 << (segments.time - 1).bit_length())
    ids = None if segments.whole_rows else segments.ids  # only seq_idx resets the state; cu_seqlens does not
    return mamba_chunk_scan_combined(x, dt, A, B[:, :, None], C[:, :, None], chunk, D=D, seq_idx=ids)


@cache
def import_mamba_ssm() -> None:
    """Import mamba-ssm, with an empty stand-in if Mamba-1's compiled extension is missing or broken."""
    try:
        import selective_scan_cuda  # noqa: F401
    except ImportError:
        sys.modules["selective_scan_cuda"] = types.ModuleType("selective_scan_cuda")
    import mamba_ssm  # noqa: F401


SCANS = {
    "fla": Kernel("flash-linear-attention's chunk_simple_gla", _fla_scan),
    "mamba_ssm": Kernel("mamba-ssm's chunk scan", _mamba_ssm_scan),  # it shares B and C among the heads
}
KERNELS = {
    "attention": Kernel("fused attention", _attention),
    "scan": SCANS["mamba_ssm" if importlib.util.find_spec("mamba_ssm") else "fla"],
    "delta_rule": Kernel("flash-linear-attention's chunk_gated_delta_rule", _delta_rule),
}
