"""Sweeps in which a key of `prepare` is an axis, so that they make several stores."""

from pathlib import Path

import pytest

import numscope
from numscope.__main__ import main
from numscope.analyses.comparison.analysis import compare_runs
from numscope.data.prepare import Recipe
from numscope.experiment.config import flatten
from numscope.experiment.discovery import find_runs
from numscope.slurm import submission
from numscope.sweeps import local, preparation
from numscope.sweeps.sweep import SweepSpec
from support.planted_runs import write_run
from support.planted_sweeps import planned, saved
from support.sweeps import TINY, write_yaml

KEYS = {
    "set": TINY,
    "prepare": {"inputs": "a.txt"},
    "axes": {"prepare.vocab": [2048, 4096], "optim.name": ["muon", "adamw"]},
}


@pytest.fixture(autouse=True)
def _in_a_folder_with_text(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("a.txt").write_text("1 2 3")


def stores(flags=None, **keys):
    """The name and the vocabulary of each run's store, by the run's name."""
    sweep = SweepSpec.read(write_yaml(Path("grid.yaml"), **keys), Path("out"), flags)
    made = {str(each.store): (each.store.name, each.recipe.vocab) for each in sweep.preparations}
    return {run.name: made[run.config.data.store] for run in sweep.runs}


def test_each_run_reads_the_store_of_its_values_and_a_flag_narrows_without_moving_it():
    small, large = ("store_vocab-2048", 2048), ("store_vocab-4096", 4096)
    assert list(stores(**KEYS).values()) == [small, small, large, large]
    assert stores({"prepare.vocab": "4096"}, **KEYS) == {"vocab4096_muon_seed0": large, "vocab4096_adamw_seed0": large}


def test_a_variant_with_the_sections_values_keeps_the_store_that_the_sweep_had_without_the_axis():
    variants = {"usual": {}, "whole": {"prepare.vocab": None}, "small": {"prepare": {"vocab": 2048}}}
    keys = {"prepare": {"inputs": "a.txt", "vocab": 4096}, "axes": {"v": variants}}
    assert list(stores(**keys).values()) == [("store", 4096), ("store_vocab-none", None), ("store_vocab-2048", 2048)]
    assert list(stores({"prepare.vocab": "2048"}, **keys)) == ["small_seed0"]


def test_a_local_sweep_prepares_once_each_store_that_its_runs_need(monkeypatch):
    made = []
    monkeypatch.setattr(preparation, "prepare", lambda recipe, store: made.append(recipe))
    monkeypatch.setattr(local._WorkerPool, "run", lambda pool, title: None)
    write_yaml(Path("grid.yaml"), **KEYS | {"axes": KEYS["axes"] | {"prepare.vocab": [2048, 3000, 4096]}})
    main(["sweep", "grid.yaml", "--out", "out", "--only", "vocab[24]*"])
    assert made == [Recipe([str(Path("a.txt").absolute())], vocab=vocab) for vocab in (2048, 4096)]


def test_on_slurm_each_store_has_a_job_and_the_array_waits_for_all(monkeypatch):
    calls = []
    monkeypatch.setattr(submission, "sbatch", lambda script, flags: calls.append((script, flags)) or str(len(calls)))
    write_yaml(Path("grid.yaml"), **KEYS)
    write_yaml(Path("cluster.yaml"), gpus=1)
    assert main(["sweep", "grid.yaml", "--out", "out", "--slurm"]) == 0
    (first, _), (second, _), (_, of_the_array), _ = calls
    assert "--vocab=2048" in first.read_text() and "--vocab=4096" in second.read_text()
    assert "--dependency=afterok:1:2" in of_the_array


def test_the_report_calls_a_line_by_the_key_and_takes_the_other_store_for_planned(tmp_path):
    variants = {"small": {"prepare.vocab": 2048}, "large": {"prepare.vocab": 4096}}
    plan = saved(planned(tmp_path / "out", prepare={"inputs": "a.txt"}, axes={"v": variants}, seeds=2))
    for run in plan.todo:
        facts = {"fingerprint": run.config.data.store[-4:]}
        write_run(plan.folder.run(run.entry).path, flatten(run.entry.config), info=facts)
    comparison = compare_runs(find_runs([tmp_path / "out"]))
    lines = [(line["label"], line["prepare.vocab"], line["seeds"]) for line in comparison.condition_rows()]
    assert lines == [("prepare.vocab=2048", 2048, 2), ("prepare.vocab=4096", 4096, 2)]
    assert comparison.conditions[0].caption == "vocab 2048" and not comparison.warnings
    assert numscope.open_sweep(tmp_path / "out").metrics()["prepare.vocab"].tolist() == [2048] * 6 + [4096] * 6
