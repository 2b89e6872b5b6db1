"""A run whose mixer and control come from plugins: what it records, and what works without them."""

import json
import shutil
import sys

import pytest
import torch

import numscope
from numscope.__main__ import main
from numscope.analyses.comparison.conditions import experiment_of
from numscope.core import plugins
from numscope.data.config import DataConfig
from numscope.data.tasks import open_task
from numscope.errors import UserError
from numscope.experiment.checkpoint import Checkpoint
from numscope.experiment.run import Run, State
from numscope.experiment.run_writer import RunWriter
from numscope.training.set_up import as_tensors
from support.plugin_files import CONTROL, MIXER, sha256, unload_plugin_files
from support.training import assert_identical, command, figures, tiny_store

pytestmark = pytest.mark.slow

KEYS = {"model__arch": "pooling", "data__perturbation": "mirror+context-8", "log__probe_every_steps": 12}


@pytest.fixture(autouse=True)
def _forget_plugins():
    yield
    unload_plugin_files()


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tiny_store(tmp_path_factory.mktemp("stores") / "probed", numbers=20)


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    (file := tmp_path_factory.mktemp("plugin") / "mine.py").write_text(MIXER + CONTROL)
    return file


@pytest.fixture(scope="module")
def finished(store, plugin, tmp_path_factory):
    out = tmp_path_factory.mktemp("finished") / "run"
    assert main([*command(store, out, **KEYS), "--plugin", str(plugin)]) == 0
    unload_plugin_files()
    return out


@pytest.fixture
def stopped(finished, out):
    run = RunWriter(shutil.copytree(finished, out))
    (run.checkpoints / "step-12.safetensors").unlink()
    run.set_state(State.STOPPED)
    return out


def test_the_run_and_each_of_its_checkpoints_record_the_plugin(finished):
    origin = {"file": "mine.py", "sha256": sha256(MIXER + CONTROL), "module": None}
    expected = [{"kind": "mixer", "name": "pooling", **origin}, {"kind": "control", "name": "mirror", **origin}]
    assert RunWriter(finished).info["plugins"] == expected
    for name in ("step-12.safetensors", "step-0.weights.safetensors"):
        assert list(map(vars, Checkpoint.open(finished / "checkpoints" / name).plugins)) == expected


def test_a_run_of_built_in_parts_records_no_plugin_though_one_is_loaded(store, plugin, out):
    arguments = command(store, out, train__steps=1, data__perturbation="unigram")
    assert main([*arguments, "--plugin", str(plugin)]) == 0
    assert "plugins" not in RunWriter(out).info


def test_metrics_embeddings_probes_and_reports_need_no_plugin(finished, tmp_path, capsys):
    run = numscope.open_run(finished)
    assert run.metrics()["step"].max() == 12 and run.embeddings().shape == (20, 32)
    for source in (finished, finished / "checkpoints" / "step-12.safetensors"):
        assert main(["probe", str(source), "--json", "--out", str(tmp_path / source.stem)]) == 0
        assert json.loads(capsys.readouterr().out)["periods"]["2"]["kappa"] == figures(finished)[-1]["probe/kappa/mod2"]
    assert main(["report", str(finished), "--out", str(tmp_path / "report")]) == 0
    assert "pooling" in (tmp_path / "report" / "runs.csv").read_text() and "pooling" not in plugins.MIXERS


def test_resuming_without_the_plugin_names_it_and_never_loads_a_file_of_that_name(store, stopped, monkeypatch, capsys):
    (stopped / "mine.py").write_text(MIXER + CONTROL)
    monkeypatch.chdir(stopped)
    assert main(command(store, stopped, **KEYS)) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "needs the mixer 'pooling' from the plugin 'mine.py'" in line and "--plugin FILE" in line


def test_a_moved_plugin_resumes_the_run_exactly_and_without_a_warning(store, plugin, finished, stopped, capsys):
    moved = shutil.copy(plugin, stopped.with_name("renamed.py"))
    assert main([*command(store, stopped, **KEYS), f"--plugin={moved}"]) == 0
    assert "has changed" not in capsys.readouterr().err
    assert_identical(stopped, finished)


def test_an_edited_plugin_is_refused_and_the_way_on_is_a_branch(store, finished, stopped, tmp_path, capsys):
    (edited := stopped.with_name("mine.py")).write_text(MIXER + CONTROL.replace("[::-1]", ""))
    for run in (finished, stopped):
        before = (run / "run.json").read_bytes()
        assert main([*command(store, run, **KEYS), f"--plugin={edited}"]) == 2
        message = capsys.readouterr().err
        assert "plugin mirror has changed" in message and (run / "run.json").read_bytes() == before
    flags, branch = message.partition("add ")[2].partition(", and")[0].split(), tmp_path / "branch"
    assert main([*command(store, branch, **KEYS), f"--plugin={edited}", *flags]) == 0
    assert "plugin mirror" in Run.read(branch).branch.changes
    assert figures(branch)[-1]["train/loss"] != figures(finished)[-1]["train/loss"]


