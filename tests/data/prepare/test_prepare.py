import errno
import json
import shutil
import signal
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import tokenizers

from numscope.data.prepare import Recipe, claimed, prepare, splitting, staging, summary
from numscope.data.store import FILES, MANIFEST, UNFINISHED, Store
from numscope.data.tokenizer import Llama3Tokenizer, llama3_encoding
from numscope.errors import UserError
from numscope.sources.subjects.prompt import StoreTokenizer
from support.stores import documents, overwrite, sample_texts, small_tokenizer, write_jsonl

TEXTS = sample_texts(600)


@pytest.fixture(autouse=True)
def _small_steps(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(staging, "CHUNK_CHARACTERS", 5000)
    monkeypatch.setattr(staging, "TOKENS_BETWEEN_SAVES", 4000)
    monkeypatch.setattr(splitting, "_BLOCK", 9000)


@pytest.fixture
def recipe(tmp_path):
    (tmp_path / "text").mkdir()
    for part in range(3):
        write_jsonl(tmp_path / "text" / f"{part}.jsonl", TEXTS[200 * part : 200 * part + 200])
    return Recipe(["text"])


@pytest.fixture
def make(tmp_path):
    return lambda recipe, out="store", workers=1, **options: prepare(recipe, tmp_path / out, workers, **options)


@pytest.fixture
def encoded(monkeypatch):
    """The texts that reach the tokenizer."""
    seen, encode = [], Llama3Tokenizer.encode
    monkeypatch.setattr(Llama3Tokenizer, "encode", lambda self, texts: seen.extend(texts) or encode(self, texts))
    return seen


def texts_of(store, split):
    return llama3_encoding().decode_batch(documents(split, store.vocabulary.separator_id))


def content(store):
    return {file.name: file.read_bytes() for file in store.path.iterdir()}


def test_every_document_lands_whole_and_in_order_in_one_split(make, recipe):
    store = make(recipe)
    held_out = texts_of(store, store.held_out)
    assert held_out == [text for text in TEXTS if text in held_out]
    assert texts_of(store, store.train) == [text for text in TEXTS if text not in held_out]
    pieces = [llama3_encoding().decode([id_]) for text in TEXTS for id_ in llama3_encoding().encode(text)]
    numbers = set(map(str, range(1000)))
    expected = {"documents": 600, "tokens": len(pieces), "number_tokens": sum(piece in numbers for piece in pieces)}
    assert expected.items() <= summary(store).items()
    assert set(content(store)) == {MANIFEST, *FILES}


@pytest.mark.parametrize(("share", "expected"), [(None, 0.05), (0.2, 0.2), (0.5, 0.5)])
def test_the_share_is_held_out_and_duplicates_never_straddle_the_splits(make, tmp_path, share, expected):
    write_jsonl(tmp_path / "twice.jsonl", TEXTS + TEXTS[::-1])
    store = make(Recipe(["twice.jsonl"], held_out=share))
    assert not set(texts_of(store, store.train)) & set(texts_of(store, store.held_out))
    counts = summary(store)
    assert counts["held_out"]["tokens"] / counts["tokens"] == pytest.approx(expected, abs=0.003)


def test_the_default_share_stops_growing_with_the_corpus(make, recipe, monkeypatch):
    monkeypatch.setattr(splitting, "DEFAULT_MOST", 1000)
    assert len(make(recipe).held_out.tokens) == pytest.approx(1000, abs=120)


def test_one_long_text_file_is_split_by_passage_and_keeps_its_tokens(make, tmp_path):
    text = "\n".join(sample_texts(2000))
    (tmp_path / "book.txt").write_text(text)
    store = make(Recipe(["book.txt"]))
    counts = summary(store)
    assert counts["tokens"] == len(llama3_encoding().encode(text))
    assert store.manifest["held_out_by"] == "document"
    assert 0.025 < counts["held_out"]["tokens"] / counts["tokens"] < 0.075


@pytest.mark.parametrize("texts", [[" ".join(TEXTS)], [TEXTS[0]] * 400, [" ".join(TEXTS), "7"]], ids=range(3))
def test_too_few_distinct_documents_hold_out_the_end_with_a_warning(make, tmp_path, caplog, texts):
    write_jsonl(tmp_path / "few.jsonl", texts)
    store = make(Recipe(["few.jsonl"]))
    tokens = [token for text in texts for token in [*llama3_encoding().encode(text), 128_001]]
    cut = len(tokens) - round(len(tokens) / 20)
    assert (store.train.tokens.tolist(), store.held_out.tokens.tolist()) == (tokens[:cut], tokens[cut:])
    assert "too few distinct documents" in caplog.text


def test_a_tiny_text_warns_and_no_text_is_refused(make, tmp_path, caplog):
    (tmp_path / "a.txt").write_text(" \n")
    with pytest.raises(UserError, match="no text in a"):
        make(Recipe(["a.txt"]))
    assert not (tmp_path / "store").exists()
    (tmp_path / "a.txt").write_text("7")
    assert summary(make(Recipe(["a.txt"])))["tokens"] == 1
    assert "too few for a steady loss" in caplog.text


def test_a_small_vocabulary_keeps_the_digits_and_the_commonest_training_tokens(make, recipe):
    full, small = make(recipe), make(replace(recipe, vocab=1122), "small")
    old, new = full.vocabulary, small.vocabulary
    others = Counter(id_ for id_ in sorted(full.train.tokens.tolist()) if not old.is_digits[id_])
    del others[old.separator_id]
    kept = {old.separator_id, *old.digit_ids, *dict(others.most_common(10))}
    assert len(new) == 1122
    for before, after in ((full.train, small.train), (full.held_out, small.held_out)):
        expected = [old.pieces[id_] if id_ in kept else "<|unknown|>" for id_ in before.tokens.tolist()]
        assert [new.pieces[id_] for id_ in after.tokens] == expected
        assert [new.pieces[id_] for id_ in after.numbers] == [old.pieces[id_] for id_ in before.numbers]
    assert [new.pieces[id_] for id_ in new.number_ids] == list(map(str, range(1000)))
    unknown = np.count_nonzero(~np.isin(np.concatenate([full.train.tokens, full.held_out.tokens]), list(kept)))
    assert summary(small)["unknown_share"] == unknown / summary(full)["tokens"] > 0


@pytest.mark.parametrize("flags", [{}, {"max_tokens": 9000, "min_number_share": 0.25}], ids=str)
def test_any_number_of_workers_gives_the_same_bytes(make, recipe, flags):
    recipe = replace(recipe, **flags)
    assert content(make(recipe, "one", workers=1)) == content(make(recipe, "three", workers=3))


def test_folders_patterns_and_lists_give_the_same_store(make, recipe, tmp_path, caplog):
    expected = make(recipe, "text/store").fingerprint  # a store among the inputs is not text
    (tmp_path / "text" / "._0.jsonl").write_bytes(b"\0\5")
    (tmp_path / "text" / "logo.png").touch()
    (tmp_path / "text" / "loop").symlink_to(tmp_path / "text")
    lists = (["text"], ["t*/?.jsonl"], ["text/0.jsonl", "text/1.jsonl", "text/?.jsonl"])
    assert {make(Recipe(inputs), f"{index}").fingerprint for index, inputs in enumerate(lists)} == {expected}
    assert "logo.png" in caplog.text
    assert "named twice" in caplog.text


KILLED = """
import os, pathlib, signal
from numscope.data import prepare
from numscope.data.prepare import staging
staging.CHUNK_CHARACTERS, staging.TOKENS_BETWEEN_SAVES = 5000, 8000
write = staging.Staging._write_journal
def write_or_die(self):
    if self.cursors and self.cursors[-1].documents > 350:
        os.kill(os.getpid(), signal.SIGKILL)
    write(self)
staging.Staging._write_journal = write_or_die
prepare.prepare(prepare.Recipe(["text"]), pathlib.Path("store"), 2)
"""


def test_a_killed_process_is_resumed_to_the_same_bytes(make, recipe, tmp_path, encoded):
    assert subprocess.run([sys.executable, "-c", KILLED]).returncode == -signal.SIGKILL
    with pytest.raises(UserError, match="unfinished"):
        Store.open(tmp_path / "store")
    with pytest.raises(UserError, match="unfinished store of text"):
        make(Recipe(["text/2.jsonl"]))
    resumed = make(recipe)
    assert 250 <= len(encoded) < 400
    assert content(resumed) == content(make(recipe, "straight"))


def test_a_full_disk_keeps_the_work(make, recipe, monkeypatch, encoded):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space left.*store"):
        patch.setattr("numscope.data.store._as_json", fail)
        make(recipe)
    assert summary(make(recipe))["documents"] == 600
    assert len(encoded) < 700


@pytest.mark.parametrize("remedy", ["mend", "skip"])
def test_a_bad_record_stops_the_work_which_then_resumes(make, recipe, tmp_path, encoded, remedy):
    expected, file = make(recipe, "clean").fingerprint, tmp_path / "text" / "2.jsonl"
    clean = file.read_text()
    file.write_text(clean + '{"text": ""}\n{"text":\n')
    with pytest.raises(UserError, match=r"text/2\.jsonl, line 202: .*\n--skip-bad"):
        make(recipe)
    encoded.clear()
    if remedy == "mend":
        file.write_text(clean)
    counts = summary(make(replace(recipe, skip_bad=remedy == "skip")))
    assert counts["fingerprint"] == expected
    assert counts["skipped_records"] == counts["empty_records"] == (remedy == "skip")
    assert len(encoded) < 300


def test_work_on_text_that_has_since_changed_is_not_kept(make, recipe, tmp_path):
    (tmp_path / "text" / "3.jsonl").write_text("{}")
    with pytest.raises(UserError):
        make(recipe)
    assert (tmp_path / "store" / UNFINISHED).exists()
    (tmp_path / "text" / "3.jsonl").unlink()
    write_jsonl(tmp_path / "text" / "0.jsonl", sample_texts(200, seed=1))
    assert make(recipe).fingerprint == make(recipe, "straight").fingerprint


def test_the_same_text_finds_its_store_done_and_anything_else_is_refused(make, recipe, tmp_path, encoded):
    before = content(make(recipe))
    encoded.clear()
    shutil.copytree(tmp_path / "text", tmp_path / "copy")
    assert content(make(recipe)) == content(make(Recipe(["copy"]))) == before
    with pytest.raises(UserError, match="prepared without --vocab"):
        make(replace(recipe, vocab=2000))
    file = tmp_path / "text" / "0.jsonl"
    file.write_text(file.read_text().replace("rose", "sank"))
    with pytest.raises(UserError, match="text has changed"):
        make(recipe)
    shutil.rmtree(tmp_path / "text")
    assert content(make(recipe)) == before
    assert not encoded


def test_a_folder_of_the_users_is_left_alone(make, recipe, tmp_path):
    for out in ("text", "text/0.jsonl"):
        with pytest.raises(UserError, match="never overwritten"):
            make(recipe, out)
    assert sorted(file.name for file in (tmp_path / "text").iterdir()) == ["0.jsonl", "1.jsonl", "2.jsonl"]


def test_a_store_has_one_writer(make, recipe, tmp_path):
    with claimed(tmp_path / "store") as work:
        with pytest.raises(UserError, match="Another process"):
            make(recipe)
        assert work.exists()


def test_a_small_disk_is_refused_before_any_work(make, recipe, monkeypatch, encoded):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100_000))
    with pytest.raises(UserError, match="--no-disk-check"):
        make(recipe)
    assert not encoded
    assert json.loads(content(make(recipe, check_disk=False))[MANIFEST])["source"]["files"] == 3
    assert summary(make(replace(recipe, max_tokens=9000), "fits"))["tokens"] == 9000


