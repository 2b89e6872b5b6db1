import pytest

from numscope.errors import UserError
from numscope.experiment.config_files import load_config
from numscope.experiment.model_state import Plan
from numscope.experiment.run import Run
from numscope.training.run import train


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["pair-attention", "mlp-concat"])
@pytest.mark.slow
def test_the_laptop_recipe_generalises_even_in_half_its_steps(tmp_path, arch):
    settings = {"model.arch": arch, "train.steps": 500, "train.threads": None, "wandb.mode": "disabled", "seed": 100}
    train(load_config(["laptop/modular-addition"], settings), tmp_path)
    first, *_, last = Run(tmp_path).rows
    assert first["held_out/exact_match"] < 0.1
    assert min(last["held_out/exact_match"], last["train/exact_match"]) > 0.95


def test_the_papers_batch_is_the_training_pairs_and_no_more():
    plan = Plan.of(load_config(["paper/modular-addition"]))
    assert plan.task.batch(0).label_count == plan.config.train.batch == len(plan.task.trained_on(1))


def test_the_pair_networks_are_for_modular_addition_alone():
    assert "mlp-add" in Plan.of(load_config(["laptop/modular-addition"], {"model.attention_rate": 0})).matched()
    assert "mlp-add" not in Plan.of(load_config(["laptop/addition-3digit"])).matched()
    with pytest.raises(UserError, match="reads one pair"):
        Plan.of(load_config(["laptop/addition-3digit"], {"model.arch": "mlp-add"}))
