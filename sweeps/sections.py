"""What a sweep's YAML file says, with what it takes from other files through `like`, and a study's stages."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

from annotated_types import Interval, MinLen

from ..errors import UserError
from ..experiment.config import BUDGET_KEYS
from ..experiment.config_files import find_config, is_ours
from ..experiment.parsing import absolute_path, dotted, is_file, parsed_dataclass, read_yaml


@dataclass(frozen=True)
class Search:
    """Try each run at these multiples of its optim.lr, for this share of its budget."""

    factors: Annotated[list[Annotated[float, Interval(gt=0)]], MinLen(2)] = field(default_factory=lambda: [0.3, 1, 3])
    share: Annotated[float, Interval(gt=0, le=1)] = 0.1


@dataclass(frozen=True)
class Sections:
    """What a sweep's file may hold. docs/sweeps.md explains each section."""

    name: str | None = None
    like: str | None = None
    base: list[str] = field(default_factory=list)
    size: str | None = None
    set: dict[str, Any] = field(default_factory=dict)
    axes: dict[str, Any] = field(default_factory=dict)
    branches: dict[str, Any] = field(default_factory=dict)
    exclude: list[Annotated[dict[str, Any], MinLen(1)]] = field(default_factory=list)
    seeds: Any = None
    search: dict[str, Any] | None = None
    rates: str | None = None
    baselines: Any = None
    prepare: dict[str, Any] = field(default_factory=dict)
    default_corpus: dict[str, Any] = field(default_factory=dict)
    plugins: list[str] = field(default_factory=list)
    stages: dict[str, dict[str, Any]] = field(default_factory=dict)


@dataclass(frozen=True)
class Description:
    """The sections of one sweep as they are written, and the files that they came from, the user's own first."""

    given: Mapping[str, Any]
    files: Sequence[Path]

    @classmethod
    def read(cls, path: Path, readers: Sequence[Path] = ()) -> Self:
        """Read a file. `readers` are the files whose `like` has led to it."""
        if path.resolve() in map(Path.resolve, readers):
            raise UserError(f"`like` leads from {path} back to that file. Name another sweep.")
        given = read_yaml(path)
        if {"jobs", "runs"} <= given.keys():
            raise UserError(f"{path} is the record of another sweep. To finish that one, give --out {path.parent}.")
        if given.keys().isdisjoint({"base", "axes"}) and given.keys() & {"model", "data", "optim", "train"}:
            raise UserError(f"{path} has no `base` or `axes`. If it is one run's config, use `numscope train`.")
        return cls(given, [path])._with_like(readers)

    @cached_property
    def sections(self) -> Sections:
        return parsed_dataclass(Sections, self.given, f" in {self.files[0]}")

    @property
    def is_bundled(self) -> bool:
        return all(map(is_ours, self.files))

    def stages(self) -> dict[str, Self]:
        """Return a study's stages by name. Its other sections go to each stage, unless that has its own."""
        common = {key: value for key, value in self.given.items() if key != "stages"}
        stages = {}
        for name, own in self.sections.stages.items():
            stages[name] = type(self)(_laid_over(own, common), self.files)._with_like()
            if stages[name].sections.stages or "baselines" in own:
                raise UserError(f"The stage {name} has `stages` or `baselines`, which only the whole study can have.")
        return stages

    def beside(self, name: str) -> Path | None:
        """Return the file of this name that lies beside one of the user's files, if there is one."""
        paths = (absolute_path(name, within=file.parent) for file in self.files if not is_ours(file))
        return next(filter(is_file, paths), None)

    def _with_like(self, readers: Sequence[Path] = ()) -> Self:
        if (name := self.sections.like) is None:
            return self
        other = self.read(self.beside(name) or find_config(name), [*readers, *self.files])
        given = _laid_over(self.given, other.given) | {"like": None, "name": self.sections.name}
        return type(self)(given, [*self.files, *other.files])


def _laid_over(own: Mapping[str, Any], other: Mapping[str, Any]) -> dict[str, Any]:
    """Return the sections of both. Each of `own` replaces the other's, but `set` and `axes` do so key by key."""
    ours, theirs = (parsed_dataclass(Sections, each) for each in (own, other))
    new, old = dotted(ours.set, " in set"), dotted(theirs.set, " in set")
    if new.keys() & BUDGET_KEYS:
        old = {key: value for key, value in old.items() if key not in BUDGET_KEYS}
    return {**other, **own, "set": old | new, "axes": theirs.axes | ours.axes}
