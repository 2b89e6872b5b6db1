"""Run as a script under TRITON_INTERPRET=1: prints, as JSON, how far a library's kernel is from the plain form.

interpreted_kernels.py delta_rule|scan fla|mamba_ssm
"""

import json
import sys

import torch
from triton_on_cpu import patch_bfloat16, patch_fla, patch_mamba

from numscope.models import checks, kernels
from numscope.models.config import ModelConfig
from numscope.models.gated_deltanet import GatedDeltaNet
from numscope.models.mamba2 import Mamba2
from numscope.models.segments import Segments

operation, package = sys.argv[1:]
patch_bfloat16()
patch_mamba() if package == "mamba_ssm" else patch_fla()
calls, real = [], kernels.SCANS[package] if operation == "scan" else kernels.KERNELS[operation]
kernels.KERNELS[operation] = kernels.Kernel(real.name, lambda x, *rest: calls.append(x.dtype) or real.run(x, *rest))


def two_heads(head_size, state, init_std):
    torch.manual_seed(0)
    shape = ModelConfig(width=2 * head_size, heads=2, state=state, init_std=init_std)
    return Mamba2(shape, heads=2, state=state) if operation == "scan" else GatedDeltaNet(shape)


def errors(mixer, dtype):
    """The kernel's errors, each with the plain form's own at that precision."""
    time = 300 if package == "mamba_ssm" else 140  # more than a chunk
    cuts = torch.rand(2, time) < torch.tensor([[0.02], [0.3]])  # long segments, and some as short as a sum
    layouts = {"whole rows": torch.zeros(1, time, dtype=torch.long), "segments": cuts.cumsum(1)}
    return {
        f"{each.where}, on {name}": (each.error, each.rounding)
        for name, ids in layouts.items()
        for each in checks.of_kernel(operation, mixer, ids, dtype)
    }


small = two_heads(16, 16, 0.15)
as_in_the_paper = two_heads(64 if operation == "scan" else 128, 128, 0.06)
found = {"float32": errors(small, torch.float32), "bfloat16": errors(as_in_the_paper, torch.bfloat16)}
if (operation, package) == ("scan", "fla"):  # matching the Transformer's size can leave such a state
    odd = errors(two_heads(16, 19, 0.15), torch.bfloat16)
    found["bfloat16"] |= {f"{where}, with an odd state": each for where, each in odd.items()}

x = torch.randn(1, 100, 32, requires_grad=True)
with kernels.fused([operation], x.device):
    small(x, Segments(torch.arange(100)[None] // 70, x.device))[0, 70:].sum().backward()
leak = x.grad[0, :70].abs().max() / x.grad.abs().max()
print(json.dumps(found | {"called_in": sorted(map(str, set(calls))), "leak": leak.item()}))
