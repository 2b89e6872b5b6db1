"""Building an architecture's layers, at the width that gives it as many parameters as the Transformer."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from itertools import accumulate, chain, cycle
from statistics import fmean

import torch
from torch import nn

from ..core.plugins import MIXERS
from ..errors import UserError, did_you_mean
from . import attention, gated_deltanet, lstm, mamba2, pairs  # noqa: F401 - importing a mixer registers it
from .config import HYBRID, ModelConfig

# Each is a function that builds the layers from the config and one free width. A layer maps (x, segments) to x.
ARCHITECTURES = MIXERS

# For modular addition alone. Each is one layer of the shape that its paper gives it, whatever size that makes.
PAIR_NETWORKS: dict[str, Callable[[ModelConfig], nn.Module]] = {
    "pair-attention": pairs.PairAttention,
    "mlp-add": pairs.SummingMLP,
    "mlp-concat": pairs.ConcatenatingMLP,
}

TOLERANCE = 0.0099  # from the Transformer, so that any two are within 2% of each other
HOPELESS = 0.1


def build_layers(config: ModelConfig) -> tuple[list[nn.Module], list[int]]:
    """Return the modules in order, and how many of them lie up to each layer's end. A Mamba-2 layer has two."""
    if config.layers:
        layers = _hybrid_layers(config)
        modules, ends = [*chain(*layers)], [*accumulate(map(len, layers))]
    else:
        modules = _modules(config)
        in_a_layer = max(1, len(modules) // config.depth)
        ends = [*range(in_a_layer, len(modules) + 1, in_a_layer)]
    if config.window and not any(getattr(each, "window", None) for module in modules for each in module.modules()):
        raise UserError(
            f"No module of {' + '.join(config.mixers)} has a `window`, so model.window would do nothing. "
            "Leave it out, or have the mixer keep config.window under that name and apply it."
        )
    return modules, ends


def _modules(config: ModelConfig) -> list[nn.Module]:
    if config.arch in PAIR_NETWORKS:
        return [PAIR_NETWORKS[config.arch](config)]
    width = matched_width(config)
    return MIXERS[config.arch](config, width)


def _hybrid_layers(config: ModelConfig) -> list[list[nn.Module]]:
    """Take each layer from the matched model of its mixer, so that every layer has the size of the Transformer's."""
    layers_of = {}
    for mixer in config.mixers:
        _require_known(mixer, "Each of model.layers")
        modules = _modules(config.of_only(mixer))
        size, left_over = divmod(len(modules), config.depth)
        layers = [modules[i * size : (i + 1) * size] for i in range(config.depth)]
        if left_over or len({tuple(p.shape for each in layer for p in each.parameters()) for layer in layers}) > 1:
            raise UserError(
                f"The layers of {mixer} are not all alike, so model.layers cannot mix them. Use model.arch."
            )
        layers_of[mixer] = layers
    return [layers_of[mixer][i] for i, mixer in zip(range(config.depth), cycle(config.layers))]


def _require_known(mixer: str, what: str) -> None:
    if MIXERS.find(mixer) is None:
        if mixer == HYBRID:
            raise UserError("A hybrid needs its pattern. Give model.layers, such as [gdn, gdn, gdn, transformer].")
        hint = did_you_mean(mixer, [*ARCHITECTURES, *PAIR_NETWORKS]) or " A plugin's mixer needs --plugin FILE."
        for_pairs = f" (or, for modular addition, {', '.join(PAIR_NETWORKS)})" * (what == "model.arch")
        raise UserError(f"{what} is one of {', '.join(ARCHITECTURES)}{for_pairs}, not {mixer!r}.{hint}")


def matched_width(config: ModelConfig) -> int:
    """Return the free width that matches the Transformer's size. Round ones are preferred, for the matrix kernels."""
    _require_known(config.arch, "model.arch")
    if config.arch == "transformer":
        return config.mlp_width
    excess = partial(_excess, config)
    widths = range(1, 4 * (config.width + config.mlp_width))
    exact = widths[0] + bisect_left(widths, 0.0, key=excess)
    for multiple in (64, 32, 16, 8, 4, 2, 1):
        below = (exact - 1) // multiple * multiple
        nearest = min((max(1, below), below + multiple), key=lambda width: abs(excess(width)))
        if abs(excess(nearest)) <= TOLERANCE:
            return nearest
    if abs(excess(nearest)) > HOPELESS:
        raise UserError(
            f"The nearest {config.arch} is {excess(nearest):+.1%} off the Transformer's size. "
            "Raise model.width or model.mlp_ratio, or lower model.state."
        )
    return nearest


def size_error(config: ModelConfig) -> float:
    """Return the relative difference between this model's non-embedding parameters and the Transformer's."""
    if config.layers:
        return fmean(size_error(config.of_only(mixer)) for mixer in config.layers)
    return 0.0 if config.arch in PAIR_NETWORKS else _excess(config, matched_width(config))


def _excess(config: ModelConfig, width: int) -> float:
    return _count(MIXERS[config.arch], config, width) / _count(attention.blocks, config, config.mlp_width) - 1


def _count(build: Callable[[ModelConfig, int], list[nn.Module]], config: ModelConfig, width: int) -> int:
    """Count the layers' parameters. In our mixers every layer after the first adds as many, so two are built."""
    if not build.__module__.startswith(f"{__package__}."):
        return _count_as_built(build, config, width)
    one, two = (
        _count_as_built(build, replace(config.shape, depth=min(depth, config.depth)), width) for depth in (1, 2)
    )
    return one + (config.depth - 1) * (two - one)


@cache
def _count_as_built(build: Callable[[ModelConfig, int], list[nn.Module]], config: ModelConfig, width: int) -> int:
    with torch.device("meta"):
        return sum(p.numel() for layer in build(config, width) for p in layer.parameters())
