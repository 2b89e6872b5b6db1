"""What a value means, in a file and as a flag, where YAML 1.1 would have guessed otherwise."""

import numpy as np
import pytest

from numscope.errors import UserError
from numscope.experiment.config import flatten
from numscope.experiment.config_files import load_config


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "c.yaml").write_text(text)
        return flatten(load_config([tmp_path / "c.yaml"]).to_dict())

    return load


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("seed", "010", 10),
        ("seed", "0_10", 10),
        ("seed", "09", 9),
        ("seed", "9_007_199_254_740_993", 2**53 + 1),
        ("train.steps", "1_000", 1000),
        ("train.steps", "1.5e3", 1500),
        ("train.steps", "1000.0", 1000),
        ("optim.lr", "1e-3", 0.001),
        ("optim.lr", "1.000", 1.0),
        ("model.rope_base", "0100", 100.0),
        ("optim.clip", "null", None),
        ("train.tokens", "1e10", 10**10),
        ("checkpoint.keep_steps", "10,1e2", [10, 100]),
        ("train.compile", "off", False),
        ("model.tie_embeddings", "Yes", True),
        *[
            ("wandb.name", name, name)
            for name in ("no", "on", "010", "1.10", "1_0", "12:30", "0x1f", "2026-13-45", "=")
        ],
        ("wandb.tags", "[no, 010, 2026-01-02]", ["no", "010", "2026-01-02"]),
    ],
)
def test_a_value_means_the_same_in_a_file_and_as_a_flag(load, key, text, value):
    for found in (load(f"{key}: {text}")[key], flatten(load_config([], {key: text}).to_dict())[key]):
        assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    ("key", "text"),
    [
        *[("train.steps", text) for text in ("1.000", "1,000,000", "1:30", "0x10", "1.25e1", "1e999999999", ".inf")],
        *[("optim.lr", text) for text in ("1:30", "0,01", "2026-01-02", "null")],
        ("optim.clip", "off"),
        ("optim.clip", "1e999"),
        ("model.mlp_ratio", ".nan"),
        ("train.compile", "2"),
    ],
)
def test_a_value_that_could_be_misread_is_refused_in_a_file_and_as_a_flag(load, key, text):
    with pytest.raises(UserError, match=f"{key} in .*c.yaml cannot be"):
        load(f"{key}: {text}")
    with pytest.raises(UserError, match=f"{key} cannot be"):
        load_config([], {key: text})


@pytest.mark.parametrize(
    "text",
    [
        "a: " + "[" * 5000,
        "model: &a {width: *a}",
        "log: {<<: 3}",
        "#" * 2**20 + "\nseed: 1",
        "seed: !!python/object/apply:os.getpid []",
        'wandb.name: "\\U99999999"',
        'data.store: "a\\0b"',
        "train.steps: {{ steps }}",
    ],
    ids=lambda text: text[:20],
)
def test_a_file_that_holds_no_settings_is_refused_by_its_name(load, text):
    with pytest.raises(UserError, match=r"c\.yaml"):
        load(text)


def test_a_key_that_is_given_dotted_and_nested_is_refused(load):
    with pytest.raises(UserError, match=r"optim\.lr is given twice in .*c\.yaml, as '0\.1' and '0\.2'"):
        load("optim.lr: 0.1\noptim: {lr: 0.2}")
    with pytest.raises(UserError, match=r"data\.addition\.base is given twice"):
        load_config([], {"data": {"addition.base": 8, "addition": {"base": 9}}})


def test_anchors_merges_and_tags_are_read(load):
    text = "checkpoint: &often {every_steps: 7}\nlog: {<<: *often, held_out_rows: 3}\noptim.lr: !!float 1e-2"
    values = load(text)
    assert (values["log.every_steps"], values["log.held_out_rows"], values["optim.lr"]) == (7, 3, 0.01)
    assert load("log: {<<: [{every_steps: 1}, {every_steps: 2}]}")["log.every_steps"] == 1
    assert load("log: {every_steps: 3, <<: {every_steps: 1}}")["log.every_steps"] == 3


def test_numpys_numbers_are_numbers():
    config = load_config([], {"seed": np.int64(3), "optim.lr": np.float32(0.5)})
    assert (config.seed, config.optim.lr, type(config.seed)) == (3, 0.5, int)
    with pytest.raises(UserError, match="seed"):
        load_config([], {"seed": True})
