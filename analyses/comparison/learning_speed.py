"""The table of how many tokens each condition needed to get its sums right."""

import statistics

from ...core.formatting import MISSING, count
from ...experiment.emergence import ACCURACIES, EXACT_MATCH, tokens_to_reach
from ...reports.sheets import Line, Sheet
from .comparison import Comparison

NOTE = (
    "The tokens trained on at the first probe with that held-out exact match: the median seed's, "
    f"and below it the range. {MISSING} means that half of the seeds or more never got there."
)


def learning_speed_sheet(comparison: Comparison) -> Sheet | None:
    """Return the table, or None if no run reached the lowest accuracy."""
    lines, any_reached = [], False
    for condition in comparison.conditions:
        if EXACT_MATCH not in condition.means or condition.first.flaw:
            continue
        medians, ranges = [], []
        for percent in ACCURACIES:
            by_seed = [tokens_to_reach(final.run, percent) for final in condition.finals]
            reached = [tokens for tokens in by_seed if tokens is not None]
            # A seed that never got there counts as the slowest. Leaving it out would flatter its condition.
            median = statistics.median(float("inf") if tokens is None else tokens for tokens in by_seed)
            medians.append(count(median) if median < float("inf") else MISSING)
            ends = [count(min(reached)), count(max(reached)) if reached == by_seed else "never"] if reached else []
            ranges.append(" to ".join(dict.fromkeys(ends)))
            any_reached |= bool(reached)
        lines.append(Line([condition.label + condition.mark, *medians, count(condition.first.logged["tokens"])]))
        if len(condition.finals) > 1:
            lines.append(Line([f"{len(condition.finals)} seeds", *ranges, ""], aside=True))
    header = ["tokens to", *(f"{percent}% exact" for percent in ACCURACIES), "the end"]
    return Sheet(header, lines, [NOTE]) if any_reached else None
