"""The Python names, config keys and flags of the manual are still there. stored.py says how to store them again."""

import dataclasses
import importlib
import inspect
import os
import re
import runpy
import subprocess
import sys
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from lightning import LightningModule, Trainer
from pinned.stored import RELEASE, assert_as_stored, flatten, numscope

from numscope import __file__ as package_file
from numscope.analyses.result import Result
from numscope.analyses.subject import Edit, Subject, live_subject, open_subject
from numscope.callback import NumberProbes
from numscope.data.randomness import below
from numscope.data.store import Store, write_store
from numscope.errors import NumscopeError, UserError
from numscope.experiment.config_files import load_config
from numscope.experiment.model_state import load_model
from numscope.models.config import ModelConfig
from numscope.models.layers import Block, Mixer, linear
from numscope.models.segments import Segments
from numscope.probes import probe_embeddings
from numscope.reports.page import Section
from numscope.reports.sheets import Line, Sheet
from numscope.training.run import train

PACKAGE = Path(package_file).parent

# Each name's parameters, without their types. A dataclass's are its fields. More may follow, if they are optional.
SIGNATURES = {
    "analyses.result:Result": "figures, tables, draw=..., metrics=...",
    "analyses.subject:Edit.patch": "layer, places, states",
    "analyses.subject:Edit.steer": "layer, places, vectors",
    "analyses.subject:Edit.stretch": "layer, places, by",
    "analyses.subject:Subject.complete": "self, prompts, edits=(), *, max_tokens=16, until=None",
    "analyses.subject:Subject.decode": "self, ids",
    "analyses.subject:Subject.encode": "self, text",
    "analyses.subject:Subject.states": "self, prompts, places=-1, edits=()",
    "analyses.subject:live_subject": "model, config, task",
    "analyses.subject:open_subject": (
        "name, *, device='auto', batch=64, untrained=False, step=None, store=None, precision='float32'"
    ),
    "callback:NumberProbes": "embedding, number_ids=None, *, tokenizer=None, every_n_steps=1000, periods=...",
    "__main__:main": "arguments=None",
    "data.randomness:below": "bound, *keys",
    "data.store:Store.open": "path",
    "data.store:Store.verify": "self",
    "data.store:write_store": "path, vocabulary, train, held_out",
    "models.config:ModelConfig": (
        "arch='transformer', width=64, depth=2, heads=4, kv_heads=None, mlp_ratio=3.5, state=32, positions='rope', "
        "rope_base=10000.0, tie_embeddings=True, init_std=0.02, attention_rate=1.0"
    ),
    "models.layers:Block": "config, mixer, mlp_width",
    "models.layers:Mixer.mix": "self, projected, segments",
    "models.layers:Mixer.mixing_flops": "self, time",
    "models.layers:Mixer.output": "self, y, projected",
    "models.layers:Mixer.project": "self, x, segments",
    "models.layers:linear": "inputs, outputs, std",
    "models.segments:Segments": "ids, device",
    "probes:probe_embeddings": (
        "embeddings, *, periods=..., counts=None, seed=0, shuffles=199, logistic_shuffles=0, blocks=False, mlp=False, "
        "on_period=None, on_shuffle=None"
    ),
    "reports.page:Section": "title, text='', sheet=None, picture='', facts=..., folded=False",
    "reports.sheets:Line": "cells, aside=False, detail=''",
    "reports.sheets:Sheet": "header, lines, notes=(), wordy=...",
}
ANALYSES = ["embeddings", "layers", "value", "variability", "ablation", "manifold"]
COMMANDS = [
    *["prepare", "plant", "inspect", "train", "baseline", "sweep", "status", "report", "export", "doctor", "bench"],
    *(f"probe --analysis {name}" for name in ANALYSES),
]
CONFIGS = [
    *(f"{tier}/{task}" for tier in ("laptop", "paper") for task in ("text", "addition-3digit", "addition-9digit")),
    *["laptop/modular-addition", "paper/modular-addition", "laptop/planted"],
]


def settings_of(config):
    return flatten(config.to_dict())


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_released_name_imports_from_its_old_path_and_takes_its_old_arguments(name):
    module, attributes = name.split(":")
    found = reduce(getattr, attributes.split("."), importlib.import_module(f"numscope.{module}"))
    now = inspect.signature(found).parameters
    released = inspect.signature(eval(f"lambda {SIGNATURES[name]}: None")).parameters
    for position, old in enumerate(released.values()):
        assert old.name in now
        new = now[old.name]
        if old.kind is not old.KEYWORD_ONLY:
            assert (list(now).index(old.name), new.kind) == (position, old.kind), old.name
        if old.default is ...:  # optional, with a default that cannot be written here
            assert new.default is not new.empty, old.name
        elif old.default is not old.empty:
            assert new.default == old.default, old.name
    for new in (parameter for key, parameter in now.items() if key not in released):
        assert new.default is not new.empty or new.kind in (new.VAR_POSITIONAL, new.VAR_KEYWORD), new.name


