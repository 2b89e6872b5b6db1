"""Reading some rows of a tensor in a safetensors, PyTorch or .npy file, without loading the rest.

The safetensors library does not serve here: without torch it has no bfloat16, and it reads only files on a disk.
"""

import json
import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import UserError, in_a_line
from .files import ModelFiles, ModelFolder, read_spans

NPY_MAGIC = b"\x93NUMPY"
ARRAY = "the array"
LONGEST_HEADER = 100_000_000  # the safetensors library's own limit
FLOATS = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}
TYPE_NAMES = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16"}


@dataclass(frozen=True)
class LazyTensor:
    name: str
    shape: tuple[int, ...]
    dtype: str
    read: Callable[[Sequence[int]], NDArray[Any]]
    """Returns the rows of these ids, which must be in rising order."""

    def rows(self, ids: Sequence[int]) -> NDArray[Any]:
        rising, order = np.unique(np.array(ids, dtype=np.int64), return_inverse=True)
        return self.read(rising.tolist())[order]

    def whole(self) -> NDArray[Any]:
        return self.rows(range(self.shape[0]))

    def __str__(self) -> str:
        return f"{self.name}, {' × '.join(f'{size:,}' for size in self.shape)}, {self.dtype}"


class Weights:
    """A model's tensors by name. A shard is opened when one of its tensors is asked for, and not before."""

    def __init__(self, files: ModelFiles, shards: Mapping[str, str] | Sequence[str]) -> None:
        """`shards` maps each tensor to its file. For a model without an index, it lists the files."""
        self._files = files
        self._tensors_in = cache(partial(_tensors_in, files))
        if not isinstance(shards, Mapping):
            shards = {name: shard for shard in shards for name in self._tensors_in(shard)}
        self._shards = shards
        self.names = list(shards)

    def __getitem__(self, name: str) -> LazyTensor:
        shard = self._shards[name]
        if name not in self._tensors_in(shard):
            raise UserError(f"{self._files.describe(shard)} lacks {name}, which the index lists. Download both again.")
        return self._tensors_in(shard)[name]


def safetensors_metadata(path: Path) -> dict[str, str]:
    return _header(ModelFolder(path.parent), path.name)[0].get("__metadata__") or {}


def _header(files: ModelFiles, name: str) -> tuple[dict[str, Any], int]:
    """Return the safetensors header, and the offset at which the data begin."""
    opening = files.read(name, [(0, 8)])
    if not opening:
        raise UserError(f"{files.describe(name)} is empty. Download or save it again.")
    if opening == b"version ":
        raise UserError(f"{files.describe(name)} is a pointer of Git LFS, and holds no weights. Run `git lfs pull`.")
    length = int.from_bytes(opening, "little")
    try:
        header = json.loads(files.read(name, [(8, length)])) if 0 < length <= LONGEST_HEADER else None
    except (json.JSONDecodeError, UnicodeDecodeError):
        header = None
    if not isinstance(header, dict) or not all(isinstance(entry, dict | None) for entry in header.values()):
        raise _damaged(files.describe(name))
    return header, 8 + length


def _tensors_in(files: ModelFiles, shard: str) -> dict[str, LazyTensor]:
    return _pytorch_tensors(files.fetch(shard)) if shard.endswith(".bin") else _safetensors(files, shard)


def _safetensors(files: ModelFiles, shard: str) -> dict[str, LazyTensor]:
    header, data = _header(files, shard)

    def read(shape: tuple[int, ...], code: str, start: int, end: int, ids: Sequence[int]) -> NDArray[Any]:
        stored = np.dtype(FLOATS[code])
        row = shape[1] * stored.itemsize
        content = files.read(shard, [(data + start + id_ * row, row) for id_ in ids])
        if end - start != shape[0] * row or len(content) != len(ids) * row:
            raise _damaged(files.describe(shard))
        rows = np.frombuffer(content, stored).reshape(len(ids), shape[1])
        # A bfloat16 is the upper half of a float32.
        return (rows.astype(np.uint32) << 16).view(np.float32) if code == "BF16" else rows

    def tensor(name: str, entry: dict[str, Any]) -> LazyTensor:
        shape, code, (start, end) = tuple(entry["shape"]), entry["dtype"], entry["data_offsets"]
        if not all(isinstance(size, int) and size >= 0 for size in (*shape, start, end)):
            raise ValueError
        return LazyTensor(name, shape, TYPE_NAMES.get(code, str(code)), partial(read, shape, code, start, end))

    try:
        tensors = {name: tensor(name, entry) for name, entry in header.items() if name != "__metadata__"}
    except (KeyError, TypeError, ValueError):
        raise _damaged(files.describe(shard)) from None
    # A download that broke off may have the wanted rows, but nothing vouches for them.
    end = max((header[name]["data_offsets"][1] for name in tensors), default=0)
    if not files.read(shard, [(min(data + end, 2**62) - 1, 1)]):
        raise _damaged(files.describe(shard))
    return tensors


def _pytorch_tensors(path: Path) -> dict[str, LazyTensor]:
    """Open a .bin file, unpickling only tensors. Their data stay on the disk, except in the format before 2020."""
    import zipfile

    import torch

    try:
        state = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except (pickle.UnpicklingError, RuntimeError, EOFError, IndexError) as error:
        why = "loading it could run code" if isinstance(error, pickle.UnpicklingError) else in_a_line(error)
        raise UserError(f"{path} is damaged, or holds more than tensors ({why}). Use safetensors weights.") from None

    def read(tensor: torch.Tensor, ids: Sequence[int]) -> NDArray[Any]:
        rows = tensor.detach()[list(ids)]
        return (rows.float() if rows.dtype == torch.bfloat16 else rows).numpy()

    return {
        name: LazyTensor(name, tuple(tensor.shape), str(tensor.dtype).removeprefix("torch."), partial(read, tensor))
        for name, tensor in (state.items() if isinstance(state, dict) else ())
        if isinstance(tensor, torch.Tensor)
    }


def is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy" or read_spans(path, [(0, len(NPY_MAGIC))]) == NPY_MAGIC


def npy_tensor(path: Path) -> LazyTensor:
    """Open an .npy matrix. Nothing is unpickled, and a header that overstates the size allocates nothing."""
    opening = read_spans(path, [(0, len(NPY_MAGIC))])
    if opening != NPY_MAGIC:
        fault = "is not an .npy file" if opening else "is empty"
        raise UserError(f"{path} {fault}. Write the array with numpy.save.")
    try:
        mapped = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError, SyntaxError) as error:
        is_pickled = "objects" in str(error)
        fault = "holds Python objects, which are never unpickled" if is_pickled else "is truncated or damaged"
        raise UserError(f"{path} {fault}. Save an array of numbers again.") from error
    if mapped.ndim != 2:
        raise UserError(f"{path} has the shape {mapped.shape}. Give an [N, d] array whose row n is the number n.")

    def read(ids: Sequence[int]) -> NDArray[Any]:
        if not mapped.flags.c_contiguous:  # saved column by column: let go of each one's pages before the next
            columns = range(mapped.shape[1])
            return np.stack([np.load(path, mmap_mode="r")[list(ids), column] for column in columns], axis=1)
        row = mapped.shape[1] * mapped.itemsize
        content = read_spans(path, [(mapped.offset + id_ * row, row) for id_ in ids])
        return np.frombuffer(content, mapped.dtype).reshape(len(ids), mapped.shape[1])

    return LazyTensor(ARRAY, mapped.shape, mapped.dtype.name, read)


def _damaged(file: str) -> UserError:
    return UserError(f"{file} is truncated or damaged. Download or save it again.")
