"""Short runs on the device, and their analyses there against the same on a CPU."""

import json

import numpy as np
import pytest

from numscope.experiment.config_files import load_config
from numscope.experiment.run import Run
from numscope.models.architectures import ARCHITECTURES, PAIR_NETWORKS
from numscope.sources.loading import open_subject
from numscope.sources.subjects.prompt import Edit
from numscope.training.run import train

DEVICE = "cuda"
SHORT = {"train.steps": 20, "train.accelerator": DEVICE, "train.compile": False, "wandb.mode": "disabled"}


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_states_and_edits_are_those_of_a_cpu_and_frozen_rows_stay(arch, tmp_path):
    given = np.random.default_rng(0).normal(0, 0.06, (1000, 64)).astype(np.float32)
    np.save(tmp_path / "given.npy", given)
    keys = {"model.arch": arch, "init.embeddings": tmp_path / "given.npy", "init.frozen": True}
    keys["log.analyses"] = ["variability --no-pictures", "ablation --periods 10 --rows 8 --no-pictures"]
    run = Run(tmp_path / "run")
    train(load_config(["laptop/addition-9digit"], SHORT | keys), run.path)
    assert np.array_equal(np.load(run.embedding_files[20]), given)
    analysed = {json.loads(file.read_text()).get("analysis") for file in run.analyses_at(20).iterdir()}
    assert analysed >= {"variability", "ablation"}

    def states(device):
        subject = open_subject(str(run.path), device=device)
        prompts = [subject.encode(f"{1234 * n}+{n}=") for n in range(40)]
        return subject.states(prompts, edits=[Edit.stretch(1, 0, 0.5)])

    found, expected = states(DEVICE), states("cpu")
    assert np.linalg.norm(found - expected) < 0.01 * np.linalg.norm(expected)


@pytest.mark.parametrize("arch", PAIR_NETWORKS)
def test_a_pair_network_generalises(arch, tmp_path):
    train(load_config(["laptop/modular-addition"], SHORT | {"model.arch": arch, "train.steps": 1000}), tmp_path)
    assert Run(tmp_path).rows[-1]["held_out/exact_match"] > 0.9