def all_documents(store):
    separator = store.vocabulary.separator_id
    return sorted(documents(store.train, separator) + documents(store.held_out, separator))


def first_tokens(texts, limit):
    """The texts' tokens up to the limit, a list for each text."""
    kept = []
    for tokens in map(llama3_encoding().encode, texts):
        if room := limit - sum(map(len, kept)):
            kept.append(tokens[:room])
    return kept


def rich_paragraphs(text, share):
    def is_rich(line):
        pieces = llama3_encoding().decode_tokens_bytes(llama3_encoding().encode(line))
        return pieces and sum(piece.isdigit() for piece in pieces) / len(pieces) >= share

    return "\n".join(filter(is_rich, text.split("\n")))


@pytest.mark.parametrize("past_the_first_file", [-1, 0, 1])
def test_max_tokens_keeps_exactly_the_first_tokens_and_reads_little_more(make, recipe, encoded, past_the_first_file):
    limit = sum(len(llama3_encoding().encode(text)) for text in TEXTS[:200]) + past_the_first_file
    store, expected = make(replace(recipe, max_tokens=limit)), first_tokens(TEXTS, limit)
    assert all_documents(store) == sorted(expected)
    counts = summary(store)
    assert counts["tokens"] == counts["max_tokens"] == store.manifest["recipe"]["max_tokens"] == limit
    assert (counts["read"]["documents"], counts["read"]["files"]) == (len(expected), 1 + (past_the_first_file > 0))
    assert len(encoded) < len(expected) + 60


