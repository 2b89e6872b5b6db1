"""Folders like a Hugging Face model's, with tensors of any name, and a short way to read a source."""

import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models

from numscope.sources.loading import open_sources
from numscope.sources.options import SourceOptions

TOKENS = [*map(str, range(43)), "50", *(f"Ġ{number}" for number in range(30)), *(f"w{i}" for i in range(126))]
SIZE = len(TOKENS)
IDS = {token: int(id_) for token, id_ in zip(TOKENS, np.random.default_rng(0).permutation(SIZE), strict=True)}
BARE, SPACED = [IDS[str(number)] for number in range(40)], [IDS[f"Ġ{number}"] for number in range(30)]


def read(name, **options):
    (source,) = open_sources([str(name)], SourceOptions(**options))
    return source


def table(seed=0, rows=SIZE, width=8):
    return np.random.default_rng(seed).standard_normal((rows, width), np.float32)


def tokenizer_of(ids=IDS):
    return Tokenizer(models.WordLevel(dict(ids), unk_token="w0"))


def write_model(folder, *shards, tokenizer=None, **config):
    """Each shard is a dict of arrays. Several get an index."""
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    (tokenizer or tokenizer_of()).save(str(folder / "tokenizer.json"))
    files = [f"model-{number + 1:05}-of-{len(shards):05}.safetensors" for number in range(len(shards))]
    if len(shards) == 1:
        files = ["model.safetensors"]
    elif shards:
        index = {name: file for file, shard in zip(files, shards, strict=True) for name in shard}
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": index}))
    for file, shard in zip(files, shards, strict=True):
        save_file(shard, folder / file)
    return folder
