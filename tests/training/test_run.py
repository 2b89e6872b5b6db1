import base64
import json
import math
import os
import re
import shutil

import numpy as np
import pytest
import torch

from numscope.__main__ import main
from numscope.core.formatting import fixed
from numscope.data.config import DataConfig
from numscope.data.tasks import open_task
from numscope.experiment.checkpoint import Checkpoint
from numscope.experiment.model_state import load_model
from numscope.experiment.run import Run
from numscope.models.architectures import ARCHITECTURES
from numscope.probes import probe_embeddings
from numscope.reports.style import to_bytes
from support import wandb_offline
from support.training import assert_identical, command, figures, tiny_store, weights


@pytest.fixture(scope="module")
def finished(store, tmp_path_factory):
    out = tmp_path_factory.mktemp("finished") / "run"
    assert main(command(store, out)) == 0
    return out


@pytest.fixture
def copied(finished, out):
    return shutil.copytree(finished, out)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def without_svg_ids(page):
    """A clip path's id is a hash of its box, whose last bits matplotlib's layout does not reproduce."""
    text = re.sub(r"svg\+xml;base64,([\w+/=]+)", lambda found: base64.b64decode(found[1]).decode(), page.read_text())
    return re.sub(r"\bp[0-9a-f]{10}\b", "", text)


@pytest.mark.parametrize(("arch", "optimizer"), list(zip(ARCHITECTURES, ["muon", "adamw"] * 3, strict=False)))
def test_a_model_learns_a_markov_chain_down_to_its_entropy(store, out, arch, optimizer):
    keys = {"train__steps": 150, "log__probe_every_steps": 150, "checkpoint__every_steps": 150}
    assert main(command(store, out, model__arch=arch, optim__name=optimizer, log__held_out_rows=100, **keys)) == 0
    first, *_, last = figures(out)
    assert first["held_out/loss"] == pytest.approx(math.log(32), abs=0.1)
    assert 0.6 < last["held_out/loss"] < 0.8  # log 2, less a little where the two successors are the same


def test_the_report_reuses_the_last_probe_and_is_the_one_that_the_files_give(tmp_path, out, monkeypatch):
    monkeypatch.setattr("numscope.reports.style.to_bytes", to_bytes)  # this test looks at the pictures
    arguments = command(tiny_store(tmp_path / "store", numbers=40), out, train__steps=1)
    with monkeypatch.context() as patch:
        patch.delattr("numscope.analyses.embeddings.measuring.probe_embeddings")
        assert main(arguments) == 0
    page = without_svg_ids(out / "report.html")
    (out / "report.html").unlink()
    assert main(arguments) == 0
    assert without_svg_ids(out / "report.html") == page and "frequency" in page


def test_train_ends_on_its_result_and_its_report_also_when_it_was_finished_already(tmp_path, out, capsys):
    arguments = command(tiny_store(tmp_path / "store", numbers=40), out, train__steps=1)
    assert main(arguments) == 0
    printed, last = capsys.readouterr().out, figures(out)[-1]
    kappa, spike = fixed(last["probe/kappa/mod2"]), fixed(last["probe/spike/T2"])
    assert re.search(rf"^ *2 +{kappa} +\S+ +{spike} ", printed, re.M)  # one step leaves numbers unread: trained κ
    assert printed.endswith(f"Report: {out / 'report.html'}\n")
    assert main(arguments) == 0
    assert capsys.readouterr().out == printed


def test_wandb_gets_every_row_against_tokens_and_probe_py_repeats_the_last(out, capsys, caplog):
    keys = ["--train.steps=3", "--train.batch=4", "--log.every_steps=1", "--log.held_out_rows=4", "--model.width=32"]
    assert main(["train", "laptop/addition-9digit", *keys, "--out", str(out)]) == 0
    assert "numscope sync" in capsys.readouterr().err

    (log,) = out.glob("wandb/offline-run-*/*.wandb")
    config, sent = wandb_offline.read(log)
    rows = Run(out).rows
    assert config["model"]["width"] == 32 and [row["step"] for row in rows] == [0, 1, 2, 3]
    assert [{key: got[key] for key in row} for got, row in zip(sent, rows, strict=True)] == rows
    headline = {key.removeprefix("0_headline/"): value for key, value in sent[-1].items() if key.startswith("0_")}
    expected = {f"kappa_mod{T}": rows[-1][f"probe/kappa/mod{T}"] for T in (2, 5, 10)}
    expected |= {f"spike_T{T}": rows[-1][f"probe/spike/T{T}"] for T in (2, 5, 10)}
    expected |= {"train_loss": rows[-1]["train/loss"], "held_out_loss": rows[-1]["held_out/loss"]}
    assert headline == expected | {"exact_match": rows[-1]["held_out/exact_match"]}
    summary = wandb_offline.as_dict(item for r in wandb_offline.records(log) for item in r.summary.update)
    assert summary.items() >= {f"final/{name}": value for name, value in headline.items()}.items()
    assert not any("headline" in key for row in rows for key in row)
    assert any(r.metric.glob_name == "*" and r.metric.step_metric == "tokens" for r in wandb_offline.records(log))
    assert (log.parent / "files" / sent[-1]["probe/spectrum.path"]).read_bytes().startswith(b"\x89PNG")

    assert main(["probe", str(out / "checkpoints" / "step-3.safetensors"), "--json", "--out", str(out / "p")]) == 0
    periods = json.loads(capsys.readouterr().out)["periods"]
    for T in range(2, 11):
        assert periods[str(T)]["kappa"] == rows[-1][f"probe/kappa/mod{T}"]
        for measure in ("spike", "phi", "fisher_max", "cond_sw"):
            assert periods[str(T)][measure] == rows[-1][f"probe/{measure}/T{T}"]


