"""What a run records of the code and the machine that made it."""

import contextlib
import json
import os
import platform
import subprocess
from collections.abc import Sequence
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

from ..core.plugins import PluginRecord
from ..core.version import __version__

PACKAGE = Path(__file__).parent.parent
RECORDED = (
    "torch",
    "lightning",
    "numpy",
    "scipy",
    "scikit-learn",
    "gensim",
    "wandb",
    "triton",
    "fla-core",
    "mamba-ssm",
)


def describe_environment(plugins: Sequence[PluginRecord] = ()) -> dict[str, Any]:
    """Return the commit, the package versions, the hardware and any plugins, as run.json stores them."""
    packages = {"python": platform.python_version(), "numscope": __version__}
    for name in RECORDED:
        with contextlib.suppress(metadata.PackageNotFoundError):
            packages[name] = metadata.version(name)
    hardware = {
        "host": platform.node(),
        "platform": platform.platform(),
        "cpu": _processor(),
        "cores": os.cpu_count(),
    }
    environment: dict[str, Any] = {"commit": commit(), "packages": packages, "hardware": hardware}
    if plugins:
        environment["plugins"] = [asdict(record) for record in plugins]
    return environment


def commit() -> str | None:
    """Return the checkout's commit, with `-dirty` if it was edited, or else the commit that pip installed."""
    with contextlib.suppress(OSError, subprocess.SubprocessError, metadata.PackageNotFoundError, KeyError):
        if (PACKAGE / "COMMIT").exists():  # in a sweep's frozen copy
            return (PACKAGE / "COMMIT").read_text(encoding="utf-8").strip()
        if (PACKAGE / ".git").exists():
            describe = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.run(describe, cwd=PACKAGE, capture_output=True, text=True, check=True).stdout.strip()
        return json.loads(metadata.distribution("numscope").read_text("direct_url.json") or "{}")["vcs_info"][
            "commit_id"
        ]
    return None


def _processor() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()
