import numpy as np
import pytest

from numscope.data import overlap
from numscope.data.store import write_store
from numscope.data.vocabulary import Vocabulary

VOCABULARY = Vocabulary((*map(str, range(999)), "<end>"), (0,), (0,), 999)


@pytest.mark.parametrize("length", [5, 64, 150])
def test_held_out_documents_of_any_length_are_found_among_others_in_any_order(tmp_path, monkeypatch, length):
    documents = np.random.default_rng(0).integers(999, size=(40, length + 1))
    documents[:, -1] = 999
    trained = write_store(tmp_path / "a", VOCABULARY, documents[:24][::-1], documents[24:])
    scored = write_store(tmp_path / "b", VOCABULARY, documents[:21], documents[20:30])  # it has one of the four too
    monkeypatch.setattr(overlap, "CHUNK_TOKENS", 10 * (length + 1) + 3)
    assert overlap.leaked_share(scored, trained) == 0.3
    assert overlap.leaked_share(trained, scored) == 0
