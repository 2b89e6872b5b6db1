import errno
import json
import os
from pathlib import Path

import numpy as np
import pytest

from numscope.__main__ import main
from numscope.analyses.embeddings.run_report import write_run_report
from numscope.core import atomic
from numscope.core.terminal import stdout
from numscope.experiment.checkpoint import write_checkpoint
from numscope.probes import probe_embeddings
from support.planted_runs import planted, write_baseline, write_run


@pytest.fixture(autouse=True)
def _in_a_folder_with_an_array(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(stdout, "_width", 80)
    np.save("table.npy", planted(3, n=40))


def probed(capsys, *arguments):
    assert main(["probe", *arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_a_run_and_its_checkpoint_repeat_the_last_logged_figures(capsys):
    run = write_run(Path("run"), strength=0.7, info={"number_counts": list(range(60))})
    ids = np.random.default_rng(0).permutation(90)[:60]
    weight = np.zeros((90, 12), np.float32)
    weight[ids] = np.load(run.embedding_files[100])
    header = {"step": 100, "tokens": 1, "config": run.nested_config, "number_counts": list(range(60))}
    file = run.checkpoints / "step-100.safetensors"
    write_checkpoint(file, {"model/embedding.weight": weight}, number_ids=ids.tolist(), **header)

    document = probed(capsys, "run", str(file))
    of_run, of_checkpoint = document["sources"]
    assert [(source["kind"], source["step"]) for source in document["sources"]] == [("run", 100), ("checkpoint", 100)]
    assert of_run["periods"] == of_checkpoint["periods"]
    assert of_run["periods"]["10"]["frequency_kappa"] is not None
    for name, key in (("kappa", "kappa/mod10"), ("spike", "spike/T10"), ("fisher_max", "fisher_max/T10")):
        assert of_run["periods"]["10"][name] == run.rows[-1][f"probe/{key}"]
    assert "step-100.safetensors" in Path(document["report"]).read_text(encoding="utf-8")


def test_an_array_gives_the_functions_document_and_a_page_beside_it_that_spares_a_users_file(capsys):
    Path("table.report.html").write_text("mine")
    document = probed(capsys, "table.npy")
    assert document.items() >= probe_embeddings(planted(3, n=40)).to_dict().items()
    assert Path("table.report.html").read_text() == "mine"
    assert document["report"] == "table.report-2.html"
    assert "Verdicts" in Path("table.report-2.html").read_text(encoding="utf-8")


def test_an_unfinished_run_is_said_to_be_so_in_80_columns_and_on_its_page(capsys):
    settings, info = {"data.task": "addition"}, {"number_counts": list(range(60))}
    run = write_run(Path("run"), settings, reached=50, state="stopped", info=info)
    assert main(["probe", "run"]) == 0
    printed = capsys.readouterr()
    assert "run is unfinished: stopped, last probed at step 50 of 100" in printed.err
    assert max(map(len, printed.out.splitlines())) <= 80
    (ten,) = (line.split() for line in printed.out.splitlines() if line.startswith("10 "))
    assert (ten[1], ten[-1]) == (f"{run.rows[-1]['probe/kappa/mod10']:.1f}", "both")
    page = run.report.read_text(encoding="utf-8")
    assert all(words in page for words in ("is unfinished", "The probes over training", "Learning"))


def test_a_baselines_page_has_no_course_of_training():
    run = write_baseline(Path("counts"), "frequency", planted(1, dim=1))
    page = write_run_report(run).read_text(encoding="utf-8")
    assert "token frequency" in page
    assert not any(words in page for words in ("over training", "unfinished"))


def test_a_folder_that_cannot_be_written_does_not_cost_the_figures(capsys, monkeypatch):
    def refuse(*_):  # file modes do not stop root
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr(atomic, "write_text", refuse)
    assert main(["probe", "table.npy", "--json"]) == 0
    printed = capsys.readouterr()
    assert (json.loads(printed.out)["n"], json.loads(printed.out)["report"]) == (40, None)
    assert "No report was written (Read-only file system)" in printed.err


@pytest.mark.parametrize("is_run", [False, True])
def test_out_never_replaces_a_users_page_or_another_runs(capsys, is_run):
    (write_run(Path("out")).path if is_run else Path("out")).mkdir(exist_ok=True)
    if not is_run:
        Path("out/report.html").write_text("mine")
    before = {file: file.read_bytes() for file in Path("out").glob("*.html")}
    assert main(["probe", "table.npy", "--out", "out"]) == 2
    printed = capsys.readouterr()
    assert printed.out == "" and "Choose another --out" in printed.err
    assert {file: file.read_bytes() for file in Path("out").glob("*.html")} == before


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("tabel.npy", lambda path: None, "Did you mean table.npy?"),
        ("x.npy", Path.touch, "EOF"),
        ("x.npy", lambda path: path.write_text("1 2 3"), "EOF"),
        ("x.npy", lambda path: path.write_bytes(Path("table.npy").read_bytes()[:500]), "file size"),
        ("x.npy", lambda path: path.write_bytes(Path("table.npy").read_bytes()[:20]), "EOF"),
        ("x.npy", lambda path: np.save(path, np.array([{}], object)), "Python objects"),
        ("x.npy", lambda path: np.save(path, np.full((50, 2), np.nan)), "NaN"),
        ("x.npy", lambda path: np.save(path, np.zeros((0, 2))), "too few rows"),
        ("x.safetensors", Path.touch, "no safetensors file"),
        ("x.pt", Path.touch, "no rows of numbers"),
        ("x", Path.mkdir, "no run.json"),
        ("x", lambda path: write_run(path / "inner"), "numscope report"),
        ("x", lambda path: write_run(path, reached=-1), "no saved embeddings"),
    ],
)
def test_a_bad_source_is_named_in_one_line_before_any_is_probed(capsys, name, make, cause):
    make(Path(name))
    assert main(["probe", "table.npy", name]) == 2
    printed = capsys.readouterr()
    (line,) = printed.err.splitlines()
    assert (name in line, cause in line, printed.out) == (True, True, "")


def test_a_whole_vocabulary_is_never_taken_for_the_numbers_unasked(capsys):
    np.save("vocabulary.npy", np.random.default_rng(0).normal(size=(10_001, 2)))
    assert main(["probe", "vocabulary.npy"]) == 2
    assert "--tokenizer" in capsys.readouterr().err
    assert probed(capsys, "vocabulary.npy", "--max-numbers", "40", "--periods", "2")["n"] == 40


def test_sources_side_by_side_are_also_compared_on_the_numbers_that_all_have(capsys):
    np.save("longer.npy", np.vstack([np.load("table.npy"), planted(0, n=80)]))
    short, longer = probed(capsys, "table.npy", "longer.npy", "--periods", "10", "--out", "out")["sources"]
    kappa = short["periods"]["10"]["kappa"]
    assert longer["common"] == {"n": 40, "kappa": {"10": kappa}} and "common" not in short
    assert longer["periods"]["10"]["kappa"] < kappa - 30
    (line,) = (line for line in Path("out/table.md").read_text(encoding="utf-8").splitlines() if "on 0 to 39" in line)
    assert f"{kappa:.1f}" in line