def has_entry_point(module):
    """A module that only re-exports names would run, and do nothing."""
    return 'if __name__ == "__main__":' in inspect.getsource(importlib.import_module(module))


def run_module(*arguments, **environment):
    command = [sys.executable, "-P", "-m", *map(str, arguments)]
    subprocess.run(command, check=True, timeout=300, env=os.environ | environment)


def test_the_package_runs_as_a_module():
    run_module("numscope", "--version")


def test_the_pack_module_that_sbatch_scripts_call_skips_a_run_that_has_ended(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("jobs").mkdir()
    Path("jobs/3.end").touch()
    run_module("numscope.slurm.pack", "jobs", 3, "runs/a")
    assert has_entry_point("numscope.slurm.pack")


def test_the_requeue_module_that_sbatch_scripts_call_requeues_the_job(tmp_path):
    for name, script in {"squeue": "echo 1 RUNNING None", "scontrol": f'echo "$@" > "{tmp_path}/asked"'}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    run_module("numscope.slurm.requeue", tmp_path / "run", PATH=str(tmp_path), SLURM_JOB_ID="7")
    assert (tmp_path / "asked").read_text().split() == ["requeue", "7"]


def test_the_calibration_still_runs_as_a_module():
    """It takes minutes, so this looks only for its entry point."""
    assert has_entry_point("numscope.tools.calibration")


@pytest.mark.parametrize("script", ["train.py", "probe.py", "tools/planted.py", "tools/prepare.py", "tools/reading.py"])
def test_a_script_that_the_manual_runs_answers_help(script, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [script, "--help"])
    with pytest.raises(SystemExit) as exit_:
        runpy.run_path(str(PACKAGE / script), run_name="__main__")
    assert exit_.value.code == 0 and "usage:" in capsys.readouterr().out


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_keeps_its_flags_and_their_choices(command):
    text = numscope(*command.split(), "--help")
    # A long config key may run into its text, which begins with a capital.
    listed = re.findall(r"^  (?:-h, )?(--[a-z0-9_.-]+)(?: \{(.*?)\})?", text, re.MULTILINE)
    found = {flag for flag, _ in listed} | set(re.findall(r", (--[a-z0-9_.-]+)", text.partition("\noptions:")[2]))
    found |= {f"{flag} {choice}" for flag, choices in listed if choices for choice in choices.split(",")}
    if command.startswith("probe"):  # plugins add analyses, so the help lists them apart from the flag
        analyses = re.findall(r"^  ([a-z]+)  ", numscope("probe", "--help"), re.MULTILINE)
        found |= {f"--analysis {name}" for name in ["embeddings", *analyses]}
    assert_as_stored(f"flags/{command.replace(' --analysis ', '-')}", found)


def test_every_config_key_keeps_its_default():
    assert_as_stored("configs/defaults", settings_of(load_config([])))


@pytest.mark.parametrize("name", CONFIGS)
def test_a_bundled_config_keeps_its_values(name):
    assert_as_stored(f"configs/{name.replace('/', '-')}", settings_of(load_config([name])))


def test_a_mistake_is_a_user_error_which_is_a_numscope_error():
    assert issubclass(UserError, NumscopeError) and issubclass(UserError, ValueError)
    with pytest.raises(UserError):
        load_config(["laptop/text"], {"model.no_such_key": 1})


def test_train_takes_a_loaded_config_and_a_folder(tmp_path):
    overrides = {"seed": 3, "model": {"width": 8}, "train.steps": 1, "data.modular.n": 5, "wandb.mode": "disabled"}
    train(load_config(["laptop/modular-addition"], overrides), str(tmp_path))
    assert yaml.safe_load((tmp_path / "config.yaml").read_text(encoding="utf-8"))["seed"] == 3
    assert (tmp_path / "checkpoints/step-1.safetensors").is_file()


@pytest.mark.parametrize("arch", ["transformer", "lstm", "lstm-block", "mamba2", "gdn"])
def test_a_loaded_model_gives_the_stored_logits(arch):
    model = load_model(str(RELEASE / f"checkpoints/{arch}.safetensors"))
    tokens = torch.tensor([[12, 7, 30]])
    logits = model(tokens, torch.zeros_like(tokens)) @ model.head_weight.T
    assert_as_stored(f"python/logits-{arch}", logits[0, -1].tolist(), lambda path: {"abs_tol": 1e-4})


def test_a_store_is_read_and_written_as_the_manual_shows(tmp_path):
    store = Store.open(str(RELEASE / "store"))
    store.verify()
    text = "".join(store.vocabulary.pieces[token] for token in store.train.tokens[:20])
    write_store(str(tmp_path), store.vocabulary, train=store.train.tokens[::-1], held_out=store.held_out.tokens)
    assert_as_stored("python/store", {"text": text, "reversed": Store.open(tmp_path).train.tokens.tolist()})


def test_below_gives_the_same_draws():
    assert_as_stored("python/below", below(1000, 3, "name", np.arange(10)).tolist())


def test_a_probes_result_keeps_its_fields_and_methods():
    calls = []
    result = probe_embeddings(
        np.random.default_rng(0).normal(size=(40, 4)),
        periods=range(9, 11),
        counts=None,
        seed=0,
        on_period=lambda: calls.append(1),
    )
    assert len(calls) == 2
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.periods[10].kappa = 0
    names = {
        "fields": {field.name for field in dataclasses.fields(result)},
        "period fields": {field.name for field in dataclasses.fields(result.periods[10])},
        "to_dict": set(result.to_dict()),
        "metrics": set(result.metrics()),
    }
    assert_as_stored("python/probe-result", names)


@pytest.mark.filterwarnings("ignore")
def test_the_callback_probes_a_lightning_module():
    class Module(LightningModule):
        def __init__(self):
            super().__init__()
            circle = torch.arange(100)[:, None] * 2 * torch.pi / 10
            self.wte = torch.nn.Embedding.from_pretrained(torch.hstack([circle.cos(), circle.sin()]), freeze=False)

        def training_step(self, batch):
            return self.wte.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=1e-3)

    probes = NumberProbes("wte", tokenizer={str(n): n for n in range(100)}, every_n_steps=500, periods=[10])
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    Trainer(callbacks=[probes], max_steps=1, accelerator="cpu", **quiet).fit(Module(), torch.arange(4)[None])
    assert probes.latest.periods[10].verdict == "both"