def test_a_limit_beyond_the_text_warns_and_changes_no_token(make, recipe, caplog):
    store = make(replace(recipe, max_tokens=10**9))
    assert store.fingerprint == make(recipe, "whole").fingerprint
    assert (store.manifest["read"]["files"], store.manifest["read"]["stopped_at_max_tokens"]) == (3, False)
    assert "short of --max-tokens" in caplog.text


@pytest.mark.parametrize("skip_bad", [False, True])
def test_records_after_the_limit_are_neither_refused_nor_counted(make, tmp_path, caplog, skip_bad):
    (tmp_path / "a.jsonl").write_text('"one two"\n""\n"three four"\n""\n{"text":\n')
    (tmp_path / "b.parquet").write_text("no table")
    counts = summary(make(Recipe(["a.jsonl", "b.parquet"], skip_bad=skip_bad, max_tokens=4), workers=3))
    assert (counts["tokens"], counts["empty_records"], counts["skipped_records"]) == (4, 1, 0)
    assert "Skipped" not in caplog.text
    with pytest.raises(UserError, match="b.parquet" if skip_bad else "a.jsonl, line 5"):
        make(Recipe(["a.jsonl", "b.parquet"], skip_bad=skip_bad, max_tokens=5), "longer")


@pytest.mark.parametrize("limit", [None, 9000])
def test_the_paragraphs_rich_in_numbers_are_kept_and_count_towards_the_limit(make, recipe, limit):
    store = make(replace(recipe, min_number_share=0.25, max_tokens=limit))
    kept = [rich_paragraphs(text, 0.25) for text in TEXTS]
    assert all_documents(store) == sorted(first_tokens(list(filter(None, kept)), limit or 10**9))
    read = store.manifest["read"]
    assert (read["documents"] < 600) == read["stopped_at_max_tokens"] == bool(limit)
    assert read["characters"] == sum(map(len, TEXTS[: read["documents"]]))
    assert read["kept_characters"] == sum(map(len, kept[: read["documents"]])) < read["characters"] / 2
    assert store.manifest["recipe"]["min_number_share"] == 0.25


