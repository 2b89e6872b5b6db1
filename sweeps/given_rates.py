"""The learning rates that a sweep takes from a file. Its folder keeps a copy of those that it has used."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..experiment.config import Config, flatten
from ..experiment.config_files import absolute_path, is_file
from ..experiment.rates import RatesEntry, RatesFile, in_words
from ..experiment.sweep_folder import Sweep
from ..experiment.values import parsed


def read_rates(in_file: Any, flag: Any, sweep_file: Path) -> RatesFile | None:
    """Read the file that --rates names, or else the sweep's key `rates`, which is looked for beside the sweep first."""
    if flag is not None:
        return RatesFile.read(absolute_path(str(flag)))
    if (name := parsed("rates", in_file, str | None)) is None:
        return None
    beside = absolute_path(name, within=sweep_file.parent)
    return RatesFile.read(beside if is_file(beside) else absolute_path(name))


def used_rates(given: RatesFile | None, configs: Iterable[Config], folder: Sweep) -> list[RatesEntry]:
    """Return the entries for the sweep's copy. Raise if a combination would get other rates than the copy has.

    A search's report rewrites its file, so even a run that has not started must not just follow that.
    """
    copy = folder.rates_file
    earlier = RatesFile.read(copy) if copy.exists() else RatesFile(copy, [])
    entries = list(earlier.entries)
    for values in (flatten(config.to_dict()) for config in configs) if given or entries else ():
        if old := earlier.find(values):
            if changed := [key for key, rate in old.rates.items() if values[key] != rate]:
                then, now = (in_words({key: rates[key] for key in changed}) for rates in (old.rates, values))
                raise UserError(
                    f"{folder.path} was begun with other rates: for {in_words(old.when) or 'every run'} it had {then}, "
                    f"and would have {now}.\nTo go on as it was begun, give --rates {copy}. To change the rates of "
                    "runs that have not started, remove that file. Else choose another --out."
                )
        elif given:
            entry = given.require(values)
            if (used := replace(entry, rates={key: values[key] for key in entry.rates})) not in entries:
                entries.append(used)
    return entries
