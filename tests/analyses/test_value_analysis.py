import json
import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from numscope.analyses.value import Options, analyse
from numscope.analyses.value.experiments import ProblemSet, parse_answer
from numscope.data.addition import is_held_out
from numscope.data.config import AdditionConfig, DataConfig
from numscope.errors import UserError
from support.figures import assert_pictures_ready_for_a_paper
from support.subjects import our_subject, planted_subject, planted_vocabulary, pretrained_subject

VALUE, CONSTANT, RESULT, LINEAR, ONE, STOP = range(6)
PIECES = planted_vocabulary().pieces
EQUALS, MINUS = PIECES.index("="), PIECES.index("-")
PROBES_ONLY = ("subtraction", "prefix", "mlp", "patching", "steering")


def adder():
    """A number's token holds its log₂. Layer 2 writes the result's from "=" on, and layer 4 says the nearest number."""
    n = np.arange(1000)
    embedding, head = np.zeros((2, len(PIECES), 16))
    embedding[1:1000, VALUE], embedding[:, CONSTANT] = np.log2(n[1:]), 1e5
    head[:1000, LINEAR], head[:1000, ONE], head[-1, STOP] = 2 * n, -(n**2), 1e7

    def add(states, tokens):
        signs = (tokens < 1000) * (1 - 2 * (tokens == MINUS).cumsum(1))
        total = (signs * states[..., VALUE].exp2()).cumsum(1)
        states = states.clone()
        states[..., RESULT] = torch.where((tokens == EQUALS).cumsum(1) > 0, total.clamp(min=1).log2(), 0)
        return states

    def say(states, tokens):
        states = states.clone()
        states[..., LINEAR], states[..., ONE] = states[..., RESULT].exp2(), 1
        states[..., STOP] = ((tokens == EQUALS).cumsum(1) > 0) & (tokens < 1000)
        return states

    def keep(states, tokens):
        return states

    return planted_subject(embedding, [keep, add, keep, say], head=head)


@pytest.fixture(scope="module")
def added():
    return analyse(adder(), Options(digits=(2,), pairs=100, trials=20, window=1, delta=1, ridge=1e-4, skip=("mlp",)))


def within_length(target):
    return [layer["within_length"]["value"] for layer in target["layers"]]


@pytest.mark.parametrize("operation", ["probes", "subtraction"])
def test_each_value_is_found_from_the_layer_that_holds_it(added, operation):
    probed = added.figures[operation]
    assert probed["answers"]["exact"] == probed["answers"]["asked"] == 100
    for name, expected in {
        "first": [1] * 5,
        "second": [1] * 5,
        "result": [0, 0, 1, 1, 1],
        "answer": [0, 0, 1, 1, 1],
    }.items():
        target = probed["targets"][name]
        assert target["prompts"] == [80, 10, 10]
        assert within_length(target) == pytest.approx(expected, abs=1e-4)
        assert [layer["ridge"]["aacc"] == 1 for layer in target["layers"]] == expected
        assert target["layers"][target["best_layer"]]["control"]["r2"] < 0.3


def test_a_state_that_knows_nothing_does_no_better_than_its_control():
    figures = analyse(adder(), Options(digits=(2,), pairs=1000, skip=PROBES_ONLY[1:])).figures
    for operation in ("probes", "subtraction"):
        for name in ("result", "answer"):
            blind = figures[operation]["targets"][name]["layers"][0]
            assert 0.5 < blind["ridge"]["mse"] / blind["control"]["mse"] < 2


def test_patching_finds_the_layer_at_which_the_operand_moves_to_the_last_token(added):
    effects = {}
    for patch in added.figures["patching"]["patches"]:
        assert patch["effect"]["prompts"] == 20
        effects.setdefault(patch["token"], []).append(patch["effect"]["mean"]["value"])
    assert effects == {"a1": [1, 1, 0, 0, 0], "after a": [0] * 5, "b": [0] * 5, "last": [0, 0, 1, 1, 1]}


def test_a_step_of_one_along_the_probe_doubles_or_halves_the_answer_and_the_controls_do_not(added):
    found = {(s["first_layer"], s["direction"], s["delta"]): s["effect"] for s in added.figures["steering"]["steers"]}
    for delta in (1, -1):
        assert found[3, "probe", delta]["log2_shift"]["value"] == pytest.approx(delta, abs=0.01)
        assert found[3, "probe", delta]["moved_with"]["value"] == 1
        assert found[3, "random", delta]["moved_with"]["high"] < 0.9
        assert found[3, "state", delta]["unchanged"] == found[1, "probe", delta]["unchanged"] == 20


