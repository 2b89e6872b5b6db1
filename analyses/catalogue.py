"""Finding an analysis by name, ours or a plugin's, and a request to run one with given options."""

import hashlib
import importlib
import inspect
import json
import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import MISSING, asdict, dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any, Self

from ..core.flags import Parser, add_flags, flag_of, from_flags, non_defaults
from ..core.plugins import ANALYSES, load_installed, origin
from ..errors import UserError, did_you_mean, in_a_line
from ..sources.options import SourceOptions
from .embeddings.options import Options as EmbeddingOptions
from .layer_choice import LayerChoice
from .options import ModelOptions
from .user_text import digest_of

EMBEDDINGS, LIST = "embeddings", "list"
# Each registers itself as a plugin does, in NAME/analysis.py. That is slow to import, so it waits to be asked for.
BUILT_IN = {
    "layers": "spectrum and κ at every layer, for numbers in a sentence",
    "value": "whether the states hold a number's value, and whether the answer depends on them",
    "variability": "whether a number's states scatter more as it grows",
    "ablation": "whether the model uses the Fourier component of a period",
    "manifold": "the shape of the activations in modular addition, or of the embeddings at a period",
    "helix": "how much of the embeddings or states a line and a few circles explain",
    "decode": "whether a sinusoidal decoder reads the exact value of numbers that it never saw",
    "digits": "whether each digit lies on a circle",
    LIST: "whether months, weekdays, letters, years or your own words lie on a circle or a line",
}
COMMAND_FLAGS = {"analysis", "help", "json", "no_pictures", "out", "plugin", "source", "sources"}


@dataclass(frozen=True)
class NoOptions:
    """The options of an analysis that has none."""


@dataclass(frozen=True)
class Analysis:
    name: str
    analyse: Callable[..., Any]
    """Takes a `Subject` and the options, and returns a `Result`."""
    options: type[Any]
    description: str
    analyse_embeddings: Callable[..., Any] | None = None
    """The same from an array of embeddings, if the analysis needs no model."""
    check_ready: Callable[[], None] | None = None
    """Raises if a library that the analysis needs is missing."""
    read_rows: Callable[..., Any] | None = None
    """If the rows that `analyse_embeddings` takes are not numbers, reads them from a file, given the options."""

    @property
    def reads_numbers(self) -> bool:
        """Whether it takes the number embeddings of any source, as the embedding probe does."""
        return bool(self.analyse_embeddings and not self.read_rows)


def chosen_analysis(name: str, has_list: bool) -> str:
    """Return the analysis that was asked for. --list needs no --analysis."""
    if has_list and name in BUILT_IN and name != LIST:
        raise UserError(f"--list is an analysis of its own, and {name} is of numbers. Leave out one of them.")
    return LIST if has_list and name == EMBEDDINGS else name


def find_analysis(name: str) -> Analysis:
    module = importlib.import_module(f".{name}.analysis", __package__) if name in BUILT_IN else None
    if name == EMBEDDINGS:
        raise UserError(f"{EMBEDDINGS!r} is the probe that every run logs already. Name another analysis.")
    if (function := ANALYSES.find(name)) is None:
        names = list(summaries())
        hint = did_you_mean(name, names) or " A plugin's analysis needs --plugin FILE."
        raise UserError(f"{name!r} is no analysis; there are {', '.join(names)}.{hint}")
    hooks = (getattr(module, hook, None) for hook in ("analyse_embeddings", "check_ready", "read_rows"))
    return Analysis(name, function, _options_class(name, function), _description(function), *hooks)


def add_probe_flags(parser: ArgumentParser, name: str) -> None:
    """Add the flags that `numscope probe --analysis NAME` takes. `numscope.probe` takes the same, as keywords."""
    if name == EMBEDDINGS:
        if name in ANALYSES:
            raise UserError(f"{origin(ANALYSES[name])} registers the analysis {name!r}, which is ours. Rename it.")
        add_flags(parser, SourceOptions, "what is read")
        add_flags(parser, EmbeddingOptions, "what is measured")
        return
    Request.add_flags(parser, name)
    if find_analysis(name).reads_numbers:
        add_flags(parser, SourceOptions, "which embeddings are read")
    add_flags(parser, ModelOptions, "how the model is run")


def summaries() -> dict[str, str]:
    """Return a line about each analysis, by name."""
    load_installed()
    plugins = {name: function for name, function in ANALYSES.items() if name not in BUILT_IN}
    return BUILT_IN | {name: _description(function).partition("\n")[0] for name, function in plugins.items()}


def _description(function: Callable[..., Any]) -> str:
    return inspect.getdoc(function) or inspect.cleandoc(_globals(function).get("__doc__") or "")


def _globals(function: Callable[..., Any]) -> dict[str, Any]:
    return getattr(inspect.unwrap(function), "__globals__", {})


def _options_class(name: str, function: Callable[..., Any]) -> type[Any]:
    """Return the dataclass that annotates the second parameter, or else the module's `Options`, or else none."""
    culprit = f"the analysis {name!r} ({origin(function)})"
    signature = inspect.signature(function)
    try:
        signature.bind("subject", "options")
        annotation = list(signature.parameters.values())[:2][-1].annotation
        # Only this annotation is resolved: `Subject` may have been imported for type checkers alone.
        annotation = eval(annotation, _globals(function)) if isinstance(annotation, str) else annotation
    except (TypeError, NameError) as error:
        raise UserError(f"Cannot call {culprit} as analyse(subject, options): {in_a_line(error)}.") from None
    options = annotation if is_dataclass(annotation) else _globals(function).get("Options", NoOptions)
    if not (isinstance(options, type) and is_dataclass(options)):
        raise UserError(f"The Options of {culprit} must be a dataclass.")
    for option in fields(options):
        if option.default is MISSING and option.default_factory is MISSING:
            raise UserError(f"The option {option.name} of {culprit} needs a default.")
        if option.name in COMMAND_FLAGS | {own.name for own in fields(ModelOptions)}:
            raise UserError(f"`numscope probe` has {flag_of(option.name)} already. Rename that option of {culprit}.")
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
    def add_flags(parser: ArgumentParser, name: str) -> None:
        add_flags(parser, find_analysis(name).options, f"--analysis {name}")
        parser.add_argument("--no-pictures", action="store_true", help="leave the pictures out of the page")

    @classmethod
    def from_flags(cls, name: str, given: Namespace) -> Self:
        """Build a request from parsed flags. Raise if it could not run, before anything is trained or loaded."""
        analysis = find_analysis(name)
        if analysis.check_ready:
            analysis.check_ready()
        return cls(name, from_flags(analysis.options, given), not given.no_pictures)

    @classmethod
    def parse(cls, line: str) -> Self:
        """Parse a name and then its flags, as `log.analyses` lists them: "layers --periods 10"."""
        try:
            name, *flags = shlex.split(line)
        except ValueError:
            raise UserError(f"log.analyses holds {line!r}, which is empty or has an open quote.") from None
        parser = Parser(f"probe --analysis {name}", None, add_help=False)
        cls.add_flags(parser, name)
        return cls.from_flags(name, parser.parse_args(flags))

    @property
    def analysis(self) -> Analysis:
        return find_analysis(self.name)

    @property
    def has_layers(self) -> bool:
        """Whether --layers asks for hidden states in place of the embeddings."""
        return isinstance(self.options, LayerChoice) and bool(self.options.layers)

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