@pytest.mark.parametrize("keys", [{"train__micro_batch": 4}, {"data__workers": 3}])
def test_accumulation_and_workers_do_not_change_a_run(store, finished, out, keys):
    assert main(command(store, out, **keys)) == 0
    for found, expected in zip(figures(out), figures(finished), strict=True):
        assert found == pytest.approx(expected, rel=1e-3)


def test_a_runs_own_config_reruns_it(finished, out):
    assert main(["train", str(finished / "config.yaml"), "--out", str(out)]) == 0
    assert_identical(out, finished)


def test_a_checkpoint_gives_back_the_model_that_scored_the_held_out_loss(store, finished):
    model = load_model(finished / "checkpoints" / "step-12.safetensors")
    batch = open_task(DataConfig(store=str(store), context=16), rows=1, seed=0).held_out(8)["held_out"]
    tokens, labels, segments = (torch.from_numpy(array) for array in vars(batch).values())
    losses = torch.nn.functional.cross_entropy(
        (model(tokens, segments) @ model.head_weight.T).mT, labels, reduction="none"
    )
    last = figures(finished)[-1]
    assert last["held_out/loss"] == pytest.approx(losses.mean().item())
    assert last["held_out/loss_numbers"] == pytest.approx(losses[labels < 8].mean().item())
    assert last["held_out/loss_other"] == pytest.approx(losses[labels >= 8].mean().item())


@pytest.mark.slow
def test_an_untied_heads_number_rows_are_probed_also_after_a_resume_and_in_a_branch(tmp_path, out, monkeypatch):
    monkeypatch.setattr("numscope.analyses.embeddings.run_report.write_run_report", lambda *_: None)
    monkeypatch.setattr("numscope.data.text.TextTask.periods", (2,))
    store = tiny_store(tmp_path / "store", numbers=20)
    keys = {"model__tie_embeddings": False, "model__arch": "lstm", "model__lstm__residual": True}
    assert main(command(store, out, **keys)) == 0
    last, rows = figures(out)[-1], Run(out).model().unembedding.weight[:20].detach().numpy()
    expected = probe_embeddings(rows, periods=[2]).periods[2]
    assert (last["head/kappa/mod2"], last["head/phi/T2"]) == (expected.kappa, expected.phi)
    assert last["head/phi/T2"] != last["probe/phi/T2"]

    branch = tmp_path / "branch"
    branching = command(store, branch, init__run=out, **keys)
    assert main(branching) == 0
    Run(branch).checkpoint_at(12).unlink()
    Run(branch).status_file.unlink()
    assert main(branching) == 0
    assert_identical(branch, out)
    assert list(Run(branch).head_files) == [0, 6, 12]


def test_a_control_is_scored_on_both_texts_and_its_labels_are_counted(store, out):
    assert main(command(store, out, data__perturbation="unigram+context-2", train__steps=2)) == 0
    last = figures(out)[-1]
    assert last["train/labels"] == 6 * 16 // 2 and last["train/loss"] == pytest.approx(math.log(32), abs=0.2)
    assert last["held_out/loss_numbers"] != last["held_out_original/loss_numbers"]


def test_old_checkpoints_go_but_for_log_spaced_weights(store, out):
    assert main(command(store, out, checkpoint__every_steps=1)) == 0
    kept = {f"step-{n}.weights.safetensors" for n in (0, 1, 2, 4, 8)}
    kept |= {f"step-{n}.safetensors" for n in (10, 11, 12)}  # the rate decays after step 10
    assert {path.name for path in (out / "checkpoints").iterdir()} == kept
    early = Checkpoint.open(out / "checkpoints" / "step-0.weights.safetensors")
    assert np.array_equal(early.number_embeddings(), np.load(out / "embeddings" / "step-0.npy"))


