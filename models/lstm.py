"""The LSTM (Hochreiter and Schmidhuber, 1997), with a forget gate.

i, f, g, o = W x_t + U h_{t-1} + b
c_t = σ(f) c_{t-1} + σ(i) tanh(g)
h_t = σ(o) tanh(c_t)
"""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ..core import plugins
from .config import ModelConfig
from .layers import Block, Mixer, linear
from .segments import Segments

# Values in a layer's input. A larger one's gates are computed again in the backward pass and not kept, which
# makes room for four times the rows. An LSTM takes one position at a time, so only many rows keep a GPU busy.
RECOMPUTE_ABOVE = 2**25


@plugins.mixer("lstm")
def stack(config: ModelConfig, hidden: int) -> list[nn.Module]:
    """Stack LSTM layers with no MLP between them.

    In the plain stack each reads the h of the one below, and only the last is projected to the embedding's width.
    With a residual path, each is x + project(LSTM(norm(x))).
    """
    width, init = config.width, config.lstm.init
    if config.lstm.residual:
        mixers = (ProjectedLSTM(width, hidden, width, config.output_std, init) for _ in range(config.depth))
        return [Block(config, mixer, mlp_width=None) for mixer in mixers]
    inputs = [width] + [hidden] * (config.depth - 1)
    last = ProjectedLSTM(inputs.pop(), hidden, width, config.init_std, init)
    return [*(LSTM(size, hidden, init) for size in inputs), last]


@plugins.mixer("lstm-block")
def blocks(config: ModelConfig, mlp_width: int) -> list[nn.Module]:
    """Put the LSTM in the other architectures' residual block."""
    width = config.width
    mixers = (ProjectedLSTM(width, width, width, config.output_std) for _ in range(config.depth))
    return [Block(config, mixer, mlp_width) for mixer in mixers]


class LSTM(Mixer):
    def __init__(self, inputs: int, hidden: int, init: str = "scaled") -> None:
        super().__init__()

        def uniform(*columns: int) -> Tensor:
            return torch.empty(4 * hidden, *columns).uniform_(-(hidden**-0.5), hidden**-0.5)

        if init == "torch":  # nn.LSTM has two biases, and adds them
            W, U, b = uniform(inputs), uniform(hidden), uniform() + uniform()
        else:  # with nn.LSTM's smaller W and half-closed forget gate, the input fades layer by layer in a deep stack
            W, U, b = (
                torch.empty(4 * hidden, inputs).normal_(std=inputs**-0.5),
                uniform(hidden),
                torch.zeros(4 * hidden),
            )
            b[hidden : 2 * hidden] = 1
        self.W, self.U, self.b = map(nn.Parameter, (W, U, b))

    def mix(self, projected: tuple[Tensor, ...], segments: Segments) -> Tensor:
        """Run the LSTM in float32 under any precision. cuDNN rounds only the products' factors, to TF32.

        A cell state in bfloat16 loses small changes, so a long memory would stall. And autocast would choose
        float16, in which gradients underflow. Either could pass for the paper's finding that the LSTM fails.
        """
        (x,) = projected
        with torch.autocast(x.device.type, enabled=False):
            run = partial(checkpoint, recur, use_reentrant=False) if x.numel() > RECOMPUTE_ABOVE else recur
            return run(x.to(self.W.dtype), self._flat_weights(), segments)

    def _flat_weights(self) -> list[Tensor]:
        """Return W, U and the two biases that cuDNN wants, as views of one buffer, which spares it a copy."""
        parts = [self.W, self.U, self.b, torch.zeros_like(self.b)]
        flat = torch.cat([part.flatten() for part in parts]).split([part.numel() for part in parts])
        return [piece.view_as(part) for piece, part in zip(flat, parts, strict=True)]


class ProjectedLSTM(LSTM):
    def __init__(self, inputs: int, hidden: int, outputs: int, std: float, init: str = "scaled") -> None:
        super().__init__(inputs, hidden, init)
        self.out = linear(hidden, outputs, std)

    def output(self, y: Tensor, projected: tuple[Tensor, ...]) -> Tensor:
        return self.out(y)


def recur(x: Tensor, weights: list[Tensor], segments: Segments) -> Tensor:
    """Run each segment as a sequence of its own, from a zero state. On CUDA `torch.lstm` is cuDNN's."""
    flat = x.flatten(0, 1)
    if segments.common_length:
        h = _padded(flat.unflatten(0, (-1, segments.common_length)), weights)
    elif x.is_cpu:  # where only the padded form is one fused kernel
        groups, inverse = segments.padding
        h = torch.cat([_padded(F.embedding(group, flat), weights) for group in groups]).index_select(0, inverse)
    else:
        h = _packed(flat, weights, segments)
    return h.unflatten(0, x.shape[:2])


def _padded(x: Tensor, weights: list[Tensor]) -> Tensor:  # [sequences, time, inputs] to [tokens, hidden]
    zero = x.new_zeros(1, len(x), weights[1].shape[1])
    return torch.lstm(x, (zero, zero), weights, *_one_layer(), True)[0].flatten(0, 1)


def _packed(x: Tensor, weights: list[Tensor], segments: Segments) -> Tensor:  # [tokens, inputs] to [tokens, hidden]
    order, inverse, reaching = segments.packing
    zero = x.new_zeros(1, int(reaching[0]), weights[1].shape[1])
    return torch.lstm(x.index_select(0, order), reaching, (zero, zero), weights, *_one_layer())[0].index_select(
        0, inverse
    )


def _one_layer() -> tuple[bool, int, float, bool, bool]:
    """Return `torch.lstm`'s arguments: biases, one layer, no dropout, whether it is training, and one direction."""
    return True, 1, 0.0, torch.is_grad_enabled(), False
