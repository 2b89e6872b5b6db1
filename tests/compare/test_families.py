import csv
import json

import pytest

from numscope.compare.families.comparison import compare_families
from numscope.compare.families.report import print_families, write_families
from numscope.compare.families.tables import sheets
from numscope.errors import UserError
from numscope.experiment.discovery import find_runs
from numscope.formatting import strict_json
from support.manifolds import write_network

ADD, CONCAT = {"model.arch": "mlp-add"}, {"model.arch": "mlp-concat"}


def compared(folder):
    found = find_runs([folder])
    return compare_families(found.runs, found.absent, found.axes)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Two families of discs and one of tori, and three networks that must be in no test."""
    folder = tmp_path_factory.mktemp("study")
    for seed in range(7):
        write_network(folder / f"a-add-{seed}", "disc", seed, ADD)
        write_network(folder / f"b-learned-{seed}", "disc", 10 + seed)
        write_network(folder / f"c-concat-{seed}", "torus", seed, CONCAT)
    write_network(folder / "d-memorised", "noise", 20, ADD, accuracy=0.3)
    write_network(folder / "e-diverged", "noise", 21, ADD, state="failed")
    write_network(folder / "f-copy", "disc", 0, ADD)
    return compared(folder)


def test_the_tori_are_told_apart_and_the_discs_are_not_called_the_same(study):
    discs, *controls = study.contrasts
    assert discs.verdict == "not shown to differ"
    assert discs.phases.excess.low < 0 < discs.phases.excess.high < controls[0].phases.excess.low
    for control in controls:
        assert control.verdict == "differ"
        assert all(test.p < test.corrected <= 0.05 for test in control.tests.values())
        assert control.diagrams.excess.low > 0.1
    assert "in 2 of 2 pairs" in study.control


def test_no_network_is_dropped_silently(study):
    add = study.to_dict()["families"][0]
    assert (add["label"], add["trained"], add["generalised"], add["unfinished"]) == ("summing MLP", 8, 7, 1)
    assert add["places"][0]["shapes"] == {"disc": 7, "torus": 0, "circle": 0, "none": 0}
    assert study.contrasts[0].diagrams.networks == (7, 7)
    for name in ("d-memorised (30.0%)", "e-diverged", "f-copy"):
        assert any(name in warning for warning in study.warnings)


@pytest.mark.slow
def test_the_report_has_its_tables_and_figures(study, tmp_path, capsys):
    files = write_families(study, [], tmp_path)
    assert {"report.html", "table.tex", "distances.pdf", "phases.svg"} <= {file.name for file in files}
    assert "| *published* | *MLP 1* |  | *0.707* | *0.994* |" in (tmp_path / "table.md").read_text(encoding="utf-8")
    with (tmp_path / "pairs.csv").open() as opened:
        pairs = list(csv.DictReader(opened))
    assert float(pairs[1]["bottleneck.excess.value"]) == study.contrasts[1].diagrams.excess.value
    assert json.loads(strict_json(study.to_dict()))["contrasts"][1]["verdict"] == "differ"
    print_families(study)
    assert "not shown to differ" in capsys.readouterr().out


def test_three_seeds_get_intervals_and_no_verdict_and_many_pairs_are_cut_short(tmp_path):
    for width in range(8):
        for seed in range(3):
            write_network(tmp_path / f"{width}-{seed}", ["disc", "torus"][width % 2], seed, {"model.width": 8 + width})
    study = compared(tmp_path)
    assert {(contrast.verdict, len(contrast.tests)) for contrast in study.contrasts} == {("too few networks", 0)}
    assert study.contrasts[0].diagrams.excess.low > 0
    assert (len(study.contrasts), len(sheets(study)["Do the families differ?"].lines)) == (28, 7)
    assert not any(family.published for family in study.families)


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
    study = compared(tmp_path / "runs")
    place = study.families[1].places[0]
    assert (place.networks, place.shapes["none"], place.means["unclear"].value) == (0, 3, 1)
    assert [c.verdict for c in study.contrasts] == ["too few networks", "too few networks", "nothing to compare"]
    assert any("3 of 3 have no group" in warning for warning in study.warnings)
    assert "nothing shows that the tests can find a difference" in write_families(study, [], tmp_path)[0].read_text(
        "utf-8"
    )


def test_without_a_finished_network_there_is_nothing_to_report(tmp_path):
    write_network(tmp_path / "one", "disc", 0, state="stopped")
    with pytest.raises(UserError, match="No network has finished"):
        compared(tmp_path)
