"""Reading settings from YAML files and flags into dataclasses, with a clear error for each mistake."""

import contextlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from functools import cache
from pathlib import Path
from types import UnionType
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import yaml

from ..errors import UserError, did_you_mean
from ..flags import field_help
from .config import BUDGET_KEYS, DEFAULTS, Config, flatten

BUNDLED = Path(__file__).parent.parent / "configs"
FORMER = BUNDLED / "former.yaml"
PATH_KEYS = ("data.store", "init.embeddings")
SECTIONS = {key.rpartition(".")[0] for key in DEFAULTS}  # a section with every key commented out reads as null
IN_WORDS = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "text",
    list[str]: "a list of texts",
    type(None): "null",
}

T = TypeVar("T")

logger = logging.getLogger(__name__)


def load_config(sources: Sequence[str | Path], overrides: Mapping[str, Any] | None = None) -> Config:
    """Build a config from YAML files or bundled names. Later ones win, and `overrides` win over all.

    `overrides` may be nested, or have dotted keys such as `model.arch`.
    """
    values, former = dict(DEFAULTS), dict[str, Any]()
    files = [(source, find_config(source)) for source in sources]
    layers = [(f" in {source}", read_yaml(path), _former_values(path)) for source, path in files]
    for where, layer, formerly in [*layers, ("", overrides or {}, {})]:
        written = {key: value for key, value in flatten(layer).items() if value is not None or key not in SECTIONS}
        given = {key: _checked(key, value, where) for key, value in written.items()}
        if any(given.get(key) is not None for key in BUDGET_KEYS):
            values |= dict.fromkeys(BUDGET_KEYS)
        values |= given
        former = {key: value for key, value in former.items() if key not in given} | formerly
    values |= {key: str(Path(values[key]).expanduser().absolute()) for key in PATH_KEYS if values[key] is not None}
    config = build_config(values | _fitting_kv_heads(values, former))
    return replace(config, revised={key: (old, values[key]) for key, old in former.items()})


def build_config(values: Mapping[str, Any]) -> Config:
    """Build a config from a value for every dotted key. The values must have the right types already."""
    return _build(Config, {**values, "revised": {}})


def find_config(source: str | Path) -> Path:
    """Return the path of a config file or a bundled name. The user's file wins over a bundled one."""
    for path in (Path(source), BUNDLED / f"{source}.yaml", BUNDLED / source):
        if path.exists() and not path.is_dir():
            return path
    names = [str(path.relative_to(BUNDLED).with_suffix("")) for path in sorted(BUNDLED.glob("*/*.yaml"))]
    hint = did_you_mean(str(source), names) or f" The bundled ones include {', '.join(names[:3])}."
    raise UserError(f"{source} is neither a file nor a bundled config.{hint}")


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the mapping in a YAML file, which may be UTF-8 or UTF-16."""
    try:
        content = yaml.load(path.read_bytes(), _StrictLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{path}{line}: {error.problem}. Mend its YAML.") from None
    except yaml.YAMLError:
        raise UserError(f"{path} is not text in UTF-8 or UTF-16. Save it as UTF-8.") from None
    if not isinstance(content, dict):
        raise UserError(f"{path} {'is empty' if content is None else 'is no mapping'}: it needs lines of `key: value`.")
    return content


def key_help() -> dict[str, str]:
    """Return the description of each dotted key, from the docstrings of `Config` and its sections."""
    return {key: text for key, text in field_help(Config).items() if key in DEFAULTS}


def read_section(section: type[T], given: Mapping[str, Any], prefix: str = "") -> T:
    """Build a flat dataclass from the values of a file or of flags. A null leaves the default, and text stays text."""
    hints, values = get_type_hints(section), dict[str, Any]()
    for key, value in given.items():
        if key not in hints:
            hint = did_you_mean(key, hints, prefix) or f" There are {', '.join(hints)}."
            raise UserError(f"There is no key {prefix}{key}.{hint}")
        if value is None:
            continue
        if hints[key] == list[str]:
            if any(isinstance(line, dict | list) for line in as_list(value)):
                raise UserError(f"{prefix}{key} takes lines of text. Put one that holds a colon or brackets in quotes.")
            values[key] = [str(line) for line in as_list(value)]
        elif hints[key] in (str, str | None):
            if isinstance(value, dict | list):
                raise UserError(f"{prefix}{key} takes one value, not {value!r}.")
            values[key] = str(value)  # a column may be called true, or null
        else:
            values[key] = parsed(prefix + key, value, hints[key])
    return section(**values)


def as_list(given: Any) -> list[Any]:
    """Return a YAML value as a list: null is empty, and a single value is a list of one."""
    return given if isinstance(given, list) else [] if given is None else [given]


class _StrictLoader(yaml.SafeLoader):
    """A loader that refuses a repeated key. PyYAML would let a second `model:` silently replace the first."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _former_values(path: Path) -> dict[str, Any]:
    """Return the values that a bundled config had in an earlier release. A file of the user's has none."""
    by_file = {(BUNDLED / f"{name}.yaml").resolve(): values for name, values in read_yaml(FORMER).items()}
    return by_file.get(path.resolve(), {})


