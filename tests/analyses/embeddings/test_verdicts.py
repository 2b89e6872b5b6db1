"""Verdicts in tables and pages, and a run's final result."""

import json

import numpy as np
import pytest

from numscope.__main__ import main
from numscope.analyses.comparison.analysis import compare_runs
from numscope.analyses.comparison.tables import kappa_sheet
from numscope.analyses.embeddings import Options
from numscope.analyses.embeddings.measuring import probe_source
from numscope.analyses.embeddings.run_report import print_final_result
from numscope.analyses.embeddings.tables import side_by_side_sheet, verdict_sheet
from numscope.analyses.embeddings.verdicts import ExplainedVerdict
from numscope.experiment.discovery import find_runs
from numscope.experiment.run import Run
from numscope.probes import probe_embeddings
from numscope.probes.table import Table
from numscope.sources.loading import run_source
from support.planted_runs import edit_metrics, write_run


def with_periods(*periods, n=240):
    """Noise, and a vector of its own for each residue of each period."""
    random = np.random.default_rng(0)
    return random.normal(size=(n, 16)) + sum(3 * random.normal(size=(t, 16))[np.arange(n) % t] for t in periods)


@pytest.mark.parametrize(
    ("planted", "expected"),
    [
        ((2,), {2: "both", 4: "explained by 2", 5: "neither", 6: "explained by 2", 8: "explained by 2"}),
        ((4,), {2: "both", 4: "both", 8: "explained by 2,4"}),
        ((2, 5), {2: "both", 5: "both", 10: "geometric*"}),
    ],
)
def test_a_period_gets_no_verdict_that_a_divisor_explains_whether_probed_or_logged(planted, expected):
    embeddings = with_periods(*planted)
    result = probe_embeddings(embeddings, periods=expected)
    assert {period: str(ExplainedVerdict.of(at)) for period, at in result.periods.items()} == expected
    logged = {t: str(ExplainedVerdict.from_metrics(result.metrics(), t, Table.of(embeddings))) for t in expected}
    assert logged == expected


def test_a_page_gives_no_badge_to_a_period_that_a_divisor_explains(tmp_path, capsys):
    np.save(file := tmp_path / "parity.npy", with_periods(2))
    assert main(["probe", str(file), "--periods", "2,4,6,8", "--out", str(tmp_path)]) == 0
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert (page.count('<span class="verdict'), page.count(">explained by 2<")) == (1, 3)
    assert capsys.readouterr().out.count("explained by 2") == 3
    assert json.loads((tmp_path / "embeddings.json").read_text())["periods"]["4"]["verdict"] == "both"


def test_the_final_result_is_what_the_run_logged(tmp_path, capsys):
    run = write_run(tmp_path / "flat", {"data.task": "addition"}, strength=0)
    run.append_metrics(run.rows[-1] | {"probe/kappa/mod10": 12.5, "probe/spike/T10": 0.9})
    print_final_result(run)
    printed = capsys.readouterr().out
    prominence = f"{run.rows[-1]['probe/prominence/T10']:.2f}"
    assert ["10", "12.5", "0.9", prominence, "undecided"] in [line.split() for line in printed.splitlines()]
    assert "held-out loss 3.667, held-out exact match 50.0%" in printed and "flat was still learning" in printed


def test_the_final_result_under_a_control_has_the_loss_that_a_report_compares(tmp_path, capsys):
    run = write_run(tmp_path / "run", {"data.perturbation": "context-2"})
    run.append_metrics(run.rows[-1] | {"held_out/loss": 4.5, "held_out_original/loss": 6.25})
    print_final_result(run)
    assert "held-out loss 4.500, loss without the control 6.250" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("settings", "is_falling", "expected"),
    [
        ({}, True, "undecided"),
        ({}, False, "neither"),
        ({"init.embeddings": "a", "init.frozen": True}, True, "by construction"),
    ],
)
def test_a_run_is_undecided_in_every_table_or_in_none(tmp_path, capsys, settings, is_falling, expected):
    run = write_run(tmp_path / "flat", settings, strength=0)
    edit_metrics(run, lambda row: row if is_falling else row | {"held_out/loss": 7.0})
    probed = probe_source(run_source(Run.read(run)), Options(periods=(10,)))
    sheets = verdict_sheet(probed), side_by_side_sheet([probed]), kappa_sheet(compare_runs(find_runs([tmp_path])))
    assert [sheet.lines[0].cells[-1] for sheet in sheets] == [expected] * 3
    print_final_result(run)
    assert ("undecided" in capsys.readouterr().out) == probed.to_dict()["undecided"] == (expected == "undecided")


@pytest.mark.parametrize(("task", "advice"), [("modular", "Modular addition has no κ"), ("addition", "too few")])
def test_a_final_result_without_kappa_has_the_scores_and_says_why(tmp_path, capsys, task, advice):
    run = write_run(tmp_path / "run", {"data.task": task}, reached=50)
    run.save_embeddings(100, np.eye(10, dtype=np.float32))
    run.append_metrics({"step": 100, "held_out/exact_match": 0.25})
    print_final_result(run)
    printed = capsys.readouterr().out
    assert "held-out exact match 25.0%" in printed and advice in printed and "verdict" not in printed
