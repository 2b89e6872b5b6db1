"""Checking each fused kernel, the compiled model and the head against the plain form in float32, before training.

The fast form takes a whole micro-batch, as in training, so that what is checked is what was compiled and tuned.
Only a sample of its rows gets a gradient, and the plain forms, which need far more memory, take only those.
"""

import logging
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import NumscopeError, UserError, in_a_line
from . import head, kernels
from .attention import Attention
from .gated_deltanet import GatedDeltaNet
from .language_model import LanguageModel
from .layers import Mixer
from .lstm import LSTM
from .mamba2 import Mamba2
from .segments import CHUNK, Segments

FLOOR, MARGIN = 0.05, 2
HEAD_FLOOR = 0.005  # it rounds in the same places as its plain form
LOGIT_STD = 3.0
SAMPLE_TOKENS = 512
MODEL_SAMPLE_TIME = 256  # positions; a mixer alone is checked on whole rows

Results = dict[str, Tensor]


@dataclass(frozen=True)
class Deviation:
    """Two relative errors, both measured against the plain form's result in float32."""

    where: str
    error: float
    """The fast form's error."""
    rounding: float
    """The plain form's error when it runs at the fast form's precision."""
    floor: float = FLOOR
    """The error that is allowed even without rounding."""

    @property
    def allowed(self) -> float:
        return self.floor + MARGIN * self.rounding

    def __str__(self) -> str:
        return f"{self.error:.1%} in {self.where}, where rounding explains {self.rounding:.1%}"


def worst(deviations: list[Deviation]) -> Deviation:
    return max(deviations, key=lambda each: each.error / each.allowed)


def of_kernel(operation: str, mixer: Mixer, ids: Tensor, dtype: torch.dtype) -> list[Deviation]:
    """Compare a mixer's output and gradients on random states, for a micro-batch with these segment ids."""
    first = next(parameter for parameter in mixer.parameters() if parameter.ndim == 2)
    device, sample = first.device, _sample_rows(*ids.shape)
    generator = torch.Generator(device).manual_seed(0)
    x = torch.randn(*ids.shape, first.shape[1], generator=generator, device=device)

    def results(x: Tensor, ids: Tensor, rows: list[int] | slice, dtype: torch.dtype) -> Results:
        x = x.detach().requires_grad_()
        with torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16):
            y = mixer(x, Segments(ids, device))[rows]
        upstream = torch.randn(y.shape, generator=generator.manual_seed(1), device=device)
        names, parameters = zip(*mixer.named_parameters(), strict=True)
        d_x, *gradients = torch.autograd.grad((y * upstream).sum(), [x, *parameters])
        named = {f"the gradient of {name}": gradient for name, gradient in zip(names, gradients, strict=True)}
        return {"the output": y.detach(), "the gradient of the input": d_x[rows]} | named

    with kernels.fused([operation], device):
        fast = results(x, ids, sample, dtype)
    with kernels.fused((), device), torch.backends.cudnn.flags(enabled=False):
        exact, rounded = (results(x[sample], ids[sample], slice(None), each) for each in (torch.float32, dtype))
    return _compare(fast, rounded, exact)


def of_model(model: LanguageModel, tokens: Tensor, labels: Tensor, segments: Tensor) -> list[Deviation]:
    """Compare the gradient of each kind of weight on a micro-batch, with the model as it is set up to train."""
    time = min(MODEL_SAMPLE_TIME, tokens.shape[1])
    sample = (_sample_rows(len(tokens), time), slice(time))
    sampled_labels = torch.full_like(labels, -1)
    sampled_labels[sample] = labels[sample]

    def gradients(loss: Tensor) -> Results:
        names, parameters = zip(*model.named_parameters(), strict=True)
        by_kind = defaultdict(list)
        for name, gradient in zip(names, torch.autograd.grad(loss, parameters), strict=True):
            by_kind["the gradient of " + re.sub(r"^layers\.\d+\.", "", name)].append(gradient.flatten())
        return {kind: torch.cat(parts) for kind, parts in by_kind.items()}

    def plain_gradients(dtype: torch.dtype) -> Results:
        in_training, model.compute_dtype = model.compute_dtype, dtype
        try:
            with kernels.fused((), model.head_weight.device), torch.compiler.set_stance("force_eager"):
                hidden = model(tokens[sample], segments[sample]).flatten(0, 1)
                return gradients(_cross_entropy(hidden, model.head_weight, labels[sample].flatten(), dtype).sum())
        finally:
            model.compute_dtype = in_training

    fast = gradients(model.loss(tokens, sampled_labels, segments))
    return _compare(fast, plain_gradients(model.compute_dtype), plain_gradients(torch.float32))


