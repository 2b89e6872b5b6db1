"""A model's files, on the disk or on the hub, behind one small interface."""

import json
import math
import pickle
import re
import tokenize
import warnings
import zipfile
import zlib
from collections import OrderedDict, deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from ..errors import UserError, in_a_line

Span = tuple[int, int]
"""An offset and a length, in bytes."""

# What a tokenizer may be made of, where there is no tokenizer.json.
VOCABULARIES = (
    *("vocab.json", "vocab.txt", "tokenizer.model", "spiece.model", "sentencepiece.bpe.model", "spm.model"),
    *("tekken.json", "tiktoken.model"),
)
TOKENIZER_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "merges.txt"),
    *VOCABULARIES,
)


class HubUnreachable(UserError):
    """The hub gave no answer about a model, and the cache does not have it."""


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
        file = self.path / name
        if file.is_symlink() and not file.exists():  # as in a snapshot that was copied out of the hub's cache
            raise UserError(f"{file} is a link to {file.readlink()}, which is missing. Copy the model with `cp -rL`.")
        if not file.is_file():
            raise UserError(f"{self.path} lacks {name}. Download or copy the model again.")
        return file

    def read(self, name: str, spans: Sequence[Span]) -> bytes:
        return read_spans(self.fetch(name), spans)

    def describe(self, name: str) -> str:
        return str(self.path / name)


def read_spans(path: Path, spans: Sequence[Span]) -> bytes:
    """Read these spans end to end. A memory map would do, but its read-ahead counts against a job's memory."""
    parts = []
    with path.open("rb") as file:
        for offset, length in spans:
            file.seek(offset)
            parts.append(file.read(length))
    return b"".join(parts)


def check_has_content(opening: bytes, file: str) -> None:
    """Refuse what a failed download leaves in a file's place. `opening` is the file's first 16 bytes or more."""
    if not opening:
        raise UserError(f"{file} is empty. Download or save it again.")
    if opening.startswith(b"version https://"):
        raise UserError(f"{file} is a pointer of Git LFS, and not the file itself. Run `git lfs pull`.")
    if opening.lower().startswith((b"<!doctype html", b"<html")):
        raise UserError(f"{file} is a web page, and not the file itself. Download it again.")


def read_json(files: ModelFiles, name: str) -> dict[str, Any]:
    content = files.fetch(name).read_bytes()
    check_has_content(content[:64], files.describe(name))
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{files.describe(name)} is not a JSON object ({in_a_line(error)}). Mend it.") from None
    if not isinstance(document, dict):
        raise UserError(f"{files.describe(name)} is not a JSON object. Download or copy it again.")
    return document


def optional_json(files: ModelFiles, name: str) -> dict[str, Any]:
    """Read a file of settings that a model can do without. It is empty if it is absent, or offline and not cached."""
    with suppress(HubUnreachable):
        if name in files.names:
            return read_json(files, name)
    return {}


def read_config(files: ModelFiles) -> dict[str, Any]:
    return read_json(files, "config.json") if "config.json" in files.names else {}


def weight_files(files: ModelFiles) -> list[str]:
    """Return the index or file that transformers would load; failing that, unindexed shards or a lone file."""
    usual = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
    if found := [name for name in usual if name in files.names]:
        return found[:1]
    others = [name for name in files.names if name.endswith(".safetensors") and "/" not in name]
    others = [name for name in others if not name.startswith(("adapter_", "."))]
    return others if len(others) == 1 else [name for name in others if name.startswith("model-")]


def shards_of(files: ModelFiles, index: str) -> dict[str, str]:
    """Return each tensor's file, from a model's index."""
    shards = read_json(files, index).get("weight_map")
    if not isinstance(shards, dict) or not all(isinstance(f, str) and Path(f).name == f for f in shards.values()):
        raise UserError(f"{files.describe(index)} does not list tensors in files beside it. Download it again.")
    return shards


if TYPE_CHECKING:
    from torch import Tensor

NPY_MAGIC = b"\x93NUMPY"
ARRAY = "the array"
LONGEST_HEADER = 100_000_000  # the safetensors library's own limit
FLOATS = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}
TYPE_NAMES = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16"}
_NPY_FAULTS = ValueError, EOFError, SyntaxError, tokenize.TokenError


