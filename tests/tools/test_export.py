import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from safetensors.torch import load_file
from tokenizers import Tokenizer

from numscope.__main__ import main
from numscope.data.prepare import Recipe, prepare
from numscope.data.tasks import open_task
from numscope.data.tokenizer import load_tokenizer
from numscope.data.vocabulary import UNKNOWN
from numscope.experiment.checkpoint import write_checkpoint
from numscope.experiment.config_files import load_config
from numscope.experiment.model_state import load_model
from numscope.models.language_model import LanguageModel
from numscope.tools import export as exporting
from support.pretrained import read
from support.stores import documents, sample_texts, small_tokenizer, write_jsonl
from support.training import tiny_store

CHECKPOINT = "step-7.safetensors"
TEXTS = [*sample_texts(40), "It's 1234567.5\r\n\n  naïve 数字 🙂 <|end_of_text|> </s> \t x"]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(**keys):
    """A checkpoint whose every weight matters, also the norms'. In a key, `__` stands for a dot."""
    keys = {"model__width": 16, "model__positions": "rope", "data__context": 48} | keys
    bundled = {"modular": "modular-addition", "text": "text"}.get(keys.get("data__task"), "addition-9digit")
    config = load_config([f"laptop/{bundled}"], {key.replace("__", "."): value for key, value in keys.items()})
    task = open_task(config.data, rows=4, seed=0)
    model = LanguageModel(config.model, len(task.vocabulary), config.data.context)
    random = np.random.default_rng(0)
    arrays = {
        f"model/{name}": random.standard_normal(w.shape, np.float32) / 2 for name, w in model.state_dict().items()
    }
    numbers = {"number_ids": list(task.vocabulary.number_ids), "number_counts": task.number_counts}
    arrays["optimizer/norm.weight/exp_avg"] = np.ones(3)
    write_checkpoint(Path(CHECKPOINT), arrays, step=7, tokens=1, config=config.to_dict(), **numbers)
    return task


def save_on_text(**recipe):
    file = write_jsonl(Path("texts.jsonl"), TEXTS)
    store = prepare(Recipe([str(file)], held_out=0.1, **recipe), Path("store"), workers=1)
    save(data__task="text", data__store="store")
    return store


def export(out="out", *flags):
    return main(["export", CHECKPOINT, "--out", out, *flags])


def loaded_tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained("out")


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [{}, {"model__kv_heads": 2, "model__tie_embeddings": False, "model__rope_base": 50.0}, {"model__window": 3}],
)
def test_transformers_gives_the_same_logits_from_the_same_text(keys):
    from transformers import AutoModelForCausalLM

    task = save(**keys)
    assert export() == 0
    theirs, loading = AutoModelForCausalLM.from_pretrained("out", output_loading_info=True)
    assert not any(loading.values())
    text, ours = "1234567+987654321=988888888", load_model(CHECKPOINT)
    tokens = torch.tensor([[id_ for id_, _, _ in task.encode(text)]])
    expected = ours(tokens, torch.zeros_like(tokens)) @ ours.head_weight.T
    torch.testing.assert_close(
        theirs(**loaded_tokenizer()(text, return_tensors="pt")).logits, expected, rtol=0, atol=2e-5
    )
    assert theirs.generation_config.eos_token_id == task.vocabulary.separator_id


@pytest.mark.slow
@pytest.mark.parametrize("keys", [{}, {"model__window": 3, "model__kv_heads": 2, "model__tie_embeddings": False}])
def test_learned_positions_give_the_same_logits_also_from_a_cache_and_never_load_without_their_code(
    keys, tmp_path, monkeypatch
):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.setattr(sys, "path", [*sys.path])
    save(model__positions="learned", **keys)
    out = f"out{len(keys)}"
    assert export(out) == 0
    with pytest.raises(ValueError, match="trust_remote_code"):
        AutoModelForCausalLM.from_pretrained(out, trust_remote_code=False)
    theirs, loading = AutoModelForCausalLM.from_pretrained(out, trust_remote_code=True, output_loading_info=True)
    assert not any(loading.values())

    prompt = AutoTokenizer.from_pretrained(out, trust_remote_code=True)("1234567+987654321=", return_tensors="pt")
    made = theirs.generate(**prompt, max_new_tokens=3, output_logits=True, return_dict_in_generate=True)
    tokens, ours = made.sequences[:, :-1], load_model(CHECKPOINT)
    expected = ours(tokens, torch.zeros_like(tokens)) @ ours.head_weight.T
    torch.testing.assert_close(theirs(tokens).logits, expected, rtol=0, atol=2e-5)
    torch.testing.assert_close(torch.stack(made.logits, 1), expected[:, -3:], rtol=0, atol=2e-5)


@pytest.mark.slow
def test_the_whole_llama3_tokenizer_gives_tiktokens_ids():
    save_on_text()
    assert export() == 0
    theirs, ours = loaded_tokenizer(), load_tokenizer("llama3")
    texts = [*TEXTS, *(file.read_text() for file in Path(exporting.__file__).parent.glob("*.py"))]
    for text in texts:
        ids = theirs(text).input_ids
        assert ([*ids, theirs.eos_token_id], theirs.decode(ids)) == (ours.encode([text])[0].tolist(), text)
    assert len(theirs) == len(ours.vocabulary)


