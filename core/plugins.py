"""Mixers, controls and analyses by name. Built-in ones and plugins register with the same three decorators.

A plugin is loaded only if the user names its file or has installed it. A run records which plugins it used, so that
an error can name a missing one, but nothing in a run's files ever causes code to be loaded.
"""

import dis
import hashlib
import inspect
import logging
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

from ..errors import UserError, in_a_line

ENTRY_POINT = "numscope.plugins"
NAME = re.compile(r"[a-z][a-z0-9_-]*")

F = TypeVar("F", bound=Callable[..., Any])

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class PluginFile:
    path: Path
    source: bytes
    """The code that was run, even if the file has been edited since."""


@dataclass(frozen=True)
class PluginRecord:
    """Where a mixer or control came from. Runs and checkpoints store these fields."""

    kind: str
    name: str
    file: str | None
    """The file's name without its folder. None for code typed into a notebook."""
    sha256: str | None
    """Of the file, or of a notebook's function and all that it uses there. Earlier releases had none for a notebook."""
    module: str | None
    """None for a file given to `--plugin` or `load_plugin`."""

    def __str__(self) -> str:
        return f"the {self.kind} {self.name!r}"

    def advice(self) -> str:
        """Return the end of a sentence that says where to find this plugin and how to load it."""
        if self.module is None:
            return (
                f"from the plugin {self.file!r} (sha256 {str(self.sha256)[:12]}). "
                "Give that file with --plugin FILE, or in Python with numscope.load_plugin(FILE)."
            )
        if self.module == "__main__":
            where = f"the script {self.file!r}" if self.file else "a notebook"
            return f"that {where} defined. Run that code first."
        return f"from the module {self.module!r}. Install its package, or in Python import it first."


class Registry(dict[str, Callable[..., Any]]):
    """The registered functions of one kind, by name."""

    def __init__(self, kind: str) -> None:
        super().__init__()
        self.kind = kind
        self.modules: dict[str, str] = {}
        """The module that registered each name, which need not be the one that defines the function."""
        self.files: dict[str, PluginFile | None] = {}
        """That module's file as it was then, so that a later edit does not change the record of what is running."""

    def register(self, name: str) -> Callable[[F], F]:
        """Return a decorator. A module may register its own name again, as when a notebook's cell is run twice."""
        if not (isinstance(name, str) and NAME.fullmatch(name)):
            raise UserError(
                f'Name the {self.kind} in lower-case letters, digits, - and _, as in @numscope.{self.kind}("my-name").'
            )
        namespace = inspect.currentframe().f_back.f_globals  # type: ignore[union-attr]
        module = namespace["__name__"]

        def decorate(function: F) -> F:
            if name in self and (other := self.modules.get(name, module)) != module:
                both = f"{_file_or_module(other)} and {_file_or_module(module)}"
                raise UserError(f"Both {both} register the {self.kind} {name!r}. Give one another name.")
            self[name], self.modules[name] = function, module
            if module.partition(".")[0] != "numscope":
                self.files[name] = LOADED.get(module) or _read(Path(namespace.get("__file__", "")))
            return function

        return decorate

    def find(self, name: str) -> Callable[..., Any] | None:
        """Return the function of this name, looking among the installed plugins too."""
        if name not in self:
            load_installed()
        return self.get(name)

    def record(self, name: str) -> PluginRecord | None:
        """Return which plugin supplies this name, or None if it is built in or unknown."""
        if not (self.find(name) and name in self.files):
            return None
        module, file = self.modules[name], self.files[name]
        code = file.source if file else repr(_content(self[name], module, [])).encode()
        file_name, sha256 = file.path.name if file else None, hashlib.sha256(code).hexdigest()
        return PluginRecord(self.kind, name, file_name, sha256, None if module in LOADED else module)


MIXERS, CONTROLS, ANALYSES = Registry("mixer"), Registry("control"), Registry("analysis")
REGISTRIES = {registry.kind: registry for registry in (MIXERS, CONTROLS, ANALYSES)}
mixer, control, analysis = MIXERS.register, CONTROLS.register, ANALYSES.register

LOADED: dict[str, PluginFile] = {}
"""The plugin files that have been loaded, by the name of their module."""