def test_the_steps_of_a_window_add_up():
    options = Options(digits=(2,), pairs=50, trials=5, window=2, delta=0.5, skip=PROBES_ONLY[:-1])
    steers = analyse(adder(), options).figures["steering"]["steers"]
    upward = [steer for steer in steers if (steer["direction"], steer["delta"]) == ("probe", 0.5)]
    assert [(steer["first_layer"], steer["last_layer"]) for steer in upward] == [(1, 2), (2, 3), (3, 4)]
    assert [steer["effect"]["log2_shift"]["value"] for steer in upward[:2]] == pytest.approx([0.5, 1], abs=0.01)


def test_the_result_is_plain_json_with_the_control_in_its_first_table(added):
    json.dumps(added.figures, allow_nan=False)
    assert {"R²", "control R²", "within length"} <= set(added.tables[0].sheet.header)
    assert added.metrics["exact"] == 1
    frame = added.to_frame()
    assert frame.loc["addition", "result"]["within_length.value"].tolist() == pytest.approx([0, 0, 1, 1, 1], abs=1e-4)


@pytest.mark.slow
def test_the_page_has_a_picture_of_each_part_and_a_table_of_every_layer(added):
    sections = added.draw()
    assert_pictures_ready_for_a_paper(sections, 4)
    assert [len(section.sheet.lines) for section in sections[-2:]] == [4 * 5, 4 * 2 * 3]


def test_a_prefix_is_read_at_each_digit_of_the_operand():
    vocabulary = planted_vocabulary(10)

    def read_digits(states, tokens):
        states, so_far = states.clone(), torch.zeros(len(tokens))
        for place, token in enumerate(tokens.T):
            so_far = torch.where(token < 10, 10 * so_far + token, 0)
            states[:, place, 0] = so_far.clamp(min=1).log2()
        return states

    subject = planted_subject(np.zeros((len(vocabulary), 2)), [read_digits], vocabulary=vocabulary)
    skip = tuple(set(PROBES_ONLY) - {"prefix"})
    prefixes = analyse(subject, Options(digits=(3, 8), pairs=60, skip=skip)).figures["prefixes"]
    assert list(prefixes) == list(range(1, 9))
    assert all(within_length(target) == pytest.approx([0, 1], abs=1e-4) for target in prefixes.values())


def test_noise_holds_no_value_and_answers_that_are_no_number_are_counted():
    noise = torch.from_numpy(np.random.default_rng(0).normal(size=(100_003, 8))).float()

    def scramble(states, tokens):
        return noise[(tokens * 7919 ** (1 + torch.arange(tokens.shape[1]) % 3)).cumsum(1) % len(noise)]

    head = np.zeros((len(PIECES), 8))
    head[PIECES.index("x"), 0], head[PIECES.index("y"), 0] = 1, -1
    subject = planted_subject(np.zeros_like(head), [scramble], head=head)
    result = analyse(subject, Options(digits=(6, 9), pairs=200, trials=10, skip=PROBES_ONLY[:3]))
    probed, patching, steering = (result.figures[key] for key in ("probes", "patching", "steering"))
    assert probed["answers"]["no_number"] == 400
    assert probed["targets"].pop("answer") is None
    for target in probed["targets"].values():
        assert target["layers"][1]["within_length"]["low"] <= 0
        assert target["layers"][1]["ridge"]["r2"] < 0.1
    assert (patching["no_number"], patching["patches"]) == (10, [])
    assert (steering["no_number"], steering["steers"], steering["target"]) == (10, [], "result")
    assert "400 are no number" in " ".join(result.tables[0].sheet.notes)


@pytest.mark.parametrize("operation", ["addition", "subtraction"])
def test_no_pair_is_in_two_splits_in_either_order_and_only_held_out_pairs_are_tested(operation):
    problem_set = ProblemSet(adder(), "{a}+{b}=", AdditionConfig(digits=10, operation=operation), seed=0)
    a, b, length, split = problem_set.split_pairs([2, 10], 1000)
    assert len({frozenset(pair) for pair in zip(a, b, strict=True)}) == len(a) == 2000
    assert np.bincount(split).tolist() == [1600, 200, 200]
    assert (is_held_out(a, b, operation) == (split > 0)).all()
    assert all(len(str(x)) == len(str(y)) == size for x, y, size in zip(a, b, length, strict=True))
    assert problem_set.result(a, b).min() > 0


