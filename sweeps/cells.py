"""Building the config of each cell of a sweep's grid."""

import logging
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from ..core.formatting import printable
from ..errors import UserError, check_limit
from ..experiment.config import BUDGET_KEYS, Config
from ..experiment.config_files import Settings, is_file, is_ours
from ..experiment.inputs import PARENT
from ..experiment.rates import RatesFile
from ..experiment.values import dotted, shown
from ..experiment.yaml_files import read_yaml
from .branches import STEP, Branches
from .grid import MOST_BASES, AxisValue, Cell, Layer, combinations, label_of, read_axes
from .preparation import PREFIX, PREPARE_DEFAULTS, Preparation
from .run_names import Stated, narrowed, refuse_false_name, refuse_shared_keys, stated_values

LONGEST_NAME = 1024

logger = logging.getLogger(__name__)


class CellReader:
    """Reads a sweep's grid. All bases come first, then `set`, the axes, the rates and the flags. Later ones win."""

    def __init__(
        self, file: Mapping[str, Any], path: Path, out: Path, flags: Mapping[str, Any], rates: RatesFile | None
    ) -> None:
        self.file, self.path, self.out = file, path, out
        self.base = Layer.read({"base": self.file.get("base")})
        self.branches = Branches.read(self.file.get("branches"), section_of(self.file, "set"), flags)
        self.set = Layer.read(section_of(self.file, "set"), " in set").without(self.branches.keys & {STEP})
        self.flags_as_given = {key: value for key, value in flags.items() if key not in self.branches.keys}
        self.flags = Layer.read(self.flags_as_given)
        section = {} if "data.store" in flags else section_of(self.file, "prepare")
        self.prepare = Layer.read(dotted(section, prefix=PREFIX))
        self.axes = read_axes(self.file.get("axes") or {})
        on_axes = {key for choices in self.axes.values() for choice in choices for key in choice.layer.values}
        self.swept_prepare_keys = [key for key in PREPARE_DEFAULTS if key in on_axes | self.branches.keys]
        self.preparations: dict[str, Preparation] = {}
        """The stores that the cells need, by path. `configs` finds them."""
        self.prepare_values: dict[str | None, dict[str, Any]] = {}
        """The values of `swept_prepare_keys` for each of those stores."""
        self.rates = rates
        self.is_bundled = is_ours(path)
        self.settings_of_bases = cache(self._read_bases)
        self.read_once = cache(read_yaml)  # a base may be a pipe
        self.warn_once = cache(logger.warning)

    def configs(self, seeds: Sequence[int]) -> dict[Cell, Config]:
        """Return the config of each cell that the exclusions and the flags leave."""
        axes = self.axes
        cells = combinations(axes, self.file.get("exclude"), self.flags_as_given, len(seeds) or 1)
        refuse_shared_keys(cells, bool(seeds))
        stated, only_bases = self._stated(axes, cells[0]), Layer(self.flags.bases, {})
        cells = narrowed(
            cells, self.flags.values, stated, lambda c: self._settings(c, only_bases).values, self.warn_once
        )
        configs = {cell: self._config(cell, stated, self.flags) for cell in cells}
        given = self.prepare.values | self.set.values | self.flags.values
        names_a_store = self.flags.values.get("data.store") or self.swept_prepare_keys or _has_recipe(given)
        if names_a_store and all(config.data.task != "text" for config in configs.values()):
            raise UserError(f"No run of {self.path.name} reads text, so it has no use for a store. Leave that out.")
        return configs

    def branch_configs(self, cell: Cell, trunk: Config) -> dict[Cell, Config]:
        """Return the config of each branch of a cell, by its values in `branches`. Its init.run is a placeholder."""
        branches, flags = self.branches, self.branches.flags
        if not branches.axes:
            return {}
        stated, only_bases = self._stated(branches.axes, branches.forks[0]), Layer(flags.bases, {})
        forks = narrowed(
            branches.forks, flags.values, stated, lambda f: self._settings(cell + f, only_bases).values, self.warn_once
        )
        starts = {fork: {PARENT: "trunk", STEP: branches.step_of(fork, trunk)} for fork in forks}
        return {f: self._config(cell + f, stated, Layer(flags.bases, flags.values | starts[f])) for f in forks}

    def _stated(self, axes: Mapping[str, list[AxisValue]], first: Cell) -> Stated:
        """Return the values that each label states. One that --base has fixed states what it does on its axis."""
        stated: dict[AxisValue, Mapping[str, Any]] = {}
        for choices in axes.values():
            stated |= stated_values(choices, lambda bases: self.settings_of_bases(bases).values)
        return stated | {own: stated[other] for own in first for other in axes[own.axis] if own.label == other.label}

    def _config(self, cell: Cell, stated: Stated, flags: Layer) -> Config:
        """Build a cell's config. A store goes only to the runs that read text."""
        check_limit("The length of a run's name", len(label_of(cell)), LONGEST_NAME)
        settings = self._settings(cell, flags)
        bases, values = self._merged(cell, flags)
        store = self._store(cell, values) if settings.values["data.task"] == "text" else None
        stored = self._with_rates(settings.updated({"data.store": store or bases.values["data.store"]}), values)
        refuse_false_name(cell, stored.values | {"data.store": settings.values["data.store"]}, stated)
        try:
            return stored.config()
        except UserError as error:
            raise UserError(f"{printable(label_of(cell) or self.path.name)}: {error}") from None

    def _store(self, cell: Cell, values: Mapping[str, Any]) -> str | None:
        """Return the store that the values name, or else the one that their `prepare` keys make, if they have any."""
        if store := values.get("data.store"):
            if varied := [choice.axis for choice in cell if _has_recipe(choice.layer.values)]:
                raise UserError(
                    f"The axis {varied[0]} prepares a store for {printable(label_of(cell))}, and data.store names one "
                    "that is made already. Leave out data.store, and give the text with --prepare.inputs."
                )
            return store
        if not _has_recipe(values):
            return None
        usual, own = PREPARE_DEFAULTS | self.prepare.values | self.set.values, PREPARE_DEFAULTS | dict(values)
        swept = {key: own[key] for key in self.swept_prepare_keys}
        preparation = Preparation.of(own, {key: swept[key] for key in swept if swept[key] != usual[key]}, self.out)
        if self.preparations.setdefault(store := str(preparation.store), preparation) != preparation:
            raise UserError(f"Two different stores would be prepared in {printable(store)}. Give each a prepare.out.")
        self.prepare_values[store] = swept
        return store

    def _with_rates(self, settings: Settings, own: Mapping[str, Any]) -> Settings:
        """Apply the file of rates, if there is one. `own` are the values from `set`, the axes and the flags."""
        if self.rates is None:
            return settings
        entry, file = self.rates.require(settings.values), printable(self.rates.path)
        rates = {key: rate for key, rate in entry.rates.items() if key not in self.flags.values}
        for key in (key for key, rate in rates.items() if own.get(key, rate) != rate):
            self.warn_once(f"{file} overrides the {key} that the sweep's file sets.")
        for text in entry.warnings:
            self.warn_once(f"The search behind {file} warns: {printable(text)}")
        return settings.updated(rates)

    def _settings(self, cell: Cell, flags: Layer) -> Settings:
        bases, values = self._merged(cell, flags)
        bundled = {key: value for key, value in values.items() if self.is_bundled and key not in flags.values}
        return bases.updated(PREPARE_DEFAULTS | values, inherited=bundled)

    def _merged(self, cell: Cell, flags: Layer) -> tuple[Settings, dict[str, Any]]:
        """Return the settings of a cell's bases, and the values that win over them."""
        layers = [self.base, self.prepare, self.set, *(choice.layer for choice in cell), flags]
        values: dict[str, Any] = {}
        for layer in layers:
            if not BUDGET_KEYS.isdisjoint(layer.values):  # the budget given last counts, as between configs
                values = {key: value for key, value in values.items() if key not in BUDGET_KEYS}
            values |= layer.values
        return self.settings_of_bases(tuple(base for layer in layers for base in layer.bases)), values

    def _read_bases(self, bases: tuple[str, ...]) -> Settings:
        """Read config files. One beside the user's sweep is found first."""
        check_limit("The number of a run's base configs", len(bases), MOST_BASES)
        folder = self.path.parent
        sources = [folder / base if is_file(folder / base) and not self.is_bundled else base for base in bases]
        return Settings.read(sources, self.read_once)


def _has_recipe(values: Mapping[str, Any]) -> bool:
    return not PREPARE_DEFAULTS.keys().isdisjoint(values)


def section_of(file: Mapping[str, Any], key: str) -> dict[str, Any]:
    """Return a section of a sweep's file, which may be absent."""
    if not isinstance(section := file.get(key) or {}, dict):
        raise UserError(f"{key} takes lines of `key: value`, not {shown(section)}.")
    return section
