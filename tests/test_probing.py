"""`numscope.probe`, and analyses as plugins."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import numscope
from numscope.__main__ import main
from numscope.core import plugins
from numscope.errors import UserError
from numscope.experiment.run import Run
from support.planted_runs import planted, write_run
from support.training import TINY

RELEASE = Path(__file__).parent / "formats" / "first-release"
NORMS = '''"""The length of a number's state at each layer."""

from dataclasses import dataclass

import numpy as np

import numscope
from numscope.analyses.result import Result
from numscope.analyses.subject import Subject
from numscope.reports.page import Section
from numscope.reports.sheets import Line, Sheet


@dataclass(frozen=True)
class Options:
    """Which numbers are read.

    Args:
        count: The numbers from 0 to below this one.
    """

    count: int = 100


@numscope.analysis("norms")
def analyse(subject: Subject, options: Options) -> Result:
    states = subject.states([subject.encode(str(n)) for n in range(options.count)])  # [numbers, 1, layers, width]
    norms = np.linalg.norm(states, axis=-1).mean(axis=(0, 1)).tolist()
    sheet = Sheet(["layer", "mean length"], [Line([str(layer), f"{norm:.3g}"]) for layer, norm in enumerate(norms)])
    return Result({"norms": norms}, [Section("Lengths", sheet=sheet)], metrics={"last": norms[-1]})
