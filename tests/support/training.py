"""Tiny runs, in this process or in one of their own."""

import multiprocessing
import os
import sys
import time

import numpy as np
import pytest

from numscope.__main__ import main
from numscope.data.store import write_store
from numscope.data.vocabulary import Vocabulary
from numscope.experiment.checkpoint import WITH_OPTIMIZER, Checkpoint
from numscope.experiment.run import Run, files_by_step
from support.figures import skip_rendering

# Eight numbers are too few to probe, which makes a run quick.
NUMBERS, WORDS = 8, 23
TINY = {
    "model.width": 32,
    "model.depth": 1,
    "model.heads": 2,
    "model.state": 16,
    "data.context": 16,
    "train.batch": 6,
    "train.steps": 12,
    "train.threads": 1,
    "train.accelerator": "cpu",
    "log.every_steps": 1,
    "log.probe_every_steps": 6,
    "log.held_out_rows": 8,
    "checkpoint.every_steps": 4,
    "wandb.mode": "disabled",
}


def tiny_store(path, seed=0, numbers=NUMBERS):
    """A Markov chain in which each token has two equally likely successors: its entropy is at most log 2."""
    size, random = numbers + WORDS + 1, np.random.default_rng(seed)
    pieces = (*map(str, range(numbers)), *(f" w{chr(97 + i)}" for i in range(WORDS)), "<end>")
    successors = np.stack([random.permutation(size - 1), random.permutation(size - 1)])
    tokens = [0]
    for coin in random.integers(2, size=40_000):
        tokens.append(successors[coin, tokens[-1]])
    train, held_out = (np.append(part, size - 1) for part in (tokens[:-2000], tokens[-2000:]))
    ids = tuple(range(numbers))
    return write_store(path, Vocabulary(pieces, ids, ids, size - 1), train, held_out).path


def command(store, out, **keys):
    """The arguments of a tiny run. In a key, `__` stands for a dot."""
    settings = TINY | {"data.store": store} | {key.replace("__", "."): value for key, value in keys.items()}
    return ["train", "laptop/text", *(f"--{key}={value}" for key, value in settings.items()), "--out", str(out)]


def weights(out):
    latest = list(files_by_step(Run(out).checkpoints, WITH_OPTIMIZER).values())[-1]
    return Checkpoint.open(latest).arrays("model/")


def figures(out):
    """The rows of metrics.jsonl, but for the speed."""
    return [{k: v for k, v in row.items() if not k.startswith("speed/")} for row in Run(out).rows]


def assert_identical(out, unbroken):
    assert figures(out) == figures(unbroken)
    found, expected = weights(out), weights(unbroken)
    assert found.keys() == expected.keys()
    assert all(found[name].tobytes() == expected[name].tobytes() for name in expected)


def start(arguments, log, before=None, environment=None):
    """Run a command in a real process, forked from one that has imported torch. `before` runs there first."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["numscope.training.run", "numscope.analyses.embeddings.run_report", "sklearn.linear_model", __name__]
    )
    process = context.Process(target=_child, args=(arguments, log, before, {**os.environ, **(environment or {})}))
    process.start()
    return process


def _child(arguments, log, before, environment):
    os.setsid()
    os.environ.update(environment)
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    skip_rendering(pytest.MonkeyPatch())
    if before:
        before()
    sys.exit(main(arguments))


def exit_status(process, patience=180):
    process.join(patience)
    if process.is_alive():
        process.kill()
        raise AssertionError("the process hangs")
    return process.exitcode


def wait_for_step(out, step, process, patience=180):
    deadline = time.monotonic() + patience
    while not any(row["step"] >= step for row in Run(out).rows[-1:]):
        assert process.is_alive() and time.monotonic() < deadline, f"step {step} was never reached"
        time.sleep(0.01)
