"""A copy of the package and the plugin files for a sweep's jobs, so that later edits change no job."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from ..core import atomic
from ..core.plugins import LOADED
from ..experiment.environment import PACKAGE, commit

# A checkout is also a working folder, and a corpus may have been put down in data/.
LARGEST_ASSET = 1 << 20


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
    return f"code/{hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()[:12]}", files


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
