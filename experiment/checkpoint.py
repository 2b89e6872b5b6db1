"""A checkpoint: one safetensors file, with a checksum for each tensor. It is read without torch or pickle."""

import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from ..core import atomic
from ..core.plugins import PluginRecord, require_plugins, warn_of_changed_plugins
from ..errors import UserError
from .config import Config
from .config_files import load_config

FORMAT = 1
# Keys of the file's metadata. The last two are apart, since earlier releases refuse a header with a new field.
HEADER, PLUGINS, FINGERPRINT = "numscope", "numscope_plugins", "numscope_fingerprint"
WITH_OPTIMIZER, WEIGHTS_ONLY = ".safetensors", ".weights.safetensors"  # the ends of the two kinds of file name

Arrays = Mapping[str, NDArray[Any]]


class DamagedCheckpoint(UserError):
    """A checkpoint is truncated or fails a checksum."""

    def __init__(self, path: Path, why: str) -> None:
        super().__init__(f"{path} is damaged: {why}. Use an earlier checkpoint.")


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint's header. Its tensors are read and verified on demand."""

    path: Path
    step: int
    tokens: int
    config: dict[str, Any]
    number_ids: list[int]
    number_counts: list[int] | None
    checksums: dict[str, int]
    plugins: Sequence[PluginRecord] = ()
    fingerprint: str | None = None
    """That of its data. Earlier releases wrote none, and for sequential rows gave the store's `number_counts`."""

    @classmethod
    def open(cls, path: Path) -> Self:
        with _opened(path) as file:
            metadata = file.metadata() or {}
        if HEADER not in metadata:
            raise UserError(f"{path} is a safetensors file, but not a numscope checkpoint.")
        try:
            fields = json.loads(metadata[HEADER])
            version, checksum = fields.pop("format"), fields.pop("checksum")
            plugins = [PluginRecord(**record) for record in json.loads(metadata.get(PLUGINS, "[]"))]
        except (ValueError, KeyError, TypeError) as error:
            raise DamagedCheckpoint(path, "its header cannot be read") from error
        if version > FORMAT:
            raise UserError(f"{path} has checkpoint format {version}. Upgrade numscope to read it.")
        if checksum != zlib.crc32(json.dumps(fields).encode()):
            raise DamagedCheckpoint(path, "its header fails its checksum")
        return cls(path, **fields, plugins=plugins, fingerprint=metadata.get(FINGERPRINT))

    def load_config(self) -> Config:
        """Return the run's `Config`. If a plugin supplies its control and is not loaded, raise and name it."""
        controls = [record for record in self.plugins if record.kind == "control"]
        require_plugins(controls, self.path)
        warn_of_changed_plugins(controls, self.path)
        return load_config([], self.config)

    def arrays(self, prefix: str) -> dict[str, NDArray[Any]]:
        """Return the tensors whose names begin with `prefix`, keyed by the rest of the name."""
        with _opened(self.path) as file:
            found = {name: file.get_tensor(name) for name in self.checksums if name.startswith(prefix)}
        for name, array in found.items():
            if _checksum(array) != self.checksums[name]:
                raise DamagedCheckpoint(self.path, f"{name} fails its checksum")
        return {name.removeprefix(prefix): array for name, array in found.items()}

    def number_embeddings(self) -> NDArray[np.float32]:
        """Return a [numbers, width] array whose row n is the input embedding of the number n."""
        return self.arrays("model/embedding.")["weight"][self.number_ids]


def write_checkpoint(
    path: Path,
    arrays: Arrays,
    *,
    step: int,
    tokens: int,
    config: dict[str, Any],
    number_ids: list[int],
    number_counts: list[int] | None,
    plugins: Sequence[PluginRecord] = (),
    fingerprint: str | None = None,
) -> None:
    """Write a checkpoint atomically. The names of `arrays` begin with `model/` or `optimizer/`."""
    fields = {
        "step": step,
        "tokens": tokens,
        "config": config,
        "number_ids": number_ids,
        "number_counts": number_counts,
        "checksums": {name: _checksum(array) for name, array in arrays.items()},
    }
    header = {"format": FORMAT, "checksum": zlib.crc32(json.dumps(fields).encode()), **fields}
    metadata = {HEADER: json.dumps(header)}
    if plugins:
        metadata[PLUGINS] = json.dumps([asdict(record) for record in plugins])
    if fingerprint:
        metadata[FINGERPRINT] = fingerprint
    path.parent.mkdir(exist_ok=True)
    with atomic.replacing(path) as partial:
        save_arrays(partial, arrays, metadata)


def save_arrays(path: Path, arrays: Arrays, metadata: dict[str, str]) -> None:
    """Write a safetensors file with the permissions that any other new file would get."""
    path.touch()
    usual_mode = path.stat().st_mode
    save_file(dict(arrays), path, metadata=metadata)
    path.chmod(usual_mode)  # safetensors ignores the umask, and would shut colleagues out


def _checksum(array: NDArray[Any]) -> int:
    return zlib.crc32(np.ascontiguousarray(array).data)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    if not path.is_file():
        raise UserError(f"There is no checkpoint at {path}.")
    try:
        with safe_open(path, framework="numpy") as file:
            yield file
    except SafetensorError as error:
        why = "it is empty" if path.stat().st_size == 0 else f"it is truncated, or no checkpoint ({error})"
        raise DamagedCheckpoint(path, why) from error
