import copy
import json

import numpy as np
import pytest
import torch

from numscope.analyses.ablation import Options, analyse, eval_set_for
from numscope.data.config import DataConfig
from numscope.errors import UserError
from numscope.probes import ablation, probe_embeddings
from numscope.training.evaluation import evaluate
from support.figures import assert_pictures_ready_for_a_paper
from support.subjects import PlantedNetwork, our_subject, planted_subject, planted_vocabulary, pretrained_subject
from support.training import tiny_store

N = 100
NUMBERS = np.arange(N)


@pytest.fixture(scope="module")
def echoes(tmp_path_factory):
    """A text in which each number comes several times in a row."""
    numbers = np.random.default_rng(0).integers(N, size=60).repeat(5)
    (file := tmp_path_factory.mktemp("text") / "echoes.txt").write_text(" ".join(map(str, numbers)))
    return file


def echoing(table, used):
    """Predicts the number before the space, from the columns `used` of its embedding alone."""

    def layer(states, tokens):
        return 0.5 * torch.cat([0 * states[:, :1], states[:, :-1]], dim=1) * mask

    mask = torch.zeros(table.shape[1])
    mask[used] = 1
    return planted_subject(np.pad(table, ((0, 91), (0, 0))), [layer], vocabulary=planted_vocabulary(N))


def wave(cycles):
    angles = 2 * np.pi * cycles * NUMBERS / N
    return 2 * np.column_stack([np.cos(angles), np.sin(angles)])


def noise(seed=0, width=30):
    return np.random.default_rng(seed).normal(size=(N, width))


def by_removal(result, name="verdict", score="loss"):
    return {f"{each['component']} {each['side']}": each[score][name] for each in result.figures["removals"]}


@pytest.mark.parametrize("control", ["rotated", "shuffled"])
def test_a_used_period_is_told_from_one_that_is_only_present(echoes, control):
    subject = echoing(np.hstack([wave(20), wave(25), noise()]), used=[0, 1])
    result = analyse(subject, Options(periods=(4, 5), text=echoes, control=control))
    assert_pictures_ready_for_a_paper(result.draw(), 1)
    assert by_removal(result) == {
        "T4 input": "no harm",
        "T4 output": "no harm",
        "T5 input": "used",
        "T5 output": "used",
    }
    assert all(each["spike_p"] < 0.05 for each in result.figures["removals"])
    # With the wave gone, every token is as likely as any other.
    assert result.figures["intact"]["loss"]["value"] + result.metrics["T5/input/loss"] == pytest.approx(np.log(N + 91))
    assert json.dumps(result.figures)


def test_a_used_frequency_is_told_from_one_that_is_only_present(echoes):
    table = np.hstack([wave(7), wave(13), noise()])
    result = analyse(echoing(table, used=[0, 1]), Options(frequencies=(7, 13), side="input", text=echoes))
    assert by_removal(result) == {"k7 input": "used", "k13 input": "no harm"}


def test_a_model_that_uses_embeddings_of_pure_noise_uses_no_period(echoes):
    options = Options(periods=(5, 10), text=echoes, context=32, rows=8)
    verdicts = [by_removal(analyse(echoing(noise(seed, 12), slice(None)), options)).values() for seed in range(12)]
    assert sum("used" in each for each in verdicts) <= 2
    assert any("no spike" in each for each in verdicts)  # the removals do hurt


@pytest.mark.parametrize("control", ["rotated", "shuffled"])
def test_a_model_that_only_copies_can_use_its_spike_and_the_table_warns_of_that(echoes, control):
    copier = echoing(0.7 * np.hstack([wave(20), noise(width=12), np.zeros((N, 18))]), slice(None))
    result = analyse(copier, Options(periods=(5,), side="input", text=echoes, control=control))
    assert_pictures_ready_for_a_paper(result.draw(), 1)
    assert by_removal(result) == {"T5 input": "used"}
    notes = " ".join(result.tables[0].sheet.notes)
    assert "only copies" in notes and ("random directions" in notes) == (control == "rotated")


