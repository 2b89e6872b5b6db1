"""The best learning rates of a sweep that tried several, for each combination of its other settings.

The lowest held-out loss at the last step wins. κ has no say, since it is what the rates are chosen to compare.
"""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ...core.formatting import listed, significant
from ...experiment.config import BUDGET_KEYS, DEFAULTS, flatten, is_operational
from ...experiment.discovery import FoundRuns
from ...experiment.identity import MUON_KEYS, PARENT
from ...experiment.rates import RATE, RATE_KEYS, RATES_FILE, RatesEntry, in_words, to_yaml
from ...experiment.run import Run, State
from ...experiment.traits import describe, traits
from ...reports.page import Page, Section
from ...reports.sheets import Column, Sheet, decimals, to_markdown, with_notes
from ..result import Result
from . import conditions

LOSS = "held_out/loss"
# A rate that was found for one of these says nothing about another, so they name a combination even if they never vary.
ALWAYS_NAMED = ("data.task", "model.arch", "optim.name")
ALL_DIVERGED = "every rate diverged. Try lower ones."
RULE = (
    "The lowest held-out loss at the last step wins, as a mean over seeds. Rates with a diverged, incomplete or "
    "unfinished run cannot win. The lead is over the second best, in nats."
)


@dataclass
class Trial:
    """The runs of one combination at one set of rates."""

    rates: dict[str, float | None]
    losses: dict[int, float] = field(default_factory=dict)
    """The last held-out loss of each sound run, by its seed."""
    has_diverged: bool = False
    awaited: list[str] = field(default_factory=list)
    """The names of the runs that are missing, unfinished or incomplete."""

    def add(self, name: str, seed: int, run: Run | None) -> None:
        if run and run.state is State.DIVERGED:
            self.has_diverged = True
        elif run and run.state is State.FINISHED and LOSS in run.logged:
            self.losses[seed] = run.logged[LOSS]
        else:
            self.awaited.append(name)

    @property
    def is_open(self) -> bool:
        """True while it is not known whether these rates are good."""
        return bool(self.awaited) and not self.has_diverged

    def rate(self, key: str) -> float:
        """Return the rate in effect, which for null is optim.lr."""
        return self.rates[key] or self.rates["optim.lr"] or 0


@dataclass(frozen=True)
class Combination:
    """The trials that differ in nothing but their rates."""

    label: str
    when: dict[str, Any]
    trials: Sequence[Trial]

    @cached_property
    def ranking(self) -> list[tuple[float, Trial]]:
        """The trials whose runs are all sound, the best first, with their mean loss over the seeds that they share."""
        sound = [trial for trial in self.trials if not (trial.awaited or trial.has_diverged)]
        shared = set.intersection(*(set(trial.losses) for trial in sound)) if sound else set()
        scored = [(statistics.fmean(trial.losses[seed] for seed in shared or trial.losses), trial) for trial in sound]
        return sorted(scored, key=lambda pair: pair[0])

    @property
    def best(self) -> Trial | None:
        return self.ranking[0][1] if self.ranking else None

    @property
    def searched_keys(self) -> list[str]:
        return [key for key in self.trials[0].rates if len({trial.rates[key] for trial in self.trials}) > 1]

    @cached_property
    def edges(self) -> dict[str, str]:
        """For each key whose best value has no worse one on some side, whether it is the "lowest" or the "highest"."""
        if not self.best:
            return {}
        found = {}
        for key in self.searched_keys:
            tried = sorted({trial.rate(key) for trial in self.trials if not trial.is_open})
            if len(tried) > 1 and (end := {tried[0]: "lowest", tried[-1]: "highest"}.get(self.best.rate(key))):
                found[key] = end
        return found

    @property
    def next_rate(self) -> float | None:
        """The optim.lr to try beyond the edge at which the best one lies, or None if it lies inside the grid.

        The grid's steps go on in their pattern, so 0.001, 0.003 and 0.01 are followed by 0.03.
        """
        if not (edge := self.edges.get(RATE) if self.best else "lowest"):
            return None
        rates = sorted({trial.rate(RATE) for trial in self.trials}, reverse=edge == "highest")
        inner, outer = rates[:3][-1], rates[:3][-2]
        return rates[0] * outer / inner

    @property
    def warnings(self) -> list[str]:
        return [f"{self.label}: {doubt}" for doubt in self._doubts()]

    @property
    def entry(self) -> RatesEntry | None:
        """What another sweep takes: the best value of each rate that was varied. It keeps its other rates."""
        if not self.best:
            return None
        rates = {key: self.best.rates[key] for key in self.searched_keys or ["optim.lr"]}
        return RatesEntry(self.when, rates, self.warnings)

    def to_dict(self) -> dict[str, Any]:
        ranking = [{"rates": trial.rates, "loss": loss} for loss, trial in self.ranking]
        return {"when": self.when, "best": self.best and self.best.rates, "edges": self.edges, "ranking": ranking}

    def _doubts(self) -> Iterator[str]:
        awaited = listed(name for trial in self.trials if trial.is_open for name in trial.awaited)
        if not self.best:
            yield f"no rate has a result yet, for want of {awaited}." if awaited else ALL_DIVERGED
            return
        if awaited:
            yield f"the best rate may still change, for want of a result from {awaited}."
        if len(self.trials) == 1:
            yield "only one rate was tried."
        for end, beyond in (("lowest", "lower"), ("highest", "higher")):
            if rates := {key: self.best.rate(key) for key, edge in self.edges.items() if edge == end}:
                yield f"the best is the {end} tried, at the grid's edge ({in_words(rates)}). Try a {beyond} rate too."


