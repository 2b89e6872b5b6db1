import pytest
import torch

from numscope.experiment.config import OptimConfig
from numscope.models.architectures import ARCHITECTURES
from numscope.models.config import ModelConfig
from numscope.models.language_model import LanguageModel
from numscope.training.optimizers import build_optimizers, lr_factor, orthogonalise, set_learning_rates
from support.muon import distance_from_torchs_muon


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_muon_matches_torchs(dtype):
    assert distance_from_torchs_muon("cpu", dtype) < 0.03  # torch's always rounds to bfloat16


def test_orthogonalising_keeps_the_singular_vectors_and_brings_the_values_near_one():
    torch.manual_seed(0)
    X = torch.randn(3, 40, 16) * torch.tensor([1e-3, 1, 1e3])[:, None, None]
    U, _, Vh = torch.linalg.svd(X, full_matrices=False)
    core = U.mT @ orthogonalise(X) @ Vh.mT
    values = core.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(core, values.diag_embed(), atol=1e-4, rtol=0)
    assert values.min() > 0.6 and values.max() < 1.25


@pytest.mark.parametrize("name", ["adamw", "muon"])
@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_muon_gets_only_hidden_matrices_and_only_matrices_decay(arch, name):
    model = LanguageModel(ModelConfig(arch=arch, positions="learned", tie_embeddings=False), 50, 8)
    given = [
        (parameter, type(optimizer).__name__, group["weight_decay"])
        for optimizer in build_optimizers(model, OptimConfig(name=name))
        for group in optimizer.param_groups
        for parameter in group["params"]
    ]
    assert len(given) == len(list(model.parameters()))
    treatment = {parameter: rest for parameter, *rest in given}
    for label, parameter in model.named_parameters():
        is_matrix = parameter.ndim == 2 and "convolution" not in label
        is_muons = name == "muon" and is_matrix and label.startswith("layers.")
        assert treatment[parameter] == ["Muon" if is_muons else "AdamW", 0.1 * is_matrix], label


@pytest.mark.parametrize("name", ["adamw", "muon"])
def test_the_embeddings_take_their_own_rate_and_decay_along_the_schedule(name):
    model = LanguageModel(ModelConfig(), 50, 8)
    optimizers = build_optimizers(model, OptimConfig(name, lr=0.01, embedding_lr=0.2, embedding_weight_decay=0.5))
    weights = model.embedding.weight, model.hidden_matrices()[0]
    before = [weight.detach().clone() for weight in weights]
    for factor in (0.1, 0.5):
        set_learning_rates(optimizers, factor)
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)  # so that only the decay acts
    for optimizer in optimizers:
        optimizer.step()
    torch.testing.assert_close(weights[0], before[0] * (1 - 0.5 * 0.2 * 0.5), rtol=1e-6, atol=0)
    torch.testing.assert_close(weights[1], before[1] * (1 - 0.5 * 0.01 * 0.1), rtol=1e-6, atol=0)


def test_the_rate_rises_holds_and_falls():
    shares = [lr_factor(OptimConfig(warmup=0.2, decay=0.4), step, 10) for step in range(10)]
    assert shares == [0.5, 1, 1, 1, 1, 1, 1, 0.75, 0.5, 0.25]
    assert lr_factor(OptimConfig(warmup=0, decay=0), 9, 10) == 1
