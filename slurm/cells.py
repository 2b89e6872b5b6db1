"""Building the config of each cell of a sweep's grid."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from ..errors import UserError, check_limit
from ..experiment.config import BUDGET_KEYS, Config
from ..experiment.config_files import Settings, is_file, is_ours
from ..experiment.rates import RatesFile
from ..experiment.reading import Reading
from ..experiment.values import shown
from ..formatting import printable
from .grid import MOST_BASES, AxisValue, Cell, Layer, combinations, label_of, read_axes
from .run_names import Stated, narrowed, refuse_false_name, refuse_shared_keys, stated_values

LONGEST_NAME = 1024


class CellReader:
    """Reads a sweep's grid. All bases come first, then `set`, the axes, the rates and the flags. Later ones win."""

    def __init__(
        self,
        reading: Reading,
        path: Path,
        flags: Mapping[str, Any],
        prepared_store: Path | None,
        rates: RatesFile | None,
    ) -> None:
        self.reading, self.path, self.file = reading, path, reading.file(path)
        self.base = Layer.read(reading, {"base": self.file.get("base")})
        self.set = Layer.read(reading, section_of(self.file, "set"), " in set")
        self.flags_as_given, self.flags = flags, Layer.read(reading, flags)
        self.prepared_store = prepared_store and str(prepared_store)
        self.rates = rates
        self.is_bundled = is_ours(path)
        self.settings_of_bases = cache(self._read_bases)

    def configs(self, seeds: Sequence[int]) -> dict[Cell, Config]:
        """Return the config of each cell that the exclusions and the flags leave."""
        reading, axes = self.reading, read_axes(self.reading, self.file.get("axes") or {})
        cells = combinations(reading, axes, self.file.get("exclude"), self.flags_as_given, len(seeds) or 1)
        refuse_shared_keys(reading, cells, bool(seeds))
        stated, only_bases = self._stated(axes, cells[0]), Layer(self.flags.bases, {})
        cells = narrowed(reading, cells, self.flags.values, stated, lambda c: self._settings(c, only_bases).values)
        return {cell: self._config(cell, stated) for cell in cells}

    def _stated(self, axes: Mapping[str, list[AxisValue]], first: Cell) -> Stated:
        """Return the values that each label states. One that --base has fixed states what it does on its axis."""
        stated: dict[AxisValue, Mapping[str, Any]] = {}
        for choices in axes.values():
            stated |= stated_values(choices, lambda bases: self.settings_of_bases(bases).values)
        return stated | {own: stated[other] for own in first for other in axes[own.axis] if own.label == other.label}

    def _config(self, cell: Cell, stated: Stated) -> Config:
        """Build a cell's config. The sweep's store goes only to the runs that read text."""
        check_limit("The length of a run's name", len(label_of(cell)), LONGEST_NAME)
        settings = self._settings(cell, self.flags)
        bases, values = self._merged(cell, self.flags)
        store = (values.get("data.store") or self.prepared_store) if settings.values["data.task"] == "text" else None
        stored = self._with_rates(settings.updated({"data.store": store or bases.values["data.store"]}), values)
        refuse_false_name(self.reading, cell, stored.values | {"data.store": settings.values["data.store"]}, stated)
        try:
            return stored.config(self.reading)
        except UserError as error:
            raise UserError(f"{printable(label_of(cell) or self.path.name)}: {error}") from None

    def _with_rates(self, settings: Settings, own: Mapping[str, Any]) -> Settings:
        """Apply the file of rates, if there is one. `own` are the values from `set`, the axes and the flags."""
        if self.rates is None:
            return settings
        entry, file = self.rates.require(settings.values), printable(self.rates.path)
        rates = {key: rate for key, rate in entry.rates.items() if key not in self.flags.values}
        overridden = (key for key, rate in rates.items() if own.get(key, rate) != rate)
        self.reading.warnings += [f"{file} overrides the {key} that the sweep's file sets." for key in overridden]
        self.reading.warnings += [f"The search behind {file} warns: {printable(text)}" for text in entry.warnings]
        return settings.updated(rates)

    def _settings(self, cell: Cell, flags: Layer) -> Settings:
        bases, values = self._merged(cell, flags)
        bundled = {key: value for key, value in values.items() if self.is_bundled and key not in flags.values}
        return bases.updated(values, inherited=bundled)

    def _merged(self, cell: Cell, flags: Layer) -> tuple[Settings, dict[str, Any]]:
        """Return the settings of a cell's bases, and the values that win over them."""
        layers, values = [self.base, self.set, *(choice.layer for choice in cell), flags], dict[str, Any]()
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
        return Settings.read(self.reading, sources)


def section_of(file: Mapping[str, Any], key: str) -> dict[str, Any]:
    """Return a section of a sweep's file, which may be absent."""
    if not isinstance(section := file.get(key) or {}, dict):
        raise UserError(f"{key} takes lines of `key: value`, not {shown(section)}.")
    return section
