import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file

from numscope.errors import UserError
from numscope.experiment.checkpoint import write_checkpoint
from numscope.sources.loading import open_sources
from numscope.sources.options import SourceOptions
from support.planted_runs import write_run
from support.pretrained import BARE, IDS, SPACED, TOKENS, read, table, tokenizer_of, write_model

WANTED, OTHER, MODEL = table(0), table(1), Path("model")
OUTPUT = {"embedding": "output"}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("family", ["llama", "gpt2", "gpt_neox", "opt", "bloom", "mamba", "bert", "ctrl"])
def test_both_tables_are_those_that_transformers_loads_from_bfloat16_shards(family, tied):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    shape = {"vocab_size": len(TOKENS), "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    decoys = {"max_position_embeddings": len(TOKENS), "intermediate_size": len(TOKENS), "dff": 16, "ffn_dim": 16}
    config = AutoConfig.for_model(family, tie_word_embeddings=tied, **shape, **decoys)
    model = AutoModelForCausalLM.from_config(config).to(torch.bfloat16)
    model.save_pretrained(MODEL, max_shard_size=7000)
    tokenizer_of().save("model/tokenizer.json")
    assert Path("model/model.safetensors.index.json").exists()
    for side, module in (("input", model.get_input_embeddings()), ("output", model.get_output_embeddings())):
        assert_array_equal(read(MODEL, embedding=side).embeddings, module.weight[BARE].detach().float())


@pytest.mark.parametrize(
    ("tensors", "config", "options"),
    [
        ({"wpe.weight": OTHER, "wte.weight": WANTED}, {}, {}),
        ({"position_embeddings.weight": OTHER, "lookup.weight": WANTED, "lm_head.weight": OTHER}, {}, {}),
        ({"shared.weight": WANTED, "decoder.embed_tokens.weight": WANTED}, {}, {}),
        ({"vision_tower.embed.weight": OTHER, "language_model.embed_tokens.weight": WANTED}, {}, {}),
        ({"tok_embeddings.weight": OTHER, "layers.0.output.weight": OTHER, "output.weight": WANTED}, {}, OUTPUT),
        ({"wte.weight": WANTED}, {"tie_word_embeddings": True}, OUTPUT),
        ({"wte.weight": WANTED}, {"tie_word_embeddings": False, "decoder": {"tie_word_embeddings": True}}, OUTPUT),
        ({"wpe.weight": OTHER, "lm_head.weight": WANTED}, {"tie_word_embeddings": True}, {}),
        ({"wte.weight": OTHER, "mine.weight": WANTED}, {}, {"tensor": "mine"}),
    ],
)
def test_the_table_is_found_among_others_of_its_shape(tensors, config, options):
    assert_array_equal(read(write_model(MODEL, tensors, **config), **options).embeddings, WANTED[BARE])


@pytest.mark.parametrize(
    ("tensors", "config", "options", "cause"),
    [
        ({"wpe.weight": OTHER}, {}, {}, "no input embedding"),
        ({"a.weight": OTHER, "b.weight": WANTED}, {}, {}, "Choose with --tensor: a.weight"),
        ({"encoder.embed_tokens.weight": OTHER, "decoder.embed_tokens.weight": WANTED}, {}, {}, "which differ"),
        ({"wte.weight": WANTED.T.copy()}, {}, {}, "transposed"),
        ({"wte.weight": WANTED[:150]}, {}, {}, "do not belong together"),
        ({"wte.weight": WANTED.astype(np.int8)}, {}, {}, "quantised"),
        ({"wte.weight": WANTED, "lm_head.qweight": OTHER.astype(np.int32)}, {}, OUTPUT, "quantised"),
        ({"wte.weight": WANTED}, {"tie_word_embeddings": False}, OUTPUT, "untied head"),
        ({"wte.weight": WANTED, "logits.weight": OTHER}, {}, OUTPUT, "no head by a usual name"),
        ({"wte.weight": WANTED}, {}, {"tensor": "wte.wieght"}, "Did you mean wte.weight"),
        ({"wte.weight": WANTED, "bias": OTHER[0]}, {}, {"tensor": "bias"}, "shape"),
        ({"wte.weight": WANTED}, {}, {"step": 3}, "--step is for a run"),
    ],
)
def test_a_doubtful_table_is_refused_and_not_guessed(tensors, config, options, cause):
    with pytest.raises(UserError, match=cause):
        read(write_model(MODEL, tensors, **config), **options)


def test_only_the_tables_shard_is_opened_and_the_facts_say_what_was_read():
    write_model(MODEL, {"h.0.weight": OTHER}, {"wte.weight": WANTED.astype(np.float16)})
    Path("model/model-00001-of-00002.safetensors").unlink()
    source = read(MODEL, tokens="space")
    assert_array_equal(source.embeddings, WANTED[SPACED].astype(np.float16))
    assert source.facts == {
        "tokens": 'after a space, "Ġ0" to "Ġ29" (--tokens bare has 40)',
        "embedding": "input",
        "tensor": "wte.weight, 200 × 8, float16",
    }


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("model.safetensors", lambda content: content[:-3000]),
        ("model.safetensors", lambda content: content[:30]),
        ("model.safetensors", lambda content: content.replace(b"[200,8]", b"[200,4]")),
        ("config.json", lambda content: content[:-1]),
        ("tokenizer.json", lambda content: content[:-9]),
    ],
)
def test_a_damaged_file_is_named(file, change):
    path = write_model(MODEL, {"wte.weight": WANTED}) / file
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(UserError, match=file):
        read(MODEL)


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_pytorch_weights_are_read_and_no_code_of_a_models_is_run():
    import torch

    write_model(MODEL, auto_map={"AutoConfig": "code.Config"})
    Path("model/code.py").write_text("import os; os.mkdir('ran')")
    weight = torch.from_numpy(WANTED).bfloat16()
    torch.save({"wte.weight": weight}, "model/pytorch_model.bin")
    assert_array_equal(read(MODEL).embeddings, weight[BARE].float())
    torch.save({"wte.weight": weight, "extra": Payload()}, "model/pytorch_model.bin")
    with pytest.raises(UserError, match="more than tensors"):
        read(MODEL)
    assert not Path("ran").exists()


