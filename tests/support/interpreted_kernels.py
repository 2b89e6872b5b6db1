"""Run as a script under TRITON_INTERPRET=1: prints, as JSON, how far an architecture's kernels are from plain."""

import json
import sys

import torch
from triton_on_cpu import patch_fla, patch_mamba

from numscope.models import deviation, kernels
from numscope.models.config import ModelConfig
from numscope.models.gated_deltanet import GatedDeltaNet
from numscope.models.mamba2 import Mamba2
from numscope.models.segments import Segments

operation = sys.argv[1]
patch_mamba() if operation == "scan" else patch_fla()
torch.manual_seed(0)
shape = ModelConfig(width=32, heads=2, state=16, init_std=0.15)
mixer = Mamba2(shape, heads=2, state=16) if operation == "scan" else GatedDeltaNet(shape)

calls, real = [], kernels.KERNELS[operation]
kernels.KERNELS[operation] = kernels.Kernel(real.name, lambda *arguments: calls.append(1) or real.run(*arguments))
time = 300 if operation == "scan" else 140  # more than a chunk
cuts = torch.rand(2, time) < torch.tensor([[0.02], [0.3]])  # long segments, and some as short as a sum
layouts = {"whole rows": torch.zeros(1, time, dtype=torch.long), "segments": cuts.cumsum(1)}
errors = {
    f"{each.where}, on {name}": each.error
    for name, ids in layouts.items()
    for each in deviation.of_kernel(operation, mixer, ids, torch.float32)
}

x = torch.randn(1, 100, 32, requires_grad=True)
with kernels.fused([operation], x.device):
    mixer(x, Segments(torch.arange(100)[None] // 70, x.device))[0, 70:].sum().backward()
leak = x.grad[0, :70].abs().max() / x.grad.abs().max()
print(json.dumps({"calls": len(calls), "errors": errors, "leak": leak.item()}))
