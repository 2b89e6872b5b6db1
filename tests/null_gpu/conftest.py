"""These tests run under the null GPU (`make test-null-gpu`), where every value that is read from the device is 0."""

import gc
from pathlib import Path

import pytest
import torch

from numscope.__main__ import main
from numscope.training.ranks import Ranks
from support import null_gpu

collect_ignore_glob = [] if null_gpu.is_active() else ["test_*.py"]


@pytest.fixture(autouse=True)
def _fresh_card(monkeypatch):
    gather = Ranks.gather

    def gather_keeping_numbers(ranks, values):
        """The stop signal passes through the device, and would come back as zero."""
        gathered = gather(ranks, values)
        for column, value in enumerate(values):
            if not torch.is_tensor(value):
                gathered[:, column] = float(value)
        return gathered

    monkeypatch.setattr(Ranks, "gather", gather_keeping_numbers)
    for periods in ("numscope.data.text.TextTask.periods", "numscope.experiment.run.PERIODS"):
        monkeypatch.setattr(periods, (10,))  # a probe of zeros only costs time
    with null_gpu.without_tuning():
        yield
    torch.compiler.reset()
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1.0)


def prepare_the_manual(folder, *flags):
    """Real text with many numbers."""
    pages = sorted(Path(__file__).parents[2].glob("docs/*.md"))
    (corpus := folder / "manual.txt").write_text("\n\n".join(page.read_text() for page in pages))
    assert main(["prepare", str(corpus), "--out", str(folder / "manual"), "--held-out", "0.2", *flags]) == 0
    return folder / "manual"


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """In Llama-3's whole vocabulary."""
    return prepare_the_manual(tmp_path_factory.mktemp("stores"))


@pytest.fixture(scope="session")
def small_store(tmp_path_factory):
    """The whole vocabulary makes a checkpoint of 2 GB, which takes most of a short run's time."""
    return prepare_the_manual(tmp_path_factory.mktemp("stores"), "--vocab", "2048")
