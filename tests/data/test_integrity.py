import os
import shutil
import threading

import numpy as np
import pytest

from numscope.data.store import FILES, DamagedStore, Store, StoreFile
from support.corpora import store_of, task_of, vocabulary_of
from support.stores import overwrite, stretch


@pytest.fixture(params=["small", "large"])
def store(request, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("numscope.data.store.SMALL_FILE", 0 if request.param == "large" else 2**26)
    return store_of(tmp_path / "store", vocabulary_of(10, 10), np.arange(4000) % 11)


large = pytest.mark.parametrize("store", ["large"], indirect=True)


@pytest.fixture
def tokens_read(monkeypatch):
    """The folders whose train.tokens was read whole, once for each time."""
    folders, verify = [], StoreFile.verify

    def counted(file, *advance):
        folders.extend([file.path.parent.name] * (file.path.name == "train.tokens"))
        verify(file, *advance)

    monkeypatch.setattr(StoreFile, "verify", counted)
    return folders


@pytest.fixture
def slow_disk(monkeypatch):
    """The background does not verify until this event is set."""
    ready, verify = threading.Event(), StoreFile.verify

    def held_up(file, *advance):
        assert threading.current_thread() is threading.main_thread() or ready.wait(60)
        verify(file, *advance)

    monkeypatch.setattr(StoreFile, "verify", held_up)
    monkeypatch.setattr("numscope.data.store.SECONDS_AT_START", 0)
    yield ready
    ready.set()


def started(path):
    task = task_of(Store.open(path))
    task.store.guard.start()
    return task


@pytest.mark.parametrize("name", FILES)
def test_one_changed_byte_of_any_file_is_refused_in_use_at_a_start_and_in_a_copy(store, tmp_path, name):
    task = started(store.path)
    overwrite(store.path / name)
    copy = shutil.copytree(store.path, tmp_path / "copy")
    for use in (lambda: task.batch(1), task.store.guard.confirm, lambda: started(store.path), lambda: started(copy)):
        with pytest.raises(DamagedStore, match=f"{name} is damaged"):
            use()


def test_a_store_that_is_copied_touched_or_moved_gives_the_same_batches(store, tmp_path):
    expected = task_of(store, "swap-numbers").batch(3).tokens
    task = task_of(Store.open(shutil.copytree(store.path, tmp_path / "copy")), "swap-numbers")
    task.store.guard.start()
    for name in FILES:
        os.utime(tmp_path / "copy" / name, (1, 1))
    (tmp_path / "copy").rename(tmp_path / "moved")
    assert (task.batch(3).tokens == expected).all() and task.held_out(2)
    task.store.guard.confirm()
    started(tmp_path / "moved").store.guard.confirm()


def test_what_was_read_between_a_change_and_its_undoing_is_read_again(store):
    file, readings = store.path / "train.tokens", []

    def read():
        if not readings:
            overwrite(file)
        readings.append(file.read_bytes())
        if len(readings) == 1:
            overwrite(file)
        return readings[-1]

    clean = file.read_bytes()
    assert store.guard.read(read) == clean != readings[0]


@large
def test_a_large_file_is_read_whole_only_once_after_each_copy(store, tmp_path, tokens_read):
    copy = shutil.copytree(store.path, tmp_path / "copy")
    for path in (store.path, copy, copy):
        started(path).store.guard.confirm()
    assert tokens_read == ["copy"]
    assert {file.name for file in copy.iterdir()} == {"manifest.json", *FILES}


@large
def test_a_cache_that_cannot_be_written_costs_only_time(store, monkeypatch, tokens_read):
    monkeypatch.setenv("XDG_CACHE_HOME", str(store.path / "manifest.json"))
    for _ in range(2):
        started(store.path).store.guard.confirm()
    assert tokens_read == ["store"] * 2


@large
@pytest.mark.parametrize(("undone", "message"), [(False, "is damaged"), (True, "while it was first verified")])
def test_a_start_does_not_wait_for_a_large_file_but_a_result_does(store, slow_disk, undone, message):
    overwrite(store.path / "train.tokens")
    task = started(store.path)
    task.batch(0)
    if undone:
        overwrite(store.path / "train.tokens")
    threading.Timer(0.05, slow_disk.set).start()
    with pytest.raises(DamagedStore, match=message):
        task.store.guard.confirm()


@large
def test_an_id_beyond_the_vocabulary_is_traced_to_its_file(store):
    (file := store.path / "train.tokens").write_bytes(b"\xff" * file.stat().st_size)
    with pytest.raises(DamagedStore, match=r"train\.tokens"):
        task_of(Store.open(store.path)).batch(0)


@large
def test_the_first_batch_of_ten_billion_tokens_needs_no_reading_of_them(store, tokens_read):
    task_of(stretch(store, tokens=10**10, numbers=10**9)).batch(0)
    assert not tokens_read
