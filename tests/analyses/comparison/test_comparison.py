import json
import shutil

import numpy as np
import pytest

from numscope.analyses.comparison.analysis import compare_runs
from numscope.analyses.comparison.tables import kappa_sheet
from numscope.errors import UserError
from numscope.experiment.discovery import find_runs
from numscope.probes import probe_embeddings
from support.planted_runs import planted, write_baseline, write_run, write_sweep

KAPPA = "probe/kappa/mod10"
NINE_DIGITS = {"data.task": "addition", "data.addition.digits": 9}
THREE_DIGITS = {"data.task": "addition", "data.addition.digits": 3, "data.addition.sampling": "bounded-sum"}
DEEP_LSTM = {"model.arch": "lstm", "optim.name": "adamw", "model.depth": 12}
FULL_SIZE = {"parameters": {"total": 310_000_000}, "tokens": 10**10}


def compare(folders):
    return compare_runs(find_runs(folders))


def lines_of(folder):
    return {c.label: [final.run.name for final in c.finals] for c in compare([folder]).conditions}


def differences_in(folder):
    return {difference.what: difference.runs for difference in compare([folder]).differences}


def cells_of(folder):
    return [list(line.cells) for line in kappa_sheet(compare([folder])).lines]


def test_seeds_share_a_mean_and_a_sample_standard_deviation(tmp_path):
    runs = [write_run(tmp_path / f"s{seed}", {"seed": seed}, strength=0.7) for seed in range(3)]
    kappas = [run.rows[-1][KAPPA] for run in runs]
    (condition,) = compare([tmp_path]).conditions
    assert condition.means[KAPPA].mean == pytest.approx(np.mean(kappas))
    assert condition.means[KAPPA].sd == pytest.approx(np.std(kappas, ddof=1))
    ((*_, kappa, _, _),) = cells_of(tmp_path)
    assert kappa == f"{np.mean(kappas):.1f} ±{np.std(kappas, ddof=1):.1f}"


def test_seeds_that_disagree_are_called_mixed(tmp_path):
    write_run(tmp_path / "a", {"seed": 0})
    write_run(tmp_path / "b", {"seed": 1}, strength=0)
    assert compare([tmp_path]).conditions[0].verdict(10) == "mixed"


@pytest.mark.parametrize(("state", "reached"), [("stopped", 50), ("failed", 50), ("running", 100), ("finished", 50)])
def test_an_unfinished_run_is_named_and_joins_no_mean(tmp_path, state, reached):
    for seed in (0, 1):
        write_run(tmp_path / f"s{seed}", {"seed": seed})
    write_run(tmp_path / "s2", {"seed": 2}, state=state, reached=reached)
    assert lines_of(tmp_path) == {"text, Transformer, Muon": ["s0", "s1"], "s2": ["s2"]}
    (warning,) = compare([tmp_path]).warnings
    assert warning.startswith("s2 is incomplete" if state == "finished" else "s2 is unfinished")
    assert f"step {reached} of 100" in warning


@pytest.mark.parametrize(
    ("settings", "info", "named"),
    [
        ({"optim.lr": 0.1}, {}, {"optim.lr"}),
        ({}, {"fingerprint": "store-b"}, {"store"}),
        ({"train.steps": 50}, {"steps": 50, "tokens": 204_800}, {"budget", "train.steps"}),
        ({"model.width": 128}, {"parameters": {"non_embedding": 400_000}}, {"size", "model.width"}),
    ],
)
def test_runs_that_differ_unplanned_are_not_averaged_and_the_difference_is_named(tmp_path, settings, info, named):
    write_run(tmp_path / "a")
    write_run(tmp_path / "b", {"seed": 1, **settings}, info=info)
    assert lines_of(tmp_path) == {"a": ["a"], "b": ["b"]}
    assert differences_in(tmp_path).keys() == named
    assert all(list(runs.values()) == [["a"], ["b"]] for runs in differences_in(tmp_path).values())


def test_muon_s_own_keys_do_not_part_the_seeds_of_adamw(tmp_path):
    for seed, (name, rate) in enumerate([("adamw", 0.1), ("adamw", 0.2), ("muon", 0.1), ("muon", 0.2)]):
        write_run(tmp_path / str(seed), {"seed": seed, "optim.name": name, "optim.muon_lr": rate})
    assert [*lines_of(tmp_path).values()] == [["0", "1"], ["2"], ["3"]]