def test_an_answer_is_the_number_that_comes_first_and_stands_alone():
    read = {" 46.\n": 46, "1,234, so": 1234, " -7 and": -7, "\n0.5)": 0.5, "46\n- next": 46, "46.": 46}
    assert {text: parse_answer(text, False) for text in read} == read
    for text in ("", "The sum is 46", " 12 + 34 = 46", " 3 million", "1,23.", "1.2.3 ", " 4600", "4,"):
        assert math.isnan(parse_answer(text, False)), text
    assert parse_answer(" 4600", True) == 4600


def leaves(figures):
    if isinstance(figures, dict | list):
        for part in figures.values() if isinstance(figures, dict) else figures:
            yield from leaves(part)
    elif isinstance(figures, int | float):
        yield figures


@pytest.mark.parametrize("make", [our_subject, pytest.param(pretrained_subject, marks=pytest.mark.slow)])
def test_the_batch_size_changes_nothing(make):
    options, subject = Options(digits=(2, 4), pairs=30, trials=6, stride=2, skip=PROBES_ONLY[:3]), make()
    small, large = (analyse(replace(subject, batch=batch), options).figures for batch in (3, 64))
    assert list(leaves(small)) == pytest.approx(list(leaves(large)), rel=1e-3, abs=1e-4)


@pytest.mark.parametrize(
    "config",
    [
        AdditionConfig(3, "bounded-sum"),
        AdditionConfig(4, min_digits=3, base=12, operation="subtraction", reversed=True),
    ],
)
def test_the_defaults_adapt_to_an_arithmetic_run_and_say_so(config):
    subject = our_subject(data=DataConfig(task="addition", context=32, addition=config))
    figures = analyse(subject, Options(pairs=50, trials=3, skip=("mlp",))).figures
    assert figures["digits"] == [config.digits - 1, config.digits]
    assert figures["probes"]["operation"] == config.operation
    assert (figures["subtraction"], figures["patching"]["digits"]) == (None, config.digits)
    assert f"{config.digits - 1} to {config.digits} digits" in figures["notes"][0]


def test_the_default_prompt_ends_in_a_space_only_where_that_is_a_token_of_its_own(added):
    assert added.figures["probes"]["template"] == "We have {a} + {b} = "
    vocabulary = planted_vocabulary()
    vocabulary = replace(vocabulary, pieces=(*vocabulary.pieces, " 12"))
    subject = planted_subject(np.ones((len(vocabulary), 2)), [lambda states, _: states], vocabulary=vocabulary)
    figures = analyse(subject, Options(digits=(2,), pairs=50, skip=PROBES_ONLY)).figures
    assert figures["probes"]["template"] == "We have {a} + {b} ="


def test_a_users_template_is_read_at_its_own_operands_and_its_braces_are_text():
    options = Options(template="{x} {b} plus {a}=", digits=(2,), pairs=50, skip=PROBES_ONLY[1:])
    figures = analyse(adder(), options).figures
    assert figures["probes"]["answers"]["exact"] == 50
    assert within_length(figures["probes"]["targets"]["first"]) == pytest.approx([1] * 5, abs=1e-4)
    assert figures["subtraction"] is None


@pytest.mark.parametrize(
    ("make", "given", "cause"),
    [
        (adder, {"template": "{a} + 1 ="}, "for the operands"),
        (adder, {"subtraction_template": "{a} - {b}"}, "run into"),
        (adder, {"template": "{a} plüs {b} ="}, "cannot spell"),
        (adder, {"digits": (0,)}, "from 1 to 15"),
        (adder, {"delta": math.nan}, "above 0"),
        (adder, {"digits": (2,), "pairs": 20}, "Raise --pairs"),
        (our_subject, {"digits": (10,)}, "1 to 9 digits, not 10"),
        (our_subject, {"template": "{a} plus {b} is"}, "knows only the prompt"),
    ],
)
def test_bad_input_is_named(make, given, cause):
    with pytest.raises(UserError, match=cause):
        analyse(make(), Options(**given))


def test_by_default_a_wide_model_gets_twice_as_many_training_prompts_as_its_width():
    embedding = np.random.default_rng(0).normal(size=(len(PIECES), 440))
    subject = planted_subject(embedding, [lambda states, _: states])
    figures = analyse(subject, Options(digits=(3,), skip=PROBES_ONLY)).figures
    assert figures["probes"]["targets"]["first"]["prompts"] == [880, 110, 110]
