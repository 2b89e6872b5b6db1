"""Our probe's κ on a checkpoint, beside the paper's."""

import numpy as np
import pytest

from numscope.tools.published_kappa import beside_the_paper, main


def test_each_source_stands_above_the_papers_rows_with_its_traits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    noise = np.random.default_rng(0).normal(size=(200, 10))
    np.save("noise.npy", noise)
    np.save("lr=1.npy", noise + 50 * np.eye(10)[np.arange(200) % 10])
    sheet = beside_the_paper(["lr=1.npy=Transformer, original", "noise.npy=3-digit addition,Muon"])
    planted, _, muon, adamw, unplanted, _, addition = (list(line.cells) for line in sheet.lines)
    assert planted == ["lr=1.npy", "100.0", "100.0", "100.0"]
    assert muon == ["published: text, Transformer, Muon, original", "96.1", "63.5", "85.4"]
    assert adamw == ["published: text, Transformer, AdamW, original", "89.1", "47.7", "72.1"]
    assert all(abs(float(kappa)) < 20 for kappa in unplanted[1:])
    assert addition[1:] == ["-14 to 6"] * 3
    assert "noise.npy has 200 numbers and the paper 1,000, so their κ do not compare." in sheet.notes


@pytest.mark.parametrize("pair", ["absent/", "context-4", "absent/=context-5", "absent/=LSTM,Muon"])
def test_a_row_that_the_paper_lacks_is_refused_before_anything_is_read(pair, capsys):
    assert main([pair]) == 2
    assert "names no row of the paper's table" in capsys.readouterr().err