@dataclass(frozen=True)
class LazyTensor:
    name: str
    shape: tuple[int, ...]
    dtype: str
    read: Callable[[Sequence[int]], NDArray[Any]]
    """Returns the rows of these ids, which must be in rising order."""

    def rows(self, ids: Sequence[int]) -> NDArray[Any]:
        if not len(ids):
            return np.zeros((0, *self.shape[1:]))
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


def is_safetensors(path: Path) -> bool:
    return path.suffix.lower() == ".safetensors" or read_spans(path, [(4, 6)]) == b'\0\0\0\0{"'


def safetensors_metadata(path: Path) -> dict[str, str]:
    return _header(ModelFolder(path.parent), path.name)[0].get("__metadata__") or {}


def _header(files: ModelFiles, name: str) -> tuple[dict[str, Any], int]:
    """Return the safetensors header, and the offset at which the data begin."""
    opening = files.read(name, [(0, 16)])
    check_has_content(opening, files.describe(name))
    if opening.startswith(b"PK\3\4"):
        raise UserError(
            f"{files.describe(name)} is a zip archive, as torch.save writes, and not safetensors. Rename it."
        )
    length = int.from_bytes(opening[:8], "little")
    try:
        header = json.loads(files.read(name, [(8, length)])) if 0 < length <= LONGEST_HEADER else None
    except (json.JSONDecodeError, UnicodeDecodeError):
        header = None
    if not isinstance(header, dict) or not all(isinstance(entry, dict | None) for entry in header.values()):
        raise _damaged(files.describe(name))
    return header, 8 + length


def _tensors_in(files: ModelFiles, shard: str) -> dict[str, LazyTensor]:
    if not shard.endswith(".safetensors"):  # only safetensors are read from the hub in parts
        path = files.fetch(shard)
        if is_npz(path):
            return _npz_tensors(path)
        if is_torch_file(path) or not is_safetensors(path):
            return {name: lazy_torch_tensor(name, tensor) for name, tensor in torch_tensors(path).items()}
    return _safetensors(files, shard)


def _safetensors(files: ModelFiles, shard: str) -> dict[str, LazyTensor]:
    header, data = _header(files, shard)

    def read(shape: tuple[int, ...], code: str, start: int, end: int, ids: Sequence[int]) -> NDArray[Any]:
        if code not in FLOATS:
            raise UserError(f"{files.describe(shard)} has weights stored as {code}. Use the unquantised weights.")
        stored = np.dtype(FLOATS[code])
        row = math.prod(shape[1:]) * stored.itemsize
        content = files.read(shard, [(data + start + id_ * row, row) for id_ in ids])
        if end - start != shape[0] * row or len(content) != len(ids) * row:
            raise _damaged(files.describe(shard))
        rows = np.frombuffer(content, stored).reshape(len(ids), *shape[1:])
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


def lazy_torch_tensor(name: str, tensor: "Tensor") -> LazyTensor:
    dtype = str(tensor.dtype).removeprefix("torch.")

    def read(ids: Sequence[int]) -> NDArray[Any]:
        if tensor.is_meta:
            raise UserError(
                f"{name} was saved from the meta device, without values. Gather the weights, and save again."
            )
        rows = tensor.to_dense()[list(ids)]
        return (rows.float() if dtype == "bfloat16" else rows).numpy()

    return LazyTensor(name, tuple(tensor.shape), dtype, read)


def is_npz(path: Path) -> bool:
    opening = read_spans(path, [(0, 512)])
    first_member = opening[30 : 30 + int.from_bytes(opening[26:28], "little")]
    return opening.startswith(b"PK\3\4") and first_member.endswith(b".npy")


