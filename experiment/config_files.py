"""Reading a run's config from YAML files and flags, with a clear error for each mistake."""

import errno
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self, get_type_hints

from ..core.flags import field_help
from ..core.formatting import printable
from ..errors import UserError, did_you_mean
from ..models.config import HYBRID
from .config import BUDGET_KEYS, DEFAULTS, Config
from .values import as_list, dotted, parsed
from .yaml_files import read_yaml

BUNDLED = Path(__file__).parent.parent / "configs"
PATH_KEYS = ("data.store", "init.embeddings", "init.run")
SECTIONS = {key.rpartition(".")[0] for key in DEFAULTS}  # a section with every key commented out reads as null
LONGEST_VALUE = 4096  # characters, as many as a path may have


def load_config(sources: Sequence[str | Path], overrides: Mapping[str, Any] | None = None) -> Config:
    """Build a config from YAML files or bundled names. Later ones win, and `overrides` win over all.

    `overrides` may be nested, or have dotted keys such as `model.arch`.
    """
    return Settings.read(sources).updated(typed(dotted(overrides or {}))).config()


@dataclass(frozen=True)
class Settings:
    """A value of the right type for every dotted key, and which of them the user did not write."""

    values: dict[str, Any] = field(default_factory=DEFAULTS.copy)
    inherited: dict[str, Any] = field(default_factory=dict)
    """The values from files that the user did not write."""

    @classmethod
    def read(cls, sources: Sequence[str | Path], read_file: Callable[[Path], dict[str, Any]] = read_yaml) -> Self:
        """Read YAML files or bundled names. Later ones win."""
        settings = cls()
        for source in sources:
            path, where = find_config(source), f" in {source}"
            given = typed(dotted(read_file(path), where), where)
            settings = settings.updated(given, inherited=given if is_ours(path) else {})
        return settings

    def updated(self, given: Mapping[str, Any], inherited: Mapping[str, Any] | None = None) -> Self:
        """Return a copy in which the `given` values win."""
        values = {**self.values, **{key: DEFAULTS[key] for key in self._outdated_by(given)}, **given}
        if any(given.get(key) is not None for key in BUDGET_KEYS):  # steps replace tokens, and vice versa
            values |= {key: given.get(key) for key in BUDGET_KEYS}
        return type(self)(values, {**self.inherited, **(inherited or {})})

    def _outdated_by(self, given: Mapping[str, Any]) -> Iterator[str]:
        """Yield the keys whose values so far would silently undo the `given` ones."""
        if (parent := self.values["init.run"]) and given.get("init.run", parent) != parent:
            yield "init.step"
        if given.get("model.arch", HYBRID) != HYBRID:
            yield "model.layers"

    def config(self) -> Config:
        return _build(Config, self.values | {"inherited": self.inherited})


def typed(flat: Mapping[str, Any], where: str = "") -> dict[str, Any]:
    """Return the values of dotted config keys as their fields' types. Raise if a key or a value is wrong."""
    values = {}
    for key, given in flat.items():
        if given is None and key in SECTIONS:
            continue
        if key not in DEFAULTS:
            raise UserError(f"There is no key {printable(key)}{where}.{_suggestion(key)}")
        value = parsed(key, given, _type_of(key), where)
        if isinstance(value, str | list) and len(" ".join(map(str, as_list(value)))) > LONGEST_VALUE:
            raise UserError(f"{key}{where} has over {LONGEST_VALUE:,} characters. Shorten it.")
        values[key] = str(absolute_path(value)) if key in PATH_KEYS and value is not None else value
    return values


def find_config(source: str | Path) -> Path:
    """Return the path of a config file or a bundled name. The user's file wins over a bundled one."""
    for path in (Path(source), BUNDLED / f"{source}.yaml", BUNDLED / source):
        if is_file(path):
            return path
    names = [str(path.relative_to(BUNDLED).with_suffix("")) for path in sorted(BUNDLED.glob("*/*.yaml"))]
    name = printable(str(source)[:LONGEST_VALUE])
    hint = did_you_mean(name, names) or f" The bundled ones include {', '.join(names[:3])}."
    raise UserError(f"{name} is neither a file nor a bundled config.{hint}")


def is_file(path: Path) -> bool:
    """Return True for a file or a pipe, and False for a name that is too long for any file."""
    try:
        return path.exists() and not path.is_dir()
    except OSError as error:
        if error.errno != errno.ENAMETOOLONG:
            raise
        return False


def is_ours(path: Path) -> bool:
    """Return True if numscope wrote this file: a bundled one, a run's config.yaml, or that of a sweep's job."""
    path = path.resolve()
    is_saved = path.name == "config.yaml" and path.with_name("run.json").exists()
    is_of_a_job = path.match("jobs/*/*.yaml") and (path.parents[2] / "sweep.json").exists()
    return is_saved or is_of_a_job or path.parent.parent == BUNDLED.resolve()


def absolute_path(text: str, within: Path = Path()) -> Path:
    """Return a path from a user's file as an absolute one. As in a shell, ~name stays if there is no such user."""
    return (within / os.path.expanduser(text)).absolute()  # noqa: PTH111 - Path.expanduser would raise


def key_help() -> dict[str, str]:
    """Return the description of each dotted key, from the docstrings of `Config` and its sections."""
    return {key: text for key, text in field_help(Config).items() if key in DEFAULTS}


@cache
def _type_of(key: str) -> Any:
    section, _, name = key.rpartition(".")
    return get_type_hints(_type_of(section) if section else Config)[name]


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
