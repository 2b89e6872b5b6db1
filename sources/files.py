"""A model's files, on the disk or on the hub, and the tensors in safetensors, PyTorch and NumPy files.

A tensor's rows are read without the rest of it where the format allows that. No pickled code is ever run.
"""

import json
import math
import pickle
import re
import warnings
import zipfile
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from ..core.input_files import reading
from ..errors import UserError

if TYPE_CHECKING:
    from torch import Tensor

Span = tuple[int, int]
"""An offset and a length, in bytes."""

ARRAY, LONE_TENSOR = "the array", "the tensor"
"""The names of tensors that have none in their files."""

# The floats of safetensors: each one's name, and the NumPy type of its bytes.
FLOATS = {"F64": ("float64", "<f8"), "F32": ("float32", "<f4"), "F16": ("float16", "<f2"), "BF16": ("bfloat16", "<u2")}
LONGEST_HEADER = 100_000_000  # the safetensors library's own limit

# What a file of torch.save began with before torch 1.6 made it a zip archive.
_OLD_TORCH_MAGIC = b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"
_DICT_CLASSES = re.compile(r"(?<!Module)(?<!Parameter)[Dd]ict$")


class NotCached(UserError):
    """The hub is out of reach, and the cache lacks a file of the model."""


class ModelFiles(Protocol):
    @property
    def names(self) -> Collection[str]: ...

    def fetch(self, name: str) -> Path:
        """Return the path of the whole file, downloading it if need be."""

    def read(self, name: str, spans: Sequence[Span]) -> bytes:
        """Return the bytes of these spans, which rise, end to end. The result is short if the file is."""

    def describe(self, name: str) -> str:
        """Return the file's name for a message."""


@dataclass(frozen=True)
class ModelFolder:
    path: Path

    @property
    def names(self) -> Collection[str]:
        return sorted(file.name for file in self.path.iterdir() if not file.is_dir())

    def fetch(self, name: str) -> Path:
        if not (file := self.path / name).is_file():
            raise UserError(f"{file} is missing, or is a broken link. Download or copy the model again.")
        return file

    def read(self, name: str, spans: Sequence[Span]) -> bytes:
        return read_spans(self.fetch(name), spans)

    def describe(self, name: str) -> str:
        return str(self.path / name)


def read_spans(path: Path, spans: Sequence[Span]) -> bytes:
    """Read these spans end to end."""
    parts = []
    with path.open("rb") as file:
        for offset, length in spans:
            file.seek(offset)
            parts.append(file.read(length))
    return b"".join(parts)


def read_json(files: ModelFiles, name: str) -> dict[str, Any]:
    """Read a JSON object. It is empty if the model has no such file."""
    if name not in files.names:
        return {}
    path = files.fetch(name)
    with reading(files.describe(name)):
        return {**json.loads(path.read_bytes())}


def optional_json(files: ModelFiles, name: str) -> dict[str, Any]:
    """Read a file of settings that a model can do without. It is also empty if it is offline and not cached."""
    with suppress(NotCached):
        return read_json(files, name)
    return {}


@dataclass(frozen=True)
class LazyTensor:
    name: str
    shape: tuple[int, ...]
    dtype: str
    read: Callable[[list[int]], NDArray[Any]]
    """Returns the rows of these ids, which must be in rising order."""

    @classmethod
    def of_array(cls, array: NDArray[Any], name: str = ARRAY) -> Self:
        return cls(name, array.shape, array.dtype.name, lambda ids: np.asarray(array[ids]))

    @classmethod
    def of_torch(cls, tensor: "Tensor", name: str) -> Self:
        dtype = str(tensor.dtype).removeprefix("torch.")

        def read(ids: list[int]) -> NDArray[Any]:
            with reading(name):  # a tensor on the meta device has no values
                rows = tensor.detach().to_dense()[ids]
                return (rows.float() if dtype == "bfloat16" else rows).numpy()

        return cls(name, tuple(tensor.shape), dtype, read)

    def rows(self, ids: Sequence[int]) -> NDArray[Any]:
        rising, order = np.unique(np.array(ids, dtype=np.int64), return_inverse=True)
        return self.read(rising.tolist())[order]

    def whole(self) -> NDArray[Any]:
        return self.rows(range(self.shape[0]))

    def __str__(self) -> str:
        return f"{self.name}, {' × '.join(f'{size:,}' for size in self.shape)}, {self.dtype}"


Tensors = Mapping[str, LazyTensor]


