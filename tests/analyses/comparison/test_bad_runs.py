"""One run of a sweep is damaged or diverged. It is named, and the others' figures do not change."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import numscope
from numscope.__main__ import main
from numscope.analyses.comparison.analysis import compare_runs
from numscope.analyses.comparison.tables import accuracy_sheet, kappa_sheet
from numscope.analyses.embeddings.run_report import print_final_result, run_page
from numscope.experiment.discovery import find_runs
from numscope.experiment.run import Run
from support.planted_runs import edit_metrics, write_run, write_sweep


@pytest.fixture
def bad(tmp_path):
    """The last of a sweep's three seeds, none of which has learnt anything."""
    write_sweep(tmp_path, ["seed"], {f"s{seed}": {"seed": seed} for seed in range(3)})
    return [write_run(tmp_path / f"runs/s{seed}", {"seed": seed}, strength=0) for seed in range(3)][-1]


def compare(folder):
    return compare_runs(find_runs([folder]))


def states(sweep, capsys):
    capsys.readouterr()
    assert main(["status", str(sweep), "--json"]) == 0
    return [run["state"] for run in json.loads(capsys.readouterr().out)["runs"]]


def lines(edit):
    return lambda content: b"".join(edit(content.splitlines(keepends=True)))


def replacing(old, new):
    return lambda content: content.replace(old, new)


DAMAGE = [
    ("metrics.jsonl", lines(lambda rows: rows[:2]), "incomplete: its metrics.jsonl ends at step 50 of 100"),
    ("metrics.jsonl", lambda content: content[:-40], "incomplete: its metrics.jsonl ends at step 50 of 100"),
    ("metrics.jsonl", lambda content: b"", "incomplete: its metrics.jsonl is empty"),
    ("metrics.jsonl", None, "incomplete: its metrics.jsonl is missing"),
    ("metrics.jsonl", lines(lambda rows: rows[::2]), "incomplete: its metrics.jsonl lacks step 50"),
    ("metrics.jsonl", lines(lambda rows: [rows[0], b"\0\0\n", *rows[1:]]), "is damaged at line 2"),
    ("metrics.jsonl", lines(lambda rows: [*rows, b"[1]\n"]), "is damaged at line 4"),
    ("metrics.jsonl", replacing(b'"train/loss": 3.0', b'"train/loss": "3"'), "is damaged at line 3"),
    ("metrics.jsonl", replacing(b'"train/loss": 3.0', b'"train/loss": NaN'), "is damaged at line 3"),
    ("status.json", lambda content: content[:5], "incomplete: its status.json is damaged"),
    ("status.json", lambda content: b'{"cause": ""}', "incomplete: its status.json is damaged"),
    ("status.json", replacing(b"finished", b"paused"), "status.json is damaged"),
    ("config.yaml", lines(lambda rows: rows[:20]), "config.yaml is damaged: it has no `"),
    ("config.yaml", replacing(b"seed: 2", b"seed: [2]"), "`seed` has a value of the wrong type"),
    ("run.json", replacing(b'"steps": 100', b'"steps": "100"'), "`steps` has a value of the wrong type"),
    ("run.json", replacing(b"100000", b'"many"'), "`parameters` has a value of the wrong type"),
    ("run.json", replacing(b'"kind"', b'"resumes": 1, "kind"'), "`resumes` has a value of the wrong type"),
    ("run.json", replacing(b'"kind"', b'"resumes": [1], "kind"'), "its starts and plugins cannot be read"),
    ("run.json", replacing(b'"kind"', b'"plugins": [{}], "kind"'), "its starts and plugins cannot be read"),
    ("run.json", None, "it has no run.json"),
]


@pytest.mark.parametrize(("name", "edit", "cause"), DAMAGE)
def test_a_damaged_run_is_named_and_the_others_are_unaffected(tmp_path, bad, capsys, caplog, name, edit, cause):
    whole = compare(tmp_path / "runs/s0").conditions[0].means
    file = bad.path / name
    file.write_bytes(edit(file.read_bytes())) if edit else file.unlink()

    comparison = compare(tmp_path)
    others = comparison.conditions[0]
    assert [final.run.name for final in others.finals] == ["s0", "s1"]
    assert others.means.keys() == whole.keys() and others.is_undecided
    (warning,) = comparison.warnings
    assert warning.startswith("s2 is ") and cause in warning
    assert "neither" not in [line.cells[-1] for line in kappa_sheet(comparison).lines]
    assert [state == "finished" for state in states(tmp_path, capsys)] == [True, True, False]
    assert (numscope.open_sweep(tmp_path).metrics().run != "s2").sum() == 6


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("status.json", replacing(b'"cause"', b'"host": "node7", "cause"')),
        ("status.json", lambda content: b"\xef\xbb\xbf" + content.replace(b'""', b"null")),
        ("../../sweep.json", replacing(b'"folder"', b'"owner": "me", "folder"')),
        ("run.json", replacing(b'"kind"', b'"owner": ["me"], "kind"')),
        ("run.json", replacing(b'"kind"', b'"resumes": null, "plugins": null, "kind"')),
        ("metrics.jsonl", lambda content: content.replace(b"\n", b"\r\n").rstrip()),
        ("metrics.jsonl", replacing(b'"tokens"', b'"remark": "fine", "train/lr": null, "tokens"')),
    ],
)
def test_an_unknown_key_or_another_editor_changes_nothing(tmp_path, bad, capsys, name, edit):
    before = compare(tmp_path).to_dict()
    (bad.path / name).write_bytes(edit((bad.path / name).read_bytes()))
    assert compare(tmp_path).to_dict() == before
    assert states(tmp_path, capsys) == ["finished"] * 3