@pytest.mark.parametrize("tokenizer", ["tokenizer.json", "vocab.json", "vocab.txt", "."])
@pytest.mark.parametrize("file", ["rows.npy", "columns.npy", "table.safetensors"])
def test_a_whole_vocabulary_is_read_with_the_tokenizer_given(file, tokenizer):
    np.save("rows.npy", WANTED.astype(">f4"))
    np.save("columns.npy", np.asfortranarray(WANTED))
    save_file({"anything": WANTED}, "table.safetensors")
    tokenizer_of().save("tokenizer.json")
    Path("vocab.json").write_text(json.dumps(IDS), encoding="utf-8-sig")
    Path("vocab.txt").write_text(" \r\n".join(sorted(IDS, key=IDS.get)), encoding="utf-8")
    assert_array_equal(read(file, tokenizer=tokenizer).embeddings, WANTED[BARE])


def test_a_tokenizer_given_for_an_array_does_not_choose_the_rows_of_a_model_that_has_its_own():
    np.save("table.npy", OTHER)
    Path("vocab.txt").write_text("\n".join(TOKENS), encoding="utf-8")
    names, options = (
        [str(write_model(MODEL, {"wte.weight": WANTED})), "table.npy"],
        SourceOptions(tokenizer="vocab.txt"),
    )
    model, array = open_sources(names, options)
    assert_array_equal(model.embeddings, WANTED[BARE])
    assert_array_equal(array.embeddings, OTHER[:40])
    assert (model.facts.get("tokenizer"), array.facts["tokenizer"]) == (None, "vocab.txt")
    Path("model/tokenizer.json").write_text("{")
    assert_array_equal(read(MODEL, tokenizer="vocab.txt").embeddings, WANTED[:40])


@pytest.mark.parametrize(
    ("name", "options"), [("table.npy", {"tensor": "wte"}), ("owner/model@v1", {"revision": "v2"})]
)
def test_a_flag_that_would_change_nothing_is_refused(name, options):
    np.save("table.npy", WANTED)
    with pytest.raises(UserError, match=f"--{next(iter(options))} is for"):
        read(name, **options)


