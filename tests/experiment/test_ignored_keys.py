"""The warning for a key that has no effect, checked against what models and batches really do."""

import pytest
import torch

from numscope.__main__ import main
from numscope.data.tasks import open_task
from numscope.experiment.config_files import (
    BUNDLED,
    UNUSED_BY_ARCHITECTURE,
    ignored_keys,
    load_config,
    warn_of_ignored_keys,
)
from numscope.experiment.run_writer import RunWriter
from numscope.models.language_model import LanguageModel
from numscope.sweeps.sweep import SweepSpec
from numscope.training.set_up import as_tensors
from support.sweeps import write_yaml

SMALL = {"model.width": 32, "model.depth": 1, "model.state": 8, "model.init_std": 0.3, "data.task": "modular"}
OTHER_MODEL = {"heads": 2, "kv_heads": 1, "state": 24, "positions": "learned", "rope_base": 3, "mlp_ratio": 2}
OTHER_MODEL |= {"lstm.init": "torch", "lstm.residual": True}
OTHER_ADDITION = {"grouping": "right", "reversed": True, "padded": True}


def loss_of(config):
    task = open_task(config.data, rows=2, seed=0)
    torch.manual_seed(0)
    return LanguageModel(config.model, len(task.vocabulary), 4).loss(*as_tensors(task.batch(0))).item()


@pytest.mark.parametrize("arch", UNUSED_BY_ARCHITECTURE)
def test_a_model_key_is_listed_just_if_it_leaves_the_loss_unchanged(arch):
    keys = SMALL | {"model.arch": arch, "data.context": 4}
    usual = loss_of(load_config([], keys))
    for name, value in OTHER_MODEL.items():
        config = load_config([], keys | {f"model.{name}": value})
        assert (loss_of(config) == usual) == (f"model.{name}" in ignored_keys(config)), name


@pytest.mark.parametrize(
    "problems",
    [{}, {"token_digits": 1}, {"digits": 2}, {"digits": 3, "sampling": "bounded-sum"}, {"padded": True}, {"digits": 3}],
    ids=str,
)
def test_a_key_of_addition_is_listed_just_if_it_leaves_the_batch_unchanged(problems):
    def read(addition):
        config = load_config([], {"data.task": "addition", "data.addition": addition})
        return config, open_task(config.data, rows=8, seed=0).batch(0).tokens.tolist()

    for name in OTHER_ADDITION.keys() - problems.keys():
        config, tokens = read(problems | {name: OTHER_ADDITION[name]})
        assert (tokens == read(problems)[1]) == (f"data.addition.{name}" in ignored_keys(config)), name


@pytest.mark.parametrize(
    ("flags", "warning"),
    [
        ("laptop/text --data.addition.digits 4", "data.addition.digits is ignored, since data.task is text."),
        ("laptop/addition-3digit --data.modular.n 7", "data.modular.n is ignored, since data.task is addition."),
        ("laptop/addition-3digit --optim.name adamw --optim.muon_lr 0.5", "optim.muon_lr is ignored"),
        ("laptop/addition-3digit --model.rope_base 100", "since model.positions is learned"),
        ("laptop/addition-3digit --log.analyse_every_steps 5", "since log.analyses is empty"),
        ("laptop/modular-addition --log.held_out_rows 5", "log.held_out_rows is ignored"),
        ("laptop/text --data.perturbation isolate-200", "data.perturbation is ignored"),
    ],
)
def test_a_key_without_effect_is_named_in_one_warning(flags, warning, caplog):
    source, *words = flags.split()
    warn_of_ignored_keys([load_config([source], {k[2:]: v for k, v in zip(words[::2], words[1::2], strict=True)})])
    (message,) = caplog.messages
    assert warning in message


def test_inspect_warns_of_a_key_in_the_users_file(tmp_path, capsys):
    mine = write_yaml(tmp_path / "mine.yaml", data={"modular": {"n": 7}})
    assert main(["inspect", "laptop/addition-3digit", str(mine)]) == 0
    assert capsys.readouterr().err == "WARNING: data.modular.n is ignored, since data.task is addition.\n"


@pytest.mark.parametrize("flags", [{}, {"model.arch": "lstm", "optim.name": "adamw"}])
def test_no_bundled_config_warns_nor_the_copy_that_a_run_saves(flags, caplog, tmp_path):
    for file in set(BUNDLED.glob("*/*.yaml")) - set(BUNDLED.glob("sweeps/*")):
        warn_of_ignored_keys([config := load_config([file], flags)])
        RunWriter(tmp_path).describe(config.to_dict(), {})
        warn_of_ignored_keys([load_config([tmp_path / "config.yaml"])])
    assert not caplog.text


@pytest.mark.parametrize(
    ("keys", "warnings"),
    [
        ({"set": {"model.state": 16}, "axes": {"model.arch": ["lstm", "gdn"]}}, []),
        ({"set": {"wandb.name": "a"}}, ["wandb.name is ignored, since a sweep gives each run its own name."]),
        ({"set": {"model.state": 16}, "seeds": 3}, ["model.state is ignored, since model.arch is transformer."]),
        (
            {"axes": {"optim.name": ["muon", "adamw"], "optim.momentum": [0.8, 0.9]}},
            ["optim.momentum is ignored where optim.name is adamw, so some runs are copies of one another."],
        ),
    ],
)
def test_a_sweep_warns_once_of_a_key_that_no_run_uses_or_that_makes_copies(keys, warnings, caplog, tmp_path):
    SweepSpec.read(write_yaml(tmp_path / "grid.yaml", **keys), tmp_path / "out")
    assert caplog.messages == warnings
