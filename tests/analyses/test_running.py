"""What all analyses share: their flags, their files, their page, and their place in training."""

import csv
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pytest

import numscope
from numscope.__main__ import main
from numscope.analyses.result import Result
from numscope.core.flags import Parser, add_flags, from_flags
from numscope.errors import UserError
from numscope.experiment.run import Run
from numscope.reports.page import Section
from support.analyses import replace_analysis
from support.subjects import tiny_model, tiny_tokenizer
from support.training import TINY, weights

VARIABILITY = ["--analysis", "variability", "--no-pictures"]
RELEASE = Path(__file__).parents[1] / "formats" / "first-release"
DEPTH = '''"""How many layers there are."""
from ..core.plugins import analysis
from .result import Result

@analysis("depth")
def analyse(subject, options):
    return Result({"depth": subject.depth}, [])
'''


def train(out, *flags):
    keys = TINY | {"train.steps": 4, "checkpoint.every_steps": 2, "data.addition.token_digits": 1, "data.context": 40}
    return main(
        ["train", "laptop/addition-9digit", *(f"--{k}={v}" for k, v in keys.items()), *flags, "--out", str(out)]
    )


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("analysed") / "run"
    assert train(out, "--log.analyses", "variability --no-pictures", "--log.analyse_every_steps", "2") == 0
    return out