def load_plugin(path: str | Path) -> None:
    """Run a Python file that registers mixers, controls or analyses. It is run again only if it has been edited."""
    path = Path(path).expanduser().absolute()
    if not (path.is_file() and path.suffix == ".py"):
        raise UserError(f"The plugin {path} {'is no .py file' if path.exists() else 'does not exist'}.")
    file = PluginFile(path, path.read_bytes())
    if any(other.source == file.source for other in LOADED.values()):
        return
    name = f"numscope_plugin_{hashlib.sha256(bytes(path.resolve())).hexdigest()[:12]}"
    unload(name)
    module = sys.modules[name] = ModuleType(name)
    module.__file__, LOADED[name] = str(path), file
    try:
        exec(compile(file.source, path, "exec"), vars(module))  # leaves no __pycache__ beside the user's file
    except Exception as error:
        unload(name)
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f", line {lines[-1]}," if lines else ""
        why = str(error).rstrip(".") if isinstance(error, UserError) else in_a_line(error)
        raise UserError(f"The plugin {path}{where} failed: {why}.") from error


def unload(module: str) -> None:
    """Forget everything that this module registered."""
    LOADED.pop(module, None)
    for registry in REGISTRIES.values():
        for name in [name for name, owner in registry.modules.items() if owner == module]:
            registry.pop(name, None)
            registry.files.pop(name, None)
            del registry.modules[name]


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
    """Return where a function is defined, for a message: a plugin's file, or else its module."""
    return _file_or_module(function.__module__)


def require_plugins(records: Iterable[PluginRecord], needed_by: Path) -> None:
    """Raise, naming the plugin and how to load it, unless every recorded name is registered."""
    for record in records:
        if REGISTRIES[record.kind].find(record.name) is None:
            raise UserError(f"{needed_by} needs {record} {record.advice()}")


def warn_of_changed_plugins(records: Iterable[PluginRecord], needed_by: Path) -> None:
    """Warn of each recorded name that is now supplied by other code."""
    for then in records:
        if (now := REGISTRIES[then.kind].record(then.name)) and then.sha256 not in (None, now.sha256):
            old, new = (f"{repr(r.file) if r.file else 'a notebook'} (sha256 {r.sha256:.12})" for r in (then, now))
            logger.warning(f"The code of {then} has changed: {needed_by} was made with {old}, and now it is {new}.")


def _read(path: Path) -> PluginFile | None:
    return PluginFile(path, path.read_bytes()) if path.is_file() else None


def _content(value: Any, notebook: str, seen: list[int]) -> Any:
    """Return what a value does, as plain data, with all the functions, classes and values of the notebook that it uses.

    A notebook has no file to hash, and its cells move. So this takes the bytecode, which has no lines or comments.
    """
    if isinstance(value, CodeType):
        parts = [value.co_code, value.co_names, *value.co_consts]
    elif isinstance(value, dict | list | tuple):
        parts = [*(value.items() if isinstance(value, dict) else value)]
    elif isinstance(value, set | frozenset):
        parts = sorted(value, key=repr)
    elif isinstance(value, partial):
        parts = [value.func, value.args, value.keywords]
    elif isinstance(value, property):
        parts = [value.fget]
    elif hasattr(type(value), "__func__"):  # a method
        parts = [value.__func__, getattr(value, "__self__", None)]
    elif getattr(value, "__module__", None) != notebook:
        if hasattr(type(value), "tolist"):  # a long array is printed only in part
            return value.tolist()
        return getattr(value, "__name__", None) or re.sub(r" at 0x\w+", "", repr(value))
    elif id(value) in seen:
        return seen.index(id(value))
    else:
        seen.append(id(value))
        if isinstance(value, FunctionType):
            used = [value.__globals__.get(name) for name in _global_names(value.__code__)]
            enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
            parts = [value.__code__, value.__defaults__, value.__kwdefaults__, used, enclosed]
        else:
            members = getattr(value, "__dict__", {}).items()
            own = {name: each for name, each in members if callable(each) or not name.startswith("__")}
            parts = [getattr(value, "__bases__", type(value)), own]
    return [_content(part, notebook, seen) for part in parts]


def _global_names(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            yield instruction.argval
        elif isinstance(instruction.argval, CodeType):
            yield from _global_names(instruction.argval)


def _file_or_module(module: str) -> str:
    return str(LOADED[module].path) if module in LOADED else module
