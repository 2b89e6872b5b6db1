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

from numscope.data import splitting, staging
from numscope.data.prepare import Recipe, prepare, summary
from numscope.data.store import FILES, MANIFEST, UNFINISHED, Store
from numscope.data.tokenizer import Llama3Tokenizer, llama3_encoding
from numscope.data.workspace import claimed
from numscope.errors import NumscopeError, UserError
from support.stores import documents, sample_texts, write_jsonl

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


def test_any_number_of_workers_gives_the_same_bytes(make, recipe):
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
from numscope.data import prepare, staging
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

    with monkeypatch.context() as patch, pytest.raises(NumscopeError, match="is full"):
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
