"""Every way of posing a problem, against one written with strings."""

import zlib
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from numscope.data.addition import AdditionTask
from numscope.data.batch import IGNORE
from numscope.data.config import AdditionConfig
from numscope.errors import UserError


@st.composite
def configs(draw):
    digits, sampling = draw(st.integers(2, 12)), draw(st.sampled_from(["by-length", "bounded-sum"]))
    carries = draw(st.booleans())
    return AdditionConfig(
        digits=digits,
        sampling=sampling,
        min_digits=draw(st.integers(2, digits)) if sampling == "by-length" else 1,
        token_digits=draw(st.integers(1, 3)),
        grouping=draw(st.sampled_from(["left", "right"])),
        padded=draw(st.booleans()),
        reversed=draw(st.booleans()),
        base=draw(st.sampled_from([7, 10, 11, 12, 16])),
        operation=draw(st.sampled_from(["addition", "subtraction"])),
        carries=carries,
        carry_group=None if carries else draw(st.sampled_from([None, 1, 2])),
    )


def written(config, number, most_digits):
    text, size = np.base_repr(number, config.base).lower(), config.token_digits
    while config.padded and (len(text) < most_digits or len(text) % size):
        text = "0" + text
    if config.grouping == "left":
        return [text[i : i + size] for i in range(0, len(text), size)]
    return [text[max(0, i - size) : i] for i in range(len(text), 0, -size)][::-1]


def problems(task, batch):
    """Each problem's operands, its pieces and those of its labels, in reading order."""
    pieces, end = task.vocabulary.pieces, task.vocabulary.separator_id
    for tokens, labels, segments in zip(batch.tokens, batch.labels, batch.segments, strict=True):
        for segment in np.unique(segments):
            own = [pieces[token] for token in tokens[segments == segment] if token != end]
            a, b = "".join(own).partition("=")[0].split(task.sign)
            targets = [pieces[label] for label in labels[segments == segment] if label != IGNORE]
            yield int(a, task.config.base), int(b, task.config.base), own, targets


def carrying_places(config, a, b):
    """As at school."""
    places, carry, sign = [], 0, 1 if config.operation == "addition" else -1
    for place in range(config.digits):
        (a, x), (b, y) = divmod(a, config.base), divmod(b, config.base)
        if carry := (x + sign * y + carry) // config.base:
            places.append(place)
    return places


@given(configs())
@settings(max_examples=120, derandomize=True, deadline=None)
def test_problems_are_true_and_written_as_the_options_say(config):
    task = AdditionTask(config, rows=6, context=60, seed=0)
    for a, b, pieces, targets in problems(task, task.batch(0)):
        result = a + b if config.operation == "addition" else a - b
        grows = config.sampling == "by-length" and config.operation == "addition"
        assert 0 <= result < config.base ** (config.digits + grows)
        assert all(config.min_digits <= len(np.base_repr(n, config.base)) <= config.digits for n in (a, b))
        answer = written(config, result, config.digits + grows)[:: -1 if config.reversed else 1]
        left, right = (written(config, n, config.digits) for n in (a, b))
        assert pieces == [*left, task.sign, *right, "=", *answer]
        assert targets == [*answer, "<|end_of_text|>"]
        group = config.carry_group or config.token_digits
        assert config.carries or all((place + 1) % group for place in carrying_places(config, a, b))

        ids = [id_ for id_, *_ in task.encode(f"{a}{task.sign}{b}={result}")]
        assert [task.vocabulary.pieces[id_] for id_ in ids] == pieces
        assert task.read_answer([*ids[-len(answer) :], task.vocabulary.separator_id, 1]) == result


@given(configs())
@settings(max_examples=25, derandomize=True, deadline=None)
def test_held_out_problems_are_sorted_by_length_and_by_carries(config):
    task = AdditionTask(config, rows=1, context=60, seed=0)
    kinds = task.kinds(8)
    for index, (a, b, *_) in enumerate(problems(task, task.held_out(8)["held_out"])):
        length, carries = len(np.base_repr(max(a, b), config.base)), len(carrying_places(config, a, b))
        assert [name for name, mask in kinds.items() if mask[index]] == [f"length{length}", f"carries{carries}"]
    assert {len(mask) for mask in kinds.values()} == {index + 1}


