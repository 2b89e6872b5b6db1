"""Reading the tensors in a file of `torch.save`, wherever a trainer put them, without running any pickled code."""

import pickle
import re
import warnings
from collections import OrderedDict, deque
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import UserError, in_a_line
from .files import check_has_content, read_spans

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
