"""An analysis in training must never cost the run a checkpoint."""

import signal

import pytest
import torch

from numscope.__main__ import main
from numscope.analyses.result import Result
from numscope.experiment.run import Run
from support.analyses import replace_analysis
from support.training import command


@pytest.fixture
def train_with(store, out, monkeypatch):
    def train(analyse):
        replace_analysis(monkeypatch, "layers", analyse)
        monkeypatch.setattr("numscope.analyses.embeddings.run_report.write_run_report", lambda *_: None)
        return main(command(store, out, log__analyses="layers", log__analyse_every_steps=6))

    return train


def test_a_picture_that_cannot_be_drawn_costs_only_a_warning(train_with, out, capsys):
    assert train_with(lambda *_: Result(figures={}, tables=[], draw=lambda: 1 / 0, metrics={"one": 1})) == 0
    assert "The analysis layers failed at step 12" in capsys.readouterr().err
    assert (out / "checkpoints/step-12.safetensors").exists()
    assert Run(out).rows[-1]["analysis/layers/one"] == 1


@pytest.mark.parametrize(("grace", "analysed"), [(0, [0]), (600, [0, 6])])
def test_a_signal_cuts_only_a_long_analysis_short(train_with, out, monkeypatch, grace, analysed):
    def signalled(subject, options):
        if subject.step:
            signal.raise_signal(signal.SIGUSR1)
        with subject.network.running():
            subject.network.hidden(torch.zeros(1, 2, dtype=torch.long))
        return Result(figures={}, tables=[], draw=list)

    monkeypatch.setattr("numscope.training.live_analyses.GRACE", grace)
    assert train_with(signalled) == 128 + signal.SIGUSR1
    assert list(Run(out).analyses()) == analysed and (out / "checkpoints/step-7.safetensors").exists()
