"""`numscope probe` beyond its defaults, and the files of --out."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

from numscope.__main__ import main
from numscope.analyses.embeddings import Options
from numscope.analyses.embeddings.figures import plane_figure
from numscope.analyses.embeddings.measuring import FinalMetrics, probe_source
from numscope.analyses.embeddings.tables import side_by_side_sheet, verdict_sheet
from numscope.experiment.run import Run
from numscope.probes.projections import ClassPlane, best_plane
from numscope.probes.table import Table
from numscope.reports.style import svg
from numscope.sources.loading import Source, run_source
from support.planted_runs import planted, write_run


@pytest.fixture(autouse=True)
def _in_a_folder_with_an_array(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("table.npy", planted(3, n=40))


@pytest.fixture
def _without_layout(monkeypatch):
    """Everything is still drawn. Fitting the panels together takes longer, and is not what these tests look at."""
    monkeypatch.setattr("matplotlib.layout_engine.ConstrainedLayoutEngine.execute", lambda *_: None)


def probed(capsys, *arguments):
    assert main(["probe", *arguments, "--json"]) == 0
    printed = capsys.readouterr()
    return json.loads(printed.out), printed.err


@pytest.mark.usefixtures("_without_layout")
def test_every_step_repeats_what_was_logged_and_adds_what_was_asked_for(capsys, monkeypatch):
    monkeypatch.setattr("numscope.analyses.embeddings.report.history", lambda _: ())  # any run's page has it
    run = write_run(Path("run"), strength=0.7)
    document, _ = probed(capsys, "run", "--every-step", "--periods", "2,5,10", "--blocks")
    for state, row in zip(document["steps"], run.rows, strict=True):
        five = state["periods"]["5"]
        assert (state["step"], state["tokens"]) == (row["step"], row["tokens"])
        assert (five["kappa"], five["kappa_p"]) == (row["probe/kappa/mod5"], row["probe/kappa_p/mod5"])
        assert five["kappa_blocks"] is not None
    assert document["steps"][-1]["periods"] == document["periods"]
    assert "Every saved step: the residue classes" in run.report.read_text(encoding="utf-8")


@pytest.mark.usefixtures("_without_layout")
def test_out_has_a_papers_files_and_replaces_only_those_that_are_as_it_left_them(capsys):
    np.save("=other.npy", planted(0, n=40))
    Path("out").mkdir()
    Path("out/table.tex").write_text("mine")
    document, said = probed(capsys, "table.npy", "=other.npy", "--periods", "5,100", "--out", "out")
    saved = json.loads(Path("out/embeddings.json").read_text())
    assert saved.pop("files").keys() == {"periods.csv", "table.md", "similarity.csv"} | {
        f"{name}.{kind}" for name in ("table", "structure", "similarity") for kind in ("pdf", "svg")
    }
    assert saved == document
    assert "table.tex is not as numscope wrote it" in said
    with Path("out/periods.csv").open(encoding="utf-8") as file:
        rows = {(row["source"], row["period"]): row for row in csv.DictReader(file)}
    assert float(rows["'=other.npy", "5"]["kappa_low"]) == document["sources"][1]["periods"]["5"]["kappa_low"]
    assert ">=other.npy</text>" in Path("out/table.svg").read_text(encoding="utf-8")

    Path("out/table.md").write_text("edited")
    probed(capsys, "table.npy", "--periods", "3", "--out", "out")
    assert {file.name: file.read_text() for file in Path("out").glob("table.*")} == {
        "table.tex": "mine",
        "table.md": "edited",
    }
    assert len(Path("out/periods.csv").read_text(encoding="utf-8").splitlines()) == 2


def test_a_users_json_stays(capsys):
    Path("embeddings.json").write_text("[1]")
    _, said = probed(capsys, "table.npy", "--periods", "2", "--out", ".")
    assert Path("embeddings.json").read_text() == "[1]"
    assert "only the page is written" in said


@pytest.mark.parametrize(
    ("flags", "cause"),
    [(["--every-step"], "Name a run's folder"), (["--focus", "0"], "at least 2"), (["--shuffles", "9"], "from 39")],
)
def test_a_bad_flag_is_named(capsys, flags, cause):
    assert main(["probe", "table.npy", *flags]) == 2
    assert cause in capsys.readouterr().err


def test_each_source_is_probed_at_the_periods_of_its_base():
    rows = planted(0, n=48, dim=2) + 9 * np.eye(12)[np.arange(48) % 12, :2]
    dozens, decimal = (probe_source(Source(f"base {b}", None, "array", rows, base=b)) for b in (12, 10))
    assert (list(dozens.result.periods), dozens.focus, dozens.headlines) == (list(range(2, 13)), 12, (3, 4, 12))
    sheet = side_by_side_sheet([dozens, decimal])
    cells = dict(zip(sheet.header, sheet.lines[2].cells, strict=True))
    assert (cells["κ mod 12"], cells["κ mod 10"]) == ("–", f"{decimal.result.periods[10].kappa:.1f}")
    assert "T = 12 for base 12, T = 10 for base 10" in sheet.notes[0]


def test_a_run_that_logged_no_p_values_gets_those_of_probe_py():
    folder = write_run(Path("run"), strength=0.4)
    rows = [{key: value for key, value in row.items() if "_p/" not in key} for row in folder.rows]
    folder.metrics_file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    run = Run.read(folder)
    final, result = FinalMetrics.of(run), probe_source(run_source(run), Options()).result
    assert final.metrics.items() >= {key: p for key, p in result.metrics().items() if "_p/" in key}.items()
    assert [final.verdict(t) for t in (2, 5, 10)] == [result.periods[t].verdict for t in (2, 5, 10)]
    assert final.fisher()[0] == result.periods[10].fisher_eigenvalues


def test_a_run_with_one_digit_a_token_keeps_its_scores():
    folder = write_run(Path("run"))
    folder.save_embeddings(100, planted(1, n=10))
    final = FinalMetrics.of(Run.read(folder))
    assert (final.spectrum, final.metrics["held_out/loss"]) == ((), folder.rows[-1]["held_out/loss"])


@pytest.mark.filterwarnings("error")
def test_noise_shows_no_clusters_in_its_best_plane_and_planted_classes_do():
    def share_between_classes(plane):
        means = np.array([plane.points[plane.numbers % 5 == residue].mean(axis=0) for residue in range(5)])
        return means.var(axis=0).sum() / plane.points.var(axis=0).sum()

    noise, classes = (best_plane(Table.of(planted(strength, n=300, dim=100)), 5) for strength in (0, 1))
    assert share_between_classes(noise) < 0.12
    assert share_between_classes(classes) > 0.8
    exact, line = (best_plane(Table.of(np.eye(5)[np.arange(40) % 5]), period) for period in (5, 2))
    assert share_between_classes(exact) == pytest.approx(1)
    assert "the one best direction" in svg(plane_figure([("exact", exact), ("line", line)]))
    assert best_plane(Table.of(np.ones((40, 2))), 5) is None


@pytest.mark.parametrize("panels", [1, 3])
def test_no_label_of_a_plane_is_hidden_or_cut_off(panels):
    corners = np.array([[0, 0], [1, 0], [0, 1], [0, 0]])
    figure = plane_figure([("a", ClassPlane(4, np.arange(8), corners[np.arange(8) % 4]))] * panels)
    figure.draw_without_rendering()
    assert sorted(text.get_text() for text in figure.axes[0].texts) == ["0 3", "1", "2"]
    assert min(axes.get_tightbbox().y0 for axes in figure.axes) >= 0


def test_the_notes_say_how_small_a_p_can_be_and_what_it_is_corrected_for():
    options = Options(periods=(2, 3, 100), logistic_shuffles=3)
    sheet = verdict_sheet(probe_source(Source("table", None, "array", planted(3, n=40)), options))
    assert "logistic p is against 3 shuffles, so at least 0.250" in " ".join(sheet.notes)
    assert "corrected for the 2 periods" in " ".join(sheet.notes)


def test_a_run_whose_loss_still_fell_is_undecided_unless_it_is_geometric():
    runs = (Run.read(write_run(Path(name), strength=strength)) for name, strength in (("flat", 0), ("learnt", 3)))
    (warning,), none = (probe_source(run_source(run), Options(periods=(10,))).warnings for run in runs)
    assert "flat was still learning when it ended, so n mod 10 is undecided" in warning
    assert none == []
