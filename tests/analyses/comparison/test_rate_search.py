"""A search over learning rates names the best, and another sweep takes them."""

import json
import math
import shutil

import pytest
import yaml

from numscope.__main__ import main
from numscope.analyses.comparison.rates import search_rates
from numscope.errors import UserError
from numscope.experiment.discovery import find_runs
from numscope.experiment.rates import to_yaml
from numscope.experiment.run import State
from support.planted_sweeps import planned, plant, saved
from support.sweeps import write_yaml

RATES = [0.001, 0.01, 0.1]
BEST = {"transformer": 0.01, "gdn": 0.1, "lstm": 0.001}


def parabola(config):
    return 3 + 0.1 * math.log10(config["optim.lr"] / BEST[config["model.arch"]]) ** 2


def searched(tmp_path):
    return {combination.label: combination for combination in search_rates(find_runs([tmp_path / "search"]))}


def rates_of(plan):
    return {run.name: run.config.optim.lr for run in plan.todo}


def write_rates(tmp_path, **by_arch):
    entries = [{"when": {"model.arch": arch}, "rates": {"optim.lr": lr}} for arch, lr in by_arch.items()]
    return write_yaml(tmp_path / "rates.yaml", combinations=entries)


def test_each_combination_gets_its_best_rate_and_a_warning_at_the_edge(tmp_path):
    plant(planned(tmp_path / "search", axes={"model.arch": list(BEST), "optim.lr": RATES}), parabola)
    found = searched(tmp_path).values()
    assert {c.when["model.arch"]: c.best.rates["optim.lr"] for c in found} == BEST
    assert [c.edges for c in found] == [{}, {"optim.lr": "highest"}, {"optim.lr": "lowest"}]
    assert [len(c.warnings) for c in found] == [0, 1, 1]


def test_the_report_writes_a_file_that_another_sweep_takes(tmp_path, capsys):
    plant(planned(tmp_path / "search", set={"model.arch": "gdn"}, axes={"optim.lr": [0.01, 0.1]}), parabola)
    assert main(["report", str(tmp_path / "search"), "--json"]) == 0
    document, report = json.loads(capsys.readouterr().out), tmp_path / "search" / "report"
    assert [rank["loss"] for rank in document["rates"][0]["ranking"]] == pytest.approx([3, 3.1])
    assert "grid's edge (optim.lr 0.1)" in document["warnings"][-1]
    assert "| Gated DeltaNet, Muon | 0.1 | 3.000 | 0.100 | 2 of 2 | highest |" in (report / "rates.md").read_text()

    base = write_yaml(tmp_path / "base.yaml", optim={"muon_lr": 0.5})
    keys = {"base": str(base), "set": {"model.arch": "gdn"}, "axes": {"data.perturbation": ["none", "unigram"]}}
    plan = planned(tmp_path / "table", rates="search/report/rates.yaml", **keys)
    assert [(run.config.optim.lr, run.config.optim.muon_lr) for run in plan.todo] == [(0.1, 0.5)] * 2
    assert capsys.readouterr().err.count("grid's edge") == 1
    with pytest.raises(UserError, match=r"no rates for data.task text, model.arch gdn, optim.name adamw"):
        planned(tmp_path / "table", {"rates": report / "rates.yaml", "optim.name": "adamw"}, **keys)


def test_a_variant_keeps_a_rate_that_the_search_did_not_vary_and_none_becomes_a_copy_of_another(tmp_path):
    plant(planned(tmp_path / "search", axes={"optim.lr": RATES}), parabola)
    (tmp_path / "rates.yaml").write_text(to_yaml([found.entry for found in searched(tmp_path).values()]))
    variants = {"usual": {}, "fast-embeddings": {"optim.embedding_lr": 0.3}}
    plan = planned(tmp_path / "table", rates="rates.yaml", axes={"recipe": variants})
    assert [(run.config.optim.lr, run.config.optim.embedding_lr) for run in plan.todo] == [(0.01, None), (0.01, 0.3)]
    with pytest.raises(UserError, match="usual_seed0 and fast_seed0 are one run with the rates of"):
        planned(tmp_path / "table", rates="rates.yaml", axes={"recipe": {"usual": {}, "fast": {"optim.lr": 0.3}}})


def test_each_hybrid_has_rates_of_its_own_and_never_takes_the_transformers(tmp_path):
    patterns, best = [["gdn", "transformer"], ["transformer", "gdn"]], {"gdn": 0.01, "transformer": 0.1}
    search = planned(tmp_path / "search", axes={"model.layers": patterns, "optim.lr": [0.01, 0.1]})
    plant(search, lambda config: 3 + (config["optim.lr"] != best[config["model.layers"][0]]))
    (found := tmp_path / "found.yaml").write_text(to_yaml([each.entry for each in searched(tmp_path).values()]))
    plan = planned(tmp_path / "table", {"rates": found}, axes={"model.layers": ["transformer,gdn", "gdn,transformer"]})
    assert list(rates_of(plan).values()) == [0.1, 0.01]
    with pytest.raises(UserError, match=r"no rates for model\.arch hybrid"):
        planned(tmp_path / "other", {"rates": write_rates(tmp_path, transformer=0.1)}, axes={"model.layers": patterns})


def lose_rows(run):
    run.metrics_file.write_text("".join(json.dumps(row) + "\n" for row in run.rows[::2]))


