from dataclasses import replace

import pytest
import torch

import numscope.testing
from numscope.errors import UserError
from numscope.experiment.config import flatten
from numscope.experiment.config_files import ignored_keys, load_config
from numscope.experiment.model_state import Plan
from numscope.experiment.traits import traits
from numscope.models.architectures import size_error
from numscope.models.config import ModelConfig
from numscope.models.language_model import LanguageModel
from numscope.sources.subjects.ours import HookedLanguageModel
from numscope.sweeps.sweep import SweepSpec
from support.plugin_files import MIXER, unload_plugin_files
from support.references import random_segments
from support.sweeps import write_yaml

SMALL = ModelConfig(width=32, heads=2, state=16, init_std=0.1)
ALL_FOUR = replace(SMALL, depth=4, layers=["mamba2", "lstm-block", "gdn", "transformer"], window=3)


def build(config, vocabulary=140):
    torch.manual_seed(0)
    return LanguageModel(config, vocabulary, context=70)


@pytest.fixture
def pooling(tmp_path):
    (tmp_path / "mine.py").write_text(
        MIXER + '\nnumscope.mixer("uneven")(lambda c, w: blocks(c, w)[1:] + blocks(c, 1)[:1])'
    )
    numscope.load_plugin(tmp_path / "mine.py")
    yield
    unload_plugin_files()


@pytest.mark.parametrize("cut", [False, True], ids=["whole rows", "segments"])
@pytest.mark.parametrize(("depth", "window"), [(1, 1), (1, 5), (3, 4)])
def test_each_layer_with_a_window_reaches_exactly_so_much_further_within_the_segment(depth, window, cut):
    model, tokens = build(replace(SMALL, depth=depth, window=window)), torch.arange(140).view(2, 70)
    ids = random_segments(2, 70) * cut
    states = model(tokens, ids)
    for time in (0, 2, 33, 69):
        (gradient,) = torch.autograd.grad(states[0, time, 0], model.embedding.weight, retain_graph=True)
        near = range(max(0, time - depth * (window - 1)), time + 1)
        assert gradient.any(1).nonzero()[:, 0].tolist() == [s for s in near if ids[0, s] == ids[0, time]]


def test_a_hybrid_with_a_window_is_causal_and_keeps_to_its_segments():
    numscope.testing.check_mixer("transformer", ALL_FOUR)


def test_the_pattern_repeats_and_a_layer_of_two_blocks_is_read_once():
    config = load_config([], {"model.layers": "mamba2, transformer", "model.depth": 4})
    model = build(config.model)
    assert [type(block.mixer).__name__ for block in model.layers] == ["Mamba2", "Mamba2", "Attention"] * 2
    assert HookedLanguageModel(model, config).exits == [model.layers[i] for i in (1, 2, 4, 5)]


def test_a_pattern_of_one_mixer_is_that_architecture():
    pattern, plain = (build(replace(SMALL, **keys)).state_dict() for keys in ({"layers": ["gdn"]}, {"arch": "gdn"}))
    torch.testing.assert_close(pattern, plain, rtol=0, atol=0)


def test_a_hybrid_is_matched_to_every_architecture_at_paper_size():
    config = load_config(["paper/addition-9digit"], {"model.layers": ["gdn", "gdn", "mamba2", "transformer"]})
    sizes = {name: count.non_embedding - 1024 for name, count in Plan.of(config).matched().items()}
    assert len(sizes) == 6 and max(sizes.values()) <= 1.02 * min(sizes.values())
    assert size_error(config.model) == pytest.approx(sizes["hybrid"] / sizes["transformer"] - 1)


def test_a_hybrid_costs_the_mean_of_its_mixers_flops_and_a_window_those_of_a_row_of_its_length():
    def flops(time=64, **keys):
        return build(replace(SMALL, **keys)).flops_per_token(time)

    assert flops(layers=["gdn", "transformer"], window=8) == (flops(arch="gdn") + flops(window=8)) / 2
    assert flops(window=8) == flops(time=8) < flops(window=100) == flops()


def test_a_plugins_mixer_joins_a_hybrid_if_its_layers_are_alike_and_cannot_ignore_a_window(pooling):
    config = load_config([], {"model.layers": ["transformer", "pooling"], "model.window": 4})
    with pytest.raises(UserError, match="No module of pooling has a `window`"):
        build(config.model.of_only("pooling"))
    assert type(build(config.model).layers[1].mixer).__name__ == "Pooling"
    assert [record.name for record in config.plugins()] == ["pooling"]
    with pytest.raises(UserError, match="not all alike"):
        build(replace(config.model, layers=["transformer", "uneven"]))


@pytest.mark.parametrize(
    ("keys", "name"),
    [
        ({"layers": "[gdn, gdn, gdn, transformer]", "depth": 8}, "hybrid (3 Gated DeltaNet + 1 attention)"),
        ({"layers": ["transformer", "mamba2"], "window": 4}, "hybrid (1 attention + 1 Mamba-2) with window 4"),
        ({"layers": ["gdn", "gdn"]}, "Gated DeltaNet"),
        ({"window": 4, "number_embedding": "random"}, "Transformer with window 4 and a random code"),
    ],
)
def test_reports_call_a_model_what_it_is(keys, name):
    assert traits(flatten(load_config([], {"model": keys}).to_dict()))["model"] == name


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"arch": "lstm", "window": 8}, "lstm has none to limit.*context-8"),
        ({"layers": ["gdn", "mamba2"], "window": 8}, r"gdn \+ mamba2 has none"),
        ({"arch": "hybrid"}, "Give model.layers"),
        ({"window": 0}, "model.window cannot be"),
        ({"layers": ["gdn", "gdn", "gdn", "transformer"]}, "model.depth of 2.*multiple of 4"),
        ({"layers": ["lstm", "transformer"]}, "Use lstm-block"),
        ({"layers": ["mlp-add", "transformer"]}, "whole network"),
        ({"layers": ["gdn", "transformer"], "arch": "mamba2"}, "Drop one"),
        ({"layers": ["gdn", "transfomer"]}, "Each of model.layers.*Did you mean transformer"),
    ],
)
def test_a_pattern_or_window_that_cannot_work_is_refused_with_the_way_out(keys, message):
    with pytest.raises(UserError, match=message):
        build(load_config([], {"model": keys}).model)


def test_a_hybrid_ignores_only_the_keys_that_all_its_mixers_ignore():
    def ignored(**keys):
        return {key for key in ignored_keys(load_config([], {"model": keys})) if key.startswith("model.")}

    by_all = {"model.number_periods", "model.lstm.init", "model.lstm.residual"}
    assert ignored(layers=["gdn", "transformer"], window=4) == by_all
    assert ignored(layers=["gdn", "mamba2"]) == by_all | {"model.positions", "model.rope_base"}
    assert "model.window" in ignored(window=10**6)


def test_patterns_can_be_an_axis_of_a_sweep(tmp_path, caplog):
    axes = {"model.layers": [["gdn", "transformer"], ["transformer", "gdn"], ["gdn"]]}
    file = write_yaml(
        tmp_path / "grid.yaml", base="laptop/addition-3digit", axes=axes, exclude=[{"model.layers": [["gdn"]]}]
    )
    runs = SweepSpec.read(file, tmp_path / "out").runs
    assert [(run.name, run.config.model.layers) for run in runs] == [
        ("gdn-transformer_seed0", ["gdn", "transformer"]),
        ("transformer-gdn_seed0", ["transformer", "gdn"]),
    ]
    assert {run.config.model.arch for run in runs} == {"hybrid"} and not caplog.messages