def test_a_sum_and_its_mirror_image_are_resampled_as_one():
    subject = our_subject("mlp-add", tie_embeddings=False, data=DataConfig(task="modular", context=2), batch=1000)
    change = analyse(subject, Options(frequencies=(3,), side="input")).figures["removals"][0]["loss"]["change"]
    both = subject.task.held_out(1)["held_out"]
    subject.task.held_out = lambda rows: {"held_out": both[both.tokens[:, 0] <= both.tokens[:, 1]]}
    half = analyse(subject, Options(frequencies=(3,), side="input")).figures["removals"][0]["loss"]["change"]
    assert change["high"] - change["low"] == pytest.approx(half["high"] - half["low"], rel=0.1)
    with pytest.raises(UserError, match="Leave out --rows"):
        analyse(subject, Options(rows=8))


def test_frequencies_that_make_up_the_whole_table_are_each_found_used(echoes):
    table = np.hstack([wave(7), wave(13), wave(31), 0.01 * noise()])
    result = analyse(echoing(table, slice(None)), Options(frequencies=(7, 13, 31), side="input", text=echoes))
    assert set(by_removal(result).values()) == {"used"}


@pytest.mark.parametrize("period", [2, 5, 7, 10])
def test_a_component_is_the_class_means_and_a_random_one_has_its_size_and_rank(period):
    table, waves = 3 + noise(), ablation.period_waves(N, period)
    real = ablation.component(table, waves)
    means = np.array([table[NUMBERS % period == n % period].mean(axis=0) for n in NUMBERS])
    np.testing.assert_allclose(real, means - table.mean(axis=0), atol=1e-12)
    if N % period == 0:
        assert np.sum(real**2) == pytest.approx(probe_embeddings(table, periods=[period]).periods[period].phi)
    for control in (ablation.rotated, ablation.shuffled):
        random = control(table, waves, np.random.default_rng(1))
        assert np.linalg.norm(random) == pytest.approx(np.linalg.norm(real))
        assert np.linalg.matrix_rank(random) == np.linalg.matrix_rank(real) == period - 1
        assert abs(np.sum(random * real)) < 0.5 * np.sum(real**2)


@pytest.mark.parametrize("k", [7, 50])
def test_removing_a_frequency_leaves_the_rest_of_the_spectrum(k):
    table = noise()
    expected = np.fft.rfft(table, axis=0)
    expected[k] = 0
    without = table - ablation.component(table, ablation.frequency_waves(N, k / N))
    np.testing.assert_allclose(np.fft.rfft(without, axis=0), expected, atol=1e-10)


def without_parity(rows):
    rows = rows.clone()
    even, odd, mean = rows[::2].mean(0), rows[1::2].mean(0), rows.mean(0)
    rows[::2] -= even - mean
    rows[1::2] -= odd - mean
    return rows


@pytest.mark.parametrize(("kind", "settings"), [("gpt2", {}), ("granite", {"logits_scaling": 4.0})])
def test_each_side_equals_a_model_that_is_untied_and_changed_by_hand(kind, settings):
    subject = pretrained_subject(kind, tie_word_embeddings=True, **settings)
    before, ids = copy.deepcopy(subject.model.state_dict()), list(subject.number_ids)
    subject.batch = 2
    figures = analyse(subject, Options(periods=(2,), rows=3, context=24)).figures
    assert figures["tied"] and all(map(torch.equal, before.values(), subject.model.state_dict().values()))

    batch = eval_set_for(subject, None, 3, 24).batch
    for removal in figures["removals"]:
        model = copy.deepcopy(subject.model).requires_grad_(False)
        module = model.get_input_embeddings() if removal["side"] == "input" else model.get_output_embeddings()
        module.weight = torch.nn.Parameter(module.weight.clone(), requires_grad=False)
        module.weight[ids] = without_parity(module.weight[ids])
        logits = model(torch.from_numpy(batch.tokens)).logits
        loss = torch.nn.functional.cross_entropy(logits.mT, torch.from_numpy(batch.labels)).item()
        assert removal["loss"]["change"]["value"] == pytest.approx(loss - figures["intact"]["loss"]["value"], abs=1e-5)


