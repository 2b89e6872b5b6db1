import csv
import json

import pytest

from numscope.analyses.families.analysis import compare_families
from numscope.analyses.families.report import families_result
from numscope.core.formatting import strict_json
from numscope.errors import UserError
from numscope.experiment.discovery import find_runs
from numscope.reports.output import print_summary, write_report
from support.figures import assert_pictures_ready_for_a_paper
from support.manifolds import write_network
from support.planted_runs import write_sweep

ADD, CONCAT = {"model.arch": "mlp-add"}, {"model.arch": "mlp-concat"}


def compared(folder):
    return compare_families(find_runs([folder]))


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    """Two families of discs and one of tori, and three networks that must be in no test."""
    folder = tmp_path_factory.mktemp("comparison")
    for seed in range(7):
        write_network(folder / f"a-add-{seed}", "disc", seed, ADD)
        write_network(folder / f"b-learned-{seed}", "disc", 10 + seed)
        write_network(folder / f"c-concat-{seed}", "torus", seed, CONCAT)
    write_network(folder / "d-memorised", "noise", 20, ADD, accuracy=0.3)
    write_network(folder / "e-diverged", "noise", 21, ADD, state="failed")
    write_network(folder / "f-copy", "disc", 0, ADD)
    return compared(folder)


def test_the_tori_are_told_apart_and_the_discs_are_not_called_the_same(comparison):
    discs, *controls = comparison.contrasts
    assert discs.verdict == "not shown to differ"
    assert discs.phases.excess.low < 0 < discs.phases.excess.high < controls[0].phases.excess.low
    for control in controls:
        assert control.verdict == "differ"
        assert all(test.p < test.corrected <= 0.05 for test in control.tests.values())
        assert control.diagrams.excess.low > 0.1
    assert comparison.controls == controls


def test_no_network_is_dropped_silently(comparison):
    add = comparison.to_dict()["families"][0]
    assert (add["label"], add["trained"], add["generalised"], add["unfinished"]) == ("summing MLP", 8, 7, 1)
    assert add["places"][0]["shapes"] == {"disc": 7, "torus": 0, "circle": 0, "none": 0}
    assert comparison.contrasts[0].diagrams.networks == (7, 7)
    for name in ("d-memorised (30.0%)", "e-diverged", "f-copy"):
        assert any(name in warning for warning in comparison.warnings)


@pytest.mark.slow
def test_the_report_has_its_tables_and_figures(comparison, tmp_path, capsys):
    report = families_result(comparison).to_report("comparison", tmp_path / "report.html")
    files = write_report(report)
    assert {"report.html", "table.tex", "distances.pdf", "phases.svg"} <= {file.name for file in files}
    assert "| *published* | *MLP 1* |  | *0.707* | *0.994* |" in (tmp_path / "table.md").read_text(encoding="utf-8")
    with (tmp_path / "pairs.csv").open() as opened:
        pairs = list(csv.DictReader(opened))
    assert float(pairs[1]["bottleneck.excess.value"]) == comparison.contrasts[1].diagrams.excess.value
    assert json.loads(strict_json(comparison.to_dict()))["contrasts"][1]["verdict"] == "differ"
    print_summary(report)
    assert "not shown to differ" in capsys.readouterr().out


def test_the_figures_are_ready_for_a_paper(comparison):
    assert_pictures_ready_for_a_paper(families_result(comparison).page().sections, 4)


def test_a_sweeps_csv_has_a_column_for_each_swept_key(tmp_path):
    runs = {f"width{width}": {"model.width": width} for width in (8, 16)}
    write_sweep(tmp_path, ["model.width"], runs)
    for name, values in runs.items():
        write_network(tmp_path / "runs" / name, "disc", 0, values)
    files = families_result(compared(tmp_path)).page().files
    for name in ("table.csv", "runs.csv"):
        assert {row["model.width"] for row in csv.DictReader(files[name].splitlines())} == {"8", "16"}


def test_three_seeds_get_intervals_and_no_verdict_and_many_pairs_are_cut_short(tmp_path):
    for width in range(8):
        for seed in range(3):
            write_network(tmp_path / f"{width}-{seed}", ["disc", "torus"][width % 2], seed, {"model.width": 8 + width})
    comparison = compared(tmp_path)
    assert {(contrast.verdict, len(contrast.tests)) for contrast in comparison.contrasts} == {("too few networks", 0)}
    assert comparison.contrasts[0].diagrams.excess.low > 0
    assert (len(comparison.contrasts), len(families_result(comparison).tables[-1].sheet.lines)) == (28, 7)
    assert not any(family.published for family in comparison.families)


def test_networks_of_one_seed_do_not_make_families_look_close(tmp_path):
    for seed in range(4):
        write_network(tmp_path / f"add-{seed}", "disc", seed, ADD)
        write_network(tmp_path / f"learned-{seed}", "disc", seed)
    (contrast,) = compared(tmp_path).contrasts
    assert [contrast.diagrams.excess.value, contrast.phases.excess.value] == pytest.approx([0, 0])


@pytest.mark.slow
def test_a_family_without_key_frequencies_is_reported_as_such(tmp_path):
    for seed in range(3):
        write_network(tmp_path / "runs" / f"lstm-{seed}", "noise", seed, {"model.arch": "lstm"})
        write_network(tmp_path / "runs" / f"pair-{seed}", "disc", seed)
    write_network(tmp_path / "runs/failed", "noise", 0, ADD, accuracy=0.1)
    comparison = compared(tmp_path / "runs")
    layer = comparison.families[1].layers[0]
    assert (layer.networks, layer.shapes["none"], layer.means["unclear"].value) == (0, 3, 1)
    assert [c.verdict for c in comparison.contrasts] == ["too few networks", "too few networks", "nothing to compare"]
    assert any("3 of 3 have no group" in warning for warning in comparison.warnings)
    assert not comparison.controls and families_result(comparison).page().files["table.md"]


def test_without_a_finished_network_there_is_nothing_to_report(tmp_path):
    write_network(tmp_path / "one", "disc", 0, state="stopped")
    with pytest.raises(UserError, match="No network has finished"):
        compared(tmp_path)
