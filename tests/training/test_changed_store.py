import shutil

import pytest

from numscope.__main__ import main
from numscope.data.store import StoreFile
from numscope.data.text import TextTask
from numscope.experiment.run import Run
from support.faults import before_step
from support.stores import overwrite
from support.training import assert_identical, command, tiny_store


@pytest.fixture(autouse=True)
def _without_pages(monkeypatch):
    monkeypatch.setattr("numscope.analyses.embeddings.run_report.write_run_report", lambda *_: None)


@pytest.fixture
def own(store, tmp_path):
    return shutil.copytree(store, tmp_path / "own")


def test_nothing_starts_on_a_store_that_was_overwritten(own, out, capsys):
    overwrite(own / "train.tokens")
    assert main(command(own, out)) == 2
    assert main(["baseline", "laptop/text", "--data.store", str(own), "--method", "frequency", "--out", str(out)]) == 2
    assert capsys.readouterr().err.count("train.tokens is damaged") == 2
    assert not out.exists()


@pytest.mark.parametrize("stamps_change", [True, False])
def test_a_run_keeps_nothing_of_overwritten_tokens_and_resumes_once_they_are_back(
    store, own, out, tmp_path, monkeypatch, stamps_change
):
    with monkeypatch.context() as patch:
        if not stamps_change:  # as with a write through a memory map
            patch.setattr(StoreFile, "stamp", lambda file, real=StoreFile.stamp: real(file)._replace(ctime=0))
        before_step(10, lambda: overwrite(own / "train.tokens"), patch.setattr)
        assert main(command(own, out, data__workers=0)) == 2
    run = Run(out)
    assert run.recorded_state == "failed" and "train.tokens is damaged" in run.cause
    assert sorted(file.name for file in run.checkpoints.glob("*[0-9].safetensors"))[-1] == "step-8.safetensors"
    assert (run.rows[-1]["step"], max(run.embedding_files)) == (8, 6)
    overwrite(own / "train.tokens")
    assert main(command(own, out)) == main(command(store, tmp_path / "unbroken")) == 0
    assert_identical(out, tmp_path / "unbroken")


def test_a_baseline_is_not_finished_on_a_store_that_changed_under_it(tmp_path, out, monkeypatch):
    own, read = tiny_store(tmp_path / "numbers", numbers=40), TextTask.read
    monkeypatch.setattr(TextTask, "read", lambda *given: [read(*given), overwrite(own / "train.tokens")][0])
    assert main(["baseline", "laptop/text", "--data.store", str(own), "--method", "frequency", "--out", str(out)]) == 2
    assert Run(out).recorded_state == "failed" and not Run(out).embedding_files
