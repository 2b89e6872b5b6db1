"""The user's cache of results that are slow to compute. A command that is repeated or was cut short finds them here."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ..core import atomic, host
from ..core.formatting import strict_json

PACKAGES = ("analyses", "models", "probes", "sources")
LIBRARIES = ("numpy", "scipy", "scikit-learn")


def cached(key: object, compute: Callable[[], Any]) -> Any:
    """Return what `compute` gives, as JSON values. The `repr` of `key` must cover all that it reads."""
    digest = hashlib.sha256(repr((_code_digest(), key)).encode()).hexdigest()
    file = host.cache_folder() / "analyses" / f"{digest}.json"
    with suppress(OSError, ValueError):
        return json.loads(file.read_bytes())
    text = strict_json(compute())
    with suppress(OSError):  # without a cache, the result is only slower to come
        file.parent.mkdir(parents=True, exist_ok=True)
        atomic.write_text(file, text)
    return json.loads(text)


@cache
def _code_digest() -> str:
    """Return a digest of the source and the libraries that compute a result, so that no older code's is reused."""
    root = Path(__file__).parents[1]
    sources = [file.read_bytes() for package in PACKAGES for file in sorted((root / package).rglob("*.py"))]
    return hashlib.sha256(repr((sources, [*map(version, LIBRARIES)])).encode()).hexdigest()
