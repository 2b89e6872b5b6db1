import numpy as np
import pytest
import torch

from numscope.data.tasks import open_task
from numscope.data.vocabulary import Vocabulary
from numscope.errors import UserError
from numscope.experiment.config_files import load_config
from numscope.experiment.model_state import initial_model
from numscope.probes import probe_embeddings
from support.sweeps import write_yaml


def start(code, vocabulary=None, **keys):
    """The weights of step 0, and the vocabulary."""
    config = load_config(
        ["laptop/addition-9digit"], {"model.number_embedding": code, "model.tie_embeddings": False} | keys
    )
    vocabulary = vocabulary or open_task(config.data, rows=1, seed=0).vocabulary
    torch.manual_seed(0)
    return initial_model(config, vocabulary).state_dict(), vocabulary


@pytest.mark.parametrize("notation", [{}, {"padded": True}, {"base": 12, "token_digits": 2}], ids=str)
def test_the_fourier_code_of_every_spelling_is_that_of_its_value_and_no_two_tokens_look_alike(notation):
    weights, vocabulary = start("fourier", **{"model.number_periods": "7,1000", "data.addition": notation})
    rows = weights["embedding.weight"][list(vocabulary.digit_ids)].numpy()
    values = np.array([int(vocabulary.pieces[id_], notation.get("base", 10)) for id_ in vocabulary.digit_ids])
    expected = np.exp(2j * np.pi * values[:, None] / [7, 1000]) * 0.06 * 8 / 2**0.5
    np.testing.assert_allclose(rows[:, 0:4:2] + 1j * rows[:, 1:4:2], expected, atol=1e-7)
    assert not weights["embedding.weight"][list(vocabulary.number_ids), 4:].any()
    assert len(np.unique(rows.round(5), axis=0)) == len(rows)


def test_the_periods_follow_the_base_unless_they_were_chosen_or_a_run_used_them(tmp_path):
    def periods(*files, **keys):
        return load_config(["laptop/addition-9digit", *files], keys).model.number_periods

    base, code = {"data.addition.base": 12}, {"model.number_embedding": "fourier"}
    rows = start("fourier", **base)[0]["embedding.weight"][:240]
    assert probe_embeddings(rows, periods=[12]).periods[12].kappa > 90
    assert periods(**base, **code) == [12, 144, 1728]
    assert periods(**code) == periods(**base, **code, **{"model.number_periods": "10,100,1000"}) == [10, 100, 1000]
    for saved, expected in (("fourier", [10, 100, 1000]), ("learned", [12, 144, 1728])):
        model = {"number_embedding": saved, "number_periods": [10, 100, 1000]}
        assert periods(write_yaml(tmp_path / "config.yaml", model=model, **base), **code) == expected


def test_a_number_after_a_space_has_the_code_and_a_larger_number_is_left_to_learn():
    vocabulary = Vocabulary(("0", "1", "2", " 2", "02", "2020", "end"), (0, 1, 2), (0, 1, 2, 3, 4, 5), 6)
    table, learned = (start(code, vocabulary)[0]["embedding.weight"] for code in ("scalar", "learned"))
    assert torch.equal(table[:5, :-2], torch.tensor([0, 0.5, 1, 1, 1])[:, None] * learned[2, :-2])
    assert len(table[2:5].unique(dim=0)) == 3 and torch.equal(table[5:], learned[5:])


@pytest.mark.parametrize("code", ["fourier", "scalar", "random"])
def test_a_code_changes_no_other_weight_of_a_seed(code):
    (weights, vocabulary), (learned, _) = start(code), start("learned")
    for each in (weights, learned):
        each["embedding.weight"][list(vocabulary.digit_ids)] = 0
    torch.testing.assert_close(weights, learned, rtol=0, atol=0)


def test_the_probe_reads_the_last_digit_from_the_fourier_code_and_not_from_the_random_one():
    fourier, random = (start(code)[0]["embedding.weight"][:200] for code in ("fourier", "random"))
    assert probe_embeddings(fourier, periods=[10]).periods[10].kappa == 100
    assert probe_embeddings(random, periods=[10]).periods[10].verdict == "neither"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model.number_embedding": "scalar"}, "smallest or the largest.*--model.tie_embeddings false"),
        ({"model.number_embedding": "random", "init.embeddings": "a.npy"}, "both set the number embeddings"),
        ({"model.number_embedding": "fourier", "model.width": 4, "model.heads": 1}, "model.width of 8.*fewer"),
        ({"model.number_periods": [10, 1]}, "greater than or equal to 2"),
        ({"model.number_periods": "[]"}, "at least 1 item"),
        ({"model.number_periods": "10,ten"}, "integer"),
    ],
)
def test_a_code_that_cannot_work_is_refused(keys, message):
    with pytest.raises(UserError, match=message):
        load_config([], keys)
