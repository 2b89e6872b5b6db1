"""A study's stages, its search for rates, and its dry run. Trials are planted, with losses whose best rate is known."""

import json
import math
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest
import yaml

import numscope
from numscope.__main__ import main
from numscope.analyses.comparison.rates import search_rates
from numscope.errors import NumscopeError, UserError
from numscope.experiment.config import flatten
from numscope.experiment.config_files import load_config
from numscope.experiment.discovery import find_runs
from numscope.experiment.run import State
from numscope.sweeps.planning import LaunchPlan
from numscope.sweeps.search import fill_in_rate
from numscope.sweeps.status import SweepStatus
from numscope.sweeps.sweep import RunSize, SweepSpec
from support.planted_runs import edit_metrics, write_run
from support.planted_sweeps import planned, saved, sized
from support.sweeps import TINY, UNPROBED, write_yaml

MODELS = {"model.arch": ["transformer", "gdn"]}
STAGES = {
    "search": {"axes": MODELS, "search": {}},
    "models": {"axes": MODELS, "rates": "search"},
    "controls": {"axes": {"data.perturbation": ["none", "unigram"]}, "rates": "search"},
}
OUT = Path("out")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def study(flags=None, only=(), **keys):
    return planned(OUT, flags, only, **{"set": {"optim.lr": 0.001}, "stages": STAGES} | keys)


def to_start(plan):
    return [run.name for run in plan.todo]


def carry_out(plan, best, fates=None):
    """Do what a job does for each run, and return the rates. The loss is least at `best`, by architecture."""
    job, rates = saved(plan).add_job("local", "code", plan.todo), {}
    for index, run in enumerate(plan.todo):
        if fill_in_rate(plan.folder, job.config(index), run.folder, run.awaited):
            config = flatten(yaml.safe_load((OUT / job.config(index)).read_text()))
            rates[run.name] = rate = config["optim.lr"]
            shutil.rmtree(OUT / run.folder, ignore_errors=True)
            folder = write_run(OUT / run.folder, config, strength=0)
            last = {"held_out/loss": 3 + abs(math.log(rate / best[config["model.arch"]])) / 10}
            edit_metrics(folder, lambda row, last=last: row | last if row["step"] == 100 else row)
            folder.set_state((fates or {}).get(run.name, State.FINISHED))
    return rates


@pytest.mark.parametrize(("best", "beyond", "taken"), [(0.004, 0.01, 0.003), (0.1, 0.01, 0.01), (1e-5, 1e-4, 1e-4)])
def test_one_more_rate_is_tried_only_at_an_edge_and_the_long_runs_take_the_best(best, beyond, taken):
    rates = carry_out(study(), {"transformer": 0.001, "gdn": best})
    assert {name: rate for name, rate in rates.items() if "lr0" not in name} == {
        "search_gdn_lr-next_seed0": beyond,
        "models_transformer_seed0": 0.001,
        "models_gdn_seed0": taken,
        "controls_unigram_seed0": 0.001,  # and controls_none_seed0 is the first of the models
    }
    assert study().summary() == "out: 11 runs; 10 finished, 1 not needed."
    stages = numscope.open_sweep(OUT).metrics().groupby("run").stage.first()
    assert stages.to_dict() == {name: name.split("_")[0] for name in rates}


def test_a_diverged_trial_loses_and_is_not_trained_again():
    fates = {f"search_gdn_lr{rate}_seed0": State.DIVERGED for rate in (0.0003, 0.001, 0.003)}
    fates["search_transformer_lr0.003_seed0"] = State.DIVERGED
    rates = carry_out(study(), {"transformer": 0.003, "gdn": 0.003}, fates)
    assert (rates["models_transformer_seed0"], rates["models_gdn_seed0"]) == (0.001, 0.0001)
    assert not study().todo


