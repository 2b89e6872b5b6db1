"""Comparing runs. Finished runs that differ in nothing but their seed form one condition, and share a mean."""

import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from ...core.formatting import MISSING, listed
from ...core.terminal import progress
from ...errors import UserError
from ...experiment.discovery import FoundRuns, MissingRun, absence_warnings
from ...experiment.emergence import emergence, is_still_learning, is_undecided, survival, tokens_to_accuracies
from ...experiment.run import SavedRun, first_word
from ..embeddings.final_metrics import FinalMetrics
from ..embeddings.verdicts import BUILT_IN
from .conditions import experiment_of, in_plain_words, labels, swept_keys
from .confounds import Difference, unplanned_differences
from .groupings import NUMBERS_OF_PAIRS, PAIRS, with_further_kappas
from .published import Published, published_for

FORMAT = 1


@dataclass(frozen=True)
class SeedMean:
    """A metric's mean over seeds."""

    mean: float
    sd: float | None
    """The sample standard deviation over seeds; None for one seed."""


@dataclass(frozen=True)
class Condition:
    """A row of the table: the seeds of one config, or one run that cannot share a mean."""

    label: str
    finals: Sequence[FinalMetrics]

    @property
    def first(self) -> SavedRun:
        return self.finals[0].run

    @property
    def published(self) -> Published | None:
        return published_for(self.first) if self.first.is_sound else None

    @property
    def caption(self) -> str:
        """The label in plain words, for a figure, which has no notes to say that left-2 has fewer numbers."""
        numbers = f", {NUMBERS_OF_PAIRS} numbers" if self.first.digits == PAIRS else ""
        return in_plain_words(self.label) + numbers + self.mark

    @property
    def mark(self) -> str:
        """What follows the label of a run that is in no mean, such as " (unfinished)"."""
        return "" if self.first.is_sound else f" ({first_word(self.first.state)})"

    @cached_property
    def means(self) -> dict[str, SeedMean]:
        """The mean of each metric that every seed has, so that all means are over the same runs."""
        keys = [key for key in self.finals[0].metrics if all(key in final.metrics for final in self.finals)]
        values = {key: [final.metrics[key] for final in self.finals] for key in keys}
        return {
            key: SeedMean(statistics.fmean(seen), statistics.stdev(seen) if len(seen) > 1 else None)
            for key, seen in values.items()
        }

    def verdict(self, period: int) -> str | None:
        """Return the seeds' verdict, or "mixed" where they disagree: a mean could hide one seed that failed."""
        verdicts = {final.verdict(period) for final in self.finals}
        return verdicts.pop() if len(verdicts) == 1 else "mixed"

    @property
    def shown_verdict(self) -> str:
        """The verdict at the base, for a table. If a divisor explains it in every seed, it says so."""
        if self.first.flaw:
            return first_word(self.first.flaw)
        if self.first.has_number_code:
            return BUILT_IN
        cells = {str(final.verdict_at_base) for final in self.finals}
        return cells.pop() if len(cells) == 1 else self.verdict(self.period) or MISSING

    @property
    def period(self) -> int:
        return self.first.period

    @property
    def is_probed(self) -> bool:
        """False if too few of its numbers are single tokens to probe their embeddings."""
        return any(key.startswith("probe/") for key in self.finals[0].metrics)

    @cached_property
    def is_undecided(self) -> bool:
        """Whether no seed is geometric at the base, and some seed might yet become so."""
        verdicts = [final.verdict(self.period) for final in self.finals]
        can_move = any(is_undecided(final.run, verdict) for final, verdict in zip(self.finals, verdicts, strict=True))
        return set(verdicts) <= {"neither", "spectral"} and can_move

    @cached_property
    def emergences(self) -> list[int]:
        """The steps at which κ emerged, in the seeds in which it did."""
        steps = (emergence(final.run) for final in self.finals)
        return [step for step in steps if step is not None]