def test_documents_that_differ_only_in_dropped_paragraphs_never_straddle_the_splits(make, tmp_path):
    write_jsonl(tmp_path / "a.jsonl", [f"{title}\nIn {n}" for title in ("News", "Olds") for n in range(100)])
    store = make(Recipe(["a.jsonl"], held_out=0.3, min_number_share=0.1))
    assert len(held_out := texts_of(store, store.held_out)) == 60
    assert not set(held_out) & set(texts_of(store, store.train))


@pytest.mark.parametrize(
    ("limit", "share", "resumes"), [(18_000, 0.25, True), (500, 0.25, False), (18_000, 0.3, False)]
)
def test_interrupted_work_is_kept_if_it_fits_the_limit_and_the_share(
    make, recipe, monkeypatch, encoded, limit, share, resumes
):
    def save_and_stop(self, save=staging.Staging._write_journal):
        save(self)
        if self.cursors and self.cursors[-1].source == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(staging, "TOKENS_BETWEEN_SAVES", 10**9)
    monkeypatch.setattr(staging, "CHARACTERS_BETWEEN_SAVES", 20_000)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(staging.Staging, "_write_journal", save_and_stop)
        make(replace(recipe, max_tokens=18_000, min_number_share=0.25))
    encoded.clear()
    recipe = replace(recipe, max_tokens=limit, min_number_share=share)
    resumed = make(recipe, workers=2)
    assert any(text.startswith("Report 0:") for text in encoded) != resumes
    assert content(resumed) == content(make(recipe, "straight"))