def test_a_difference_names_the_odd_run_out(tmp_path):
    for seed in range(4):
        write_run(tmp_path / f"s{seed}", {"seed": seed, "optim.lr": 0.01 if seed == 1 else 0.003})
    assert compare([tmp_path]).warnings == ["Unplanned difference in optim.lr: 0.01 (s1); 0.003 (3 other runs)."]


def test_seeds_from_another_commit_or_precision_are_named(tmp_path):
    write_run(tmp_path / "a", info={"hardware": {"precision": "float32"}})
    write_run(tmp_path / "b", {"seed": 1}, info={"hardware": {"precision": "bfloat16"}, "commit": "f" * 40})
    assert differences_in(tmp_path).keys() == {"code", "precision"}


def test_settings_that_change_no_result_keep_seeds_together(tmp_path):
    write_run(tmp_path / "a", {"data.store": "/here"})
    elsewhere = {"data.store": "/there", "train.devices": 8, "wandb.name": "b", "train.steps": None}
    write_run(tmp_path / "b", {"seed": 1, "train.tokens": 409_600, **elsewhere})
    assert list(lines_of(tmp_path).values()) == [["a", "b"]]
    assert compare([tmp_path]).warnings == []


def test_the_studys_own_axes_are_planned_without_a_sweep(tmp_path):
    write_run(tmp_path / "a")
    write_run(
        tmp_path / "b", {"model.arch": "gdn", "optim.name": "adamw"}, info={"parameters": {"non_embedding": 101_900}}
    )
    write_run(tmp_path / "c", {"data.perturbation": "unigram"})
    write_run(tmp_path / "d", NINE_DIGITS)
    write_run(tmp_path / "e", THREE_DIGITS)
    assert differences_in(tmp_path) == {}


def test_a_sweep_says_what_is_planned_and_what_is_missing(tmp_path):
    planned = {"slow": {"optim.lr": 0.001}, "fast": {"optim.lr": 0.1}, "lost": {"optim.lr": 1.0}}
    write_sweep(tmp_path, ["optim.lr", "seed"], planned)
    write_run(tmp_path / "runs/slow", planned["slow"])
    write_run(tmp_path / "runs/fast", planned["fast"])
    write_run(tmp_path / "code/tests/a-fixture")
    assert lines_of(tmp_path) == {"optim.lr=0.001": ["slow"], "optim.lr=0.1": ["fast"]}
    assert compare([tmp_path]).warnings == ["Missing: lost."]

    write_run(tmp_path / "runs/lost", {"optim.lr": 1.0, "model.arch": "lstm"})
    assert differences_in(tmp_path) == {"model.arch": {"transformer": ["slow", "fast"], "lstm": ["lost"]}}


def test_a_sweeps_csv_has_a_column_for_each_swept_key_even_of_a_named_variant(tmp_path):
    planned = {"slow": {"optim.lr": 0.001}, "deep": {"optim.lr": 0.1, "model.depth": 7}}
    write_sweep(tmp_path, ["variant", "seed"], planned)
    runs = [write_run(tmp_path / "runs" / name, values) for name, values in planned.items()]
    comparison, usual = compare([tmp_path]), runs[0].nested_config["model"]["depth"]
    for records in (comparison.condition_rows(), comparison.run_rows()):
        assert [(row["optim.lr"], row["model.depth"]) for row in records] == [(0.001, usual), (0.1, 7)]
        assert "model.width" not in records[0]


def test_a_verdict_that_a_divisor_explains_is_marked_in_the_table_and_stays_in_the_json(tmp_path):
    parity = planted(0, n=200) + 3 * (np.arange(200) % 2)[:, None]
    write_baseline(tmp_path / "parity", "ppmi", parity)
    assert cells_of(tmp_path)[0][-1] == "explained by 2"
    assert compare([tmp_path]).to_dict()["conditions"][0]["verdicts"]["10"] == "spectral"


def test_a_run_counts_once_however_often_it_is_named_linked_or_copied(tmp_path):
    write_run(tmp_path / "a")
    (tmp_path / "link").symlink_to(tmp_path)
    shutil.copytree(tmp_path / "a", tmp_path / "copy")
    comparison = compare([tmp_path, tmp_path / "a"])
    assert [len(condition.finals) for condition in comparison.conditions] == [1]
    assert comparison.repeats == {"copy": "a"}


