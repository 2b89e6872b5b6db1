"""A limit on the size of files stands in for a full disk: the kernel refuses a write in the same way."""

import resource
import subprocess
import sys
from collections import namedtuple
from contextlib import contextmanager

import numpy as np
import pytest

from numscope.__main__ import main
from numscope.core import atomic
from numscope.experiment.checkpoint import write_checkpoint
from numscope.experiment.run_writer import RunWriter
from numscope.reports.output import Report, write_report
from numscope.reports.page import Page
from numscope.sweeps.status import read_ending

ROOM = 2**16
TABLE = np.zeros((ROOM, 1), np.float32)
ABOUT = {"step": 1, "tokens": 1, "config": {}, "number_ids": [], "number_counts": None}


@contextmanager
def little_room():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (ROOM, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def files_in(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.json", lambda folder: atomic.write_json(folder / "a.json", TABLE.tolist())),
        ("embeddings/step-1.npy", lambda folder: RunWriter(folder).save_embeddings(1, TABLE)),
        ("metrics.jsonl", lambda folder: RunWriter(folder).append_metrics({"a": TABLE.tolist()})),
        ("a.safetensors", lambda folder: write_checkpoint(folder / "a.safetensors", {"model/a": TABLE}, **ABOUT)),
    ],
)
def test_a_failed_write_names_its_file_and_its_cause_whichever_library_made_it(tmp_path, name, write):
    with pytest.raises(OSError, match="File too large") as failure, little_room():
        write(tmp_path)
    assert failure.value.filename == str(tmp_path / name)
    assert not list(tmp_path.rglob(".*"))


def test_a_store_that_did_not_fit_is_named_and_is_not_in_the_way_of_the_next(tmp_path, capsys):
    command = ["plant", "--documents", "5000", "--out", str(tmp_path / "store")]
    with little_room():
        assert main(command) == 1
    assert f"Could not write {tmp_path / 'store'}: " in capsys.readouterr().err
    assert main(command) == 0


def test_a_report_that_does_not_fit_leaves_the_earlier_one_whole(tmp_path):
    def report(table):
        page = Page("runs", "", {}, [], [], files={"runs.csv": "a\n", "table.csv": table})
        return Report("comparison", {}, [], lambda: page, tmp_path / "report.html")

    write_report(report("1\n"))
    earlier = files_in(tmp_path)
    with pytest.raises(OSError, match=r"table\.csv"), little_room():
        write_report(report("2\n" * ROOM))
    assert files_in(tmp_path) == earlier


def test_output_that_cannot_be_written_is_one_line_of_error(tmp_path):
    (file := tmp_path / "output").write_bytes(bytes(ROOM))
    with file.open("ab") as output, little_room():
        ended = subprocess.run([sys.executable, "-P", "-m", "numscope"], stdout=output, stderr=subprocess.PIPE)
    (line,) = ended.stderr.decode().splitlines()
    assert ended.returncode == 1 and "Could not write the standard output" in line


def test_a_job_that_had_no_room_for_its_last_words_is_explained(tmp_path, monkeypatch):
    (log := tmp_path / "job.log").write_text("Resuming from step 4.\n")
    monkeypatch.setattr("shutil.disk_usage", lambda _: namedtuple("Usage", "free")(0))
    assert f"the disk of {tmp_path} is full" in read_ending(log)[1]
