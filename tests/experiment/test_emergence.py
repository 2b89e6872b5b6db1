from pathlib import Path

import pytest

from numscope.experiment.emergence import emergence, is_still_learning
from numscope.experiment.run import Run
from numscope.experiment.traits import headline_periods


def run_with(kappas, losses, base=10):
    rows = [
        {"step": 100 * index, f"probe/kappa/mod{base}": kappa, "held_out/loss": loss}
        for index, (kappa, loss) in enumerate(zip(kappas, losses, strict=True))
    ]
    config = {"data.task": "addition", "data.addition.base": base}
    run = Run(Path("run"), is_snapshot=True)
    vars(run).update(config=config, info={}, _log=(rows, []))
    return run


@pytest.mark.parametrize(("kappas", "step"), [([0, 30, 5, 25, 90], 300), ([0, 30, 40, 50, 10], None), ([50] * 5, 0)])
def test_kappa_emerges_when_it_rises_for_good(kappas, step):
    assert emergence(run_with(kappas, [1] * 5, base=12)) == step


@pytest.mark.parametrize(
    ("kappas", "losses", "expected"),
    [
        ([0] * 5, [7, 3, 2, 1.5, 1.0], True),
        ([0] * 5, [7, 3, 2, 1.5, 1.49], False),
        ([0] * 5, [7, 1, 0.1, 0.004, 0.001], False),
        ([0, 0, 0, 2, 12], [7, 3, 2, 1.5, 1.5], True),
    ],
)
def test_a_run_is_still_learning_while_its_loss_falls_or_kappa_rises(kappas, losses, expected):
    assert is_still_learning(run_with(kappas, losses)) is expected


def test_the_headline_periods_make_up_the_base():
    assert [headline_periods(base) for base in (10, 12, 11, 16)] == [(2, 5, 10), (3, 4, 12), (11,), (16,)]
