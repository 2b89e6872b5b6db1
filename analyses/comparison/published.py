"""The paper's results, which tables show beside ours, and whether our lines stand in the same order.

A result stands only beside the paper's own experiment. That may be at another scale, which a table then marks.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
import yaml

from ...data.vocabulary import OWN
from ...experiment.config import DEFAULTS
from ...experiment.run import Run
from ...probes.results import metric_key

PUBLISHED_PERIODS = (2, 5, 10)
PARAMETERS, TEXT_TOKENS, ROW = 300_000_000, 10_000_000_000, 1024
LSTM_DEPTH = 12
CUTS, LONGEST_CUT = ("context-", "isolate-"), 64  # the controls that cut the context, and the paper's longest
# The paper says "about 300M", and gives the shape of one model only.
SCALE_TOLERANCE = 0.25
CONTROLLED = ("text", "Transformer", "Muon")  # what the paper runs under each control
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
    entry = _entries().get(_experiment(run))
    if not entry or _is_variant(run):
        return None
    return Published(
        kappa=dict(zip(PUBLISHED_PERIODS, entry.get("kappa", ()), strict=False)),
        kappa_range=tuple(entry["range"]) if "range" in entry else None,
        scatter=tuple(entry["scatter"]) if "scatter" in entry else None,
        same_scale=_has_same_scale(run),
    )


def _experiment(run: Run) -> tuple[str, ...]:
    """Return a run's traits as published.yaml has them. Hybrids, number codes and regrouped digits show in these."""
    traits = run.traits | ({"task": "text"} if run.digits == OWN else {})
    return tuple(filter(None, traits.values()))


def _is_variant(run: Run) -> bool:
    """Return True if a run differs from the paper's in something that matters, and that its traits do not show."""
    config = DEFAULTS | run.config
    has_past = config["init.embeddings"] or config["init.run"]
    # Depth decides the κ of a plain LSTM, and not that of a model with a residual path: see docs/results/lstm.md.
    is_other_lstm = run.traits["model"] == "LSTM" and config["model.depth"] != LSTM_DEPTH
    # Short rows have already removed what these controls would.
    is_idle_control = run.traits["corpus"].startswith(CUTS) and config["data.context"] <= LONGEST_CUT
    return bool(has_past or is_other_lstm or is_idle_control or not config["model.tie_embeddings"])


def _has_same_scale(run: Run) -> bool:
    same_size = run.is_baseline or _is_near(run.parameters.get("total"), PARAMETERS)
    same_rows = _is_near(run.config.get("data.context"), ROW) and run.config.get("data.sampling") in (
        None,
        "sequential",
    )
    return same_size and same_rows and _is_near(run.info.get("tokens"), published_tokens(run))


def published_tokens(run: Run) -> int:
    """Return the tokens on which the paper trained its counterpart of this run."""
    return _entries()[_experiment(run)].get("tokens", TEXT_TOKENS)


def published_kappas() -> dict[tuple[str, ...], list[str]]:
    """Return the cells of the paper's table of κ, one for each of `PUBLISHED_PERIODS`, by the traits of each row."""
    return {
        traits: [*map(str, entry.get("kappa", ()))] or ["{} to {}".format(*entry["range"])] * len(PUBLISHED_PERIODS)
        for traits, entry in _entries().items()
    }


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
    lines, as in a sweep over rates or sizes.
    """
    known = [(_experiment(run), ours, paper.kappa) for run, ours in lines if (paper := published_for(run))]
    known = [(experiment, ours, theirs) for experiment, ours, theirs in known if theirs]  # a range has no rank
    if len({experiment for experiment, _, _ in known}) < len(known):
        return []
    controls = [(ours, theirs) for experiment, ours, theirs in known if experiment[:-1] == CONTROLLED]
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
