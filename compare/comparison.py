"""Runs side by side. Only finished runs that differ in nothing but their seed share a mean."""

import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..experiment.discovery import FoundRuns, MissingRun, absence_warnings, find_runs
from ..experiment.emergence import emergence, is_still_learning
from ..experiment.run import SavedRun
from ..formatting import listed
from ..terminal import progress
from .conditions import experiment_of, labels
from .confounds import Difference, unplanned_differences
from .final_metrics import FinalMetrics
from .published import Published, published_for

FORMAT = 1


@dataclass(frozen=True)
class Estimate:
    mean: float
    sd: float | None
    """The sample standard deviation over seeds; None for one seed."""


@dataclass(frozen=True)
class Condition:
    """A line of the table: the seeds of one config, or one run that cannot share a mean."""

    label: str
    outcomes: Sequence[FinalMetrics]

    @property
    def first(self) -> SavedRun:
        return self.outcomes[0].run

    @property
    def published(self) -> Published | None:
        return published_for(self.first) if self.first.finished else None

    @property
    def caption(self) -> str:
        """The label, for a figure."""
        return self.label if self.first.finished else f"{self.label} (unfinished)"

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        """The figures that every seed has, so that each mean is over the same runs."""
        keys = [key for key in self.outcomes[0].metrics if all(key in o.metrics for o in self.outcomes)]
        values = {key: [outcome.metrics[key] for outcome in self.outcomes] for key in keys}
        return {
            key: Estimate(statistics.fmean(seen), statistics.stdev(seen) if len(seen) > 1 else None)
            for key, seen in values.items()
        }

    def verdict(self, period: int) -> str | None:
        """The seeds' verdict, or "mixed" where they disagree: a mean could hide one seed that failed."""
        verdicts = {outcome.verdict(period) for outcome in self.outcomes}
        return verdicts.pop() if len(verdicts) == 1 else "mixed"

    @property
    def period(self) -> int:
        return self.first.period

    @property
    def is_undecided(self) -> bool:
        """Whether no seed is geometric at the base, and some seed might yet become so."""
        verdicts = {outcome.verdict(self.period) for outcome in self.outcomes}
        can_move = not self.first.config.get("init.frozen") and any(is_still_learning(o.run) for o in self.outcomes)
        return verdicts <= {"neither", "spectral"} and can_move

    @property
    def emergences(self) -> list[int]:
        """The steps at which κ emerged, in the seeds in which it did."""
        steps = (emergence(outcome.run) for outcome in self.outcomes)
        return [step for step in steps if step is not None]


@dataclass(frozen=True)
class Comparison:
    title: str
    conditions: Sequence[Condition]
    absent: Sequence[MissingRun]
    repeats: dict[str, str]
    """Runs that are left out because they repeat another's config and seed, with that other's name."""
    differences: Sequence[Difference]

    @property
    def has_seeds(self) -> bool:
        return any(len(condition.outcomes) > 1 for condition in self.conditions)

    @property
    def periods(self) -> list[int]:
        """Those that get a column."""
        return sorted({period for condition in self.conditions for period in condition.first.headline_periods})

    @property
    def base(self) -> str:
        """The period of the spike, the verdict and the scatter, in words."""
        bases = {condition.period for condition in self.conditions}
        return f"T = {bases.pop()}" if len(bases) == 1 else "each line's base"

    @property
    def warnings(self) -> list[str]:
        """All that keeps this from being a whole and fair comparison."""
        unfinished = [c.first for c in self.conditions if not c.first.finished]
        return [
            *absence_warnings(self.absent),
            *(f"{run.name} is {run.state}. It is in no mean." for run in unfinished),
            *(
                f"{name} repeats the config and seed of {first}, and is left out."
                for name, first in self.repeats.items()
            ),
            *(f"Unplanned difference in {difference}." for difference in self.differences),
        ]

    def to_dict(self) -> dict[str, Any]:
        """What `numscope report --json` prints. docs/reports.md describes it."""
        return {
            "format": FORMAT,
            "conditions": [_condition_document(condition) for condition in self.conditions],
            "absent": [asdict(absence) for absence in self.absent],
            "repeats": self.repeats,
            "differences": [asdict(difference) for difference in self.differences],
            "warnings": self.warnings,
        }


def compare(folders: Sequence[Path]) -> Comparison:
    return compare_found(find_runs(folders))


def compare_found(found: FoundRuns) -> Comparison:
    outcomes, absent = [], found.absent
    with progress("Reading runs", len(found.runs)) as advance:
        for run in found.runs:
            try:
                if run.step is None:
                    absent.append(MissingRun(run.name, run.state))
                elif not run.periods:
                    absent.append(MissingRun(run.name, "of modular addition: report on such runs by themselves"))
                else:
                    outcomes.append(FinalMetrics.of(run))
            except (UserError, OSError) as error:
                absent.append(MissingRun.unreadable(run.name, error))
            advance(1, run.name)
    if not outcomes:
        states = listed(map(str, absent), most=2)
        raise UserError(f"No run has a probe to report yet: {states or 'none is planned'}.")

    groups, repeats = _group(outcomes)
    by_name = not found.sweeps and all(len(group) == 1 for group in groups)
    names = [group[0].run.name for group in groups] if by_name else labels([g[0].run for g in groups])
    return Comparison(
        title=found.title,
        conditions=[Condition(label, group) for label, group in zip(names, groups, strict=True)],
        absent=absent,
        repeats=repeats,
        differences=unplanned_differences([outcome.run for outcome in outcomes], found.axes),
    )


def _group(outcomes: Sequence[FinalMetrics]) -> tuple[list[list[FinalMetrics]], dict[str, str]]:
    groups: dict[object, list[FinalMetrics]] = {}
    repeats = {}
    for outcome in outcomes:
        run = outcome.run
        group = groups.setdefault(experiment_of(run), [])
        twin = next((other for other in group if other.run.seed == run.seed), None)
        if twin is None:
            group.append(outcome)
        elif twin.metrics == outcome.metrics:  # counted twice, it would shrink the spread
            repeats[run.name] = twin.run.name
        else:  # the same seed gave another result, as after a change of code: that is worth a line
            groups[run.name] = [outcome]
    return list(groups.values()), repeats


def _condition_document(condition: Condition) -> dict[str, Any]:
    published = condition.published
    return {
        "label": condition.label,
        "traits": condition.first.traits,
        "finished": condition.first.finished,
        "metrics": {key: asdict(estimate) for key, estimate in condition.estimates.items()},
        "verdicts": {str(period): condition.verdict(period) for period in condition.first.periods},
        "undecided": condition.is_undecided,
        "published": asdict(published) if published else None,
        "runs": [
            {
                "name": outcome.run.name,
                "path": str(outcome.run.folder.path),
                "seed": outcome.run.config.get("seed"),
                "step": outcome.run.step,
                "metrics": outcome.metrics,
                "emerges": emergence(outcome.run),
                "still_learning": is_still_learning(outcome.run),
            }
            for outcome in condition.outcomes
        ],
    }