@pytest.mark.parametrize(
    "options",
    [{"token_digits": 2, "vocabulary": "llama3"}, {"base": 12}, {"base": 11, "token_digits": 1}, {"padded": True}],
)
def test_row_n_of_the_probed_embeddings_is_the_token_that_problems_use_for_n(options):
    config = AdditionConfig(**options)
    task, numbers = AdditionTask(config, rows=1, context=40, seed=0), range(config.base**config.token_digits)
    assert [task.vocabulary.pieces[i] for i in task.vocabulary.number_ids] == [
        written(config, n, 1)[0] for n in numbers
    ]
    assert {config.base, 10} <= set(task.periods)


@pytest.mark.parametrize("operation", ["addition", "subtraction"])
@pytest.mark.parametrize("groups", [{"token_digits": 1}, {"carry_group": 1}])
def test_problems_without_carries_are_uniform_among_their_kind(operation, groups):
    config = AdditionConfig(2, "bounded-sum", base=5, operation=operation, carries=False, **groups)
    task = AdditionTask(config, rows=3000, context=8, seed=0)
    trained, held_out = (
        Counter(p[:2] for p in problems(task, b)) for b in (task.batch(0), *task.held_out(500).values())
    )
    assert len(trained) + len(held_out) == 15**2 and chisquare(list(trained.values())).pvalue > 0.001


def test_the_batches_of_released_configs_never_change():
    def checksum(config):
        task = AdditionTask(config, rows=48, context=32, seed=1)
        batches = (task.batch(7), task.held_out(64)["held_out"])
        return zlib.crc32(np.array([list(vars(batch[:48]).values()) for batch in batches]).tobytes())

    assert [checksum(AdditionConfig()), checksum(AdditionConfig(3, "bounded-sum"))] == [185887498, 1899848867]


def test_a_prompt_knows_where_its_tokens_lie():
    task = AdditionTask(AdditionConfig(), rows=1, context=12, seed=0)
    assert [span for _, *span in task.encode("1234+5=")] == [[0, 3], [3, 4], [4, 5], [5, 6], [6, 7]]
    with pytest.raises(UserError, match="cannot spell ' '"):
        task.encode("1 + 2=")
    with pytest.raises(UserError, match="too long"):
        task.encode("1234567890+1=")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"digits": 18}, "digits must be from 1 to 17"),
        ({"digits": 15, "base": 16}, "digits must be from 1 to 14"),
        ({"min_digits": 10}, "min_digits must be from 1 to 9"),
        ({"min_digits": 2, "sampling": "bounded-sum"}, "needs data.addition.sampling"),
        ({"carry_group": 1}, "needs data.addition.carries false"),
        ({"carries": False, "carry_group": 0}, "carry_group must be from 1 to 17"),
        ({"base": 12, "vocabulary": "llama3"}, "no tokens for base 12"),
        ({"base": 2, "token_digits": 1, "carries": False}, "too few problems"),
    ],
)
def test_impossible_problems_are_refused(options, message):
    with pytest.raises(UserError, match=message):
        AdditionTask(AdditionConfig(**options), rows=8, context=60, seed=0).batch(0)


def test_no_held_out_subtraction_is_a_sum_that_addition_trains_on_nor_the_reverse():
    def triples(operation):
        task = AdditionTask(AdditionConfig(2, "bounded-sum", operation=operation), rows=3000, context=8, seed=0)
        batches = task.batch(0), task.held_out(300)["held_out"]
        results = {"addition": lambda a, b: a + b, "subtraction": lambda a, b: a - b}[operation]
        return [{tuple(sorted((a, b, results(a, b)))) for a, b, *_ in problems(task, batch)} for batch in batches]

    (sums, held_out_sums), (differences, held_out_differences) = triples("addition"), triples("subtraction")
    assert held_out_sums & held_out_differences and sums & differences
    assert not (held_out_sums | held_out_differences) & (sums | differences)