'''
HEAD = """from __future__ import annotations
from dataclasses import dataclass
import numpy, numscope
from matplotlib.figure import Figure
from numscope.analyses.result import Result
from numscope.reports.page import Section
"""


@pytest.fixture(autouse=True)
def _in_an_empty_folder_and_forgetting_plugins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    for name in [name for name, function in plugins.ANALYSES.items() if function.__module__ in plugins.LOADED]:
        del plugins.ANALYSES[name]
    plugins.LOADED.clear()


@pytest.fixture
def run():
    return numscope.open_run(shutil.copytree(RELEASE / "run", "run"))


def load(source):
    Path("mine.py").write_text(source, encoding="utf-8")
    numscope.load_plugin("mine.py")


def printed(capsys, *arguments):
    assert main(["probe", *map(str, arguments), "--json"]) == 0
    document = json.loads(capsys.readouterr().out)
    return {key: value for key, value in document.items() if key not in ("report", "file")}


def test_a_run_gives_the_commands_document_and_nothing_is_written_or_printed(capsys):
    run = numscope.open_run(write_run(Path("run")).path)
    before = sorted(Path().rglob("*"))
    result = numscope.probe(run, periods=[2, 10], shuffles=39)
    assert (sorted(Path().rglob("*")), capsys.readouterr().out) == (before, "")
    document = printed(capsys, run.path, "--periods", "2,10", "--shuffles", 39)
    assert result.to_dict() == document
    frame = result.to_frame()
    assert (frame.index.name, list(frame.index)) == ("period", [2, 10])
    for name in ("kappa", "spike", "prominence", "verdict"):
        assert frame.loc[10, name] == document["periods"]["10"][name]
    assert frame["kappa_mlp"].dtype == float


def test_every_step_adds_the_step_to_the_index():
    frame = numscope.probe(write_run(Path("run")).path, periods=5, every_step=True).to_frame()
    assert list(frame.index) == [(0, 5), (50, 5), (100, 5)]


def test_an_array_a_tensor_and_a_file_give_one_result():
    tensor = torch.from_numpy(planted(1, n=80)).bfloat16().requires_grad_()
    np.save("table.npy", array := tensor.detach().float().numpy())
    results = [numscope.probe(each, periods=range(4, 6), max_numbers=40) for each in (array, tensor, "table.npy")]
    assert all(result.to_frame().equals(results[0].to_frame()) for result in results)
    assert results[1].to_dict()["n"] == 40


def test_a_figure_shows_in_a_notebook_without_pyplot(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    assert numscope.probe(planted(3, n=40), periods=[5]).figure()._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (planted(1), {"period": [5]}, "no option 'period'. Did you mean periods?"),
        (planted(1), {"out": "here"}, "no option 'out'"),
        (planted(1), {"periods": [2.5]}, "--periods"),
        (planted(1), {"focus": [5, 10]}, "takes one value"),
        (planted(1), {"shuffles": 9}, "from 39"),
        (planted(1), {"step": 3}, "step would change nothing"),
        (planted(1), {"analysis": "layers"}, "needs a model"),
        (planted(1), {"analysis": "layrs"}, "Did you mean layers?"),
        (["a", "b"], {}, "Give one name"),
        (np.zeros((50_000, 2)), {}, "whole vocabulary"),
    ],
)
def test_a_mistake_is_named(source, options, cause):
    with pytest.raises(UserError, match=cause):
        numscope.probe(source, **options)


@pytest.mark.parametrize(
    ("analysis", "options", "index", "column"),
    [
        ("layers", {"template": "1 {n}", "count": 40, "periods": [2]}, ["layer", "period"], "kappa"),
        ("variability", {"template": ["1 {n}", "2 3 {n}"]}, ["layer"], "alpha_eucl"),
        ("ablation", {"periods": [10], "rows": 4}, ["component", "side"], "loss.change.value"),
    ],
)
def test_an_analysis_has_a_frame_of_numbers(run, analysis, options, index, column):
    frame = numscope.probe(run, analysis, store=RELEASE / "store", **options).to_frame()
    assert (frame.index.names, frame[column].dtype) == (index, float) and frame[column].notna().any()
    assert not (run.path / "analyses").exists()


def test_the_manuals_plugin_works_in_the_command_its_help_and_python(run, capsys):
    Path("norms.py").write_text(NORMS, encoding="utf-8")
    for flags, words in (([], "norms        The length of"), (["--analysis", "norms"], "--count N")):
        with pytest.raises(SystemExit):
            main(["probe", "--plugin", "norms.py", *flags, "--help"])
        assert words in capsys.readouterr().out
    flags = "--analysis", "norms", "--count", 5, "--store", RELEASE / "store", "--out", "out"
    document = printed(capsys, run.path, "--plugin", "norms.py", *flags)
    assert "mean length" in Path("out/report.html").read_text(encoding="utf-8")

    result = numscope.probe(run, "norms", count=5, store=RELEASE / "store")
    assert result.to_dict() == document
    assert result.to_frame()["norms"].tolist() == document["figures"]["norms"]
    assert result.figure().axes[0].lines[0].get_ydata().tolist() == document["figures"]["norms"]


@pytest.mark.slow
def test_a_plugin_runs_during_training():
    load(NORMS)
    settings = TINY | {"train.steps": 2, "log.analyses": ["norms"], "data.addition.token_digits": 1, "data.context": 40}
    run = numscope.train("laptop/addition-9digit", settings, out="trained")
    saved = json.loads((Run(run.path).analyses_at(2) / "norms.json").read_text())
    assert run.metrics()["analysis/norms/last"].iloc[-1] == saved["figures"]["norms"][-1]


def test_options_come_from_the_annotation_or_the_module_or_there_are_none(run):
    echo = "return Result({**vars(options), 'half': numpy.float32(0.5)}, [Section('Mine', picture=Figure())])"
    load(f"""{HEAD}
@dataclass
class Other:
    flag: bool = True
@numscope.analysis("annotated")
def first(subject: OnlyForTypeCheckers, options: Other): {echo}
@numscope.analysis("plain")
def second(subject, options): {echo}
""")

    def figures(analysis, **options):
        return numscope.probe(run, analysis, store=RELEASE / "store", **options).to_dict()["figures"]

    assert (figures("annotated", flag=False), figures("plain")) == ({"flag": False, "half": 0.5}, {"half": 0.5})
    sys.modules[plugins.ANALYSES["plain"].__module__].Options = plugins.ANALYSES["plain"].__globals__["Other"]
    assert figures("plain") == {"flag": True, "half": 0.5}
    assert main(["probe", "run", "--analysis", "plain", "--store", str(RELEASE / "store"), "--out", "out"]) == 0
    assert 'alt="Mine"' in Path("out/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("options", "function", "cause"),
    [
        ("", "def f(subject): pass", r"as analyse\(subject, options\)"),
        ("", "def f(subject, options): return {}", "returned dict"),
        ("class Options: pass", "def f(subject, options): pass", "options is a dataclass"),
        ("@dataclass\nclass Options:\n n: int", "def f(subject, options): pass", "a default for every field.*'n'"),
        ("@dataclass\nclass Options:\n batch: int = 1", "def f(subject, options): pass", "has --batch already"),
    ],
)
def test_a_faulty_plugin_is_told_what_to_mend(run, options, function, cause):
    load(f"{HEAD}{options}\n@numscope.analysis('mine')\n{function}\n")
    with pytest.raises(UserError, match=cause):
        numscope.probe(run, "mine", store=RELEASE / "store")
