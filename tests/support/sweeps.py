"""Tiny sweeps, and the command that runs them."""

import os
import subprocess
import sys
import time
from pathlib import Path

import yaml

HOSTILE = "a b 'c' \"d\" %j %a\n$(touch pwned) `touch pwned` ;#"
TINY = {
    "model.width": 8,
    "model.depth": 1,
    "model.heads": 1,
    "data.context": 16,
    "train.batch": 2,
    "log.held_out_rows": 2,
    "log.probe_every_steps": 100_000,
    "wandb.mode": "disabled",
}
ADDITION = {"data.task": "addition", "data.addition.digits": 3}
UNPROBED = ADDITION | {"data.addition.token_digits": 1}  # ten numbers are too few to probe, which makes a run quick
NUMSCOPE = (sys.executable, "-P", "-m", "numscope")
RELEASED_PAPER_TEXT = """
model: {width: 1024, depth: 12, heads: 16, kv_heads: 4, mlp_ratio: 3.375, state: 128}
data: {task: text, context: 1024, workers: 2}
optim: {name: muon, lr: 0.001}
train: {tokens: 10_000_000_000, batch: 512}
log: {every_steps: 5, probe_every_steps: 381, held_out_rows: 1024}
checkpoint: {every_steps: 381}  # 200M tokens
"""


def write_yaml(file: Path, **keys) -> Path:
    file.write_text(yaml.safe_dump(keys, sort_keys=False), encoding="utf-8")
    return file


def released_config(folder: Path) -> Path:
    """paper/text as it was before it took the authors' shape."""
    (file := folder / "released.yaml").write_text(RELEASED_PAPER_TEXT)
    return file


def start(*command, cwd: Path, **environment) -> subprocess.Popen:
    return subprocess.Popen(
        [str(word) for word in command],
        cwd=cwd,
        env={**os.environ, "OMP_NUM_THREADS": "1", **{key: str(value) for key, value in environment.items()}},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process: subprocess.Popen, status: int = 0) -> tuple[str, str]:
    """Its standard output and error."""
    out, err = process.communicate(timeout=900)
    assert process.returncode == status, out + err
    return out, err


def wait_for(condition, seconds: float = 900):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.2)
    return found