def of_head(model: LanguageModel, positions: int) -> list[Deviation]:
    """Compare the head's losses and gradients on this many positions, or on two chunks if that is fewer.

    The weights are random and large, since a new model's softmax is so flat that it hardly shows in a gradient.
    """
    device, (vocabulary, width) = model.head_weight.device, model.head_weight.shape
    positions, generator = min(positions, 2 * head.largest_chunk(model.head_weight)), torch.Generator(device)
    normal = partial(torch.normal, 0.0, generator=generator.manual_seed(0), dtype=torch.float32, device=device)
    hidden = normal(1.0, (positions, width)).requires_grad_()
    weight = normal(LOGIT_STD / width**0.5, (vocabulary, width)).requires_grad_()
    labels = torch.randint(vocabulary, (positions,), generator=generator, device=device)

    def results(loss: Tensor, losses: Tensor) -> Results:
        d_hidden, d_weight, hidden.grad, weight.grad = hidden.grad, weight.grad, None, None
        assert d_hidden is not None and d_weight is not None
        gradients = {"the gradient of the states": d_hidden, "the gradient of the weights": d_weight}
        return {"the loss": loss, "the held-out losses": losses} | gradients

    def plain(dtype: torch.dtype) -> Results:
        parts = []
        for h, y in zip(hidden.split(SAMPLE_TOKENS), labels.split(SAMPLE_TOKENS), strict=True):
            (part := _cross_entropy(h, weight, y, dtype)).sum().backward()
            parts.append(part.detach())
        return results(torch.cat(parts).sum(), torch.cat(parts))

    states = hidden.to(model.compute_dtype)
    (loss := head.summed_loss(states, weight, labels, model.compiled)).backward()
    fast = results(loss.detach(), head.scores(states, weight, labels)[0])
    return _compare(fast, plain(model.compute_dtype), plain(torch.float32), HEAD_FLOOR)


def _cross_entropy(hidden: Tensor, weight: Tensor, labels: Tensor, dtype: torch.dtype) -> Tensor:
    """Return each position's loss by torch alone, with the product in `dtype`. A negative label's is 0."""
    logits = F.linear(hidden.to(dtype), weight.to(dtype)).float()
    return F.cross_entropy(logits, labels.clamp(min=-1).to(logits.device), ignore_index=-1, reduction="none")


def _sample_rows(rows: int, time: int) -> list[int]:
    """Choose the first row and the last, and more between them if the rows are short."""
    return torch.linspace(0, rows - 1, max(2, SAMPLE_TOKENS // time)).round().long().unique().tolist()


def _compare(fast: Results, rounded: Results, exact: Results, floor: float = FLOOR) -> list[Deviation]:
    return [
        Deviation(name, _relative_error(fast[name], right), min(1.0, _relative_error(rounded[name], right)), floor)
        for name, right in exact.items()
    ]


def _relative_error(found: Tensor, expected: Tensor) -> float:
    """Return ‖found - expected‖ / ‖expected‖, or infinity if that is NaN."""
    error = (found.float() - expected.float()).norm() / expected.float().norm().clamp(min=1e-30)
    return error.nan_to_num(torch.inf, torch.inf).item()


# Deciding, before training, whether to trust each fused kernel, the compiler and the head.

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
    found = worst(of_model(model, *batch))
    if found.error > found.allowed:
        raise NumscopeError(f"torch.compile changes the gradient by {found}. Go on with --train.compile false.")
    return found


def check_head(model: LanguageModel, labels: Tensor) -> Deviation:
    """Refuse if the head, as it is set up to train on these labels, is not torch's cross-entropy."""
    found = worst(of_head(model, int((labels >= 0).sum())))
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
    found = worst(
        [
            replace(each, where=f"{each.where} on {layout}")
            for layout, layout_ids in layouts.items()
            for each in of_kernel(operation, mixer, layout_ids, dtype)
        ]
    )
    if found.error > found.allowed:
        raise NumscopeError(f"{name} differs from its plain form by {found}. {remedy}.")
    return found