def test_a_run_that_a_release_resumed_with_an_edited_plugin_goes_on_and_is_not_averaged(
    store, plugin, finished, stopped
):
    run = RunWriter(stopped)
    first = [record | {"sha256": "0" * 64} for record in run.info["plugins"]]
    run.describe(run.nested_config, run.info | {"plugins": first, "resumes": [{"plugins": run.info["plugins"]}]})
    assert main([*command(store, stopped, **KEYS), f"--plugin={plugin}"]) == 0
    assert experiment_of(Run.read(finished)) != experiment_of(Run.read(stopped))


def test_the_model_needs_its_mixer_and_then_gives_the_logged_loss(store, plugin, finished):
    run = numscope.open_run(finished)
    with pytest.raises(UserError, match=r"needs the mixer 'pooling'.*numscope\.load_plugin"):
        run.model()
    numscope.load_plugin(plugin)
    task = open_task(DataConfig(store=str(store), context=16, perturbation=KEYS["data__perturbation"]), rows=1, seed=0)
    state, model = torch.get_rng_state(), run.model()
    losses, _ = model.scores(*as_tensors(task.held_out(8)["held_out"]))
    assert losses.mean().item() == pytest.approx(figures(finished)[-1]["held_out/loss"], rel=1e-6)
    assert torch.equal(state, torch.get_rng_state())


def test_a_checkpoints_config_needs_only_its_control(finished, tmp_path, capsys):
    checkpoint = Checkpoint.open(finished / "checkpoints" / "step-12.safetensors")
    with pytest.raises(UserError, match=r"needs the control 'mirror' from the plugin 'mine\.py'"):
        checkpoint.load_config()
    (control := tmp_path / "control.py").write_text(CONTROL)
    numscope.load_plugin(control)
    assert checkpoint.load_config().to_dict() == checkpoint.config
    assert "The code of the control 'mirror' has changed" in capsys.readouterr().err


def test_a_hidden_state_analysis_names_the_missing_mixer(finished, tmp_path, capsys):
    (control := tmp_path / "control.py").write_text(CONTROL)
    assert main(["probe", str(finished), "--analysis", "layers", "--plugin", str(control)]) == 2
    assert "needs the mixer 'pooling' from the plugin 'mine.py'" in capsys.readouterr().err


def test_a_plugin_that_builds_other_layers_now_is_blamed(finished, tmp_path):
    (edited := tmp_path / "mine.py").write_text(MIXER.replace("self.v", "self.value"))
    numscope.load_plugin(edited)
    with pytest.raises(UserError, match="does not fit the model that the plugin now builds"):
        numscope.open_run(finished).model()


def test_an_installed_plugin_needs_no_flag_and_is_recorded_by_its_module(store, out, tmp_path, monkeypatch, request):
    (metadata := tmp_path / "lab-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: lab\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[numscope.plugins]\nlab = lab_mixers\n")
    (tmp_path / "lab_mixers.py").write_text(MIXER + CONTROL)
    monkeypatch.syspath_prepend(tmp_path)
    plugins.load_installed.cache_clear()
    request.addfinalizer(lambda: (plugins.unload("lab_mixers"), sys.modules.pop("lab_mixers", None)))

    assert main(command(store, out, train__steps=1, **KEYS)) == 0
    assert {(r.module, r.sha256) for r in RunWriter(out).plugins()} == {("lab_mixers", sha256(MIXER + CONTROL))}
    plugins.unload("lab_mixers")
    with pytest.raises(UserError, match=r"from the module 'lab_mixers'\. Install its package"):
        numscope.open_run(out).model()


def test_a_plugin_that_fails_registers_nothing_and_loads_once_it_is_mended(tmp_path):
    (file := tmp_path / "mine.py").write_text(CONTROL + "1 / 0\n")
    with pytest.raises(UserError, match="line 8, failed: ZeroDivisionError"):
        numscope.load_plugin(file)
    assert "mirror" not in plugins.CONTROLS and not plugins.LOADED
    file.write_text(CONTROL)
    numscope.load_plugin(file)
    assert plugins.CONTROLS.record("mirror").sha256 == sha256(CONTROL)


def test_a_plugin_that_gives_a_built_in_function_a_new_name_is_still_a_plugin(tmp_path):
    source = "import numscope\nfrom numscope.models import lstm\nnumscope.mixer('alias')(lstm.blocks)\n"
    (file := tmp_path / "mine.py").write_text(source)
    numscope.load_plugin(file)
    assert plugins.MIXERS.record("alias").file == "mine.py" and plugins.MIXERS.record("lstm") is None