def test_runs_of_one_name_are_told_apart_by_their_folders(tmp_path):
    write_run(tmp_path / "x/run")
    write_run(tmp_path / "y/run", {"optim.name": "adamw"})
    assert list(lines_of(tmp_path)) == ["x/run", "y/run"]


def test_a_damaged_or_unstarted_run_is_named_and_the_others_are_reported(tmp_path):
    write_run(tmp_path / "good")
    write_run(tmp_path / "config").config_file.write_text("{")
    write_run(tmp_path / "array").embedding_files[100].write_bytes(b"")
    write_run(tmp_path / "early", reached=-1, state="failed")
    comparison = compare([tmp_path])
    assert [condition.label for condition in comparison.conditions] == ["good"]
    states = {absence.name: absence.state.in_report for absence in comparison.absent}
    assert states == {"config": "unreadable", "array": "unreadable", "early": "unfinished"}


def test_logged_figures_are_read_and_only_missing_ones_computed(tmp_path):
    run = write_run(tmp_path / "model")
    rows = [row | {KAPPA: 12.5} for row in run.rows]
    run.metrics_file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    write_baseline(tmp_path / "ppmi", "ppmi", planted(0.7))
    logged, computed = (condition.finals[0] for condition in compare([tmp_path]).conditions)
    expected = probe_embeddings(planted(0.7), periods=[10]).periods[10]
    assert (logged.metrics[KAPPA], computed.metrics[KAPPA]) == (12.5, expected.kappa)
    assert computed.fisher() == (expected.fisher_eigenvalues, expected.fisher_shuffled)


@pytest.mark.parametrize(
    ("settings", "info", "published"),
    [
        ({}, {}, "96.1/63.5/85.4†"),
        ({"data.context": 1024}, {"parameters": {"total": 310_000_000}}, "96.1/63.5/85.4†"),
        ({"data.context": 1024}, FULL_SIZE, "96.1/63.5/85.4"),
        ({"data.context": 128}, FULL_SIZE, "96.1/63.5/85.4†"),
        ({"data.context": 1024, "data.sampling": "balanced"}, FULL_SIZE, "96.1/63.5/85.4†"),
        (DEEP_LSTM, {}, "9.0/2.7/2.0†"),
        (DEEP_LSTM | {"model.depth": 1}, {}, None),
        (DEEP_LSTM | {"model.lstm.residual": True}, {}, None),
        (DEEP_LSTM | {"model.tie_embeddings": False}, {}, None),
        (DEEP_LSTM | {"model.arch": "lstm-block"}, {}, None),
        ({"model.tie_embeddings": False}, {}, None),
        ({"model.arch": "hybrid", "model.layers": ["gdn", "transformer"]}, {}, None),
        ({"model.window": 4}, {}, None),
        ({"model.number_embedding": "fourier"}, {}, None),
        ({"init.embeddings": "given.npy"}, {}, None),
        ({"data.perturbation": "context-64", "data.context": 128}, {}, "93.5/46.6/72.0†"),
        ({"data.perturbation": "context-64", "data.context": 64}, {}, None),
        ({"data.perturbation": "isolate-2", "data.context": 4}, {}, None),
        ({"data.perturbation": "swap-numbers", "data.context": 4}, {}, "70.7/22.8/28.8†"),
        (THREE_DIGITS, {}, "-14 to 6†"),
        ({**THREE_DIGITS, "data.addition.sampling": "by-length"}, {}, None),
        (DEEP_LSTM | {"optim.name": "muon"}, {}, None),
        ({"model.arch": "gdn", "data.perturbation": "unigram"}, {}, None),
    ],
)
def test_a_published_value_stands_only_beside_its_experiment(tmp_path, settings, info, published):
    write_run(tmp_path / "run", settings, info=info)
    sheet = kappa_sheet(compare([tmp_path]))
    assert dict(zip(sheet.header, sheet.lines[0].cells, strict=True)).get("paper") == published


def test_a_folder_without_a_probed_run_is_a_users_mistake(tmp_path):
    with pytest.raises(UserError, match="does not exist"):
        compare([tmp_path / "nowhere"])
    with pytest.raises(UserError, match="holds no run"):
        compare([tmp_path])
    write_sweep(tmp_path, ["seed"], {"s0": {"seed": 0}})
    with pytest.raises(UserError, match="s0 is missing"):
        compare([tmp_path])
    (tmp_path / "sweep.json").write_text('{"format": 2}')
    with pytest.raises(UserError, match="Upgrade numscope"):
        compare([tmp_path])


