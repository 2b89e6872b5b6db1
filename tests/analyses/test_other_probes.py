"""`--analysis helix|decode|digits` and `--list`, from the command line and from Python."""

import json
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import torch

import numscope
from numscope.__main__ import main
from numscope.analyses.catalogue import Request
from numscope.analyses.list import LISTS, read_list
from numscope.data.vocabulary import Vocabulary
from numscope.errors import UserError
from support.codes import circles, embedded
from support.figures import assert_pictures_ready_for_a_paper
from support.subjects import planted_subject, planted_vocabulary

MONTHS = LISTS["months"].split()
N = np.arange(60)
DIGITS = embedded(np.c_[circles(N, 10), circles(N // 10, 10)], 0.02, width=8)
WAVES = embedded(circles(N, 10, 100), 0.02, width=8)
RING = embedded(circles(np.arange(12), 12), 0.1, width=8)
PLANTED = {"helix": (WAVES, "helix"), "decode": (WAVES, "sinusoidal"), "digits": (DIGITS, "all_digits")}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def analysed(subject, line):
    request = Request.parse(line)
    return request.analysis.analyse(subject, request.options)


def probed(capsys, *arguments):
    assert main(["probe", *arguments, "--json", "--no-pictures"]) == 0
    return json.loads(capsys.readouterr().out)


def writing_at_layer_1(rows, vocabulary):
    """Return a subject whose embeddings are noise, and whose first layer gives the first tokens these rows."""
    noise = np.random.default_rng(0).normal(size=(len(vocabulary), 8))
    written = torch.tensor(np.vstack([rows, noise[len(rows) :]]), dtype=torch.float32)
    return planted_subject(noise, [lambda _, tokens: written[tokens]], vocabulary=vocabulary)


def knowing(*words):
    characters = planted_vocabulary(10).pieces
    return Vocabulary((*words, *characters), (), (), len(words) + len(characters) - 1)


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_code_is_found_in_the_layer_that_writes_it_and_not_before(name):
    rows, score = PLANTED[name]
    subject = writing_at_layer_1(rows, planted_vocabulary(60))
    result = analysed(subject, f"{name} --layers all --count 60")
    before, after = result.rows
    assert before[score] < 0.1 and after["shuffled"] < 0.1 and after[score] > 0.9
    assert result.metrics[f"layer1/{score}"] == after[score] and result.figures["tokens_alone"] is None
    assert_pictures_ready_for_a_paper(result.draw(), 1)


def test_a_file_and_an_array_give_the_same_figures(capsys):
    np.save("table.npy", WAVES)
    result = numscope.probe(WAVES, "helix", periods=[10, 100], count=50)
    document = probed(capsys, "table.npy", "--analysis", "helix", "--periods", "10,100", "--count", "50")
    assert document["figures"] == result.to_dict()["figures"] and document["figures"]["n"] == 50
    assert result.to_frame().loc["embedding", "helix"] > 0.99


def test_where_each_digit_is_a_token_the_table_shows_that_the_tokens_give_the_digits_away():
    subject = writing_at_layer_1(DIGITS[:10], planted_vocabulary(10))
    layer, tokens = analysed(subject, "digits --layers 1 --count 60").rows
    assert layer["1s"] == tokens["1s"] == 1 and tokens["layer"] == "tokens alone"
    with pytest.raises(UserError, match=r"Only 10 numbers have an embedding.*--layers all"):
        analysed(subject, "digits")
    with pytest.raises(UserError, match="has the layers 0 to 1"):
        analysed(subject, "digits --layers 0,2")


@pytest.mark.parametrize("space", ["", " "])
def test_the_months_are_a_circle_in_the_layer_that_writes_one_and_neither_in_the_embeddings(space):
    subject = writing_at_layer_1(RING, knowing(*(space + month for month in MONTHS)))
    assert [row["verdict"] for row in analysed(subject, "list --list months").rows] == ["neither"]
    result = analysed(subject, "list --list months --layers 0,1")
    assert [row["verdict"] for row in result.rows] == ["neither", "circle"]
    assert_pictures_ready_for_a_paper(result.draw(), 1)


def test_words_of_several_tokens_are_refused_by_name_and_the_way_out_works():
    subject = writing_at_layer_1(RING, knowing(*MONTHS[2:]))
    with pytest.raises(
        UserError, match=r"2 of the 12 words are not single tokens.*'January', 'February'.*--layers all"
    ):
        analysed(subject, "list --list months")
    assert (
        "2 items take several tokens" in analysed(subject, "list --list months --layers all").tables[0].sheet.notes[-1]
    )
    Path("greek.txt").write_text("\n".join("αβγδεζη"), encoding="utf-8")
    with pytest.raises(UserError, match="vocabulary of planted lacks 'α'"):
        analysed(subject, "list --list greek.txt")


def test_a_model_with_no_room_for_the_usual_sentence_reads_the_item_alone():
    subject = writing_at_layer_1(RING, knowing(*(" " + month for month in MONTHS)))
    subject.network.context = 3
    assert analysed(subject, "list --list months --layers 1").rows[0]["verdict"] == "circle"
    subject = writing_at_layer_1(WAVES, planted_vocabulary(60))
    subject.network.context = 3
    assert analysed(subject, "helix --layers 1 --count 60").rows[0]["helix"] > 0.9


def test_a_list_is_read_from_word_vectors_and_an_edited_file_replaces_no_result(capsys):
    lines = (" ".join([month.lower(), *map(str, row)]) for month, row in zip(MONTHS, RING, strict=True))
    Path("glove.txt").write_text("\n".join(sorted(lines)) + "\n")
    found = []
    for months in (MONTHS, MONTHS[:8]):
        Path("mine.txt").write_text("\r\n".join([*months, ""]), encoding="utf-8-sig")
        found.append(probed(capsys, "glove.txt", "--list", "mine.txt"))
    assert [each["figures"]["layers"][0]["verdict"] for each in found] == ["circle", "line"]
    assert found[0]["file"] != found[1]["file"]
    assert numscope.probe(RING, list="months").to_dict()["figures"] == found[0]["figures"]
    assert numscope.probe(RING[:8], "list").to_frame().loc["embedding", "verdict"] == "line"


@pytest.mark.parametrize(
    ("between", "item", "encoding"),
    [
        ("\r", "{} ", "utf-8"),
        ("\r\n\r\n", "{}\t", "utf-16"),
        ("\r\n", '"{}"', "utf-8-sig"),
        ("\n;;\n", ";{};", "utf-8"),
        (",\n", "{}", "utf-8"),
        (", ", '"{}"', "utf-8"),
    ],
)
def test_a_list_is_read_alike_however_it_was_saved(between, item, encoding):
    words = ["février", "mars", "Côte d'Or", *MONTHS[:4]]
    text = "# Mine, in order\n" + between.join(map(item.format, words))
    Path("mine.csv").write_bytes(unicodedata.normalize("NFD", text).encode(encoding))
    assert read_list(Path("mine.csv"), heading=False) == words


def test_the_heading_of_a_csv_file_is_never_taken_for_an_item(capsys):
    lines = (" ".join([word, *map(str, row)]) for word, row in zip([*MONTHS, "Month"], [*RING, WAVES[0]], strict=True))
    Path("glove.txt").write_text("\n".join(lines) + "\n")
    Path("months.csv").write_text("\n".join(["Month", *MONTHS]))
    assert main(["probe", "glove.txt", "--list", "months.csv"]) == 2
    assert "Is 'Month' the heading" in capsys.readouterr().err
    found = probed(capsys, "glove.txt", "--list", "months.csv", "--heading")["figures"]
    assert (found["items"], found["layers"][0]["verdict"]) == (MONTHS, "circle")
    assert len(numscope.probe("glove.txt", list="months.csv", heading=False).to_dict()["figures"]["items"]) == 13


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("table.npy --analysis helix --layers all", "Leave out --layers"),
        ("table.npy --analysis helix --layers last", "--layers takes all, or numbers"),
        ("table.npy --analysis helix --template {n}", "Add --layers all"),
        (f"table.npy --analysis helix --periods {10**20}", "at most 1,000,000"),
        (f"table.npy --periods {10**20}", "at most 1,000,000"),
        (f"table.npy --analysis manifold --period {10**20}", "--period must be from 2"),
        pytest.param(f"table.npy --analysis decode --count {10**400}", "--count is 1.00000e+400", id="huge count"),
        pytest.param(f"table.npy --analysis layers --stride {10**400}", "--start or --stride", id="huge stride"),
        pytest.param(f"table.npy --analysis digits --layers {'9' * 5000}", "--layers takes all", id="huge layer"),
        ("table.npy --analysis value --delta 1e308", "--delta is 1e+308"),
        ("table.npy --analysis decode --count 61", "Lower --count"),
        ("ring.npy --analysis digits", "hidden states"),
        ("table.npy --analysis digits --list months", "--list is an analysis of its own"),
        ("table.npy --list months", "60 rows, and the list 12 items"),
        ("ring.npy --list month", "Did you mean months?"),
        ("ring.npy --list short.txt", "too few orders"),
        ("ring.npy --list twice.txt", "'January' more than once"),
        ("ring.npy --list table.csv", "line 1, has several columns: '1', 'January'"),
        ("ring.npy --list quote.txt", "stray quotation mark"),
        ("example:counterexample --list months", "has only numbers"),
    ],
)
def test_a_bad_combination_gets_its_cause_and_the_way_out(capsys, flags, message):
    np.save("table.npy", WAVES)
    np.save("ring.npy", RING)
    Path("short.txt").write_text("\n".join(MONTHS[:4]))
    Path("twice.txt").write_text("\n".join([*MONTHS, "January"]))
    Path("table.csv").write_text("\n".join(f"{n},{month}" for n, month in enumerate(MONTHS, 1)))
    Path("quote.txt").write_text('"' + "\n".join(MONTHS))
    assert main(["probe", *flags.split()]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"), [({"analysis": "helix", "layers": 1}, "no hidden states"), ({"list": MONTHS}, "one value")]
)
def test_python_refuses_what_an_array_or_a_flag_cannot_hold(options, message):
    with pytest.raises(UserError, match=message):
        numscope.probe(WAVES, **options)
