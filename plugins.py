"""Mixers, controls and analyses by name. Ours and a user's plugins register with the same three decorators.

A plugin is loaded only if the user names its file, or has installed it. No name in a run's files ever loads one.
"""

import hashlib
import importlib.util
import re
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from .errors import UserError, in_a_line

ENTRY_POINT = "numscope.plugins"
NAME = re.compile(r"[a-z][a-z0-9_-]*")

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class PluginFile:
    path: Path
    source: bytes
    """What was run, even if the file has been edited since."""

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.source).hexdigest()


class Registry(dict[str, Callable[..., Any]]):
    """The functions of one kind, by name."""

    def __init__(self, kind: str) -> None:
        super().__init__()
        self.kind = kind

    def register(self, name: str) -> Callable[[F], F]:
        """Return a decorator. A module may register its own name again, as when a notebook's cell is run twice."""
        if not (isinstance(name, str) and NAME.fullmatch(name)):
            raise UserError(
                f'Name the {self.kind} in lower-case letters, digits, - and _, as in @numscope.{self.kind}("my-name").'
            )

        def decorate(function: F) -> F:
            if name in self and self[name].__module__ != function.__module__:
                places = f"{origin(self[name])} and {origin(function)}"
                raise UserError(f"Both {places} register the {self.kind} {name!r}. Give one another name.")
            self[name] = function
            return function

        return decorate

    def find(self, name: str) -> Callable[..., Any] | None:
        """Return the function of this name, looking among the installed plugins too."""
        if name not in self:
            load_installed()
        return self.get(name)


MIXERS, CONTROLS, ANALYSES = Registry("mixer"), Registry("control"), Registry("analysis")
mixer, control, analysis = MIXERS.register, CONTROLS.register, ANALYSES.register

LOADED: dict[str, PluginFile] = {}
"""The plugin files that have been loaded, by the name of their module."""


def load_plugin(path: str | Path) -> None:
    """Run a Python file that registers mixers, controls or analyses. A file that is loaded already is not run again."""
    path = Path(path).expanduser().absolute()
    if not (path.is_file() and path.suffix == ".py"):
        raise UserError(f"The plugin {path} {'is no .py file' if path.exists() else 'does not exist'}.")
    file = PluginFile(path, path.read_bytes())
    if any(other.source == file.source for other in LOADED.values()):
        return
    name = f"numscope_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        exec(compile(file.source, path, "exec"), vars(module))  # leaves no __pycache__ beside the user's file
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f", line {lines[-1]}," if lines else ""
        why = str(error).rstrip(".") if isinstance(error, UserError) else in_a_line(error)
        raise UserError(f"The plugin {path}{where} failed: {why}.") from error
    LOADED[name] = file


@cache
def load_installed() -> None:
    """Import the modules that installed packages list under the entry point."""
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINT):
        try:
            entry.load()
        except Exception as error:
            raise UserError(f"The installed plugin {entry.value} failed: {in_a_line(error)}.") from error


def origin(function: Callable[..., Any]) -> str:
    """Return where a registered function comes from: a plugin's file, or else its module."""
    file = getattr(sys.modules.get(function.__module__), "__file__", None)
    return str(file) if function.__module__.startswith("numscope_plugin_") else function.__module__
