"""What may share a column or an axis."""

import pytest

from numscope.analyses.comparison.analysis import compare_runs
from numscope.analyses.comparison.figures import curve_figures
from numscope.analyses.comparison.tables import kappa_sheet
from numscope.experiment.discovery import find_runs
from numscope.reports.page import Page, Section
from numscope.reports.sheets import Column, Sheet
from numscope.reports.style import line_styles
from support.planted_runs import edit_metrics, write_run


def drawn(comparison, name):
    """The last value of each line, by the title of its panel."""
    figure = curve_figures(comparison, line_styles([""] * len(comparison.conditions)))[name]
    return {" ".join(ax.get_title("left").split()): [line.get_ydata()[-1] for line in ax.lines] for ax in figure.axes}


def write_with_losses(path, settings, losses, **options):
    edit_metrics(write_run(path, settings, **options), lambda row: row | losses)


@pytest.mark.parametrize(
    ("settings", "info", "cause"),
    [
        ({"data.sampling": "balanced"}, None, "data.sampling"),
        ({"log.held_out_rows": 8}, None, "log.held_out_rows"),
        ({"data.context": 16}, None, "data.context"),
        ({}, {"fingerprint": "store-b"}, "store"),
    ],
)
def test_losses_on_other_rows_share_no_column_and_no_axis(tmp_path, settings, info, cause):
    write_with_losses(tmp_path / "a", {}, {"held_out/loss": 4})
    write_with_losses(tmp_path / "b", {"model.arch": "gdn"}, {"held_out/loss": 5})
    write_with_losses(tmp_path / "c", settings, {"held_out/loss": 6}, info=info)
    comparison = compare_runs(find_runs([tmp_path]))
    sheet = kappa_sheet(comparison)
    assert "loss" not in sheet.header
    assert any(note.endswith(f"rows differ in {cause}.") for note in sheet.notes)
    assert [last for title, last in drawn(comparison, "loss").items() if "Held-out" in title] == [[4, 5], [6]]
    for rows in (comparison.condition_rows(), comparison.run_rows(), comparison.to_dict()["conditions"]):
        a, b, c = (row["held_out_set"] for row in rows)
        assert a == b != c


def test_controls_share_the_axis_of_the_original_text_only(tmp_path):
    write_with_losses(tmp_path / "a", {}, {"train/loss": 2, "held_out/loss": 4})
    losses = {"train/loss": 3, "held_out/loss": 6, "held_out_original/loss": 5}
    write_with_losses(tmp_path / "b", {"data.perturbation": "unigram"}, losses)
    assert drawn(compare_runs(find_runs([tmp_path])), "loss") == {
        "Training loss, no control": [2],
        "Training loss, unigram control": [3],
        "Held-out loss": [4, 5],
    }


def test_large_noise_is_drawn_at_chance_and_below_a_run_that_learns(tmp_path):
    write_run(tmp_path / "learns")
    noise = write_run(tmp_path / "noise", {"model.init_std": 1.0}, strength=0)
    edit_metrics(noise, lambda row: row | {"probe/phi/T10": 1e6})
    learns, noise, chance = drawn(compare_runs(find_runs([tmp_path])), "course")["Prominence at T = 10"]
    assert learns > 3 * noise
    assert noise == pytest.approx(chance, abs=0.4)


def test_a_cell_has_the_colour_of_its_verdict_and_never_that_of_its_text(tmp_path):
    write_run(tmp_path / "run")
    words = Sheet.of([{"name": "x", "verdict": "spectral"}], [Column("", "name"), Column("verdict", "verdict")])
    sheets = [kappa_sheet(compare_runs(find_runs([tmp_path]))), words]
    page = Page("", sections=[Section("", sheet=sheet) for sheet in sheets]).to_html("comparison", None, str)
    assert '<span class="verdict both">both' in page and '<span class="verdict spectral">' not in page
