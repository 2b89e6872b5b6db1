"""A copy of the package for jobs to import, so that editing the checkout changes no job."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from ..experiment.environment import PACKAGE, commit

# A checkout is also a working folder, and a corpus may have been put down in data/.
LARGEST_ASSET = 1 << 20


def freeze(sweep_folder: Path) -> str:
    """Return the folder for PYTHONPATH, relative to the sweep's. It is named by its content, and never changes."""
    files = {str(file.relative_to(PACKAGE)): file.read_bytes() for file in _package_files()}
    if made_from := commit():
        files["COMMIT"] = f"{made_from}\n".encode()
    code = f"code/{hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()[:12]}"
    if not (sweep_folder / code).exists():
        partial = sweep_folder / "code" / ".partial"
        shutil.rmtree(partial, ignore_errors=True)
        for name, content in files.items():
            target = partial / "numscope" / name
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(content)
        partial.rename(sweep_folder / code)
    return code


def _package_files() -> Iterator[Path]:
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
