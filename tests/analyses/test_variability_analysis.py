import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from numscope.analyses.variability import MAGNITUDES, Options, analyse
from numscope.data.config import AdditionConfig, DataConfig
from numscope.data.store import write_store
from numscope.errors import UserError
from support.figures import assert_pictures_ready_for_a_paper
from support.subjects import our_subject, planted_subject, planted_vocabulary

VOCABULARY = planted_vocabulary(1001)


def planted(on_axis, off_axis, place=np.log):
    """n lies at place(n) on one axis. Its position moves it by n^on_axis along that, and by n^off_axis off it."""
    n = np.arange(1, 1001)
    embedding = np.zeros((len(VOCABULARY), 3))
    embedding[n, 0] = 1000 * place(n) / place(1000)

    def scatter(states, tokens):
        # The five sentences have their number at the 14th, 17th, 18th, 22nd and 18th character.
        by, n, states = torch.arange(tokens.shape[1]) - 17.8, tokens.clamp(min=1), states.clone()
        states[..., 0] += 0.1 * by * n**on_axis
        states[..., 1] += by * n**off_axis
        return states

    return planted_subject(embedding, [lambda states, tokens: states, scatter], vocabulary=VOCABULARY)


def alphas(findings):
    return {name: scaling["alpha"] and scaling["alpha"]["value"] for name, scaling in findings["scaling"].items()}


def test_a_planted_alpha_is_recovered_and_layers_without_spread_have_none():
    result = analyse(planted(1.0, 1.0), Options())
    top = result.figures["upper_half"]["scaling"]["eucl"]
    assert [*top["alpha"].values(), *top["alpha_theil_sen"].values()] == pytest.approx([1] * 6, abs=1e-3)
    assert result.figures["layers"][2]["dropped"]["eucl"] == [n for n in MAGNITUDES if n > 3 * 35]
    assert set(alphas(result.figures["layers"][1]).values()) == {None}
    assert "here, V_eucl" in result.tables[0].sheet.notes[0]
    json.dumps(result.figures, allow_nan=False)


@pytest.mark.slow
def test_a_model_without_any_spread_is_drawn_too():
    for subject in (planted(1.0, 1.0), planted_subject(np.ones((len(VOCABULARY), 2)), [lambda states, _: states])):
        assert_pictures_ready_for_a_paper(analyse(subject, Options()).draw(), 1)


def test_on_axis_and_off_axis_are_told_apart():
    top = analyse(planted(-0.3, 0.2), Options()).figures["upper_half"]
    assert (alphas(top)["proj"], alphas(top)["off_axis"]) == pytest.approx((-0.3, 0.2), abs=0.01)
    assert top["on_minus_off_axis"]["value"] == pytest.approx(-0.5, abs=0.01)


@pytest.mark.parametrize(("name", "place"), [("linear", np.positive), ("log", np.log), ("sqrt", np.sqrt)])
def test_a_planted_geometry_is_recovered(name, place):
    figures = analyse(planted(0.0, 0.0, place), Options()).figures
    assert figures["best_geometry"] == name
    assert figures["upper_half"]["geometry"][name] == pytest.approx({"r": 1, "p": 1 / 2001})


def test_noise_has_neither_slope_nor_geometry():
    noise = torch.from_numpy(np.random.default_rng(0).normal(size=(100_003, 16))).float()
    layers = [lambda states, tokens: noise[(tokens * (1 + torch.arange(tokens.shape[1]))).cumsum(1) % len(noise)]]
    figures = analyse(
        planted_subject(np.zeros((len(VOCABULARY), 16)), layers, vocabulary=VOCABULARY), Options()
    ).figures
    alpha = figures["upper_half"]["scaling"]["eucl"]["alpha"]
    assert alpha["low"] < 0 < alpha["high"]
    assert figures["best_geometry"] is None


def test_frequency_is_counted_in_the_store_with_1000_in_two_tokens(tmp_path):
    vocabulary = planted_vocabulary()
    counts, end = list(range(26, 0, -1)), vocabulary.separator_id
    spelt = [([100, 0, end] if n == 1000 else [n, end]) * count for n, count in zip(MAGNITUDES, counts, strict=True)]
    write_store(tmp_path, vocabulary, np.concatenate(spelt), [end])
    figures = analyse(planted(-0.2, -0.2), Options(corpus=tmp_path)).figures
    assert figures["counts"] == counts
    top = figures["upper_half"]["scaling"]["eucl"]
    assert top["frequency_rho"]["value"] == pytest.approx(1)
    assert top["frequency_rho_given_magnitude"] is None  # these counts say nothing that n does not


def test_an_addition_run_gets_problems_for_sentences_and_the_batch_size_changes_nothing():
    subject = our_subject(data=DataConfig(task="addition", context=32, addition=AdditionConfig(3, "bounded-sum")))
    small, large = (analyse(replace(subject, batch=batch), Options()).figures for batch in (1, 64))
    assert (small["sentences"][0], small["magnitudes"]) == ("237+{n}=", list(MAGNITUDES[:-1]))
    assert "25 of the 26" in small["notes"][0]
    assert alphas(small["upper_half"]) == pytest.approx(alphas(large["upper_half"]), abs=1e-4)
    assert set(alphas(small["layers"][0]).values()) == {None}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_sentences_are_read_from_a_file_however_it_was_saved(tmp_path, encoding):
    file = tmp_path / "sentences.txt"
    file.write_bytes("Größe {n}.\r\n\r\n{x} {n}".encode(encoding))
    assert Options(("A {n}",), file).given_sentences() == ["A {n}", "Größe {n}.", "{x} {n}"]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"template": ("No place.", "A {n}")}, "exactly once"),
        ({"template": ("A {n}",)}, "at least 2"),
        ({"template": ("A {n} cats", "A {n} dogs")}, "alike up to the number"),
        ({"template": ("Größe {n}", "A {n}")}, "cannot spell"),
        ({"magnitudes": (0, 1, 2, 3, 4)}, "must be from 1"),
    ],
)
def test_bad_input_is_named(given, cause):
    with pytest.raises(UserError, match=cause):
        analyse(planted(0, 0), Options(**given))


def test_a_missing_file_or_store_is_named_before_any_model_is_opened(tmp_path):
    with pytest.raises(UserError, match="Cannot read"):
        Options(templates=tmp_path / "none.txt")
    with pytest.raises(UserError, match="no store"):
        Options(corpus=tmp_path / "none")
