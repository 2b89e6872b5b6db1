import shutil
from pathlib import Path

import numpy as np
import pytest

import numscope
from numscope.experiment.discovery import find_runs
from numscope.experiment.run_folder import RunFolder
from numscope.sources.loading import open_sources
from numscope.sources.options import SourceOptions

RELEASED = RunFolder(Path(__file__).parents[1] / "formats/first-release/run")
DAMAGE = {
    "missing": lambda file: shutil.rmtree(file.parent),
    "empty": lambda file: file.write_bytes(b""),
    "cut": lambda file: file.write_bytes(file.read_bytes()[:999]),
    "overwritten": lambda file: file.write_bytes(file.read_bytes()[:-999] + bytes(999)),
}
READERS = {
    "report": lambda path: find_runs([path]),
    "probe": lambda path: open_sources([path], SourceOptions()),
    "python": lambda path: numscope.open_run(path).embeddings(),
}


@pytest.fixture
def run(tmp_path):
    return RunFolder(shutil.copytree(RELEASED.path, tmp_path / "run"))


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("damage", DAMAGE)
def test_embeddings_that_stand_in_a_checkpoint_are_written_again(run, damage, reader):
    DAMAGE[damage](run.embeddings_at(4))
    READERS[reader](run.path)
    assert np.array_equal(np.load(run.embeddings_at(4)), np.load(RELEASED.embeddings_at(4)))
    assert (run.path / "embeddings/step-4.npy.damaged").exists() == (damage != "missing")
    assert 2 not in run.embeddings()  # it has a checkpoint, but was never probed


def test_nothing_is_written_from_a_damaged_checkpoint_or_into_a_run_in_use(run):
    run.embeddings_at(4).write_bytes(b"cut")
    with run.locked():
        find_runs([run.path])
    (run.checkpoints / "step-4.safetensors").write_bytes(b"")
    find_runs([run.path])
    assert run.embeddings_at(4).read_bytes() == b"cut"
