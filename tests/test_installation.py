import os
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import numscope
from numscope.__main__ import COMMANDS
from numscope.experiment.run import Run
from support.plugin_files import CONTROL, MIXER, sha256
from support.sweeps import write_yaml
from support.training import TINY, command, tiny_store

ROOT = Path(__file__).parent.parent


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder into which pip has built and installed the wheel."""
    source, site = tmp_path_factory.mktemp("wheel") / "source", tmp_path_factory.mktemp("site")
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "runs", "stores", "build", "__pycache__"))
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", site, source)
    return site


@pytest.fixture
def elsewhere(site, tmp_path):
    return {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}


@pytest.mark.slow
def test_the_wheel_holds_one_whole_package_that_trains_outside_the_checkout(site, elsewhere, tmp_path):
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"numscope", "bin"}
    for folder in (path.parent for path in ROOT.glob("*/__init__.py")):
        wanted = {path.relative_to(ROOT) for path in folder.rglob("[!.]*.*") if "__pycache__" not in path.parts}
        assert [path for path in wanted if not (site / "numscope" / path).exists()] == []

    assert str(site) in run(sys.executable, "-c", "import numscope; print(numscope.__file__)", **elsewhere)
    run(site / "bin" / "numscope", "train", "laptop/addition-9digit", "--train.steps=2", "--out=run", **elsewhere)
    assert (tmp_path / "run" / "report.html").exists()


@pytest.mark.slow
def test_the_wheels_cuda_extra_brings_the_kits_fla_and_a_triton_that_is_right_on_hopper(site):
    (wheel,) = metadata.distributions(name="numscope", path=[str(site)])
    requirements = [each for each in map(Requirement, wheel.requires) if each.marker]
    cuda = {each.name: each.specifier for each in requirements if each.marker.evaluate({"extra": "cuda"})}
    assert list(cuda["triton"].filter(["3.6.0", "3.7.0", "3.7.1"])) == ["3.7.1"]
    assert f"fla-core{cuda['fla-core']} " in run("make", "--dry-run", "gpu-kit", cwd=ROOT)
    assert "mamba-ssm" not in cuda  # pip cannot build it as it is without nvcc


@pytest.mark.slow
def test_a_plugin_outside_the_checkout_trains_through_a_sweep_from_the_wheel(site, elsewhere, tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "mine.py").write_text(MIXER)
    (tmp_path / "mine.py").write_text(CONTROL)  # the same file name, given by a flag
    settings = TINY | {"train.steps": 2, "data.store": str(tiny_store(tmp_path / "store", numbers=20))}
    axes = {"model.arch": ["pooling"], "data.perturbation": ["none", "mirror"]}
    write_yaml(project / "sweep.yaml", plugins=["mine.py"], set=settings, axes=axes)

    sweep = (site / "bin" / "numscope", "sweep", "project/sweep.yaml", "--out=out", "--jobs=1")
    assert "mirror" in run(*sweep, "--plugin", "mine.py", **elsewhere)
    runs = numscope.open_sweep(tmp_path / "out").runs
    assert [run.finished for run in runs.values()] == [True, True]
    recorded = Run(runs["pooling_mirror_seed0"].path).plugins()
    assert [(record.name, record.sha256) for record in recorded] == [
        ("pooling", sha256(MIXER)),
        ("mirror", sha256(CONTROL)),
    ]

    again = subprocess.run(sweep, capture_output=True, text=True, **elsewhere)
    assert again.returncode == 2 and "needs the control 'mirror' from the plugin 'mine.py'" in again.stderr


def test_importing_numscope_loads_no_heavy_package():
    loaded = run(sys.executable, "-c", "import sys, numscope; print(*sys.modules)").split()
    assert not {"numpy", "pandas", "torch", "rich", "yaml", "matplotlib"} & set(loaded)


def test_importing_the_scripts_does_not_hide_the_functions_of_their_names():
    code = "import numscope.train, numscope.probe; from numscope import train, probe; print(train, probe)"
    assert run(sys.executable, "-c", code).count("<function") == 2


@pytest.mark.parametrize("script", ["train.py", "probe.py"])
def test_help_loads_no_heavy_package(script):
    done = subprocess.run([sys.executable, "-X", "importtime", ROOT / script, "--help"], capture_output=True, text=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "usage: numscope" in done.stdout and "numscope.errors" in loaded
    assert not loaded & {"torch", "lightning", "sklearn", "matplotlib", "wandb"}


def test_help_prints_on_a_terminal_that_has_only_ascii():
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert all("usage" in run(sys.executable, "-m", "numscope", name, "--help", env=environment) for name in COMMANDS)


@pytest.mark.slow
def test_the_scripts_run_the_checkout_that_they_stand_in_in_every_process(tmp_path):
    checkout = tmp_path / "my check-out"
    shutil.copytree(ROOT, checkout, ignore=shutil.ignore_patterns(".*", "runs", "stores", "build", "tests", "docs"))
    with (checkout / "core" / "version.py").open("a") as file:
        print(f"import sys; print(sys.argv[1:], file=open({str(tmp_path / 'imports')!r}, 'a'))", file=file)
    worker = checkout / "training" / "probe_worker.py"
    worker.write_text(worker.read_text().replace("2**18", "1"))
    arguments = command(tiny_store(tmp_path / "store", numbers=20), "run", train__steps=1, train__devices=2)

    run(sys.executable, checkout / "train.py", *arguments[1:], cwd=tmp_path)
    run(sys.executable, checkout / "probe.py", "run", "--json", cwd=tmp_path)
    imports = (tmp_path / "imports").read_text()
    assert [imports.count(word) for word in ("['train'", ".npy'", "['probe'")] == [2, 2, 1]
