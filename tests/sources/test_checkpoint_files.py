"""Files of torch.save and numpy.savez, as trainers and notebooks leave them."""

import argparse
import pickle
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from numscope.errors import UserError
from support.pretrained import BARE, read, table, tokenizer_of

WANTED, OTHER = torch.from_numpy(table(0)), torch.from_numpy(table(1))
TOKENIZER = {"tokenizer": "tokenizer.json"}


@pytest.fixture(autouse=True)
def _beside_a_tokenizer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tokenizer_of().save("tokenizer.json")


def weights(prefix=""):
    names = ("transformer.wte.weight", "transformer.wpe.weight", "lm_head.weight")
    return {prefix + name: tensor for name, tensor in zip(names, (WANTED, OTHER, OTHER), strict=True)}


class Opening:
    def __reduce__(self):
        return open, ("ran", "w")


SETTINGS = {"args": argparse.Namespace(lr=np.float64(0.1), out=Path("out")), "seen": defaultdict(int, a=1)}
CHECKPOINTS = {
    "state_dict": weights(),
    "ddp": weights("module."),
    "nanogpt": {"model": weights("_orig_mod."), "optimizer": {"state": {"wte": OTHER}}, "iter_num": 5},
    "lightning": {"state_dict": weights("model."), "hyper_parameters": SETTINGS, "optimizer_states": [{"emb": OTHER}]},
    "with code": {"model": weights(), "code": Opening()},
    "whole model": torch.nn.ModuleDict({"wte": torch.nn.Embedding.from_pretrained(WANTED)}),
    "tensor": WANTED,
}


@pytest.mark.parametrize("kind", CHECKPOINTS)
def test_the_embedding_is_found_in_a_trainers_checkpoint_and_no_pickled_code_runs(kind):
    torch.save(CHECKPOINTS[kind], "last.ckpt")
    assert_array_equal(read("last.ckpt", **TOKENIZER).embeddings, WANTED[BARE])
    assert not Path("ran").exists()


def test_the_format_before_zip_archives_is_read_but_not_with_code():
    torch.save({"model": weights()}, "old.pth", _use_new_zipfile_serialization=False)
    assert_array_equal(read("old.pth", **TOKENIZER).embeddings, WANTED[BARE])
    torch.save({"model": weights(), "code": Opening()}, "old.pth", _use_new_zipfile_serialization=False)
    with pytest.raises(UserError, match="more than tensors"):
        read("old.pth", **TOKENIZER)
    assert not Path("ran").exists()


def test_a_model_and_its_moving_average_are_told_apart_by_the_user():
    torch.save({"model": weights("_orig_mod."), "ema": {"wte.weight": OTHER}}, "ckpt.pt")
    with pytest.raises(UserError, match="several such tables, which differ"):
        read("ckpt.pt", **TOKENIZER)
    assert_array_equal(read("ckpt.pt", tensor="transformer.wte", **TOKENIZER).embeddings, WANTED[BARE])
    with pytest.raises(UserError, match="several tensors named wte"):
        read("ckpt.pt", tensor="wte", **TOKENIZER)


@pytest.mark.parametrize(
    ("state", "options", "cause"),
    [
        ({"model": weights()}, {}, "Say which rows are numbers with --tokenizer"),
        ({"step": 3}, TOKENIZER, "no input embedding"),
        (weights() | {"transformer.wte.lora_A": OTHER.T}, TOKENIZER, "adapter.*as transformer.wte.lora_A shows"),
        ({"wte.original_module.weight": OTHER, "wte.modules_to_save.default.weight": WANTED}, TOKENIZER, "adapter"),
        ({"wte.weight": torch.empty(0), "other.weight": OTHER}, TOKENIZER, "no table"),
        ({"wte.weight": WANTED.to("meta")}, TOKENIZER, "meta"),
    ],
)
def test_a_checkpoint_that_cannot_give_the_table_says_why(state, options, cause):
    torch.save(state, "ckpt.pt")
    with pytest.raises(UserError, match=cause):
        read("ckpt.pt", **options)


@pytest.mark.parametrize("content", [b"version https://git-lfs.github.com/spec/v1\n", b"", pickle.dumps(Opening())])
@pytest.mark.parametrize("file", ["ckpt.pt", "table.npy", "table.npz", "model.safetensors", "vectors.bin"])
def test_a_file_that_is_not_what_its_name_says_is_refused_by_name(file, content):
    Path(file).write_bytes(content)
    with pytest.raises(UserError, match=file):
        read(file, **TOKENIZER)
    assert not Path("ran").exists()


@pytest.mark.parametrize("file", ["ckpt.pt", "one.npz", "one.npy", "one.csv", "one.bin"])
def test_a_file_with_random_damage_is_read_or_refused_and_never_ends_in_a_traceback(file):
    rows, random, refusals = WANTED[:24, :3].numpy().copy(), np.random.default_rng(0), 0
    torch.save({"table": torch.from_numpy(rows)}, "ckpt.pt"), np.savez("one.npz", rows), np.save("one.npy", rows)
    np.savetxt("one.csv", rows, "%.2f", delimiter=",", header="0,1,2", comments="")
    Path("one.bin").write_bytes(b"24 3\n" + b"".join(b"%d %s" % (n, row.tobytes()) for n, row in enumerate(rows)))
    whole = Path(file).read_bytes()
    for _ in range(40):
        start, lost, new = random.integers(len(whole)), random.choice([0, 1, 1, 1, 9999]), random.bytes(1)
        Path(file).write_bytes(whole[:start] + new + whole[start + lost :])
        try:
            assert np.isfinite(read(file).embeddings).all()
        except UserError as error:
            assert file in str(error)
            refusals += 1
    assert refusals > 0


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("array", [WANTED.numpy(), np.asfortranarray(WANTED), (WANTED * 99).short().numpy()])
def test_an_npz_file_is_read_as_the_array_in_it(save, array):
    save("one.npz", array)
    assert_array_equal(read("one.npz").embeddings, array)


def test_among_several_arrays_the_table_is_named_or_found_with_a_tokenizer():
    np.savez("two.npz", embeddings=WANTED, words=np.array([Opening()]))
    with pytest.raises(UserError, match="Choose with --tensor: embeddings, words"):
        read("two.npz")
    assert_array_equal(read("two.npz", tensor="embeddings").embeddings, WANTED)
    with pytest.raises(UserError, match="Cannot read"):
        read("two.npz", tensor="words")
    assert_array_equal(read("two.npz", **TOKENIZER).embeddings, WANTED[BARE])
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("ckpt.pt", lambda content: content[:-100]),
        ("one.npz", lambda content: content[:-100]),
        ("one.npz", lambda content: content[:999] + b"oops" + content[1003:]),
    ],
)
def test_a_damaged_archive_is_refused(file, change):
    torch.save(WANTED, "ckpt.pt"), np.savez("one.npz", WANTED)
    Path(file).write_bytes(change(Path(file).read_bytes()))
    with pytest.raises(UserError, match=file):
        read(file)