def test_the_facts_say_that_a_likely_vocabulary_was_read_without_a_tokenizer():
    np.save("table.npy", table(rows=32_000, width=1))
    assert "row n of 32,000" in read("table.npy", max_numbers=100).facts["tokens"]


def test_a_run_with_one_digit_a_token_is_pointed_to_its_hidden_states():
    np.save(write_run(Path("run")).embedding_files[100], WANTED[:10])
    with pytest.raises(UserError, match="--analysis layers"):
        read("run")


def test_without_a_tokenizer_row_n_is_n_but_a_models_table_is_not_taken_for_that():
    save_file({"numbers": WANTED}, "mine.safetensors")
    assert_array_equal(read("mine.safetensors", max_numbers=25).embeddings, WANTED[:25])
    save_file({"wte.weight": WANTED}, "model.safetensors")
    with pytest.raises(UserError, match="--tokenizer"):
        read("model.safetensors")
    tokenizer_of().save("tokenizer.json")
    assert_array_equal(read("model.safetensors").embeddings, WANTED[BARE])
    assert_array_equal(read("mine.safetensors").embeddings, WANTED)


def test_a_runs_head_and_its_earlier_steps_are_read_apart_from_its_report():
    run = write_run(Path("run"))
    tensors = {"model/embedding.weight": OTHER, "model/unembedding.weight": WANTED}
    header = {"step": 100, "tokens": 1, "config": run.nested_config, "number_ids": BARE, "number_counts": None}
    write_checkpoint(run.checkpoints / "step-100.safetensors", tensors, **header)
    (early, file), *_ = run.embedding_files.items()
    head, earlier, fewer = read("run", **OUTPUT), read("run", step=early), read("run", max_numbers=20)
    assert_array_equal(head.embeddings, WANTED[BARE])
    assert_array_equal(earlier.embeddings, np.load(file))
    assert_array_equal(fewer.embeddings, read("run").embeddings[:20])
    assert (head.run, earlier.run, fewer.run, read("run").run.name) == (None, None, None, "run")
    with pytest.raises(UserError, match=r"no embeddings of step 99.*100"):
        read("run", step=99)


def test_sources_of_different_kinds_open_together_under_short_names():
    np.save("table.npy", WANTED)
    names = [str(write_model(MODEL.absolute(), {"wte.weight": WANTED})), "example:counterexample", "table.npy"]
    found = [(source.name, source.kind, source.location) for source in open_sources(names, SourceOptions())]
    assert found == [("model", "model", names[0]), (names[1], "example", names[1]), ("table.npy", "array", "table.npy")]


MEASURE = """
import re, sys
from numscope.sources.loading import SourceOptions, open_sources
print(*(source.embeddings.sum() for source in open_sources(sys.argv[1:], SourceOptions(max_numbers=1000))))
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], {"torch", "transformers"} & set(sys.modules))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs sparse files and /proc")
def test_tables_of_33_gb_are_read_in_little_memory_and_without_torch():
    shape = (2_000_000, 4096)
    array = np.lib.format.open_memmap("huge.npy", "w+", np.float32, shape)
    array[999, 5] = 3
    array.flush()
    size = 4 * shape[0] * shape[1]
    header = json.dumps({"wte.weight": {"dtype": "F32", "shape": shape, "data_offsets": [0, size]}}).encode()
    with (write_model(MODEL) / "model.safetensors").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.truncate(file.tell() + size)
        file.seek(BARE[7] * 4 * shape[1], os.SEEK_CUR)
        file.write(np.float32(5).tobytes())
    done = subprocess.run([sys.executable, "-c", MEASURE, "huge.npy", "model"], capture_output=True, text=True)
    Path("huge.npy").unlink(), Path("model/model.safetensors").unlink()
    assert done.returncode == 0, done.stderr
    of_array, of_model, kilobytes, heavy = done.stdout.split()
    assert (of_array, of_model, heavy) == ("3.0", "5.0", "set()")
    assert int(kilobytes) < 500_000
