"""Reading a sweep's file."""

from dataclasses import replace

import pytest
import yaml

from numscope.__main__ import main
from numscope.data.prepare import summary
from numscope.data.store import Store
from numscope.errors import UserError
from numscope.experiment.config_files import BUNDLED, load_config
from numscope.sweeps.sweep import SweepSpec
from support.manual import RESULT_SWEEPS
from support.sweeps import HOSTILE, write_yaml


@pytest.fixture
def read(tmp_path):
    def read(overrides=None, **keys):
        return SweepSpec.read(write_yaml(tmp_path / "grid.yaml", **keys), tmp_path / "out", overrides)

    return read


@pytest.mark.parametrize(
    ("in_file", "count", "seeds"), [(None, 2, [0, 1]), (3, 1, [0]), ([42, 1], 4, [42, 1, 0, 2]), ([42, 1], 1, [42])]
)
def test_a_count_of_seeds_on_the_command_line_keeps_those_of_the_file_first(read, in_file, count, seeds):
    assert [run.config.seed for run in read({"seeds": str(count)}, seeds=in_file).runs] == seeds


def test_a_sweep_is_every_combination_that_is_not_excluded_once_for_each_seed(read):
    sweep = read(
        axes={"model.arch": ["gdn", "lstm"], "optim.lr": ["1e-3", 0.01]},
        exclude=[{"model.arch": "lstm", "optim.lr": 0.001}],
        seeds=[3, 7],
    )
    cells = [("gdn", 0.001), ("gdn", 0.01), ("lstm", 0.01)]
    expected = [(arch, lr, seed) for arch, lr in cells for seed in (3, 7)]
    assert [(run.config.model.arch, run.config.optim.lr, run.config.seed) for run in sweep.runs] == expected
    assert [tuple(run.values.values()) for run in sweep.runs] == expected
    assert sweep.runs[1].name == "gdn_lr0.001_seed7"
    assert sweep.axes == ["model.arch", "optim.lr", "seed"]


def test_an_axis_of_bases_counts_as_the_keys_in_which_they_differ(read, tmp_path):
    write_yaml(tmp_path / "short.yaml", data={"task": "addition", "addition": {"digits": 3}}, train={"steps": 5})
    write_yaml(tmp_path / "long.yaml", data={"task": "addition", "workers": 2}, train={"steps": 5})
    sweep = read(axes={"base": ["short.yaml", "long.yaml"]})
    assert [run.name for run in sweep.runs] == ["short_seed0", "long_seed0"]
    assert sweep.axes == ["data.addition.digits", "seed"]


def test_a_variant_wins_over_set_and_a_flag_over_both(read):
    keys = {
        "set": {"model": {"width": 16, "depth": 3}, "train.steps": 9},
        "axes": {"size": {"small": None, "big": {"model.width": 32, "model.depth": 4}}},
    }
    small, big = (run.config for run in read({"model.depth": "5", "train.tokens": "1e6"}, **keys).runs)
    assert (small.model.width, big.model.width, big.model.depth) == (16, 32, 5)
    assert (big.train.steps, big.train.tokens) == (None, 1_000_000)


@pytest.mark.parametrize(
    ("earlier", "later", "section", "name", "value"),
    [
        (
            {"model.layers": "mamba2,transformer"},
            {"model.arch": "transformer"},
            "model",
            "mixers",
            ["transformer"],
        ),
        ({"model.arch": "lstm"}, {"model.layers": ["gdn", "mamba2"]}, "model", "mixers", ["gdn", "mamba2"]),
        ({"init.run": "/runs/a", "init.step": 5}, {"init.run": "/runs/b"}, "init", "step", None),
        ({"train.steps": 5}, {"train.tokens": 10**6}, "train", "steps", None),
    ],
)
def test_the_later_setting_wins_in_a_sweep_as_under_train(read, tmp_path, earlier, later, section, name, value):
    (run,) = read(set=earlier, axes={"v": {"later": later}}).runs
    alone = load_config([write_yaml(tmp_path / "earlier.yaml", **earlier)], later)
    assert replace(run.config, wandb=alone.wandb) == alone
    assert getattr(getattr(alone, section), name) == value


