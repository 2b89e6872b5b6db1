import pytest
from tokenizers import pre_tokenizers

from numscope.data.tokenizer import load_tokenizer
from numscope.data.vocabulary import FEWEST_NUMBERS, number_tokens
from numscope.errors import UserError
from numscope.probes.table import MIN_ROWS
from numscope.sources.vocabularies import choose
from support.pretrained import tokenizer_of


def vocabulary(*runs):
    tokens = [form.format(number) for form, count in runs for number in range(count)]
    return {token: id_ for id_, token in enumerate(tokens)}


@pytest.mark.parametrize(
    ("runs", "spelling", "first", "count"),
    [
        ([("{}", 57), ("Ġ{}", 90)], "auto", "0", 50),
        ([("{}", 57), ("Ġ{}", 90)], "space", "Ġ0", 90),
        ([("{}", 10), ("▁{}", 31)], "auto", "▁0", 30),
        ([("{}", 40), ("##{}", 20)], "space", "0", 40),
        ([("{}", 40), ("##{}", 20)], "subword", "##0", 20),
        ([("{}", 10), ("{}</w>", 30)], "bare", "0</w>", 30),
        ([("{}", 2020)], "auto", "0", 1000),
    ],
)
def test_the_numbers_are_the_unbroken_run_from_0_cut_to_tens(runs, spelling, first, count):
    ids = vocabulary(*runs) | {"95": 5000}
    chosen = choose(number_tokens(ids), spelling, "model")
    assert (chosen.ids[0], len(chosen.ids)) == (ids[first], count)


@pytest.mark.parametrize(
    ("runs", "spelling", "cause"),
    [
        ([("{}", 10)], "auto", "splits numbers into digits.*--analysis layers"),
        ([("w{}", 50)], "auto", "a token for each of 0 to 19"),
        ([("{}", 50)], "space", r"Use --tokens bare \(50 numbers\)"),
    ],
)
def test_too_few_numbers_are_explained(runs, spelling, cause):
    with pytest.raises(UserError, match=cause):
        choose(number_tokens(vocabulary(*runs)), spelling, "model")


def test_a_token_that_no_text_reaches_is_no_number_unless_it_was_added():
    tokenizer = tokenizer_of(vocabulary(("{}", 100)))
    tokenizer.pre_tokenizer = pre_tokenizers.Digits(individual_digits=True)
    assert len(number_tokens(tokenizer)["bare"].ids) == 10
    tokenizer.add_tokens([str(number) for number in range(10, 30)])
    assert len(number_tokens(tokenizer)["bare"].ids) == 30


@pytest.mark.parametrize(
    ("runs", "splits_digits", "first", "count"),
    [
        ([("{}", 57), ("Ġ{}", 90)], False, "0", 50),
        ([("{}", 10), ("▁{}", 31)], False, "▁0", 30),
        ([("{}", 20), ("{}</w>", 30)], False, "0</w>", 30),
        ([("{}", 2020)], False, "0", 2020),
        ([("{}", 100)], True, "0", 10),
    ],
)
def test_a_store_follows_the_same_rule_without_the_limit_of_1000(tmp_path, runs, splits_digits, first, count):
    tokenizer = tokenizer_of(ids := vocabulary(*runs))
    tokenizer.pre_tokenizer = pre_tokenizers.Digits(individual_digits=splits_digits)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    stored = load_tokenizer(str(tmp_path)).vocabulary
    assert stored.number_ids == tuple(range(ids[first], ids[first] + count))
    assert stored.digit_ids == tuple(ids.values())


def test_the_fewest_numbers_are_the_fewest_that_the_probes_take():
    assert FEWEST_NUMBERS == MIN_ROWS
