"""The tutorial, the plugins and the notebook work as they are written."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import numscope
from numscope.__main__ import main
from support.manual import NOTEBOOK, ROOT, code_blocks
from support.plugin_files import unload_plugin_files
from support.training import command, tiny_store


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    yield
    unload_plugin_files()


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0 and "WARNING" not in done.stderr, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_the_tutorial_gives_the_results_that_it_describes():
    printed = run("bash", "-ec", "\n".join(code_blocks("tutorial.md", "sh")))
    (table,), (script,) = (code_blocks("tutorial.md", language) for language in ("text", "python"))
    assert table.splitlines()[0].split() in [line.split() for line in printed.splitlines()]
    run(sys.executable, "-c", script)

    original, unigram = (numscope.open_run(f"runs/tutorial/{n}").metrics().iloc[-1] for n in ("original", "unigram"))
    assert original["probe/kappa/mod10"] > 90
    assert unigram["probe/kappa/mod10"] < 20 and unigram["probe/prominence/T10"] > 1.5
    assert Path("kappa.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.slow
def test_the_plugins_pass_their_checks_and_train():
    *plugins, checks = code_blocks("plugins.md", "python")
    Path("mine.py").write_text("\n\n".join(plugins), encoding="utf-8")
    exec(checks, {})
    unload_plugin_files()
    (commands,) = code_blocks("plugins.md", "sh")
    for line in commands.replace("\\\n", "").splitlines():
        assert main(shlex.split(line)[1:]) == 0
    (saved,) = Path("runs/pooling/analyses").glob("*/norms-????????.json")
    assert len(json.loads(saved.read_bytes())["figures"]["norms"]) == 2


def test_the_notebook_stores_no_output():
    assert not any(cell.get("outputs") for cell in nbformat.read(NOTEBOOK, 4).cells)


@pytest.mark.slow
def test_the_notebook_runs_and_shows_its_figures():
    notebook = NotebookClient(nbformat.read(NOTEBOOK, 4), timeout=600).execute()
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in data for data in shown) == 2
    trained, shuffled = (data["text/plain"] for data in shown if "verdict" in data.get("text/plain", ""))
    assert "both" in trained and "neither" in shuffled
    assert [run.finished for run in numscope.open_sweep("runs/grid").runs.values()] == [True, True]


@pytest.mark.slow
def test_a_control_and_an_analysis_are_added_as_the_page_on_architecture_says(tmp_path):
    checkout = tmp_path / "checkout"
    shutil.copytree(ROOT, checkout, ignore=shutil.ignore_patterns(".*", "runs", "stores", "build", "tests", "docs"))
    control, analysis = code_blocks("architecture.md", "python")
    with (checkout / "data" / "controls.py").open("a") as file:
        file.write(control)
    (checkout / "analyses" / "lengths.py").write_text(analysis)

    store = tiny_store(tmp_path / "store", numbers=20)
    _, *arguments = command(store, "run", data__perturbation="mirror-numbers", model__arch="mamba2")
    run(sys.executable, checkout / "train.py", *arguments)
    printed = run(sys.executable, checkout / "probe.py", "run", "--analysis", "lengths", "--order", "1")
    (shown,) = re.findall(r"^\s*(\d+\.\d+)\s*$", printed, re.MULTILINE)
    assert float(shown) == pytest.approx(abs(numscope.open_run("run").embeddings()).sum(1).mean())
