"""Whether our lines stand in the paper's order: the rank correlation of our κ with the published κ."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ...probes.results import metric_key
from .comparison import Comparison, Condition
from .published import PUBLISHED_PERIODS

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
