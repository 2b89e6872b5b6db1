"""`numscope inspect` shows a control at work, and audits it."""

import json
import os
import subprocess
import sys

import pytest

from numscope.__main__ import main
from numscope.data.planted import plant
from numscope.data.store import write_store
from numscope.data.vocabulary import Vocabulary


@pytest.fixture
def one_row(tmp_path):
    vocabulary = Vocabulary(("0", " 1", " [bold]é", "\x1b[2J\n", "<end>"), (0,), (0, 1), 4)
    write_store(tmp_path, vocabulary, [2, 0, 2, 3, 1, 2, 4], [2, 4])
    return ["inspect", "laptop/planted", "--data.store", str(tmp_path), "--data.context", "6", "--rows", "1"]


@pytest.fixture
def planted(tmp_path):
    plant(tmp_path, numbers=40, documents=2000)
    return ["inspect", "laptop/planted", "--data.store", str(tmp_path)]


def test_a_row_is_shown_before_and_after_with_numbers_and_cuts_marked_and_its_text_inert(one_row, capsys):
    assert main([*one_row, "--data.perturbation", "isolate-1"]) == 0
    assert (
        "Row 0, original\n [bold]é⟨0⟩ [bold]é\\x1b[2J\\n ⟨1⟩ [bold]é →<end>\n\n"
        "Row 0, isolate-1\n [bold]é⟨0⟩ [bold]é┃\\x1b[2J\\n ⟨1⟩ [bold]é →<end>\n"
    ) in capsys.readouterr().out


@pytest.mark.slow
def test_an_ascii_terminal_gets_ascii_marks(one_row):
    command = [sys.executable, "-m", "numscope", *one_row, "--data.perturbation", "context-3", "--audit"]
    shown = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "ascii"}, capture_output=True, check=True)
    assert b" [bold]\\xe9<0> [bold]\\xe9|\\x1b[2J\\n <1> [bold]\\xe9\n" in shown.stdout


def test_the_audit_is_the_same_in_the_table_and_in_json(planted, capsys):
    command = [*planted, "--data.perturbation", "unigram+context-4", "--audit-tokens", "3200"]
    assert main([*command, "--json"]) == 0
    audit = json.loads(capsys.readouterr().out)["audit"]
    assert (audit["tokens"], audit["after"]["labels_dropped"]) == (3200, 0.25)
    assert audit["after"]["words"]["8"] == {"pairs": 0, "bits": None, "shuffled": None}

    assert main(command) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    before, after = (audit[side]["words"]["-1"] for side in ("before", "after"))
    at = lines.index(f"information, word 1 before {before['bits']:.3f} {after['bits']:.3f}")
    assert lines[at + 1] == f"shuffled {before['shuffled']:.3f} {after['shuffled']:.3f}"
    assert "labels dropped 0.0% 25.0%" in lines


@pytest.mark.parametrize("config", ["laptop/text", "laptop/addition-3digit"])
def test_an_audit_needs_a_store(config, capsys):
    assert main(["inspect", config, "--audit"]) == 2
    assert "--data.store" in capsys.readouterr().err