@pytest.mark.slow
def test_a_cut_vocabulary_gives_the_stores_ids_but_for_words_of_several_tokens(capsys):
    pieces = save_on_text(vocab=1130).vocabulary.pieces
    assert export() == 0
    assert "several tokens becomes one" in capsys.readouterr().err
    theirs, whole = loaded_tokenizer(), load_tokenizer("llama3")
    words = [piece for piece in pieces if piece[0] == " " and piece[1:].isalpha()]
    text = "".join(words) + " horse 1234567"
    spelt = [whole.vocabulary.pieces[id_] for id_ in whole.encode([text])[0][:-1]]
    assert len(words) > 3 and " horse" in spelt and " horse" not in pieces
    assert theirs(text).input_ids == [pieces.index(piece if piece in pieces else UNKNOWN) for piece in spelt]


@pytest.mark.slow
@pytest.mark.parametrize(("digits", "vocab"), [("right-3", None), ("left-2", 2000), ("single", 2000)])
def test_the_tokenizer_of_regrouped_digits_gives_the_stores_ids(digits, vocab):
    store = save_on_text(digits=digits, vocab=vocab)
    assert export() == 0
    theirs = Tokenizer.from_file("out/tokenizer.json")
    stored = [ids for split in (store.train, store.held_out) for ids in documents(split, store.vocabulary.separator_id)]
    for text in TEXTS[:-1]:
        assert theirs.encode(text).ids in stored
    if not vocab:
        assert theirs.encode("x²12345½  007").tokens == ["x", "Â²", "12", "345", "Â½", "Ġ", "Ġ", "007"]


@pytest.mark.slow
def test_a_stores_own_tokenizer_gives_the_stores_ids():
    store = save_on_text(tokenizer=str(small_tokenizer(Path("tokenizer.json"))))
    assert export() == 0
    stored = [ids for split in (store.train, store.held_out) for ids in documents(split, store.vocabulary.separator_id)]
    theirs = loaded_tokenizer()
    assert theirs.eos_token_id == store.vocabulary.separator_id
    assert all(ids in stored for ids in theirs(TEXTS[:-1]).input_ids if ids)


@pytest.mark.parametrize(
    "notation", [{}, {"grouping": "right"}, {"token_digits": 1}, {"base": 12, "token_digits": 2, "padded": True}]
)
def test_additions_tokenizer_splits_a_problem_as_training_does(notation):
    task = save(**{f"data__addition__{key}": value for key, value in notation.items()})
    assert export() == 0
    tokenizer, batch = Tokenizer.from_file("out/tokenizer.json"), task.batch(0)
    for tokens, segments in zip(batch.tokens, batch.segments, strict=True):
        ids = [id_ for id_ in tokens[segments == 0].tolist() if id_ != task.vocabulary.separator_id]
        assert tokenizer.encode("".join(task.vocabulary.pieces[id_] for id_ in ids)).ids == ids


@pytest.mark.parametrize("out", ["out", "out.safetensors"])
@pytest.mark.parametrize(
    "keys",
    [
        {"model__tie_embeddings": False, "model__positions": "learned"},
        {"data__addition__base": 12, "data__addition__token_digits": 2},
        {"data__task": "modular", "data__context": 2, "model__arch": "transformer"},
    ],
)
def test_probing_an_export_reads_the_runs_own_numbers(out, keys):
    save(**keys)
    assert export(out) == 0
    for side in ("input", "output"):
        assert_array_equal(read(out, embedding=side).embeddings, read(CHECKPOINT, embedding=side).embeddings)
    assert_array_equal(read(out, tokenizer="llama3").embeddings, read(CHECKPOINT).embeddings)
    assert read(out).base == read(CHECKPOINT).base == keys.get("data__addition__base", 10)


@pytest.mark.parametrize("keys", [{"model__layers": "gdn,transformer"}, {"model__arch": "lstm"}])
def test_what_llama_cannot_express_is_refused_and_exports_as_plain_weights(capsys, keys):
    save(**keys)
    assert export() == 2
    assert ("--format safetensors" in capsys.readouterr().err, Path("out").exists()) == (True, False)
    assert export("out", "--format", "safetensors", "--store", "idle") == 2
    assert export("out", "--format", "safetensors", "--json") == 0
    (file,) = json.loads(capsys.readouterr().out)["files"]
    torch.testing.assert_close(load_file(file), dict(load_model(CHECKPOINT).state_dict()), rtol=0, atol=0)


@pytest.mark.parametrize(("out", "mine"), [("out", "out/notes"), ("out", "out"), ("a.safetensors", "a.safetensors")])
def test_nothing_is_overwritten(capsys, out, mine):
    save()
    Path(mine).parent.mkdir(exist_ok=True)
    Path(mine).write_text("mine")
    assert export(out) == 2
    assert ("never overwritten" in capsys.readouterr().err, Path(mine).read_text()) == (True, "mine")


def test_a_failed_export_leaves_nothing_in_the_way_of_the_next(monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    save()
    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", full_disk)
        assert export() == 1
    assert export() == 0


def test_a_lost_store_costs_only_the_tokenizer_and_a_wrong_one_is_refused(capsys):
    save(data__task="text", data__store=str(tiny_store(Path("store"))))
    shutil.rmtree("store")
    assert export("out", "--store", str(tiny_store(Path("other"), seed=1))) == 2
    assert export() == 0
    assert "No tokenizer was written" in capsys.readouterr().err
    assert {file.name for file in Path("out").iterdir()} == {"config.json", "model.safetensors"}