def blow_up(run):
    rows = [row | {"train/loss": 99.0} if row["step"] == 50 else row for row in run.rows]
    run.metrics_file.write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.mark.parametrize(
    ("spoil", "is_settled"),
    [
        (blow_up, True),
        (lambda run: run.set_state(State.DIVERGED, "The loss stopped being finite."), True),
        (lose_rows, False),
        (lambda run: run.set_state(State.STOPPED), False),
        (lambda run: shutil.rmtree(run.path), False),
        (lambda run: run.info_file.write_text("{"), False),
    ],
)
def test_a_rate_with_one_bad_seed_cannot_win_however_low_its_loss(tmp_path, spoil, is_settled):
    runs = plant(planned(tmp_path / "search", {"model.arch": "gdn"}, axes={"optim.lr": RATES}, seeds=2), parabola)
    spoil(runs["lr0.1_seed1"])
    (found,) = searched(tmp_path).values()
    assert found.best.rates["optim.lr"] == 0.01
    doubt = "Gated DeltaNet, Muon: the best rate may still change, for want of a result from lr0.1_seed1."
    assert found.warnings[:1] == ([] if is_settled else [doubt])


def test_where_every_rate_diverged_there_is_no_best(tmp_path):
    plant(planned(tmp_path / "search", axes={"optim.lr": RATES}), lambda config: 50.0)
    (found,) = searched(tmp_path).values()
    assert found.entry is None and "every rate diverged" in found.warnings[0]


def test_the_mean_over_seeds_decides_and_each_rate_key_has_its_own_edge(tmp_path):
    def loss(config):
        luck = (0.5, -0.3)[config["seed"]] if config["optim.lr"] == 0.1 else 0  # the lowest loss, and not on average
        return parabola(config) + luck - config["optim.muon_lr"]

    plant(planned(tmp_path / "search", axes={"optim.lr": RATES, "optim.muon_lr": [0.01, 0.02]}, seeds=2), loss)
    (found,) = searched(tmp_path).values()
    assert found.best.rates.items() >= {"optim.lr": 0.01, "optim.muon_lr": 0.02}.items()
    assert found.edges == {"optim.muon_lr": "highest"}


def test_a_budget_that_goes_with_the_architecture_does_not_bind_the_rates(tmp_path):
    networks = {"a": {"model.arch": "gdn", "train.steps": 7}, "b": {"model.arch": "lstm", "train.steps": 9}}
    plant(planned(tmp_path / "search", axes={"network": networks, "optim.lr": RATES}), parabola)
    (tmp_path / "rates.yaml").write_text(to_yaml([found.entry for found in searched(tmp_path).values()]))
    plan = planned(tmp_path / "table", rates="rates.yaml", axes={"model.arch": ["gdn", "lstm"]})
    assert rates_of(plan) == {"gdn_seed0": 0.1, "lstm_seed0": 0.001}
    plant(plan)
    assert search_rates(find_runs([tmp_path / "table"])) == []


def test_a_changed_file_changes_no_run_of_a_begun_sweep_even_one_that_has_not_started(tmp_path):
    out, keys = tmp_path / "table", {"rates": "rates.yaml", "axes": {"model.arch": ["gdn", "lstm"]}}
    write_rates(tmp_path, gdn=0.1, lstm=0.2, mamba2=0.3)
    plant(planned(out, only=["gdn*"], **keys))
    write_rates(tmp_path, gdn=0.1, lstm=0.25, mamba2=0.3)
    with pytest.raises(UserError, match=r"for model.arch lstm it had optim.lr 0.2, and would have optim.lr 0.25"):
        planned(out, **keys)
    with pytest.raises(UserError, match="was begun with other rates"):
        planned(out, axes={"model.arch": ["lstm"]})
    assert rates_of(planned(out, {"rates": out / "used-rates.yaml"}, **keys)) == {"lstm_seed0": 0.2}

    moved = write_rates(tmp_path, mamba2=0.35, lstm=0.2, gdn=0.1).rename(tmp_path / "moved.yaml")
    plan = saved(planned(out, {"rates": moved}, axes={"model.arch": ["gdn", "lstm", "mamba2"]}))
    assert rates_of(plan) == {"lstm_seed0": 0.2, "mamba2_seed0": 0.35}
    assert len(yaml.safe_load((out / "used-rates.yaml").read_text())["combinations"]) == 3


def test_the_file_wins_over_the_sweep_a_flag_wins_over_it_and_no_name_lies(tmp_path, caplog):
    write_rates(tmp_path, transformer=0.1)
    assert rates_of(planned(tmp_path / "a", rates="rates.yaml", set={"optim.lr": 0.5})) == {"seed0": 0.1}
    assert "overrides the optim.lr" in caplog.text
    assert rates_of(planned(tmp_path / "a", {"optim.lr": "0.7"}, rates="rates.yaml")) == {"seed0": 0.7}
    with pytest.raises(UserError, match=r"lr0.001 stands for optim.lr 0.001"):
        planned(tmp_path / "a", rates="rates.yaml", axes={"optim.lr": RATES})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "are no file"),
        ("optim.lr: 0.1", "is no file of rates"),
        ("combinations: []", "has no rates for any run"),
        ("combinations: [{rates: {optim.lr: 1}}]", "or the like in entry 1"),
        ("combinations: [{when: {}, rates: {optim.clip: 1}}]", "is no learning rate"),
        ("combinations: [{when: {model.ach: gdn}, rates: {optim.lr: 1}}]", "Did you mean model.arch"),
        ("combinations: [{when: {}, rates: {optim.lr: -1}}]", "greater than 0"),
        ("combinations: [{when: {}, rates: {optim.lr: 1}}, {when: {seed: 0}, rates: {optim.lr: 2}}]", "two entries"),
    ],
)
def test_a_bad_file_of_rates_is_refused_with_the_cause(tmp_path, text, message):
    if text:
        (tmp_path / "rates.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        planned(tmp_path / "table", rates="rates.yaml")
