"""Finding an analysis by name, ours or a plugin's, and reading its options from flags or keywords.

A built-in analysis is a file in this folder that registers a function, as a plugin does:

    @analysis("norms")
    def analyse(subject: Subject, options: Options) -> Result: ...

Nothing else lists it. The first line of the file's docstring is its summary in --help, and the fields of `Options`
are its flags. The file may also define the optional functions that `Analysis` names. If the first parameter is called
`sources`, the function gets the embeddings of all sources at once, and its result has a page of its own.
"""

import ast
import hashlib
import importlib
import inspect
import json
import os
import re
import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, is_dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

from ..core.flags import Parser, add_flags, flag_of, from_flags, non_defaults
from ..core.plugins import ANALYSES, load_installed, origin
from ..errors import UserError, did_you_mean, in_a_line
from ..sources.locations import Location
from ..sources.options import SourceOptions
from ..sources.subjects.subject import BATCH, Precision
from .user_text import digest_of

DEFAULT = "embeddings"
COMMAND_FLAGS = {"analysis", "help", "json", "no_pictures", "out", "plugin", "source", "sources"}
REGISTRATION = re.compile(r'^@analysis\("([\w-]+)"\)', re.MULTILINE)


@dataclass(frozen=True)
class ModelOptions:
    """How the model is opened.

    Args:
        untrained: Analyse the same architecture with fresh weights, to see what is there before any learning.
        step: The checkpoint of a run. The default is its latest.
        store: Where a run's text has moved to.
        device: cpu, cuda or cuda:N. auto is cuda where there is one.
        batch: How many prompts are run at a time. It does not change the result.
        precision: The type of a Hugging Face model's weights.
    """

    untrained: bool = False
    step: int | None = None
    store: Path | None = None
    device: str = "auto"
    batch: int = BATCH
    precision: Precision = "float32"

    def __post_init__(self) -> None:
        if self.untrained and self.step is not None:
            raise UserError("--untrained has fresh weights, and --step those of a checkpoint. Give one of them.")

    def applicable_to(self, location: Location) -> Self:
        """Return these options, with those that are meant for another kind of model reset to their defaults."""
        is_ours = location.kind in ("run", "file")
        return replace(self, precision="float32") if is_ours else replace(self, step=None, store=None)


@dataclass(frozen=True)
class NoOptions:
    """The options of an analysis that has none."""


@dataclass(frozen=True)
class Analysis:
    name: str
    analyse: Callable[..., Any]
    """Takes a `Subject`, or else all sources, and the options. It returns a `Result`."""
    options: type[Any]
    description: str
    analyse_embeddings: Callable[..., Any] | None = None
    """The same from an array of embeddings, the options and the numbers' base, if the analysis needs no model."""
    check_ready: Callable[[], None] | None = None
    """Raises if a library that the analysis needs is missing."""
    read_rows: Callable[..., Any] | None = None
    """If the rows that `analyse_embeddings` takes are not numbers, reads them from a file, given the options."""

    @property
    def takes_all_sources(self) -> bool:
        """Whether it sets the embeddings of all sources side by side, and runs no model."""
        return next(iter(inspect.signature(self.analyse).parameters)) == "sources"

    @property
    def reads_numbers(self) -> bool:
        """Whether it takes the number embeddings of any source."""
        return self.takes_all_sources or bool(self.analyse_embeddings and not self.read_rows)

    def add_flags(self, parser: ArgumentParser) -> None:
        """Add the flags that `numscope probe` takes for this analysis."""
        Request.add_flags(parser, self)
        if self.reads_numbers:
            add_flags(parser, SourceOptions, "which embeddings are read")
        if not self.takes_all_sources:
            add_flags(parser, ModelOptions, "how the model is run")

    def parse_keywords(self, keywords: Mapping[str, Any]) -> Namespace:
        """Read the keywords of `numscope.probe` as flags, so that Python and the command take the same values."""
        parser = Parser(f"probe --analysis {self.name}", None, add_help=False, conflict_handler="resolve")
        self.add_flags(parser)
        known = sorted(vars(parser.parse_args([])))
        for name in sorted(keywords.keys() - known):
            hint = did_you_mean(name, known) or f" It has {', '.join(known)}."
            raise UserError(f"The analysis {self.name!r} has no option {name!r}.{hint}")
        given = parser.parse_args([word for name, value in keywords.items() for word in _as_flags(name, value)])
        for name, value in keywords.items():
            if _is_several(value) and not isinstance(getattr(given, name), list | None):  # only the last would count
                raise UserError(f"The option {name!r} takes one value, and not a {type(value).__name__}.")
        return Namespace(**vars(given) | {name: False for name, value in keywords.items() if value is False})


