"""The paper's results, which tables show beside ours, and whether our lines stand in the same order."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
import yaml

from ...data.vocabulary import OWN
from ...experiment.run import Run
from ...probes.results import metric_key

PUBLISHED_PERIODS = (2, 5, 10)
PARAMETERS, DEPTH = 300_000_000, 12
TEXT_TOKENS = 10_000_000_000
# The paper says "about 300M", and gives the shape of one model only.
SCALE_TOLERANCE = 0.25
CONTROLLED = {"task": "text", "model": "Transformer", "optimizer": "Muon"}  # what the paper runs under each control
FEWEST_LINES = 3
ORDERS = 40_320  # all those of 8 lines; of more lines, so many at random


@dataclass(frozen=True)
class Published:
    kappa: dict[int, float]
    kappa_range: tuple[float, float] | None
    """The range of κ over periods and seeds, where the paper gives only that."""
    scatter: tuple[float, float, float] | None
    """At T = 10: the Fisher ratio, Φ and cond(S_W)."""
    same_scale: bool

    @property
    def kappas_in_words(self) -> str:
        """κ as the paper prints it, such as "96.1/63.5/85.4" or "-14 to 6"."""
        return "{} to {}".format(*self.kappa_range) if self.kappa_range else "/".join(map(str, self.kappa.values()))


def published_for(run: Run) -> Published | None:
    entry = _entry(run)
    if not entry or run.config.get("init.embeddings") or run.config.get("init.run"):
        return None
    same_size = run.is_baseline or _is_near(run.parameters.get("total"), PARAMETERS)
    return Published(
        kappa=dict(zip(PUBLISHED_PERIODS, entry.get("kappa", ()), strict=False)),
        kappa_range=tuple(entry["range"]) if "range" in entry else None,
        scatter=tuple(entry["scatter"]) if "scatter" in entry else None,
        same_scale=same_size and _is_near(run.info.get("tokens"), published_tokens(run)),
    )


def published_tokens(run: Run) -> int:
    """Return the tokens on which the paper trained its counterpart of this run."""
    return _entry(run).get("tokens", TEXT_TOKENS)


def published_kappas() -> dict[tuple[str, ...], list[str]]:
    """Return the cells of the paper's table of κ, one for each of `PUBLISHED_PERIODS`, by the traits of each row."""
    return {
        traits: [*map(str, entry.get("kappa", ()))] or ["{} to {}".format(*entry["range"])] * len(PUBLISHED_PERIODS)
        for traits, entry in _entries().items()
    }


def _entry(run: Run) -> dict[str, Any]:
    """Return the paper's entry with the run's traits. Regrouped digits show in the task, and so match none."""
    traits = run.traits | ({"task": "text"} if run.digits == OWN else {})
    return _entries().get(tuple(filter(None, traits.values())), {})


def _is_near(ours: int | None, theirs: int) -> bool:
    return ours is not None and abs(ours / theirs - 1) <= SCALE_TOLERANCE


@cache
def _entries() -> dict[tuple[str, ...], dict[str, Any]]:
    entries = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text(encoding="utf-8"))
    return {tuple(entry["when"]): entry for entry in entries}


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


def rank_correlations(lines: Sequence[tuple[Run, Mapping[str, float]]]) -> list[RankCorrelation]:
    """Return the correlation at each period, over all lines and over the controls alone.

    A line is one of its runs, and its mean metrics. There is no correlation if a published figure stands beside several
    lines, as in a sweep over rates or sizes, unless just one of those has the paper's depth.
    """
    known = [(run, ours, theirs.kappa) for run, ours in lines if (theirs := published_for(run)) and theirs.kappa]
    as_deep = [run.traits for run, _, _ in known if run.config.get("model.depth") == DEPTH]
    known = [line for line in known if line[0].config.get("model.depth") == DEPTH or line[0].traits not in as_deep]
    if len({tuple(run.traits.values()) for run, _, _ in known}) < len(known):
        return []
    controls = [(ours, theirs) for run, ours, theirs in known if CONTROLLED.items() <= run.traits.items()]
    every = [(ours, theirs) for _, ours, theirs in known] if len(known) > len(controls) else []
    return [*_correlations("lines", every), *_correlations("controls", controls)]


def _correlations(
    of: Literal["lines", "controls"], lines: Sequence[tuple[Mapping[str, float], Mapping[int, float]]]
) -> Iterator[RankCorrelation]:
    for period in PUBLISHED_PERIODS:
        key = metric_key("kappa", period)
        ours = [metrics[key] for metrics, _ in lines if key in metrics]
        theirs = [kappas[period] for metrics, kappas in lines if key in metrics]
        if len(ours) >= FEWEST_LINES and len(set(ours)) > 1 and len(set(theirs)) > 1:
            yield RankCorrelation(of, period, len(ours), *spearman(ours, theirs))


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
