"""Reading batches of 512 rows of 1,024 tokens in one process, under every control. Linux only.

Speed is by CPU time, on a generated store in the page cache, as dense in numbers as financial news.
The peer slices rows from the same memory map, and applies no control.
The first batch is read by a new process, from a sparse store of 10B tokens that are all numbers.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from numscope.data.controls import Perturbation
from numscope.data.store import MANIFEST, Store, write_store
from numscope.data.text import TextTask
from numscope.data.tokenizer import llama3_vocabulary

ROWS, CONTEXT, STEPS = 512, 1024, 40
NUMBER_SHARE = 0.08
SPARSE_TOKENS = 10**10
CONTROLS = (
    *("none", "unigram", "swap-numbers", "isolate-1", "isolate-8", "context-2", "context-64"),
    *("swap-numbers+isolate-1", "unigram+isolate-1"),
)

# getrusage's peak would include that of the process which started this one.
FIRST_BATCH = f"""
import re, sys
from numscope.data.controls import Perturbation
from numscope.data.store import Store
from numscope.data.text import TextTask
store, control, step = Store.open(sys.argv[1]), Perturbation.parse(sys.argv[2]), int(sys.argv[3])
TextTask(store, rows={ROWS}, context={CONTEXT}, seed=0, perturbation=control).batch(step)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def main() -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        dense, sparse = generated_store(Path(scratch, "dense")), sparse_store(Path(scratch, "sparse"))
        peer = tokens_per_second(lambda step: sliced(dense, step))
        print(f"Bare slicing reads {peer / 1e6:.0f}M tokens a second.\n")
        print("| control | M tokens a second | ratio to bare slicing | first batch, s | peak memory, MB |")
        print("| --- | --: | --: | --: | --: |")
        for index, control in enumerate(CONTROLS):
            task = TextTask(dense, rows=ROWS, context=CONTEXT, seed=0, perturbation=Perturbation.parse(control))
            speed = tokens_per_second(task.batch)
            # No step is read twice, so none finds its pages in the cache. The last is many epochs in.
            starts = [first_batch(sparse, control, step + index) for step in (0, 19_000, 10**6)]
            seconds, megabytes = np.max(starts, axis=0)
            print(f"| `{control}` | {speed / 1e6:.0f} | {speed / peer:.2f} | {seconds:.2f} | {megabytes:.0f} |")


def generated_store(path: Path, tokens: int = 40_000_000) -> Store:
    vocabulary, random = llama3_vocabulary(), np.random.default_rng(0)
    text = random.choice(np.flatnonzero(~vocabulary.is_digits).astype(np.uint32), tokens)
    slots = random.random(tokens, dtype=np.float32) < NUMBER_SHARE
    text[slots] = random.choice(vocabulary.digit_ids, np.count_nonzero(slots))
    return write_store(path, vocabulary, text, text[:CONTEXT])


def sparse_store(path: Path) -> Store:
    """Make a store of sparse files. They read as id 0, which is made a number to give each control the most work."""
    vocabulary = replace(llama3_vocabulary(), digit_ids=(0, *llama3_vocabulary().digit_ids))
    store = write_store(path, vocabulary, [0], [0])
    for name in ("train.tokens", "train.numbers"):
        store.manifest["files"][name]["bytes"] = size = SPARSE_TOKENS * store.train.dtype.itemsize
        os.truncate(path / name, size)
    (path / MANIFEST).write_text(json.dumps(store.manifest))
    return Store.open(path)


def sliced(store: Store, step: int) -> tuple[np.ndarray, np.ndarray]:
    tokens = np.asarray(store.train.tokens)
    offsets = np.random.default_rng(step).integers(len(tokens) - CONTEXT, size=ROWS)
    windows = np.stack([tokens[offset : offset + CONTEXT + 1] for offset in offsets])
    return windows[:, :-1].astype(np.int64), windows[:, 1:].astype(np.int64)


def tokens_per_second(read: Callable[[int], object]) -> float:
    read(0)
    start = time.process_time()
    for step in range(1, STEPS + 1):
        read(step)
    return STEPS * ROWS * CONTEXT / (time.process_time() - start)


def first_batch(store: Store, control: str, step: int) -> tuple[float, float]:
    """Return the seconds and the peak megabytes of a new process that reads one batch, Python's start included."""
    command = [sys.executable, "-c", FIRST_BATCH, str(store.path), control, str(step)]
    start = time.perf_counter()
    kibibytes = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return time.perf_counter() - start, int(kibibytes) * 1024 / 1e6


if __name__ == "__main__":
    main()
