"""A run's name never states a value that the run lacks."""

import pytest

from numscope.errors import UserError
from numscope.sweeps.sweep import SweepSpec

RECIPES = "axes: {recipe: {muon: {optim: {name: muon, lr: 0.01}}, adamw: {optim: {name: adamw, lr: 0.003}}}}"
DIGITS = "axes: {base: [laptop/addition-3digit, laptop/addition-9digit]}"
HYBRIDS = "axes: {v: {plain: {}, mixed: {model.layers: [gdn, transformer]}}}"
SIZES = "axes: {size: {usual: {}, wide: {model.width: 128}, long: {train.steps: 5000}}}"


@pytest.fixture
def read(tmp_path):
    def read(text, flags=None):
        (tmp_path / "grid.yaml").write_text(text)
        return {run.name: run.config for run in SweepSpec.read(tmp_path / "grid.yaml", tmp_path / "out", flags).runs}

    return read


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("axes: {optim.lr: [0.01, 0.1], v: {a: {optim.lr: 0.5}, b: {}}}", "optim.lr"),
        ("axes: {v: {a: {optim: {lr: 0.5}}}, optim.lr: [0.01]}", "optim.lr"),
        ("axes: {u: {a: {model.depth: 1}}, v: {b: {model.depth: 3}}}", "model.depth"),
        ("axes: {train.steps: [10], train.tokens: [1e6]}", "the budget"),
        ("axes: {v: {a: {seed: 5}}}\nseeds: 2", "seed"),
    ],
)
def test_axes_that_set_one_key_are_refused(read, text, key):
    with pytest.raises(UserError, match=f"both set {key}"):
        read(text)


def test_axes_may_share_a_key_if_no_run_gets_it_from_both(read):
    text = "axes: {u: {a: {model.depth: 1}, b: {}}, v: {c: {model.depth: 3}, d: {}}}\nexclude: {u: a, v: c}"
    assert [config.model.depth for config in read(text).values()] == [1, 3, 2]


@pytest.mark.parametrize(
    ("text", "flags", "names"),
    [
        (RECIPES, {"optim.name": "adamw"}, ["adamw_seed0"]),
        (RECIPES, {"optim.lr": "1e-2"}, ["muon_seed0"]),
        (RECIPES, {"optim.lr": "0.01", "optim.name": "adamw"}, ["adamw_seed0"]),
        (RECIPES.replace("recipe", "optim.name"), {"optim.name": "adamw"}, ["adamw_seed0"]),
        (DIGITS, {"data.addition.digits": "3"}, ["addition-3digit_seed0"]),
        (SIZES, {"model.width": "64"}, ["usual_seed0", "long_seed0"]),
        (HYBRIDS, {"model.arch": "transformer"}, ["plain_seed0"]),
        (SIZES, {"model.width": "128"}, ["wide_seed0"]),
    ],
)
def test_a_flag_narrows_the_sweep_to_the_runs_that_have_its_value(read, caplog, text, flags, names):
    assert list(read(text, flags)) == names
    assert "narrows the sweep, and leaves out" in caplog.text


def test_a_flag_overrides_a_value_that_no_name_states_with_a_warning(tmp_path, caplog):
    flags = {"train.steps": "3", "optim.weight_decay": "0.5"}  # mamba2 has a weight decay of 2
    runs = SweepSpec.read("sweeps/laptop-manifold-recurrent", tmp_path, flags).runs
    assert [(run.config.steps, run.config.optim.weight_decay) for run in runs] == [(3, 0.5)] * 9
    assert "--train.steps 3 overrides the value that gdn, lstm, mamba2 had" in caplog.text


def test_a_flag_that_changes_no_result_drops_no_run(read):
    text = "axes: {v: {a: {train.micro_batch: 4}, b: {train.micro_batch: 8, model.depth: 3}}}"
    assert [config.train.micro_batch for config in read(text, {"train.micro_batch": "4"}).values()] == [4, 4]


@pytest.mark.parametrize(
    ("text", "flags", "complaint"),
    [
        ("axes: {v: {muon: {optim.name: muon}}}", {"optim.name": "adamw"}, "muon stands for optim.name 'muon'"),
        ("axes: {v: {muon: {}, wide: {model.width: 128}}}", {"optim.name": "adamw"}, "muon stands for optim.name"),
        ("axes: {v: {LSTM: {optim.lr: 0.1}}}", {}, "LSTM stands for model.arch 'lstm', and its runs would have 'tr"),
        ("axes: {v: {lr1e-3: {optim.lr: 0.001}}}", {"optim.lr": "0.5"}, "lr1e-3 stands for optim.lr 0.001"),
        ("set: {model.layers: [gdn, transformer]}\naxes: {v: {transformer: {}}}", {}, "would have 'hybrid'"),
        ("axes: {train.steps: [10]}", {"train.tokens": "1e6"}, "steps10 stands for train.steps 10"),
        (DIGITS, {"data.addition.digits": "5"}, "stands for data.addition.digits 3, and its runs would have 5"),
        (DIGITS, {"base": "laptop/addition-9digit", "data.addition.digits": "5"}, "addition-9digit stands for"),
        (DIGITS + "\nset: {data.addition.digits: 5}", {}, "addition-3digit stands for"),
    ],
)
def test_a_name_that_would_be_false_is_refused(read, text, flags, complaint):
    with pytest.raises(UserError, match=complaint):
        read(text, flags)


def test_names_and_values_are_as_they_are_spelt(read):
    text = """
name: 2026-13-45
axes:
  warmup: {off: {optim.warmup: 0}, 1.10: {optim.warmup: 0.2}, 1.1: {}}
  model.depth: [010]
  model.mlp_ratio: [2]
  data.addition.padded: [no]
exclude: {warmup: 1.1}
seeds: [010]
"""
    runs = read(text)
    assert list(runs) == [f"{name}_depth10_mlp_ratio2_padded-false_seed10" for name in ("off", "1.10")]
    assert all((c.model.depth, c.seed, c.wandb.tags[0]) == (10, 10, "2026-13-45") for c in runs.values())


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("seeds: 1000000000", "less than or equal to 20000"),
        ("seeds: 1.000", "Write 1000"),
        ("set: {optim.lr: 1, optim: {lr: 2}}", "optim.lr is given twice in set"),
        ("axes: {v: {a: {optim.lr: 1, optim: {lr: 2}}}}", "given twice in the variant a"),
        (
            "axes: {"
            + ", ".join(f"{key}: {list(range(1, 1001))}" for key in ("optim.lr", "train.batch", "optim.clip"))
            + "}",
            "is 1,000,000,000, and the limit is 20,000",
        ),
    ],
    ids=lambda text: text[:20],
)
def test_a_sweep_that_is_too_large_or_could_be_misread_is_refused(read, text, complaint):
    with pytest.raises(UserError, match=complaint):
        read(text)
