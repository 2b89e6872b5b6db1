"""The stages of `numscope doctor`. Each runs in a process of its own, so that a crash or a hang costs only that one.

python -m numscope.tools.doctor STAGE FILE
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..core.terminal import show_notes
from ..errors import NumscopeError, UserError, in_a_line

MODELS = ("transformer", "gdn", "mamba2", "lstm")
STAGES = ("node", "ranks", *(f"{kind}/{arch}" for arch in MODELS for kind in ("kernels", "speed")))
TIME_LIMIT = 470  # seconds, so that a stage ends within 8 minutes


@dataclass(frozen=True)
class Stage:
    name: str
    ok: bool
    summary: str
    """What was found, or why the stage failed."""
    seconds: float
    details: dict[str, Any] = field(default_factory=dict)


def stages_named(prefixes: Sequence[str]) -> list[str]:
    """Return the stages whose names start with these prefixes. `node` is always the first."""
    for prefix in prefixes:
        if not any(stage.startswith(prefix) for stage in STAGES):
            raise UserError(f"No stage's name starts with {prefix}. There are {', '.join(STAGES)}.")
    return [stage for stage in STAGES if stage.startswith(("node", *prefixes) if prefixes else "")]


def run_stages(names: Sequence[str]) -> Iterator[Stage]:
    """Yield each stage as it ends. A node that fails ends them all, and stages without their devices are skipped."""
    node = _in_a_process("node")
    yield node
    if node.ok:
        skipped = {"kernels": node.details["device"] == "cpu", "ranks": node.details.get("gpus") == 1}
        yield from (_in_a_process(name) for name in names[1:] if not skipped.get(name.partition("/")[0]))


def _in_a_process(name: str) -> Stage:
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "stage.json"
        command = [sys.executable, "-P", "-m", __name__, name, str(file)]
        try:
            status = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=2, timeout=TIME_LIMIT).returncode
            why = f"Its process ended with status {status}."
        except subprocess.TimeoutExpired:
            why = f"It was stopped after {TIME_LIMIT} s. Compiled kernels are kept, so a second try gets further."
        found = json.loads(file.read_bytes()) if file.exists() else {"ok": False, "summary": why}
    return Stage(name, seconds=round(time.monotonic() - start, 1), **found)


def _examine(name: str) -> dict[str, Any]:
    try:
        from . import health_checks

        kind, *arch = name.split("/")
        summary, details = getattr(health_checks, kind)(*arch)
        return {"ok": True, "summary": summary, "details": details}
    except Exception as error:
        return {"ok": False, "summary": str(error) if isinstance(error, NumscopeError) else in_a_line(error)}


if __name__ == "__main__":
    show_notes()
    Path(sys.argv[2]).write_text(json.dumps(_examine(sys.argv[1])), encoding="utf-8")
