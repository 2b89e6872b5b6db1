"""The head and the exact cross-entropy, a chunk of positions at a time: a batch's logits never exist at once."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

# A GPU wants few large products. A CPU wants them to stay in its cache.
LOGITS_IN_A_CHUNK = {"cuda": 2**30, "cpu": 2**20}
FEWEST_POSITIONS = 64

Softmax = Callable[[Tensor, Tensor, torch.dtype], tuple[Tensor, Tensor]]


def summed_loss(hidden: Tensor, weight: Tensor, labels: Tensor, compiled: bool = False) -> Tensor:
    """Return Σ -log softmax(weight · hidden)[label], in nats. hidden: [n, width]; weight: [vocabulary, width].

    The products are taken in `hidden`'s type, and the softmax and all sums in `weight`'s.
    """
    return _SummedLoss.apply(hidden, weight, labels, compiled)


@torch.no_grad()
def scores(hidden: Tensor, weight: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return each position's loss, and whether its label is the likeliest token."""
    size, cast = _chunk_size(hidden, weight), weight.to(hidden.dtype)
    losses, correct = [], []
    for h, y in zip(hidden.split(size), labels.split(size), strict=True):
        logits = (h @ cast.T).to(weight.dtype)
        losses.append(-logits.log_softmax(1).gather(1, y[:, None])[:, 0])
        correct.append(logits.argmax(1) == y)
    return torch.cat(losses), torch.cat(correct)


class _SummedLoss(torch.autograd.Function):
    """Takes each chunk's gradients while its logits are at hand, so that none are kept or computed twice."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, labels: Tensor, compiled: bool) -> Tensor:
        size, cast = _chunk_size(hidden, weight), weight.to(hidden.dtype)
        loss, d_hidden = weight.new_zeros(()), torch.empty_like(hidden)
        if hidden.is_cpu and hidden.dtype == weight.dtype:
            d_weight = weight.new_zeros(weight.T.shape).T  # a CPU adds the products to its transpose faster
            chunk = partial(_chunk_in_place, hidden.new_empty(size, len(weight)))
        else:
            d_weight = torch.zeros_like(weight)
            chunk = partial(_chunk, _compiled_softmax if compiled else _softmax)
        for h, y, d_h in zip(hidden.split(size), labels.split(size), d_hidden.split(size), strict=True):
            loss += chunk(h, cast, y, d_h, d_weight)
        ctx.save_for_backward(d_hidden, d_weight)
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None, None]:
        d_hidden, d_weight = ctx.saved_tensors
        return (d_hidden.to(upstream.dtype) * upstream).to(d_hidden.dtype), d_weight * upstream, None, None


def _chunk(softmax: Softmax, h: Tensor, weight: Tensor, labels: Tensor, d_h: Tensor, d_weight: Tensor) -> Tensor:
    """Return the chunk's loss, write its gradient to `d_h`, and add the weights' to `d_weight`."""
    loss, d_logits = softmax(h @ weight.T, labels, d_weight.dtype)
    torch.mm(d_logits, weight, out=d_h)
    if h.is_cuda and h.dtype != d_weight.dtype:  # cuBLAS adds in float32, with no rounded product in between
        torch.addmm(d_weight, d_logits.T, h, out_dtype=d_weight.dtype, out=d_weight)
    else:
        d_weight += d_logits.T @ h
    return loss


def _chunk_in_place(room: Tensor, h: Tensor, weight: Tensor, labels: Tensor, d_h: Tensor, d_weight: Tensor) -> Tensor:
    """Do `_chunk` on a CPU, in few passes over the logits: the softmax's divisor is applied to `h` instead."""
    logits = torch.mm(h, weight.T, out=room[: len(h)])
    at_label = logits.sub_(logits.amax(1, keepdim=True)).gather(1, labels[:, None])
    total = logits.exp_().sum(1, keepdim=True)
    scaled_gradient = logits.scatter_add_(1, labels[:, None], -total)
    torch.mm(scaled_gradient, weight, out=d_h).div_(total)
    d_weight.addmm_(scaled_gradient.T, h / total)
    return (total.log() - at_label).sum()


def _softmax(logits: Tensor, labels: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Return the summed loss, and its gradient by the logits: the probabilities, less 1 at the label."""
    log_p = logits.log_softmax(1, dtype=dtype)
    is_label = torch.arange(logits.shape[1], device=logits.device) == labels[:, None]  # fuses, unlike a gather
    return -log_p.where(is_label, 0).sum(1).sum(), (log_p.exp() - is_label.to(dtype)).to(logits.dtype)


def _compiled_softmax(logits: Tensor, labels: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Run `_softmax` in one graph for any number of positions, which a control changes from batch to batch."""
    for tensor in (logits, labels):
        torch._dynamo.maybe_mark_dynamic(tensor, 0)
    return _compiled(_softmax)(logits, labels, dtype)


_compiled = cache(torch.compile)


def largest_chunk(weight: Tensor) -> int:
    """Return the most positions whose logits exist at once."""
    return max(FEWEST_POSITIONS, LOGITS_IN_A_CHUNK["cuda" if weight.is_cuda else "cpu"] // len(weight))


def _chunk_size(hidden: Tensor, weight: Tensor) -> int:
    """Return the positions in a chunk, shared evenly among as few chunks as will hold them."""
    positions, most = max(1, len(hidden)), largest_chunk(weight)
    return math.ceil(positions / math.ceil(positions / most) / FEWEST_POSITIONS) * FEWEST_POSITIONS