@pytest.mark.parametrize("killed", ["search_gdn_lr0.001_seed0", "search_gdn_lr-next_seed0"])
def test_a_killed_trial_stops_every_long_run_and_then_only_what_is_left_starts(killed):
    best = {"transformer": 0.001, "gdn": 0.1}
    with pytest.raises(NumscopeError, match=f"no result from {killed}"):
        carry_out(study(), best, {killed: State.RUNNING})
    assert all(name.startswith("search") for name in numscope.open_sweep(OUT).runs)
    assert [name for name in to_start(study()) if name.startswith("search")] == [
        *dict.fromkeys([killed, "search_gdn_lr-next_seed0"])
    ]
    assert carry_out(study(), best)["models_gdn_seed0"] == 0.01


def test_a_failed_trial_that_has_left_the_file_holds_nothing_up():
    best = {"transformer": 0.001, "gdn": 0.001}
    with pytest.raises(NumscopeError, match="no result"):
        carry_out(study(), best, {"search_gdn_lr0.001_seed0": State.FAILED})
    assert carry_out(study({"model.arch": "transformer"}), best)["models_transformer_seed0"] == 0.001


def test_a_queued_run_takes_no_rate_once_a_trial_of_its_own_has_left_the_record():
    carry_out(study(only=["search_*_lr0*"]), {"transformer": 0.001, "gdn": 0.001})
    plan = saved(study())
    queued = next(run for run in plan.todo if run.name == "models_gdn_seed0")
    gone = ("search_gdn_lr0.001_seed0", "search_gdn_lr-next_seed0")  # as when they never began, and a flag drops them
    plan.record.runs[:] = [entry for entry in plan.record.runs if entry.name not in gone]
    job = plan.add_job("local", "code", [queued])
    with pytest.raises(NumscopeError, match=r"no result from search_gdn_lr0\.001_seed0 \(not started"):
        fill_in_rate(plan.folder, job.config(0), queued.folder)
    recorded = SweepSpec.read("out/sweep.json", OUT)
    assert "models_gdn_seed0" in to_start(LaunchPlan.of(sized(recorded, RunSize(1000, 60, "store-a")), plan.folder))


def test_a_damaged_trial_is_named_with_a_remedy_that_works():
    carry_out(study(only=["search_*_lr0*"]), best := {"transformer": 0.001, "gdn": 0.001})
    (OUT / "runs/search_gdn_lr0.001_seed0/metrics.jsonl").write_text("")
    with pytest.raises(NumscopeError, match="Remove the folder of each damaged trial"):
        carry_out(study(), best)
    shutil.rmtree(OUT / "runs/search_gdn_lr0.001_seed0")
    assert carry_out(study(), best)["models_gdn_seed0"] == 0.001


def test_a_search_that_was_run_by_itself_has_a_report_with_its_rates():
    carry_out(study(only=["search_*"]), {"transformer": 0.001, "gdn": 0.1})
    report = numscope.report(OUT).to_dict()
    assert [each["best"]["optim.lr"] for each in report["rates"]] == [0.001, 0.01]
    assert {each["name"].split("_")[0] for each in report["absent"]} == {"models", "controls"}


def test_more_seeds_leave_the_search_alone_and_a_search_cannot_grow_under_runs_that_took_its_rate():
    carry_out(study(), best := {"transformer": 0.001, "gdn": 0.1})
    assert carry_out(study({"seeds": "2"}), best) == {
        "models_transformer_seed1": 0.001,
        "models_gdn_seed1": 0.01,
        "controls_unigram_seed1": 0.001,
    }
    with pytest.raises(UserError, match="has begun at the best rate"):
        study(stages=STAGES | {"search": {"axes": MODELS, "search": {"factors": [0.3, 1, 2, 3]}}})