def _npz_tensors(path: Path) -> dict[str, LazyTensor]:
    """Open each array of an .npz file. Only the rows that are wanted are kept, and nothing is unpickled."""

    @contextmanager
    def archive() -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(path) as opened:
                yield opened
        except (zipfile.BadZipFile, zlib.error, RuntimeError, OSError, *_NPY_FAULTS):
            raise _damaged(str(path)) from None

    def header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
        is_first_version = npy.read_magic(file) == (1, 0)
        return (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(file)

    def read(member: str, ids: Sequence[int]) -> NDArray[Any]:
        with archive() as opened, opened.open(member) as file:
            (rows, columns), by_column, dtype = header(file)
            # One pass through the whole member, since its checksum is verified only at its end.
            count, length, wanted = (columns, rows, {*range(columns)}) if by_column else (rows, columns, {*ids})
            lines = (np.frombuffer(file.read(length * dtype.itemsize), dtype, length) for _ in range(count))
            kept = [line[list(ids)] if by_column else line for at, line in enumerate(lines) if at in wanted]
            return np.stack(kept, axis=int(by_column))

    tensors = {}
    with archive() as opened:
        for member in (name for name in opened.namelist() if name.endswith(".npy")):
            with opened.open(member) as file:
                name, (shape, _, dtype) = member.removesuffix(".npy"), header(file)
            tensors[name] = LazyTensor(name, shape, dtype.name, partial(read, member))
    return tensors


def is_npy(path: Path) -> bool:
    named_so = path.suffix.lower() == ".npy" and not is_npz(path) and not is_torch_file(path)
    return named_so or read_spans(path, [(0, len(NPY_MAGIC))]) == NPY_MAGIC


def npy_tensor(path: Path) -> LazyTensor:
    """Open an .npy matrix. Nothing is unpickled, and a header that overstates the size allocates nothing."""
    opening = read_spans(path, [(0, 16)])
    check_has_content(opening, str(path))
    if not opening.startswith(NPY_MAGIC):
        raise UserError(f"{path} is not an .npy file. Write the array with numpy.save.")
    try:
        mapped = np.load(path, mmap_mode="r", allow_pickle=False)
    except _NPY_FAULTS as error:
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


if TYPE_CHECKING:
    from torch import Tensor

LONE_TENSOR = "the tensor"
# What a file began with before torch 1.6 made it a zip archive.
_OLD_MAGIC = b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"
_DICTS = re.compile(r"(?<!Module)(?<!Parameter)[Dd]ict$")
_REMEDY = "Save only the model's state_dict, with torch.save or as safetensors."


class _Inert:
    """Takes the place of a class or function that the pickle names, such as a config's. It only keeps the state."""

    state: Any = None

    def __init__(self, *_: Any) -> None: ...

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _InertDict:
    """Takes the place of a subclass of dict, since torch's safe unpickler fills only the plain ones."""

    def __new__(cls, *_: Any) -> Any:
        return OrderedDict()


def is_torch_file(path: Path) -> bool:
    """Return True for a file of `torch.save`, whatever its name, even if it is cut short."""
    opening = read_spans(path, [(0, 512)])
    is_zip = opening.startswith(b"PK\3\4")
    return opening.startswith(_OLD_MAGIC) or (is_zip and b"/data.pkl" in opening + _ending(path))


def torch_tensors(path: Path) -> dict[str, "Tensor"]:
    """Return every tensor but the optimizer's, by a dotted name such as `state_dict.model.wte.weight`."""
    import torch

    found, seen, waiting = {}, set(), deque([("", _load(path))])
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


def _ending(path: Path) -> bytes:
    """Return the end of a file, where a zip archive lists its last members."""
    return read_spans(path, [(max(0, path.stat().st_size - (1 << 16)), 1 << 16)])


def _load(path: Path) -> Any:
    """Unpickle with `weights_only`. The tensors' data stay on the disk, except in the old format."""
    import torch

    opening = read_spans(path, [(0, 64)])
    check_has_content(opening, str(path))
    is_zip = opening.startswith(b"PK\3\4")
    if is_zip and b"PK\5\6" not in _ending(path):
        raise UserError(f"{path} is truncated: the end of its archive is missing. Download or save it again.")
    if not is_zip and not opening.startswith(b"\x80"):
        raise UserError(f"{path} is not a file of torch.save. Download or save it again.")
    if is_zip and b"/constants.pkl" in _ending(path):
        raise UserError(f"{path} is a TorchScript program, which is never loaded. {_REMEDY}")
    try:
        foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path) if is_zip else []
        stand_ins: list[Any] = [(_InertDict if _DICTS.search(name) else _Inert, name) for name in foreign]
        with torch.serialization.safe_globals(stand_ins), warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location="cpu", weights_only=True, mmap=is_zip)
    except pickle.UnpicklingError as error:
        named = re.search(r"GLOBAL ([\w.]+)", str(error))
        why = f"holds more than tensors ({named[1]})" if named else "has a pickle that torch's safe loader refuses"
        raise UserError(f"{path} {why}, and no pickled code is ever run. {_REMEDY}") from None
    except Exception as error:  # a damaged pickle can raise anything
        raise UserError(f"torch cannot read {path} ({in_a_line(error)}). {_REMEDY}") from None