@pytest.fixture
def run(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Run(Path(shutil.copytree(trained, "run")))


def probed(capsys, *arguments):
    assert main(["probe", *arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_each_kind_of_field_becomes_a_flag():
    @dataclass(frozen=True)
    class Options:
        """Of every kind.

        Args:
            share: In 100% of cases.
        """

        share: float = 0.5
        periods: tuple[int, ...] = (2,)
        texts: tuple[str, ...] = ()
        forms: tuple[Literal["a", "b"], ...] = ("a",)
        file: Path | None = None
        causal: bool = True
        most_digits: int = 3

    parser = Parser("probe", None)
    add_flags(parser, Options, "options")
    words = "--periods 5,10 --periods 12 --texts a,b --texts c --forms b --file x --no-causal --most-digits 0"
    expected = Options(0.5, (5, 10, 12), ("a,b", "c"), ("b",), Path("x"), False, 0)
    assert from_flags(Options, parser.parse_args(words.split())) == expected
    assert from_flags(Options, parser.parse_args([])) == Options()
    with pytest.raises(UserError, match="commas between them"):
        parser.parse_args(["--periods", "two"])


def test_an_analysis_in_training_equals_that_of_the_checkpoint_and_changes_no_weight(run, capsys):
    assert list(run.analyses()) == [0, 2, 4]
    logged = json.loads((run.analyses_at(2) / "variability.json").read_text())
    assert probed(capsys, "run", *VARIABILITY, "--step", "2", "--out", "again")["figures"] == logged["figures"]
    assert [row["step"] for row in run.rows if any(key.startswith("analysis/") for key in row)] == [0, 2, 4]
    assert train("plain") == 0
    assert all((weights(Path("plain"))[name] == array).all() for name, array in weights(run.path).items())


def test_a_runs_page_keeps_its_analyses_and_other_options_replace_nothing(run, capsys):
    document = probed(capsys, "run", *VARIABILITY, "--seed", "1")
    assert document["report"] == "run/report.html" and Path(document["file"]).name != "variability.json"
    assert json.loads((run.analyses_at(4) / "variability.json").read_text())["options"]["seed"] == 0
    page = run.report.read_text(encoding="utf-8")
    assert "seed 1" in page and "run, step 4" in page and "The analyses over training" in page


def test_one_folder_gathers_the_results_of_several_commands(run, capsys):
    probed(capsys, "run", *VARIABILITY, "--untrained", "--out", "out")
    probed(capsys, "example:counterexample", "--periods", "2", "--out", "out")
    assert "run, untrained" in Path("out/report.html").read_text(encoding="utf-8")
    probed(capsys, "run", *VARIABILITY, "--out", "out")
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert all(words in page for words in ("run, untrained", "run, step 4", "Verdicts"))


@pytest.mark.parametrize("flags", [["--periods", "2", "--shuffles", "39", "--every-step"], VARIABILITY])
def test_out_changes_nothing_in_a_run(capsys, tmp_path, monkeypatch, flags):
    def contents():
        return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in run.rglob("*")}

    monkeypatch.chdir(tmp_path)
    run = Path(shutil.copytree(RELEASE / "run", "run"))
    if flags is VARIABILITY:
        flags = [*flags, "--template", "1 {n}", "--template", "2 3 {n}", "--store", str(RELEASE / "store")]
    (run / "embeddings/step-4.npy").write_bytes(b"damaged")  # the checkpoint of that step has them too
    before = contents()
    assert probed(capsys, "run", *flags, "--out", "out")["step"] == 4
    assert main(["probe", "run", *flags, "--out", "run"]) == 2
    assert contents() == before


def test_out_has_the_rows_as_csv_and_the_tables_as_markdown_and_latex(run, capsys):
    document = probed(capsys, "run", *VARIABILITY, "--out", "out")
    file, alpha = Path(document["file"]), document["figures"]["layers"][-1]["scaling"]["eucl"]["alpha"]["value"]
    *_, last = csv.DictReader(file.with_suffix(".csv").read_text(encoding="utf-8").splitlines())
    assert (float(last["alpha_eucl"]), last["step"]) == (alpha, "4")
    for text in (file.with_suffix(suffix).read_text("utf-8") for suffix in (".md", ".tex")):
        assert f"{abs(alpha):.3f}" in text and "run, step 4" in text


@pytest.mark.slow
def test_a_new_file_is_all_that_a_built_in_analysis_needs(tmp_path):
    package = tmp_path / "numscope"
    leave = shutil.ignore_patterns(".*", "tests", "docs", "runs", "stores", "build")
    shutil.copytree(Path(numscope.__file__).parent, package, ignore=leave)
    (package / "analyses/depth.py").write_text(DEPTH)

    def output(*arguments):
        command = [sys.executable, "-m", "numscope", "probe", *map(str, arguments)]
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True).stdout

    assert "depth        How many layers there are." in output("--help")
    found = output(RELEASE / "run", "--analysis", "depth", "--store", RELEASE / "store", "--json", "--out", "out")
    assert json.loads(found)["figures"] == {"depth": numscope.open_run(RELEASE / "run").config["model.depth"]}


@pytest.fixture
def idle(monkeypatch):
    """In place of the analyses' own work."""
    result = Result({"found": 1}, [Section("A table")])
    for name in ("variability", "manifold"):
        replace_analysis(monkeypatch, name, lambda *_: result)
    monkeypatch.setattr("numscope.analyses.manifold.analyse_embeddings", lambda *_: result)


def test_an_edited_file_of_templates_replaces_no_result(run, capsys, idle):
    files = []
    for first in (11, 12, 11):
        Path("mine.txt").write_text(f"{first}+{{n}}=\n33+{{n}}=")
        files.append(probed(capsys, "run", *VARIABILITY, "--templates", "mine.txt", "--out", "out")["file"])
    assert files[0] == files[2] != files[1]
    os.mkfifo("pipe")
    assert main(["probe", "run", *VARIABILITY, "--templates", "pipe"]) == 2
    assert "can be read only once" in capsys.readouterr().err


def test_fewer_numbers_of_a_table_replace_no_result(run, capsys, idle):
    command = "example:counterexample", "--analysis", "manifold"
    assert probed(capsys, *command)["file"] != probed(capsys, *command, "--max-numbers", "100")["file"]


@pytest.mark.parametrize(
    "flags",
    [
        "variability --precision bfloat16",
        "variability --untrained --step 2",
        "manifold --untrained --embedding output",
        "manifold --untrained --max-numbers 50",
        "manifold --untrained --revision main",
        "manifold --store elsewhere",
    ],
)
def test_a_flag_that_would_change_nothing_is_refused(run, capsys, idle, flags):
    assert main(["probe", "run", "--analysis", *flags.split()]) == 2
    assert flags.split()[-2] in capsys.readouterr().err


@pytest.mark.slow
def test_each_source_takes_the_flags_that_are_for_its_kind(run, capsys, idle):
    tiny_model().save_pretrained("tiny")
    tiny_tokenizer().save_pretrained("tiny")
    found = probed(capsys, "run", "tiny", *VARIABILITY, "--step", "2", "--precision", "bfloat16")
    assert [(each["step"], each["precision"]) for each in found["sources"]] == [(2, "float32"), (None, "bfloat16")]
    assert "bfloat16" in Path(found["report"]).read_text(encoding="utf-8")


def test_a_later_failure_costs_neither_the_figures_nor_the_page(run, monkeypatch, idle):
    assert main(["probe", "run", "example:counterexample", *VARIABILITY, "--out", "out"]) == 2
    assert str(run.path.absolute()) in Path("out/report.html").read_text(encoding="utf-8")

    def undrawable():
        raise UserError("No picture.")

    replace_analysis(monkeypatch, "variability", lambda *_: Result({"found": 2}, [], undrawable))
    assert main(["probe", "run", "--analysis", "variability"]) == 2
    assert json.loads((run.analyses_at(4) / "variability.json").read_text())["figures"] == {"found": 2}


def test_a_users_page_is_found_before_the_work_and_stays(run, capsys):
    Path("out").mkdir()
    Path("out/report.html").write_text("mine")
    assert main(["probe", "run", *VARIABILITY, "--out", "out"]) == 2
    assert capsys.readouterr().out == "" and [file.read_text() for file in Path("out").iterdir()] == ["mine"]


def test_a_mistyped_analysis_stops_a_run_before_it_starts_and_a_failing_one_never_does(tmp_path, capsys):
    assert train(tmp_path / "run", "--log.analyses", "variabilty") == 2
    assert "Did you mean variability?" in capsys.readouterr().err and not (tmp_path / "run").exists()
    assert train(tmp_path / "run", "--log.analyses", "layers --template 'Unspellable {n}'") == 0
    assert "The analysis layers failed at step 4, and training goes on" in capsys.readouterr().err
