"""Our probe's κ on a checkpoint, beside the paper's."""

import numpy as np
import pytest

from numscope.analyses.comparison.published import published_kappas
from numscope.tools.published_kappa import CHECKPOINTS, beside_the_paper


def test_each_source_stands_above_the_papers_rows_with_its_traits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    noise = np.random.default_rng(0).normal(size=(200, 10))
    np.save("noise.npy", noise)
    np.save("lr=1.npy", noise + 50 * np.eye(10)[np.arange(200) % 10])
    sheet = beside_the_paper({"lr=1.npy": {"Transformer", "original"}, "noise.npy": {"3-digit addition", "Muon"}})
    planted, _, muon, adamw, unplanted, _, addition = (list(line.cells) for line in sheet.lines)
    assert planted == ["lr=1.npy", "100.0", "100.0", "100.0"]
    assert muon == ["published: text, Transformer, Muon, original", "96.1", "63.5", "85.4"]
    assert adamw == ["published: text, Transformer, AdamW, original", "89.1", "47.7", "72.1"]
    assert all(abs(float(kappa)) < 20 for kappa in unplanted[1:])
    assert addition[1:] == ["-14 to 6"] * 3
    assert "noise.npy has 200 numbers and the paper 1,000, so their κ do not compare." in sheet.notes


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_each_of_the_papers_checkpoints_has_a_row_in_its_table(name):
    assert any(CHECKPOINTS[name] <= set(traits) for traits in published_kappas())
