"""Stores for tests."""

import json
import os
from pathlib import Path

import numpy as np

from numscope.data.store import MANIFEST, Store


def stretch(store: Store, tokens: int, numbers: int) -> Store:
    """Lengthen the training split with a hole, which reads as id 0 and takes no disk. Checksums go stale."""
    manifest = Store.open(store.path).manifest
    for name, length in (("train.tokens", tokens), ("train.numbers", numbers)):
        manifest["files"][name]["bytes"] = length * store.train.dtype.itemsize
        os.truncate(store.path / name, manifest["files"][name]["bytes"])
    (store.path / MANIFEST).write_text(json.dumps(manifest))
    return Store.open(store.path)


def overwrite(file: Path) -> None:
    """Flip one bit in the middle of a file, and set its times back. A second call undoes the first."""
    before = file.stat()
    with file.open("r+b", buffering=0) as opened:
        middle = before.st_size // 4 * 2
        os.pwrite(opened.fileno(), bytes([os.pread(opened.fileno(), 1, middle)[0] ^ 1]), middle)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    while file.stat().st_ctime_ns == before.st_ctime_ns:  # the file system's clock ticks only now and then
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def sample_texts(count: int, seed: int = 0) -> list[str]:
    """Distinct documents of some 60 words, with numbers, quotes, commas, accents and line breaks."""
    random = np.random.default_rng(seed)
    words = [
        "the",
        "price",
        "rose",
        "fell",
        "by",
        "in",
        "tonnes,",
        '"net"',
        "café",
        "€",
        "year.\nThen",
        "007",
    ]
    return [
        f"Report {index}: "
        + " ".join(
            str(random.integers(5000)) if random.random() < 0.2 else words[random.integers(len(words))]
            for _ in range(random.integers(20, 100))
        )
        for index in range(count)
    ]


def write_jsonl(file: Path, texts: list[str]) -> Path:
    file.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return file


def documents(split, separator_id: int) -> list[list[int]]:
    """A split's documents, without their separators."""
    ends = np.flatnonzero(split.tokens == separator_id)
    return [part[:-1].tolist() for part in np.split(split.tokens, ends + 1)[:-1]]


def small_tokenizer(file: Path) -> Path:
    """A byte-level BPE like GPT-2's, with the numbers 0 to 123 and a few after a space. It loads at once."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    merges = [(str(n // 10), str(n % 10)) for n in range(10, 124)] + [("0", "7"), ("Ġ", "5"), ("Ġ", "12")]
    names = sorted(pre_tokenizers.ByteLevel.alphabet()) + ["".join(pair) for pair in merges]
    tokenizer = Tokenizer(models.BPE({name: id_ for id_, name in enumerate(names)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|endoftext|>"])
    tokenizer.save(str(file))
    return file
