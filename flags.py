"""Command-line parsing: a parser with one-line errors, and a flag for each field of a dataclass."""

from argparse import (
    SUPPRESS,
    ArgumentParser,
    ArgumentTypeError,
    BooleanOptionalAction,
    Namespace,
    RawDescriptionHelpFormatter,
)
from collections.abc import Callable
from dataclasses import fields
from types import NoneType, UnionType
from typing import Any, Literal, NoReturn, TypeVar, Union, get_args, get_origin, get_type_hints

from docstring_parser import DocstringStyle, parse

from .errors import UserError

T = TypeVar("T")


class Parser(ArgumentParser):
    def __init__(self, command: str, description: str | None, **options: Any) -> None:
        super().__init__(
            prog=f"numscope {command}",
            description=description,
            allow_abbrev=False,
            formatter_class=RawDescriptionHelpFormatter,
            **options,
        )
        if not options.get("parents"):  # cli.py loads these before it calls the command
            meaning = "a Python file with your own mixers, controls or analyses; repeatable"
            self.add_argument("--plugin", action="append", default=SUPPRESS, metavar="FILE", help=meaning)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def add_flags(parser: ArgumentParser, options: type[Any], title: str) -> None:
    group, hints = parser.add_argument_group(title), get_type_hints(options)
    meanings = {
        key.arg_name: key.description or "" for key in parse(options.__doc__ or "", DocstringStyle.GOOGLE).params
    }
    defaults = options()
    for field in fields(options):
        default = getattr(defaults, field.name)
        shown = ",".join(map(str, default)) if isinstance(default, tuple) else str(default)
        meaning = meanings.get(field.name, "") + ("" if default in (None, (), "", False) else f" [{shown}]")
        reading = _reading(hints[field.name], default)
        group.add_argument(flag_of(field.name), default=None, help=meaning.replace("%", "%%"), **reading)


def from_flags(options: type[T], given: Namespace) -> T:
    values = {field.name: getattr(given, field.name) for field in fields(options)}  # type: ignore[arg-type]
    return options(**{name: tuple(v) if isinstance(v, list) else v for name, v in values.items() if v is not None})


def departures(options: Any) -> dict[str, Any]:
    """The fields that are not at their default."""
    usual = type(options)()
    return {name: value for name, value in vars(options).items() if value != getattr(usual, name)}


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def _reading(hint: Any, default: object) -> dict[str, Any]:
    """How argparse is to read a value of this type."""
    if get_origin(hint) in (UnionType, Union):
        (hint,) = (kind for kind in get_args(hint) if kind is not NoneType)
    if hint is bool:
        return {"action": "store_true" if default is False else BooleanOptionalAction}
    if get_origin(hint) is Literal:
        return {"choices": get_args(hint), "type": type(get_args(hint)[0])}
    if get_origin(hint) is not tuple:
        return {"type": hint, "metavar": {int: "N", float: "X", str: "TEXT"}.get(hint, "PATH")}
    item = get_args(hint)[0]
    if item in (int, float):
        return {"action": "extend", "type": _comma_separated(item), "metavar": "N,N"}
    return {"action": "append", **_reading(item, None)}


def _comma_separated(kind: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    def read(text: str) -> list[Any]:
        try:
            return [kind(word) for word in text.split(",")]
        except ValueError:
            raise ArgumentTypeError(f"give numbers with commas between them, such as 2,5,10, not {text!r}") from None

    return read
