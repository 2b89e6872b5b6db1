import json
import re
import subprocess
import sys

import pytest

from numscope.__main__ import main
from numscope.errors import UserError
from numscope.experiment.config import DEFAULTS
from numscope.experiment.config_files import BUNDLED, load_config

TEXT = "# résumé\nmodel:\n  arch: gdn\noptim:\n  lr: 3e-4\ntrain:\n  tokens: 1e6\nwandb:\n  # name: x\n"


def test_later_configs_and_then_flags_win(tmp_path):
    (tmp_path / "mine.yaml").write_text("model.depth: 5\nseed: 2\n")
    config = load_config(["paper/text", tmp_path / "mine.yaml"], {"seed": "7"})
    assert (config.model.width, config.model.depth, config.seed) == (1024, 5, 7)


def test_another_parent_does_not_inherit_the_step_of_the_first(tmp_path):
    (file := tmp_path / "branch.yaml").write_text("init: {run: /runs/a, step: 5}")
    assert load_config(["laptop/text", file], {"init.run": "/runs/a"}).init.step == 5
    assert load_config(["laptop/text", file], {"init.run": "/runs/b"}).init.step is None
    assert load_config(["laptop/text", file], {"init.run": "/runs/b", "init.step": 7}).init.step == 7


@pytest.mark.parametrize("arch", ["transformer", "gdn"])
def test_a_later_architecture_replaces_a_hybrid(tmp_path, arch):
    (file := tmp_path / "hybrid.yaml").write_text("model: {arch: hybrid, layers: [gdn, transformer]}")
    assert load_config(["laptop/text", file]).model.arch == "hybrid"
    assert load_config(["laptop/text", file], {"model.arch": arch}) == load_config(
        ["laptop/text"], {"model.arch": arch}
    )


def test_a_later_hybrid_replaces_an_architecture(tmp_path):
    (file := tmp_path / "lstm.yaml").write_text("model: {arch: lstm}")
    assert load_config([file], {"model.layers": "gdn,transformer"}).model.mixers == ["gdn", "transformer"]


def test_the_budget_given_last_counts():
    assert load_config(["paper/text"]).steps == 19_074
    assert load_config(["paper/text"], {"train.steps": "10"}).steps == 10
    assert load_config(["laptop/text"], {"train.tokens": "1e4", "train.batch": 2, "data.context": 10}).steps == 500


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_config_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "c.yaml").write_text(TEXT, encoding=encoding, newline=newline)
    config = load_config([tmp_path / "c.yaml"])
    assert (config.model.arch, config.optim.lr, config.train.tokens) == ("gdn", 3e-4, 1_000_000)


@pytest.mark.parametrize("name", ["1e3", "007", "yes", "a: b", "[x]", "$(id) 'q'"])
def test_a_name_stays_text(name):
    assert load_config(["laptop/text"], {"wandb.name": name}).wandb.name == name


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model.widht 8", "There is no key model.widht. Did you mean model.width?"),
        ("--lr 0.1", "Did you mean optim.lr?"),
        ("--train.lr 0.1", "Did you mean optim.lr?"),
        ("--model gdn", "Did you mean model.arch"),
        ("--optim.name moun", "'adamw' or 'muon'"),
        ("--model.width wide", "model.width cannot be 'wide'"),
        ("--model.width 6.5", "integer"),
        ("--model.width null", "integer"),
        ("--model.width 30", "multiple of model.heads"),
        ("--model.kv_heads 3", "multiple of model.kv_heads"),
        ("--model.width 12", "must be even"),
        ("--model.depth 0", "model.depth cannot be"),
        ("--optim.lr -1", "greater than 0"),
        ("--optim.lr .nan", "optim.lr cannot be"),
        ("--optim.warmup 100", "less than or equal to 1"),
        ("--train.steps 5 --train.tokens 5", "one of train.steps and train.tokens"),
        ("--train.devices 64", "a row to each"),
        ("--data.task addition --data.perturbation unigram", "is for text"),
        ("--data.perturbation context-128", "cuts nothing"),
        ("--seed", "needs a value"),
        ("laptop/txet", "Did you mean laptop/text?"),
    ],
)
def test_a_mistake_is_one_line_that_names_it(flags, message, capsys):
    assert main(["inspect", "laptop/text", *flags.split()]) == 2
    output = capsys.readouterr()
    assert message in output.err and output.err.count("\n") == 1 and not output.out


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "needs lines"),
        (b"- a\n", "needs lines"),
        (b"model:\n\twidth: 3\n", "line 2"),
        (b"model: {width: 32}\nmodel: {depth: 3}\n", "line 2: model is given twice"),
        (b"modle: {width: 32}\n", r"modle.width in .*c.yaml. Did you mean model.width"),
        (b"# caf\xe9\nseed: 1\n", "UTF-8"),
        (b"seed: true\n", "integer"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, content, message):
    (tmp_path / "c.yaml").write_bytes(content)
    with pytest.raises(UserError, match=message):
        load_config([tmp_path / "c.yaml"])


@pytest.mark.parametrize("command", ["train", "baseline"])
def test_help_sets_every_key_apart_from_its_description(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    listed = re.findall(r"^  --(\S+) {2,}[A-Za-z]", capsys.readouterr().out.partition("config keys")[2], re.MULTILINE)
    assert listed == list(DEFAULTS) if command == "train" else "baseline.vocabulary" in listed


def test_help_does_not_wait_for_pydantic_or_torch():
    words = [sys.executable, "-P", "-X", "importtime", "-m", "numscope", "train", "--help"]
    imported = re.findall(r"\| +(\S+)$", subprocess.run(words, capture_output=True, text=True).stderr, re.MULTILINE)
    assert "numscope.experiment.config" in imported and not {"pydantic", "torch"} & set(imported)


def test_help_shows_a_default_of_zero_and_none_for_a_switch(capsys):
    with pytest.raises(SystemExit):
        main(["probe", "--help"])
    said = " ".join(capsys.readouterr().out.split())
    assert "the picture holds out. [0]" in said and "[False]" not in said


def test_every_bundled_config_loads():
    names = [
        f"{path.parent.name}/{path.stem}" for size in ("laptop", "paper") for path in (BUNDLED / size).glob("*.yaml")
    ]
    assert len(names) >= 6 and all(load_config([name]).steps > 0 for name in names)


@pytest.mark.parametrize("name", ["text", "addition-3digit", "addition-9digit"])
def test_the_papers_configs_have_the_authors_shape(name):
    model = load_config([f"paper/{name}"]).model
    assert (model.width, model.depth, model.heads, model.kv_heads, model.mlp_width) == (1024, 12, 16, 8, 4096)


@pytest.mark.slow
def test_at_paper_size_every_architecture_is_matched_to_the_authors_transformer(capsys):
    assert main(["inspect", "paper/text", "--json"]) == 0
    sizes = json.loads(capsys.readouterr().out)["matched"]
    layer = 2 * 1024 * 1024 + 2 * 1024 * 512 + 3 * 1024 * 4096 + 2 * 1024
    assert sizes["transformer"]["total"] == 128_256 * 1024 + 12 * layer + 1024 == 320_103_424
    bodies = [size["non_embedding"] for size in sizes.values()]
    assert len(bodies) == 5 and max(bodies) <= 1.02 * min(bodies)
