"""Comparing runs. Finished runs that differ in nothing but their seed form one condition, and share a mean.

A comparison has a tidy row for each run and one for each condition. The CSV files are those rows, and the tables and
the JSON are made of the same values.

Texts that group their digits differently (`numscope prepare --digits`) need more. left-2 has tokens for 100 numbers,
and a probe with a tenth of the examples scores lower, so beside it the other runs are probed on those 100 too. Single
digits leave no table to probe, so the hidden states are read instead. None of these metrics is named `probe/...`, where
a figure or a ranking would take it for the embeddings' κ.
"""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import filterfalse
from typing import Any

from ...core.formatting import listed
from ...core.terminal import progress
from ...data.vocabulary import SINGLE
from ...errors import NumscopeError, UserError
from ...experiment import saved_analyses
from ...experiment.discovery import FoundRuns, absence_warnings
from ...experiment.emergence import emergence, is_still_learning, learned_no_context, survival, tokens_to_accuracies
from ...experiment.identity import PARENT, PLUGIN, other_code_warnings
from ...experiment.run import Row, Run, State
from ...probes import probe_embeddings
from ..cache import cached
from ..catalogue import Request
from ..embeddings.measuring import FinalMetrics
from ..embeddings.verdicts import ExplainedVerdict, SeedsVerdict
from ..running import analyse_latest_checkpoint
from .conditions import (
    GROUPS,
    Difference,
    Group,
    Label,
    experiment_of,
    groups_of,
    is_on_text,
    labels,
    settings,
    short_labels,
    swept_keys,
    swept_values,
    unplanned_differences,
)
from .planted import Hints, hints_of
from .published import Published, RankCorrelation, published_for, rank_correlations

FORMAT = 1
PAIRS, NUMBERS_OF_PAIRS = "left-2", 100
FIRST_100, HIDDEN, SPELLING = "first_100", "hidden", "spelling"
# The number alone: every vocabulary can spell that, and it fits a row of four tokens.
LAYERS = "layers --template {n}"


@dataclass(frozen=True)
class SeedMean:
    """A metric's mean over seeds."""

    mean: float
    sd: float | None
    """The sample standard deviation over seeds; None for one seed."""


