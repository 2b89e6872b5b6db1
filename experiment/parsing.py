"""Reading a user's settings, from YAML, flags or a Python call, into the types that their fields declare.

Every value is read as text, and the key that it is given for decides what it means. PyYAML would decide by the
spelling, following YAML 1.1, in which `010` is eight, `1:30` is ninety, `no` is false and `1e-3` is text. pydantic
converts the text, and checks the limits that a field declares with `Annotated`.
"""

import os
import re
import reprlib
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, TypeVar, get_type_hints

import yaml

from ..core.formatting import printable
from ..errors import UserError, did_you_mean, validator

T = TypeVar("T")

MOST_BYTES = 2**20  # a larger file is a corpus or a model that was named by mistake, and would take hours to parse
NULL = ("", "~", "null", "Null", "NULL")
EXPONENT = re.compile(r"[-+]?[0-9]+\.?[0-9]*[eE]\+?[0-9]{1,2}")
THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}(\.[0-9]{3})+")  # 1.000 is one to some readers, and 1000 to others


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the mapping in a YAML file, as dicts, lists, text and None. The file may be UTF-8 or UTF-16."""
    with path.open("rb") as file:
        text = file.read(MOST_BYTES + 1)
    if len(text) > MOST_BYTES:
        raise UserError(f"{path} is over 1 MiB, the limit for a file of settings. Is it the right one?")
    if not isinstance(content := _load_yaml(text, str(path)), dict):
        raise UserError(f"{path} needs lines of `key: value`.")
    return content


def parsed(key: str, value: Any, hint: Any, where: str = "") -> Any:
    """Convert a value to the type `hint`, within its limits. An error names `key`, and then `where`."""
    from pydantic import ValidationError  # here and not above, since --help should not wait for it

    adapter = validator(hint)
    try:
        return adapter.validate_python(_spelt_out(value, adapter.core_schema))
    except ValueError as error:
        reason = error.errors()[0]["msg"] if isinstance(error, ValidationError) else str(error).removesuffix(".")
        raise UserError(printable(f"{key}{where} cannot be {shown(value)}. {reason}.")) from None


def parsed_keys(flat: Mapping[str, Any], types: Mapping[str, Any], where: str = "") -> dict[str, Any]:
    """Convert each value to the type of its key, and refuse a key that `types` lacks."""
    values = {}
    for key, value in flat.items():
        if key in types:
            values[key] = parsed(key, value, types[key], where)
            continue
        inside = [known for known in types if known.startswith(f"{key}.")]
        if inside and value is None:  # a section whose keys are all commented out
            continue
        namesakes = [known for known in types if known.rpartition(".")[2] == key.rpartition(".")[2]]
        likely = inside or namesakes
        hint = did_you_mean(key, likely or types) or (f" Did you mean {likely[0]}?" if likely else "")
        raise UserError(printable(f"There is no key {key}{where}.{hint}"))
    return values


def parsed_dataclass(kind: type[T], given: Mapping[str, Any], where: str = "") -> T:
    """Build a dataclass without sections from a user's values. A null leaves the default."""
    present = {key: value for key, value in given.items() if value is not None}
    return kind(**parsed_keys(present, key_types(kind), where))


def key_types(kind: type, prefix: str = "") -> dict[str, Any]:
    """Return the type of each field of a dataclass, with its limits. The fields of a section get dotted keys."""
    types: dict[str, Any] = {}
    for name, hint in get_type_hints(kind, include_extras=True).items():
        is_section = isinstance(hint, type) and is_dataclass(hint)
        types |= key_types(hint, f"{prefix}{name}.") if is_section else {prefix + name: hint}
    return types


def dotted(nested: Mapping[Any, Any], where: str = "") -> dict[str, Any]:
    """Return a user's nested mapping with dotted keys. Refuse a key that is given both nested and dotted."""
    flat: dict[str, Any] = {}
    for key, value in _leaves(nested):
        if key in flat:
            raise UserError(printable(f"{key} is given twice{where}, as {shown(flat[key])} and {shown(value)}."))
        flat[key] = value
    return flat


def as_list(given: Any) -> list[Any]:
    """Return a YAML value as a list: null is empty, and a single value is a list of one."""
    return list(given) if isinstance(given, list | tuple) else [] if given is None else [given]


def shown(value: Any) -> str:
    """Return a value for a message, shortened if it is long."""
    return "null" if value is None else reprlib.repr(value)


def absolute_path(text: str, within: Path = Path()) -> Path:
    """Return a path from a user's file as an absolute one. As in a shell, ~name stays if there is no such user."""
    return (within / os.path.expanduser(text)).absolute()  # noqa: PTH111 - Path.expanduser would raise


def is_file(path: Path) -> bool:
    """Return True for a file or a pipe, and False for a name that no file could have."""
    return os.path.exists(path) and not path.is_dir()  # noqa: PTH110 - Path.exists would raise


class _Loader(yaml.BaseLoader):
    """PyYAML's loader of plain text, with null and `<<` added. It refuses a repeated key, which would hide a value."""

    def construct_scalar(self, node: Any) -> Any:
        return None if node.style is None and node.value in NULL else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        own = {}
        for key, value in node.value:
            if key.value in own:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            own[key.value] = self.construct_object(value, deep=True)
        merged = map(dict, as_list(own.pop("<<", None)))
        return dict(ChainMap(own, *merged))


def _load_yaml(text: bytes | str, name: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(printable(f"{name}{line}: {error.problem}.")) from None
    except (yaml.YAMLError, ValueError, TypeError, OverflowError, RecursionError) as error:
        raise UserError(printable(f"{name} is not valid YAML in UTF-8: {' '.join(str(error).split())}.")) from None


def _spelt_out(value: Any, schema: Mapping[str, Any]) -> Any:
    """Rewrite the spellings that we accept and pydantic does not: `null`, `1e10` as an integer, and a list in a flag.

    A single value becomes text, so that it means the same in a Python call as on the command line.
    """
    if value is not None and not isinstance(value, list | tuple | set | Mapping):
        value = str(value)
    match schema["type"], value:
        case "nullable", None | "null":
            return None
        case "nullable", _:
            return _spelt_out(value, schema["schema"])
        case "list", str() if value.startswith("[") and value.endswith("]"):
            return _spelt_out(_load_yaml(value, "The list"), schema)
        case "list", str() if schema["items_schema"]["type"] == "int":
            return _spelt_out(value.split(","), schema)
        case "list", _:
            return [_spelt_out(item, schema["items_schema"]) for item in as_list(value)]
        case "int", str() if THOUSANDS.fullmatch(value):
            raise ValueError(f"Write {value.replace('.', '')}, if you mean that")
        case "int", str() if EXPONENT.fullmatch(value):
            return f"{Decimal(value):f}"
        case "str", str() if b"\0" in os.fsencode(value):
            raise ValueError("No name or path can hold that character")
    return value


def _leaves(nested: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in nested.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