def test_a_metric_of_the_users_own_is_not_taken_for_a_length(tmp_path):
    own = {"held_out/exact_match/length2": 0.5, "held_out/exact_match/length_mean": 0.1}
    edit_metrics(write_run(tmp_path / "run", {"data.task": "addition"}), lambda row: row | own)
    assert accuracy_sheet(compare(tmp_path), "length").header == ["length", "2"]


def test_a_run_whose_tokenizer_has_single_digits_gets_a_line_and_a_note(tmp_path):
    write_run(tmp_path / "usual")
    digits = write_run(tmp_path / "digits", info={"fingerprint": "store-b", "number_counts": [5] * 10})
    edit_metrics(digits, lambda row: {key: value for key, value in row.items() if not key.startswith("probe/")})
    for step in digits.embedding_files:
        digits.save_embeddings(step, np.eye(10, dtype=np.float32))
    assert any(note.startswith("digits: Too few numbers") for note in kappa_sheet(compare(tmp_path)).notes)


def test_a_damaged_sweep_among_others_costs_only_its_plan(tmp_path, bad):
    write_run(tmp_path / "more/runs/s3", {"seed": 3})
    (tmp_path / "sweep.json").rename(tmp_path / "more/sweep.json")
    (tmp_path / "more/sweep.json").write_text("{")
    assert len(compare(tmp_path).conditions[0].finals) == 4


def test_a_diverged_run_has_no_verdict_anywhere(tmp_path, bad, capsys):
    edit_metrics(bad, lambda row: row | ({"train/loss": 490, "held_out/loss": 453} if row["step"] == 100 else {}))
    said = "s2 is diverged: its loss rose from 7.00 untrained to 490 at step 100."

    comparison = compare(tmp_path)
    assert [len(condition.finals) for condition in comparison.conditions] == [2, 1]
    assert comparison.warnings[0].startswith(said)
    assert set(comparison.to_dict()["conditions"][1]["verdicts"].values()) == {None}
    assert str(comparison.conditions[1].shown_verdict) == "diverged"
    assert states(tmp_path, capsys) == ["finished", "finished", "diverged"]

    print_final_result(bad)
    printed = " ".join(capsys.readouterr().out.split())
    assert said in printed and "neither" not in printed
    page = run_page(bad)
    assert page.warnings[0].startswith(said)
    assert {line.cells[-1] for line in page.sections[0].sheet.lines} == {"diverged"}

    steps = numscope.probe(bad.path, periods=[10], every_step=True).to_frame()
    assert steps.verdict.isna().tolist() == [False, False, True]
    assert numscope.probe(bad.path, periods=[10], max_numbers=50).to_dict()["diverged"]


@pytest.mark.parametrize(
    ("settings", "info", "note"),
    [
        ({}, {"number_counts": [9] * 40 + [0] * 80}, "80 of the 120 numbers never occur"),
        (
            {"data.task": "addition", "data.addition.digits": 2, "data.addition.sampling": "bounded-sum"},
            {},
            "20 of the 120",
        ),
    ],
)
def test_untrained_numbers_are_noted_in_a_comparison_and_at_the_end_of_training(tmp_path, capsys, settings, info, note):
    run = write_run(tmp_path / "sparse", settings, info=info, size=(120, 12))
    expected = numscope.probe(run.path, periods=[10]).to_frame().kappa_trained[10]
    sheet = kappa_sheet(compare(tmp_path))
    assert dict(zip(sheet.header, sheet.lines[0].cells, strict=True))["trained κ"] == f"{expected:.1f}"
    assert note in " ".join(sheet.notes)
    print_final_result(run)
    assert note in capsys.readouterr().out
    assert note in " ".join(numscope.probe(run.path, periods=[10], step=50).to_dict()["notes"])


def test_a_kappa_that_was_logged_with_copies_on_both_sides_is_measured_again(tmp_path):
    run = write_run(tmp_path / "twice")
    run.save_embeddings(100, table := np.tile(np.random.default_rng(0).normal(size=(40, 48)), (2, 1)))
    changed = compare(tmp_path).conditions[0].finals[0]
    assert changed.notes[0].startswith("The saved embeddings are not those") and changed.verdict(10) == "both"

    phi = np.sum(np.abs(np.fft.fft(table, axis=0, norm="ortho")[8::8]) ** 2)
    edit_metrics(run, lambda row: row | {"probe/phi/T10": phi})
    comparison = compare(tmp_path)
    assert run.rows[-1]["probe/kappa/mod10"] > 90
    assert comparison.conditions[0].verdict(10) == "neither"
    assert any("40 rows are repeated" in note for note in kappa_sheet(comparison).notes)


def test_a_report_warns_once_of_a_damaged_file_of_embeddings(tmp_path, capsys):
    run = Run(shutil.copytree(Path(__file__).parents[2] / "formats/second-release/finished", tmp_path / "run"))
    run.embeddings_at(run.step).write_bytes(b"damaged")
    assert main(["report", str(run.path), "--out", str(tmp_path / "report")]) == 0
    assert capsys.readouterr().err.count("lost or damaged") == 1
