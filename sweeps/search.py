"""A study's search for learning rates: which runs wait for it, and the rate that each takes when it starts.

Such a run is planned with an optim.lr of null. Its job fills that in from the results of the trials, so a whole study
can be submitted before any rate is known. From a batch script, in the sweep's folder:

python -m numscope.sweeps.search rate CONFIG RUN    fills in the rate
python -m numscope.sweeps.search ended RUN...       succeeds if each of these trials has its result
"""

import sys
from collections.abc import Collection, Sequence
from pathlib import Path

import yaml

from ..analyses.comparison.rates import Combination, Trial
from ..core import atomic
from ..core.formatting import listed, printable
from ..errors import NumscopeError
from ..experiment.rates import RATE, rounded_rate
from ..experiment.run import Run, State
from ..experiment.sweep_folder import RunEntry, Sweep

NOT_NEEDED = 3  # the exit status that tells a batch script to end without training


def has_ended(entry: RunEntry, run: Run) -> bool:
    """Return True if nothing is left to do for a run. A trial that has diverged has its result: it loses."""
    if run.recorded_state is State.FINISHED or run.state is State.NOT_NEEDED:
        return True
    return entry.is_trial and run.recorded_state is State.DIVERGED


class SearchResults:
    """The trials of a sweep's searches, as their folders are now."""

    def __init__(self, folder: Sweep, entries: Sequence[RunEntry]) -> None:
        used = {name for entry in entries if not entry.is_trial for name in entry.trials}
        self.entries = {entry.name: entry for entry in entries if entry.name in used}
        """Without the trials that have left the sweep's file, for which nothing may wait."""
        self.runs = {name: Run.read_any(folder.run(entry), name) for name, entry in self.entries.items()}

    def is_not_needed(self, entry: RunEntry) -> bool:
        """Return True for the trial beyond a grid, once the grid's best rate is known to lie inside it."""
        if not (entry.name in self.entries and entry.trials) or self.runs[entry.name].exists():
            return False
        return all(map(self.has_result, entry.trials)) and self._combination(entry).next_rate is None

    def rate_for(self, entry: RunEntry, awaited: Collection[str] = ()) -> float | None:
        """Return the rate of a run that has waited, or None if it is not needed.

        Raise if one of its own trials has no result, or one among the `awaited` runs.
        """
        if entry.is_trial and entry.name not in self.entries:
            return None
        trials = [*entry.trials, *(name for name in self.entries if name in awaited)]
        # A later command may have taken a trial that never began out of the record.
        states = {name: self.runs[name].state if name in self.runs else State.NOT_STARTED for name in trials}
        if missing := {name: state for name, state in states.items() if not self.has_result(name)}:
            which = listed((printable(f"{name} ({state})") for name, state in missing.items()), most=3)
            is_damaged = not {State.INCOMPLETE, State.UNREADABLE}.isdisjoint(missing.values())
            remedy = "Remove the folder of each damaged trial, and repeat" if is_damaged else "Repeat"
            raise NumscopeError(f"The search for rates has no result from {which}. {remedy} the sweep's command.")
        combination = self._combination(entry)
        if entry.is_trial:
            return combination.next_rate and rounded_rate(combination.next_rate)
        if not combination.best:
            raise NumscopeError(
                f"Every rate diverged, in {listed(map(printable, entry.trials))}. Search lower ones in a new --out."
            )
        return combination.best.rate(RATE)

    def has_result(self, name: str) -> bool:
        if name not in self.entries:
            return False
        entry, run = self.entries[name], self.runs[name]
        return (has_ended(entry, run) and run.state in (State.FINISHED, State.DIVERGED)) or self.is_not_needed(entry)

    def _combination(self, entry: RunEntry) -> Combination:
        trials: dict[float, Trial] = {}
        for run in (self.runs[name] for name in entry.trials if name in self.runs and self.runs[name].exists()):
            trials.setdefault(run.config[RATE], Trial({RATE: run.config[RATE]})).add(run.name, run.config["seed"], run)
        return Combination(entry.name, {}, [*trials.values()])


def fill_in_rate(folder: Sweep, config_file: str, run_folder: str, awaited: Collection[str] = ()) -> bool:
    """Give a job's config its rate if it has none yet. Return False if the run is a trial that is not needed."""
    config = yaml.safe_load((file := folder.path / config_file).read_bytes())
    if config.get("optim", {}).get("lr", "no optimizer") is not None:
        return True
    entries = folder.read().runs
    entry = next(entry for entry in entries if entry.folder == run_folder)
    begun = folder.run(entry)
    rate = begun.config[RATE] if begun.exists() else SearchResults(folder, entries).rate_for(entry, awaited)
    if rate is None:
        return False
    config["optim"]["lr"] = rate
    atomic.write_text(file, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))
    return True


def _main(question: str, *paths: str) -> int:
    folder = Sweep(Path())
    if question == "ended":
        results = SearchResults(folder, entries := folder.read().runs)
        return int(not all(results.has_result(entry.name) for entry in entries if entry.folder in paths))
    if fill_in_rate(folder, paths[0], paths[1]):
        return 0
    print("The best rate lies inside the grid, so there is no other to try.")
    return NOT_NEEDED


if __name__ == "__main__":
    try:
        sys.exit(_main(*sys.argv[1:]))
    except NumscopeError as error:
        sys.exit(f"numscope: {error}")
