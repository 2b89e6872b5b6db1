"""Runs that were begun when the paper's configs had 4 key-value heads and an MLP of 3.375 times the width."""

import shutil
from dataclasses import replace

import pytest

from numscope.cli import main
from numscope.errors import UserError
from numscope.experiment.config import flatten
from numscope.experiment.config_files import BUNDLED, load_config
from numscope.experiment.run_folder import RunFolder, Status
from numscope.training.run import train
from support.sweeps import released_config, write_yaml
from support.training import TINY, assert_identical

SMALL = {key: value for key, value in TINY.items() if key != "model.heads"}


def arguments(store, out, *configs):
    flags = [f"--{key}={value}" for key, value in (SMALL | {"data.store": store}).items()]
    return ["train", *map(str, configs), *flags, "--out", str(out)]


@pytest.fixture(scope="module")
def unbroken(store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    assert main(arguments(store, folder / "run", released_config(folder))) == 0
    return folder / "run"


@pytest.fixture
def stopped(unbroken, out):
    run = RunFolder(shutil.copytree(unbroken, out))
    (run.checkpoints / "step-12.safetensors").unlink()
    run.set_status(Status("stopped"))
    return out


@pytest.mark.parametrize("source", ["paper/text", BUNDLED / "paper/text.yaml"], ids=["by name", "by path"])
def test_the_command_that_began_a_run_resumes_it_with_its_shape_and_says_so(store, unbroken, stopped, capsys, source):
    assert main(arguments(store, stopped, source)) == 0
    assert "keeps model.kv_heads 4 (now 8), model.mlp_ratio 3.375 (now 4.0)" in capsys.readouterr().err
    assert_identical(stopped, unbroken)
    assert RunFolder(stopped).config() == RunFolder(unbroken).config()


def test_a_call_from_python_resumes_it_too_unless_it_replaces_the_shape(store, unbroken, stopped):
    config = load_config(["paper/text"], SMALL | {"data.store": str(store)})
    with pytest.raises(UserError, match="kv_heads is 4 there and 16 here"):
        train(replace(config, model=replace(config.model, kv_heads=16)), stopped)
    train(replace(config, train=replace(config.train, kernels="plain")), stopped)
    assert_identical(stopped, unbroken)


def test_a_shape_that_the_user_asks_for_is_refused_on_an_old_run(store, stopped, tmp_path, capsys):
    mine = write_yaml(tmp_path / "mine.yaml", model={"kv_heads": 8})
    copied = shutil.copy(BUNDLED / "paper/text.yaml", tmp_path)
    for configs in (["paper/text", "--model.kv_heads=8"], ["paper/text", mine], [copied]):
        assert main(arguments(store, stopped, *configs)) == 2
        assert "model.kv_heads is 4 there and 8 here" in capsys.readouterr().err


def test_a_new_run_has_the_new_shape_and_a_flag_that_began_it_cannot_be_left_out(store, out, capsys):
    assert main(arguments(store, out, "paper/text", "--model.kv_heads=4")) == 0
    assert RunFolder(out).config()["model"]["mlp_ratio"] == 4
    assert main(arguments(store, out, "paper/text")) == 2
    assert "was begun before" not in capsys.readouterr().err


@pytest.mark.parametrize("flags", [{"model.heads": 4}, {"model.heads": 12, "model.width": 768}])
def test_heads_that_8_does_not_divide_keep_4_key_value_heads_with_a_note(flags, caplog):
    model = load_config(["paper/text"], flags).model
    assert (model.kv_heads, model.mlp_ratio) == (4, 4)
    assert "model.kv_heads is 4, since the bundled config's 8 do not divide" in caplog.text
    with pytest.raises(UserError, match=r"multiple of model\.kv_heads \(8\)"):
        load_config(["paper/text"], flags | {"model.kv_heads": 8})


def test_where_a_value_came_from_is_no_part_of_a_config():
    bundled = load_config(["paper/text"])
    spelt_out = load_config([], flatten(bundled.to_dict()))
    assert bundled.revised and not spelt_out.revised
    assert (bundled, repr(bundled), bundled.to_dict()) == (spelt_out, repr(spelt_out), spelt_out.to_dict())
