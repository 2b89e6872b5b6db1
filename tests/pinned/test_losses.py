"""Short runs log the losses and κ in expected/losses/. stored.py says how to write those again."""

import re
from dataclasses import replace

import pytest
from pinned.stored import assert_as_stored, flags, logged_rows, numscope

from numscope.data.store import Store, write_store
from numscope.experiment.model_state import load_model
from numscope.probes import probe_embeddings

pytestmark = pytest.mark.slow

NUMBERS = 100
# Large initial weights make the loss depend on every token of the batch, and on every weight.
SHORT = {
    "model.width": 16,
    "model.heads": 2,
    "model.state": 8,
    "model.init_std": 0.3,
    "train.steps": 4,
    "train.batch": 4,
    "train.accelerator": "cpu",
    "log.every_steps": 1,
    "log.held_out_rows": 4,
    "wandb.mode": "disabled",
}
PINNED = re.compile(r"step|tokens|train/(loss|grad_norm|lr)|held_out/loss.*|probe/(kappa/mod|spike/T)(2|5|10)")


def tolerance(path):
    if "/kappa/" in path:
        return {"abs_tol": 2.5}  # κ counts answers, so rounding moves it in whole steps
    return {"rel_tol": 1e-4}


def logged(config, settings, folder):
    numscope("train", config, *flags(SHORT | settings), "--out", folder)
    return [{key: value for key, value in row.items() if PINNED.fullmatch(key)} for row in logged_rows(folder)]


def assert_trains_as_stored(name, config, settings, folder):
    assert_as_stored(f"losses/{name}", logged(config, settings, folder), tolerance)


def assert_trains_on_text_as_stored(name, settings, folder):
    rows = logged("laptop/text", settings, folder)
    embeddings = load_model(folder / "checkpoints/step-4.safetensors").head_weight[:NUMBERS]  # the head is tied
    probed = probe_embeddings(embeddings.detach().numpy(), periods=[2, 5, 10], shuffles=39).metrics()
    final = {key: value for key, value in probed.items() if PINNED.fullmatch(key)}
    assert_as_stored(f"losses/{name}", {"logged": rows, "final embeddings": final}, tolerance)


@pytest.fixture(scope="module")
def planted():
    numscope("plant", "--numbers", NUMBERS, "--documents", 300, "--out", "planted")
    return Store.open("planted")


@pytest.fixture(scope="module")
def text(planted):
    """Settings for the planted text, with too few numbers declared for a run to probe them.

    A run that probes spends seconds on its report's figures. The controls act on `digit_ids`, which stay.
    """
    vocabulary = replace(planted.vocabulary, number_ids=planted.vocabulary.number_ids[:10])
    write_store("text", vocabulary, train=planted.train.tokens, held_out=planted.held_out.tokens)
    return {"data.store": "text", "data.context": 32}


def test_a_run_on_text_logs_the_stored_kappa(planted, tmp_path):
    assert_trains_as_stored("planted", "laptop/planted", {"data.store": "planted"}, tmp_path)


@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
@pytest.mark.parametrize("arch", ["transformer", "lstm", "lstm-block", "mamba2", "gdn"])
def test_each_architecture_and_optimizer_logs_the_stored_losses(arch, optimizer, text, tmp_path):
    settings = text | {"model.arch": arch, "optim.name": optimizer}
    assert_trains_on_text_as_stored(f"{arch}-{optimizer}", settings, tmp_path)


@pytest.mark.parametrize("control", ["swap-numbers", "unigram", "isolate-1", "context-8", "swap-numbers+isolate-2"])
def test_each_control_logs_the_stored_losses(control, text, tmp_path):
    assert_trains_on_text_as_stored(control, text | {"data.perturbation": control}, tmp_path)


@pytest.mark.parametrize("task", ["addition-3digit", "addition-9digit"])
def test_addition_logs_the_stored_losses(task, tmp_path):
    assert_trains_as_stored(task, f"laptop/{task}", {}, tmp_path)


@pytest.mark.parametrize("arch", ["pair-attention", "mlp-add", "mlp-concat"])
def test_modular_addition_logs_the_stored_losses(arch, tmp_path):
    settings = {"model.arch": arch, "data.modular.n": 13}
    assert_trains_as_stored(f"modular-{arch}", "laptop/modular-addition", settings, tmp_path)
