"""A short case of the table in docs/results/text.md, through the real trainer."""

import pytest

from numscope.__main__ import main
from numscope.data.planted import plant
from numscope.experiment.run import Run


def kappa(store, control, out, *flags):
    data = ["--data.store", str(store.path), "--data.perturbation", control]
    assert main(["train", "laptop/planted", *data, *flags, "--wandb.mode", "disabled", "--out", str(out)]) == 0
    return Run(out).rows[-1]["probe/kappa/mod10"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("channel", "keeps", "removes", "steps"),
    [
        ("number", "swap-numbers", "isolate-1", 150),
        ("word", "isolate-1", "swap-numbers", 100),
        ("far", "isolate-1", "context-8", 300),
    ],
)
def test_a_model_learns_a_channel_unless_the_control_removes_it(tmp_path, channel, keeps, removes, steps):
    store = plant(tmp_path / "store", channels=[channel], numbers=200, documents=40_000)
    assert kappa(store, keeps, tmp_path / "kept", "--train.steps", str(steps)) > 80
    assert abs(kappa(store, removes, tmp_path / "removed", "--train.steps", str(steps))) < 10
