import numpy as np
import pytest
import tokenizers

from numscope.data.tokenizer import llama3_encoding, llama3_vocabulary, load_tokenizer
from numscope.errors import UserError
from support.stores import sample_texts, small_tokenizer


def encode_each(tokenizer, texts):
    tokens, lengths = tokenizer.encode(texts)
    separators = np.flatnonzero(tokens == tokenizer.vocabulary.separator_id)
    assert separators.tolist() == (np.cumsum(lengths) - 1).tolist()
    return [part[:-1].tolist() for part in np.split(tokens, separators + 1)[:-1]]


def test_llama3_has_a_token_for_each_string_of_up_to_three_digits():
    vocabulary = llama3_vocabulary()
    assert (len(vocabulary), vocabulary.pieces[vocabulary.separator_id]) == (128_256, "<|end_of_text|>")
    assert [vocabulary.pieces[token] for token in vocabulary.number_ids] == list(map(str, range(1000)))
    strings = {f"{number:0{width}}" for width in (1, 2, 3) for number in range(10**width)}
    assert {vocabulary.pieces[token] for token in vocabulary.digit_ids} == strings


@pytest.mark.parametrize("odd", ["trailing  ", "\n", "a <|end_of_text|> b", "<|begin_of_text|>", "<|end_of_"])
def test_llama3_encodes_a_batch_as_meta_encodes_each_text(odd):
    from llama_models.llama3.tokenizer import Tokenizer

    texts = [*sample_texts(5), odd, "text|> 12", odd]
    expected = [Tokenizer.get_instance().encode(text, bos=False, eos=False) for text in texts]
    assert encode_each(load_tokenizer("llama3"), texts) == expected


def test_a_million_spaces_lose_no_text():
    text = "a" + " " * 1_100_000 + "12"
    assert llama3_encoding().decode(*encode_each(load_tokenizer("llama3"), [text])) == text


def test_numbers_are_the_bare_run_from_zero_and_digits_include_those_after_a_space(tmp_path):
    vocabulary = load_tokenizer(str(small_tokenizer(tmp_path / "tokenizer.json").parent)).vocabulary
    assert [vocabulary.pieces[token] for token in vocabulary.number_ids] == list(map(str, range(120)))
    digits = {vocabulary.pieces[token] for token in vocabulary.digit_ids}
    assert digits == {*map(str, range(124)), "07", " 5", " 12"}
    assert vocabulary.pieces[vocabulary.separator_id] == "<|endoftext|>"


def test_a_tokenizer_file_that_truncates_and_pads_loses_no_text(tmp_path):
    file = str(small_tokenizer(tmp_path / "tokenizer.json"))
    theirs = tokenizers.Tokenizer.from_file(file)
    theirs.enable_truncation(8)
    theirs.enable_padding()
    theirs.save(file)
    texts = [*sample_texts(3), "a <|endoftext|> b"]
    assert theirs.decode_batch(encode_each(load_tokenizer(file), texts)) == texts


@pytest.mark.parametrize("specials", [["</s>"], []])
def test_a_sentencepiece_model_takes_a_spelt_separator_as_text(tmp_path, specials):
    pieces = [*specials, "▁", "▁7", "7", "<", "/", "s", ">"]
    theirs = tokenizers.Tokenizer(tokenizers.models.Unigram([(piece, -1.0) for piece in pieces]))
    theirs.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    theirs.add_special_tokens(specials)
    theirs.save(str(tmp_path / "tokenizer.json"))
    ours = load_tokenizer(str(tmp_path))
    (tokens,) = encode_each(ours, ["7 </s>"])
    assert [piece for token in tokens if (piece := ours.vocabulary.pieces[token]) != " "] == [" 7", *"</s>"]
    assert [ours.vocabulary.pieces[token] for token in ours.vocabulary.digit_ids] == [" 7", "7"]


def test_what_is_no_tokenizer_is_named(tmp_path):
    with pytest.raises(UserError, match=r"has no tokenizer\.json"):
        load_tokenizer(str(tmp_path))
    with pytest.raises(UserError, match="no tokenizer at"):
        load_tokenizer(str(tmp_path / "absent"))
    (tmp_path / "tokenizer.json").write_text("{}")
    with pytest.raises(UserError, match=r"Cannot read .*tokenizer\.json"):
        load_tokenizer(str(tmp_path))
