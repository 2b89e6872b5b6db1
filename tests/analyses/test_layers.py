import gzip
import json

import numpy as np
import pytest
import torch

from numscope.analyses.layers import Options, analyse
from numscope.analyses.sentences import read_templates
from numscope.errors import UserError
from support.figures import assert_pictures_ready_for_a_paper
from support.subjects import our_subject, planted_subject, planted_vocabulary, pretrained_subject

NOISE = np.random.default_rng(0).normal(size=(1091, 8))


def unchanged(states, tokens):
    return states


def write_mod_5(states, tokens):
    return states + 6 * torch.eye(8)[tokens % 5]


def copy_from_the_token_before(states, tokens):
    return torch.cat([states[:, :1], states[:, :-1]], dim=1)


def column(result, period, name):
    return [layer["periods"][str(period)][name] for layer in result.figures["layers"]]


def test_a_period_is_found_from_the_layer_that_writes_it_and_no_other_is():
    subject = planted_subject(NOISE, [unchanged, write_mod_5, unchanged])
    result = analyse(subject, Options(count=200, periods=(2, 5)))
    assert column(result, 5, "verdict") == ["neither", "neither", "both", "both"]
    assert column(result, 2, "verdict") == ["neither"] * 4
    assert result.metrics["layer2/kappa/mod5"] > 95
    assert result.figures["baselines"]["last_token"] == {"2": 0, "5": 0}
    assert json.dumps(result.figures)
    assert_pictures_ready_for_a_paper(result.draw(), 1)


def test_the_token_after_a_number_knows_it_only_once_a_layer_has_carried_it_there():
    subject = planted_subject(NOISE, [write_mod_5, copy_from_the_token_before])

    def verdicts(read):
        options = Options(count=100, periods=(5,), read=read, template=("a {n} b", "so {n}, c"))
        return column(analyse(subject, options), 5, "verdict")

    assert verdicts("number") == ["neither", "both", "neither"]
    assert verdicts("next") == ["neither", "neither", "both"]
    assert verdicts("end") == ["neither"] * 3


def test_where_the_last_token_is_the_last_digit_noise_scores_100_and_the_table_says_why():
    subject = planted_subject(
        np.random.default_rng(0).normal(size=(101, 16)), [unchanged], vocabulary=planted_vocabulary(10)
    )
    result = analyse(subject, Options(start=5000, count=100, periods=(10,)))
    assert column(result, 10, "kappa") == [100, 100]
    assert result.figures["baselines"]["last_token"] == {"10": 100}
    assert any("spelling alone" in note for note in result.tables[0].sheet.notes)

    tens = analyse(subject, Options(start=5000, count=100, stride=10, periods=(10,))).figures["baselines"]
    assert tens == {"last_token": {"10": 0}, "all_tokens": {"10": 100}}


@pytest.mark.parametrize("make", [lambda: our_subject("lstm"), pretrained_subject])
def test_batch_size_changes_no_figure(make):
    subject, options = make(), Options(start=980, count=40, periods=(2,))  # of two lengths
    together = analyse(subject, options)
    subject.batch = 1
    alone = analyse(subject, options)
    assert column(alone, 2, "kappa") == column(together, 2, "kappa")
    assert column(alone, 2, "phi") == pytest.approx(column(together, 2, "phi"), rel=1e-4)


@pytest.mark.parametrize(
    ("options", "number", "numeral"),
    [
        ({}, 10**30 + 1, "1" + "0" * 29 + "1"),
        ({"decimals": 2}, -120, "-1.20"),
        ({"decimals": 9}, 5, "0.000000005"),
        ({"notation": "grouped"}, 1234567, "1,234,567"),
        ({"notation": "scientific"}, 1230, "1.230e+3"),
        ({"notation": "scientific", "decimals": 5}, -12, "-1.2e-4"),
        ({"notation": "words"}, -121, "minus one hundred twenty-one"),
        ({"notation": "words", "language": "de"}, 121, "einhunderteinundzwanzig"),
        ({"notation": "words", "language": "zh"}, 21, "二十一"),
        ({"script": "Devanagari"}, 1907, "१९०७"),
        ({"script": "arabic-indic"}, 42, "٤٢"),
    ],
)
def test_a_number_is_written_exactly(options, number, numeral):
    assert Options(**options).written([number]) == [numeral]


@pytest.mark.parametrize(
    "save", [str.encode, lambda text: text.encode("utf-16"), lambda text: gzip.compress(text.encode("utf-8-sig"))]
)
def test_templates_are_read_however_the_file_was_saved(tmp_path, save):
    (file := tmp_path / "templates.txt").write_bytes(save("数字是{n}。\r\n\r\n{x} = {n}"))
    assert [each.filled("12") for each in read_templates((), file)] == ["数字是12。", "{x} = 12"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"template": ("The number.",)}, "exactly once"),
        ({"template": ("{n} or {n}",)}, "exactly once"),
        ({"templates": "missing.txt"}, "Cannot read missing.txt"),
        ({"script": "devanagri"}, "Did you mean devanagari"),
        ({"script": "superscript"}, "no decimal digits"),
        ({"notation": "words", "language": "elvish"}, "no number words"),
        ({"notation": "words", "start": 10**18}, "no words of its own"),
        ({"language": "de"}, "--notation words"),
        ({"count": 5}, "must be from 20"),
        ({"stride": 0}, "one number over and over"),
        ({"template": ("{n}",), "read": "next"}, "No token follows"),
        ({"template": ("It is {n}",)}, "cannot spell 'I'"),
        ({"start": -5}, "cannot spell '-'"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(UserError, match=message):
        analyse(our_subject(), Options(**options))


def test_a_file_in_another_encoding_or_with_a_bad_line_is_refused(tmp_path):
    (file := tmp_path / "templates.txt").write_bytes("a {n}\ncafé {n}".encode("latin-1"))
    with pytest.raises(UserError, match="is not text in UTF-8"):
        Options(templates=file)
    file.write_text("a {n}\n\nnone")
    with pytest.raises(UserError, match="'none' must have"):
        Options(templates=file)
