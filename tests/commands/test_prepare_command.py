import json

import pytest

from numscope.__main__ import main
from numscope.data.prepare.readers import RECORD_LIMIT
from numscope.data.tokenizer import llama3_encoding
from support.records import as_arrow
from support.stores import sample_texts, write_jsonl

TEXTS = sample_texts(100)


@pytest.fixture(autouse=True)
def _text(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")
    write_jsonl(tmp_path / "news.jsonl", TEXTS)
    (tmp_path / "news.pdf").touch()


def test_the_counts_are_printed_as_json_or_as_a_table(capsys):
    command = ["prepare", "news.jsonl", "--out", "stores/news", "--vocab", "2000"]
    tokens = sum(len(llama3_encoding().encode(text)) for text in TEXTS)
    assert main([*command, "--json"]) == 0
    counts = json.loads(capsys.readouterr().out)
    assert (counts["documents"], counts["tokens"], counts["vocab"]) == (100, tokens, 2000)
    assert main([*command, "--verify"]) == 0
    assert f"{tokens:,}" in capsys.readouterr().out


def test_the_table_says_how_much_was_read_and_kept(capsys, tmp_path):
    write_jsonl(tmp_path / "a.jsonl", ["Four\nIn 12"] * 10)  # "In", " " and "12" are three tokens
    assert main(["prepare", "a.jsonl", "--out", "store", "--min-number-share", "0.4"]) == 2
    assert "--min-number-share 0.4 keeps nothing" in capsys.readouterr().err
    assert main(["prepare", "a.jsonl", "--out", "store", "--min-number-share", "0.3", "--max-tokens", "2e1"]) == 0
    printed = capsys.readouterr().out
    assert "Documents read: 7, up to --max-tokens.\nKept by --min-number-share 0.3: 50% of their characters." in printed


def test_the_help_states_the_limit_on_a_record(capsys):
    with pytest.raises(SystemExit):
        main(["prepare", "--help"])
    assert f"{RECORD_LIMIT:,}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("new.jsonl", "Did you mean news.jsonl?"),
        ("owner/dataset", "hf://datasets/OWNER/NAME"),
        ("news.pdf", "ends in .txt"),
        ("*.pdf", "ends in .txt"),
        ("news.jsonl --vocab 1000", "take 1,112"),
        ("news.jsonl --held-out 5", "such as 0.02"),
        ("news.jsonl --max-tokens 0", "at least 1"),
        ("news.jsonl --max-tokens 40M", "--max-tokens cannot be '40M'"),
        ("news.jsonl --min-number-share 10", "such as 0.05"),
        ("news.jsonl --min-number-share nan", "such as 0.05"),
        ("news.jsonl --workers 0", "at least 1"),
        ("news.jsonl --encoding klingon", "unknown"),
        ("news.jsonl --subset a", "on the hub"),
        ("news.jsonl --text-column body", "news.jsonl, line 1"),
    ],
)
def test_a_mistake_is_two_lines_at_most_and_leaves_nothing(capsys, tmp_path, arguments, message):
    assert main(["prepare", *arguments.split(), "--out", "store", "--json"]) == 2
    printed = capsys.readouterr()
    assert message in printed.err
    assert printed.err.count("\n") <= 2
    assert not printed.out
    assert not (tmp_path / "store").exists()


def test_a_folder_that_the_datasets_library_saved_gives_its_text_once(capsys, tmp_path):
    (saved := tmp_path / "saved/train").mkdir(parents=True)
    for name in ("data-00000-of-00001.arrow", "cache-0123456789abcdef.arrow"):
        (saved / name).write_bytes(as_arrow([{"text": text} for text in TEXTS]))
    for name in ("state.json", "dataset_info.json", "../dataset_dict.json"):
        (saved / name).write_text('{"_split": "train"}')
    assert main(["prepare", "saved", "--out", "store", "--vocab", "2000", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["documents"] == 100
    assert main(["prepare", "store", "--out", "again"]) == 2
    assert "outside stores" in capsys.readouterr().err
