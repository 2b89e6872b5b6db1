import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from numscope.cli import COMMANDS

ROOT = Path(__file__).parent.parent
LEAVES = {"models", "data", "probes"}


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_the_wheel_holds_one_whole_package_that_trains_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "runs", "stores", "build", "__pycache__"))
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", site, source)
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"numscope", "bin"}
    for folder in (path.parent.name for path in ROOT.glob("*/__init__.py")):
        wanted = {path.relative_to(source) for path in (source / folder).rglob("*.*")}
        assert [path for path in wanted if not (site / "numscope" / path).exists()] == []

    elsewhere = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert str(site) in run(sys.executable, "-c", "import numscope; print(numscope.__file__)", **elsewhere)
    run(site / "bin" / "numscope", "train", "laptop/addition-9digit", "--train.steps=2", "--out=run", **elsewhere)
    assert (tmp_path / "run" / "report.html").exists()


@pytest.mark.parametrize("leaf", sorted(LEAVES))
def test_a_leaf_imports_no_other_part(leaf):
    nodes = [node for file in (ROOT / leaf).glob("*.py") for node in ast.walk(ast.parse(file.read_text()))]
    upward = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.level == 2]
    imported = {node.module or node.names[0].name for node in upward}
    assert imported and imported <= {"__version__", "errors", "atomic", "host", "terminal"}


@pytest.mark.parametrize("script", ["train.py", "probe.py"])
def test_help_loads_no_heavy_package(script):
    done = subprocess.run([sys.executable, "-X", "importtime", ROOT / script, "--help"], capture_output=True, text=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "usage: numscope" in done.stdout and "numscope.cli" in loaded
    assert not loaded & {"torch", "lightning", "sklearn", "matplotlib", "wandb"}


def test_help_prints_on_a_terminal_that_has_only_ascii():
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert all("usage" in run(sys.executable, "-m", "numscope", name, "--help", env=environment) for name in COMMANDS)