def _fitting_kv_heads(values: Mapping[str, Any], former: Mapping[str, Any]) -> dict[str, int]:
    """Return the bundled config's former `model.kv_heads`, if only that divides `model.heads`."""
    heads, new, old = values["model.heads"], values["model.kv_heads"], former.get("model.kv_heads")
    if not old or heads % old or not heads % new:
        return {}
    logger.warning(f"model.kv_heads is {old}, since the bundled config's {new} do not divide model.heads ({heads}).")
    return {"model.kv_heads": old}


def _checked(key: str, value: Any, where: str) -> Any:
    """Return a config key's value as its field's type, or raise if the key or the value is wrong."""
    if key not in DEFAULTS:
        raise UserError(f"There is no key {key}{where}.{_suggestion(key)}")
    hint: Any = Config
    for name in key.split("."):
        hint = get_type_hints(hint)[name]
    return parsed(key, value, hint, where)


def parsed(key: str, value: Any, hint: Any, where: str = "") -> Any:
    """Convert a value from a file or a flag to the type `hint`. An error names `key`, and then `where`."""
    from jsonargparse import ArgumentError

    kinds = get_args(hint) if isinstance(hint, UnionType) else (hint,)
    if str in kinds and value not in (None, "null") and not isinstance(value, list | bool):
        return str(value)  # a name stays a name, though it looks like a number
    if hint == list[str] and isinstance(value, str) and not value.startswith("["):
        return [value]
    if int in kinds and isinstance(value, str | float):
        with contextlib.suppress(ValueError):
            value = int(float(value)) if float(value).is_integer() and not str(value).isdigit() else value  # 1e10
    with contextlib.suppress(ArgumentError):
        if (found := _parser_of(hint).parse_object({"value": value}).value) is not None or type(None) in kinds:
            return found
    if get_origin(hint) is Literal:
        choices = get_args(hint)
        raise UserError(
            f"{key}{where} is one of {', '.join(choices)}, not {value!r}.{did_you_mean(str(value), choices)}"
        )
    raise UserError(f"{key}{where} takes {' or '.join(IN_WORDS[kind] for kind in kinds)}, not {value!r}.")


@cache
def _parser_of(hint: Any) -> Any:
    """Return a parser for one value. Values are parsed one by one, so that an error can name its file."""
    from jsonargparse import ArgumentParser

    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--value", type=hint)
    return parser


def _suggestion(key: str) -> str:
    """Return a sentence that helps a user who gave this unknown key."""
    if inside := [known for known in DEFAULTS if known.startswith(f"{key}.")]:
        return f" It is a section: set one of its keys, such as {inside[0]}."
    elsewhere = [known for known in DEFAULTS if known.split(".")[-1] == key.split(".")[-1]]
    close = did_you_mean(key, elsewhere) or (elsewhere and f" Did you mean {elsewhere[0]}?")
    return close or did_you_mean(key, DEFAULTS) or " `numscope train --help` lists them."


def _build(section: Any, values: Mapping[str, Any], prefix: str = "") -> Any:
    return section(
        **{
            f.name: _build(f.type, values, f"{prefix}{f.name}.") if is_dataclass(f.type) else values[prefix + f.name]
            for f in fields(section)
        }
    )
