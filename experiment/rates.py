"""A file of learning rates, which the report of a rate search writes and another sweep reads."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import yaml

from ..core.formatting import listed, printable
from ..errors import UserError
from .config import DEFAULTS
from .config_files import parse_layer
from .parsing import is_file, parsed, parsed_dataclass, read_yaml, shown

RATE_KEYS = tuple(key for key in DEFAULTS if key.startswith("optim.") and key.endswith("lr"))
RATE = "optim.lr"  # the one that a study searches
RATES_FILE = "rates.yaml"
HEADER = "# Learning rates for `numscope sweep --rates FILE`. A run takes those of the entry whose `when` it matches.\n"

Values = Mapping[str, Any]


@dataclass(frozen=True)
class RatesEntry:
    """The learning rates of one combination."""

    when: dict[str, Any]
    """The config values that a run must have."""
    rates: dict[str, Any]
    warnings: list[str] = field(default_factory=list)
    """The search's doubts about these rates."""

    @classmethod
    def parse(cls, item: Mapping[str, Any], where: str) -> Self:
        if item.get("when") is None or not item.get("rates"):
            raise UserError(f"Write {{when: {{model.arch: gdn}}, rates: {{optim.lr: 0.01}}}} or the like{where}.")
        entry = parsed_dataclass(cls, item, where)
        when, rates = parse_layer(entry.when, where=where), parse_layer(entry.rates, where=where)
        if others := [key for key in rates if key not in RATE_KEYS]:
            raise UserError(f"{others[0]}{where} is no learning rate. Those are {listed(RATE_KEYS)}.")
        return replace(entry, when=when, rates=rates)


@dataclass(frozen=True)
class RatesFile:
    path: Path
    entries: Sequence[RatesEntry]

    @classmethod
    def read(cls, path: Path) -> Self:
        if not is_file(path):
            raise UserError(f"The rates {path} are no file. A search writes its own to report/{RATES_FILE}.")
        if (content := read_yaml(path)).keys() != {"combinations"}:
            raise UserError(f"{path} is no file of rates: it must hold one list, `combinations`.")
        items = parsed("combinations", content["combinations"], list[dict[str, Any]], f" in {path}")
        return cls(path, [RatesEntry.parse(item, f" in entry {n} of {path}") for n, item in enumerate(items, 1)])

    def find(self, values: Values) -> RatesEntry | None:
        """Return the entry for a run with these config values, or None. Raise if two entries disagree about it."""
        found = [entry for entry in self.entries if entry.when.items() <= values.items()]
        if other := next((entry for entry in found if entry.rates != found[0].rates), None):
            raise UserError(
                f"{self.path} has two entries for a run with {in_words(found[0].when | other.when)}. Remove one."
            )
        return found[0] if found else None

    def require(self, values: Values) -> RatesEntry:
        """Return the entry for a run with these config values. Raise if there is none."""
        if entry := self.find(values):
            return entry
        wanted = {key: values[key] for entry in self.entries for key in entry.when}
        raise UserError(
            f"{self.path} has no rates for {in_words(wanted) or 'any run'}. "
            "Add that combination to the search or to the file, or exclude it from this sweep."
        )


def used_rates(given: RatesFile | None, runs: Iterable[Values], copy: Path) -> list[RatesEntry]:
    """Return the entries for a sweep's copy of its rates. Raise if one of its runs has other rates than the copy.

    A search's report rewrites its file, so even a run that has not started must not just follow that.
    """
    earlier = RatesFile.read(copy) if copy.exists() else RatesFile(copy, [])
    entries = list(earlier.entries)
    for values in runs:
        if old := earlier.find(values):
            if changed := [key for key, rate in old.rates.items() if values[key] != rate]:
                then, now = (in_words({key: rates[key] for key in changed}) for rates in (old.rates, values))
                raise UserError(
                    f"{copy.parent} was begun with other rates: for {in_words(old.when) or 'every run'} it had {then}, "
                    f"and would have {now}. To go on as it was begun, give --rates {copy}. To change the rates of "
                    "runs that have not started, remove that file. Else choose another --out."
                )
        elif given:
            entry = given.require(values)
            if (used := replace(entry, rates={key: values[key] for key in entry.rates})) not in entries:
                entries.append(used)
    return entries


def rounded_rate(rate: float) -> float:
    """Return a computed rate without the noise of floating point, as a person would write it."""
    return float(f"{rate:.4g}")


def to_yaml(entries: Sequence[RatesEntry]) -> str:
    items = [{key: value for key, value in asdict(entry).items() if value or key != "warnings"} for entry in entries]
    return HEADER + yaml.safe_dump(
        {"combinations": items}, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120
    )


def in_words(values: Values) -> str:
    """Return config values as a phrase, such as "optim.lr 0.01, optim.muon_lr null"."""
    return ", ".join(
        f"{key} {printable(value) if isinstance(value, str) else shown(value)}" for key, value in values.items()
    )
