import importlib
import json
from types import SimpleNamespace

import pytest
import torch

from numscope.__main__ import main
from numscope.errors import NumscopeError
from numscope.experiment.config_files import load_config
from numscope.experiment.model_state import count_parameters
from numscope.tools import timing
from numscope.tools.peers import GPU_PEERS, LIBRARIES, PEERS, is_installed
from numscope.tools.timing import Timing, matmul_rate, peak_bytes, warmed_up

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("size", "vocabulary"), [("laptop/text", 4096), ("paper/text", 128_256)])
@pytest.mark.parametrize("arch", PEERS)
def test_a_peer_has_as_many_parameters_as_our_model(arch, size, vocabulary):
    config = load_config([size], {"model.arch": arch})
    with torch.device("meta"):
        theirs = sum(p.numel() for p in PEERS[arch][1](config.model, vocabulary).model.parameters())
    ours = count_parameters(config, vocabulary).total
    assert theirs == (pytest.approx(ours, rel=0.003) if arch == "lstm" else ours)  # nn.LSTM has each bias twice


def test_a_row_has_its_ratio_and_its_profile(tmp_path, capsys):
    assert main(["bench", "--only", "step/lstm", "--no-compile", "--rounds=2", "--json", f"--profile={tmp_path}"]) == 0
    (row,) = json.loads(capsys.readouterr().out)["results"]
    assert (row["name"], row["peer_is"]) == ("step/lstm", "nn.LSTM")
    assert row["ratio"] == row["ours"] / row["peer"]
    assert row["hours_for_10b_tokens"] * 3600 * row["ours"] == pytest.approx(1e10)
    assert row["share_of_matmul"] == row["flops"] / row["matmul_flops"] > 0
    assert row["ours_peak_bytes"] < row["peer_peak_bytes"]
    assert "aten::mm" in (tmp_path / "step-lstm.txt").read_text()


def test_the_matrix_multiply_rate_is_that_of_the_faster_library(monkeypatch):
    seconds, linear = [], torch.nn.functional.linear

    def on_a_made_up_clock(a, b):
        seconds.append(2 * a.numel() * len(b) / (30e9 if a.is_mkldnn else 20e9))
        return linear(a, b)

    monkeypatch.setattr(torch.nn.functional, "linear", on_a_made_up_clock)
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: sum(seconds)))
    assert matmul_rate(torch.device("cpu")) == pytest.approx(30e9 if torch.backends.mkldnn.is_available() else 20e9)


def test_an_unknown_row_is_refused(capsys):
    assert main(["bench", "--only", "stpe"]) == 2
    assert "stpe" in capsys.readouterr().err


def test_peak_memory_is_the_most_that_a_step_holds_at_once():
    def step():
        return torch.ones(1_000_000).sum() + torch.ones(500_000).sum()

    assert peak_bytes(step, torch.device("cpu")) == pytest.approx(4e6, rel=0.001)


def test_the_spread_is_half_the_distance_between_the_quartiles():
    assert Timing("x", [1, 90, 100, 110, 999], 0, 0).spread == pytest.approx(0.1)


def test_a_step_whose_loss_is_no_number_is_not_timed():
    with pytest.raises(NumscopeError, match="nan"):
        warmed_up(SimpleNamespace(label="x", step=lambda: torch.tensor(torch.nan)))


def test_a_row_that_fails_is_named_and_the_others_are_kept(monkeypatch, capsys):
    monkeypatch.setitem(PEERS, "transformer", ("a missing peer", lambda *_: importlib.import_module("no_such_peer")))
    assert main(["bench", "--only", "step/transformer", "muon/lstm", "--no-compile", "--rounds=2", "--json"]) == 1
    output = capsys.readouterr()
    assert [row["name"] for row in json.loads(output.out)["results"]] == ["muon/lstm"]
    assert "no_such_peer" in output.err and "These rows failed: step/transformer" in output.err


@pytest.mark.parametrize("keys", [{}, {"model.mlp_ratio": 4.5}], ids=["twice as wide inside", "2.25 times"])
@pytest.mark.parametrize("arch", GPU_PEERS)
def test_the_libraries_own_models_have_as_many_parameters_as_ours(arch, keys):
    if not is_installed(LIBRARIES[arch]):
        pytest.skip("needs the benchmark's peers: see docs/speed.md")
    config = load_config(["laptop/text"], {"model.arch": arch} | keys)
    theirs = sum(p.numel() for p in GPU_PEERS[arch][1](config.model, 4096).model.parameters())
    assert theirs == count_parameters(config, 4096).total