def test_a_subject_is_read_and_edited_as_the_manual_shows():
    subject = open_subject(str(RELEASE / "run"), device="cpu", store=RELEASE / "store")
    clean, changed = subject.encode("11 12 13 "), subject.encode("11 12 43 ")
    place = clean.last_token(6, 8)
    states = subject.states([changed], place)
    edits = [Edit.patch(0, place, states[:, 0, 0]), Edit.steer(0, place, np.ones(8)), Edit.stretch(0, place, 2.0)]
    (answer,) = subject.complete([clean], edits[:1], max_tokens=2, until=lambda text: False)
    found = {
        "prompt": {"ids": clean.ids, "tokens": clean.tokens, "places": clean.places(3, 8), "last_token": place},
        "states": states.tolist(),
        "edited": [subject.states([clean], edits=[edit])[0, 0, -1].tolist() for edit in edits],
        "answer": {"ids": list(answer), "text": subject.decode(answer)},
        "sizes": {"depth": subject.depth, "width": subject.width, "widths": subject.widths},
        "number_ids": list(subject.number_ids),
        "number_counts": list(subject.number_counts),
        "number_embeddings": subject.number_embeddings[7].tolist(),
    }
    assert_as_stored("python/subject", found, lambda path: {"abs_tol": 1e-4})
    assert isinstance(subject, Subject) and isinstance(subject.store, Store)
    live = live_subject(subject.model, subject.config, subject.task)
    np.testing.assert_allclose(live.states([changed], place), states, atol=1e-5)


def test_the_manuals_mixer_builds_and_stays_within_its_segment():
    class Pooling(Mixer):
        def __init__(self, config):
            super().__init__()
            self.w = linear(config.width, 1, config.init_std)
            self.v = linear(config.width, config.width, config.init_std)
            self.out = linear(config.width, config.width, config.output_std)

        def mix(self, projected, segments):
            (x,) = projected
            scores = self.w(x).mT.where(segments.mask[:, 0], float("-inf"))
            return self.out(scores.softmax(-1) @ self.v(x))

    config = ModelConfig(width=8, depth=1, init_std=1.0)
    block, x = Block(config, Pooling(config), 16), torch.randn(1, 4, 8)
    segments = Segments(torch.tensor([[0, 0, 1, 1]]), torch.device("cpu"))
    changed = torch.cat([torch.randn(1, 1, 8), x[:, 1:]], dim=1)
    same = torch.isclose(block(x, segments), block(changed, segments)).all(-1)
    assert same.tolist() == [[False, False, True, True]]


def test_the_manuals_analysis_builds_its_result():
    sheet = Sheet(["layer", "mean length"], [Line(["0", "1.5"])])
    result = Result({"norms": [1.5]}, [Section("Lengths", sheet=sheet)], metrics={"last": 1.5})
    assert (result.figures, result.metrics) == ({"norms": [1.5]}, {"last": 1.5})
    assert result.tables[0].sheet.lines[0].cells == ["0", "1.5"]