def test_whoever_can_read_a_runs_metrics_can_read_its_checkpoints(finished):
    modes = {path.stat().st_mode for path in (finished / "checkpoints").iterdir()}
    assert modes == {(finished / "config.yaml").stat().st_mode}


def test_a_finished_run_is_left_as_it_is(store, copied):
    before = contents(copied)
    assert main(command(store, copied, train__micro_batch=2)) == 0
    assert contents(copied) == before


def test_a_finished_run_is_recognised_without_reading_a_tensor(store, copied, monkeypatch, capsys):
    monkeypatch.setattr(Checkpoint, "arrays", lambda *_: pytest.fail("the checkpoint was loaded"))
    assert main(command(store, copied)) == 0
    assert "finished already" in capsys.readouterr().err


def test_a_finished_runs_truncated_checkpoint_is_made_again_though_its_date_is_old(store, finished, copied):
    latest = copied / "checkpoints" / "step-12.safetensors"
    os.truncate(latest, latest.stat().st_size - 1)
    os.utime(latest, (0, 0))
    assert main(command(store, copied)) == 0
    assert_identical(copied, finished)


def test_another_config_or_other_data_cannot_take_a_runs_folder(store, copied, tmp_path, capsys):
    before = contents(copied)
    assert main(command(store, copied, optim__lr=0.5)) == 2
    assert "optim.lr is 0.01 there and 0.5 here" in capsys.readouterr().err
    assert main(command(tiny_store(tmp_path / "other", seed=1), copied)) == 2
    assert "other text" in capsys.readouterr().err
    assert contents(copied) == before


def test_a_folder_of_other_files_is_not_taken(store, out, capsys):
    out.mkdir()
    (out / "config.yaml").write_text("seed: 3\n")
    assert main(command(store, out)) == 2
    assert "is not a run" in capsys.readouterr().err
    assert contents(out) == {out / "config.yaml": b"seed: 3\n"}


def flip_a_bit(data):
    return data[:-100] + bytes([data[-100] ^ 1]) + data[-99:]


@pytest.mark.parametrize(
    ("damage", "why"),
    [(lambda data: data[:-100], "truncated"), (lambda data: b"", "empty"), (flip_a_bit, "checksum")],
    ids=["truncated", "empty", "a flipped bit"],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(store, finished, copied, capsys, damage, why):
    latest = copied / "checkpoints" / "step-12.safetensors"
    latest.write_bytes(damage(latest.read_bytes()))
    assert main(command(store, copied)) == 0
    warning = capsys.readouterr().err.splitlines()[0]
    assert why in warning and "Resuming from step-8" in warning
    assert_identical(copied, finished)


@pytest.mark.parametrize("missing", [True, False])
def test_a_run_without_a_sound_checkpoint_is_not_started_over(store, copied, capsys, missing):
    (copied / "status.json").unlink()
    for path in (copied / "checkpoints").iterdir():
        path.unlink() if missing else path.write_bytes(b"")
    before = contents(copied)
    assert main(command(store, copied)) == 2
    assert "checkpoint" in capsys.readouterr().err and contents(copied) == before


def test_a_loss_that_stops_being_finite_ends_the_run_and_keeps_the_last_good_checkpoint(store, out, capsys):
    assert main(command(store, out, optim__lr=1e9, checkpoint__every_steps=1, checkpoint__keep=1)) == 1
    assert "stopped being finite" in capsys.readouterr().err
    assert Run(out).recorded_state == "diverged"
    assert all(np.isfinite(array).all() for array in weights(out).values())
    assert all(math.isfinite(value) for row in figures(out) for value in row.values())


def test_a_budget_that_repeats_the_data_is_pointed_out(store, out, capsys):
    assert main(command(store, out, train__steps=1, train__batch=4750)) == 0
    assert "reads the store's training text 2 times" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model__width": 32_768, "model__depth": 5}, "Lower model.width"),
        ({"model__arch": "mamba"}, "Did you mean mamba2?"),
        ({"data__store": "nowhere"}, "nowhere"),
        ({"data__store": "null"}, "--data.store"),
        ({"train__accelerator": "cuda", "train__devices": 99, "train__batch": 99}, "GPU"),
        ({"train__nodes": 2}, "srun or torchrun"),
    ],
)
def test_a_run_that_cannot_start_says_why_and_writes_nothing(store, out, capsys, keys, message):
    assert main(command(store, out, **keys)) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not out.exists()


@pytest.mark.slow
def test_a_compiled_run_matches_an_eager_one(store, finished, out):
    torch.compiler.reset()
    assert main(command(store, out, train__compile=True)) == 0
    for found, expected in zip(figures(out), figures(finished), strict=True):
        assert found == pytest.approx(expected, rel=1e-3)
