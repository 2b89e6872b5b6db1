"""The baselines of a sweep."""

import csv

import numpy as np
import pytest

import numscope
from numscope.__main__ import main
from numscope.errors import UserError
from numscope.experiment.run_writer import RunWriter
from support.planted_sweeps import planned, plant
from support.stores import sample_texts, write_jsonl
from support.sweeps import NUMSCOPE, TINY, finish, start, write_yaml

UNIGRAM = {"data.perturbation": "unigram"}


def baselines_of(plan):
    return {run.name: run.entry.config for run in plan.todo if run.entry.is_baseline}


def test_a_baseline_is_made_once_for_the_models_that_it_cannot_tell_apart(tmp_path):
    axes = {"model.arch": ["gdn", "lstm"], "data.perturbation": ["isolate-1", "unigram"], "model.width": [32, 64]}
    items = ["frequency", "ppmi", {"method": "word2vec", "width": 8, "data.perturbation": "unigram"}]
    found = baselines_of(planned(tmp_path / "out", set={"data.context": 24}, axes=axes, seeds=[7], baselines=items))
    assert {name: (c["baseline"]["width"], c["data"]["perturbation"]) for name, c in found.items()} == {
        "frequency_seed7": (None, "none"),
        "ppmi_width32_seed7": (32, "none"),
        "ppmi_width64_seed7": (64, "none"),
        "word2vec_width8_unigram_seed7": (8, "unigram"),
    }
    assert {(config["seed"], config["data"]["context"]) for config in found.values()} == {(7, 24)}


@pytest.mark.parametrize(
    ("flags", "keys", "expected"),
    [
        (UNIGRAM, {"axes": {"data.perturbation": ["none", "unigram"]}}, {"ppmi_unigram_seed0": "unigram"}),
        ({}, {"set": UNIGRAM}, {"ppmi_unigram_seed0": "unigram", "ppmi_swap-numbers_seed0": "swap-numbers"}),
    ],
)
def test_a_control_that_holds_for_every_model_holds_for_the_baselines(tmp_path, flags, keys, expected):
    items = ["ppmi", {"method": "ppmi", "data.perturbation": "swap-numbers"}]
    found = baselines_of(planned(tmp_path / "out", flags, baselines=items, **keys))
    assert {name: config["data"]["perturbation"] for name, config in found.items()} == expected


def test_baselines_can_join_a_finished_sweep_and_one_that_has_begun_cannot_change(tmp_path):
    out, keys = tmp_path / "out", {"set": {"data.store": "store"}, "baselines": ["ppmi"]}
    plant(planned(out, {"baselines": "none"}, **keys))
    plan = planned(out, {"baselines": "ppmi, word2vec"}, **keys)
    assert [run.name for run in plan.todo] == ["ppmi_seed0", "word2vec_seed0"]
    plan.save()
    (begun := RunWriter(plan.folder.run(plan.todo[0].entry).path)).path.mkdir()
    begun.describe(plan.todo[0].entry.config, {"kind": "baseline", "fingerprint": "store-b"})
    with pytest.raises(UserError, match=r"In ppmi_seed0, data.store holds other text"):
        planned(out, **keys)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"baselines": ["pmi"]}, "'frequency', 'ppmi'"),
        ({"baselines": ["ppmi", "ppmi"]}, "ppmi_seed0 is given twice"),
        ({"baselines": [{"window": 2}]}, "the key `method`"),
        ({"baselines": [["ppmi"]]}, "baseline.method in baselines"),
        ({"baselines": [{"method": "ppmi", "windows": 2}]}, "no key baseline.windows"),
        ({"baselines": [{"method": "ppmi", "data.perturbation": "unigrams"}]}, "unigram"),
        ({"baselines": "ppmi", "base": "laptop/addition-3digit"}, "no run of this sweep reads one"),
    ],
)
def test_a_mistake_in_the_baselines_is_refused_with_the_cause(tmp_path, keys, message):
    with pytest.raises(UserError, match=message):
        planned(tmp_path / "out", **keys)


@pytest.mark.slow
def test_one_command_goes_from_a_corpus_to_the_table_with_the_baselines(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_jsonl(tmp_path / "corpus.jsonl", sample_texts(400))
    keys = {"set": TINY | {"train.steps": 2}, "prepare": {"inputs": "corpus.jsonl", "vocab": 2048}}
    write_yaml(tmp_path / "sweep.yaml", axes={"model.arch": ["lstm"]}, **keys)
    command = (*NUMSCOPE, "sweep", "sweep.yaml", "--out", "out", "--jobs", "1", "--baselines", "ppmi")
    table, _ = finish(start(*command, cwd=tmp_path))
    assert "Unplanned difference in baseline" not in table
    with (tmp_path / "out" / "report" / "table.csv").open(encoding="utf-8") as file:
        assert [(row["model"], row["published/kappa/mod10"]) for row in csv.DictReader(file)][1] == ("PPMI", "27.1")
    frame = numscope.open_sweep("out").metrics().groupby("run")[["model.arch", "baseline.method"]].first()
    assert frame.fillna("").to_numpy().tolist() == [["lstm", ""], ["", "ppmi"]]

    alone = ["--data.store", "out/store", "--data.context", "16", "--baseline.width", "8", "--out", "alone"]
    assert main(["baseline", "laptop/text", "--method", "ppmi", *alone]) == 0
    ours, theirs = (np.load(RunWriter(tmp_path / run).embeddings_at(1)) for run in ("out/runs/ppmi_seed0", "alone"))
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
