"""Knowing a run's input files by their content, since a path may hold something else tomorrow."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .run import Run

EMBEDDINGS, PARENT = "init.embeddings", "init.run"


def embeddings_checksum(rows: ArrayLike) -> str:
    """Return the SHA-256 of a table's values as float32, row by row. The file that they came in does not matter."""
    return hashlib.sha256(np.ascontiguousarray(rows, "<f4").tobytes()).hexdigest()


def initial_embeddings(folder: Run, info: Mapping[str, Any]) -> str | None:
    """Return the checksum of the number embeddings that a run began with, or None if it cannot be known.

    An earlier release did not record it in run.json (`info`), but saved those embeddings at step 0.
    """
    if recorded := (info.get("inputs") or {}).get(EMBEDDINGS):
        return recorded
    with suppress(OSError, ValueError, EOFError, SyntaxError, TypeError):
        return embeddings_checksum(np.load(folder.embeddings_at(0)))
    return None


def inputs_by_content(folder: Run) -> dict[str, str]:
    """Return short checksums of a run's init.embeddings, parent and plugin files, as if they were its settings."""
    config, info = folder.config, folder.info
    versions: dict[str, dict[str, None]] = defaultdict(dict)  # a run may have been resumed with an edited plugin
    for start in (info, *(info.get("resumes") or ())):
        for plugin in start.get("plugins") or ():
            if plugin["sha256"]:
                versions[f"plugin {plugin['name']}"][plugin["sha256"][:8]] = None
    found = {name: "+".join(checksums) for name, checksums in versions.items()}
    if config.get(EMBEDDINGS) and (checksum := initial_embeddings(folder, info)):
        found[EMBEDDINGS] = f"table {checksum[:8]}"
    if branch := info.get("branch"):
        found[PARENT] = f"parent {branch['lineage']}"
    return found
