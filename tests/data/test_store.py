import json
import os
import pickle
import shutil
from collections import Counter

import numpy as np
import pytest

from numscope.data.store import FILES, MANIFEST, UNFINISHED, Store, write_store
from numscope.data.vocabulary import Vocabulary
from numscope.errors import UserError
from support.stores import stretch

VOCABULARY = Vocabulary(("a", "1", "0", "07", "<end>"), (2, 1), (1, 2, 3), 4)
TRAIN, HELD_OUT = [0, 1, 3, 0, 4, 2, 2, 0, 4], [0, 0, 4]


@pytest.fixture
def store(tmp_path):
    return write_store(tmp_path / "store", VOCABULARY, TRAIN, HELD_OUT)


def test_a_store_gives_back_its_tokens_numbers_and_counts(store):
    assert store.vocabulary == VOCABULARY
    for split, tokens in ((store.train, TRAIN), (store.held_out, HELD_OUT)):
        assert split.tokens.tolist() == tokens
        assert split.numbers.tolist() == [token for token in tokens if token in (1, 2, 3)]
        assert split.counts.tolist() == [Counter(tokens)[token] for token in range(5)]
    tally = {"documents": 2, "tokens": 7, "number_tokens": 3, "digit_tokens": 4, "number_counts": [2, 1]}
    assert store.manifest["splits"]["train"] == tally


@pytest.mark.parametrize("size", [1 << 16, (1 << 16) + 1])
def test_the_highest_id_survives(tmp_path, size):
    vocabulary = Vocabulary(("a",) * size, (), (), 0)
    assert write_store(tmp_path, vocabulary, [size - 1], [0]).train.tokens.tolist() == [size - 1]


def test_the_fingerprint_follows_the_content_and_not_the_path(store, tmp_path):
    assert Store.open(shutil.copytree(store.path, tmp_path / "copy")).fingerprint == store.fingerprint
    assert write_store(tmp_path / "other", VOCABULARY, TRAIN[::-1], HELD_OUT).fingerprint != store.fingerprint


def test_offsets_hold_past_two_to_the_32(store):
    far = (1 << 32) + 5
    large = stretch(store, tokens=far + 10, numbers=4)
    with (store.path / "train.tokens").open("r+b") as file:
        file.seek(2 * far)
        file.write(np.array([3, 1], "<u2").tobytes())
    assert large.train.tokens[far - 1 : far + 3].tolist() == [0, 3, 1, 0]
    assert len(pickle.dumps(large)) < 10_000


@pytest.mark.parametrize("name", FILES)
def test_a_truncated_or_missing_file_is_named(store, name):
    file = store.path / name
    if file.stat().st_size:
        os.truncate(file, file.stat().st_size - 1)
        with pytest.raises(UserError, match=f"{name} is truncated"):
            Store.open(store.path)
    file.unlink()
    with pytest.raises(UserError, match=f"{name} is missing"):
        Store.open(store.path)


def test_what_is_no_store_is_named(tmp_path):
    with pytest.raises(UserError, match="no store at"):
        Store.open(tmp_path / "absent")
    with pytest.raises(UserError, match="no store at"):
        Store.open(tmp_path)
    (tmp_path / "notes.txt").touch()
    with pytest.raises(UserError, match="no store at"):
        Store.open(tmp_path / "notes.txt")
    with pytest.raises(UserError, match="no store at"):
        Store.open(tmp_path)
    (tmp_path / UNFINISHED).mkdir()
    with pytest.raises(UserError, match="unfinished"):
        Store.open(tmp_path)


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [("", MANIFEST), ("[]", MANIFEST), ('{"format": 1}', MANIFEST), (json.dumps({"format": 99}), "Upgrade")],
)
def test_a_manifest_that_we_cannot_read_is_named(store, manifest, cause):
    (store.path / MANIFEST).write_text(manifest)
    with pytest.raises(UserError, match=cause):
        Store.open(store.path)


def test_verifying_finds_one_changed_token(store):
    store.verify()
    with (store.path / "train.tokens").open("r+b") as file:
        file.write(b"\1")
    with pytest.raises(UserError, match=r"train\.tokens is damaged"):
        Store.open(store.path).verify()


def test_writing_refuses_a_used_folder_foreign_ids_and_no_text(store, tmp_path):
    with pytest.raises(UserError, match="never overwritten"):
        write_store(store.path, VOCABULARY, TRAIN, HELD_OUT)
    with pytest.raises(UserError, match="outside 0 to 4"):
        write_store(tmp_path / "foreign", VOCABULARY, [5], HELD_OUT)
    with pytest.raises(UserError, match="is empty"):
        write_store(tmp_path / "empty", VOCABULARY, [], HELD_OUT)
