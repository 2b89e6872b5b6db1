"""The pre-activations of a model's neurons: the units that see earlier tokens and have their own nonlinearity.

MLP            of the pair networks, a ReLU's input; of a SwiGLU, the gate before its SiLU
gates          of an LSTM that no MLP follows, i, f, g and o, that is W x_t + U h_{t-1} + b
convolution    of Mamba-2 and Gated DeltaNet, a channel of the short convolution before its SiLU
"""

from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .language_model import LanguageModel
from .layers import Block, ShortConvolution, SwiGLU
from .lstm import LSTM


@torch.no_grad()
def pre_activations(model: LanguageModel, tokens: Tensor) -> dict[str, Tensor]:
    """Return each layer's pre-activations at the rows' last position, as [rows, neurons] in float32 on the host.

    They come in the order of computing, under names such as "convolution 1", "MLP 1" and "convolution 2".
    """
    found: dict[str, dict[nn.Module, list[Tensor]]] = defaultdict(dict)
    layers: dict[str, list[Tensor]] = {}

    def note(layer: nn.Module, module: nn.Module, inputs: tuple[Any, ...]) -> None:
        if neurons := _neurons(module, inputs):
            kind, values = neurons
            owner = layer if kind == "convolution" else module  # those of q, k and v are side by side
            parts = found[kind].setdefault(owner, [])
            parts.append(values.float().cpu())
            layers[f"{kind} {len(found[kind])}"] = parts

    with ExitStack() as hooks:
        for layer in model.layers:
            for module in layer.modules():
                hooks.enter_context(module.register_forward_pre_hook(partial(note, layer)))
        model(tokens, torch.zeros_like(tokens))
    return {name: torch.cat(parts, dim=1) for name, parts in layers.items()}


def _neurons(module: nn.Module, inputs: tuple[Any, ...]) -> tuple[str, Tensor] | None:
    x = inputs[0]
    match module:
        case nn.ReLU():
            return "MLP", x
        case SwiGLU():
            return "MLP", module.gate(x[:, -1])
        case ShortConvolution():
            return "convolution", module.pre_activation(*inputs)[:, -1]
        case Block(mixer=LSTM(), mlp=None):  # a block runs its mixer in parts, so the mixer's hook is never called
            return _neurons(module.mixer, (module.norm(x), inputs[1]))
        case LSTM():
            h = F.pad(module.mix((x,), inputs[1]), (0, 0, 1, 0))  # h[:, t] is the state that position t meets
            return "gates", F.linear(x[:, -1], module.W, module.b) + F.linear(h[:, -2], module.U)
    return None
