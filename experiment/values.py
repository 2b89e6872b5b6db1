"""Converting the keys and values of a file, of flags or of a Python call to dotted keys and to their types."""

import contextlib
import os
import re
import reprlib
from collections.abc import Iterator, Mapping
from decimal import Decimal
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from ..core.formatting import printable
from ..errors import UserError, did_you_mean
from .yaml_files import MOST_LEVELS, parse_yaml

T = TypeVar("T")

DECIMAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]{1,9})?")
PREFIXED = re.compile(r"[-+]?0[xob][0-9a-f]+")
NOT_FINITE = re.compile(r"[-+]?\.?(inf|nan)")
THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}([.,][0-9]{3})+")  # 1.000 is one to some readers, and 1000 to others
TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
NULL = ("null", "Null", "NULL", "~")
MOST_DIGITS = 100
IN_WORDS = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "text",
    list[str]: "a list of texts",
    list[int]: "a list of whole numbers",
    NoneType: "null",
}


def parsed(key: str, value: Any, hint: Any, where: str = "") -> Any:
    """Convert a value to the type `hint`. An error names `key`, and then `where`."""
    kinds = get_args(hint) if isinstance(hint, UnionType) else (hint,)
    is_text = isinstance(value, str)
    if NoneType in kinds and (value is None or (is_text and value in (NULL[:1] if str in kinds else NULL))):
        return None
    if isinstance(value, int) and abs(value) >= 10**MOST_DIGITS:  # Python refuses to print the very largest
        raise UserError(f"{key}{where} has over {MOST_DIGITS} digits. Give a smaller number.")
    if get_origin(hint) is Literal:
        if is_text and value in get_args(hint):
            return str(value)
        hint_text = did_you_mean(value, get_args(hint)) if is_text else ""
        raise UserError(f"{key}{where} is one of {', '.join(get_args(hint))}, not {shown(value)}.{hint_text}")
    if get_origin(hint) is list and is_text:
        value = parse_yaml(value, key + where) if value.startswith("[") else [value]
    with contextlib.suppress(ValueError, OverflowError):
        return CONVERTERS[kinds[0]](value)
    advice = ""
    if is_text and int in kinds and THOUSANDS.fullmatch(value):
        advice = f" Write {re.sub('[.,]', '', value)}, or {re.sub('[.,]', '_', value)}, if you mean that."
    elif is_text and kinds[0] in (int, float) and len(value) > MOST_DIGITS:
        advice = f" A number has at most {MOST_DIGITS} digits."
    wanted = " or ".join(IN_WORDS[kind] for kind in kinds)
    raise UserError(f"{key}{where} takes {wanted}, not {shown(value)}.{advice}")


def dotted(nested: Mapping[Any, Any], where: str = "", prefix: str = "") -> dict[str, Any]:
    """Return a user's nested mapping with dotted keys. Refuse a key that is given both nested and dotted."""
    flat: dict[str, Any] = {}
    for key, value in _leaves(nested, prefix):
        if key in flat:
            raise UserError(
                printable(f"{key} is given twice{where}, as {shown(flat[key])} and {shown(value)}. Remove one.")
            )
        flat[key] = value
    return flat


def typed_section(section: type[T], given: Mapping[str, Any], prefix: str = "") -> T:
    """Build a flat dataclass from the values of a file or of flags. A null leaves the default."""
    return section(**typed_fields(section, given, prefix))


def typed_fields(section: type, given: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Convert values to the types of a flat dataclass's fields. Those that are null are left out."""
    hints, values = get_type_hints(section), dict[str, Any]()
    for key, value in given.items():
        if key not in hints:
            hint = did_you_mean(key, hints, prefix) or f" There are {', '.join(hints)}."
            raise UserError(f"There is no key {prefix}{printable(key)}.{hint}")
        if value is None:
            continue
        if hints[key] == list[str]:
            if any(isinstance(line, dict | list) for line in as_list(value)):
                raise UserError(f"{prefix}{key} takes lines of text. Put one that holds a colon or brackets in quotes.")
            values[key] = parsed(prefix + key, as_list(value), list[str])
        elif hints[key] in (str, str | None):
            if isinstance(value, dict | list):
                raise UserError(f"{prefix}{key} takes one value, not {shown(value)}.")
            values[key] = parsed(prefix + key, value, str)  # a column may be called null
        else:
            values[key] = parsed(prefix + key, value, hints[key])
    return values


def as_list(given: Any) -> list[Any]:
    """Return a YAML value as a list: null is empty, and a single value is a list of one."""
    return given if isinstance(given, list) else [] if given is None else [given]


def shown(value: Any) -> str:
    """Return a value for a message, shortened if it is long."""
    return "null" if value is None else reprlib.repr(value)


def number_in(text: str) -> Decimal:
    """Return the number that the text spells, or raise ValueError. A leading zero changes nothing."""
    text = text.strip().lower().replace("_", "")
    if NOT_FINITE.fullmatch(text):
        return Decimal(text.replace(".", ""))
    if len(text) > MOST_DIGITS or not (DECIMAL.fullmatch(text) or PREFIXED.fullmatch(text)):
        raise ValueError(text)
    return Decimal(int(text, 0) if PREFIXED.fullmatch(text) else text)


def _leaves(nested: Mapping[Any, Any], prefix: str, level: int = 0) -> Iterator[tuple[str, Any]]:
    if level > MOST_LEVELS:
        raise UserError(f"{printable(prefix)} is nested over {MOST_LEVELS} levels deep. Does it contain itself?")
    for key, value in nested.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{key}.", level + 1)
        else:
            yield f"{prefix}{key}", value


def _whole_number(value: Any) -> int:
    if isinstance(value, Integral) and not isinstance(value, bool):
        return int(value)
    number = number_in(value) if isinstance(value, str) else Decimal(_number(value))
    if not number.is_finite() or number.adjusted() >= MOST_DIGITS or number != int(number):
        raise ValueError(value)
    if isinstance(value, str) and THOUSANDS.fullmatch(value.strip()):
        raise ValueError(value)
    return int(number)


def _number(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, str | Real):
        raise ValueError(value)
    return float(number_in(value) if isinstance(value, str) else value)


def _truth(value: Any) -> bool:
    if not isinstance(value, bool | str) or (word := str(value).strip().lower()) not in TRUTH:
        raise ValueError(value)
    return TRUTH[word]


def _text(value: Any) -> str:
    """Return a name or a path as text. It stays as it is spelt, even if it looks like a number."""
    if value is None or isinstance(value, bool | list | tuple | set | dict) or b"\0" in os.fsencode(str(value)):
        raise ValueError(value)
    return str(value)


def _texts(value: Any) -> list[str]:
    if not isinstance(value, list | tuple):
        raise ValueError(value)
    return [_text(item) for item in value]


def _whole_numbers(value: Any) -> list[int]:
    """Return a list's numbers. A flag may part them with commas, as in `10,100`."""
    items = value if isinstance(value, list | tuple) else [value]
    return [_whole_number(part) for item in items for part in (item.split(",") if isinstance(item, str) else [item])]


CONVERTERS: dict[Any, Any] = {
    int: _whole_number,
    float: _number,
    bool: _truth,
    str: _text,
    list[str]: _texts,
    list[int]: _whole_numbers,
}
