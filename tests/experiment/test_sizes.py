"""The sizes between laptop/ and paper/ follow the rule in docs/sizes.md, and their sweeps are what it says."""

import pytest

from numscope.analyses.comparison.published import _entries
from numscope.core.formatting import count
from numscope.experiment.config import DEFAULTS, flatten, is_operational
from numscope.experiment.config_files import load_config
from numscope.experiment.model_state import count_parameters
from numscope.experiment.traits import traits
from numscope.models.architectures import size_error
from numscope.sweeps.sweep import SweepSpec
from support.manual import ROOT

STEPS_DOWN = {"medium": 1, "small": 2}
HALVED = ("model.width", "model.heads", "model.kv_heads", "data.context", "train.batch")


def changed_keys(old, new):
    old, new = DEFAULTS | flatten(old), DEFAULTS | flatten(new)
    return {key: (old[key], new[key]) for key in DEFAULTS if old[key] != new[key] and not is_operational(key)}


@pytest.mark.parametrize("task", ["text", "addition-3digit", "addition-9digit"])
@pytest.mark.parametrize("size", STEPS_DOWN)
def test_a_size_is_the_papers_config_under_the_rule_and_differs_in_nothing_else(size, task):
    paper, k = flatten(load_config([f"paper/{task}"]).to_dict()), STEPS_DOWN[size]
    rule = {key: paper[key] / 2**k for key in HALVED} | {
        "model.depth": paper["model.depth"] - 3 * k,
        "train.tokens": paper["train.tokens"] / 8**k,
        "optim.lr": paper["optim.lr"] * 2**k,
    }
    if task != "text":
        rule["data.addition.vocabulary"] = "compact"
    elif size == "small":
        rule["data.sampling"] = "balanced"
    changed = changed_keys(paper, load_config([f"{size}/{task}"]).to_dict())
    assert {key: new for key, (_, new) in changed.items()} == rule


@pytest.mark.slow
@pytest.mark.parametrize("size", STEPS_DOWN)
def test_a_table_has_each_published_line_at_one_size_on_enough_text(size, tmp_path):
    sweep = SweepSpec.read(f"sweeps/{size}-text-table", tmp_path)
    lines = [traits(flatten(run.entry.config), run.baseline and run.baseline.method) for run in sweep.runs]
    published = [line for line in _entries() if line[0] == "text"]
    ours = ("text", "counts by position", "original")
    assert sorted(tuple(filter(None, line.values())) for line in lines) == sorted([*published, ours])

    config, recipe = load_config([f"{size}/text"]), sweep.preparations[0].recipe
    models = [run.config for run in sweep.runs if not run.baseline]
    changed = {key for model in models for key in changed_keys(config.to_dict(), model.to_dict())}
    assert changed == {"model.arch", "optim.name", "data.perturbation"}
    assert max(abs(size_error(model.model)) for model in models) < 0.01
    assert recipe.vocab == 2**17 / 4 ** STEPS_DOWN[size]
    assert recipe.max_tokens - 10**7 > config.steps * config.tokens_per_step  # at most 10M are held out
    assert f"| {count(count_parameters(config, recipe.vocab).total)} |" in (ROOT / "docs/sizes.md").read_text()


def test_the_ladder_reads_one_store_in_one_way(tmp_path):
    configs = [run.config for run in SweepSpec.read("sweeps/scaling", tmp_path).runs]
    assert [config.model.width for config in configs] == [64, 256, 512, 1024]
    assert len({(config.data.store, config.data.sampling) for config in configs}) == 1
    first_of_the_paper = SweepSpec.read("sweeps/architectures", tmp_path).runs[0].config
    assert not changed_keys(first_of_the_paper.to_dict(), configs[-1].to_dict())