def search_rates(found: FoundRuns, is_alone: bool = True) -> list[Combination]:
    """Return the combinations of the sweeps' runs, or [] if none of them was planned at several rates.

    A study has searches of its own. Unless a search `is_alone`, its labels name its task.
    """
    if found.searches:
        return [
            combination for search in found.searches for combination in search_rates(search, len(found.searches) == 1)
        ]
    if found.axes.isdisjoint(RATE_KEYS):
        return []
    configs = {name: DEFAULTS | flatten(config) for name, config in found.planned.items() if "baseline" not in config}
    for config in configs.values():
        config[PARENT] = config[PARENT] and conditions.without_seed(config[PARENT])  # each seed has its own trunk
    keys = naming_keys(list(configs.values()), with_store="data.store" in found.axes or len(found.sweeps) > 1)
    runs = {run.name: run for run in found.runs}
    firsts, trials = dict[str, dict[str, Any]](), defaultdict[str, dict[str, Trial]](dict)
    for name, config in configs.items():
        combination = repr([config[key] for key in keys])
        rates = {key: config[key] for key in RATE_KEYS if key not in MUON_KEYS or config["optim.name"] == "muon"}
        firsts.setdefault(combination, config)
        trials[combination].setdefault(repr(rates), Trial(rates)).add(name, config["seed"], runs.get(name))
    if all(len(tried) == 1 for tried in trials.values()):
        return []
    labels = _labels([*firsts.values()], keys, is_alone)
    return [
        Combination(label, {key: config[key] for key in keys}, [*tried.values()])
        for label, config, tried in zip(labels, firsts.values(), trials.values(), strict=True)
    ]


def _count(configs: Iterable[Mapping[str, Any]], keys: Sequence[str]) -> int:
    """Return how many combinations of these keys' values the configs have."""
    return len({repr([config[key] for key in keys]) for config in configs})


def naming_keys(configs: Sequence[Mapping[str, Any]], with_store: bool) -> list[str]:
    """Return the keys that tell combinations apart. The budget is among them only if no other key would do."""
    settings = (key for key in DEFAULTS if not is_operational(key) or (with_store and key == "data.store"))
    varying = (key for key in settings if key not in ("seed", *RATE_KEYS) and _count(configs, [key]) > 1)
    of_hybrids = ["model.layers"] if any(config["model.layers"] for config in configs) else []
    keys = list(dict.fromkeys([*ALWAYS_NAMED, *of_hybrids, *varying]))
    without_budget = [key for key in keys if key not in BUDGET_KEYS]
    return without_budget if _count(configs, without_budget) == _count(configs, keys) else keys


def _labels(configs: Sequence[Mapping[str, Any]], keys: Sequence[str], is_alone: bool) -> Iterator[str]:
    """Yield each combination's traits, and those of its other keys that do not follow from the rest."""
    for key in reversed(keys):
        rest = [other for other in keys if other != key]
        if not conditions.is_trait(key) and _count(configs, rest) == len(configs):
            keys = rest
    is_one_task = is_alone and len({traits(config)["task"] for config in configs}) == 1
    for config in configs:
        words = describe(traits(config) | ({"task": ""} if is_one_task else {}))
        settings = ((key, conditions.in_words(config[key])) for key in keys if not conditions.is_trait(key))
        yield conditions.Label((words,), tuple(settings)).caption


def with_best_rates(result: Result, combinations: Sequence[Combination]) -> Result:
    """Return a comparison's result with the winners of its rate search, if it has one."""
    if not combinations:
        return result
    warnings = [warning for combination in combinations for warning in combination.warnings]
    sheet = _sheet(combinations)
    files = {"rates.md": to_markdown(with_notes(sheet, warnings))}
    if entries := [entry for combination in combinations if (entry := combination.entry)]:
        files[RATES_FILE] = to_yaml(entries)
        sheet = with_notes(sheet, [f"Another sweep takes these with --rates and this report's {RATES_FILE}."])
    section, warnings = Section("The best learning rates", sheet=sheet), [*result.warnings, *warnings]

    def page() -> Page:
        assert result.page is not None
        plain = result.page()
        first, *others = plain.sections
        return replace(plain, warnings=warnings, sections=[first, section, *others], files={**plain.files, **files})

    document = {**result.figures, "rates": [each.to_dict() for each in combinations], "warnings": warnings}
    return replace(result, figures=document, tables=[*result.tables, section], warnings=warnings, page=page)


def _sheet(combinations: Sequence[Combination]) -> Sheet:
    keys = [key for key in RATE_KEYS if any(trial.rates.get(key) for c in combinations for trial in c.trials)]
    rows = []
    for combination in combinations:
        best, losses = combination.best, [loss for loss, _ in combination.ranking]
        rows.append(
            {
                "label": combination.label,
                **{key: best.rate(key) if best and key in best.rates else None for key in keys},
                "loss": losses[0] if losses else None,
                "lead": losses[1] - losses[0] if len(losses) > 1 else None,
                "ranked": f"{len(losses)} of {len(combination.trials)}",
                "edge": ", ".join(dict.fromkeys(combination.edges.values())),
            }
        )
    columns = [Column("", "label"), *(Column(key.removeprefix("optim."), key, "{:g}".format) for key in keys)]
    columns += [Column("loss", "loss", decimals(3)), Column("lead", "lead", significant), Column("ranked", "ranked")]
    return Sheet.of(rows, [*columns, Column("edge", "edge", wordy=True)], [RULE])
