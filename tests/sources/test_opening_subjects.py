import json
import shutil

import numpy as np
import pytest
import torch

from numscope.__main__ import main
from numscope.data.prepare import Recipe, prepare
from numscope.data.tokenizer import load_tokenizer
from numscope.errors import UserError
from numscope.sources.loading import open_subject
from numscope.sources.subjects.prompt import Prompt, StoreTokenizer
from support.hub import REPO, serving
from support.stores import sample_texts, small_tokenizer, write_jsonl
from support.subjects import saved, tiny_model, tiny_tokenizer
from support.training import command, tiny_store, weights


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("opening")
    assert main(command(tiny_store(folder / "store"), folder / "run", seed=3)) in (0, None)
    return folder / "run"


@pytest.mark.slow
def test_a_run_opens_at_its_latest_step_and_untrained_at_its_first(run):
    latest, first, untrained = open_subject(run), open_subject(run, step=0), open_subject(run, untrained=True)
    assert (latest.step, latest.name) == (12, "run")
    assert np.array_equal(latest.number_embeddings, weights(run)["embedding.weight"][:8])
    assert latest.number_counts == latest.store.train.counts[:8].tolist()
    assert all(map(torch.equal, first.model.parameters(), untrained.model.parameters()))
    assert not np.array_equal(first.number_embeddings, latest.number_embeddings)
    with pytest.raises(UserError, match="step 5"):
        open_subject(run, step=5)


@pytest.mark.slow
def test_a_store_that_has_moved_can_be_named_and_no_other_will_do(run, tmp_path):
    store = run.parent / "store"
    moved = shutil.move(store, tmp_path / "moved")
    try:
        with pytest.raises(UserError, match="--store"):
            open_subject(run)
        assert open_subject(run, store=moved).encode("wa wb3").ids == (8, 9, 3)
        with pytest.raises(UserError, match="not the store"):
            open_subject(run, store=tiny_store(tmp_path / "other", seed=1))
    finally:
        shutil.move(moved, store)


def test_a_prompt_is_spelt_as_its_store_was_and_an_unknown_piece_is_named(tmp_path):
    texts, tokenizer = sample_texts(30), str(small_tokenizer(tmp_path / "tokenizer.json"))
    recipe = Recipe([str(write_jsonl(tmp_path / "texts.jsonl", texts))], tokenizer=tokenizer, vocab=160)
    store = prepare(recipe, tmp_path / "store", workers=1)
    prompt_tokenizer, separator = StoreTokenizer(store), store.vocabulary.separator_id
    text = "the price rose by 1234"
    prompt = Prompt(text, tuple(prompt_tokenizer.encode(text)))
    assert prompt.ids[0] == separator and prompt_tokenizer.decode(prompt.ids[1:]) == text
    assert prompt.ids[prompt.last_token(18, 22)] in store.vocabulary.number_ids
    with pytest.raises(UserError, match="cannot spell 'Z'"):
        prompt_tokenizer.encode("the Z")
    assert prompt_tokenizer.encode("the Z", strict=False)[-1] == (store.manifest["unknown_id"], 4, 5)


def test_llama_s_tokens_are_located_though_they_split_a_character():
    text = "é 1234567 ꧓𑁨."
    tokenizer = load_tokenizer("llama3")
    prompt = Prompt(text, tuple(tokenizer.encode_with_offsets(text)))
    assert list(prompt.ids) == tokenizer.encode([text])[0][:-1].tolist()
    assert [text[slice(*prompt.tokens[place][1:])] for place in prompt.places(2, 9)] == ["123", "456", "7"]
    assert len(prompt.places(11, 12)) > 1 and prompt.last_token(11, 12) == len(prompt) - 2


def test_a_folder_opens_in_float32_and_untrained_with_seeded_weights(tmp_path):
    model = tiny_model().bfloat16()
    with torch.no_grad():
        model.get_input_embeddings().weight += 1
    subject, random_state = open_subject(saved(tmp_path, model)), torch.get_rng_state()
    ids = tiny_tokenizer().convert_tokens_to_ids([str(n) for n in range(100)])
    assert subject.model.dtype == torch.float32
    assert np.array_equal(subject.number_embeddings, model.get_input_embeddings().weight[ids].detach().float())
    assert subject.encode("7").tokens == ((0, 0, 0), (ids[7], 0, 1))
    fresh, again = (open_subject(tmp_path, untrained=True).number_embeddings for _ in range(2))
    assert np.array_equal(fresh, again) and abs(fresh.mean()) < 0.1
    assert torch.equal(torch.get_rng_state(), random_state)


def test_an_analysis_of_a_hub_model_names_its_commit_and_fetches_no_code(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with serving(monkeypatch, tmp_path / "cache") as hub:
        files = {file.name: file.read_bytes() for file in saved(tmp_path / "m", tiny_model()).iterdir()}
        commit = hub.commit(files | {"modeling.py": b"raise SystemExit"})
        main(["probe", REPO, "--analysis=layers", "--count=20", "--template={n}", "--no-pictures", "--json"])
    assert json.loads(capsys.readouterr().out)["commit"] == commit
    assert not any("modeling.py" in request for request in hub.requests)
    assert open_subject(tmp_path / "m").commit is None


def test_a_model_that_reads_ahead_is_refused_though_transformers_loads_it_as_causal(tmp_path):
    with pytest.raises(UserError, match="reads the tokens ahead"):
        open_subject(saved(tmp_path, tiny_model("bert-generation")))


def test_a_model_with_no_head_is_refused_and_not_given_a_random_one(tmp_path):
    with pytest.raises(UserError, match="no weights for lm_head"):
        open_subject(saved(tmp_path, tiny_model().base_model))


def test_a_repository_s_own_code_is_not_run(tmp_path):
    folder = saved(tmp_path, tiny_model())
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(UserError, match="own code"):
        open_subject(folder)
    assert not (tmp_path / "ran").exists()


def test_what_is_no_whole_model_is_named(tmp_path):
    np.save(tmp_path / "table.npy", np.eye(30))
    with pytest.raises(UserError, match="no hidden states"):
        open_subject(tmp_path / "table.npy")
    folder = saved(tmp_path / "model", tiny_model())
    with pytest.raises(UserError, match="--device nowhere"):
        open_subject(folder, device="nowhere")
    (folder / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:5000])
    with pytest.raises(UserError, match=r"model\.safetensors"):
        open_subject(folder)