def test_a_limited_store_is_compared_with_the_text_that_it_read(make, recipe, tmp_path):
    recipe = replace(recipe, max_tokens=9000, min_number_share=0.25)
    before = content(store := make(recipe))
    for flag, message in {"max_tokens": "with --max-tokens 9000", "min_number_share": "share 0.25"}.items():
        with pytest.raises(UserError, match=message):
            make(replace(recipe, **{flag: 1}))
    read = TEXTS[: store.manifest["read"]["documents"]]
    write_jsonl(tmp_path / "copy.jsonl", [*read, "other text"])
    assert content(make(replace(recipe, inputs=["copy.jsonl"]))) == before
    write_jsonl(tmp_path / "copy.jsonl", [*read[:-1], "other text"])
    with pytest.raises(UserError, match="other text"):
        make(replace(recipe, inputs=["copy.jsonl"]))


def test_a_store_from_before_the_limit_and_the_share_is_found_done(make, recipe):
    store = make(recipe)
    del store.manifest["read"], store.manifest["recipe"]["max_tokens"], store.manifest["recipe"]["min_number_share"]
    (store.path / MANIFEST).write_text(json.dumps(store.manifest))
    assert summary(make(recipe))["fingerprint"] == store.fingerprint
    with pytest.raises(UserError, match="prepared without --max-tokens"):
        make(replace(recipe, max_tokens=9000))


def test_repeating_prepare_finds_one_changed_byte_of_a_large_file(make, recipe, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("numscope.data.store.SMALL_FILE", 0)
    overwrite(make(recipe).path / "train.tokens")
    with pytest.raises(UserError, match=r"train\.tokens is damaged"):
        make(recipe)


@pytest.mark.parametrize(
    "edit",
    [
        lambda manifest: manifest["splits"]["train"].update(tokens=100),
        lambda manifest: manifest["splits"]["held_out"]["number_counts"].reverse(),
        lambda manifest: manifest["source"].update(skipped_records=5),
        lambda manifest: manifest["recipe"].update(digits="right-3"),
        lambda manifest: manifest.update(unknown_id=5),
        lambda manifest: manifest.pop("source"),
    ],
)
def test_an_edited_manifest_is_refused_and_one_that_is_only_laid_out_anew_is_not(make, recipe, edit):
    store = make(recipe := replace(recipe, vocab=1120))
    manifest = json.loads((file := store.path / MANIFEST).read_text())
    file.write_text(json.dumps(manifest, sort_keys=True, indent="\t"), newline="\r\n")
    assert summary(make(recipe)) == summary(store)
    edit(manifest)
    file.write_text(json.dumps(manifest))
    with pytest.raises(UserError, match=r"manifest\.json is damaged"):
        make(recipe)


def test_the_counts_come_from_the_files_where_a_manifest_is_too_old_to_have_a_checksum(make, recipe):
    store = make(recipe := replace(recipe, vocab=1120))
    expected = summary(store)
    store.manifest["splits"]["train"]["tokens"] = 5
    (store.path / MANIFEST).write_text(json.dumps(store.manifest))
    assert summary(make(recipe)) == expected


@pytest.mark.parametrize(
    ("file", "token"), [("tokenizer_config.json", "[EOS]"), ("special_tokens_map.json", {"content": "[EOS]"})]
)
def test_documents_end_with_the_token_that_the_tokenizer_declares(make, recipe, tmp_path, file, token):
    theirs = tokenizers.Tokenizer.from_file(str(small_tokenizer(tmp_path / "tokenizer.json")))
    theirs.add_special_tokens(["[EOS]"])
    theirs.save("tokenizer.json")
    make(recipe := replace(recipe, tokenizer=str(tmp_path)), "undeclared")
    (tmp_path / file).write_text(json.dumps({"eos_token": token}))
    store = make(recipe)
    assert (store.train.tokens[-1], len(store.vocabulary)) == (theirs.token_to_id("[EOS]"), theirs.get_vocab_size())
    with pytest.raises(UserError, match=r"ends its documents with '<\|endoftext\|>'"):
        make(recipe, "undeclared")


def test_a_store_spells_a_prompt_once_its_tokenizer_is_gone(make, recipe, tmp_path):
    theirs = tokenizers.Tokenizer.from_file(str(small_tokenizer(tmp_path / "mine.json")))
    store = make(replace(recipe, tokenizer="mine.json"))
    (tmp_path / "mine.json").unlink()
    assert [id_ for id_, *_ in StoreTokenizer(store).encode("by 1234")[1:]] == theirs.encode("by 1234").ids