@dataclass(frozen=True, eq=False)
class Condition:
    """A line of the table: the seeds of one config, or one run that cannot share a mean."""

    name: Label
    finals: Sequence[FinalMetrics]
    group: Group
    short_name: Label
    """Its name under the heading of its group."""

    @property
    def runs(self) -> list[Run]:
        return [final.run for final in self.finals]

    @cached_property
    def seeds(self) -> list[list[FinalMetrics]]:
        """The runs by seed. Branches of one run count as one seed, whatever their own, since they share its past."""
        roots = dict.fromkeys(run.root_seed for run in self.runs)
        return [[final for final in self.finals if final.run.root_seed == root] for root in roots]

    @property
    def seeds_in_words(self) -> str:
        """Such as "3 seeds", or "1 seed, 2 branches"."""
        seeds, runs = len(self.seeds), len(self.finals)
        return ("1 seed" if seeds == 1 else f"{seeds} seeds") + (f", {runs} branches" if runs > seeds else "")

    @property
    def first(self) -> Run:
        return self.finals[0].run

    @property
    def period(self) -> int:
        return self.first.period

    @property
    def is_finished(self) -> bool:
        """False for a run that is unfinished, diverged or incomplete, and so is in no mean."""
        return self.first.state is State.FINISHED

    @property
    def is_probed(self) -> bool:
        """False if too few of its numbers are single tokens to probe their embeddings."""
        return any(key.startswith("probe/") for key in self.finals[0].metrics)

    @property
    def label(self) -> str:
        """Its name in the CSV and the JSON, which have no groups."""
        return self.name.text

    @property
    def title(self) -> str:
        """Its name in a table. That of a run which is in no mean says why, as in "a (unfinished)"."""
        return self.short_name.caption + ("" if self.is_finished else f" ({self.first.state.in_report})")

    @property
    def caption(self) -> str:
        """Its name in a figure, which has no notes to say that left-2 has fewer numbers."""
        return self.title + (f", {NUMBERS_OF_PAIRS} numbers" if self.first.digits == PAIRS else "")

    @cached_property
    def published(self) -> Published | None:
        return published_for(self.first) if self.is_finished else None

    @cached_property
    def hints(self) -> Hints | None:
        return hints_of(self.first)

    @cached_property
    def metrics_by_seed(self) -> list[Row]:
        return [_mean_row([final.metrics for final in seed]) for seed in self.seeds]

    @cached_property
    def means(self) -> dict[str, SeedMean]:
        """The mean of each metric that every seed has, so that all means are over the same runs."""
        seeds = self.metrics_by_seed
        return {
            key: SeedMean(mean, statistics.stdev(seed[key] for seed in seeds) if len(seeds) > 1 else None)
            for key, mean in _mean_row(seeds).items()
        }

    @cached_property
    def logs(self) -> list[list[Row]]:
        """For each seed, its rows of metrics.jsonl."""
        return [_mean_log([final.run.rows for final in seed]) for seed in self.seeds]

    @cached_property
    def courses(self) -> list[Row]:
        """For each seed, its `_course`. That of several branches is their median."""
        return [_median_row([_course(final.run) for final in seed]) for seed in self.seeds]

    def verdict(self, period: int) -> SeedsVerdict | None:
        """Return the seeds' verdict, or "mixed" where they disagree: a mean could hide one seed that failed."""
        verdicts = {final.verdict(period) for final in self.finals}
        return verdicts.pop() if len(verdicts) == 1 else "mixed"

    @property
    def is_undecided(self) -> bool:
        """Whether no seed is geometric at the base, and some seed might yet become so."""
        none_is_geometric = all(final.verdict(self.period) in ("neither", "spectral") for final in self.finals)
        return none_is_geometric and any(final.shown[self.period].undecided for final in self.finals)

    @property
    def without_context(self) -> list[Run]:
        """Its runs that learned no context. They stay in the means, since leaving them out would flatter it."""
        return [run for run in self.runs if learned_no_context(run)]

    @property
    def shown_verdict(self) -> ExplainedVerdict:
        """The verdict at the base, for a table. If a divisor explains it in every seed, it says so."""
        undecided, share = self.is_undecided, len(self.without_context) / len(self.runs)
        first, *others = (
            replace(final.shown[self.period], undecided=undecided, no_context=share) for final in self.finals
        )
        if all(str(other) == str(first) for other in others):
            return first
        return ExplainedVerdict(self.verdict(self.period), undecided=undecided, no_context=share)

    def to_dict(self) -> dict[str, Any]:
        return {
            "label": self.label,
            "traits": self.first.traits,
            "finished": self.first.finished,
            "state": self.first.state_in_words,
            "seeds": len(self.seeds),
            "metrics": {key: asdict(mean) for key, mean in self.means.items()},
            "verdicts": {str(period): self.verdict(period) for period in self.first.periods},
            "undecided": self.is_undecided,
            "learned_no_context": len(self.without_context),
            "by_construction": self.first.by_construction,
            "published": self.published and asdict(self.published),
            "group": self.group.title,
            "hints": self.hints and asdict(self.hints),
            "runs": [
                {"name": run.name, "path": str(run.path), "seed": run.seed, "step": run.step}
                | {"metrics": final.metrics, "notes": final.notes, **_descent(run), **_course(run)}
                for run, final in zip(self.runs, self.finals, strict=True)
            ],
        }


def _course(run: Run) -> Row:
    """Return what a run's log shows: when κ emerged, when the sums came right, and how long a branch kept κ."""
    course = {
        "emerges": emergence(run),
        "still_learning": is_still_learning(run),
        "learned_no_context": learned_no_context(run),
    }
    return course | tokens_to_accuracies(run) | survival(run)


