"""An adapter gives the model that merging it by hand gives, to the embedding probe and to the analyses alike."""

from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from numscope.errors import UserError
from numscope.sources.loading import open_subject
from support.pretrained import read, table, write_adapter
from support.subjects import saved, tiny_model, tiny_tokenizer

IDS = tiny_tokenizer().convert_tokens_to_ids([str(number) for number in range(100)])
EMBEDDING, QUERY, BASE = "model.embed_tokens", "model.layers.1.self_attn.q_proj", Path("base")
A, B, LONG, NEW = table(0, 2, 16), table(1, 16, 2), table(2, 2, 348), table(3, 348, 16)
ON_QUERY = {f"{QUERY}.lora_A.weight": A, f"{QUERY}.lora_B.weight": B}
ON_EMBEDDING = {f"{EMBEDDING}.lora_embedding_A": LONG, f"{EMBEDDING}.lora_embedding_B": B}


def with_new_rows(weight):
    return np.where(np.isin(range(348), IDS[3:6])[:, None], NEW, weight)


# The adapter's tensors, its settings, and what becomes of each weight of a base whose head is tied.
ADAPTERS = {
    "lora": (
        ON_QUERY | ON_EMBEDDING,
        {"lora_alpha": 1, "alpha_pattern": {"embed_tokens": 6}},
        {QUERY: lambda w: w + B @ A / 2, EMBEDDING: lambda w: w + 3 * (B @ LONG).T},
    ),
    "rslora on the head": (
        {"lm_head.lora_A.weight": A, "lm_head.lora_B.weight": LONG.T},
        {"lora_alpha": 2, "use_rslora": True},
        {"lm_head": lambda w: w + 2**0.5 * LONG.T @ A},
    ),
    "modules_to_save": (
        {f"{EMBEDDING}.weight": NEW, "model.norm.weight": A[0]},
        {},
        {EMBEDDING: lambda _: NEW, "model.norm": lambda _: A[0]},
    ),
    "trainable tokens": (
        {f"{EMBEDDING}.token_adapter.trainable_tokens_delta": NEW[IDS[3:6]]},
        {"trainable_token_indices": {"embed_tokens": IDS[3:6]}},
        {EMBEDDING: with_new_rows, "lm_head": with_new_rows},
    ),
}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_is_the_model(folder, merged):
    for side, module in (("input", merged.get_input_embeddings()), ("output", merged.get_output_embeddings())):
        assert_allclose(read(folder, embedding=side).embeddings, module.weight[IDS].detach(), atol=1e-5)
    tokens = torch.tensor([IDS[:8]])
    torch.testing.assert_close(
        open_subject(folder).model(tokens).logits, merged.eval()(tokens).logits, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("folder", ["base", "alone"])
@pytest.mark.parametrize("kind", ADAPTERS)
def test_both_readers_get_the_merged_model(kind, folder):
    tensors, settings, changes = ADAPTERS[kind]
    saved(BASE, merged := tiny_model(tie_word_embeddings=True))
    write_adapter(Path(folder), tensors, BASE, **settings)
    for name, change in changes.items():
        module = merged.get_submodule(name)
        module.weight = torch.nn.Parameter(torch.from_numpy(change(module.weight.detach().numpy())))
    assert_is_the_model(folder, merged)
    assert "adapter" in read(folder).facts and "adapter" in open_subject(folder).description


def test_a_lora_is_turned_round_for_the_matrices_of_gpt2():
    saved(BASE, merged := tiny_model("gpt2"))
    name = "transformer.h.0.attn.c_proj"
    write_adapter(BASE, {f"{name}.lora_A.weight": A, f"{name}.lora_B.weight": B}, lora_alpha=2)
    merged.get_submodule(name).weight.data += torch.from_numpy(B @ A).T
    assert_is_the_model(BASE, merged)


@pytest.mark.parametrize(
    ("tensors", "settings", "cause"),
    [
        (ON_EMBEDDING, {"use_dora": True}, "sets use_dora"),
        (ON_EMBEDDING, {"init_lora_weights": "pissa"}, "init_lora_weights=pissa"),
        ({f"{EMBEDDING}.oft_R.weight": A}, {"peft_type": "OFT"}, "of the type OFT"),
        (ON_EMBEDDING | {f"{EMBEDDING}.lora_embedding_B": B[:8]}, {}, "does not fit its base"),
        (ON_EMBEDDING, {"lora_alpha": "16"}, "has lora_alpha as '16'"),
        (ON_EMBEDDING, {"base_model_name_or_path": "/moved/base"}, "its base cannot be opened.*/moved/base"),
    ],
)
def test_what_cannot_be_applied_is_refused_by_both(tensors, settings, cause):
    write_adapter(Path("tuned"), tensors, saved(BASE, tiny_model()), **settings)
    for reader in (read, open_subject):
        with pytest.raises(UserError, match=f"adapter.*{cause}"):
            reader("tuned")


def test_the_embeddings_can_be_probed_under_any_adapter_that_leaves_them_alone():
    write_adapter(Path("tuned"), ON_QUERY, saved(BASE, tiny_model()), use_dora=True)
    assert_allclose(read("tuned").embeddings, read(BASE).embeddings)


def test_an_adapter_that_is_not_applied_is_named(caplog):
    saved(BASE, tiny_model())
    write_adapter(BASE, ON_EMBEDDING)
    read("base/model.safetensors")
    assert "read without the adapter beside it" in caplog.text
    (BASE / "adapter_config.json").unlink()
    for reader in (read, open_subject):
        with pytest.raises(UserError, match=r"has an adapter_model\.safetensors, but no adapter_config\.json"):
            reader(BASE)


def test_an_adapters_file_is_not_taken_for_a_table_of_numbers():
    write_adapter(Path("tuned"), {f"{EMBEDDING}.trainable_tokens_delta": NEW})
    with pytest.raises(UserError, match=r"is an adapter.*Give its folder"):
        read("tuned/adapter_model.safetensors")
