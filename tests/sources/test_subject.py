import copy

import numpy as np
import pytest
import torch

from numscope.data.config import DataConfig
from numscope.errors import UserError
from numscope.sources.loading import live_subject
from numscope.sources.subjects.prompt import Edit
from support.subjects import our_subject, planted_subject, pretrained_subject

OURS = ("transformer", "lstm", "lstm-block", "mamba2", "gdn")
PROBLEMS = ("1+2=", "123456+7=", "45+678901234=", "9+9=", "1000+1000=", "77+5=")


@pytest.fixture(scope="module", params=[*OURS, "llama", "gpt2", "mamba"])
def subject(request):
    return our_subject(request.param) if request.param in OURS else pretrained_subject(request.param)


def logits_of(subject, ids):
    """By the model's own forward pass."""
    tokens = torch.tensor([ids])
    with torch.no_grad():
        if subject.config is None:
            return subject.model(tokens).logits[0]
        return subject.model(tokens, torch.zeros_like(tokens))[0] @ subject.model.head_weight.T


def test_batch_size_and_company_change_neither_states_nor_answers(subject):
    prompts, alone = [*map(subject.encode, PROBLEMS)], copy.copy(subject)
    alone.batch = 1
    vectors = np.random.default_rng(0).normal(size=(len(prompts), subject.width))
    places, edits = [[1, -1]], [Edit.steer(1, -2, vectors)]
    states, answers = subject.states(prompts, places, edits), subject.complete(prompts, edits, max_tokens=4)
    for row, prompt in enumerate(prompts):
        own = [Edit.steer(1, -2, vectors[row])]
        np.testing.assert_allclose(alone.states([prompt], places, own)[0], states[row], rtol=1e-4, atol=1e-4)
        assert alone.complete([prompt], own, max_tokens=4) == [answers[row]]


def test_an_answer_is_the_greedy_one(subject):
    prompt = subject.encode(PROBLEMS[1])
    (answer,) = subject.complete([prompt], max_tokens=5)
    assert len(answer) == 5
    assert logits_of(subject, prompt.ids + answer)[len(prompt) - 1 : -1].argmax(1).tolist() == list(answer)


def test_patching_a_token_s_embedding_gives_the_other_prompt_s_states_and_answer(subject):
    clean, changed = subject.encode("12+34="), subject.encode("98+34=")
    place = clean.last_token(0, 2)
    patch = [Edit.patch(0, place, subject.states([changed], place)[:, 0, 0])]
    assert not np.allclose(subject.states([clean]), subject.states([changed]), atol=1e-4)
    np.testing.assert_allclose(subject.states([clean], -1, patch), subject.states([changed]), atol=1e-5)
    assert subject.complete([clean], patch, max_tokens=5) == subject.complete([changed], max_tokens=5)


@pytest.mark.parametrize("arch", OURS)
def test_our_first_layer_is_the_embedding_and_the_last_precedes_the_norm(arch):
    subject = our_subject(arch, positions="learned")
    model, prompt = subject.model, subject.encode("123456+7=")
    states, tokens = subject.states([prompt], [range(len(prompt))])[0], torch.tensor([prompt.ids])
    assert states.shape == (len(prompt), 3, subject.width)
    assert (subject.widths[1] != 16) == (arch == "lstm")
    with torch.no_grad():
        first = model.embedding(tokens)[0] + (model.positions.weight[: len(prompt)] if arch == "transformer" else 0)
        np.testing.assert_allclose(states[:, 0, :16], first, atol=1e-6)
        normed = model.norm(torch.from_numpy(states[:, -1, :16]))
        np.testing.assert_allclose(normed, model(tokens, torch.zeros_like(tokens))[0], atol=1e-5)
    assert not np.allclose(normed, states[:, -1, :16], atol=0.01)


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_states_are_the_hidden_states_of_transformers_but_for_its_final_norm(kind):
    subject = pretrained_subject(kind)
    prompt, base = subject.encode("It is 1234."), subject.model.base_model
    states = subject.states([prompt], [range(len(prompt))])[0]
    with torch.no_grad():
        *inner, last = subject.model(torch.tensor([prompt.ids]), output_hidden_states=True).hidden_states
        normed = (base.norm if kind == "llama" else base.ln_f)(torch.from_numpy(states[:, -1]))
    np.testing.assert_allclose(states[:, :-1], torch.stack(inner, dim=2)[0], atol=1e-6)
    np.testing.assert_allclose(normed, last[0], atol=1e-5)


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_after_the_prompt_a_cached_model_reads_one_token_a_step(kind):
    subject, lengths = pretrained_subject(kind), []
    subject.model.get_input_embeddings().register_forward_pre_hook(lambda _, args: lengths.append(args[0].shape[1]))
    prompt = subject.encode("12+34=")
    subject.complete([prompt], max_tokens=3)
    assert lengths == [len(prompt), 1, 1]


