"""One report on runs with awkward names, read back in each of its forms."""

import csv
import os
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from numscope.__main__ import main
from numscope.analyses.comparison.analysis import compare_runs
from numscope.analyses.comparison.report import comparison_result
from numscope.experiment.discovery import find_runs
from numscope.experiment.traits import distinct_names
from numscope.reports.output import print_summary
from support.planted_runs import ODD_NAMES, write_run

NAMES = sorted(ODD_NAMES)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for index, name in enumerate(NAMES):
        write_run(folder / name, {"data.task": "addition", "optim.lr": 0.001 * (1 + index)})
    return folder


@pytest.fixture(scope="module")
def report(runs):
    assert main(["report", str(runs)]) == 0
    return runs / "report"


@pytest.fixture
def browser(tmp_path):
    webdriver = pytest.importorskip("selenium.webdriver", reason="selenium is not installed")
    binary, driver = shutil.which("chromium") or shutil.which("google-chrome"), shutil.which("chromedriver")
    if not (binary and driver):
        pytest.skip("needs chromium and chromedriver on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    quiet = ("gpu", "quic", "background-networking", "component-update", "sync")
    for flag in ("headless", "no-first-run", f"user-data-dir={tmp_path}", *(f"disable-{x}" for x in quiet)):
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chrome:
        yield chrome


def test_in_the_terminal(runs, capsys):
    print_summary(comparison_result(compare_runs(find_runs([runs]))).to_report("comparison", runs / "report.html"))
    lines = capsys.readouterr().out.splitlines()
    assert all(any(line.startswith(f"{name}  ") for line in lines) for name in NAMES)


def test_control_characters_are_spelt_out(tmp_path):
    assert distinct_names([tmp_path / "a\nb\x1b[31m", tmp_path / "c\udcff"]) == [r"a\nb\x1b[31m", r"c\udcff"]


@pytest.mark.slow
def test_in_a_browser_that_shows_every_picture_and_fetches_nothing(report, browser):
    browser.set_window_size(1200, 900)
    browser.get((report / "report.html").as_uri())
    shown = browser.find_elements("css selector", "section:nth-of-type(2) tbody tr:not(.aside) th")
    assert [cell.text.splitlines()[0] for cell in shown] == NAMES
    widths = browser.execute_script("return [...document.images].map(image => image.naturalWidth)")
    assert len(widths) == 7
    assert all(widths)
    assert browser.execute_script("return document.scripts.length") == 0
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert browser.get_log("browser") == []

    browser.set_window_size(500, 900)
    assert browser.execute_script("return document.documentElement.scrollWidth <= window.innerWidth")


@pytest.mark.slow
@pytest.mark.parametrize("figure", ["table", "structure", "course", "accuracy"])
def test_in_the_figures(report, figure):
    texts = {text.text for text in ElementTree.parse(report / f"{figure}.svg").iterfind(".//{*}text")}
    assert texts >= set(NAMES)


@pytest.mark.slow
def test_in_csv_where_a_formula_is_disarmed(report):
    for file, column in (("table.csv", "label"), ("runs.csv", "run")):
        with (report / file).open(encoding="utf-8", newline="") as opened:
            assert [row[column] for row in csv.DictReader(opened)] == [n.replace("=1+1", "'=1+1") for n in NAMES]


@pytest.mark.slow
def test_in_markdown(report):
    tokens = MarkdownIt().enable("table").parse((report / "table.md").read_text(encoding="utf-8"))
    cells = [token.children for token in tokens if token.type == "inline"]
    plain = {"".join(part.content for part in cell) for cell in cells if all(p.type == "text" for p in cell)}
    assert plain >= set(NAMES)


@pytest.mark.slow
def test_in_latex(report):
    names = {line.partition(" & ")[0] for line in (report / "table.tex").read_text(encoding="utf-8").splitlines()}
    assert names >= {r"\$x\$", r"\$(touch x)", r"\_\%\&", r"\textless{}script\textgreater{}alert(1)", "=1+1"}


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex on the PATH")
def test_in_a_paper_that_compiles(report, tmp_path):
    shutil.copy(report / "table.tex", tmp_path)
    paper = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    (tmp_path / "paper.tex").write_text(paper)
    command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
