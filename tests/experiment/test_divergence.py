import pytest

from numscope.experiment.run import divergence


def log(untrained, losses, held_out):
    rows = [{"step": 20 * (index + 1), "train/loss": loss} for index, loss in enumerate(losses)]
    return [{"step": 0, "held_out/loss": untrained}, *rows[:-1], rows[-1] | {"held_out/loss": held_out}]


@pytest.mark.parametrize(
    ("losses", "held_out", "words"),
    [
        ([16400, 9600, 4890, 490], 453, "from 7.30 untrained to 490 at step 80"),
        ([8, 9, 11], 11, "from 7.30 untrained to 11.0 at step 60"),
        ([30, 64.8, 12.8, 3.4], 3.36, "from 7.30 untrained to 64.8 at step 40"),
        ([1e16, 7.015], 7.015, "from 7.30 untrained to 1.0e16 at step 20"),
    ],
)
def test_a_loss_that_ends_high_or_blew_up_is_diverged(losses, held_out, words):
    assert divergence(log(7.3, losses, held_out)) == f"its loss rose {words}"


@pytest.mark.parametrize(
    ("losses", "held_out"),
    [
        pytest.param([7.4, 7.2, 7.5], 7.3, id="slow"),
        pytest.param([2, 0.1, 0.001], 25, id="memorising"),
        pytest.param([3, 15, 2.5], 2.5, id="a spike"),
        pytest.param([0.5, 60, 0.01], 0.01, id="a tall spike, and then solved"),
        pytest.param([7, 7, 12], 7, id="one hard batch"),
    ],
)
def test_healthy_and_slow_runs_are_not(losses, held_out):
    assert divergence(log(7.3, losses, held_out)) == ""
