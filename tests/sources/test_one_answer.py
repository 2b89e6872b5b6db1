"""The embedding probe and the hidden-state analyses get the same tokens and weights from a model, or refuse it."""

import json
import sys
from pathlib import Path

import pytest
import torch
import transformers
from numpy.testing import assert_array_equal
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from numscope.errors import UserError
from numscope.sources.loading import open_subject
from support.pretrained import read
from support.subjects import saved, tiny_model, tiny_tokenizer

MODEL = Path("model")
IDS = tiny_tokenizer().convert_tokens_to_ids([str(number) for number in range(100)])
SMALL = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def edit(file, **changes):
    (MODEL / file).write_text(json.dumps(json.loads((MODEL / file).read_text()) | changes))


def assert_both_read(model, ids=IDS):
    """Layer 0 of these models is the embedding."""
    wanted, subject = model.get_input_embeddings().weight[ids].detach(), open_subject(MODEL)
    assert_array_equal(read(MODEL).embeddings, wanted)
    assert_array_equal(subject.number_embeddings, wanted)
    assert_array_equal(subject.states([subject.encode(f"is {n}") for n in range(len(ids))])[:, 0, 0], wanted)


def test_a_tokenizer_class_does_not_rebuild_the_tokenizer_json():
    merges = [tuple(str(number)) for number in range(10, 100)] + [("Ġ", str(number)) for number in range(100)]
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE({piece: id_ for id_, piece in enumerate(pieces)}, merges))
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Digits(), as_bytes])
    saved(MODEL, model := tiny_model(vocabulary=len(pieces)))
    tokenizer.save("model/tokenizer.json")
    Path("model/tokenizer_config.json").write_text('{"tokenizer_class": "GPT2Tokenizer"}')
    assert_both_read(model, [pieces.index(str(number)) for number in range(100)])


def test_number_tokens_that_no_merge_forms_earn_a_warning(caplog):
    saved(MODEL, tiny_model())
    read(MODEL)
    assert not caplog.text
    edit("tokenizer.json", model=json.loads(Path("model/tokenizer.json").read_text())["model"] | {"merges": []})
    read(MODEL)
    assert "lists 90 number tokens, such as '10', that it does not give" in caplog.text


def test_the_padding_truncation_and_dropout_of_training_are_not_applied_to_prompts():
    saved(MODEL, model := tiny_model())
    tokenizer = tiny_tokenizer().backend_tokenizer
    tokenizer.enable_padding(length=9), tokenizer.enable_truncation(2)
    tokenizer.model.dropout = 0.5
    tokenizer.save("model/tokenizer.json")
    assert_both_read(model)


def test_numbers_that_only_the_tokenizers_config_adds_count_for_both():
    saved(MODEL, model := tiny_model(vocabulary=358))
    edit("tokenizer_config.json", added_tokens_decoder={str(348 + n): {"content": str(100 + n)} for n in range(10)})
    assert_both_read(model, [*IDS, *range(348, 358)])


@pytest.mark.parametrize(("kind", "cause"), [("GPT2Tokenizer", None), ("Qwen2Tokenizer", "Qwen2Tokenizer gives other")])
def test_a_plain_vocabulary_is_run_only_by_a_class_that_gives_its_number_tokens(kind, cause):
    saved(MODEL, tiny_model())
    tiny_tokenizer().backend_tokenizer.model.save("model")
    Path("model/tokenizer.json").unlink()
    Path("model/tokenizer_config.json").write_text(json.dumps({"tokenizer_class": kind}))
    if cause:
        with pytest.raises(UserError, match=cause):
            open_subject(MODEL)
    else:
        assert_array_equal(open_subject(MODEL).number_embeddings, read(MODEL).embeddings)


@pytest.mark.parametrize("prefix", ["_orig_mod.", "module.", "model.", "module._orig_mod.", "net."])
@pytest.mark.parametrize("file", ["model.safetensors", "pytorch_model.bin"])
def test_a_trainers_prefix_hides_no_weight(prefix, file):
    saved(MODEL, model := tiny_model())
    Path("model/model.safetensors").unlink()
    state = {prefix + name: tensor for name, tensor in model.state_dict().items()}
    (torch.save if file.endswith(".bin") else save_file)(state, MODEL / file)
    assert_both_read(model)


def test_the_weights_that_the_config_names_are_read():
    saved(MODEL, tiny_model())
    save_file((model := tiny_model(initializer_range=1.0)).state_dict(), "model/best.safetensors")
    edit("config.json", transformers_weights="best.safetensors")
    assert_both_read(model)


def test_a_multimodal_model_is_given_text():
    vision = {"model_type": "clip_vision_model", "image_size": 8, "patch_size": 8, **SMALL}
    text = {"model_type": "llama", "vocab_size": 349, **SMALL}
    config = transformers.LlavaConfig(text_config=text, vision_config=vision, image_token_index=348)
    saved(MODEL, model := transformers.LlavaForConditionalGeneration(config))
    assert_both_read(model)


