"""Configs that are past a limit are refused, by the key's name."""

import re
from typing import get_args, get_type_hints

import pytest
import torch

from numscope.__main__ import main
from numscope.errors import UserError
from numscope.experiment.config import DEFAULTS, Config
from numscope.experiment.config_files import load_config
from numscope.models.architectures import ARCHITECTURES, size_error
from numscope.models.config import ModelConfig
from numscope.models.language_model import LanguageModel
from numscope.training.set_up import first_micro_batch


def is_numeric(key):
    hint = Config
    for name in key.split("."):
        hint = get_type_hints(hint)[name]
    return bool({int, float} & {hint, *get_args(hint)})


@pytest.mark.parametrize("key", [key for key in DEFAULTS if is_numeric(key)])
def test_every_numeric_key_is_bounded_and_finite(key):
    huge = [] if key == "optim.clip" else ["1e40"]  # a huge one clips nothing
    for value in (*huge, "-1e40", "nan", "inf"):
        with pytest.raises(UserError, match=re.escape(key)):
            load_config([], {key: value})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("inspect laptop/text --model.depth 1000000", "model.depth"),
        ("inspect laptop/text --data.context 1e9", "data.context"),
        ("inspect laptop/text --train.batch 1e6", "train.batch × data.context is 128,000,000"),
        ("inspect laptop/text --model.width 32768 --model.depth 100", "parameter count"),
        ("inspect paper/text --data.workers 200 --train.batch 4096", "data.workers × train.batch"),
        ("inspect laptop/modular-addition --train.tokens 1e16", "train.tokens / (train.batch × data.context)"),
        ("train laptop/addition-3digit --log.held_out_rows 1e9 --out o", "log.held_out_rows × data.context"),
        ("baseline laptop/text --method ppmi --baseline.width 1e9 --out o", "baseline.width"),
        ("plant --documents 1000000000 --out o", "--documents is"),
        ("prepare a.txt --workers 1000000 --out o", "--workers is"),
        ("sweep sweeps/demo --jobs 1000000 --out o", "--jobs is"),
        ("bench --rounds 1000000000", "--rounds is"),
        ("probe o --max-numbers 1000000000", "--max-numbers is"),
        ("probe o --analysis layers --count 1000000000", "--count must be"),
        ("probe o --analysis value --pairs 1000000000", "--pairs must be"),
        ("probe o --analysis ablation --draws 1000000000", "--draws must be"),
    ],
)
def test_a_command_past_a_limit_is_refused_in_a_line(arguments, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(arguments.split()) == 2
    error = capsys.readouterr().err
    assert message in error and re.search("the limit is|less than or equal to|must be from", error)
    assert error.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_a_large_count_that_means_never_or_all_is_allowed():
    keys = ("log.probe_every_steps", "log.held_out_rows", "checkpoint.keep", "train.micro_batch")
    assert load_config(["paper/text"], dict.fromkeys(keys, 10**18)).checkpoint.keep == 10**18


def test_a_cpu_takes_a_huge_batch_in_parts_and_a_usual_one_whole():
    config, cpu = load_config(["laptop/addition-9digit"]), torch.device("cpu")
    assert first_micro_batch(config, 48, cpu) == 48
    assert first_micro_batch(config, 500_000, cpu) < 20_000


@pytest.mark.parametrize("arch", list(ARCHITECTURES))
def test_the_size_of_a_deep_model_follows_from_two_layers(arch):
    def built(arch):
        with torch.device("meta"):
            return (
                LanguageModel(ModelConfig(arch, depth=5), 10, 8).parameter_count().non_embedding - 64
            )  # the last norm

    assert size_error(ModelConfig(arch, depth=5)) == built(arch) / built("transformer") - 1


@pytest.mark.parametrize(
    "field", [{"width": 0}, {"heads": 0}, {"window": -1}, {"init_std": float("nan")}, {"positions": "sinusoidal"}]
)
def test_a_model_config_that_is_built_directly_has_the_same_limits(field):
    with pytest.raises(UserError, match=f"model.{next(iter(field))} cannot be"):
        ModelConfig(**field)
