import re
import textwrap

import numpy as np
import pytest

from numscope.__main__ import main
from numscope.data.prepare import Recipe, prepare
from numscope.data.prepare.splitting import Regrouper
from numscope.data.tokenizer import llama3_vocabulary
from numscope.data.vocabulary import GROUPING_NAMES, REGROUPINGS
from numscope.errors import UserError
from numscope.sources.subjects.prompt import StoreTokenizer
from support.corpora import task_of
from support.stores import documents, sample_texts, write_jsonl

ODD = ["1234567", "In 2019, 1,000,000.0007 m² and ٣٤٥٦ or 12½  00", "9" * 3001, "no number", "0" * 8 + "\n12"]
TEXTS = [*ODD, *sample_texts(60)]
BY_HAND = {
    "left-3": lambda digits: textwrap.wrap(digits, 3),
    "right-3": lambda digits: [group[::-1] for group in textwrap.wrap(digits[::-1], 3)][::-1],
    "left-2": lambda digits: textwrap.wrap(digits, 2),
    "single": list,
}


def stores_of(folder, **recipe):
    file = str(write_jsonl(folder / "texts.jsonl", TEXTS))
    names = (None, *GROUPING_NAMES)
    return {name: prepare(Recipe([file], digits=name, **recipe), folder / str(name), workers=1) for name in names}


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    return stores_of(tmp_path_factory.mktemp("stores"), vocab=2000, held_out=0.1)


def pieces_of(store, split):
    return [store.vocabulary.pieces[id_] for id_ in getattr(store, split).tokens]


def is_digits(piece):
    return piece.isascii() and piece.isdigit()


@pytest.mark.parametrize("name", REGROUPINGS)
@pytest.mark.parametrize("split", ["train", "held_out"])
def test_the_digits_are_cut_as_by_hand_and_no_other_token_changes(stores, name, split):
    expected, run = [], ""
    for piece in pieces_of(stores[None], split):
        if is_digits(piece):
            run += piece
        else:
            expected += [*BY_HAND[name](run), piece]
            run = ""
    assert pieces_of(stores[name], split) == expected != pieces_of(stores[None], split)
    assert stores[name].vocabulary.pieces == stores[None].vocabulary.pieces


@pytest.mark.parametrize("tokens", [[], [" the"]])
def test_tokens_without_digits_stay(tokens):
    vocabulary = llama3_vocabulary()
    ids = np.array([vocabulary.pieces.index(piece) for piece in tokens], np.uint32)
    assert Regrouper(vocabulary, REGROUPINGS["right-3"]).regroup(ids).tolist() == ids.tolist()


def test_left_3_is_the_store_without_the_flag_and_another_grouping_is_not(stores):
    plain = stores[None]
    assert (stores["left-3"].digits, stores["left-3"].fingerprint) == ("left-3", plain.fingerprint)
    recipe = plain.manifest["recipe"]
    assert prepare(Recipe(**recipe | {"digits": "left-3"}), plain.path).fingerprint == plain.fingerprint
    with pytest.raises(UserError, match="prepared without --digits"):
        prepare(Recipe(**recipe | {"digits": "right-3"}), plain.path)
    with pytest.raises(UserError, match="prepared with --digits single"):
        prepare(Recipe(**recipe), stores["single"].path)


@pytest.mark.parametrize(("name", "size"), [("left-2", 2), ("single", 1)])
def test_only_groups_that_are_written_are_probed_sampled_and_drawn_by_controls(stores, name, size):
    store, vocabulary = stores[name], stores[name].vocabulary
    assert [vocabulary.pieces[id_] for id_ in vocabulary.number_ids] == list(map(str, range(10**size)))
    assert len(vocabulary.digit_ids) == sum(10**n for n in range(1, size + 1))
    for control in ("unigram", "swap-numbers"):
        tokens = task_of(store, control, sampling="balanced").batch(0).tokens.ravel()
        assert max(len(vocabulary.pieces[id_]) for id_ in tokens if is_digits(vocabulary.pieces[id_])) == size


def test_the_filter_and_the_limit_keep_the_same_text_in_every_grouping(tmp_path):
    stores = stores_of(tmp_path, vocab=1200, min_number_share=0.2, max_tokens=1500, held_out=0.2)
    for split in ("train", "held_out"):
        assert len({"".join(pieces_of(store, split)) for store in stores.values()}) == 1
    read = stores["single"].manifest["read"]
    assert read["stopped_at_max_tokens"] and read["kept_characters"] < read["characters"]


@pytest.mark.parametrize("name", GROUPING_NAMES)
def test_a_prompt_is_written_as_the_store_wrote_it(stores, name):
    store, tokenizer = stores[name], StoreTokenizer(stores[name])
    stored = [ids for split in (store.train, store.held_out) for ids in documents(split, store.vocabulary.separator_id)]
    for text in TEXTS[:20]:
        _, *tokens = tokenizer.encode(text)
        assert [id_ for id_, _, _ in tokens] in stored
        spans = [text[start:end] for id_, start, end in tokens if store.vocabulary.is_digits[id_]]
        assert spans == [group for run in re.findall("[0-9]+", text) for group in BY_HAND[name](run)]


def test_a_baseline_of_single_digits_is_refused_before_any_work(stores, tmp_path, capsys):
    flags = ["--method", "ppmi", "--data.store", str(stores["single"].path), "--out", str(tmp_path / "run")]
    assert main(["baseline", "laptop/text", *flags]) == 2
    assert "only 10 numbers" in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_the_command_says_what_the_limit_counts_and_refuses_what_it_cannot_regroup(tmp_path, capsys):
    command = ["prepare", str(write_jsonl(tmp_path / "a.jsonl", TEXTS)), "--out", str(tmp_path / "store"), "--digits"]
    assert main([*command, "right-2"]) == main([*command, "single", "--tokenizer", "gpt2"]) == 2
    refusals = capsys.readouterr().err
    assert "is one of left-3, right-3" in refusals and "Leave out --tokenizer" in refusals
    assert main([*command, "single", "--vocab", "1200", "--max-tokens", "2000"]) == 0
    assert "every grouping keeps the same text" in capsys.readouterr().out