def test_the_report_gives_the_best_rates_and_leaves_the_trials_out(capsys):
    carry_out(study(), {"transformer": 0.001, "gdn": 0.1})
    assert main(["report", "out", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert len(report["conditions"]) == 3 and not report["absent"] and not report["differences"]
    assert [(each["best"]["optim.lr"], each["edges"]) for each in report["rates"]] == [
        (0.001, {}),
        (0.01, {"optim.lr": "highest"}),
    ]
    assert not any("search" in run.name for run in find_runs([OUT]).runs)
    assert Counter(run.state for run in SweepStatus.of(OUT).runs.values()) == {"finished": 10, "not needed": 1}


def test_the_searches_of_one_study_are_told_apart_in_its_report():
    sums = {"axes": {"base": ["laptop/addition-3digit", "laptop/addition-9digit"]}}
    stages = {"a": {"search": {}}, "b": sums | {"search": {}}, "c": {"rates": "a"}, "d": sums | {"rates": "b"}}
    saved(study(stages=stages))
    assert [combination.label for combination in search_rates(find_runs([OUT]))] == [
        "text, Transformer, Muon",
        "3-digit addition, Transformer, Muon",
        "9-digit addition, Transformer, Muon",
    ]


def test_a_study_is_finished_from_its_record():
    saved(first := study())
    assert [(run.name, run.entry.config, run.trials) for run in SweepSpec.read("out/sweep.json", OUT).runs] == [
        (entry.name, entry.config, entry.trials) for entry in first.record.runs
    ]


def test_a_part_of_a_study_brings_its_search_along_and_given_rates_need_none():
    assert Counter(name.split("_")[0] for name in to_start(study(only=["controls_*"]))) == {"search": 4, "controls": 1}
    assert [run.entry.config["optim"]["lr"] for run in study({"optim.lr": "0.02"}).todo] == [0.02] * 3


@pytest.mark.slow
def test_a_stage_needs_neither_the_search_nor_the_store_of_another(capsys):
    assert main(["sweep", "sweeps/paper-small", "--out", "out", "--dry-run", "--only", "addition_*"]) == 0
    table = re.findall(r"^# (\S.*?)  +(\d+)  ", capsys.readouterr().out, re.MULTILINE)
    searching = [("addition-search", "12"), ("addition-search, next rate (at most)", "4")]
    assert table == [*searching, ("addition", "8"), ("report", "1"), ("total", "25")]


def test_a_part_of_a_study_takes_its_rates_while_a_trial_that_it_does_not_need_is_lost():
    best = {"transformer": 0.003, "gdn": 0.001}
    carry_out(study(only=["search_gdn_lr0.001_*"]), best, {"search_gdn_lr0.001_seed0": State.FAILED})
    assert carry_out(study(only=["controls_*"]), best)["controls_unigram_seed0"] == 0.003
    assert carry_out(study(), best)["models_gdn_seed0"] == 0.001


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"stages": {"a": {}, "b": {"rates": "a"}}}, "needs `search` or an axis"),
        ({"stages": STAGES | {"search": {"search": {}}}}, "tries no rates for .* model.arch gdn"),
        ({"stages": STAGES | {"b": {"axes": {"optim.lr": [0.1]}, "rates": "search"}}}, "Leave out that axis"),
        ({"stages": {"a": {"like": "sweeps/paper"}}}, "only the whole study"),
        ({"stages": {"a": {"search": {"factors": [1]}}}}, "factors"),
        ({"stages": {"a": {"search": {}, "rates": "a"}}}, "search of another|are no file"),
        ({"like": "out.yaml"}, "back to that file"),
    ],
)
def test_a_faulty_study_is_refused_with_its_cause(keys, complaint):
    with pytest.raises(UserError, match=complaint):
        study(**keys)


@pytest.mark.parametrize(("name", "width", "rate"), [("paper", 1024, 0.001), ("paper-small", 256, 0.004)])
def test_the_papers_study_has_its_tables_at_each_size(name, width, rate):
    sweep = SweepSpec.read(f"sweeps/{name}", OUT, {"seeds": "2"})
    assert Counter(run.stage for run in sweep.runs) == {
        "text-search": 7 * 4,
        "addition-search": 4 * 4,
        "architectures": 7 * 2,
        "controls": 9 * 2,
        "addition": 4 * 2,
        "baselines": 4 * 2,
    }
    assert {run.config.model.width for run in sweep.runs} == {width}
    assert [each.store.name for each in sweep.preparations] == [name.replace("paper", "fineweb-edu")]
    trial, long = (next(run.config for run in sweep.runs if run.stage == s) for s in ("text-search", "architectures"))
    assert (trial.optim.lr, trial.train.tokens * 10) == (pytest.approx(0.3 * rate), long.train.tokens)


