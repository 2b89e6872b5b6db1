"""Tiny sweeps, and the command that runs them."""

import os
import re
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
    "wandb.mode": "offline",
}
ADDITION = {"data.task": "addition", "data.addition.digits": 3}
UNPROBED = ADDITION | {"data.addition.token_digits": 1}  # ten numbers are too few to probe, which makes a run quick
NUMSCOPE = (sys.executable, "-P", "-m", "numscope")


def write_yaml(file: Path, **keys) -> Path:
    file.write_text(yaml.safe_dump(keys, sort_keys=False), encoding="utf-8")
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


def run_printed_sync(printed: str, server, status: int = 0) -> str:
    """Give a shell the `numscope sync` command that ends this text, as it stands, and return its output."""
    line = printed[printed.rindex("numscope sync ") :]
    line = re.match(r"""(?:'[^']*'|"[^"]*"|[^'"\n])*""", line)[0]  # a quoted name may hold a newline
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return finish(start("bash", "-c", line, cwd=server.environment["HOME"], PATH=path, **server.environment), status)[0]


def wait_for(condition, seconds: float = 900):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.2)
    return found
