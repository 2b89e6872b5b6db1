"""Runs that start from another's whole state."""

import shutil

import numpy as np
import pytest

from numscope.__main__ import main
from numscope.data.store import Store, write_store
from numscope.data.vocabulary import Vocabulary
from numscope.experiment.checkpoint import WITH_OPTIMIZER, Checkpoint
from numscope.experiment.config import Config, OptimConfig, TrainConfig
from numscope.experiment.run import Run, State, files_by_step
from numscope.experiment.run_writer import RunWriter
from numscope.training.optimizers import lr_factor
from support.training import assert_identical, command, figures, tiny_store, weights


@pytest.fixture(scope="module", autouse=True)
def _without_pages():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("numscope.analyses.embeddings.run_report.write_run_report", lambda *_: None)
        yield


@pytest.fixture(scope="module")
def parent(store, tmp_path_factory):
    """It has 12 steps, and the rate falls after the tenth."""
    out = tmp_path_factory.mktemp("parent") / "run"
    assert main(command(store, out, checkpoint__keep=1, checkpoint__keep_steps=5)) == 0
    return out


def whole_checkpoints(out):
    return list(files_by_step(RunWriter(out).checkpoints, WITH_OPTIMIZER))


def interrupt(out):
    (out / "checkpoints/step-12.safetensors").unlink()
    RunWriter(out).set_state(State.STOPPED)


def test_named_steps_and_the_last_checkpoint_before_the_decay_stay_whole(parent, store, out):
    assert whole_checkpoints(parent) == [5, 8, 12]
    interrupt(shutil.copytree(parent, out))
    assert main(command(store, out, checkpoint__keep=1)) == 0  # resumed without the key
    assert whole_checkpoints(out) == [5, 8, 12]


@pytest.mark.parametrize("decay", [0, 0.01, 0.2, 0.3, 0.9])
@pytest.mark.parametrize("steps", [1, 10, 12, 19_074])
def test_the_decay_starts_with_the_first_step_at_a_lower_rate(decay, steps):
    config = Config(optim=OptimConfig(warmup=0, decay=decay), train=TrainConfig(steps=steps))
    assert config.decay_start == sum(lr_factor(config.optim, step, steps) == 1 for step in range(steps))


@pytest.mark.parametrize(("given", "step"), [(5, 5), (0, 0), ("null", 8)])
def test_with_nothing_changed_a_branch_equals_its_parent_bit_for_bit(parent, store, out, given, step):
    assert main(command(store, out, init__run=parent, init__step=given)) == 0
    assert_identical(out, parent)
    run = Run.read(out)
    assert run.state is State.FINISHED and (run.branch.step, run.branch.changes) == (step, {})


def test_a_branch_under_another_control_parts_at_its_step_and_resumes_without_its_parent(parent, store, tmp_path):
    own = shutil.copytree(parent, tmp_path / "parent")
    keys = {"init__run": own, "init__step": 5, "data__perturbation": "unigram"}
    whole = tmp_path / "whole"
    assert main(command(store, whole, **keys)) == 0
    assert [ours == theirs for ours, theirs in zip(figures(whole), figures(parent), strict=True)].index(False) == 6

    interrupt(resumed := shutil.copytree(whole, tmp_path / "resumed"))
    shutil.rmtree(own)
    assert main(command(store, resumed, **keys)) == 0
    assert_identical(resumed, whole)


def test_the_refusal_to_extend_a_run_names_flags_that_give_the_longer_run(parent, store, tmp_path, capsys):
    assert main(command(store, parent, train__steps=16)) == 2
    flags = capsys.readouterr().err.partition("add ")[2].partition(", and")[0].split()
    assert main([*command(store, tmp_path / "extended", train__steps=16), *flags]) == 0
    assert main(command(store, tmp_path / "long", train__steps=16)) == 0  # both warm up in one step
    assert_identical(tmp_path / "extended", tmp_path / "long")


def test_a_branch_takes_its_own_rate_and_may_freeze_the_numbers(parent, store, out):
    assert main(command(store, out, init__run=parent, init__step=5, optim__lr=0.5, init__frozen=True)) == 0
    assert [row["train/lr"] for row in figures(out)[5:7]] == [0.01, 0.5]
    given = Checkpoint.open(parent / "checkpoints/step-5.safetensors").number_embeddings()
    assert np.array_equal(weights(out)["embedding.weight"][: len(given)], given)


def test_a_start_that_was_cut_short_is_made_again(parent, store, out, monkeypatch):
    def fail(*_, **__):
        raise OSError("the disk is full")

    with monkeypatch.context() as patch:
        patch.setattr("numscope.training.run.write_checkpoint", fail)
        assert main(command(store, out, init__run=parent)) != 0
    assert main(command(store, out, init__run=parent)) == 0
    assert_identical(out, parent)


