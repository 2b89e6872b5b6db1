"""The checks that our mixers and controls pass, for you to run on your own. Each raises AssertionError with the cause.

numscope.load_plugin("mine.py")
numscope.testing.check_mixer("pooling")
numscope.testing.check_control("mirror-numbers")
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from .data.config import DataConfig
from .data.planted import CHANNELS, plant
from .data.tasks import open_task
from .models.architectures import TOLERANCE, size_error
from .models.config import ModelConfig
from .models.language_model import LanguageModel

__all__ = ["check_causal", "check_control", "check_matched_size", "check_mixer", "check_segments"]

SHAPE = ModelConfig(init_std=0.1)
TIME, VOCABULARY = 72, 100  # a row spans several chunks of the recurrent models
LAYOUTS = {
    "whole rows": torch.zeros(TIME, dtype=torch.long),
    "segments of different lengths": torch.bucketize(torch.arange(TIME), torch.tensor([1, 6, 27, 64]), right=True),
    "segments of one length": torch.arange(TIME) // 4,
}
ROUNDING = 1e-4


def check_mixer(name: str, config: ModelConfig = SHAPE) -> None:
    """Run the three checks of a mixer. `config` gives the model's shape, and its `arch` is ignored."""
    check_causal(name, config)
    check_segments(name, config)
    check_matched_size(name, config)


def check_causal(name: str, config: ModelConfig = SHAPE) -> None:
    """Check that a position's state depends neither on later tokens nor on the other rows of its batch."""
    model, (tokens, others) = _model_and_tokens(name, config)
    for layout, segments in LAYOUTS.items():
        states = _states(model, tokens, segments)
        for end in (1, 3, 31, 33, TIME - 1):
            changed = _states(model, torch.cat([tokens[:, :end], others[:, end:]], dim=1), segments)
            complaint = f"{name} is not causal: on {layout}, the tokens from position {end} on change an earlier state"
            _require_equal(changed[:, :end], states[:, :end], complaint)
        changed = _states(model, torch.cat([tokens[:1], others[1:]]), segments)
        _require_equal(changed[0], states[0], f"{name} mixes the rows of a batch: on {layout}, one changes another")


def check_segments(name: str, config: ModelConfig = SHAPE) -> None:
    """Check that each segment gives the states that it would give alone, so that nothing crosses into it."""
    model, (tokens, _) = _model_and_tokens(name, config)
    for layout, segments in LAYOUTS.items():
        states = _states(model, tokens, segments)
        for segment in segments.unique()[:5]:
            inside = segments == segment
            alone = _states(model, tokens[:, inside], segments[inside])
            complaint = f"{name} crosses segments: on {layout}, segment {segment} differs from the same tokens alone"
            _require_equal(states[:, inside], alone, complaint)


def check_matched_size(name: str, config: ModelConfig = SHAPE) -> None:
    """Check that the free width can bring the layers' parameters within 1% of the Transformer's."""
    if abs(error := size_error(replace(config, arch=name))) > TOLERANCE:
        raise AssertionError(f"{name} is {error:+.1%} off the Transformer's size. Its free width must change its size.")


def check_control(name: str) -> None:
    """Check that a batch under this control is a function of its step, whatever was read before and in which parts."""
    with tempfile.TemporaryDirectory() as folder:
        store = plant(Path(folder) / "store", channels=CHANNELS, frequencies="flat", numbers=100, documents=999, seed=0)
        config = DataConfig(store=str(store.path), perturbation=name)
        in_order, resumed, halves = (open_task(config, rows=rows, seed=0) for rows in (8, 8, 4))
        batches = [in_order.batch(step).tokens for step in range(40)]  # more than an epoch
        for step in (39, 20, 0):
            if not np.array_equal(resumed.batch(step).tokens, batches[step]):
                raise AssertionError(f"Under {name}, the batch of step {step} depends on what was read before it.")
            if not np.array_equal(halves.batch(2 * step + 1).tokens, batches[step][4:]):
                raise AssertionError(f"Under {name}, a row of step {step} depends on the other rows of its batch.")


def _model_and_tokens(name: str, config: ModelConfig) -> tuple[LanguageModel, Tensor]:
    """Return a model, and two batches of two rows. Noise on every weight keeps a zero from hiding a leak."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(0)
        model = LanguageModel(replace(config, arch=name), VOCABULARY, TIME).eval()
        for parameter in model.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter))
        return model, torch.randint(VOCABULARY, (2, 2, TIME))


@torch.no_grad()
def _states(model: LanguageModel, tokens: Tensor, segments: Tensor) -> Tensor:
    return model(tokens, segments.expand_as(tokens))


def _require_equal(found: Tensor, expected: Tensor, complaint: str) -> None:
    if not expected.isfinite().all():
        raise AssertionError("The model's states are not finite.")
    if not (error := (found - expected).abs().max() / expected.abs().max()) <= ROUNDING:
        raise AssertionError(f"{complaint}, by {error:.2g} of the largest value.")
