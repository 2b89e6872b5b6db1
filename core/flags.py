"""Command-line parsing: a parser with one-line errors, and a flag for each field of a dataclass."""

from argparse import (
    SUPPRESS,
    ArgumentParser,
    ArgumentTypeError,
    BooleanOptionalAction,
    Namespace,
    RawDescriptionHelpFormatter,
)
from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass
from types import NoneType, UnionType
from typing import Any, Literal, NoReturn, TypeVar, Union, get_args, get_origin, get_type_hints

from docstring_parser import DocstringStyle, parse

from ..errors import UserError, did_you_mean

T = TypeVar("T")


class Parser(ArgumentParser):
    """A command's argument parser. A mistake raises a UserError of one line."""

    def __init__(self, command: str, description: str | None, **options: Any) -> None:
        super().__init__(
            prog=f"numscope {command}",
            description=description,
            allow_abbrev=False,
            formatter_class=RawDescriptionHelpFormatter,
            **options,
        )
        if self.add_help:  # only for --help: cli.py has taken this flag out before it calls a command
            self.add_plugin_flag(default=SUPPRESS)

    def add_plugin_flag(self, default: Any) -> None:
        meaning = "a Python file with your own mixers, controls or analyses; repeatable"
        self.add_argument("--plugin", action="append", default=default, metavar="FILE", help=meaning)

    def parse_with_keys(self, arguments: Sequence[str]) -> tuple[Namespace, dict[str, str]]:
        """Parse the command's own flags, and return every other `--key VALUE` as a config override."""
        own, overrides, words = [], {}, iter(arguments)
        for word in words:
            flag, has_value, value = word.partition("=")
            if word == "--":
                own += [word, *words]
            elif not flag.startswith("--") or flag in self._option_string_actions:
                own.append(word)
            elif has_value or not (value := next(words, "--")).startswith("--"):
                overrides[flag.removeprefix("--")] = value
            else:
                hint = did_you_mean(flag, self._option_string_actions)
                raise UserError(f"{flag} is no option of {self.prog}; if it is a config key, it needs a value.{hint}")
        return self.parse_intermixed_args(own), overrides

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def add_flags(parser: ArgumentParser, options: type[Any], title: str) -> None:
    """Add a group of flags to the parser, one for each field of the dataclass `options`."""
    group, hints, meanings = parser.add_argument_group(title), get_type_hints(options), field_help(options)
    defaults = options()
    for field in fields(options):
        default = getattr(defaults, field.name)
        shown = ",".join(map(str, default)) if isinstance(default, tuple) else str(default)
        is_unset = default is False or default in (None, (), "")
        meaning = meanings.get(field.name, "") + ("" if is_unset else f" [{shown}]")
        reading = _reading(hints[field.name], default)
        group.add_argument(flag_of(field.name), default=None, help=meaning.replace("%", "%%"), **reading)


def field_help(options: type[Any], prefix: str = "") -> dict[str, str]:
    """Return each field's description from the docstrings of a dataclass and its bases. Nesting gives dotted keys."""
    classes = filter(is_dataclass, reversed(options.__mro__))
    params = [param for each in classes for param in parse(each.__doc__ or "", DocstringStyle.GOOGLE).params]
    described = {param.arg_name: " ".join((param.description or "").split()) for param in params}
    found: dict[str, str] = {}
    for name, hint in get_type_hints(options).items():
        is_section = isinstance(hint, type) and is_dataclass(hint)
        found |= field_help(hint, f"{prefix}{name}.") if is_section else {prefix + name: described.get(name, "")}
    return found


def from_flags(options: type[T], given: Namespace) -> T:
    """Build the dataclass `options` from the flags that `add_flags` added for it."""
    values = {field.name: getattr(given, field.name) for field in fields(options)}  # type: ignore[arg-type]
    return options(**{name: tuple(v) if isinstance(v, list) else v for name, v in values.items() if v is not None})


def non_defaults(options: Any) -> dict[str, Any]:
    """Return the fields of a dataclass instance that differ from their defaults."""
    usual = type(options)()
    return {name: value for name, value in vars(options).items() if value != getattr(usual, name)}


def flag_of(name: str) -> str:
    """Return the flag for a field's name: `skip_bad` becomes `--skip-bad`."""
    return "--" + name.replace("_", "-")


def _reading(hint: Any, default: object) -> dict[str, Any]:
    """Return the keywords of `add_argument` for a field of this type."""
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
