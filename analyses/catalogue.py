"""The analyses by name, and a request for one."""

import hashlib
import importlib
import json
import shlex
from argparse import ArgumentParser, Namespace
from dataclasses import asdict, dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from ..errors import UserError, did_you_mean
from ..flags import Parser, add_flags, departures, from_flags
from .user_text import digest_of

# Each is a module here with `Options` and `analyse(subject, options)`, imported only when it is asked for.
ANALYSES = {
    "layers": "spectrum and κ at every layer, for numbers in a sentence",
    "value": "whether the states hold a number's value, and whether the answer depends on them",
    "variability": "whether a number's states scatter more as it grows",
    "ablation": "whether the model uses the Fourier component of a period",
    "manifold": "the shape of the activations in modular addition, or of the embeddings at a period",
}


@dataclass(frozen=True)
class Request:
    name: str
    options: Any
    pictures: bool = True
    digests: dict[str, str] = field(init=False)
    """Of the files that the options name, as they were before the work."""

    def __post_init__(self) -> None:
        files = {name: value for name, value in vars(self.options).items() if isinstance(value, Path)}
        object.__setattr__(self, "digests", {name: digest_of(file) for name, file in files.items()})

    @staticmethod
    def add_flags(parser: ArgumentParser, name: str) -> None:
        add_flags(parser, module_of(name).Options, f"--analysis {name}")
        parser.add_argument("--no-pictures", action="store_true", help="leave the pictures out of the page")

    @classmethod
    def from_flags(cls, name: str, given: Namespace) -> Self:
        """Raises if the analysis could not run, so that nothing is trained or loaded in vain."""
        module = module_of(name)
        if hasattr(module, "check_ready"):
            module.check_ready()
        return cls(name, from_flags(module.Options, given), not given.no_pictures)

    @classmethod
    def parse(cls, line: str) -> Self:
        """A name and then its flags, as `log.analyses` lists them: "layers --periods 10"."""
        try:
            name, *flags = shlex.split(line)
        except ValueError:
            raise UserError(f"log.analyses holds {line!r}, which is empty or has an open quote.") from None
        parser = Parser(f"probe --analysis {name}", None, add_help=False)
        cls.add_flags(parser, name)
        return cls.from_flags(name, parser.parse_args(flags))

    @property
    def module(self) -> ModuleType:
        return module_of(self.name)

    @property
    def settings(self) -> dict[str, Any]:
        """The options, as JSON."""
        return json.loads(json.dumps(asdict(self.options), default=str))

    @property
    def departures(self) -> dict[str, Any]:
        """The settings that are not the default. A file that has been edited is another setting."""
        settings = self.settings
        settings |= {name: f"{settings[name]} ({digest})" for name, digest in self.digests.items()}
        return {name: settings[name] for name in departures(self.options)}

    @property
    def stem(self) -> str:
        """For its files. Other options give another name, so that a result never replaces a different one."""
        digest = hashlib.sha256(json.dumps(self.departures, sort_keys=True).encode()).hexdigest()[:8]
        return f"{self.name}-{digest}" if self.departures else self.name


def module_of(name: str) -> ModuleType:
    if name not in ANALYSES:
        raise UserError(f"{name!r} is no analysis; there are {', '.join(ANALYSES)}.{did_you_mean(name, ANALYSES)}")
    return importlib.import_module(f".{name}.analysis", __package__)
