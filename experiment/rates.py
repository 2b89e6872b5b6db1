"""A file of learning rates, which the report of a rate search writes and another sweep reads."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import yaml

from ..core.formatting import listed, printable
from ..errors import UserError, check_limit
from ..models.config import architecture, names_in
from .config import DEFAULTS
from .config_files import is_file, typed
from .values import as_list, dotted, parsed, shown
from .yaml_files import read_yaml

RATE_KEYS = tuple(key for key in DEFAULTS if key.startswith("optim.") and key.endswith("lr"))
RATES_FILE = "rates.yaml"
MOST_ENTRIES = 2000
HEADER = "# Learning rates for `numscope sweep --rates FILE`. A run takes those of the entry whose `when` it matches.\n"

Values = Mapping[str, Any]


@dataclass(frozen=True)
class RatesEntry:
    """The learning rates of one combination."""

    when: dict[str, Any]
    """The config values that a run must have."""
    rates: dict[str, float | None]
    warnings: list[str] = field(default_factory=list)
    """The search's doubts about these rates."""

    def matches(self, values: Values) -> bool:
        values = _as_trained(values)
        return all(values[key] == value for key, value in self.when.items())


@dataclass(frozen=True)
class RatesFile:
    path: Path
    entries: Sequence[RatesEntry]

    @classmethod
    def read(cls, path: Path) -> Self:
        if not is_file(path):
            raise UserError(f"The rates {printable(path)} are no file. A search writes its own to report/{RATES_FILE}.")
        content = read_yaml(path)
        if content.keys() != {"combinations"} or not isinstance(items := content["combinations"], list):
            raise UserError(f"{path} is no file of rates: it must hold one list, `combinations`.")
        check_limit(f"The number of combinations in {path}", len(items), MOST_ENTRIES)
        return cls(path, [_entry(item, f" in entry {n} of {path}") for n, item in enumerate(items, 1)])

    def find(self, values: Values) -> RatesEntry | None:
        """Return the entry for a run with these config values, or None. Raise if two entries disagree about it."""
        found = [entry for entry in self.entries if entry.matches(values)]
        if other := next((entry for entry in found if entry.rates != found[0].rates), None):
            raise UserError(
                f"{self.path} has two entries for a run with {in_words(found[0].when | other.when)}. Remove one."
            )
        return found[0] if found else None

    def require(self, values: Values) -> RatesEntry:
        """Return the entry for a run with these config values. Raise if there is none."""
        if entry := self.find(values):
            return entry
        wanted = {key: _as_trained(values)[key] for entry in self.entries for key in entry.when}
        raise UserError(
            f"{self.path} has no rates for {in_words(wanted) or 'any run'}. "
            "Add that combination to the search or to the file, or exclude it from this sweep."
        )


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


def _as_trained(values: Values) -> Values:
    """Return the values as a run records them, so that a hybrid does not take the rates of the Transformer."""
    return {**values, "model.arch": architecture(values), "model.layers": names_in(values["model.layers"])}


def _entry(item: Any, where: str) -> RatesEntry:
    is_complete = isinstance(item, dict) and all(isinstance(item.get(key), dict) for key in ("when", "rates"))
    if not is_complete or not item["rates"] or item.keys() - {"when", "rates", "warnings"}:
        raise UserError(f"Write {{when: {{model.arch: gdn}}, rates: {{optim.lr: 0.01}}}} or the like{where}.")
    when, rates = (typed(dotted(item[key], where), where) for key in ("when", "rates"))
    if others := [key for key in rates if key not in RATE_KEYS]:
        raise UserError(f"{others[0]}{where} is no learning rate. Those are {listed(RATE_KEYS)}.")
    return RatesEntry(when, rates, parsed("warnings", as_list(item.get("warnings")), list[str], where))
