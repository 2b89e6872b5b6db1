import sys

import numpy as np
import pytest
import torch

import numscope
from numscope.analyses import manifold
from numscope.data.tasks import open_task
from numscope.errors import UserError
from numscope.experiment.config_files import load_config
from numscope.models.language_model import LanguageModel
from numscope.probes.manifolds import wave
from numscope.sources.loading import live_subject
from support.figures import assert_pictures_ready_for_a_paper


def subject(arch, n, **model):
    settings = {"model": {"arch": arch, "width": 16, "heads": 2, "state": 8, **model}, "data": {"modular": {"n": n}}}
    config = load_config(["laptop/modular-addition"], settings)
    torch.manual_seed(0)
    return live_subject(LanguageModel(config.model, n, 2), config, open_task(config.data, rows=4, seed=0))


@pytest.mark.parametrize(("arch", "shape"), [("mlp-add", "disc"), ("mlp-concat", "torus")])
def test_an_embedding_on_a_circle_makes_a_disc_if_summed_and_a_torus_if_concatenated(arch, shape):
    network = subject(arch, 24)  # more pairs than one batch takes
    table = network.model.embedding.weight.data.zero_()
    table[:, :2] = torch.from_numpy(wave(2 * np.pi * 5 * np.arange(24) / 24))
    result = manifold.analyse(network, manifold.Options())
    (group,) = result.figures["layers"][0]["groups"]
    assert (group["frequency"], group["cloud"]["shape"]) == (5, shape)
    assert result.metrics[f"cka_{shape}"] > 0.9
    assert result.to_frame().loc[("MLP 1", 5), "shape"] == shape


@pytest.mark.slow
@pytest.mark.parametrize("n", [2, 9])
def test_pictures_are_drawn_however_few_the_points(n):
    sections = manifold.analyse(subject("mlp-concat", n, depth=2), manifold.Options()).draw()
    assert "MLP 2" in sections[1].rendered().picture
    assert_pictures_ready_for_a_paper(sections, 2)


@pytest.mark.parametrize(("arch", "n"), [("pair-attention", 2), ("lstm", 6), ("mamba2", 3), ("gdn", 9)])
def test_an_untrained_network_of_any_kind_and_modulus_has_no_shape_and_is_left_as_it_was(arch, n):
    network = subject(arch, n)
    random_state = torch.get_rng_state()
    result = manifold.analyse(network, manifold.Options())
    assert {line.cells[-1] for line in result.tables[1].sheet.lines}.isdisjoint({"disc", "torus", "circle"})
    assert torch.equal(random_state, torch.get_rng_state())


def test_a_diverged_network_is_refused():
    network = subject("mlp-add", 5)
    network.model.embedding.weight.data[0] = torch.nan
    with pytest.raises(UserError, match="not finite"):
        manifold.analyse(network, manifold.Options())


def test_embeddings_are_a_circle_at_their_period_alone_and_not_once_shuffled():
    embeddings = np.random.default_rng(0).normal(size=(300, 16))
    embeddings[:, :2] += 8 * wave(2 * np.pi * np.arange(300) / 10)
    at = {period: manifold.analyse_embeddings(embeddings, manifold.Options(period)) for period in (10, 12)}
    shapes = [result.figures[key]["shape"] for result in at.values() for key in ("cloud", "shuffled")]
    assert shapes == ["circle", None, None, None]
    assert at[12].metrics["cka_circle"] < 0.05
    assert_pictures_ready_for_a_paper(at[10].draw(), 1)
    assert numscope.probe(embeddings, "manifold").to_frame().loc["numbers", "shape"] == "circle"


def test_a_missing_extra_gets_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "ripser", None)
    with pytest.raises(UserError, match="pip install ripser"):
        manifold.check_ready()
