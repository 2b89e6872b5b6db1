"""Reports on branches, whose κ is planted."""

from dataclasses import asdict

import pytest

from numscope.analyses.comparison.analysis import compare_runs
from numscope.analyses.comparison.tables import kappa_sheet, survival_sheet
from numscope.experiment.discovery import find_runs
from numscope.experiment.emergence import tokens_to_reach
from numscope.experiment.run import Branch, Run
from numscope.reports.curves import Panel, curves_figure, curves_of
from support.planted_runs import write_run

KAPPA, UNIGRAM = "probe/kappa/mod10", {"data.perturbation": ["none", "unigram"]}


def write_branch(path, kappas, changes=UNIGRAM, lineage="a", **settings):
    """A branch from step 50 of 100, with these κ at 50, 60, and so on. A step has 4,096 tokens."""
    settings |= {"init.run": f"/runs/{lineage}_seed{settings.get('seed', 0)}"}
    branch = Branch(50, settings["init.run"], lineage, changes, kappas[0])
    folder = write_run(
        path, settings | {key: new for key, (_, new) in changes.items()}, info={"branch": asdict(branch)}
    )
    first, _, last = folder.rows
    later = [last | {"step": 50 + 10 * i, "tokens": 4096 * (50 + 10 * i), KAPPA: k} for i, k in enumerate(kappas)]
    folder.write_metrics([first, *later])
    return folder


@pytest.mark.parametrize(
    ("by_seed", "cells"),
    [
        ([[100, 90, 45, 30, 10, 5], [80, 30, 15, 5, 5, 5]], ["90.0", "5.0", "50", "10 to 20", "20 to 40", "2 of 2"]),
        ([[100] * 6, [100, 99, 60, 55, 19, 0]], ["100.0", "50.0", "50", "40 to not yet", "40 to not yet", "1 of 2"]),
        ([[100] * 6], ["100.0", "100.0", "50", "not yet", "not yet", "0 of 1"]),
        ([[3, 1, -2, 2, 0, 1]], ["3.0", "1.0", "50", "–", "–", "–"]),
    ],
    ids=["lost", "lost in one seed", "kept", "noise"],
)
def test_the_report_says_how_long_kappa_lasted(tmp_path, by_seed, cells):
    for seed, kappas in enumerate(by_seed):
        write_branch(tmp_path / f"seed{seed}", kappas, seed=seed)
    (line,) = survival_sheet(compare_runs(find_runs([tmp_path]))).lines
    assert line.cells[1:] == cells


def test_branches_share_a_mean_only_if_their_parents_are_alike_and_get_no_published_value(tmp_path):
    for seed in (0, 1):
        write_run(tmp_path / f"a{seed}", {"seed": seed, "data.perturbation": "unigram"})
        for lineage in "bc":
            write_branch(tmp_path / f"{lineage}{seed}", [100] * 6, lineage=lineage, seed=seed)
    comparison = compare_runs(find_runs([tmp_path]))
    assert [(each.label, len(each.finals), bool(each.published)) for each in comparison.conditions] == [
        ("text, Transformer, Muon, unigram", 2, True),
        ("from step 50, init.run=b", 2, False),
        ("from step 50, init.run=c", 2, False),
    ]
    assert not comparison.differences


def test_a_parents_accuracy_on_another_task_is_not_the_branchs(tmp_path):
    for name, changes, tokens in (("rate", {"optim.lr": [1, 2]}, 50), ("task", {"data.addition.digits": [9, 4]}, 60)):
        run = Run.read(write_branch(tmp_path / name, [100] * 6, changes, **{"data.task": "addition"}))
        assert tokens_to_reach(run, 50) == 4096 * tokens


def test_a_branch_is_drawn_from_the_end_of_its_parents_curve(tmp_path):
    run = Run.read(write_branch(tmp_path / "run", [100, 90, 45, 30, 10, 5]))
    (axes,) = curves_figure([Panel("κ", curves_of(run.rows, {KAPPA: "κ"}, run.fork))]).axes
    parents, ring, own = (line.get_xydata().tolist() for line in axes.lines)
    assert parents[0][0] == 0 and parents[-1] == ring[0] == own[0] == [50 * 4096, 100]
    assert own[-1] == [100 * 4096, 5]


def test_branches_of_one_parent_count_as_one_seed(tmp_path):
    def branch(parents_seed, seed, kappa):
        changes = UNIGRAM | ({"seed": [parents_seed, seed]} if seed != parents_seed else {})
        write_branch(tmp_path / f"of{parents_seed}-{seed}", [100] + [kappa] * 5, changes, seed=seed)
        comparison = compare_runs(find_runs([tmp_path]))
        return comparison, *comparison.conditions, *comparison.condition_rows()

    branch(0, 0, 10)
    comparison, condition, row = branch(0, 1, 30)
    assert (row["seeds"], row["branches"], row[KAPPA], row[f"{KAPPA}/sd"]) == (1, 2, 20, None)
    assert "over 1 seed, 2 branches" in kappa_sheet(comparison).notes[0] and "a_seed0" in row["parents"]
    assert condition.to_dict()["seeds"] == 1 and [run["branch/root_seed"] for run in comparison.run_rows()] == [0, 0]

    comparison, condition, row = branch(7, 1, 80)
    assert (row["seeds"], row[KAPPA], row[f"{KAPPA}/sd"]) == (2, 50, pytest.approx(60 / 2**0.5))
    assert [log[-1][KAPPA] for log in condition.logs] == [20, 80]
    assert survival_sheet(comparison).lines[0].cells[-1] == "0 of 2"