def _descent(run: Run) -> Row:
    """Return where a branch comes from, by the keys in a report's files."""
    return {"branch/parent": run.config[PARENT], "branch/root_seed": run.root_seed} if run.branch else {}


def _mean_row(rows: Sequence[Row]) -> Row:
    """Return the mean of each number that all the rows have."""
    keys = (key for key in rows[0] if all(isinstance(row.get(key), int | float) for row in rows))
    return {key: statistics.fmean(row[key] for row in rows) for key in keys}


def _mean_log(logs: Sequence[list[Row]]) -> list[Row]:
    """Return the mean row of each step that all the logs have."""
    if len(logs) == 1:
        return logs[0]
    by_step = [{row["step"]: row for row in log} for log in logs]
    return [_mean_row([rows.get(step, {}) for rows in by_step]) | {"step": step} for step in by_step[0]]


def _median_row(rows: Sequence[Row]) -> Row:
    """Return each key's middle value, or the later of two. None stands for never, which is the latest."""
    return {
        key: sorted((row.get(key) for row in rows), key=lambda at: math.inf if at is None else at)[len(rows) // 2]
        for key in rows[0]
    }


def by_rows(conditions: Sequence[Condition], *, in_training: bool = False) -> dict[Label, list[Condition]]:
    """Group the models whose losses are on the same rows, under the settings that set those rows apart.

    Held-out rows are those of the original text. Training rows have the run's control.
    """
    models = [condition for condition in conditions if not condition.first.is_baseline]
    rows = [_what_decides_rows(model.first, in_training) for model in models]
    groups: dict[Label, list[Condition]] = {}
    for model, own in zip(models, rows, strict=True):
        apart = ((key, value) for key, value in own.items() if any(other.get(key, value) != value for other in rows))
        groups.setdefault(Label((), tuple(apart)), []).append(model)
    return groups


def _what_decides_rows(run: Run, in_training: bool) -> dict[str, str]:
    own = settings(run)
    if is_on_text(run):
        own["store"] = str(run.info.get("fingerprint"))[:8]
        keys = ["store", "data.context", "data.sampling"]
    else:  # the task's name has its other settings
        keys = ["data.context", "data.addition.vocabulary", "subtraction fix"]
    control = ["data.perturbation", "swap-numbers fix", *(PLUGIN + plugin.name for plugin in run.plugins())]
    keys += control if in_training else ["log.held_out_rows"]
    return {"task": run.traits["task"]} | {key: own[key] for key in keys if key in own}


@dataclass(frozen=True)
class Comparison:
    title: str
    conditions: Sequence[Condition]
    absent: Sequence[Run]
    repeats: dict[str, str]
    """Runs that are left out because they repeat another's config and seed, with that other's name."""
    differences: Sequence[Difference]
    swept_keys: Sequence[str] = ()

    @cached_property
    def runs(self) -> list[Run]:
        return [run for condition in self.conditions for run in condition.runs]

    @cached_property
    def groups(self) -> dict[Group, list[Condition]]:
        """The conditions in the order of the table and the picture."""
        groups = sorted({each.group for each in self.conditions}, key=lambda g: ([*GROUPS].index(g.title), g))
        return {group: [each for each in self.conditions if each.group == group] for group in groups}

    @property
    def seeds_in_words(self) -> str:
        """Such as "3 seeds", if every mean is over as many. Otherwise it is empty."""
        counts = {condition.seeds_in_words for condition in self.conditions if condition.is_finished} or {"1 seed"}
        return counts.pop() if len(counts) == 1 else ""

    @cached_property
    def periods(self) -> list[int]:
        """The periods whose κ gets a column."""
        return sorted({period for condition in self.conditions for period in condition.first.headline_periods})

    @property
    def base(self) -> str:
        """The period of the spike, the verdict and the scatter, in words."""
        bases = {condition.period for condition in self.conditions}
        return f"T = {bases.pop()}" if len(bases) == 1 else "each line's base"

    @cached_property
    def held_out_sets(self) -> dict[Label, list[Condition]]:
        return by_rows(self.conditions)

    def held_out_set(self, condition: Condition) -> dict[str, str]:
        """Return the cell that names the rows of a condition's losses, or none if all are on the same rows."""
        name = next((name.text for name, group in self.held_out_sets.items() if condition in group), "")
        return {"held_out_set": name} if name else {}

    @cached_property
    def rank_correlations(self) -> list[RankCorrelation]:
        finished = (condition for condition in self.conditions if condition.is_finished)
        return rank_correlations([(c.first, {key: each.mean for key, each in c.means.items()}) for c in finished])

    @property
    def warnings(self) -> list[str]:
        """Every reason why the comparison may be incomplete or unfair."""
        warnings = absence_warnings(self.absent)
        for run in (condition.first for condition in self.conditions if not condition.is_finished):
            no_verdict = ", and has no verdict" if run.state.is_faulty else ""
            warnings.append(f"{run.name} is {run.state_in_words}. It is in no mean{no_verdict}.")
        for name, first in self.repeats.items():
            warnings.append(f"{name} repeats the config and seed of {first}, and is left out.")
        return warnings + other_code_warnings(self.runs) + [str(difference) for difference in self.differences]

    def condition_rows(self) -> list[dict[str, Any]]:
        """Return the rows of table.csv."""
        rows = []
        for condition in self.conditions:
            run, published = condition.first, condition.published
            parents = [each.config[PARENT] for each in condition.runs if each.branch]
            row = {
                "label": condition.label,
                **run.traits,
                **swept_values(condition.runs, self.swept_keys),
                "seeds": len(condition.seeds),
                **({"branches": len(parents), "parents": "; ".join(dict.fromkeys(parents))} if parents else {}),
                "finished": run.finished,
                "state": run.state.in_report,
                **{f"verdict/T{period}": condition.verdict(period) for period in (10, condition.period)},
                "undecided": condition.is_undecided,
                "learned_no_context": len(condition.without_context),
                "by_construction": run.by_construction,
                **{f"published/kappa/mod{t}": published and published.kappa.get(t) for t in self.periods},
                "published/same_scale": published and published.same_scale,
                "group": condition.group.title,
                **({"hints_kept": "+".join(condition.hints.kept) or "none"} if condition.hints else {}),
                **self.held_out_set(condition),
            }
            for key, value in condition.means.items():
                row |= {key: value.mean, f"{key}/sd": value.sd}
            rows.append(row)
        return rows

    def run_rows(self) -> list[dict[str, Any]]:
        """Return the rows of runs.csv."""
        rows = [
            {"run": run.name, "state": run.state_in_words, "label": condition.label, **run.traits}
            | swept_values([run], self.swept_keys)
            | {"seed": run.seed, "step": run.step, "tokens": run.logged.get("tokens")}
            | {**_descent(run), **_course(run), **final.metrics}
            | self.held_out_set(condition)
            for condition in self.conditions
            for run, final in zip(condition.runs, condition.finals, strict=True)
        ]
        return rows + [{"run": run.name, "state": run.state_in_words} for run in self.absent]

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON document that docs/formats.md describes."""
        return {
            "format": FORMAT,
            "conditions": [condition.to_dict() | self.held_out_set(condition) for condition in self.conditions],
            "absent": [{"name": run.name, "state": run.state_in_words} for run in self.absent],
            "repeats": self.repeats,
            "differences": [*map(asdict, self.differences)],
            "warnings": self.warnings,
            "rank_correlations": [*map(asdict, self.rank_correlations)],
        }


def compare_runs(found: FoundRuns) -> Comparison:
    finals, absent = [], [*found.absent]
    has_pairs = any(run.digits == PAIRS for run in found.runs)
    with progress("Reading embeddings", len(found.runs)) as advance:
        for run in found.runs:
            try:
                if run.step is None:
                    absent.append(run)
                elif not run.periods:
                    absent.append(run.with_state(State.LEFT_OUT, "report on runs of modular addition by themselves"))
                else:
                    finals.append(_with_further_kappas(FinalMetrics.of(run), beside_pairs=has_pairs))
            except Exception as error:  # whatever is wrong with one run, the others are reported
                absent.append(run.unreadable(error))
            advance(1, run.name)
    if not finals:
        states = listed((f"{run.name} is {run.state_in_words}" for run in absent), most=2)
        raise UserError(f"No run has a probe to report yet: {states or 'none is planned'}.")

    alike, repeats = _group(finals)
    firsts = [seeds[0].run for seeds in alike]
    groups = groups_of(firsts)
    if not found.sweeps and all(len(seeds) == 1 for seeds in alike):
        names = short_names = [Label((run.name,)) for run in firsts]
    else:
        names, short_names = labels(firsts), short_labels(firsts, groups)
    conditions = [*map(Condition, names, alike, groups, short_names)]
    runs = [final.run for final in finals]
    # A sweep that has both text and addition gives each a recipe of its own.
    matched = [[*filter(is_on_text, runs)], [*filterfalse(is_on_text, runs)]] if found.sweeps else [runs]
    differences = [difference for own in matched for difference in unplanned_differences(own, found.axes)]
    return Comparison(found.title, conditions, absent, repeats, differences, swept_keys(found))


def _group(finals: Sequence[FinalMetrics]) -> tuple[list[list[FinalMetrics]], dict[str, str]]:
    """Return the runs grouped by condition, and for each repeated run the name of the run that it repeats."""
    groups: dict[object, list[FinalMetrics]] = {}
    repeats = {}
    for final in finals:
        run = final.run
        group = groups.setdefault(experiment_of(run), [])
        twin = next(
            (other for other in group if (other.run.root_seed, other.run.seed) == (run.root_seed, run.seed)), None
        )
        if twin is None:
            group.append(final)
        elif twin.metrics == final.metrics:  # counted twice, it would shrink the spread
            repeats[run.name] = twin.run.name
        else:  # the same seed gave another result, as on other hardware: that is worth a line
            groups[run.name] = [final]
    return list(groups.values()), repeats


def kappa_key(prefix: str, period: int | str) -> str:
    return f"{prefix}/kappa/mod{period}"


def _with_further_kappas(final: FinalMetrics, *, beside_pairs: bool) -> FinalMetrics:
    """Return a run's metrics, with the κ that it needs to stand in one table with other groupings of digits."""
    run = final.run
    further: dict[str, Mapping[Any, float | None]] = {}
    if run.digits == SINGLE and run.state is State.FINISHED:
        try:
            figures = final_figures(run, LAYERS)
        except NumscopeError as error:  # its store or its checkpoint is gone
            return replace(final, notes=(f"Its hidden states could not be read. {error}",))
        further[HIDDEN] = {period: at["kappa"] for period, at in figures["layers"][-1]["periods"].items()}
        further[SPELLING] = figures["baselines"]["last_token"]
    elif beside_pairs and final.n > NUMBERS_OF_PAIRS and is_on_text(run):
        probe = probe_embeddings(run.embeddings()[:NUMBERS_OF_PAIRS], periods=run.headline_periods)
        further[FIRST_100] = {period: at.kappa for period, at in probe.periods.items()}
    kappas = {kappa_key(prefix, period): kappa for prefix, own in further.items() for period, kappa in own.items()}
    return replace(final, metrics=final.metrics | {key: kappa for key, kappa in kappas.items() if kappa is not None})


def final_figures(run: Run, line: str) -> dict[str, Any]:
    """Return the `figures` of an analysis at a run's last step. `line` is the analysis's name, and then its flags.

    They are the run's own if it has them. Otherwise they are computed, and kept in the user's cache: a report never
    writes into a run.
    """
    if saved := saved_analyses.load(run, Request.parse(line).stem, run.step):
        return saved
    # Training again into this folder would write the checkpoints anew.
    checkpoints = [(step, file.stat().st_mtime_ns) for step, file in run.checkpoint_files.items()]
    return cached((line, run.path.resolve(), run.step, checkpoints), lambda: analyse_latest_checkpoint(run, line))
