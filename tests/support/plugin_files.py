"""The source of two plugin files."""

import hashlib

from numscope.core import plugins

MIXER = """
import torch

import numscope
from numscope.models.layers import Block, Mixer, linear


class Pooling(Mixer):
    def __init__(self, config):
        super().__init__()
        self.w = linear(config.width, 1, config.init_std)
        self.v = linear(config.width, config.width, config.init_std)
        self.register_buffer("gain", 1 + torch.rand(config.width), persistent=False)

    def mix(self, projected, segments):
        (x,) = projected
        scores = self.w(x).mT.where(segments.mask[:, 0], float("-inf"))
        return self.gain * (scores.softmax(-1) @ self.v(x))


@numscope.mixer("pooling")
def blocks(config, width):
    return [Block(config, Pooling(config), width) for _ in range(config.depth)]
"""
CONTROL = """
import numscope


@numscope.control("mirror")
def mirror(rows):
    return [row.numbers[::-1] for row in rows]
"""


def sha256(source: str) -> str:
    return hashlib.sha256(source.encode()).hexdigest()


def unload_plugin_files() -> None:
    """Leave this process as a new one would be."""
    for module in list(plugins.LOADED):
        plugins.unload(module)
