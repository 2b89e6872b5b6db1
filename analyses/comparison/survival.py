"""The table of how long each branch kept the κ that its parent had."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from ...core.formatting import MISSING, fixed
from ...experiment.emergence import survival
from ...probes.results import GEOMETRIC_KAPPA, metric_key
from ...reports.sheets import Line, Sheet
from .comparison import Comparison, Condition

HEADER = ["branch", "κ at start", "at end", "steps", "to halve", "to lose", "lost in"]
NOTE = (
    "Steps count from the branch's start to its end, to its first probe with under half of the κ that it began with, "
    f"and to its first with under {GEOMETRIC_KAPPA}. The last two give the range over the seeds that began with "
    f"{GEOMETRIC_KAPPA} or more, and are only as fine as log.probe_every_steps."
)


def survival_sheet(comparison: Comparison) -> Sheet | None:
    """Return the table, or None if no branch has a κ."""
    branches = [each for each in comparison.conditions if each.first.is_sound and survival(each.first)]
    lines = [Line([condition.label, *_cells(condition)]) for condition in branches]
    changes = [f"{each.label}: {each.first.branch.changes_in_words}." for each in branches if each.first.branch]
    return Sheet(HEADER, lines, [f"κ is the seeds' mean, at {comparison.base}. {NOTE}", *changes]) if lines else None


def _cells(condition: Condition) -> Iterator[str]:
    run, by_seed = condition.first, [survival(final.run) for final in condition.finals]
    at_start, at_end = [seed.get("branch/kappa") for seed in by_seed], metric_key("kappa", condition.period)
    yield fixed(fmean(kappa for kappa in at_start if kappa is not None))
    yield fixed(condition.means[at_end].mean) if at_end in condition.means else MISSING
    yield f"{run.step - run.branch.step:,}" if run.step and run.branch else MISSING
    emerged = [seed for seed, kappa in zip(by_seed, at_start, strict=True) if (kappa or 0) >= GEOMETRIC_KAPPA]
    yield _range([seed["branch/steps_to_half"] for seed in emerged])
    yield _range(lost := [seed["branch/steps_to_lose"] for seed in emerged])
    yield f"{len(lost) - lost.count(None)} of {len(lost)}" if lost else MISSING


def _range(by_seed: Sequence[float | None]) -> str:
    """Return the range of some steps, in which None stands for a fall that did not come before the branch ended."""
    ordered = [f"{steps:,}" for steps in sorted(filter(None, by_seed))] + ["not yet"] * by_seed.count(None)
    return " to ".join(dict.fromkeys([ordered[0], ordered[-1]])) if ordered else MISSING
