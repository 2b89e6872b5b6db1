"""The checks pass what ships, and catch each kind of fault that they are for."""

import itertools

import pytest
import torch

import numscope
from numscope import testing
from numscope.core import plugins
from numscope.errors import UserError
from numscope.models.architectures import ARCHITECTURES
from numscope.models.layers import Block, Mixer, linear


@pytest.fixture(autouse=True)
def _forget_plugins():
    before = [(registry, dict(registry)) for registry in (plugins.MIXERS, plugins.CONTROLS)]
    yield
    for registry, entries in before:
        registry.clear()
        registry.update(entries)


def register(mix, mlp_width=None):
    class Mine(Mixer):
        def __init__(self, width):
            super().__init__()
            self.out = linear(width, width, std=0)

        def mix(self, projected, segments):
            return self.out(mix(projected[0].detach(), segments))  # no gradient would show a leak

    @numscope.mixer("mine")
    def blocks(config, width):
        return [Block(config, Mine(config.width), mlp_width or width) for _ in range(config.depth)]


@pytest.mark.parametrize("arch", list(ARCHITECTURES))
def test_our_mixers_pass(arch):
    testing.check_mixer(arch)


def test_a_sound_plugin_passes():
    register(lambda x, segments: segments.mask[:, 0].float() @ x)
    testing.check_mixer("mine")


@pytest.mark.parametrize(
    ("mix", "complaint"),
    [
        (lambda x, segments: segments.mask[:, 0].mT.float() @ x, "is not causal"),
        (lambda x, _: x - x.mean(0), "mixes the rows"),
        (lambda x, _: x.cumsum(1), "crosses segments"),
        (lambda x, _: x * torch.arange(x.shape[1])[:, None], "crosses segments"),
        (lambda x, _: x * torch.nan, "not finite"),
    ],
    ids=["future", "rows", "state", "position", "nan"],
)
def test_a_faulty_mixer_fails(mix, complaint):
    register(mix)
    with pytest.raises(AssertionError, match=complaint):
        testing.check_mixer("mine")


def test_a_mixer_that_ignores_its_free_width_fails():
    register(lambda x, _: x, mlp_width=300)
    with pytest.raises(AssertionError, match="off the Transformer's size"):
        testing.check_matched_size("mine")


@pytest.mark.parametrize("control", ["unigram", "swap-numbers+isolate-1", "context-8"])
def test_our_controls_pass(control):
    testing.check_control(control)


def test_a_control_whose_state_shows_only_after_a_while_fails():
    calls = itertools.count()
    numscope.control("mine")(
        lambda rows: [row.numbers[:: -1 if late else 1] for late in [next(calls) > 45] for row in rows]
    )
    with pytest.raises((AssertionError, UserError), match=r"read before|read again"):
        testing.check_control("mine")
