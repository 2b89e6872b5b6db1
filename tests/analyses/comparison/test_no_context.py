"""A run that ends near the loss of frequencies alone is no ordinary negative result. An untied head has a κ too."""

import csv
import json

import pytest

from numscope.__main__ import main
from numscope.analyses.comparison.analysis import compare_runs
from numscope.analyses.comparison.tables import kappa_sheet
from numscope.analyses.embeddings.run_report import print_final_result
from numscope.experiment.discovery import find_runs
from numscope.experiment.emergence import learned_no_context
from numscope.experiment.run import Run
from support.planted_runs import edit_metrics, write_run


def ending_at(path, loss, settings=None, more=None, **options):
    """A run with no structure, on text whose frequencies alone give a loss of 5."""
    run = write_run(path, settings, strength=0, **options)
    scores = {"held_out/loss": loss, "held_out/loss_unigram": 5.0} | (more or {})
    edit_metrics(run, lambda row: row | scores if row["step"] else row)
    return Run.read(run.path)


def table_of(folder):
    sheet = kappa_sheet(compare_runs(find_runs([folder])))
    return [dict(zip(sheet.header, line.cells, strict=True)) for line in sheet.lines]


@pytest.mark.parametrize(("loss", "expected"), [(5.5, True), (4.76, True), (4.74, False)])
def test_a_run_must_beat_frequencies_by_five_percent(tmp_path, loss, expected):
    assert learned_no_context(ending_at(tmp_path / "run", loss)) == expected


def test_a_run_is_not_judged_before_its_end_nor_without_the_loss_of_frequencies(tmp_path):
    assert not learned_no_context(ending_at(tmp_path / "stopped", 5.0, reached=50, state="stopped"))
    assert not learned_no_context(Run.read(write_run(tmp_path / "old").path))


@pytest.mark.parametrize(("words", "expected"), [(1.0, False), (1.99, True)])
@pytest.mark.parametrize("control", ["unigram", "unigram+isolate-1"])
def test_under_the_unigram_control_only_the_other_tokens_count(tmp_path, control, words, expected):
    other = {"held_out/loss_other": words, "held_out/loss_unigram_other": 2.0}
    assert learned_no_context(ending_at(tmp_path / "run", 4.9, {"data.perturbation": control}, other)) == expected


def test_one_such_seed_marks_its_line(tmp_path):
    for depth, losses in {1: (4, 4), 4: (4, 5), 12: (5, 5)}.items():
        for seed, loss in enumerate(losses):
            ending_at(tmp_path / f"depth{depth:02}_seed{seed}", loss, {"seed": seed, "model.depth": depth})
    assert [row["verdict"] for row in table_of(tmp_path)] == [
        "neither",
        "some learned no context",
        "learned no context",
    ]


def test_a_run_says_so_when_it_ends(tmp_path, capsys):
    print_final_result(ending_at(tmp_path / "run", 5.0))
    printed = capsys.readouterr()
    assert "neither" not in printed.out and "run learned no context." in printed.out + printed.err


def test_an_untied_heads_kappa_stands_beside_the_embeddings(tmp_path, capsys):
    ending_at(tmp_path / "tied", 4.0)
    print_final_result(ending_at(tmp_path / "untied", 4.0, {"model.tie_embeddings": False}, {"head/kappa/mod10": 77.7}))
    assert "77.7" in capsys.readouterr().out
    assert [row["head κ"] for row in table_of(tmp_path)] == ["–", "77.7"]


@pytest.mark.slow
@pytest.mark.parametrize("command", ["report", "probe"])
def test_every_format_says_so(tmp_path, capsys, command):
    runs = [ending_at(tmp_path / name, loss, {"model.depth": loss}) for name, loss in {"a": 4, "b": 5}.items()]
    out = tmp_path / "out"
    assert main([command, *(str(run.path) for run in runs), "--out", str(out), "--json"]) == 0
    lines = json.loads(capsys.readouterr().out)["conditions" if command == "report" else "sources"]
    assert [line["learned_no_context"] for line in lines] == [False, True]
    for name in ("table.md", "table.tex", "table.svg", "report.html"):
        assert "learned no context" in (out / name).read_text(encoding="utf-8"), name
    for file in {*out.glob("*.csv")} - {out / "similarity.csv"}:  # whose rows are pairs
        first, *_, last = csv.DictReader(file.read_text(encoding="utf-8").splitlines())
        assert (first["learned_no_context"], last["learned_no_context"]) in {("False", "True"), ("0", "1")}
