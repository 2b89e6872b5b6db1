"""What a run records of the code and the machine that made it, and the copy of the code that a sweep's jobs use."""

import contextlib
import hashlib
import json
import os
import platform
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from ..core import atomic
from ..core.plugins import LOADED, PluginRecord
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
TRAINING_CODE = ("models/[!.]*.py", "data/[!.]*.py", "training/[!.]*.py", "experiment/model_state.py")
# A checkout is also a working folder, and a corpus may have been put down in data/.
LARGEST_ASSET = 1 << 20


def describe_environment(plugins: Sequence[PluginRecord] = ()) -> dict[str, Any]:
    """Return what run.json records of the code, the packages, the hardware and any plugins."""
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
    environment: dict[str, Any] = {
        "commit": commit(),
        "code": training_code(),
        "packages": packages,
        "hardware": hardware,
    }
    if plugins:
        environment["plugins"] = [asdict(record) for record in plugins]
    return environment


@cache  # so that an edit during a run does not change the record of what is running
def training_code() -> str:
    """Return a checksum of the code that trains. Unlike the commit, it tells two uncommitted edits apart."""
    files = sorted(file for pattern in TRAINING_CODE for file in PACKAGE.glob(pattern))
    return _checksum({str(file.relative_to(PACKAGE)): file.read_bytes() for file in files})


def _checksum(files: Mapping[str, bytes]) -> str:
    return hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()[:12]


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


def freeze(sweep_folder: Path) -> str:
    """Copy the code into the sweep's folder, and return the copy's relative path, for PYTHONPATH.

    The copy is named after a hash of its content, and never changes.
    """
    code, files = _snapshot()
    if not (sweep_folder / code).exists():
        partial = sweep_folder / "code" / ".partial"
        shutil.rmtree(partial, ignore_errors=True)
        for name, content in files.items():
            target = partial / name
            target.parent.mkdir(parents=True, exist_ok=True)
            with atomic.writing(target):
                target.write_bytes(content)
        partial.rename(sweep_folder / code)
    return code


def code_folder() -> str:
    """Return the path that `freeze` would, without writing anything."""
    return _snapshot()[0]


def plugin_flags(code: str) -> list[str]:
    """Return the `--plugin` flags that load the copies which `freeze` put into the folder `code`."""
    return [f"--plugin={code}/{name}" for name in _plugin_files()]


def _snapshot() -> tuple[str, dict[str, bytes]]:
    """Return the copy's folder, and its files by their paths in it."""
    files = {f"numscope/{file.relative_to(PACKAGE)}": file.read_bytes() for file in _package_files()} | _plugin_files()
    if made_from := commit():
        files["numscope/COMMIT"] = f"{made_from}\n".encode()
    return f"code/{_checksum(files)}", files


def _plugin_files() -> dict[str, bytes]:
    """Return each loaded plugin's source by its path in the copy. Two plugins may have the same file name."""
    return {f"plugin-{index}/{file.path.name}": file.source for index, file in enumerate(LOADED.values())}


def _package_files() -> Iterator[Path]:
    """Yield the package's files, without the runs, sweeps and large files that a checkout may also hold."""
    yield from (file for file in PACKAGE.glob("[!.]*.py") if file.is_file())
    for marker in PACKAGE.glob("[!.]*/__init__.py"):
        for parent, folders, names in os.walk(marker.parent):
            if "sweep.json" in names or "run.json" in names:
                folders.clear()
                continue
            folders[:] = [name for name in folders if not name.startswith((".", "__pycache__"))]
            for file in (Path(parent, name) for name in names if not name.startswith(".")):
                if file.is_file() and (file.suffix == ".py" or file.stat().st_size <= LARGEST_ASSET):
                    yield file