def test_a_class_that_a_package_has_put_in_the_place_of_transformers_own_is_not_used(monkeypatch):
    """Importing fla does this to Mamba, and transformers imports fla for Qwen3-Next."""

    class Replacement(transformers.PreTrainedConfig):
        model_type = "llama"

    saved(MODEL, model := tiny_model())
    monkeypatch.setattr(transformers.CONFIG_MAPPING, "_extra_content", {})
    transformers.AutoConfig.register("llama", Replacement, exist_ok=True)
    assert_both_read(model)


def test_a_token_beyond_the_table_is_refused_only_where_it_is_used():
    saved(MODEL, model := tiny_model())
    tokenizer = tiny_tokenizer().backend_tokenizer
    tokenizer.add_tokens(["<late>"])
    tokenizer.save("model/tokenizer.json")
    assert_both_read(model)
    with pytest.raises(UserError, match=r"'<late>' the id 348.*348 rows"):
        open_subject(MODEL).encode("1<late>")
    tokenizer.post_processor = processors.TemplateProcessing("<late> $A", special_tokens=[("<late>", 348)])
    tokenizer.add_tokens([str(number) for number in range(100, 110)])
    tokenizer.save("model/tokenizer.json")
    with pytest.raises(UserError, match=r"'<late>' the id 348.*348 rows"):
        open_subject(MODEL)
    with pytest.raises(UserError, match=r"348 × .* no row for 100.* --max-numbers 100"):
        read(MODEL)


def test_a_vocabulary_that_ends_just_beyond_the_table_does_no_harm():
    saved(MODEL, model := tiny_model())
    stored = json.loads(Path("model/tokenizer.json").read_text())["model"]
    edit("tokenizer.json", model=stored | {"vocab": stored["vocab"] | {"<pad>": 348}})
    assert_both_read(model)


def test_a_model_that_loads_other_embeddings_than_its_files_seem_to_hold_is_refused():
    model = tiny_model(tie_word_embeddings=True)
    saved(MODEL, model)
    state = {name: tensor for name, tensor in model.state_dict().items() if "embed_tokens" not in name}
    save_file(state | {"wte.weight": 2 * state["lm_head.weight"]}, "model/model.safetensors")
    with pytest.raises(UserError, match=r"other number embeddings than those in wte\.weight"):
        open_subject(MODEL)


def test_several_residual_streams_are_not_called_reading_ahead():
    sizes = {"vocab_size_per_layer_input": 348, "hidden_size_per_layer_input": 4, "laurel_rank": 2, "head_dim": 8}
    layers = {"layer_types": ["full_attention"] * 2, "activation_sparsity_pattern": [0.0] * 2}
    saved(MODEL, tiny_model("gemma3n_text", num_kv_shared_layers=0, **sizes, **layers))
    with pytest.raises(UserError, match="several residual streams"):
        open_subject(MODEL)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"vocab_size": 400}, "no weights for lm_head.weight in the shape"),
        ({"num_hidden_layers": 3}, r"no weights for model\.layers\.2"),
        ({"model_type": None}, "model_type"),
        ({"model_type": "novel"}, "model_type novel, which transformers .* lacks"),
        ({"model_type": "vit"}, "predicts no next token"),
        ({"hidden_size": "wide"}, "Cannot load the config.json of model"),
        ({"numscope_base": 12}, "base 12, and prompts here are decimal"),
    ],
)
def test_a_config_that_cannot_be_run_is_refused_for_what_is_wrong_with_it(changes, cause, monkeypatch):
    monkeypatch.setitem(sys.modules, "fla", None)
    saved(MODEL, tiny_model())
    edit("config.json", **changes)
    with pytest.raises(UserError, match=cause):
        open_subject(MODEL)


def test_layers_that_the_config_leaves_out_earn_a_warning(caplog):
    saved(MODEL, tiny_model())
    edit("config.json", num_hidden_layers=1)
    open_subject(MODEL)
    assert "9 tensors that its config.json leaves unused" in caplog.text


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("tokenizer.model", b"\n\x0e\n\x05<unk>", "pip install sentencepiece"),
        ("tokenizer.json", b"version https://git-lfs.github.com/spec/v1\n", "Cannot read model/tokenizer.json"),
        ("notes.txt", b"", "has no tokenizer.json"),
    ],
)
def test_a_tokenizer_that_cannot_be_read_is_refused_alike(file, content, cause, monkeypatch):
    saved(MODEL, tiny_model())
    monkeypatch.setitem(sys.modules, "sentencepiece", None)
    Path("model/tokenizer.json").unlink()
    (MODEL / file).write_bytes(content)
    for reader in (read, open_subject):
        with pytest.raises(UserError, match=cause):
            reader(MODEL)