def _is_several(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


def _as_flags(name: str, value: Any) -> Iterator[str]:
    if value is True:
        yield flag_of(name)
    elif value is not None and value is not False:
        for item in value if _is_several(value) else [value]:
            yield f"{flag_of(name)}={os.fspath(item) if isinstance(item, os.PathLike) else item}"


def find_analysis(name: str, has_list: bool = False) -> Analysis:
    """Return the analysis of this name. With --list, that is `list` unless another is named."""
    if has_list and name in _built_in():
        if name not in (DEFAULT, "list"):
            raise UserError(f"--list is an analysis of its own, and {name} is of numbers. Leave out one of them.")
        name = "list"
    module = None
    if file := _built_in().get(name):
        parts = file.relative_to(Path(__file__).parent).with_suffix("").parts
        module = importlib.import_module(".".join([__package__, *parts]).removesuffix(".__init__"))
    if (function := ANALYSES.find(name)) is None:
        names = list(summaries())
        hint = did_you_mean(name, names) or " A plugin's analysis needs --plugin FILE."
        raise UserError(f"{name!r} is no analysis; there are {', '.join(names)}.{hint}")
    hooks = (getattr(module, hook, None) for hook in ("analyse_embeddings", "check_ready", "read_rows"))
    return Analysis(name, function, _options_class(name, function), _description(function), *hooks)


def summaries() -> dict[str, str]:
    """Return a line about each analysis, by name."""
    load_installed()
    ours = {name: ast.get_docstring(ast.parse(file.read_bytes())) or "" for name, file in _built_in().items()}
    plugins = {name: _description(function) for name, function in ANALYSES.items() if name not in ours}
    return {name: description.partition("\n")[0] for name, description in (ours | plugins).items()}


@cache
def _built_in() -> dict[str, Path]:
    """Return the file of each of our analyses. They are read as text, since importing them all takes seconds."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return {name: file for file in files for name in REGISTRATION.findall(file.read_text(encoding="utf-8"))}


def _description(function: Callable[..., Any]) -> str:
    return inspect.getdoc(function) or inspect.cleandoc(_globals(function).get("__doc__") or "")


def _globals(function: Callable[..., Any]) -> dict[str, Any]:
    return getattr(inspect.unwrap(function), "__globals__", {})


def _options_class(name: str, function: Callable[..., Any]) -> type[Any]:
    """Return the dataclass that annotates the second parameter, or else the module's `Options`, or else none."""
    culprit = f"the analysis {name!r} ({origin(function)})"
    try:
        _, second, *_ = inspect.signature(function).parameters.values()
        # Only this annotation is resolved: `Subject` may have been imported for type checkers alone.
        hint = eval(second.annotation, _globals(function)) if isinstance(second.annotation, str) else second.annotation
        options: Any = hint if is_dataclass(hint) else _globals(function).get("Options", NoOptions)
        names = asdict(options()).keys()
    except (ValueError, TypeError, NameError) as error:
        raise UserError(
            f"Cannot call {culprit} as analyse(subject, options), where options is a dataclass with a default for "
            f"every field: {in_a_line(error)}."
        ) from None
    for taken in sorted(names & {*COMMAND_FLAGS, *vars(ModelOptions())}):
        raise UserError(f"`numscope probe` has {flag_of(taken)} already. Rename that option of {culprit}.")
    return options


@dataclass(frozen=True)
class Request:
    """An analysis by name, with its options."""

    name: str
    options: Any
    pictures: bool = True
    digests: dict[str, str] = field(init=False)
    """The digest of each file that an option names, taken before the analysis runs."""

    def __post_init__(self) -> None:
        files = {name: value for name, value in vars(self.options).items() if isinstance(value, Path)}
        object.__setattr__(self, "digests", {name: digest_of(file) for name, file in files.items()})

    @staticmethod
    def add_flags(parser: ArgumentParser, analysis: Analysis) -> None:
        add_flags(parser, analysis.options, f"--analysis {analysis.name}")
        if not analysis.takes_all_sources:
            parser.add_argument("--no-pictures", action="store_true", help="leave the pictures out of the page")

    @classmethod
    def from_flags(cls, analysis: Analysis, given: Namespace) -> Self:
        """Build a request from parsed flags. Raise if it could not run, before anything is trained or loaded."""
        if analysis.check_ready:
            analysis.check_ready()
        return cls(analysis.name, from_flags(analysis.options, given), not getattr(given, "no_pictures", False))

    @classmethod
    def parse(cls, line: str) -> Self:
        """Parse a name and then its flags, as `log.analyses` lists them: "layers --periods 10"."""
        try:
            name, *flags = shlex.split(line)
        except ValueError:
            raise UserError(f"log.analyses holds {line!r}, which is empty or has an open quote.") from None
        if (analysis := find_analysis(name)).takes_all_sources:
            raise UserError(f"{name!r} reads the embeddings that every run saves. Leave it out of log.analyses.")
        parser = Parser(f"probe --analysis {name}", None, add_help=False)
        cls.add_flags(parser, analysis)
        return cls.from_flags(analysis, parser.parse_args(flags))

    @property
    def analysis(self) -> Analysis:
        return find_analysis(self.name)

    @property
    def has_layers(self) -> bool:
        """Whether --layers asks for hidden states in place of the embeddings."""
        return self.analysis.analyse_embeddings is not None and bool(getattr(self.options, "layers", ()))

    @property
    def settings(self) -> dict[str, Any]:
        """The options, as JSON values."""
        return json.loads(json.dumps(asdict(self.options), default=str))

    @property
    def non_defaults(self) -> dict[str, Any]:
        """The settings that are not at their default. A file's name comes with its digest, so an edit shows."""
        settings = self.settings
        settings |= {name: f"{settings[name]} ({digest})" for name, digest in self.digests.items()}
        return {name: settings[name] for name in non_defaults(self.options)}

    @property
    def stem(self) -> str:
        """The stem of the result's file names. Other options give another stem, so they replace no result."""
        digest = hashlib.sha256(json.dumps(self.non_defaults, sort_keys=True).encode()).hexdigest()[:8]
        return f"{self.name}-{digest}" if self.non_defaults else self.name
