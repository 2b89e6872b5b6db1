import shutil

import pytest

import numscope
from numscope.analyses.comparison.analysis import compare_runs
from numscope.analyses.comparison.tables import (
    BY_SPELLING,
    FEWER_NUMBERS,
    OTHER_ROWS,
    OTHER_TOKENS,
    emergence_sheet,
    kappa_sheet,
)
from numscope.data.prepare import Recipe, prepare
from numscope.experiment.discovery import find_runs
from numscope.probes import probe_embeddings
from support.planted_runs import planted, write_run
from support.stores import sample_texts, write_jsonl
from support.training import TINY

MUON = {"optim.name": "muon"}


def compare(*folders):
    return compare_runs(find_runs(folders))


def write_grouped(folder, digits, *, numbers=60, strength=3.0, **data):
    info = {"digits": digits, "fingerprint": digits}
    settings = MUON | {f"data.{key}": value for key, value in data.items()}
    return write_run(folder / digits, settings, info=info, size=(numbers, 12), strength=strength).path


def kappas_by_line(sheet):
    columns = [sheet.header.index(f"κ mod {period}") for period in (2, 5, 10)]
    return {line.cells[0]: [line.cells[column] for column in columns] for line in sheet.lines}


def test_only_llama3s_own_grouping_stands_beside_the_paper_and_losses_are_not_compared(tmp_path):
    own, aligned = write_grouped(tmp_path, "left-3"), write_grouped(tmp_path, "right-3")
    comparison = compare(own, aligned)
    found = {c.first.traits["task"]: c.published and c.published.kappa[10] for c in comparison.conditions}
    assert found == {"text (left-3 digits)": 85.4, "text (right-3 digits)": None}
    together, alone = kappa_sheet(comparison), kappa_sheet(compare(aligned))
    assert "loss" not in together.header and OTHER_TOKENS in together.notes
    assert "loss" in alone.header and OTHER_TOKENS not in alone.notes
    assert "0 to 99" not in kappas_by_line(together)
    assert not any(note == OTHER_ROWS or note.startswith("Tokens in a row") for note in together.notes)


@pytest.mark.parametrize(("strength", "least", "most"), [(3.0, 95, 100), (0.0, -15, 15)])
def test_beside_left_2_other_runs_are_probed_on_the_same_hundred_numbers(tmp_path, strength, least, most):
    write_grouped(tmp_path, "left-2", numbers=100)
    write_grouped(tmp_path, "right-3", numbers=200, strength=strength)
    sheet = kappa_sheet(compare(tmp_path))
    expected = probe_embeddings(planted(strength, 0, 200, 12)[:100], periods=[10]).periods[10].kappa
    assert [line.cells[0] for line in sheet.lines] == ["left-2", "right-3", "0 to 99"]
    assert kappas_by_line(sheet)["0 to 99"][-1] == f"{expected:.1f}" and least <= expected <= most
    assert FEWER_NUMBERS in sheet.notes


def test_the_report_says_how_the_groupings_rows_differ(tmp_path):
    write_grouped(tmp_path, "left-2", context=8, sampling="balanced")
    write_grouped(tmp_path, "right-3", context=4, sampling="balanced")
    comparison = compare(tmp_path)
    assert {OTHER_ROWS, "Tokens in a row: 8 for left-2, 4 for right-3."} <= set(kappa_sheet(comparison).notes)
    assert [c.caption.endswith(", 100 numbers") for c in comparison.conditions] == [True, False]


@pytest.mark.slow
def test_single_digits_are_read_from_hidden_states_beside_what_spelling_gives(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    texts = write_jsonl(tmp_path / "texts.jsonl", sample_texts(100))
    store = prepare(Recipe([str(texts)], vocab=2000, digits="single"), tmp_path / "store")
    settings = TINY | {"data.store": str(store.path), "data.context": 4, "model.width": 16, "train.steps": 2}
    settings |= {"model.positions": "learned"}
    run = numscope.train("laptop/text", settings, out=tmp_path / "single").path
    lost = shutil.copytree(run, tmp_path / "lost")

    comparison = compare(run, write_grouped(tmp_path, "right-3"))
    assert not (run / "analyses").exists()
    sheet, single = kappa_sheet(comparison), comparison.conditions[0]
    kappas = kappas_by_line(sheet)
    # Two steps teach nothing, and yet the states give the last digit away.
    assert min(map(float, kappas["hidden states"])) > 90 and kappas["spelling alone"] == ["100.0"] * 3
    assert BY_SPELLING in sheet.notes and single.verdict(10) is None and not single.is_probed
    assert [line.cells[0] for line in emergence_sheet(comparison).lines] == ["right-3"]

    layers = numscope.probe(run, "layers", count=40, start=100, periods=[10]).to_dict()["figures"]
    assert (layers["templates"], layers["tokens"]["most"]) == (["{n}"], 3)  # no sentence fits four positions

    shutil.rmtree(store.path)
    assert kappas_by_line(kappa_sheet(compare(run)))["hidden states"] == kappas["hidden states"]
    assert any("hidden states could not be read" in note for note in kappa_sheet(compare(lost)).notes)
