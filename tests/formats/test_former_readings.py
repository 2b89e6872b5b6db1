"""Runs and sweeps that the first release began from files which are now read otherwise, or refused.

In former-readings/, each folder holds the record that the release wrote for the YAML file of its name.
"""

import shutil
from pathlib import Path

import pytest
import yaml

from numscope.errors import UserError
from numscope.experiment.config import DEFAULTS, flatten
from numscope.experiment.config_files import load_config
from numscope.experiment.former_runs import keep_former_values, load_config_as_begun
from numscope.experiment.run_folder import RunFolder
from numscope.experiment.sweep_folder import SweepFolder
from numscope.slurm.sweep import SweepSpec

ADAMW = {"optim.name": "adamw"}


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("former-readings"), tmp_path / "copy"))


def with_later_keys(config):
    return DEFAULTS | flatten(config)


def runs(name, out=None, flags=None):
    return {run.name: run.config.to_dict() for run in SweepSpec.read(f"{name}.yaml", Path(out or name), flags).runs}


@pytest.mark.parametrize(
    ("name", "flags", "warning"),
    [
        ("octal", None, "seed 010 is read as 8"),
        ("shared-key", None, "optim.lr and recipe both set optim.lr"),
        ("variants", ADAMW, "--optim.name adamw applies to muon too"),
        ("refused", None, "train.steps 2.000 is read as 2"),
    ],
)
def test_the_command_that_began_a_sweep_plans_the_same_runs_with_a_warning(name, flags, warning, caplog):
    begun = {entry.name: with_later_keys(entry.config) for entry in SweepFolder(Path(name)).read().runs}
    assert {run: flatten(config) for run, config in runs(name, flags=flags).items()} == begun
    (message,) = (message for message in caplog.messages if "as it was begun" in message)
    assert warning in message


def test_in_a_new_folder_the_same_commands_are_read_by_the_present_rules(caplog):
    assert list(runs("octal", "new")) == ["off_seed10", "off_seed11"]
    assert list(runs("variants", "new", ADAMW)) == ["adamw_seed0"]
    for name in ("shared-key", "refused"):
        with pytest.raises(UserError):
            runs(name, "new")
    assert "as it was begun" not in caplog.text


def test_an_old_sweep_takes_more_seeds_but_no_new_run_that_is_now_refused():
    text = (file := Path("shared-key.yaml")).read_text()
    file.write_text(text + "seeds: 2")
    assert len(runs("shared-key")) == 4
    file.write_text(text.replace("plain: {}", "slow: {optim.lr: 0.001}"))
    with pytest.raises(UserError, match="both set"):
        runs("shared-key")


@pytest.mark.parametrize("name", ["run-octal", "run-refused"])
def test_the_command_that_began_a_run_gives_its_config_with_a_warning(name, caplog):
    config = load_config_as_begun(["tiny.yaml", f"{name}.yaml"], None, RunFolder(Path(name)))
    assert flatten(config.to_dict()) == with_later_keys(yaml.safe_load(Path(name, "config.yaml").read_text()))
    assert caplog.text.count("as it was begun") == 1


def test_another_runs_folder_excuses_nothing():
    with pytest.raises(UserError, match="given twice"):
        load_config_as_begun(["tiny.yaml", "run-refused.yaml"], None, RunFolder(Path("run-octal")))
    assert load_config_as_begun(["tiny.yaml", "run-octal.yaml"], None, RunFolder(Path("run-refused"))).seed == 10


def test_a_config_that_was_loaded_without_its_folder_can_still_take_the_former_seed():
    config, warnings = load_config(["tiny.yaml", "run-octal.yaml"]), []
    (kept,) = keep_former_values([config], [RunFolder(Path("run-octal")).config()], Path("run-octal"), warnings.append)
    assert (config.seed, kept.seed) == (10, 8) and "keeps seed 8 (now 10)" in warnings[0]
