import itertools

import pytest
from scipy.stats import spearmanr

from numscope.analyses.comparison.analysis import compare_runs
from numscope.analyses.comparison.published import spearman
from numscope.analyses.comparison.report import comparison_result
from numscope.experiment.discovery import find_runs
from support.planted_runs import edit_metrics, write_run

# The paper's mod-10 κ falls in this order.
CONTROLS = ("none", "isolate-2", "context-2", "unigram")


def write_line(path, kappa, settings, **keys):
    edit_metrics(write_run(path, settings, **keys), lambda row: row | {"probe/kappa/mod10": kappa})


def correlations_in(folder):
    return [(c.of, c.n, c.rho, c.p) for c in compare_runs(find_runs([folder])).rank_correlations if c.period == 10]


def test_p_is_the_share_of_orders_that_agree_as_well_also_with_ties():
    ours, theirs = [3, 1, 4, 1, 5], [2, 0, 7, 2, 6]
    rho = spearmanr(ours, theirs).statistic
    as_well = [spearmanr(order, theirs).statistic >= rho - 1e-9 for order in itertools.permutations(ours)]
    assert spearman(ours, theirs) == pytest.approx((rho, sum(as_well) / 120))


def test_the_table_gives_the_rank_correlation_over_all_sound_lines_and_over_the_controls(tmp_path):
    for control, kappa in zip(CONTROLS, (30, 20, 25, 1), strict=True):
        write_line(tmp_path / control, kappa, {"data.perturbation": control})
    write_line(tmp_path / "lstm", 2, {"model.arch": "lstm", "optim.name": "adamw", "model.depth": 12})
    write_line(tmp_path / "shallow", 99, {"model.arch": "lstm", "optim.name": "adamw"})  # which is not the paper's
    write_line(tmp_path / "stopped", 0, {"model.arch": "gdn"}, reached=50, state="stopped")
    # One pair of neighbours is swapped: ρ = 1 - 12 / (n³ - n), and n orders do as well.
    assert correlations_in(tmp_path) == [
        ("lines", 5, pytest.approx(0.9), pytest.approx(5 / 120)),
        ("controls", 4, pytest.approx(0.8), pytest.approx(4 / 24)),
    ]
    result = comparison_result(compare_runs(find_runs([tmp_path])))
    assert "over the 5 lines that have one: 0.90 mod 10 (p = 0.042)." in " ".join(result.tables[0].sheet.notes)
    assert [found["n"] for found in result.figures["rank_correlations"]] == [5, 4]

    # The paper's first line now stands beside two of ours, since left-3 is the tokenizer's own grouping.
    write_line(tmp_path / "again", 50, {}, info={"digits": "left-3", "fingerprint": "store-b"})
    assert correlations_in(tmp_path) == []