def test_the_whole_model_scores_as_in_training_at_any_batch_size():
    subject = our_subject("mlp-add", tie_embeddings=False, data=DataConfig(task="modular", context=2), batch=1000)
    options = Options(frequencies=(3,))
    result, logged = analyse(subject, options), evaluate(subject.model, subject.task, rows=1, micro_batch=1000)
    intact = result.figures["intact"]
    assert intact["loss"]["value"] == pytest.approx(np.divide(*logged["held_out/loss_numbers"]))
    assert intact["accuracy"]["value"] == pytest.approx(100 * np.divide(*logged["held_out/exact_match"]))
    assert intact["accuracy"]["value"] > 0
    subject.batch = 300
    assert analyse(subject, options).metrics == pytest.approx(result.metrics, abs=1e-6)


@pytest.mark.parametrize("arch", ["transformer", "lstm", "lstm-block", "mamba2", "gdn"])
def test_batch_size_changes_no_loss(arch):
    subject, options = our_subject(arch, depth=1), Options(periods=(5,), rows=2, side="input")
    together = analyse(subject, options).metrics
    subject.batch = 1
    assert analyse(subject, options).metrics == pytest.approx(together, abs=1e-5)


def test_an_answer_of_many_tokens_is_right_only_as_a_whole():
    subject = our_subject()
    vocabulary = subject.task.vocabulary
    head = np.eye(len(vocabulary))[:, [vocabulary.separator_id]]  # so only an answer's last label is right
    subject.network = PlantedNetwork(np.ones_like(head), [lambda states, _: states], head)
    intact = analyse(subject, Options(periods=(2,), rows=4, side="output")).figures["intact"]
    problems = np.sum(subject.task.held_out(4)["held_out"].labels == vocabulary.separator_id)
    assert intact["accuracy"] == {"value": 0, "count": problems}


def test_with_a_token_a_digit_periods_2_and_5_remain():
    subject = pretrained_subject(numbers=10)
    figures = analyse(subject, Options(rows=2, context=24, side="output")).figures
    assert [each["component"] for each in figures["removals"]] == ["T2", "T5"]
    assert "T = 10 is left out" in figures["notes"][0]
    with pytest.raises(UserError, match="only the numbers 0 to 9"):
        analyse(subject, Options(periods=(10,)))


def test_every_number_of_a_short_text_is_scored_once(tmp_path):
    (file := tmp_path / "text.txt").write_text("a 1 b 22 c 33 and 4, then words alone for a while, and 55")
    subject = pretrained_subject()
    batch = eval_set_for(subject, file, None, 8).batch
    assert [subject.decode([id_]) for id_ in batch.labels[batch.labels >= 0]] == ["1", "22", "33", "4", "55"]
    assert (batch.tokens[:, 0] == 0).all() and batch.tokens.shape[1] == 8


@pytest.mark.parametrize("perturbation", ["none", "unigram"])
def test_a_controlled_corpus_is_not_passed_off_as_plain_text(tmp_path, perturbation):
    data = DataConfig(store=str(tiny_store(tmp_path / "store")), perturbation=perturbation, context=16)
    assert ("perturbed" in eval_set_for(our_subject(data=data), None, 4, None).name) == (perturbation != "none")


def test_a_mistake_is_named(tmp_path):
    (file := tmp_path / "words.txt").write_text("a")
    with pytest.raises(UserError, match="no number tokens to predict"):
        analyse(pretrained_subject(), Options(text=file))
    with pytest.raises(UserError, match="reads only arithmetic"):
        analyse(our_subject(), Options(text=file))
    with pytest.raises(UserError, match="which is no file"):
        Options(text=tmp_path / "missing.txt")
    with pytest.raises(UserError, match="--draws must be from 19"):
        Options(draws=5)
    wordy = pretrained_subject()
    wordy.number_ids = ()
    with pytest.raises(UserError, match="no number tokens, so"):
        analyse(wordy, Options())