def test_a_flag_pins_an_axis_and_the_exclusions_still_hold(read):
    axes = {"model.arch": ["gdn", "lstm"], "optim.name": ["muon", "adamw"]}
    exclude = [{"model.arch": "lstm", "optim.name": "muon"}]
    sweep = read({"model.arch": "lstm", "seed": "4"}, axes=axes, exclude=exclude, seeds=3)
    assert [run.name for run in sweep.runs] == ["lstm_adamw_seed4"]


def test_the_store_goes_to_the_runs_that_read_text_and_a_given_one_needs_no_preparing(read, tmp_path):
    keys = {"axes": {"data.task": ["text", "addition"]}, "prepare": {"inputs": "a.txt", "vocab": 2000}}
    assert [run.config.data.store for run in read(**keys).runs] == [str(tmp_path / "out" / "store"), None]
    assert read({"prepare.skip_bad": "true"}, **keys).preparations[0].arguments()[-2:] == ["--vocab=2000", "--skip-bad"]
    recipe = read({"prepare.text-column": "010", "prepare.vocab": "4e3"}, **keys).preparations[0].recipe
    assert (recipe.text_column, recipe.vocab) == ("010", 4000)
    given = read({"data.store": "/stores/mine"}, **keys)
    assert (given.runs[0].config.data.store, given.preparations) == ("/stores/mine", [])
    assert "data.store" not in given.axes


def test_a_sweep_and_its_job_prepare_the_same_number_rich_store(read, tmp_path):
    (text := tmp_path / "a.txt").write_text("Words alone\nIn 12\n" * 100)
    section = {"inputs": str(text), "min_number_share": 0.3}
    (preparation,) = read({"prepare.max_tokens": "1e2"}, prepare=section).preparations
    assert main(preparation.arguments()) == 0
    preparation.check()  # which refuses a store of another recipe
    counts = summary(Store.open(preparation.store))
    assert (counts["tokens"], counts["number_tokens"]) == (100, 25)


@pytest.mark.parametrize("channels", [["far", "word"], ["none"]])
def test_a_sweep_and_its_job_plant_the_same_store_and_never_replace_another(read, channels):
    section = {"plant": {"channels": channels, "frequencies": "peaked", "numbers": 40}}
    (preparation,) = read({"prepare.plant.documents": "1e2"}, prepare=section).preparations
    assert main(preparation.arguments()) == 0
    preparation.check()
    made = Store.open(preparation.store).manifest["planted"]
    assert ({*made["channels"]}, made["frequencies"], made["documents"]) == ({*channels} - {"none"}, "peaked", 100)

    with pytest.raises(UserError, match="never overwritten"):
        read(prepare=section).preparations[0].check()
    with pytest.raises(UserError, match=r"no use for prepare\.inputs"):
        read({"prepare.inputs": "a.txt"}, prepare=section)


def test_seeds_share_a_wandb_group_and_each_axis_is_a_tag_that_wandb_accepts(read):
    variants = {"x" * 90 + "1": {"optim.lr": 0.1}, "x" * 90 + "2": {}}
    first, second, third, _ = (run.config.wandb for run in read(axes={"v": variants}, seeds=2).runs)
    assert first.group == second.group != third.group
    assert (first.tags[0], second.tags[2]) == ("grid", "seed=1")
    assert first.tags[1] != third.tags[1]
    assert max(map(len, first.tags)) <= 64


