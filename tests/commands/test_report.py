import csv
import json
import shutil
from pathlib import Path

import pytest

from numscope.__main__ import main
from numscope.core.terminal import stdout
from numscope.experiment.run import Run
from numscope.reports.sheets import Line, Sheet, print_sheet
from support.figures import skip_rendering
from support.planted_runs import write_run

FINISHED = Path(__file__).parents[1] / "formats/second-release/finished"


@pytest.fixture
def demo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(stdout, "_width", 80)
    addition = {"data.task": "addition"}
    bounded = {"data.addition.digits": 3, "data.addition.sampling": "bounded-sum"}
    return [
        write_run(Path("demo/addition-3digit"), addition | bounded, strength=0),
        write_run(Path("demo/addition-9digit"), addition),
    ]


def test_the_table_and_every_file_show_the_logged_figures(demo, capsys):
    assert main(["report", "demo"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines)) <= 80
    assert lines[-2:] == ["Picture: demo/report/table.svg", "Report: demo/report/report.html"]
    out = Path("demo/report")
    with (out / "table.csv").open(encoding="utf-8") as file:
        records = list(csv.DictReader(file))

    for run, record in zip(demo, records, strict=True):
        logged = run.rows[-1]
        decimals = {"spike/T10": 1, "prominence/T10": 2, "kappa/mod2": 1, "kappa/mod5": 1, "kappa/mod10": 1}
        cells = [run.path.name, "50.0", *(f"{logged[f'probe/{key}']:.{n}f}" for key, n in decimals.items())]
        assert [cells[0], *cells[-3:]] in [[*line.split()[:1], *line.split()[3:6]] for line in lines]
        assert " | ".join(cells) in (out / "table.md").read_text(encoding="utf-8")
        assert " & ".join(cells) in (out / "table.tex").read_text(encoding="utf-8").replace("$-$", "-")
        assert float(record["probe/kappa/mod10"]) == logged["probe/kappa/mod10"]
    for name in ("table", "structure", "course", "accuracy", "loss"):
        assert (out / f"{name}.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.slow
def test_a_second_report_replaces_the_first_and_lists_its_files_in_json(demo, capsys):
    assert main(["report", "demo", "--out", "out"]) == 0
    Path("out/notes.txt").write_text("mine")
    write_run(Path("text"), reached=50, state="failed")
    capsys.readouterr()

    assert main(["report", "text", "--out", "out", "--json"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert {*document["files"], "out/notes.txt"} == set(map(str, Path("out").iterdir()))
    assert "out/accuracy.pdf" not in document["files"]
    assert [(condition["label"], condition["finished"]) for condition in document["conditions"]] == [("text", False)]
    for name in ("report.html", "table.md", "table.tex", "runs.csv"):
        assert "unfinished: failed, last probed at step 50" in Path("out", name).read_text(encoding="utf-8")
    assert "text (unfinished" in Path("out/table.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize("out", ["paper", "demo/addition-9digit"])
def test_a_users_file_or_a_run_is_never_written_over(demo, capsys, out):
    Path("paper").mkdir()
    Path("paper/table.tex").write_text("mine")
    before = sorted(Path(out).iterdir())
    assert main(["report", "demo", "--out", out]) == 2
    assert "Choose another --out" in capsys.readouterr().err
    assert (sorted(Path(out).iterdir()), Path("paper/table.tex").read_text()) == (before, "mine")


def test_many_conditions_share_one_overview_of_what_the_runs_logged(tmp_path, monkeypatch, capsys):
    for index in range(17):
        write_run(tmp_path / f"lr{index}", {"optim.lr": (index + 1) / 100})
    for measure in ("probe_embeddings", "significance", "fisher"):
        monkeypatch.delattr(f"numscope.analyses.embeddings.measuring.{measure}")
    assert main(["report", str(tmp_path), "--json"]) == 0
    files = [Path(file) for file in json.loads(capsys.readouterr().out)["files"]]
    assert [file.name for file in files if file.suffix == ".pdf"] == [
        "table.pdf",
        "overview.pdf",
        "similarity.pdf",
        "similarity-training.pdf",
    ]
    for name in ("overview.svg", "table.svg", "table.md", "report.html"):
        assert all(f"lr{index}" in (tmp_path / "report" / name).read_text(encoding="utf-8") for index in range(17))


def content(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.glob("**/*")}


def report_as_json(folder, out, capsys):
    """Return the JSON of a report that must leave the folder as it is."""
    before, _ = (content(folder), folder.stat().st_mtime_ns), capsys.readouterr()
    assert main(["report", str(folder), "--out", str(out), "--json"]) == 0
    assert (content(folder), folder.stat().st_mtime_ns) == before
    return json.loads(capsys.readouterr().out)


def test_a_report_reads_damaged_embeddings_from_the_checkpoint_and_changes_no_file(tmp_path, capsys, monkeypatch):
    skip_rendering(monkeypatch)
    run = shutil.copytree(FINISHED, tmp_path / "run")
    whole = report_as_json(run, tmp_path / "out", capsys)
    (run / "embeddings/step-8.npy").write_bytes(b"cut")
    assert report_as_json(run, tmp_path / "out", capsys) == whole


@pytest.mark.slow
def test_a_network_is_analysed_once_outside_its_run_and_again_if_it_was_trained_anew(tmp_path, capsys, monkeypatch):
    def train_and_report(seed):
        shutil.rmtree(run, ignore_errors=True)
        sizes = ["--model.arch=mlp-add", "--model.width=32", "--data.modular.n=11", "--train.steps=60"]
        flags = [*sizes, f"--seed={seed}", "--wandb.mode=disabled", "--out", str(run)]
        assert main(["train", "laptop/modular-addition", *flags]) == 0
        document, logged = report_as_json(run, tmp_path / "out", capsys), Run(run).rows[-1]
        (network,) = document["families"][0]["runs"]
        assert network["accuracy"] == pytest.approx({key: logged[f"{key}/exact_match"] for key in network["accuracy"]})
        return document, (tmp_path / "out/runs.csv").read_text().splitlines()[1].split(",")[4:]

    skip_rendering(monkeypatch)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    run = tmp_path / "run"
    (_, first_figures), (document, figures) = train_and_report(0), train_and_report(1)
    assert figures != first_figures
    monkeypatch.delattr("numscope.analyses.comparison.analysis.analyse_latest_checkpoint")
    assert report_as_json(run, tmp_path / "out", capsys) == document


def test_a_value_in_a_label_is_never_broken_across_lines(capsys, monkeypatch):
    monkeypatch.setattr(stdout, "_width", 30)
    print_sheet(Sheet(["", "κ mod 10", "verdict"], [Line(["Muon, optim.weight_decay=0.001", "1.0", "neither"])]))
    *_, name, figures = capsys.readouterr().out.splitlines()
    assert (name.strip(), figures.split()) == ("optim.weight_decay=0.001", ["...", "1.0", "neither"])
