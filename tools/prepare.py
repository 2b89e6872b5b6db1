"""`numscope prepare` against bare tiktoken on the same cores, and its peak memory at two sizes. Linux only.

Ours is the whole command: starting, reading JSON lines, tokenizing, splitting, checksums, writing to disk.
The peers only tokenize text that is already in memory. The ratio is to the quicker of them.
"""

import argparse
import json
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np

from numscope.data.tokenizer import llama3_encoding, llama3_vocabulary

CORES = len(os.sched_getaffinity(0))
SAMPLE_BYTES = 10_000_000

# getrusage's peak would include that of the process which started this one.
COMMAND = """
import re, sys
from numscope.__main__ import main
status = main(sys.argv[1:])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
sys.exit(status)
"""


def generated_texts() -> list[str]:
    """Return documents of about 4 kB, like web pages: words by Zipf's law, some of several tokens, and numbers."""
    random, pieces = np.random.default_rng(0), llama3_vocabulary().pieces[:50_000]
    words = [piece for piece in pieces if piece[0] == " " and piece.isascii() and piece[1:].isalpha()]
    words += [first + second[1:] for first, second in random.choice(words, (30_000, 2))]
    words[::25] = [f" {number}" for number in random.integers(3000, size=len(words[::25]))]
    words[:3] = [",", ".", ".\n"]
    weights = 1 / np.arange(3, len(words) + 3)
    drawn = random.choice(len(words), (SAMPLE_BYTES // 4000, 850), p=weights / weights.sum())
    return ["".join(words[index] for index in row) for row in drawn]


def repeated(texts: list[str], megabytes: float) -> list[str]:
    documents, size, supply = [], 0, cycle(texts)
    while size < megabytes * 1e6:
        documents.append(next(supply))
        size += len(documents[-1].encode())
    return documents


def in_threads(documents: list[str]) -> None:
    for start in range(0, len(documents), 2000):
        llama3_encoding().encode_ordinary_batch(documents[start : start + 2000], num_threads=CORES)


def in_processes(documents: list[str]) -> None:
    def encode(share: list[str]) -> None:
        for text in share:
            llama3_encoding().encode_ordinary(text)

    fork = multiprocessing.get_context("fork")
    workers = [fork.Process(target=encode, args=(documents[rank::CORES],)) for rank in range(CORES)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
        assert worker.exitcode == 0


def prepare(file: Path, peaks: list[float]) -> None:
    arguments = ["prepare", str(file), "--out", str(file.with_suffix(".store")), "--json"]
    printed = subprocess.check_output([sys.executable, "-c", COMMAND, *arguments])
    peaks.append(int(printed.split()[-1]) * 1024 / 1e6)


def timed(work: Callable[[], None]) -> tuple[float, float]:
    """Return the work's seconds on the clock, and of CPU in this process and its children."""

    def cpu() -> float:
        return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))

    clock_before, cpu_before = time.perf_counter(), cpu()
    work()
    return time.perf_counter() - clock_before, cpu() - cpu_before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--megabytes", type=float, default=1000, help="of text, in the larger of the two sizes")
    most, texts = parser.parse_args().megabytes, generated_texts()
    llama3_encoding()  # the peers' loading is not timed
    peaks: list[float] = []
    for megabytes in (most / 10, most):
        documents = repeated(texts, megabytes)
        with tempfile.TemporaryDirectory() as folder:
            with (file := Path(folder, "text.jsonl")).open("w") as lines:
                lines.writelines(json.dumps({"text": text}) + "\n" for text in documents)
                lines.flush()
                os.fsync(lines.fileno())
            ours = timed(partial(prepare, file, peaks))
        peers = {
            "tiktoken, threads": timed(partial(in_threads, documents)),
            "tiktoken, processes": timed(partial(in_processes, documents)),
        }
        print(f"{megabytes:,.0f} MB of text on {CORES} cores")
        for name, (clock, cpu) in {"numscope prepare": ours, **peers}.items():
            print(f"  {name:22}{megabytes / clock:7.1f} MB/s {clock:8.1f} s {cpu:8.1f} s of CPU")
        print(f"  ratio {min(peers.values())[0] / ours[0]:.2f}, peak memory {peaks[-1]:.0f} MB")
    print(f"Peak memory at 10 times the text: {peaks[1] / peaks[0]:.2f} times")


if __name__ == "__main__":
    main()
