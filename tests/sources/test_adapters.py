"""An adapter gives the model that was trained, to the embedding probe and to the analyses alike."""

import json
import sys
from pathlib import Path

import pytest
import torch
from numpy.testing import assert_allclose
from peft import LoraConfig, PromptTuningConfig, get_peft_model

from numscope.analyses.subject import open_subject
from numscope.errors import UserError
from support.hub import REPO, serving
from support.pretrained import read
from support.subjects import saved, tiny_model, tiny_tokenizer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

IDS = tiny_tokenizer().convert_tokens_to_ids([str(number) for number in range(100)])
BASE, TUNED = Path("base"), Path("tuned")
ON_QUERY, ON_EMBEDDING = {"target_modules": ["q_proj"]}, {"target_modules": ["q_proj", "embed_tokens"]}
ADAPTERS = {
    "lora": ON_EMBEDDING | {"alpha_pattern": {"embed_tokens": 6}},
    "lora on both tied tables": ON_EMBEDDING | {"ensure_weight_tying": True},
    "rslora on the head": {"target_modules": ["lm_head"], "use_rslora": True},
    "dora": ON_QUERY | {"use_dora": True},
    "modules_to_save": ON_QUERY | {"modules_to_save": ["embed_tokens", "model.norm"]},
    "trainable tokens": ON_QUERY | {"trainable_token_indices": IDS[3:6]},
}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def trained(settings, folder=TUNED, kind="llama", rows=None):
    """Save a base with a tied head and an adapter for it, and return the two as they ran in training, unmerged."""
    saved(BASE, model := tiny_model(kind, tie_word_embeddings=True))
    model.name_or_path = str(BASE)
    torch.manual_seed(0)
    model.resize_token_embeddings(rows, mean_resizing=False)
    model = get_peft_model(model, LoraConfig(r=2, task_type="CAUSAL_LM", **settings)).eval()
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += 0.1 * torch.randn_like(weight)
    model.save_pretrained(folder)
    return model


def edit(**changes):
    config = TUNED / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))


@torch.no_grad()
def assert_is_the_model(folder, model):
    tokens, subject = torch.tensor([IDS[:8]]), open_subject(folder)
    assert_allclose(read(folder).embeddings, model.get_input_embeddings()(torch.tensor(IDS)), atol=1e-5)
    head = model.get_output_embeddings()(torch.eye(16)).T
    assert_allclose(read(folder, embedding="output").embeddings, head[IDS], atol=1e-5)
    torch.testing.assert_close(subject.model(tokens).logits, model(tokens).logits, atol=1e-4, rtol=0)
    assert "adapter" in read(folder).facts and "adapter" in subject.description


@pytest.mark.parametrize("kind", ADAPTERS)
def test_both_readers_get_the_model_that_was_trained(kind):
    assert_is_the_model(TUNED, trained(ADAPTERS[kind]))


def test_an_adapter_is_applied_to_the_weights_beside_it():
    assert_is_the_model(BASE, trained({"target_modules": ["c_attn", "wte"]}, BASE, "gpt2"))


@pytest.mark.parametrize("kind", ["lora", "dora", "modules_to_save", "trainable tokens"])
def test_an_adapter_of_a_model_that_was_given_new_tokens_brings_its_longer_tables(kind):
    assert_is_the_model(TUNED, trained(ADAPTERS[kind], rows=360))


def test_an_adapter_finds_its_base_on_the_hub_and_names_its_commit(tmp_path, monkeypatch):
    model = trained(ON_EMBEDDING)
    edit(base_model_name_or_path=REPO)
    with serving(monkeypatch, tmp_path / "cache") as hub:
        commit = hub.commit({file.name: file.read_bytes() for file in BASE.iterdir()})
        assert_is_the_model(TUNED, model)
        assert read(TUNED).facts["adapter"] == f"applied to {REPO}@{commit}"


@pytest.mark.parametrize(
    "changes",
    [
        {"r": 4},
        {"target_modules": ["embed_tokens"]},
        {"target_modules": ["embed_tokens", "q_proj", "k_proj"]},
        {"base_model_name_or_path": "/moved/base"},
        {"megatron_config": {"a": 1}, "megatron_core": "own"},
    ],
    ids=str,
)
def test_what_cannot_be_applied_whole_is_refused_by_both_and_no_code_is_run(changes, monkeypatch):
    trained(ON_EMBEDDING)
    edit(**changes)
    Path("own.py").write_text("open('ran', 'w')")
    monkeypatch.syspath_prepend(".")
    for reader in (read, open_subject):
        with pytest.raises(UserError, match="adapter"):
            reader(TUNED)
    assert not Path("ran").exists()


def test_an_adapter_that_cannot_be_merged_is_not_left_out_of_an_analysis():
    saved(BASE, model := tiny_model())
    get_peft_model(model, PromptTuningConfig(num_virtual_tokens=2, task_type="CAUSAL_LM")).save_pretrained(BASE)
    with pytest.raises(UserError, match="adapter"):
        open_subject(BASE)


def test_peft_is_needed_only_where_the_adapter_changes_what_is_read(monkeypatch):
    trained(ON_QUERY)
    monkeypatch.setitem(sys.modules, "peft", None)
    assert_allclose(read(TUNED).embeddings, read(BASE).embeddings)
    with pytest.raises(UserError, match="pip install"):
        open_subject(TUNED)


def test_an_adapter_that_is_not_applied_is_named(caplog):
    trained(ADAPTERS["trainable tokens"], BASE)
    read("base/model.safetensors")
    assert "read without the adapter beside it" in caplog.text
    with pytest.raises(UserError, match="Give its folder"):
        read("base/adapter_model.safetensors")
    (BASE / "adapter_config.json").unlink()
    for reader in (read, open_subject):
        with pytest.raises(UserError, match=r"adapter_config\.json"):
            reader(BASE)
