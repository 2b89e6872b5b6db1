"""Deciding, before training, whether to trust each fused kernel, the compiler and the head."""

import logging
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch
from torch import Tensor

from ..errors import NumscopeError, UserError, in_a_line
from . import deviation, kernels
from .attention import Attention
from .deviation import Deviation
from .gated_deltanet import GatedDeltaNet
from .language_model import LanguageModel
from .layers import Mixer
from .lstm import LSTM
from .mamba2 import Mamba2
from .segments import CHUNK, Segments

Mode = Literal["auto", "fused", "plain"]

OPERATIONS: dict[type[Mixer], str] = {Attention: "attention", Mamba2: "scan", GatedDeltaNet: "delta_rule", LSTM: "lstm"}
PLAIN = "plain PyTorch"
REMEDY = "Install numscope with its kernels, `pip install '.[cuda]'` (see docs/gpu.md), or set train.kernels to plain"

logger = logging.getLogger(__name__)


@dataclass
class Selection:
    fused: list[str] = field(default_factory=list)
    """The operations to pass to `kernels.fused`."""
    in_use: dict[str, str] = field(default_factory=dict)
    """What runs each of the model's operations, in words."""
    checks: dict[str, Deviation] = field(default_factory=dict)
    """The worst deviation of each thing that was checked."""


def select(model: LanguageModel, mode: Mode, ids: Tensor) -> Selection:
    """Choose the kernels for micro-batches like the one with these segment ids, [rows, time], and check them on it.

    `auto` falls back, with a warning, where a kernel does not run. A wrong result is always refused.
    """
    device, selection = model.head_weight.device, Selection()
    mixers = {name: each for each in model.modules() for kind, name in OPERATIONS.items() if isinstance(each, kind)}
    wanted = ids.shape[1] > CHUNK and (mode == "fused" or (mode == "auto" and device.type == "cuda"))
    for operation, mixer in mixers.items():
        selection.in_use[operation] = PLAIN
        if operation == "lstm":
            if device.type == "cuda" and torch.backends.cudnn.enabled:
                found = _checked("cuDNN's LSTM", operation, mixer, ids, model.compute_dtype, "Upgrade torch")
                selection.in_use[operation], selection.checks[operation] = "cuDNN", found
        elif wanted and (tried := _try_kernel(operation, mixer, ids, model.compute_dtype, mode)):
            selection.in_use[operation], selection.checks[operation] = tried
            selection.fused.append(operation)
    return selection


def compile_checked(model: LanguageModel, *batch: Tensor, backend: Any = "inductor") -> Deviation:
    """Compile the model, and refuse if its gradient on a micro-batch is further from float32 than rounding explains."""
    model.compile_blocks(backend)
    found = deviation.worst(deviation.of_model(model, *batch))
    if found.error > found.allowed:
        raise NumscopeError(f"torch.compile changes the gradient by {found}. Go on with --train.compile false.")
    return found


def check_head(model: LanguageModel, labels: Tensor) -> Deviation:
    """Refuse if the head, as it is set up to train on these labels, is not torch's cross-entropy."""
    found = deviation.worst(deviation.of_head(model, int((labels >= 0).sum())))
    if found.error > found.allowed:
        remedy = "Go on with --train.compile false" if model.compiled else "Try another release of torch"
        raise NumscopeError(f"The head differs from torch's cross_entropy by {found}. {remedy}.")
    return found


def _try_kernel(
    operation: str, mixer: Mixer, ids: Tensor, dtype: torch.dtype, mode: Mode
) -> tuple[str, Deviation] | None:
    """Return the kernel's name and its worst deviation, or None if it does not run."""
    name, device = kernels.KERNELS[operation].name, next(mixer.parameters()).device
    try:
        if isinstance(mixer, Attention):
            name = mixer.kernel_name(Segments(ids, device), dtype)
        return name, _checked(name, operation, mixer, ids, dtype, REMEDY)
    except (NumscopeError, torch.OutOfMemoryError):
        raise
    except Exception as failure:  # a missing package, a compiler's error, or a library's own guard
        cause = f"{name} does not run on {device} ({in_a_line(failure)})"
        if mode == "fused":
            raise UserError(f"{cause}. {REMEDY}.") from failure
        logger.warning("FALLING BACK to plain PyTorch, which wastes GPU time: %s. %s.", cause, REMEDY)
        return None


def _checked(name: str, operation: str, mixer: Mixer, ids: Tensor, dtype: torch.dtype, remedy: str) -> Deviation:
    """Check a kernel on these segments, and on whole rows, which every run scores. Return the worst deviation."""
    layouts = {"segments": ids} if (ids != ids[:, :1]).any() else {}
    layouts["whole rows"] = torch.zeros_like(ids)
    found = deviation.worst(
        [
            replace(each, where=f"{each.where} on {layout}")
            for layout, layout_ids in layouts.items()
            for each in deviation.of_kernel(operation, mixer, layout_ids, dtype)
        ]
    )
    if found.error > found.allowed:
        raise NumscopeError(f"{name} differs from its plain form by {found}. {remedy}.")
    return found