def test_edits_do_what_their_formula_says_and_carry_on_to_later_layers():
    embedding = np.tile([3.0, 4.0], (1091, 1))
    subject = planted_subject(embedding, [lambda states, _: states, lambda states, _: 2 * states])
    prompts = [subject.encode("1+2")]

    def last_two_tokens(*edits):
        return subject.states(prompts, [[1, 2]], edits)[0].tolist()

    untouched = [[3, 4], [3, 4], [6, 8]]
    assert last_two_tokens(Edit.patch(1, 1, [1, 1])) == [[[3, 4], [1, 1], [2, 2]], untouched]
    assert last_two_tokens(*(Edit.steer(at, -1, [1, 0]) for at in (0, 1))) == [untouched, [[4, 4], [5, 4], [10, 8]]]
    assert last_two_tokens(Edit.stretch(2, 1, -5)) == [[[3, 4], [3, 4], [3, 4]], untouched]
    with pytest.raises(UserError, match="layers 0 to 2"):
        last_two_tokens(Edit.stretch(3, 1, 1))
    with pytest.raises(UserError, match="outside its prompt"):
        subject.states(prompts, 3)


def test_an_answer_ends_at_a_stop_token_or_when_the_caller_says():
    counting = np.roll(np.eye(1091), 1, axis=0)  # after a token comes the one with the next id
    subject = planted_subject(np.eye(1091), [lambda states, _: states], head=counting)
    prompts = [subject.encode("7"), subject.encode("\x0b")]
    assert subject.complete(prompts, max_tokens=4) == [(8, 9, 10, 11), (1089, 1090)]
    assert subject.complete(prompts[:1], until=lambda text: text.endswith("9")) == [(8, 9)]
    assert subject.decode((8, 9, 1090)) == "89"


def test_learned_positions_limit_a_prompt_and_its_answer():
    subject = our_subject(positions="learned", data=DataConfig(task="addition", context=12))
    assert len(subject.complete([subject.encode("1+2=")], max_tokens=99)[0]) == 9
    with pytest.raises(UserError, match=r"has 14 tokens, and .* takes 12"):
        subject.states([subject.encode("1+" * 7)])


def test_a_model_in_training_is_read_in_float32_and_left_as_it_was():
    calm = our_subject()
    model, prompts = copy.deepcopy(calm.model).train(), [calm.encode("12+34=")]
    model.compute_dtype, random_state = torch.bfloat16, torch.get_rng_state()
    live = live_subject(model, calm.config, calm.task)
    assert np.array_equal(live.states(prompts), calm.states(prompts))
    assert model.training and model.compute_dtype == torch.bfloat16
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())
    assert torch.equal(torch.get_rng_state(), random_state)


def test_a_pair_network_is_one_layer_and_reads_only_pairs():
    subject = our_subject("mlp-concat", depth=2, tie_embeddings=False, data=DataConfig(task="modular", context=2))
    prompt = subject.encode("12+34=")
    assert subject.depth == 1 and prompt.ids == (12, 34)
    assert np.array_equal(subject.states([prompt], 0)[0, 0, 0], subject.number_embeddings[12])
    assert subject.complete([prompt]) == [(int(logits_of(subject, prompt.ids)[-1].argmax()),)]
    with pytest.raises(UserError, match="numbers below 59"):
        subject.encode("59+1=")