def test_a_run_at_another_size_names_the_base_that_it_has():
    run = next(run for run in SweepSpec.read("sweeps/paper-small", OUT).runs if run.stage == "addition")
    assert run.choices["base"] == "small/addition-3digit" and "base=small/addition-3digit" in run.config.wandb.tags
    assert run.config.model == load_config([run.choices["base"]]).model


@pytest.mark.parametrize("name", ["paper", "laptop-text-table"])
def test_text_of_your_own_takes_the_place_of_the_default_corpus_and_of_its_folder(name):
    (default,) = SweepSpec.read(f"sweeps/{name}", OUT).preparations
    (own,) = SweepSpec.read(f"sweeps/{name}", OUT, {"prepare.inputs": "mine.txt"}).preparations
    assert default.recipe.from_hub and default.store.parent.name == "stores"
    assert (own.store, own.recipe.subset, own.recipe.min_number_share) == (OUT.absolute() / "store", None, 0)


def test_the_dry_run_takes_the_doctors_speeds_and_shows_every_script(capsys):
    speed = {"name": "speed/transformer", "ok": True, "details": {"tokens_per_second": 1e5}}
    Path("doctor.json").write_text(
        json.dumps({"stages": [{"name": "node", "ok": True, "details": {"device": "A9"}}, speed]})
    )
    write_yaml(Path("cluster.yaml"), gpus=2, at_once=2)
    stages = {"search": {"search": {}}, "long": {"rates": "search"}, "other": {"set": {"model.arch": "gdn"}}}
    corpus = {"inputs": "hf://datasets/a/b"}
    write_yaml(Path("s.yaml"), base="paper/text", set={"train.tokens": 3.6e10}, prepare=corpus, stages=stages)
    assert main(["sweep", "s.yaml", "--out", "out", "--slurm", "--dry-run"]) == 0
    said = capsys.readouterr().out
    rows = {row[0]: row[1:] for line in said.splitlines() if len(row := re.split(r"  +", line[2:])) == 6}
    # 3.6e10 tokens at 1e5 a second are 100 hours. The three trials take 5 hours each on two GPUs, two at a time.
    assert [rows[name][index] for name in ("search", "long") for index in (0, 1, 3, 4)] == [
        *("3", "30", "10", "measured"),
        *("1", "100", "50", "measured"),
    ]
    assert rows["other"][4] == "assumed" and rows["prepare"][2] == "144"
    assert rows["total"][3] == "68"  # 2.8 to prepare, 10 and 5 to search, and 50
    assert said.count("#!/bin/bash") == 6 and "numscope prepare hf://datasets/a/b --out=" in said
    subprocess.run(["bash", "-n"], input=said, text=True, check=True)
    assert not OUT.exists()


@pytest.mark.slow
def test_a_local_study_goes_on_past_a_trial_that_really_diverges():
    stages = {"search": {"axes": {"optim.lr": [0.01, 1e30]}}, "long": {"rates": "search", "seeds": [1]}}
    write_yaml(Path("s.yaml"), set=TINY | UNPROBED | {"train.steps": 6, "wandb.mode": "disabled"}, stages=stages)
    assert main(["sweep", "s.yaml", "--out", "out", "--jobs", "1"]) == 0
    states = [run.state for run in SweepStatus.of(OUT).runs.values()]
    assert states == ["finished", "diverged", "finished", "finished"]
    first, _, beyond, long = numscope.open_sweep(OUT).runs.values()
    assert long.config["optim.lr"] == min(first, beyond, key=lambda run: run.logged["held_out/loss"]).config["optim.lr"]
