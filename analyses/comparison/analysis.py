"""Comparing runs. Finished runs that differ in nothing but their seed form one condition, and share a mean."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from ...core.formatting import listed, printable
from ...core.terminal import progress
from ...data.vocabulary import OWN, SINGLE
from ...errors import NumscopeError, UserError
from ...experiment import saved_analyses
from ...experiment.discovery import FoundRuns, absence_warnings
from ...experiment.emergence import emergence, is_still_learning, is_undecided, survival, tokens_to_accuracies
from ...experiment.run import Run, State
from ...probes import probe_embeddings
from ...probes.results import metric_key
from ..cache import cached
from ..catalogue import Request
from ..embeddings.run_report import FinalMetrics
from ..embeddings.verdicts import ExplainedVerdict, SeedsVerdict
from ..running import analyse_latest_checkpoint
from .conditions import Difference, experiment_of, in_plain_words, labels, swept_keys, unplanned_differences
from .published import PUBLISHED_PERIODS, Published, published_for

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
    def first(self) -> Run:
        return self.finals[0].run

    @property
    def published(self) -> Published | None:
        return published_for(self.first) if self.first.state is State.FINISHED else None

    @property
    def caption(self) -> str:
        """The label in plain words, for a figure, which has no notes to say that left-2 has fewer numbers."""
        numbers = f", {NUMBERS_OF_PAIRS} numbers" if self.first.digits == PAIRS else ""
        return in_plain_words(self.label) + numbers + self.mark

    @property
    def mark(self) -> str:
        """What follows the label of a run that is in no mean, such as " (unfinished)"."""
        return "" if self.first.state is State.FINISHED else f" ({self.first.state.in_report})"

    @cached_property
    def means(self) -> dict[str, SeedMean]:
        """The mean of each metric that every seed has, so that all means are over the same runs."""
        keys = [key for key in self.finals[0].metrics if all(key in final.metrics for final in self.finals)]
        values = {key: [final.metrics[key] for final in self.finals] for key in keys}
        return {
            key: SeedMean(statistics.fmean(seen), statistics.stdev(seen) if len(seen) > 1 else None)
            for key, seen in values.items()
        }

    def verdict(self, period: int) -> SeedsVerdict | None:
        """Return the seeds' verdict, or "mixed" where they disagree: a mean could hide one seed that failed."""
        verdicts = {final.verdict(period) for final in self.finals}
        return verdicts.pop() if len(verdicts) == 1 else "mixed"

    @property
    def shown_verdict(self) -> ExplainedVerdict:
        """The verdict at the base, for a table. If a divisor explains it in every seed, it says so."""
        first, *others = (replace(final.shown[self.period], undecided=self.is_undecided) for final in self.finals)
        if all(str(other) == str(first) for other in others):
            return first
        return ExplainedVerdict(self.verdict(self.period), undecided=self.is_undecided)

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
    absent: Sequence[Run]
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
        apart = [c.first for c in self.conditions if c.first.state is not State.FINISHED]
        return [
            *absence_warnings(self.absent),
            *(
                f"{run.name} is {run.state_in_words}. It is in no mean{', and has no verdict' * run.state.is_faulty}."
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
            "absent": [{"name": absence.name, "state": absence.state_in_words} for absence in self.absent],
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
                    absent.append(run)
                elif not run.periods:
                    absent.append(run.with_state(State.LEFT_OUT, "report on modular addition by itself"))
                else:
                    finals.append(with_further_kappas(FinalMetrics.of(run), found.runs))
            except Exception as error:  # whatever is wrong with one run, the others are reported
                absent.append(run.unreadable(error))
            advance(1, run.name)
    if not finals:
        states = listed((f"{run.name} is {run.state_in_words}" for run in absent), most=2)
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


def final_figures(run: Run, line: str) -> dict[str, Any]:
    """Return the `figures` of an analysis at a run's last step. `line` is the analysis's name, and then its flags.

    They are the run's own if it has them. Otherwise they are computed, and kept in the user's cache: a report never
    writes into a run.
    """
    if saved := saved_analyses.load(run, Request.parse(line).stem, run.step):
        return saved
    # Training again into this folder would write the checkpoints anew.
    checkpoints = sorted((file.name, file.stat().st_mtime_ns) for file in run.checkpoints.glob("*"))
    key = line, run.path.resolve(), run.step, checkpoints
    return cached(key, lambda: analyse_latest_checkpoint(run, line))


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
        "state": condition.first.state_in_words,
        "metrics": {key: asdict(mean) for key, mean in condition.means.items()},
        "verdicts": {str(period): condition.verdict(period) for period in condition.first.periods},
        "undecided": condition.is_undecided,
        "by_construction": condition.first.has_number_code,
        "published": asdict(published) if published else None,
        "runs": [
            {
                "name": final.run.name,
                "path": str(final.run.path),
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


PAIRS, NUMBERS_OF_PAIRS = "left-2", 100
FIRST_100, HIDDEN, SPELLING = "first_100", "hidden", "spelling"
FURTHER_KAPPAS = {FIRST_100: "0 to 99", HIDDEN: "hidden states", SPELLING: "spelling alone"}
"""The name of each further line of the table, by the prefix of its metrics."""
# The number alone: every vocabulary can spell that, and it fits a row of four tokens.
LAYERS = "layers --template {n}"

FEWER_NUMBERS = (
    "left-2 has only the numbers 0 to 99, and the same structure gives a lower and noisier κ on 100 numbers than on "
    '1,000. Compare it only with κ on the same numbers, as on a line "0 to 99". Its other measures depend on how '
    "many numbers there are too."
)
BY_SPELLING = (
    "Single digits leave too few embeddings to probe. The hidden states are the last layer's, at the last token of "
    "each number from 0 to 999. That token is the last digit, so spelling alone gives κ 100, with no model. "
    "Their κ is therefore no sign of learning, has no verdict, and does not compare with the embeddings'."
)
OTHER_TOKENS = (
    "The groupings cut one text into different tokens, so a budget or a row of tokens covers less text where groups "
    "are shorter. A loss is per token, and is left out here since it does not compare."
)
OTHER_ROWS = (
    "Balanced sampling shares the rows among a grouping's own number tokens, so the groupings train on different "
    "places in the text. Each of left-2's gets ten times the rows, and single digits balance only 0 to 9."
)


def kappa_key(prefix: str, period: int) -> str:
    return f"{prefix}/kappa/mod{period}"


def with_further_kappas(final: FinalMetrics, runs: Sequence[Run]) -> FinalMetrics:
    """Return a run's metrics, with the κ that it needs to stand in one table with all the `runs`."""
    run = final.run
    if run.digits == SINGLE and run.state is State.FINISHED:
        try:
            return _with_hidden_states(final)
        except NumscopeError as error:  # its store or its checkpoint is gone
            return replace(final, notes=(f"Its hidden states could not be read. {printable(str(error))}",))
    if final.n > NUMBERS_OF_PAIRS and _is_on_text(run) and any(other.digits == PAIRS for other in runs):
        probe = probe_embeddings(run.embeddings()[:NUMBERS_OF_PAIRS], periods=run.headline_periods)
        return _with_kappas(final, FIRST_100, {period: at.kappa for period, at in probe.periods.items()})
    return final


def groupings_differ(runs: Sequence[Run]) -> bool:
    """Return True if the models on text among these runs do not all group their digits alike."""
    return len({run.digits or OWN for run in _models_on_text(runs)}) > 1


def grouping_notes(finals: Sequence[FinalMetrics]) -> Iterator[str]:
    """Yield the table's notes on what the groupings among these runs do to its figures."""
    runs = [final.run for final in finals]
    if any(run.digits == PAIRS for run in runs):
        yield FEWER_NUMBERS
    if any(kappa_key(HIDDEN, final.run.period) in final.metrics for final in finals):
        yield BY_SPELLING
    if groupings_differ(runs):
        yield OTHER_TOKENS
        if any(run.config.get("data.sampling") == "balanced" for run in runs):
            yield OTHER_ROWS
        yield from _row_lengths(_models_on_text(runs))


def _row_lengths(runs: Sequence[Run]) -> Iterator[str]:
    """Yield a note if the length of a row goes with the grouping, since the labels then do not show it."""
    pairs = dict.fromkeys((run.digits or OWN, run.config.get("data.context")) for run in runs)
    groupings, lengths = map(set, zip(*pairs, strict=True))
    if len(pairs) == len(groupings) and len(lengths) > 1:
        yield f"Tokens in a row: {listed(f'{length} for {digits}' for digits, length in pairs)}."


def _with_hidden_states(final: FinalMetrics) -> FinalMetrics:
    """Add κ of the last layer and of the spelling."""
    figures = final_figures(final.run, LAYERS)
    last_layer, spelling = figures["layers"][-1]["periods"], figures["baselines"]["last_token"]
    final = _with_kappas(final, HIDDEN, {int(period): at["kappa"] for period, at in last_layer.items()})
    return _with_kappas(final, SPELLING, {int(period): kappa for period, kappa in spelling.items()})


def _with_kappas(final: FinalMetrics, prefix: str, kappas: Mapping[int, float | None]) -> FinalMetrics:
    further = {kappa_key(prefix, period): kappa for period, kappa in kappas.items() if kappa is not None}
    return replace(final, metrics=final.metrics | further)


def _models_on_text(runs: Sequence[Run]) -> list[Run]:
    return [run for run in runs if _is_on_text(run) and not run.is_baseline]


def _is_on_text(run: Run) -> bool:
    return run.config.get("data.task", "text") == "text"


CONTROLLED = {"task": "text", "model": "Transformer", "optimizer": "Muon"}  # what the paper runs under each control
FEWEST_LINES = 3
ORDERS = 40_320  # all those of 8 lines; of more lines, so many at random


@dataclass(frozen=True)
class RankCorrelation:
    of: Literal["lines", "controls"]
    """All lines that have a published κ, or only the paper's table of controls, with the original text."""
    period: int
    n: int
    rho: float
    """Spearman's ρ."""
    p: float
    """The share of the orders of our lines that agree at least as well."""


def rank_correlations(comparison: Comparison) -> list[RankCorrelation]:
    """Return the correlation at each period, over all lines and over the controls alone.

    There is none if a published figure stands beside several lines, as in a sweep over rates or sizes.
    """
    lines = [c for c in comparison.conditions if c.published and c.published.kappa]
    if len({tuple(c.first.traits.values()) for c in lines}) < len(lines):
        return []
    controls = [c for c in lines if CONTROLLED.items() <= c.first.traits.items()]
    if len(controls) == len(lines):
        return list(_correlations("controls", controls))
    return [*_correlations("lines", lines), *_correlations("controls", controls)]


def in_words(correlations: Sequence[RankCorrelation]) -> Iterator[str]:
    """Yield a table's note for each set of lines."""
    for of, n in dict.fromkeys((found.of, found.n) for found in correlations):
        each = (f"{c.rho:.2f} mod {c.period} ({_p(c.p)})" for c in correlations if (c.of, c.n) == (of, n))
        lines = "lines that have one" if of == "lines" else "lines of the Transformer with Muon"
        yield f"Rank correlation with the published κ, over the {n} {lines}: {', '.join(each)}."


def spearman(ours: Sequence[float], theirs: Sequence[float]) -> tuple[float, float]:
    """Return Spearman's ρ, and its one-sided p by permutation. Neither column may be constant."""
    from scipy import stats

    x, y = (stats.zscore(stats.rankdata(column)) for column in (ours, theirs))
    test = stats.permutation_test(
        (x,),
        lambda order, axis: np.round(order @ y / len(y), 9),  # so that equally good orders tie
        permutation_type="pairings",
        alternative="greater",
        n_resamples=ORDERS,
        random_state=0,
    )
    return float(test.statistic), float(test.pvalue)


def _correlations(of: Literal["lines", "controls"], lines: Sequence[Condition]) -> Iterator[RankCorrelation]:
    for period in PUBLISHED_PERIODS:
        key = metric_key("kappa", period)
        pairs = [(c.means[key].mean, c.published.kappa[period]) for c in lines if c.published and key in c.means]
        ours, theirs = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        if len(pairs) >= FEWEST_LINES and len(set(ours)) > 1 and len(set(theirs)) > 1:
            yield RankCorrelation(of, period, len(pairs), *spearman(ours, theirs))


def _p(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.2g}"