def test_a_parent_is_known_by_its_content_and_not_by_its_path(parent, store, tmp_path, out, capsys):
    assert main(command(store, out, init__run=parent)) == 0
    assert main(command(store, out, init__run=shutil.copytree(parent, tmp_path / "moved"))) == 0
    shutil.rmtree(tmp_path / "moved")
    assert main(command(store, tmp_path / "moved", seed=1)) == 0
    assert main(command(store, out, init__run=tmp_path / "moved")) == 2
    assert "init.run holds another run" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model__width": 16}, "weights, and model.width is 32 there and 16 here"),
        ({"optim__name": "adamw"}, "optimizer state, and optim.name is muon there"),
        ({"train__batch": 4}, "place in the data, and train.batch is 6 there"),
        ({"init__step": 4}, "Give an init.step from [0, 5, 8, 12]"),
        ({"init__step": 12}, "its budget of 12 steps includes its parent's"),
        ({"train__steps": 8}, "starts at step 8"),
        ({"init__embeddings": "table.npy"}, "Leave out init.embeddings"),
        ({"init__run": "nowhere"}, "does not exist"),
        ({"init__run": "null", "init__step": 5}, "init.step needs init.run"),
        ({"data__task": "addition", "data__store": "null", "data__addition__digits": 3}, "32 tokens there and 1,113"),
    ],
)
def test_a_branch_that_cannot_go_on_is_refused_before_anything_is_written(parent, store, out, capsys, keys, message):
    assert main(command(store, out, **{"init__run": parent} | keys)) == 2
    assert message in capsys.readouterr().err and not out.exists()


def test_other_text_will_do_if_its_tokens_mean_the_same(parent, store, tmp_path, out, capsys):
    same = Store.open(tiny_store(tmp_path / "same", seed=1))
    old, tokens = same.vocabulary, np.array(same.train.tokens)
    renamed = Vocabulary((*old.pieces[:-2], " new", old.pieces[-1]), old.number_ids, old.digit_ids, old.separator_id)
    other = write_store(tmp_path / "other", renamed, tokens, tokens)
    assert main(command(other.path, out, init__run=parent)) == 2
    assert "token 30 is ' ww' there and ' new' here" in capsys.readouterr().err
    assert main(command(same.path, out, init__run=parent)) == 0
    assert list(Run.read(out).branch.changes) == ["data.store"]


def test_a_branch_must_have_the_same_numbers_to_probe(parent, store, tmp_path, out, capsys):
    old, tokens = Store.open(store).vocabulary, np.array(Store.open(store).train.tokens)
    fewer = Vocabulary(old.pieces, old.number_ids[:4], old.digit_ids, old.separator_id)
    assert main(command(write_store(tmp_path / "fewer", fewer, tokens, tokens).path, out, init__run=parent)) == 2
    assert "the branch's has 4, so their κ could not be compared" in capsys.readouterr().err


def test_a_branch_cannot_hold_out_pairs_that_its_parent_trained_on(tmp_path, out, capsys):
    train = ["train", "laptop/modular-addition", "--data.modular.n=7", "--wandb.mode=disabled"]
    parent = tmp_path / "parent"
    assert main([*train, "--train.steps=1", "--out", str(parent)]) == 0
    keys = ["--train.steps=2", f"--init.run={parent}", "--init.step=1", "--data.modular.held_out=0.5"]
    assert main([*train, *keys, "--out", str(out)]) == 2
    assert "pairs that its parent has trained on" in capsys.readouterr().err


def test_a_branch_of_a_branch_knows_the_seed_of_the_first_run(parent, store, tmp_path, out):
    assert main(command(store, tmp_path / "child", init__run=parent, init__step=5, seed=1)) == 0
    assert main(command(store, out, init__run=tmp_path / "child", seed=2)) == 0
    assert Run.read(out).root_seed == 0


def test_a_branch_is_never_scored_on_text_that_an_ancestor_trained_on(parent, store, tmp_path, out, capsys):
    first, other = Store.open(store), tiny_store(tmp_path / "other", seed=1)
    text = np.concatenate([first.train.tokens[:-1], first.held_out.tokens])
    more, less = (write_store(tmp_path / str(n), first.vocabulary, text[:-n], text[-n:]).path for n in (8000, 1000))
    assert main(command(other, tmp_path / "child", init__run=parent, init__step=5)) == 0
    for ancestor in (parent, tmp_path / "child"):
        assert main(command(more, out, init__run=ancestor)) == 2
        assert "74% of the text that" in capsys.readouterr().err and not out.exists()
    assert main(command(less, out, init__run=tmp_path / "child")) == 0