@dataclass(frozen=True)
class Comparison:
    title: str
    conditions: Sequence[Condition]
    absent: Sequence[MissingRun]
    repeats: dict[str, str]
    """Runs that are left out because they repeat another's config and seed, with that other's name."""
    differences: Sequence[Difference]
    swept_keys: Sequence[str] = ()

    @cached_property
    def has_seeds(self) -> bool:
        return any(len(condition.finals) > 1 for condition in self.conditions)

    @cached_property
    def periods(self) -> list[int]:
        """The periods whose κ gets a column."""
        return sorted({period for condition in self.conditions for period in condition.first.headline_periods})

    @property
    def base(self) -> str:
        """The period of the spike, the verdict and the scatter, in words."""
        bases = {condition.period for condition in self.conditions}
        return f"T = {bases.pop()}" if len(bases) == 1 else "each line's base"

    @property
    def warnings(self) -> list[str]:
        """Every reason why the comparison may be incomplete or unfair."""
        apart = [c.first for c in self.conditions if not c.first.is_sound]
        return [
            *absence_warnings(self.absent),
            *(
                f"{run.name} is {run.state}. It is in no mean{', and has no verdict' * bool(run.flaw)}."
                for run in apart
            ),
            *(
                f"{name} repeats the config and seed of {first}, and is left out."
                for name, first in self.repeats.items()
            ),
            *(f"Unplanned difference in {difference}." for difference in self.differences),
        ]

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON document that docs/formats.md describes."""
        return {
            "format": FORMAT,
            "conditions": [_condition_document(condition) for condition in self.conditions],
            "absent": [asdict(absence) for absence in self.absent],
            "repeats": self.repeats,
            "differences": [asdict(difference) for difference in self.differences],
            "warnings": self.warnings,
        }


def compare_runs(found: FoundRuns) -> Comparison:
    finals, absent = [], [*found.absent]
    with progress("Reading embeddings", len(found.runs)) as advance:
        for run in found.runs:
            try:
                if run.step is None:
                    absent.append(MissingRun(run.name, run.state))
                elif not run.periods:
                    absent.append(MissingRun(run.name, "of modular addition: report on such runs by themselves"))
                else:
                    finals.append(with_further_kappas(FinalMetrics.of(run), found.runs))
            except Exception as error:  # whatever is wrong with one run, the others are reported
                absent.append(MissingRun.unreadable(run.name, error))
            advance(1, run.name)
    if not finals:
        states = listed(map(str, absent), most=2)
        raise UserError(f"No run has a probe to report yet: {states or 'none is planned'}.")

    groups, repeats = _group(finals)
    by_name = not found.sweeps and all(len(group) == 1 for group in groups)
    names = [group[0].run.name for group in groups] if by_name else labels([g[0].run for g in groups])
    return Comparison(
        title=found.title,
        conditions=[Condition(label, group) for label, group in zip(names, groups, strict=True)],
        absent=absent,
        repeats=repeats,
        differences=unplanned_differences([final.run for final in finals], found.axes),
        swept_keys=swept_keys(found),
    )


def _group(finals: Sequence[FinalMetrics]) -> tuple[list[list[FinalMetrics]], dict[str, str]]:
    """Return the runs grouped by condition, and for each repeated run the name of the run that it repeats."""
    groups: dict[object, list[FinalMetrics]] = {}
    repeats = {}
    for final in finals:
        run = final.run
        group = groups.setdefault(experiment_of(run), [])
        twin = next((other for other in group if other.run.seed == run.seed), None)
        if twin is None:
            group.append(final)
        elif twin.metrics == final.metrics:  # counted twice, it would shrink the spread
            repeats[run.name] = twin.run.name
        else:  # the same seed gave another result, as after a change of code: that is worth a line
            groups[run.name] = [final]
    return list(groups.values()), repeats


def _condition_document(condition: Condition) -> dict[str, Any]:
    published = condition.published
    return {
        "label": condition.label,
        "traits": condition.first.traits,
        "finished": condition.first.finished,
        "state": condition.first.state,
        "metrics": {key: asdict(mean) for key, mean in condition.means.items()},
        "verdicts": {str(period): condition.verdict(period) for period in condition.first.periods},
        "undecided": condition.is_undecided,
        "by_construction": condition.first.has_number_code,
        "published": asdict(published) if published else None,
        "runs": [
            {
                "name": final.run.name,
                "path": str(final.run.folder.path),
                "seed": final.run.config.get("seed"),
                "step": final.run.step,
                "metrics": final.metrics,
                "notes": final.notes,
                "emerges": emergence(final.run),
                "still_learning": is_still_learning(final.run),
                **tokens_to_accuracies(final.run),
                **survival(final.run),
            }
            for final in condition.finals
        ],
    }