def test_no_name_leads_out_of_the_runs_folder(read, tmp_path):
    names = [HOSTILE, "../../up", ".hidden", "a/b", "a_b", "é" * 300]
    sweep = read(axes={"v": {name: {"model.depth": depth} for depth, name in enumerate(names, 1)}})
    for run in sweep.runs:
        (tmp_path / run.folder).mkdir(parents=True)
    assert len(list(tmp_path.glob("runs/[!.]*"))) == len(names)
    assert sweep.runs[0].folder == f"runs/{HOSTILE}_seed0"


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"axes": {}, "seed": 3}, "Did you mean seeds"),
        ({"model": {"width": 8}}, "use `numscope train`"),
        ({"axes": {"model.arc": ["gdn"]}}, "Did you mean model.arch"),
        ({"axes": {"model": {"arch": ["gdn"]}}}, "one dotted key: model.arch"),
        ({"axes": {"model.arch": "gdn"}}, "needs a list"),
        ({"axes": {"model.width": [64, 65]}}, "width65: model.width"),
        ({"axes": {"optim.lr": [0.001, "1e-3"]}}, "given twice"),
        ({"axes": {"v": {"a": {}, "b": {"model.width": 64}}}}, "a_seed0 and b_seed0 are one run"),
        ({"axes": {"model.arch": ["gdn"]}, "exclude": [{"model.arch": "gnd"}]}, "does not have"),
        ({"axes": {"model.arch": ["gdn"]}, "exclude": [{"optim.name": "muon"}]}, "is no axis"),
        ({"axes": {"model.arch": ["gdn"]}, "exclude": [{"model.arch": "gdn"}]}, "leaves no run"),
        ({"seeds": [1, 1]}, "given twice"),
        ({"seeds": 0}, "greater than or equal to 1"),
        ({"prepare": {"inputs": "a.txt", "vocabs": 5}}, "Did you mean prepare.vocab"),
        ({"axes": {"prepare.vocab": [2000, 4000]}}, "needs `inputs`"),
        ({"axes": {"prepare.vocabs": [2000]}}, "Did you mean prepare.vocab"),
        ({"axes": {"prepare.vocab": [2000]}, "set": {"data.store": "a"}}, "Leave out data.store"),
        ({"axes": {"prepare.vocab": [2000]}, "set": {"data.task": "addition"}}, "no use for a store"),
        ({"axes": {"prepare.out": ["a"], "prepare.inputs": ["b", "c"]}}, "Two different stores"),
        ({"plugins": ["absent.py"]}, r"absent\.py does not exist"),
        ({"prepare": {"vocab": 5}}, "needs `inputs`"),
    ],
)
def test_a_mistake_in_a_sweep_is_named(read, keys, complaint):
    with pytest.raises(UserError, match=complaint):
        read(**keys)


@pytest.mark.slow
@pytest.mark.parametrize("file", [*sorted(BUNDLED.glob("sweeps/*.yaml")), *RESULT_SWEEPS], ids=lambda file: file.stem)
def test_every_bundled_sweep_is_valid_and_varies_more_than_the_seed(file, tmp_path, caplog):
    needs_text = {"inputs", "plant"}.isdisjoint(yaml.safe_load(file.read_text()).get("prepare", ["inputs"]))
    flags = {"prepare.inputs": ["articles.jsonl"]} if needs_text else {}
    sweep = SweepSpec.read(file, tmp_path, flags)
    assert len(sweep.axes) > 1 or any(run.baseline for run in sweep.runs)
    assert len(caplog.records) == (1 if "expect a warning" in file.read_text(encoding="utf-8") else 0)


def test_every_grouping_of_digits_gets_its_own_store_and_as_many_tokens_a_step(tmp_path):
    sweep = SweepSpec.read("sweeps/laptop-digits", tmp_path, {"prepare.inputs": ["articles.jsonl"], "seed": 0})
    assert [each.recipe.digits for each in sweep.preparations] == ["left-3", "right-3", "left-2", "single"]
    assert len({(run.config.steps, run.config.train.batch * run.config.data.context) for run in sweep.runs}) == 1
