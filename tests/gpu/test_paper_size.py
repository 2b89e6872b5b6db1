import math

import pytest
import torch

from numscope.__main__ import main
from numscope.data.store import write_store
from numscope.data.vocabulary import Vocabulary
from numscope.experiment.model_state import load_model
from numscope.experiment.run import Run
from numscope.models.architectures import ARCHITECTURES

VOCABULARY = 128_256


@pytest.fixture
def store(tmp_path):
    """Llama-3's size, with text of only 40 different tokens, so that a few steps lower the loss."""
    numbers = tuple(range(20))
    vocabulary = Vocabulary(tuple(map(str, range(VOCABULARY))), numbers, numbers, VOCABULARY - 1)
    tokens = torch.randint(40, (300_000,), generator=torch.Generator().manual_seed(0)).numpy()
    tokens[[199_999, -1]] = vocabulary.separator_id
    return write_store(tmp_path / "store", vocabulary, tokens[:200_000], tokens[200_000:]).path


@pytest.mark.parametrize(("optimizer", "perturbation"), [("muon", "none"), ("adamw", "isolate-8")])
@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_a_few_steps_on_the_fused_kernels_give_a_checkpoint_that_a_cpu_opens(
    store, tmp_path, arch, optimizer, perturbation
):
    out = tmp_path / "run"
    keys = {"model.arch": arch, "optim.name": optimizer, "data.store": store, "data.perturbation": perturbation}
    keys |= {"train.steps": 6, "train.batch": 16, "train.kernels": "fused", "optim.lr": 3e-4}
    keys |= {"log.held_out_rows": 2, "checkpoint.keep": 1, "wandb.mode": "disabled"}
    assert main(["train", "paper/text", *(f"--{key}={value}" for key, value in keys.items()), "--out", str(out)]) == 0

    run = Run(out)
    assert "plain PyTorch" not in run.info["kernels"].values() and run.info["hardware"]["precision"] == "bfloat16"
    first, *_, last = run.rows
    assert first["held_out/loss"] == pytest.approx(math.log(VOCABULARY), abs=0.6)
    assert last["held_out/loss"] < first["held_out/loss"] - 1

    tokens = torch.randint(40, (1, 257))
    losses, _ = load_model(run.checkpoints / "step-6.safetensors").scores(
        tokens[:, :-1], tokens[:, 1:], tokens[:, 1:] * 0
    )
    assert losses.mean().item() == pytest.approx(last["held_out/loss"], abs=0.5)
    for checkpoint in run.checkpoints.iterdir():
        checkpoint.unlink()  # 5 GB a case
