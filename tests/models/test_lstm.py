"""The variants of model.arch lstm, against nn.LSTM."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from numscope.errors import UserError
from numscope.experiment.config_files import load_config
from numscope.models.config import NORM_EPSILON, LSTMConfig, ModelConfig, model_name
from numscope.models.language_model import LanguageModel
from numscope.models.lstm import LSTM, stack
from numscope.models.neurons import pre_activations
from numscope.models.segments import Segments
from support.references import assert_agree, by_segment, naive_lstm, random_segments

CPU = torch.device("cpu")
RESIDUAL = ModelConfig("lstm", width=16, depth=3, init_std=0.3, lstm=LSTMConfig(residual=True))


def test_with_torchs_initialisation_a_layer_is_the_nn_lstm_of_the_same_seed():
    torch.manual_seed(0)
    theirs = nn.LSTM(6, 10, batch_first=True)
    torch.manual_seed(0)
    ours, x = LSTM(6, 10, "torch"), torch.randn(2, 9, 6)
    torch.testing.assert_close(ours(x, Segments(torch.zeros(2, 9, dtype=torch.long), CPU)), theirs(x)[0])


@pytest.mark.parametrize("residual", [False, True])
@pytest.mark.parametrize("init", ["scaled", "torch"])
def test_the_initialisation_reaches_every_layer(init, residual):
    layers = nn.ModuleList(stack(replace(RESIDUAL, lstm=LSTMConfig(init, residual)), hidden=25))
    within_torchs_bound = [bool(each.W.abs().max() <= 25**-0.5) for each in layers.modules() if isinstance(each, LSTM)]
    assert within_torchs_bound == [init == "torch"] * 3


def test_with_a_residual_path_each_layer_adds_a_projected_lstm_of_its_normalised_input():
    torch.manual_seed(0)
    model, tokens, ids = LanguageModel(RESIDUAL, 20, 12), torch.randint(20, (2, 12)), random_segments(2, 12)

    def naive(piece):
        x = model.embedding(piece)
        for layer in model.layers:
            normalised = layer.norm.weight * x / (x.square().mean(-1, keepdim=True) + NORM_EPSILON).sqrt()
            x = x + naive_lstm(layer.mixer, normalised) @ layer.mixer.out.weight.T
        return model.norm(x)

    assert_agree(model(tokens, ids), by_segment(naive, ids, tokens), dict(model.named_parameters()), 1e-4)


def test_the_neurons_of_a_residual_lstm_are_its_gates():
    model, tokens = LanguageModel(RESIDUAL, 20, 2), torch.arange(20).view(10, 2)
    block, neurons = model.layers[0], pre_activations(model, tokens)
    x, layer = block.norm(model.embedding(tokens)), block.mixer
    expected = F.linear(x[:, 1], layer.W, layer.b) + F.linear(naive_lstm(layer, x)[:, 0], layer.U)
    assert list(neurons) == ["gates 1", "gates 2", "gates 3"]
    torch.testing.assert_close(neurons["gates 1"], expected)


@pytest.mark.parametrize("name", ["laptop/text-numbers", "paper/text"])
@pytest.mark.parametrize("depth", [1, 4, 12])
def test_a_residual_lstm_has_the_transformers_size(name, depth):
    def size(settings):
        with torch.device("meta"):
            model = LanguageModel(load_config([name], settings | {"model.depth": depth}).model, 10, 4)
        return model.parameter_count().non_embedding

    assert size({"model.arch": "lstm", "model.lstm.residual": True}) == pytest.approx(size({}), rel=0.01)


def test_a_variant_is_named_only_where_it_applies():
    variant = {"model.lstm.residual": True, "model.lstm.init": "torch"}
    assert model_name(variant | {"model.arch": "lstm"}) == "LSTM with a residual path and torch's initialisation"
    assert model_name(variant | {"model.arch": "lstm-block"}) == "LSTM in blocks"


def test_an_unknown_initialisation_is_refused():
    with pytest.raises(UserError, match=r"model\.lstm\.init cannot be 'xavier'"):
        LSTMConfig(init="xavier")
