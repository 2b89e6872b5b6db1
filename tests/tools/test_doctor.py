import json

import pytest
import torch

from numscope.__main__ import main
from numscope.tools import doctor

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "doctor.json"


@pytest.mark.slow
def test_without_a_gpu_it_checks_the_cpu_path_and_says_so(file, capsys):
    assert main(["doctor", "--only", "kernels", "speed/lstm", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    node, speed = report["stages"]
    assert report["ok"] and "CPU path" in node["summary"] and speed["name"] == "speed/lstm"
    figures = speed["details"]
    assert figures["hours_for_10b_tokens"] * 3600 * figures["tokens_per_second"] == pytest.approx(1e10)
    assert report == json.loads(file.read_text())


@pytest.mark.slow
def test_two_ranks_are_started_and_compared_with_one(file):
    assert main(["doctor", "--only", "ranks"]) == 0
    details = json.loads(file.read_text())["stages"][1]["details"]
    assert details["backend"] == "gloo" and details["grad_norms"]["2"] == pytest.approx(details["grad_norms"]["1"])
    assert details["grad_norms"]["2"] > 0


@pytest.mark.parametrize("gpus", [1, 2])
def test_the_ranks_are_tried_only_where_there_are_two_gpus(monkeypatch, gpus):
    details = {"device": "H100", "gpus": gpus}
    monkeypatch.setattr(doctor, "_in_a_process", lambda name: doctor.Stage(name, True, "words", 1.0, details))
    assert [stage.name for stage in doctor.run_stages(["node", "ranks"])] == ["node", "ranks"][:gpus]


def test_each_stage_is_on_disk_before_the_next_begins_and_one_failure_fails_the_whole(file, monkeypatch, capsys):
    seen = []

    def stage(name):
        seen.append(json.loads(file.read_text()))
        return doctor.Stage(name, name != "speed/gdn", "words", 1.0, {"device": "cpu"})

    monkeypatch.setattr(doctor, "_in_a_process", stage)
    assert main(["doctor"]) == 1
    assert [(report["ok"], len(report["stages"])) for report in seen] == [(None, count) for count in range(6)]
    assert json.loads(file.read_text())["ok"] is False and "speed/gdn failed" in capsys.readouterr().err


def test_a_stage_that_takes_too_long_is_stopped(file, monkeypatch, capsys):
    monkeypatch.setattr(doctor, "TIME_LIMIT", 0)
    assert main(["doctor"]) == 1
    assert "FAILED node" in capsys.readouterr().out
    assert "stopped after 0 s" in json.loads(file.read_text())["stages"][0]["summary"]


def test_an_unknown_stage_is_refused(file, capsys):
    assert main(["doctor", "--only", "sped"]) == 2
    assert "sped" in capsys.readouterr().err and not file.exists()