class OnDemand(Tensors):
    """Tensors whose names are known, and of which each is opened only when it is asked for."""

    def __init__(self, names: Collection[str], open_tensor: Callable[[str], LazyTensor]) -> None:
        self._names, self._open = names, cache(open_tensor)

    def __getitem__(self, name: str) -> LazyTensor:
        return self._open(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def is_npy(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def is_npz(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


def is_safetensors(path: Path) -> bool:
    return path.suffix.lower() == ".safetensors"


def _is_torch_file(path: Path) -> bool:
    """Return True for a file of `torch.save`. Its name cannot tell, since word vectors also end in .bin."""
    opening = read_spans(path, [(0, 512)])
    return opening.startswith(_OLD_TORCH_MAGIC) or (opening.startswith(b"PK\3\4") and b"/data.pkl" in opening)


def has_named_tensors(path: Path) -> bool:
    return is_safetensors(path) or is_npz(path) or _is_torch_file(path)


def tensors_in(files: ModelFiles, name: str) -> Tensors:
    """Open a safetensors, .npz or PyTorch file. Only the first kind is read from the hub in parts."""
    if is_safetensors(Path(name)):
        header, start = _safetensors_header(files, name)
        header.pop("__metadata__", None)
        with reading(files.describe(name)):
            return {key: _safetensor(files, name, key, entry, start) for key, entry in header.items()}
    if is_npz(path := files.fetch(name)):
        with reading(path), np.load(path, allow_pickle=False) as archive:
            return OnDemand(archive.files, partial(_npz_tensor, path))
    return {key: LazyTensor.of_torch(tensor, key) for key, tensor in torch_tensors(path).items()}


def npy_tensor(path: Path) -> LazyTensor:
    with reading(path):
        return LazyTensor.of_array(np.lib.format.open_memmap(path, mode="r"))


def _npz_tensor(path: Path, name: str) -> LazyTensor:
    with reading(path), np.load(path, allow_pickle=False) as archive:
        return LazyTensor.of_array(archive[name], name)


def safetensors_metadata(path: Path) -> dict[str, str]:
    return _safetensors_header(ModelFolder(path.parent), path.name)[0].get("__metadata__") or {}


def _safetensors_header(files: ModelFiles, file: str) -> tuple[dict[str, Any], int]:
    """Return the header, and the offset at which the data begin.

    The safetensors library opens only files on a disk, and has no bfloat16 without torch, which is slow to import.
    """
    length = int.from_bytes(files.read(file, [(0, 8)]), "little")
    if not 0 < length <= LONGEST_HEADER:
        raise UserError(f"{files.describe(file)} is no safetensors file. Download it again, or run `git lfs pull`.")
    text = files.read(file, [(8, length)])
    with reading(files.describe(file)):
        return {**json.loads(text)}, 8 + length


def _safetensor(files: ModelFiles, file: str, name: str, entry: dict[str, Any], data_start: int) -> LazyTensor:
    shape, code, (start, end) = tuple(entry["shape"]), entry["dtype"], entry["data_offsets"]
    dtype, stored = FLOATS.get(code, (code, None))

    def read(ids: list[int]) -> NDArray[Any]:
        if stored is None:
            raise UserError(f"{files.describe(file)} has weights stored as {code}. Use the unquantised weights.")
        row = math.prod(shape[1:]) * np.dtype(stored).itemsize
        content = files.read(file, [(data_start + start + id_ * row, row) for id_ in ids])
        if end - start != shape[0] * row or len(content) != len(ids) * row:
            raise UserError(f"{files.describe(file)} is truncated or damaged. Save or download it again.")
        rows = np.frombuffer(content, stored).reshape(len(ids), *shape[1:])
        # A bfloat16 is the upper half of a float32.
        return (rows.astype(np.uint32) << 16).view(np.float32) if code == "BF16" else rows

    return LazyTensor(name, shape, dtype, read)


class _Inert:
    """Takes the place of a class or function that a pickle names, such as a config's. It only keeps the state."""

    state: Any = None

    def __init__(self, *_: Any) -> None: ...

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertDict:
    """Takes the place of a subclass of dict, since torch's safe unpickler fills only the plain ones."""

    def __new__(cls, *_: Any) -> Any:
        return OrderedDict()


def torch_tensors(path: Path) -> dict[str, "Tensor"]:
    """Return every tensor but the optimizer's, by a dotted name such as `state_dict.model.wte.weight`."""
    import torch

    found, seen, waiting = {}, set(), deque([("", _unpickled(path))])
    while waiting:
        name, value = waiting.popleft()
        if isinstance(value, _Inert):
            value = value.state
        if isinstance(value, torch.Tensor):
            found[name.removeprefix(".") or LONE_TENSOR] = value.detach()
        elif isinstance(value, Mapping | list | tuple) and id(value) not in seen:
            seen.add(id(value))
            for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
                if key in ("_modules", "_parameters", "_buffers"):  # of a model that was pickled whole
                    waiting.append((name, item))
                elif not re.fullmatch(r"optim(izer)?s?(_state\w*)?", str(key)):
                    waiting.append((f"{name}.{key}", item))
    return found


def _unpickled(path: Path) -> Any:
    """Load a file of `torch.save` with `weights_only`. The tensors' data stay on the disk, except in the old format."""
    import torch

    is_zip = read_spans(path, [(0, 4)]) == b"PK\3\4"
    if is_zip and not zipfile.is_zipfile(path):  # torch's own error would be "Invalid argument"
        raise UserError(f"{path} is truncated. Save or download it again.")
    with reading(path), warnings.catch_warnings(action="ignore"):
        foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path) if is_zip else []
        stand_ins: list[Any] = [(_InertDict if _DICT_CLASSES.search(name) else _Inert, name) for name in foreign]
        try:
            with torch.serialization.safe_globals(stand_ins):
                return torch.load(path, map_location="cpu", weights_only=True, mmap=is_zip)
        except pickle.UnpicklingError:  # whose own message advises running the code
            raise UserError(
                f"{path} is damaged or holds more than tensors, and no pickled code is ever run. "
                "Save only the model's state_dict, with torch.save or as safetensors."
            ) from None
