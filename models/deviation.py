"""How far a fused kernel, a compiled model or the head is from the plain form in float32, and how far it may be.

The fast form takes a whole micro-batch, as in training, so that what is checked is what was compiled and tuned.
Only a sample of its rows gets a gradient, and the plain forms, which need far more memory, take only those.
"""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from . import head, kernels
from .language_model import LanguageModel
from .layers import Mixer
from .segments import Segments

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
