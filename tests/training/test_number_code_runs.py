import json

import numpy as np
import pytest
import torch

import numscope
from numscope.__main__ import main
from numscope.data.tasks import open_task
from numscope.experiment.config_files import load_config
from numscope.experiment.run import State
from numscope.experiment.run_writer import RunWriter
from numscope.sources.subjects.ours import open_model
from numscope.training.optimizers import lr_factor
from numscope.training.set_up import as_tensors
from support.training import NUMBERS, assert_identical, command, weights

SCALAR = {"model__number_embedding": "scalar", "model__tie_embeddings": False, "optim__name": "adamw"}
SHORT = {"train__steps": 4, "checkpoint__every_steps": 2, "optim__weight_decay": 1.0}


@pytest.mark.parametrize(
    ("arch", "code"), [("transformer", "fourier"), ("lstm", "random"), ("mamba2", "random"), ("gdn", "fourier")]
)
def test_a_fixed_code_stays_in_a_tied_table_that_decays_and_every_reader_sees_it(store, out, arch, code):
    assert main(command(store, out, model__arch=arch, model__number_embedding=code, **SHORT)) == 0
    run = numscope.open_run(out)
    first, last = (run.model(step).embedding.weight.detach().numpy() for step in (0, 4))
    untrained = open_model(out, torch.device("cpu"), untrained=True, step=None, store=None)
    for table in (run.embeddings(0), run.embeddings(4), last[:NUMBERS], untrained.number_embeddings):
        assert np.array_equal(table, first[:NUMBERS])
    assert (first != last)[NUMBERS:].all()


def test_the_scalar_code_trains_as_a_direction_of_its_own_would_and_resumes_exactly(store, out, tmp_path):
    keys = SCALAR | SHORT | {"train__micro_batch": 2, "optim__clip": 0.1}
    assert main(command(store, out, **keys)) == 0

    config, model = load_config([out / "config.yaml"]), numscope.open_run(out).model(0)
    task, table = open_task(config.data, rows=config.train.batch, seed=config.seed), model.embedding.weight.detach()
    d, others = torch.nn.Parameter(table[NUMBERS - 1].clone()), torch.nn.Parameter(table[NUMBERS:].clone())
    del model.embedding.weight
    matrices = [d, others, *(p for p in model.parameters() if p.ndim == 2)]
    gains = [p for p in model.parameters() if p.ndim == 1]
    adamw = torch.optim.AdamW(
        [{"params": matrices, "weight_decay": 1.0}, {"params": gains}], 0, (0.9, 0.95), weight_decay=0
    )
    for step, batch in enumerate(map(task.batch, range(4))):
        model.embedding.weight = torch.cat([torch.linspace(0, 1, NUMBERS)[:, None] * d, others])
        (model.loss(*as_tensors(batch)) / batch.label_count).backward()
        torch.nn.utils.clip_grad_norm_(matrices + gains, 0.1)
        for group in adamw.param_groups:
            group["lr"] = config.optim.lr * lr_factor(config.optim, step, 4)
        adamw.step()
        adamw.zero_grad()
    expected = np.linspace(0, 1, NUMBERS)[:, None] * d.detach().numpy()
    np.testing.assert_allclose(numscope.open_run(out).embeddings(), expected, atol=1e-5)

    resumed = tmp_path / "resumed"
    assert main(command(store, resumed, **keys)) == 0
    RunWriter(resumed).checkpoint_at(4).unlink()
    RunWriter(resumed).set_state(State.RUNNING)
    assert main(command(store, resumed, **keys)) == 0
    assert RunWriter(resumed).info["resumes"][0]["step"] == 2
    assert_identical(resumed, out)


def test_the_code_and_every_analysis_follow_the_base_of_the_run(out):
    keys = ["--model.number_embedding=fourier", "--data.addition.base=12", "--data.addition.token_digits=2"]
    keys += ["--model.width=8", "--model.heads=2", "--model.positions=rope"]
    keys += ["--train.steps=1", "--log.held_out_rows=2", "--wandb.mode=disabled"]
    assert main(["train", "laptop/addition-9digit", *keys, "--out", str(out)]) == 0

    def figures(analysis, **options):
        return numscope.probe(out, analysis, **options).to_dict()["figures"]

    for where in ({}, {"layers": 0}):
        (digits,), (helix,) = (figures(analysis, **where)["layers"] for analysis in ("digits", "helix"))
        assert digits["base"] == 12 and digits["bases"]["12"]["places"][0]["value"] > 0.95
        assert helix["periods"] == [2, 3, 4, 6, 12, 144] and helix["helix"]["value"] > 0.99
    assert figures("digits", base=10)["layers"][0]["base"] == 10
    assert figures("manifold")["period"] == figures("manifold", untrained=True)["period"] == 12


def test_a_built_in_kappa_is_labelled_wherever_it_is_read_but_not_that_of_an_untied_head(out, tmp_path, capsys):
    keys = ["--model.number_embedding=fourier", "--model.number_periods=10", "--model.tie_embeddings=false"]
    keys += ["--data.addition.token_digits=2", "--model.width=8", "--model.heads=2", "--model.positions=rope"]
    keys += ["--train.steps=1", "--log.held_out_rows=2", "--wandb.mode=disabled"]
    assert main(["train", "laptop/addition-9digit", *keys, "--out", str(out)]) == 0
    said = capsys.readouterr()
    assert "by construction" in said.out and "by construction" in (out / "report.html").read_text()
    assert "n + 10 is that of n" in said.err
    assert np.array_equal(weights(out)["embedding.weight"][7, :-2], weights(out)["embedding.weight"][107, :-2])  # 07

    exported = tmp_path / "exported"
    assert main(["export", str(out), "--out", str(exported)]) == 0
    capsys.readouterr()
    for source in (out, RunWriter(out).checkpoint_at(1), exported):
        for side in ("input", "output"):
            assert main(["probe", str(source), "--embedding", side, "--periods=10", "--json"]) == 0
            assert json.loads(capsys.readouterr().out)["by_construction"] == (side == "input")
    for source in (out, exported):
        layers = ["--analysis=layers", "--count=40", "--periods=10", "--no-pictures", "--out", str(tmp_path / "page")]
        assert main(["probe", str(source), *layers, "--template={n}"]) == 0
        assert "by construction" in capsys.readouterr().out