def test_a_planted_run_never_stands_beside_the_papers_result(tmp_path):
    write_run(tmp_path / "run", info={"planted": {"channels": ["word"]}})
    comparison = compare([tmp_path])
    assert comparison.conditions[0].published is None
    assert any("calibrates" in note for note in kappa_sheet(comparison).notes)


def test_what_frequency_alone_gives_covers_the_counts_of_every_seed(tmp_path):
    every = [[1 + 99 * (n % 2) + n % 7 for n in range(100)], [1 + n % 7 for n in range(100)]]
    for seed, counts in enumerate(every):
        write_run(tmp_path / f"s{seed}", {"seed": seed}, info={"number_counts": counts})
    (note,) = (note for note in kappa_sheet(compare([tmp_path])).notes if "frequency in the text" in note)
    assert " to 100.0 mod 2" in note


def test_the_table_has_the_loss_on_the_original_text(tmp_path):
    write_run(tmp_path / "original")
    controlled = write_run(tmp_path / "unigram", {"data.perturbation": "unigram"})
    controlled.append_metrics(controlled.rows[-1] | {"held_out_original/loss": 5.5})
    assert [cells[1] for cells in cells_of(tmp_path)] == ["3.667", "5.500"]


def test_baselines_that_differ_in_width_window_or_text_are_named(tmp_path):
    for method, size in {"ppmi": 12, "word2vec": 4}.items():
        run = write_baseline(tmp_path / method, method, np.random.default_rng(0).normal(size=(60, size)))
        baseline = {"method": method, "width": size, "window": size}
        run.describe(run.nested_config | {"baseline": baseline}, run.info | {"tokens": size})
    assert set(differences_in(tmp_path)) == {"width", "window", "text read"}
    (caution,) = (note for note in kappa_sheet(compare([tmp_path])).notes if "only a tall peak" in note)
    assert "word2vec" in caution and "rank 4" in caution


def test_embeddings_that_a_run_was_given_are_not_passed_off_as_learnt(tmp_path):
    write_sweep(tmp_path, ["init.embeddings", "init.frozen", "data.addition"], {"nine": {}, "three": {}})
    write_run(tmp_path / "runs/nine", NINE_DIGITS, strength=0)
    write_run(tmp_path / "runs/three", THREE_DIGITS | {"init.embeddings": "/nine", "init.frozen": True}, strength=0)
    comparison = compare([tmp_path])
    (note,) = (note for note in kappa_sheet(comparison).notes if "/nine" in note)
    assert note.startswith("3-digit addition:") and "frozen" in note
    assert [condition.is_undecided for condition in comparison.conditions] == [True, False]


def test_a_line_without_kappa_says_why(tmp_path):
    run = write_run(tmp_path / "digits", NINE_DIGITS | {"data.addition.token_digits": 1}, reached=50)
    run.save_embeddings(100, np.eye(10, dtype=np.float32))
    run.append_metrics({"step": 100, "held_out/exact_match": 0.5})
    assert any("Too few numbers" in note for note in kappa_sheet(compare([tmp_path])).notes)


def test_a_variant_that_changes_many_keys_goes_by_its_name(tmp_path):
    for seed in range(2):
        write_run(tmp_path / f"usual_seed{seed}", {"seed": seed})
        write_run(tmp_path / f"deep_seed{seed}", {"seed": seed, "model.depth": 4, "model.heads": 2, "optim.lr": 0.1})
    assert list(lines_of(tmp_path)) == ["deep", "usual"]


def test_embeddings_that_were_given_and_frozen_get_no_verdict_and_no_step_of_emergence(tmp_path):
    write_run(tmp_path / "frozen", {"init.embeddings": "/fourier", "init.frozen": True}, strength=9)
    comparison = compare([tmp_path])
    (row,), (condition,) = comparison.condition_rows(), comparison.to_dict()["conditions"]
    assert row["probe/kappa/mod10"] > 90 and row["by_construction"] and row["verdict/T10"] is None
    assert set(condition["verdicts"].values()) == {None} and condition["runs"][0]["emerges"] is None
    assert kappa_sheet(comparison).lines[0].cells[-1] == "by construction"
